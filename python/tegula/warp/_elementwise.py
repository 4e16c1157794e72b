"""Kernels of the package's own, which treat the elements of arrays of any shape alike."""

# Kernels are translated from their source, and no stubs describe them well enough to check them.
# mypy: ignore-errors

from typing import Any

from ._array import array
from ._builtins import BUILTINS
from ._creation import copy
from ._kernel import Kernel, kernel
from ._launch import launch

tid = BUILTINS["tid"]


def over_elements(own: Kernel, arrays: list[array], values: list[Any]) -> None:
    """Launches a kernel that takes arrays of one axis, and then values. It may write to all but the first array."""
    dense = [a.contiguous() for a in arrays]
    launch(own, arrays[0].size, [*(a.flatten() for a in dense), *values], device=arrays[0].device, record_tape=False)
    for a, changed in zip(arrays[1:], dense[1:], strict=True):
        if changed is not a:
            copy(a, changed)


@kernel(module="unique")
def _add(terms: array[Any], sums: array[Any]) -> None:
    i = tid()
    sums[i] = sums[i] + terms[i]


def accumulate(sums: array, terms: array) -> None:
    over_elements(_add, [terms, sums], [])
