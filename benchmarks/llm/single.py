"""One request at a time: our server against `llama-bench`, which neither samples nor speaks HTTP."""

import json
import statistics
import timeit
from pathlib import Path

import numpy as np

from . import servers
from .files import gguf_file, output, weight_bytes

PROMPT, DECODED, DEPTH = 512, 64, 2000
WORKS = ["decode", "deep", "prompt"]


def read_bandwidth() -> float:
    """The best of NumPy's matrix-vector product over 1 GiB, on all cores. It reads several rows at once, as we do."""
    matrix, vector = np.ones((1 << 16, 4096), np.float32), np.ones(4096, np.float32)
    return matrix.nbytes / min(timeit.repeat(lambda: matrix @ vector, number=1, repeat=10))


def _time_ours(server: servers.Server, work: str, deep_prompt: list[int]) -> float:
    if work == "prompt":
        return PROMPT / server.complete(servers.new_prompt(PROMPT), 1).last_byte
    # The cache then holds all of the prompt but its last token, so each of the new tokens takes one step.
    prompt = deep_prompt if work == "deep" else servers.new_prompt(1)
    server.complete(prompt, 1)
    return DECODED / server.complete(prompt, DECODED).last_byte


def _time_theirs(tools: Path, file: Path, threads: int, work: str, settings: list[str]) -> list[tuple[float, str]]:
    """The speed with each setting of flash attention."""
    sizes = {"decode": (0, DECODED, 0), "deep": (0, DECODED, DEPTH), "prompt": (PROMPT, 0, 0)}[work]
    options = [*(part for pair in zip(("-p", "-n", "-d"), sizes, strict=True) for part in pair), "-r", 1, "-o", "jsonl"]
    lines = output(tools / "llama-bench", "-m", file, "-t", threads, "-fa", ",".join(settings), *options).splitlines()
    return list(zip((json.loads(line)["avg_ts"] for line in lines if line.startswith("{")), settings, strict=True))


def _measure(tools: Path, file: Path, threads: int, rounds: int) -> dict[str, tuple[float, float]]:
    """The two take turns. A first round finds llama.cpp's better setting, and warms ours up."""
    deep_prompt, speeds = servers.new_prompt(DEPTH // 32 * 32 + 33), {}
    with servers.ours(file, threads) as server:
        for work in WORKS:
            _time_ours(server, work, deep_prompt)
            _, best = max(_time_theirs(tools, file, threads, work, ["off", "on"]))
            pairs = [
                (_time_theirs(tools, file, threads, work, [best])[0][0], _time_ours(server, work, deep_prompt))
                for _ in range(rounds)
            ]
            speeds[work] = statistics.median(pair[1] for pair in pairs), statistics.median(pair[0] for pair in pairs)
    return speeds


def report(tools: Path, files: list[tuple[str, str]], threads: int, rounds: int) -> None:
    columns = ["Decoding", "Ratio", "Share of bandwidth", f"{DEPTH:,} tokens deep", "Ratio", "Prompt", "Ratio"]
    print(f"| File | {' | '.join(columns)} |\n|---" + "|--:" * len(columns) + "|", flush=True)
    ratios: dict[str, list[float]] = {work: [] for work in WORKS}
    for model, kind in files:
        file, cells = gguf_file(tools, model, kind), []
        bandwidth = read_bandwidth()
        for work, (ours, theirs) in _measure(tools, file, threads, rounds).items():
            ratios[work].append(ours / theirs)
            digits = int(theirs < 100)
            cells += [f"{ours:.{digits}f} / {theirs:.{digits}f}", f"{ours / theirs:.2f}"]
            if work == "decode":
                cells.append(f"{ours * weight_bytes(file) / bandwidth:.0%} of {bandwidth / 1e9:.0f} GB/s")
        print(f"| {model}, {kind} | {' | '.join(cells)} |", flush=True)
    decode, deep, prompt = (statistics.geometric_mean(ratios[work]) for work in WORKS)
    print(f"| geometric mean | | {decode:.2f} | | | {deep:.2f} | | {prompt:.2f} |")
