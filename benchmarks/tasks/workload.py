"""What a row of the table is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

#: Takes a task from its inputs to its answer, which is a list of texts, or an array.
Run = Callable[[], Any]
#: On the relative L2 distance of two arrays. The two decode and resize a JPEG with different rounding.
TOLERANCE = 0.05


@dataclass
class Workload:
    about: str
    ours: Run
    #: Each way to use `transformers` that may be its fastest.
    theirs: dict[str, Run]


def agree(ours: Any, theirs: Any) -> bool:
    if not isinstance(theirs, np.ndarray):
        return ours == theirs
    same_shape = np.shape(ours) == theirs.shape
    return same_shape and bool(np.linalg.norm(ours - theirs) <= TOLERANCE * np.linalg.norm(theirs))
