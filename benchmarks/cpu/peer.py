"""Times one peer on one case, in a process of its own, and prints the figures that `tegula bench --json` does."""

import json
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from .cases import Case

Runner: TypeAlias = Callable[[list[Any]], Any]


def session_runner(runtime: Any, model: str | bytes, threads: int) -> Runner:
    """For ONNX Runtime, or for Tegula's package, which has the same interface."""
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [declared.name for declared in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def openvino_runner(openvino: Any, model: str, threads: int, precision: str) -> Runner:
    # Left alone, it computes in bf16 where the processor can.
    settings = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1e3


def _peak_resident_mib() -> float:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    # On Linux the figure of getrusage survives exec, and so may be the parent's.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**10


def main(peer: str, folder: str, threads: str, runs: str, precision: str) -> None:
    case, runtime = Case(Path(folder)), __import__(peer)
    inputs = [values.copy() for values in case.inputs()]
    before, start = _peak_resident_mib(), time.perf_counter()
    load = partial(openvino_runner, precision=precision) if peer == "openvino" else session_runner
    run = load(runtime, str(case.model), int(threads))
    load_ms = (time.perf_counter() - start) * 1e3
    first, _, *warm = (milliseconds(lambda: run(inputs)) for _ in range(2 + int(runs)))
    figures = {"load_ms": load_ms, "first_run_ms": first, "median_ms": statistics.median(warm)}
    print(json.dumps(figures | {"peak_rss_mb": _peak_resident_mib() - before}))


if __name__ == "__main__":
    main(*sys.argv[1:])
