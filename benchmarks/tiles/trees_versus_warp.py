"""Times building a tree of 100,000 items and querying it 100,000 times, beside NVIDIA Warp, on one CPU thread.

    pip install '.[jit]' -r benchmarks/tiles/requirements.txt
    python benchmarks/tiles/trees_versus_warp.py

The contenders take turns, and each keeps its best round. Warp gets whichever of its constructors makes the sum least.
"""

import argparse
import sys
import time
from typing import Any, NamedTuple

import numpy as np
import warp
from versus_warp import workloads_under

import tegula
import tegula.warp

#: The share of the queries that may differ. A ray that grazes a box or a face may meet it in only one of the two.
GRAZING = 1e-3


class Times(NamedTuple):
    """In milliseconds."""

    build: float
    query: float


def time_once(workload: Any, constructor: str) -> Times:
    start = time.process_time()
    tree = workload.build(constructor)
    built = time.process_time()
    workload.query(tree)
    return Times(1e3 * (built - start), 1e3 * (time.process_time() - built))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="the first of them compiles")
    rounds = parser.parse_args().rounds
    warp.config.log_level = warp.LOG_WARNING
    tegula.set_threads(1)
    theirs, ours = (workloads_under(module, "tree_workloads.py") for module in (warp, tegula.warp))
    constructors = ["sah", "median", *["cubql"] * warp.is_cubql_available()]
    print("| Workload | Warp's constructor | Warp: build + query, ms | Tegula: build + query, ms | Times as fast |")
    print("|---" * 5 + "|")
    for name, workload in ours.items():
        turns = [*((theirs[name], constructor) for constructor in constructors), (workload, "sah")]
        *of_warp, own = (Times(*best) for best in np.min([[time_once(*t) for t in turns] for _ in range(rounds)], 0))
        differs = ~np.isclose(workload.out.numpy(), theirs[name].out.numpy(), rtol=0, atol=1e-4)
        if differs.mean() > GRAZING:
            sys.exit(f"{name}: {differs.sum()} results differ from Warp's")
        constructor, best = min(zip(constructors, of_warp, strict=True), key=lambda pair: sum(pair[1]))
        print(
            f"| {name} | {constructor} | {best.build:.0f} + {best.query:.0f} | {own.build:.0f} + {own.query:.0f} "
            f"| {sum(best) / sum(own):.2f} |"
        )


if __name__ == "__main__":
    main()
