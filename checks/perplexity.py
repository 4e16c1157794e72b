"""Measures what quantizing costs a language model in perplexity.

    cargo build --release --example logits
    python checks/perplexity.py [--model NAME] [--text FILE] [--windows N]

The default text is the Python language reference, which comes with Python.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

LOGITS = Path(__file__).parent.parent / "target/release/examples/logits"
WINDOW = 512


def perplexity(model: str, quantization: list[str], windows: list[list[int]]) -> float:
    losses = []
    for window in windows:
        line = " ".join(map(str, window[:-1])).encode()
        raw = subprocess.run([LOGITS, model, *quantization], input=line, stdout=subprocess.PIPE, check=True).stdout
        logits = np.frombuffer(raw, np.float32).reshape(len(window) - 1, -1)
        shifted = logits - logits.max(1, keepdims=True)
        losses.append(np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(shifted)), window[1:]])
    return float(np.exp(np.mean(losses, dtype=np.float64)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path)
    parser.add_argument("--windows", type=int, default=16, help=f"of {WINDOW} tokens, spread evenly over the text")
    arguments = parser.parse_args()

    text = arguments.text.read_text("utf-8") if arguments.text else " ".join(" ".join(topics.values()).split())
    tokens = Tokenizer.from_file(hf_hub_download(arguments.model, "tokenizer.json")).encode(text).ids
    if len(tokens) < arguments.windows * WINDOW:
        parser.error(f"the text has only {len(tokens)} tokens")
    step = len(tokens) // arguments.windows
    windows = [tokens[index * step :][:WINDOW] for index in range(arguments.windows)]

    stored = perplexity(arguments.model, [], windows)
    print(f"as stored  {stored:.3f}", flush=True)
    costs = {}
    for name in ("int8", "int4"):
        costs[name] = perplexity(arguments.model, [name], windows) / stored - 1
        print(f"{name:9}  {stored * (1 + costs[name]):.3f}  {costs[name]:+.2%}", flush=True)
    return 0 if costs["int8"] < 0.01 else 1


if __name__ == "__main__":
    sys.exit(main())
