"""Checks and times the engines. Each measurement is a new process, and the engines take turns."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnxruntime

from .cases import Case
from .peer import milliseconds, session_runner

TEGULA = "tegula"
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
ROOT = Path(__file__).resolve().parents[2]
#: The time that one process spends on warm runs, unless three take longer.
WARM_MS = 300

Figures: TypeAlias = dict[str, float]


@dataclass(frozen=True)
class Comparison:
    """One figure for each engine in each round. Less is better."""

    rounds: list[dict[str, float]]

    def median(self, engine: str) -> float:
        return statistics.median(figures[engine] for figures in self.rounds)

    def lead_over(self, peer: str) -> float:
        return self.median(peer) / self.median(TEGULA)

    def lead(self) -> float:
        """Over the better peer."""
        return min(self.lead_over(peer) for peer in self.rounds[0] if peer != TEGULA)


@dataclass(frozen=True)
class Row:
    name: str
    error: float
    warm: Comparison
    one_thread: Comparison
    cold: Comparison
    memory: Comparison


def _run(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def _in_turns(engines: Sequence[str], rounds: int, command: Callable[[str], list[object]]) -> list[dict[str, Figures]]:
    """Another engine goes first in each round."""
    orders = ([*engines[shift:], *engines[:shift]] for shift in (n % len(engines) for n in range(rounds)))
    return [{engine: json.loads(_run(*command(engine))) for engine in order} for order in orders]


def _check(binary: Path, case: Case, threads: int) -> tuple[float, float]:
    """Stops unless our outputs are ONNX Runtime's. Gives the worst relative L2 error, and the time of its run."""
    run, inputs = session_runner(onnxruntime, str(case.model), threads), case.inputs()
    expected, errors = run(inputs), []
    with tempfile.TemporaryDirectory() as scratch:
        _run(binary, "run", case.model, "--data", case.folder, "--threads", threads, "--device", "cpu", "-o", scratch)
        for k, theirs in enumerate(expected):
            ours = np.load(Path(scratch, f"output_{k}.npy"))
            if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
                sys.exit(f"{case.name}: output {k} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}")
            exact = theirs.astype(np.float64)
            errors.append(float(np.linalg.norm(ours - exact) / (np.linalg.norm(exact) or 1)))
            if not errors[-1] <= case.tolerance:
                sys.exit(f"{case.name}: output {k} has a relative L2 error of {errors[-1]:.2g}, over {case.tolerance}")
    return max(errors), milliseconds(lambda: run(inputs))


def measure(binary: Path, case: Case, peers: list[str], threads: int, rounds: int) -> Row:
    error, expected_ms = _check(binary, case, threads)

    def time(count: int, rounds: int) -> list[dict[str, Figures]]:
        runs = max(3, round(WARM_MS / (expected_ms * threads / count)))
        flags = ["--data", case.folder, "--device", "cpu", "--threads", count, "--runs", runs, "--json"]
        ours = [binary, "bench", case.model, *flags]
        theirs = [sys.executable, "-m", f"{__package__}.peer"]
        return _in_turns(
            [TEGULA, *peers], rounds, lambda it: ours if it == TEGULA else [*theirs, it, case.folder, count, runs]
        )

    def total(results: list[dict[str, Figures]], *keys: str) -> Comparison:
        return Comparison([{name: sum(it[key] for key in keys) for name, it in turn.items()} for turn in results])

    # One thread takes twice as long, and varies less.
    many, one = time(threads, rounds), time(1, max(1, rounds - 1))
    cold, memory = total(many, "load_ms", "first_run_ms"), total(many, "peak_rss_mb")
    return Row(case.name, error, total(many, "median_ms"), total(one, "median_ms"), cold, memory)


def measure_serving(model: Path, threads: int, rounds: int) -> dict[str, Figures]:
    """The median of each figure of `serving`, by engine."""
    engines = [TEGULA, "onnxruntime"]
    turns = _in_turns(engines, rounds, lambda it: [sys.executable, "-m", f"{__package__}.serving", it, model, threads])
    return {it: {key: statistics.median(turn[it][key] for turn in turns) for key in turns[0][it]} for it in engines}
