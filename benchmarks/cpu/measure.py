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
#: The time that one process spends on warm runs, unless the fewest take longer.
WARM_MS = 300
FEWEST_RUNS = 10
#: On the relative L2 error in bf16, against ONNX Runtime in f32. It only catches nonsense: the table gives the error.
BF16_TOLERANCE = 0.5

Figures: TypeAlias = dict[str, float]


@dataclass(frozen=True)
class Comparison:
    """One figure for each engine in each round. Less is better."""

    rounds: list[dict[str, float]]

    @property
    def peers(self) -> list[str]:
        return [peer for peer in PEERS if peer in self.rounds[0]]

    def median(self, engine: str) -> float:
        return statistics.median(figures[engine] for figures in self.rounds)

    def lead_over(self, peer: str) -> float:
        return self.median(peer) / self.median(TEGULA)

    def lead(self) -> float:
        """Over the better peer."""
        return min(self.lead_over(peer) for peer in self.peers)


@dataclass(frozen=True)
class Setup:
    binary: Path
    peers: list[str]
    threads: int
    rounds: int
    precision: str

    def command(self, verb: str, case: Case) -> list[object]:
        flags = ["--device", "cpu", "--threads", self.threads, "--precision", self.precision]
        return [self.binary, verb, case.model, "--data", case.folder, *flags]


@dataclass(frozen=True)
class Row:
    case: Case
    error: float
    warm: Comparison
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


def _check(setup: Setup, case: Case) -> tuple[float, float]:
    """Stops unless our outputs are ONNX Runtime's. Gives the worst relative L2 error, and the time of its run."""
    run, inputs = session_runner(onnxruntime, str(case.model), setup.threads), case.inputs()
    tolerance = case.tolerance if setup.precision == "f32" else BF16_TOLERANCE
    expected, errors = run(inputs), []
    with tempfile.TemporaryDirectory() as scratch:
        _run(*setup.command("run", case), "-o", scratch)
        for k, theirs in enumerate(expected):
            ours = np.load(Path(scratch, f"output_{k}.npy"))
            if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
                sys.exit(f"{case.name}: output {k} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}")
            exact = theirs.astype(np.float64)
            errors.append(float(np.linalg.norm(ours - exact) / (np.linalg.norm(exact) or 1)))
            if not errors[-1] <= tolerance:
                sys.exit(f"{case.name}: output {k} has a relative L2 error of {errors[-1]:.2g}, over {tolerance}")
    return max(errors), milliseconds(lambda: run(inputs))


def measure(setup: Setup, case: Case) -> Row:
    error, expected_ms = _check(setup, case)

    def command(engine: str, runs: int = max(FEWEST_RUNS, round(WARM_MS / expected_ms))) -> list[object]:
        if engine == TEGULA:
            return [*setup.command("bench", case), "--runs", runs, "--json"]
        return [sys.executable, "-m", f"{__package__}.peer", engine, case.folder, setup.threads, runs, setup.precision]

    def can_run(peer: str) -> bool:
        return not subprocess.run(list(map(str, command(peer, 1))), cwd=ROOT, capture_output=True).returncode

    # OpenVINO lacks some of ONNX Runtime's operators.
    peers = [peer for peer in setup.peers if peer == "onnxruntime" or len(setup.peers) == 1 or can_run(peer)]
    turns = _in_turns([TEGULA, *peers], setup.rounds, command)

    def total(*keys: str) -> Comparison:
        return Comparison([{name: sum(it[key] for key in keys) for name, it in turn.items()} for turn in turns])

    return Row(case, error, total("median_ms"), total("load_ms", "first_run_ms"), total("peak_rss_mb"))


def measure_serving(model: Path, threads: int, rounds: int) -> dict[str, Figures]:
    """The median of each figure of `serving`, by engine."""
    engines = [TEGULA, "onnxruntime"]
    turns = _in_turns(engines, rounds, lambda it: [sys.executable, "-m", f"{__package__}.serving", it, model, threads])
    return {it: {key: statistics.median(turn[it][key] for turn in turns) for key in turns[0][it]} for it in engines}
