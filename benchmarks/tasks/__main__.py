"""Times each task in Tegula's Python package and in `transformers`, in f32, and prints a Markdown table.

A time runs from texts or the bytes of files to the answer, with the model loaded and warm. `transformers` first tries
its settings, and runs with the fastest. The ratio is its time divided by ours. The two answers must agree.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable

import torch
import transformers

from . import text, vision
from .random_models import MAKERS, random_model
from .workload import Run, Workload, agree

#: A name without an owner is one of the random models.
ROWS: dict[str, Callable[[str, int], Workload]] = {
    "google-t5/t5-small": text.translate,
    "google/flan-t5-small": text.instruct,
    "facebook/bart-large-cnn": text.summarize,
    "facebook/bart-large-mnli": text.zero_shot,
    "dslim/bert-base-NER": text.tag,
    "distilbert/distilbert-base-cased-distilled-squad": text.answer,
    "sentence-transformers/all-mpnet-base-v2": text.embed,
    "answerdotai/ModernBERT-base": text.embed,
    "deberta-v3": text.classify,
    "timm/resnet18.a1_in1k": vision.classify,
    "facebook/dinov2-small": vision.embed,
    "clip": vision.embed,
    "facebook/detr-resnet-50": vision.detect,
    "rt-detr-v2": vision.detect,
    "d-fine": vision.detect,
    "owlv2": vision.detect_among,
    "depth-anything": vision.depth,
}
#: Each library's idle threads spin for a while, and would take the cores from the other.
PAUSE_SECONDS = 0.05


def seconds(run: Run) -> float:
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def measure(workload: Workload, budget: float) -> tuple[float, float, bool]:
    """Our median time, theirs, and whether the answers agree. The two take turns until `budget` seconds have passed."""
    answer = workload.ours()
    agrees = all([agree(answer, run()) for run in workload.theirs.values()])
    setting, *others = workload.theirs
    if others:
        setting = min(workload.theirs, key=lambda it: seconds(workload.theirs[it]))
    pairs: list[tuple[float, float]] = []
    while not pairs or sum(map(sum, pairs)) < budget:
        pairs.append((seconds(workload.ours), seconds(workload.theirs[setting])))
    print(f"  {len(pairs)} rounds; transformers with {setting}", file=sys.stderr)
    return statistics.median(pair[0] for pair in pairs), statistics.median(pair[1] for pair in pairs), agrees


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tasks", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="the models whose names contain one of these")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=10, help="how long to go on timing each row")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print("| Model | Work | Tegula, ms | `transformers`, ms | Ratio |\n|---|---|--:|--:|--:|", flush=True)
    differing = []
    for name in (name for name in ROWS if any(word in name for word in arguments.only)):
        workload = ROWS[name](random_model(name) if name in MAKERS else name, arguments.threads)
        with torch.inference_mode():
            ours, theirs, agrees = measure(workload, arguments.seconds)
        title = f"{name}, with random weights" if name in MAKERS else name.partition("/")[2]
        ratio = f"{theirs / ours:.2f}" + ("" if agrees else ", but the answers differ")
        print(f"| {title} | {workload.about} | {ours * 1e3:,.0f} | {theirs * 1e3:,.0f} | {ratio} |", flush=True)
        differing += [] if agrees else [name]
    if differing:
        sys.exit(f"Our answers are not those of transformers for {', '.join(differing)}.")


if __name__ == "__main__":
    main()
