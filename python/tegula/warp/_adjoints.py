"""Launches of the programs that follow from a kernel: its adjoint, and the digest of what that needs."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._aliasing import arrange
from ._arguments import Arguments
from ._array import array
from ._creation import copy, zeros_like
from ._devices import Device, Stream
from ._dispatch import Sizes, announce, on_host, placed, run, run_on_host
from ._errors import lacks
from ._kernel import Derived, Kernel, Slot, Variant
from ._taping import untaped


class Call(NamedTuple):
    """A launch, as `dispatch` takes it."""

    kernel: Kernel
    sizes: Sizes
    arguments: Arguments
    device: Device
    stream: Stream | None

    @classmethod
    def recorded(cls, *fields: Any) -> "Call":
        """Its kernel has been recorded, and so has shown what it needs."""
        call = cls(*fields)
        call.written()
        return call

    def written(self) -> list[bool]:
        return self.kernel.variant(self.arguments.types, self.sizes.plan).is_written

    def derived(self, gradients: Sequence[int], slots: tuple[Slot, ...] | None = None) -> Derived:
        """`gradients` has their number for each array."""
        if slots is None or all(slot == (number, False) for number, slot in enumerate(slots)):
            return self.kernel.derived(self.arguments.types, self.sizes.plan, None, tuple(gradients))
        of_slots = [0] * (1 + max(slots).number)
        for slot, count in zip(slots, gradients, strict=True):
            of_slots[slot.number] = max(of_slots[slot.number], count)
        return self.kernel.derived(self.arguments.types, self.sizes.plan, slots, tuple(of_slots))

    def placed(self) -> list[Any]:
        return [placed(self.kernel, own, self.device) for own in self.arguments.arrays]


def dispatch_adjoint(call: Call, gradients: Sequence[array | None], kept: Sequence[array | None] = ()) -> None:
    """Both are for each array. What a write takes out of a gradient is added to the array in `kept`."""
    layers = [gradients, kept] if any(own is not None for own in kept) else [gradients]
    if not (sums := [own for layer in layers for own in layer if own is not None]):
        return
    if call.kernel.settings["deterministic"]:
        raise lacks("gradients that are summed in a fixed order, which the option `deterministic` asks for")
    announce(sums)
    counts = [sum(own is not None for own in column) for column in zip(*layers, strict=True)]
    hosts = on_host([*call.arguments.arrays, *sums], call.sizes, call.device)
    if hosts is not None and len(set(sums)) == len(sums) and all(0 not in own.strides for own in sums):
        if run_on_host(call.derived(counts).adjoint(), call.sizes, call.arguments.values, hosts):
            return
    if not _run_arranged(call, layers, counts):
        _run_apart(call, layers, counts)


def _run_arranged(call: Call, layers: Sequence[Sequence[array | None]], counts: list[int]) -> bool:
    """An array and its gradients are addressed alike. So it does nothing, and says so, unless they overlap alike."""
    arrays, sums, forms = call.placed(), [], []
    for layer in layers:
        is_given = [own is not None for own in layer]
        slots, parameters, places = arrange(
            [a if own is None else own for a, own in zip(arrays, layer, strict=True)], [count > 0 for count in counts]
        )
        sums += [parameters[number] for number in sorted({own.number for own in itertools.compress(slots, is_given)})]
        forms.append((slots, places))
    for is_written in ([count > 0 for count in counts], [False] * len(arrays)):
        slots, parameters, places = arrange(arrays, is_written)
        if all(form == (slots, places) for form in forms):
            adjoint, values = call.derived(counts, slots).adjoint(), call.arguments.values + places
            run(call.kernel, adjoint, call.sizes, values, parameters + sums, call.device, call.stream)
            return True
    return False


def _run_apart(call: Call, layers: Sequence[Sequence[array | None]], counts: list[int]) -> None:
    """On a dense copy of each gradient. One may repeat a value, as PyTorch's of a sum does, or serve several arrays."""
    from ._elementwise import accumulate

    written = call.written()
    apart = [[None if own is None else zeros_like(own) for own in layer] for layer in layers]
    pairs = [
        (own, dense, is_written and layer is layers[0])
        for layer, copies in zip(layers, apart, strict=True)
        for own, dense, is_written in zip(layer, copies, written, strict=True)
        if own is not None and dense is not None
    ]
    with untaped():
        for own, dense, is_seed in pairs:
            if is_seed:
                copy(dense, own)
        if len(arrange(call.placed(), written).arrays) < len(written) or not _run_arranged(call, apart, counts):
            raise lacks(f"gradients that overlap in other ways than their arrays do, as in `{call.kernel.key}`")
        for own, dense, is_seed in pairs:
            if 0 not in own.strides:
                (copy if is_seed else accumulate)(own, dense)
            elif not is_seed:
                raise lacks(f"sums into a gradient that repeats its elements, as in `{call.kernel.key}`")


class Digest:
    """A hash of the values that each read finds, for the reads that an adjoint makes again."""

    def __init__(self, call: Call, has_gradient: Sequence[bool], runs: bool) -> None:
        """With `runs`, the first that is taken also makes the launch, and is of what that really reads."""
        self.call, self.runs = call, runs
        self.arrangement = arrange(call.placed(), call.written())
        self.derived = call.derived(has_gradient, self.arrangement.slots)
        self.first_program = self.derived.digest(runs)

    def _take(self, program: Variant, earlier: list[int] | None) -> array:
        (kernel, sizes, arguments, device, stream), (_, arrays, places) = self.call, self.arrangement
        hashes = array(np.array(self.derived.derivative.start_of_digest(earlier), np.uint32), device=device)
        run(kernel, program, sizes, arguments.values + places, [*arrays, hashes], device, stream)
        return hashes

    def take(self) -> None:
        if self.runs:
            announce(itertools.compress(self.call.arguments.arrays, self.call.written()))
        self.hashes = self._take(self.first_program, None)

    def check(self) -> None:
        """Raises an error if the reads would find other values now."""
        earlier = _words(self.hashes)
        self.derived.derivative.compare(earlier, _words(self._take(self.derived.digest(False), earlier)))


def _words(hashes: array) -> list[int]:
    return list(hashes._memory.numpy(hashes._layout).tolist())
