"""Times a text encoder as a server uses it, through the Python interface that Tegula shares with ONNX Runtime."""

import json
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import onnx.parser

from .peer import Runner, milliseconds, session_runner
from .suite import text

CALLERS = 8
SECONDS_OF_CALLS = 3.0


def _inputs(batch: int, length: int) -> list[Any]:
    return list(text(batch, length).values())


def changing_over_repeated(run: Runner) -> float:
    """The time for a set of lengths when each call has another, over their time when each is run again and again."""
    feeds = [_inputs(1, length) for length in range(16, 129, 7)]
    changing: list[list[float]] = [[] for _ in feeds]
    repeated: list[list[float]] = [[] for _ in feeds]
    for seed in range(5):
        for index in random.Random(seed).sample(range(len(feeds)), len(feeds)):
            call = partial(run, feeds[index])
            changing[index].append(milliseconds(call))
            call()
            repeated[index].append(milliseconds(call))
    return sum(map(statistics.median, changing)) / sum(map(statistics.median, repeated))


def batch_80_over_8(run: Runner) -> float:
    small = _inputs(8, 128)
    large = [np.tile(values, (10, 1)) for values in small]
    small_ms = [milliseconds(partial(run, small)) for _ in range(7)][1:]
    large_ms = [milliseconds(partial(run, large)) for _ in range(3)][1:]
    return statistics.median(large_ms) / statistics.median(small_ms)


def shared_by_callers(run: Runner) -> dict[str, float]:
    call, start = partial(run, _inputs(1, 64)), time.perf_counter()

    def keep_calling(_: int) -> list[float]:
        latencies = []
        while time.perf_counter() - start < SECONDS_OF_CALLS:
            latencies.append(milliseconds(call))
        return latencies

    with ThreadPoolExecutor(CALLERS) as pool:
        latencies = [latency for caller in pool.map(keep_calling, range(CALLERS)) for latency in caller]
    return {
        "calls_per_s": len(latencies) / (time.perf_counter() - start),
        "p99_ms": float(np.quantile(latencies, 0.99)),
    }


def microseconds_a_call(runtime: Any) -> float:
    """A whole call of a model that does next to nothing."""
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[4] y) {y = Neg(x)}'
    )
    options = runtime.SessionOptions()
    session = runtime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    feed = {"x": np.ones(4, np.float32)}

    def a_thousand() -> None:
        for _ in range(1000):
            session.run(None, feed)

    return statistics.median(milliseconds(a_thousand) for _ in range(15))


def main(package: str, model: str, threads: str) -> None:
    runtime = __import__(package)
    run = session_runner(runtime, model, int(threads))
    run(_inputs(1, 128))
    figures = {"changing": changing_over_repeated(run), **shared_by_callers(run), "batch": batch_80_over_8(run)}
    print(json.dumps(figures | {"call_us": microseconds_a_call(runtime)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
