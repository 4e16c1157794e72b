"""Times tree ensembles in Tegula's Python package and in ONNX Runtime, and prints a Markdown table.

Each model is trained on 20,000 generated rows and exported by its usual converter. A time is that of `session.run`.
Single rows differ from call to call, as a server's do. The ratio is ONNX Runtime's time divided by ours.
"""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.typing import NDArray
from onnxmltools import convert_lightgbm, convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

import tegula

Array = NDArray[Any]

CACHE = Path.home() / ".cache/tegula-benchmarks/forests"
FEATURES, CATEGORICAL = 50, 10
INPUT = [("X", FloatTensorType([None, FEATURES]))]
TRAINING_ROWS, BATCHES = 20_000, (1, 100, 10_000)
ROUND_SECONDS = 0.1
#: Each library's idle threads spin for a while, and would take the cores from the other.
PAUSE_SECONDS = 0.05


def data(is_categorical: bool) -> tuple[Array, Array]:
    """Features and five classes."""
    x, y = make_classification(TRAINING_ROWS + max(BATCHES), FEATURES, n_informative=30, n_classes=5, random_state=0)
    if is_categorical:
        x[:, :CATEGORICAL] = np.random.default_rng(0).permutation(40)[
            np.clip(x[:, :CATEGORICAL] * 3 + 20, 0, 39).astype(int)
        ]
    return x.astype(np.float32), y


def lightgbm(model: Any, x: Array, y: Array, zipmap: bool = False, **fitting: Any) -> Any:
    return convert_lightgbm(model.set_params(verbose=-1).fit(x, y, **fitting), initial_types=INPUT, zipmap=zipmap)


MODELS: dict[str, Callable[[Array, Array], Any]] = {
    "LightGBM regressor, 500 trees": lambda x, y: lightgbm(LGBMRegressor(n_estimators=500), x, y),
    "LightGBM classifier, 500 trees, giving dicts": lambda x, y: lightgbm(
        LGBMClassifier(n_estimators=500), x, y % 2, zipmap=True
    ),
    "LightGBM, 5 classes, 500 trees of 255 leaves": lambda x, y: lightgbm(LGBMClassifier(num_leaves=255), x, y),
    "LightGBM, categorical, 500 trees": lambda x, y: lightgbm(
        LGBMRegressor(n_estimators=500), x, y, categorical_feature=list(range(CATEGORICAL))
    ),
    "XGBoost classifier, 500 trees": lambda x, y: convert_xgboost(
        XGBClassifier(n_estimators=500).fit(x, y % 2), initial_types=INPUT
    ),
    "Random forest, 100 full trees": lambda x, y: to_onnx(
        RandomForestClassifier(n_jobs=-1, random_state=0).fit(x, y % 2), x[:1], options={"zipmap": False}
    ),
}


def exported(name: str, x: Array, y: Array) -> Path:
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_bytes(MODELS[name](x, y).SerializeToString())
    return path


def session(runtime: Any, path: Path, threads: int) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return runtime.InferenceSession(str(path), options)


def scores(outputs: list[Any]) -> Array:
    return np.array([list(row.values()) if isinstance(row, dict) else row for row in outputs[-1]])


def seconds(session: Any, feeds: Iterator[dict[str, Array]]) -> float:
    time.sleep(PAUSE_SECONDS)
    session.run(None, next(feeds))
    start, runs = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        session.run(None, next(feeds))
        runs += 1
    return elapsed / runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the models whose names contain this")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print("| Model | Rows | Tegula, µs | ONNX Runtime, µs | Ratio |\n|---|--:|--:|--:|--:|", flush=True)
    for name in (name for name in MODELS if arguments.only in name):
        x, y = data("categorical" in name)
        path, x = exported(name, x[:TRAINING_ROWS], y[:TRAINING_ROWS]), x[TRAINING_ROWS:]
        # ONNX Runtime may be quicker on one thread, and gets whichever suits it.
        sessions = [session(tegula, path, arguments.threads)]
        sessions += [session(onnxruntime, path, threads) for threads in {1, arguments.threads}]
        our_scores, their_scores = (scores(it.run(None, {"X": x})) for it in sessions[:2])
        if not np.allclose(our_scores, their_scores, atol=1e-5):
            sys.exit(f"Our scores are not ONNX Runtime's for {name}.")
        for rows in BATCHES:
            feeds = itertools.cycle([{"X": batch} for batch in x.reshape(-1, rows, FEATURES)])
            rounds = [[seconds(it, feeds) for it in sessions] for _ in range(arguments.rounds)]
            ours, *others = map(statistics.median, zip(*rounds, strict=True))
            title, theirs = name if rows == BATCHES[0] else "", min(others)
            print(f"| {title} | {rows:,} | {ours * 1e6:,.1f} | {theirs * 1e6:,.1f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
