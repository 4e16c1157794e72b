"""SmolLM2's perplexity in both runtimes, on Python's language reference."""

import re
import subprocess
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from .files import MODEL, SMALL, TARGET, gguf_file, output

WINDOW, WINDOWS = 512, 16
TEXT = " ".join(" ".join(topics.values()).split())
#: llama.cpp's other formats of about 4.5 bits a weight, to set beside our own `--quantize int4`.
SMALLER = ["Q4_0", "IQ4_NL", "IQ4_XS"]


def _ours(*model: object) -> float:
    """As `llama-perplexity` does, it scores the second half of each window."""
    tokens = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).encode(TEXT).ids
    command, losses = list(map(str, [TARGET / "release/examples/logits", *model])), []
    for window in np.reshape(tokens[: WINDOW * WINDOWS], (WINDOWS, WINDOW)):
        line = " ".join(map(str, window[:-1])).encode()
        raw = subprocess.run(command, input=line, stdout=subprocess.PIPE, check=True).stdout
        logits = np.frombuffer(raw, np.float32).reshape(WINDOW - 1, -1)[WINDOW // 2 :]
        shifted = logits - logits.max(1, keepdims=True)
        losses.append(np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(shifted)), window[WINDOW // 2 + 1 :]])
    return float(np.exp(np.mean(losses, dtype=np.float64)))


def _theirs(tools: Path, file: Path, threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (text := Path(folder) / "text").write_text(TEXT, encoding="utf-8")
        options = ["-f", text, "-c", WINDOW, "--chunks", WINDOWS, "-t", threads, "--no-escape"]
        return float(
            re.findall(r"Final estimate: PPL = ([\d.]+)", output(tools / "llama-perplexity", "-m", file, *options))[0]
        )


def report(tools: Path, files: list[tuple[str, str]], threads: int, rounds: int) -> None:
    print("| Weights | MB | Tegula | llama.cpp | Difference |\n|---|--:|--:|--:|--:|", flush=True)
    for kind in [kind for model, kind in files if model == SMALL] + SMALLER:
        file = gguf_file(tools, SMALL, kind)
        # We do not read IQ4_XS.
        ours, theirs = None if kind == "IQ4_XS" else _ours(file), _theirs(tools, file, threads)
        cells = f"{ours:.3f} | {theirs:.3f} | {ours / theirs - 1:+.2%}" if ours else f"| {theirs:.3f} |"
        print(f"| {kind} | {file.stat().st_size / 1e6:.0f} | {cells} |", flush=True)
    for name in ("int8", "int4"):
        print(f"| `--quantize {name}` | | {_ours(MODEL, name):.3f} | | |", flush=True)
