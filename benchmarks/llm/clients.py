"""Many clients at once: our server against `llama-server`."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from . import servers
from .files import gguf_file

CLIENTS = [8, 32]
PROMPT, DECODED = 64, 64
#: Flash attention, and whether the clients share one cache. Sharing one without flash attention is by far the slowest.
SETTINGS = [("--flash-attn", "off"), ("--flash-attn", "on"), ("--flash-attn", "on", "--kv-unified")]


def _load(server: servers.Server, clients: int, requests: int) -> tuple[float, float]:
    """New tokens a second, and the 99th percentile of the time to the first. Each client asks again at once."""

    def client(_: int) -> list[float]:
        return [server.complete(servers.new_prompt(PROMPT), DECODED, True).first_byte for _ in range(requests)]

    server.complete(servers.new_prompt(PROMPT), 4)
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        waits = list(pool.map(client, range(clients)))
    return clients * requests * DECODED / (time.perf_counter() - start), float(np.percentile(waits, 99))


def _measure(tools: Path, file: Path, threads: int, clients: int, rounds: int) -> list[float]:
    def theirs(settings: tuple[str, ...], requests: int) -> tuple[float, float]:
        slots = ["--parallel", clients, "--ctx-size", 256 * clients, "--threads-http", clients + 2, "--cache-ram", 0]
        with servers.theirs(tools, file, threads, *slots, *settings) as server:
            return _load(server, clients, requests)

    def ours(requests: int) -> tuple[float, float]:
        with servers.ours(file, threads) as server:
            return _load(server, clients, requests)

    best = max(SETTINGS, key=lambda settings: theirs(settings, 1)[0])
    return list(np.median([(*ours(2), *theirs(best, 2)) for _ in range(rounds)], axis=0))


def report(tools: Path, files: list[tuple[str, str]], threads: int, rounds: int) -> None:
    print("| File | Clients | Tokens a second | Ratio | First token, p99, s |\n|---|--:|--:|--:|--:|", flush=True)
    ratios: dict[int, list[float]] = {clients: [] for clients in CLIENTS}
    for model, kind in files:
        for clients in CLIENTS:
            ours, our_wait, theirs, their_wait = _measure(
                tools, gguf_file(tools, model, kind), threads, clients, rounds
            )
            ratios[clients].append(ours / theirs)
            cells = f"{ours:.0f} / {theirs:.0f} | {ours / theirs:.2f} | {our_wait:.2f} / {their_wait:.2f}"
            print(f"| {model}, {kind} | {clients} | {cells} |", flush=True)
    for clients, each in ratios.items():
        print(f"| geometric mean | {clients} | | {statistics.geometric_mean(each):.2f} | |")
