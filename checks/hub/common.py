"""What the checks share: the command, their inputs, and how results are compared."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import torch
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_sample_images

TEGULA = Path(os.environ.get("TEGULA", Path(__file__).parents[2] / "target/release/tegula"))
EXAMPLES = TEGULA.parent / "examples"
TEXTS = [
    "A cat sleeps",
    "Ångström's naïve café served crème brûlée",
    "今天天气很好，我们去公园散步吧。",
    "Прогноз на завтра: дождь 🌧️",
    "",
    "The committee met again, and once more put off its decision on the harbour wall. " * 60,
]
EXIF_ORIENTATION, TURNED_LEFT = 0x0112, 6

# A name, a figure, and whether that is good enough.
Finding = tuple[str, str, bool]
# For each model's name, what checks that model.
Checks = dict[str, Callable[[str], Iterator[Finding]]]


def tegula(*arguments: str | Path) -> Any:
    command = [TEGULA, *arguments, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


def close(name: str, ours: NDArray[Any], theirs: NDArray[Any]) -> Finding:
    """The greatest relative L2 error of any row."""
    error = (np.linalg.norm(ours - theirs, axis=-1) / np.linalg.norm(theirs, axis=-1)).max()
    return name, f"relative error {error:.1e}", error <= 1e-4


def same_logits(answers: list[list[dict[str, Any]]], logits: torch.Tensor) -> Finding:
    """A softmax gives its logits back only up to their mean, and the reranker gives its one as it is."""
    scores = np.array([[entry["score"] for entry in answer] for answer in answers])
    theirs = logits.sort(descending=True).values.numpy()
    if scores.shape[1] == 1:
        return close("logits", scores.T, theirs.T)
    ours = np.log(scores)
    return close("logits", ours - ours.mean(1, keepdims=True), theirs - theirs.mean(1, keepdims=True))


def photographs(folder: Path) -> list[Path]:
    """Each as a plain JPEG, a sideways one with EXIF rotation, a PNG with alpha, a grey PNG and a WebP."""
    arrays = [skimage.data.chelsea(), skimage.data.coffee(), skimage.data.rocket(), *load_sample_images().images]
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = TURNED_LEFT
    for number, picture in enumerate(map(Image.fromarray, arrays)):
        picture.save(folder / f"{number}.jpg", quality=92)
        picture.rotate(90, expand=True).save(folder / f"{number}-turned.jpg", quality=92, exif=exif)
        picture.convert("RGBA").save(folder / f"{number}-alpha.png")
        picture.convert("L").save(folder / f"{number}-grey.png")
        picture.save(folder / f"{number}.webp", quality=92)
    return sorted(folder.iterdir())
