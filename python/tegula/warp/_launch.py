"""`wp.launch` and `wp.launch_tiled`."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._native import Dim
from .._tensor import Tensor
from . import _jit, config
from ._adjoints import Call, dispatch_adjoint
from ._arguments import ArgumentError, Arguments, gradient_of, pack, pack_gradients
from ._array import array
from ._capture import capturing, replayable
from ._devices import CPU, DeviceLike, Stream, get_device
from ._dispatch import Sizes, dispatch
from ._kernel import Kernel
from ._language.threads import Form, NeedsBlocks, Plan
from ._language.trees import NeedsTrees
from ._taping import taping
from ._trees import with_trees

USUAL_BLOCK_DIM, MOST_LANES, MOST_AXES = 256, 1024, 4
FEW_THREADS = 3
#: Compiled code leaves shorter rows to the executor, in `cpu/llvm/launch.rs`.
SHORTEST_ROW = 8


def _extents(dim: Any, lanes: int | None) -> tuple[Any, ...]:
    """Each is an integer, or a size that a trace has left symbolic."""
    extents = []
    for extent in dim if isinstance(dim, list | tuple) or type(dim) is not int and np.iterable(dim) else (dim,):
        if type(extent) is not Dim and (extent := operator.index(extent)) < 0:
            raise ValueError(f"a launch cannot have the negative extent {extent}")
        extents.append(extent)
    if not 1 <= len(extents) <= MOST_AXES - (lanes is not None):
        raise ValueError(
            f"a launch has 1 to {MOST_AXES} axes, of which a tiled one's lanes are the last, not {extents}"
        )
    return tuple(extents) if lanes is None else (*extents, lanes)


def _for_vectors(dim: tuple[int, ...], block_dim: int) -> Sizes:
    """Compiled code fills its vectors along the grid's last axis."""
    plan, grid = Plan(Form.THREADS, len(dim), block_dim), list(dim)
    if math.prod(dim) <= FEW_THREADS:
        return Sizes(plan._replace(is_serial=True), dim, dim)
    while len(grid) > 1 and grid[-1] < SHORTEST_ROW and grid[-2] * grid[-1] < 2**31:
        grid[-2:] = [grid[-2] * grid[-1]]
    return Sizes(plan._replace(folded=dim[len(grid) :]), dim, tuple(grid))


def _sizes(has_tiles: bool, dim: tuple[Any, ...], block_dim: int, is_compiled: bool) -> Sizes:
    threads = math.prod(dim)
    if not has_tiles and is_compiled and type(threads) is int:
        return _for_vectors(dim, block_dim)
    if not has_tiles:
        return Sizes(Plan(Form.THREADS, len(dim), block_dim), dim, dim)
    if block_dim == 1:
        return Sizes(Plan(Form.BLOCKS, len(dim), block_dim), dim, dim)
    if len(dim) > 1 and type(dim[-1]) is int and dim[-1] == block_dim:
        return Sizes(Plan(Form.BLOCKS, len(dim), block_dim), dim, dim[:-1])
    if type(threads) is int and threads > 2**31 - block_dim:
        raise ValueError(f"a kernel with tiles cannot have the {threads} threads of {dim}: use wp.launch_tiled")
    form = Form.RUNS if type(threads) is int and threads % block_dim == 0 else Form.RAGGED_RUNS
    return Sizes(Plan(form, len(dim), block_dim), dim, ((threads + block_dim - 1) // block_dim,))


#: For sizes that are all integers. Those of a trace have no hash.
_known_sizes = functools.lru_cache(maxsize=256)(_sizes)


class Launch:
    """A launch that can be made again, as `record_cmd=True` gives it."""

    is_taped = True

    def __init__(
        self, kernel: Kernel, device: DeviceLike = None, params: Sequence[Any] = (), dim: Any = 0,
        block_dim: int = USUAL_BLOCK_DIM, is_tiled: bool = False, adjoints: Sequence[Any] | None = None,
    ) -> None:  # fmt: skip
        if not isinstance(kernel, Kernel):
            raise ArgumentError(f"only a function that is marked with @wp.kernel can be launched, not {kernel!r}")
        if not 1 <= block_dim <= MOST_LANES:
            raise ValueError(f"`block_dim` is 1 to {MOST_LANES}, not {block_dim}")
        self.kernel, self.device, self.params = kernel, get_device(device), list(params)
        self.block_dim = operator.index(block_dim) if config.enable_cpu_blocks or self.device is not CPU else 1
        self.dim = _extents(dim, self.block_dim if is_tiled else None)
        self._arguments = pack(kernel, params) if params else None
        #: With one for each parameter, it is a launch of the kernel's adjoint.
        self.adjoints = None if adjoints is None else list(adjoints)

    def set_dim(self, dim: Any) -> None:
        """For a tiled launch, it has the lanes as its last axis."""
        self.dim = _extents(dim, None)

    def set_param_at_index(self, index: int, value: Any, adjoint: bool = False) -> None:
        if adjoint:
            if self.adjoints is None:
                raise ValueError("only a launch with adjoint=True has adjoints")
            self.adjoints += [None] * (len(self.kernel.parameters) - len(self.adjoints))
            self.adjoints[index] = value
            return
        self.params = self.params or [None] * len(self.kernel.parameters)
        self.params[index], self._arguments = value, None

    def set_param_by_name(self, name: str, value: Any, adjoint: bool = False) -> None:
        if name not in self.kernel.parameters:
            raise ValueError(f"the kernel `{self.kernel.key}` has no parameter `{name}`")
        self.set_param_at_index(list(self.kernel.parameters).index(name), value, adjoint)

    def set_params(self, values: Sequence[Any]) -> None:
        for index, value in enumerate(values):
            self.set_param_at_index(index, value)

    def launch(self, stream: Stream | None = None) -> None:
        arguments = self._arguments = self._arguments or pack(self.kernel, self.params)
        if self.adjoints is not None:
            gradients = pack_gradients(self.kernel, arguments, self.adjoints)
            self._run_adjoint(arguments, gradients, self.dim, stream)
        elif (tape := taping.get()) is not None and self.is_taped:
            tape._record_launch(functools.partial(self._run, arguments, self.dim, stream, Call.recorded))
        elif (graph := capturing.get()) is None:
            self._run(arguments, self.dim, stream)
        else:
            graph.steps.append(functools.partial(self._run, arguments, self.dim, stream))

    def _run(self, arguments: Arguments, dim: tuple[Any, ...], stream: Stream | None, act: Any = dispatch) -> Any:
        """`act` takes what `dispatch` does. It is tried again if recording the kernel shows that it needs more."""
        find = _sizes if Dim in map(type, dim) else _known_sizes
        sizes = find(self.kernel.has_tiles, dim, self.block_dim, self.device is CPU and _jit.is_available())
        try:
            return act(self.kernel, sizes, with_trees(arguments, self.kernel.tree_needs), self.device, stream)
        except (NeedsBlocks, NeedsTrees) as need:
            self.kernel.has_tiles |= isinstance(need, NeedsBlocks)
            return self._run(arguments, dim, stream, act)

    @replayable
    def _run_adjoint(
        self, arguments: Arguments, gradients: list[array | None], dim: tuple[Any, ...], stream: Stream | None
    ) -> None:
        call = self._run(arguments, dim, stream, Call.recorded)
        dispatch_adjoint(call, [*gradients, *map(gradient_of, call.arguments.arrays[len(gradients) :])])


def launch(
    kernel: Kernel, dim: Any, inputs: Sequence[Any] = (), outputs: Sequence[Any] = (), adj_inputs: Any = (),
    adj_outputs: Any = (), device: DeviceLike = None, stream: Stream | None = None, adjoint: bool = False,
    record_tape: bool = True, record_cmd: bool = False, max_blocks: int = 0, block_dim: int | None = None,
    _is_tiled: bool = False,
) -> Any:  # fmt: skip
    """Runs a kernel once for each point of `dim`. Each `block_dim` threads in a row are a block, and share its tiles.

    The arguments are `inputs` and then `outputs`. An array among them may also be NumPy's, PyTorch's or a
    `tegula.Tensor`. If no device is given, that of such a tensor is taken, or else the current one.

    With `adjoint`, it takes the gradients in `adj_outputs` back to `adj_inputs` instead. `None` stands for an array's
    own gradient.
    """
    params, adjoints = [*inputs, *outputs], [*adj_inputs, *adj_outputs] if adjoint else None
    if stream is not None:
        device = stream.device
    elif device is None and Tensor in map(type, params):
        device = next(own.device for own in params if type(own) is Tensor)
    lanes = USUAL_BLOCK_DIM if block_dim is None else block_dim
    command = Launch(kernel, device, params, dim, lanes, _is_tiled, adjoints)
    command.is_taped = record_tape
    return command if record_cmd else command.launch(stream)


def launch_tiled(*arguments: Any, block_dim: int, **options: Any) -> Any:
    """As `launch`, with a whole block for each point of `dim`. The lane is a further coordinate of `wp.tid()`."""
    options["block_dim"], options["_is_tiled"] = block_dim, True
    return launch(*arguments, **options)
