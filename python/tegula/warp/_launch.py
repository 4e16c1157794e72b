"""`wp.launch` and `wp.launch_tiled`."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _arrays, _native, ops
from .._tensor import Tensor
from . import config
from ._annotations import ArrayType
from ._arguments import ArgumentError, Arguments, arrange, pack
from ._array import array
from ._capture import capturing
from ._devices import CPU, Device, DeviceLike, Stream, get_device, get_stream
from ._errors import lacks
from ._kernel import Kernel, Variant
from ._language.threads import Form, NeedsBlocks, Plan
from ._memory import HostMemory, TensorMemory, bytes_at, storage_of

USUAL_BLOCK_DIM, MOST_LANES, MOST_AXES = 256, 1024, 4


def _extents(dim: Any) -> list[Any]:
    """Each is an integer, or a size that a trace has left symbolic."""
    given = dim if isinstance(dim, list | tuple) or np.iterable(dim) else [dim]
    return [extent if type(extent) in (int, _native.Dim) else operator.index(extent) for extent in given]


def _plan(has_tiles: bool, dim: list[Any], block_dim: int) -> tuple[Plan, list[Any]]:
    """And the runtime's grid."""
    if not has_tiles or block_dim == 1:
        return Plan(Form.BLOCKS if has_tiles else Form.THREADS, len(dim), block_dim), dim
    if len(dim) > 1 and type(dim[-1]) is int and dim[-1] == block_dim:
        return Plan(Form.BLOCKS, len(dim), block_dim), dim[:-1]
    threads = math.prod(dim)
    if type(threads) is int and threads > 2**31 - block_dim:
        raise ValueError(f"a kernel with tiles cannot have the {threads} threads of {dim}: use wp.launch_tiled")
    form = Form.RUNS if type(threads) is int and threads % block_dim == 0 else Form.RAGGED_RUNS
    return Plan(form, len(dim), block_dim), [(threads + block_dim - 1) // block_dim]


class Launch:
    """A launch that can be made again, as `record_cmd=True` gives it."""

    def __init__(
        self,
        kernel: Kernel,
        device: DeviceLike = None,
        params: Sequence[Any] = (),
        dim: Any = 0,
        block_dim: int = USUAL_BLOCK_DIM,
        is_tiled: bool = False,
    ) -> None:
        if not isinstance(kernel, Kernel):
            raise ArgumentError(f"only a function that is marked with @wp.kernel can be launched, not {kernel!r}")
        if not 1 <= block_dim <= MOST_LANES:
            raise ValueError(f"`block_dim` is 1 to {MOST_LANES}, not {block_dim}")
        self.kernel, self.device, self.params = kernel, get_device(device), list(params)
        self.block_dim = operator.index(block_dim) if config.enable_cpu_blocks or self.device is not CPU else 1
        self._arguments = pack(kernel, params) if params or not kernel.parameters else None
        self.set_dim([*_extents(dim), self.block_dim] if is_tiled else dim)

    def set_dim(self, dim: Any) -> None:
        self.dim = _extents(dim)
        if not 1 <= len(self.dim) <= MOST_AXES or any(type(extent) is int and extent < 0 for extent in self.dim):
            raise ValueError(
                f"a launch has 1 to {MOST_AXES} axes, with its lanes, and no negative extent, not {self.dim}"
            )

    def set_param_at_index(self, index: int, value: Any) -> None:
        self.params = self.params or [None] * len(self.kernel.parameters)
        self.params[index], self._arguments = value, None

    def set_param_by_name(self, name: str, value: Any) -> None:
        if name not in self.kernel.parameters:
            raise ValueError(f"the kernel `{self.kernel.key}` has no parameter `{name}`")
        self.set_param_at_index(list(self.kernel.parameters).index(name), value)

    def set_params(self, values: Sequence[Any]) -> None:
        for index, value in enumerate(values):
            self.set_param_at_index(index, value)

    def launch(self, stream: Stream | None = None) -> None:
        arguments = self._arguments = self._arguments or pack(self.kernel, self.params)
        if (graph := capturing.get()) is None:
            self._run(arguments, self.dim, stream)
        else:
            graph.steps.append(functools.partial(self._run, arguments, self.dim, stream))

    def _run(self, arguments: Arguments, dim: list[Any], stream: Stream | None) -> None:
        kernel, (types, values, arrays) = self.kernel, arguments
        plan, grid = _plan(kernel.has_tiles, dim, self.block_dim)
        try:
            variant = kernel.variant(types, plan)
        except NeedsBlocks:
            kernel.has_tiles = True
            return self._run(arguments, dim, stream)
        is_concrete = _native.Dim not in map(type, dim)
        if self.device is CPU and is_concrete:
            hosts = [getattr(own, "_host_array", None) for own in arrays]
            if None not in hosts and _run_on_host(variant, grid, values, hosts, plan, dim):
                return None
        is_written = variant.is_written[plan.is_in_runs :]
        slots, arrays, places = arrange([self._placed(own) for own in arrays], is_written)
        if len(arrays) < len(slots) or any(slot.is_flat for slot in slots):
            variant = kernel.variant(types, plan, slots)
        pairs = list(zip(arrays, variant.is_written[plan.is_in_runs :], strict=True))
        is_on_host = [isinstance(own, array) and isinstance(own._memory, HostMemory) for own in arrays]
        if (
            self.device is CPU
            and is_concrete
            and (all(is_on_host) or any(map(operator.and_, is_on_host, (w for _, w in pairs))))
        ):
            return _run_on_copies(variant, grid, values + places, pairs, plan, dim)
        if any(host and writes and own.size for host, (own, writes) in zip(is_on_host, pairs, strict=True)):
            raise ArgumentError(f"with a symbolic grid, the kernel `{kernel.key}` can write only to tensors")
        queue = (stream or get_stream(self.device))._native
        tensors = [_as_tensor(*pair) for pair in pairs]
        shapes = [ops.zeros([], "uint8", device=queue).broadcast_to(dim)] if plan.is_in_runs else []
        program = variant.for_cpu() if self.device is CPU else variant.program
        program.launch(grid, plan.block_dim if kernel.has_tiles else None, values + places, shapes + tensors, queue)

    def _placed(self, own: Any) -> Any:
        if isinstance(own, ArrayType):
            return array(None, own.dtype, (0,) * own.ndim, device=self.device)
        if self.device != own.device and not (isinstance(own, Tensor) and self.device is CPU):
            raise ArgumentError(
                f"the kernel `{self.kernel.key}` is launched on {self.device}, but an array is on {own.device}"
            )
        return own


def _run_on_host(variant: Variant, grid: list[int], values: Any, arrays: list[Any], plan: Plan, dim: list[int]) -> bool:
    if plan.is_in_runs:
        arrays = [_native.HostArray(b"\0", "uint8", dim, [0] * len(dim)), *arrays]
    return variant.for_cpu().run(grid, values, arrays)


def _run_on_copies(
    variant: Variant, grid: list[int], values: Any, pairs: list[tuple[Any, bool]], plan: Plan, dim: list[int]
) -> None:
    """On the host's arrays. A tensor among them is shared if it is read, and copied there and back if it is written."""
    hosts, copies = [], []
    for own, is_written in pairs:
        if isinstance(own, array) and isinstance(own._memory, HostMemory):
            hosts.append(own._host_array)
            continue
        tensor = _as_tensor(own, is_written)
        values_here = tensor.numpy(copy=is_written)
        raw = values_here.view(f"u{values_here.itemsize}")
        start, end = np.lib.array_utils.byte_bounds(raw)
        strides = [stride // raw.itemsize for stride in raw.strides]
        hosts.append(
            _native.HostArray(bytes_at(start, end - start, raw, is_written), tensor.dtype.value, raw.shape, strides)
        )
        copies += [(tensor, values_here)] * is_written
    if not _run_on_host(variant, grid, values, hosts, plan, dim):
        raise ArgumentError("a kernel cannot write to an array whose memory is read-only")
    for tensor, written in copies:
        tensor._assign(_arrays.tensor(written))


def _as_tensor(own: array | Tensor, is_written: bool) -> Tensor:
    if isinstance(own, Tensor):
        return own
    if is_written and isinstance(own._memory, TensorMemory) and own.size:
        return own._memory.shaped(storage_of(own.dtype)[0], own._layout.of_scalars().shape)
    return own._memory.tensor(own._layout)


def _device(device: DeviceLike, stream: Stream | None, params: Sequence[Any]) -> Device:
    """With none given, a tensor among the arguments decides."""
    if stream is not None:
        return stream.device
    if device is None:
        device = next((own.device for own in params if isinstance(own, Tensor)), None)
    return get_device(device)


def launch(
    kernel: Kernel, dim: Any, inputs: Sequence[Any] = (), outputs: Sequence[Any] = (), adj_inputs: Any = (),
    adj_outputs: Any = (), device: DeviceLike = None, stream: Stream | None = None, adjoint: bool = False,
    record_tape: bool = True, record_cmd: bool = False, max_blocks: int = 0, block_dim: int | None = None,
    _is_tiled: bool = False,
) -> Any:  # fmt: skip
    """Runs a kernel once for each point of `dim`. Each `block_dim` threads in a row make a block, which shares its tiles.

    The arguments are `inputs` and then `outputs`. An array among them may also be NumPy's, PyTorch's or a `tegula.Tensor`.
    """
    if adjoint:
        raise lacks("gradients")
    params = [*inputs, *outputs]
    command = Launch(kernel, _device(device, stream, params), params, dim, block_dim or USUAL_BLOCK_DIM, _is_tiled)
    return command if record_cmd else command.launch(stream)


def launch_tiled(*arguments: Any, block_dim: int, **options: Any) -> Any:
    """As `launch`, with a whole block for each point of `dim`. The lane is a further coordinate of `wp.tid()`."""
    return launch(*arguments, block_dim=block_dim, _is_tiled=True, **options)
