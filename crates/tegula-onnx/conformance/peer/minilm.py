#!/usr/bin/env python3
"""Compares MiniLM on a device with ONNX Runtime, on a padded batch. No part may run on the CPU in a GPU's place.

Downloads the model (90 MB).
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from compare import run_peer, run_tegula, worst_error

NAME = "Xenova/all-MiniLM-L6-v2"
TOLERANCE = 1e-4


def download(tegula: str, cache: Path) -> Path:
    subprocess.check_output([tegula, "inspect", NAME], env={**os.environ, "HF_HUB_CACHE": str(cache)})
    return next(cache.glob(f"models--{NAME.replace('/', '--')}/snapshots/*/onnx/model.onnx"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tegula", help="the path of the command")
    parser.add_argument("cache", type=Path, help="a folder in which to keep the model")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    os.environ["TEGULA_CPU_FALLBACK"] = "0"
    model, ids = download(args.tegula, args.cache), np.random.default_rng(0).integers(1000, 30_000, (2, 37))
    mask = (np.arange(37) < np.array([[37], [20]])).astype(np.int64)
    feed = {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    error = worst_error(run_tegula([args.tegula, "run", "--device", args.device], model, feed), run_peer(model, feed))
    print(f"{NAME} on {args.device}: the relative error is {error:.1e}")
    return 0 if error <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
