"""Hands a launch to the runtime: on the host's memory where it lies, or as an op on tensors."""

import contextvars
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from .. import _arrays, _numpy, ops
from .._native import Dim, HostArray
from .._tensor import Tensor
from ._aliasing import arrange
from ._annotations import ArrayType
from ._arguments import AnyArray, ArgumentError, Arguments
from ._array import array
from ._devices import CPU, Device, Stream, get_stream
from ._kernel import Kernel, Slot, Variant
from ._language.threads import Form, Plan
from ._memory import HostMemory, TensorMemory, bytes_at, storage_of
from ._scalars import Number

#: It is told of each array that a launch is about to write.
before_write = contextvars.ContextVar[Callable[[AnyArray], None] | None]("before_write", default=None)


class Sizes(NamedTuple):
    plan: Plan
    #: The launch's threads, and the runtime's grid.
    dim: tuple[Any, ...]
    grid: tuple[Any, ...]


def _is_on_host(own: array | Tensor) -> TypeGuard[array]:
    return isinstance(own, array) and isinstance(own._memory, HostMemory)


class Operand(NamedTuple):
    data: array | Tensor
    is_written: bool

    @property
    def is_on_host(self) -> bool:
        return _is_on_host(self.data)

    def tensor(self) -> Tensor:
        """If it is written, the one whose elements the launch must change."""
        own = self.data
        if isinstance(own, Tensor):
            return own
        if self.is_written and isinstance(own._memory, TensorMemory) and own.size:
            return own._memory.shaped(storage_of(own.dtype)[0], own._layout.of_scalars().shape)
        return own._memory.tensor(own._layout)


def dispatch(kernel: Kernel, sizes: Sizes, arguments: Arguments, device: Device, stream: Stream | None) -> None:
    types, values, given = arguments
    variant = kernel.variant(types, sizes.plan)
    announce(itertools.compress(given, variant.is_written))
    if (hosts := on_host(given, sizes, device)) is not None:
        if run_on_host(variant, sizes, values, hosts):
            return
        # The usual overlap is one array as both input and output.
        if len(distinct := list(dict.fromkeys(hosts))) < len(hosts):
            slots = tuple(Slot(distinct.index(own), False) for own in hosts)
            if run_on_host(kernel.variant(types, sizes.plan, slots), sizes, values, distinct):
                return
    slots, arrays, places = arrange([placed(kernel, own, device) for own in given], variant.is_written)
    if len(arrays) < len(slots) or any(slot.is_flat for slot in slots):
        variant = kernel.variant(types, sizes.plan, slots)
    run(kernel, variant, sizes, values + places, arrays, device, stream)


def announce(written: Iterable[AnyArray]) -> None:
    observer = before_write.get()
    for own in written:
        if type(own) is array:
            own._memory.announce()
        if observer is not None:
            observer(own)


def _can_run_on_host(sizes: Sizes, device: Device) -> bool:
    return device is CPU and Dim not in map(type, sizes.dim)


def on_host(given: Sequence[AnyArray], sizes: Sizes, device: Device) -> list[Any] | None:
    """The arrays as `run_on_host` takes them, if it can."""
    hosts = [getattr(own, "_host_array", None) for own in given]
    return hosts if _can_run_on_host(sizes, device) and None not in hosts else None


def run(
    kernel: Kernel, variant: Variant, sizes: Sizes, values: list[list[Number]], arrays: Sequence[array | Tensor],
    device: Device, stream: Stream | None,
) -> None:  # fmt: skip
    """For arrays that have been arranged, so that none overlaps one that is written."""
    operands = list(map(Operand, arrays, variant.is_written))
    writes_to_host = any(own.is_on_host and own.is_written and 0 not in own.data.shape for own in operands)
    if _can_run_on_host(sizes, device) and (writes_to_host or all(own.is_on_host for own in operands)):
        _run_with_copies(variant, sizes, values, operands)
    elif writes_to_host:
        raise ArgumentError(f"with a symbolic grid, the kernel `{kernel.key}` can write only to tensors")
    else:
        queue, plan = (stream or get_stream(device))._native, sizes.plan
        tensors = [ops.zeros([], "uint8", device=queue).broadcast_to(sizes.dim)] if plan.is_in_runs else []
        tensors += map(Operand.tensor, operands)
        program = variant.for_cpu() if device is CPU else variant.program
        program.launch(sizes.grid, None if plan.form is Form.THREADS else plan.block_dim, values, tensors, queue)


def placed(kernel: Kernel, own: AnyArray, device: Device) -> array | Tensor:
    if isinstance(own, ArrayType):
        return array(None, own.dtype, (0,) * own.ndim, device=device)
    if device != own.device and not (isinstance(own, Tensor) and device is CPU):
        raise ArgumentError(f"the kernel `{kernel.key}` is launched on {device}, but an array is on {own.device}")
    return own


def run_on_host(variant: Variant, sizes: Sizes, values: list[list[Number]], arrays: list[Any]) -> bool:
    """Does nothing, and says so, if an array that is written overlaps another."""
    if sizes.plan.is_in_runs:
        arrays = [HostArray(b"\0", "uint8", sizes.dim, [0] * len(sizes.dim)), *arrays]
    return variant.for_cpu().run(sizes.grid, values, arrays)


def _run_with_copies(variant: Variant, sizes: Sizes, values: list[list[Number]], operands: Sequence[Operand]) -> None:
    """A tensor among the host's arrays is shared if it is read, and copied there and back if it is written."""
    hosts, copies = [], []
    written = [a._memory.numpy(a._layout) for a, is_written in operands if is_written and _is_on_host(a)]
    for own in operands:
        if _is_on_host(own.data):
            hosts.append(own.data._host_array)
            continue
        elements = (tensor := own.tensor()).numpy(copy=own.is_written)
        if any(np.may_share_memory(elements, other) for other in written):
            elements = elements.copy()
        start, end = _numpy.byte_bounds(elements)
        memory, steps = bytes_at(start, end - start, elements), [step // elements.itemsize for step in elements.strides]
        hosts.append(HostArray(memory, tensor.dtype.value, elements.shape, steps))
        copies += [(tensor, elements)] * own.is_written
    if not run_on_host(variant, sizes, values, hosts):
        raise ArgumentError("a kernel cannot write to an array whose memory is read-only")
    for tensor, elements in copies:
        tensor._assign(_arrays.tensor(elements))
