"""Times `tegula generate` on SmolLM2-135M, and prints a Markdown table.

With `--llama-cpp FOLDER`, where `llama-bench` and `llama-quantize` are, it times llama.cpp too. The first such run
writes the model in llama.cpp's formats, under `target/`.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGET = Path(__file__).parent.parent / "target"
PREFILL, DECODE = 512, 64
# Our name for a format, llama.cpp's, and our bits for a weight of a layer and of the output.
FORMATS = [("bf16", "F16", 16, 16), ("int8", "Q8_0", 8.5, 8.5), ("int4", "Q4_0", 4.5, 8.5)]


def output(*command: object) -> Any:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    return result.stdout if result.returncode == 0 else sys.exit(result.stderr)


def write_gguf(path: Path) -> None:
    """Enough to time: it has no tokenizer, and its rotary channels are not reordered."""
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("no_vocab")
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    for ours, theirs in {
        "vocab_size": "vocab_size",
        "num_hidden_layers": "block_count",
        "max_position_embeddings": "context_length",
        "hidden_size": "embedding_length",
        "intermediate_size": "feed_forward_length",
        "num_attention_heads": "attention.head_count",
        "num_key_value_heads": "attention.head_count_kv",
    }.items():
        writer.add_uint32(f"llama.{theirs}", config[ours])
    rename = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "pt") as file:
        for name in file.offset_keys():
            values = file.get_tensor(name).float().numpy()
            stored = values.astype(np.float16) if values.ndim > 1 else values
            writer.add_tensor(f"{rename[name.removesuffix('.weight')]}.weight", stored)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()


def gguf_file(tools: Path, kind: str) -> Path:
    path = TARGET / "gguf" / f"{kind}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".incomplete")
        if kind == "F16":
            write_gguf(draft)
        else:
            output(tools / "llama-quantize", gguf_file(tools, "F16"), draft, kind)
        draft.rename(path)
    return path


def weight_counts() -> dict[str, int]:
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "np") as file:
        return {name: int(np.prod(file.get_slice(name).get_shape())) for name in file.offset_keys()}


def our_size(layer_bits: float, output_bits: float) -> float:
    """The bytes of weights that each token reads."""
    counts = weight_counts()
    bits = {name: output_bits if "embed" in name else 32 if "norm" in name else layer_bits for name in counts}
    return sum(count * bits[name] for name, count in counts.items()) / 8


def read_bandwidth(threads: int) -> float:
    parts = np.split(np.ones(threads << 27, np.float32), threads)
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            seconds.append(time.perf_counter() - start)
    return sum(part.nbytes for part in parts) / min(seconds)


def time_ours(name: str, threads: int) -> dict[str, float]:
    command = [str(TARGET / "release/tegula"), "generate", "--model", MODEL, f"--threads={threads}", "--temperature=0"]
    command += [] if name == "bf16" else ["--quantize", name]
    prefill = json.loads(output(*command, "--json", "--raw", "--max-tokens=1", " one" * PREFILL))
    decode = json.loads(output(*command, "--json", "--raw", f"--max-tokens={DECODE + 1}", "1, 2, 3,"))
    if (prefill["prompt_tokens"], len(decode["token_ids"])) != (PREFILL, DECODE + 1):
        sys.exit("the prompts did not give the intended numbers of tokens")
    start = time.perf_counter()
    with subprocess.Popen([*command, "--max-tokens=1", "Why is the sky blue?"], stdout=subprocess.PIPE) as process:
        if not process.stdout or not process.stdout.read(1):
            sys.exit("nothing was generated")
        first = time.perf_counter() - start
    return {"prefill": prefill["prefill_tokens_per_s"], "decode": decode["decode_tokens_per_s"], "first": first}


def time_theirs(tools: Path, kind: str, threads: int) -> dict[str, float]:
    """With flash attention on or off, whichever is quicker."""
    settings = ["-t", threads, "-p", PREFILL, "-n", DECODE, "-r", 1, "-fa", "0,1", "-o", "json"]
    runs = json.loads(output(tools / "llama-bench", "-m", gguf_file(tools, kind), *settings))
    return {
        "their prefill": max(run["avg_ts"] for run in runs if run["n_prompt"]),
        "their decode": max(run["avg_ts"] for run in runs if run["n_gen"]),
        "their bits": 8 * runs[0]["model_size"] / runs[0]["model_n_params"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--llama-cpp", type=Path, metavar="FOLDER")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of so many")
    arguments = parser.parse_args()
    tools, threads = arguments.llama_cpp, arguments.threads

    subprocess.run(["cargo", "build", "--release"], cwd=TARGET.parent, check=True)
    bandwidth = read_bandwidth(threads)
    print(f"Tokens a second on {threads} threads. Memory reads at {bandwidth / 1e9:.0f} GB/s.\n")
    print("| Weights | Bits per weight | Decode | Bandwidth limit | Prefill | First token |\n|---" + "|--:" * 5 + "|")
    for name, kind, *bits in FORMATS:
        rounds = [
            time_ours(name, threads) | (time_theirs(tools, kind, threads) if tools else {})
            for _ in range(arguments.rounds)
        ]
        m, size = {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}, our_size(*bits)
        speeds = f"{m['decode']:.0f} | {bandwidth / size:.0f} | {m['prefill']:.0f} | {m['first']:.2f} s"
        print(f"| {name} | {8 * size / sum(weight_counts().values()):.1f} | {speeds} |", flush=True)
        if tools:
            speeds = f"{m['their decode']:.0f} | | {m['their prefill']:.0f} |"
            print(f"| llama.cpp, {kind} | {m['their bits']:.1f} | {speeds} |")


if __name__ == "__main__":
    main()
