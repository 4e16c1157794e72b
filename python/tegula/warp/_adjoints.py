"""Launches of the programs that follow from a kernel: its adjoint, and the digest of what that needs."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ._aliasing import arrange
from ._arguments import Arguments
from ._array import array
from ._devices import Device, Stream
from ._dispatch import Sizes, announce, on_host, placed, run, run_on_host
from ._errors import lacks
from ._kernel import Derived, Kernel, Slot, Variant
from ._scalars import uint32


class Call(NamedTuple):
    """A launch, as `dispatch` takes it."""

    kernel: Kernel
    sizes: Sizes
    arguments: Arguments
    device: Device
    stream: Stream | None

    def written(self) -> list[bool]:
        return self.kernel.variant(self.arguments.types, self.sizes.plan).is_written

    def derived(self, has_gradient: Sequence[bool], slots: tuple[Slot, ...] | None = None) -> Derived:
        """`has_gradient` is for each array."""
        if slots is None or all(slot == (number, False) for number, slot in enumerate(slots)):
            return self.kernel.derived(self.arguments.types, self.sizes.plan, None, tuple(has_gradient))
        numbers = {slot.number for slot in itertools.compress(slots, has_gradient)}
        of_slots = tuple(number in numbers for number in range(1 + max(slots).number))
        return self.kernel.derived(self.arguments.types, self.sizes.plan, slots, of_slots)


def dispatch_adjoint(call: Call, gradients: Sequence[array | None]) -> None:
    """`gradients` are for each array."""
    kernel, sizes, (_, values, given), device, stream = call
    has_gradient, sums = [own is not None for own in gradients], [own for own in gradients if own is not None]
    if not sums:
        return
    if kernel.option("deterministic"):
        raise lacks("gradients that are summed in a fixed order, which the option `deterministic` asks for")
    announce(sums)
    if (hosts := on_host([*given, *sums], sizes, device)) is not None and len(set(sums)) == len(sums):
        if run_on_host(call.derived(has_gradient).adjoint(), sizes, values, hosts):
            return

    # An array and its gradient are addressed alike, so both must be arranged alike.
    arrays = [placed(kernel, own, device) for own in given]
    theirs = arrange([a if own is None else own for a, own in zip(arrays, gradients, strict=True)], has_gradient)
    for is_written in (has_gradient, [False] * len(arrays)):
        slots, parameters, places = arrange(arrays, is_written)
        if (slots, places) == (theirs.slots, theirs.values):
            numbers = sorted({slot.number for slot in itertools.compress(slots, has_gradient)})
            parameters += [theirs.arrays[number] for number in numbers]
            adjoint = call.derived(has_gradient, slots).adjoint()
            return run(kernel, adjoint, sizes, values + places, parameters, device, stream)
    raise lacks(f"gradients that overlap in other ways than their arrays do, as in this launch of `{kernel.key}`")


class Digest:
    """A hash of the values that each read finds, for the reads that an adjoint makes again."""

    def __init__(self, call: Call, has_gradient: Sequence[bool], runs: bool) -> None:
        """With `runs`, the first that is taken also makes the launch, and is of what that really reads."""
        self.call, self.runs = call, runs
        arrays = [placed(call.kernel, own, call.device) for own in call.arguments.arrays]
        self.arrangement = arrange(arrays, call.written())
        self.derived = call.derived(has_gradient, self.arrangement.slots)
        self.first_program = self.derived.digest(runs)

    def _take(self, program: Variant) -> array:
        (kernel, sizes, arguments, device, stream), (_, arrays, places) = self.call, self.arrangement
        hashes = array(None, uint32, len(self.derived.needs), device=device)
        run(kernel, program, sizes, arguments.values + places, [*arrays, hashes], device, stream)
        return hashes

    def take(self) -> None:
        if self.runs:
            announce(itertools.compress(self.call.arguments.arrays, self.call.written()))
        self.hashes = self._take(self.first_program)

    def check(self) -> None:
        """Raises an error if the reads would find other values now."""
        for need in np.flatnonzero(self.hashes.numpy() != self._take(self.derived.digest(False)).numpy()):
            raise self.derived.derivative.overwritten(int(need))
