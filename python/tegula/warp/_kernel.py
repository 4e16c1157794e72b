"""`@wp.kernel`: a function that is recorded at its first launch, and again for other types and block sizes."""

import dataclasses
import functools
import sys
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

from .._native import Builder, Derivative
from .._native import Kernel as Program
from . import config
from ._annotations import ArrayType, is_concrete, name_of
from ._errors import WarpCodegenError, WarpCodegenTypeError, lacks
from ._jit import compile_for_cpu
from ._language.arrays import ArrayView, by_value, flat_element
from ._language.functions import Function
from ._language.source import Source
from ._language.statements import Exit, inline
from ._language.threads import NeedsBlocks, Plan, Thread, recording
from ._language.trees import NeedsTrees, TreeNeeds
from ._language.values import when


@dataclasses.dataclass
class Module:
    """The options that some kernels share. Only `max_unroll`, `deterministic` and `enable_backward` have an effect."""

    name: str
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    kernels: "weakref.WeakSet[Kernel]" = dataclasses.field(default_factory=weakref.WeakSet, repr=False)

    def unload(self) -> None:
        """Has its kernels recorded again, with the constants and the options of their next launch."""
        for own in self.kernels:
            own.variants.clear()
            own.derivatives.clear()


@functools.cache
def get_module(name: str) -> Module:
    return Module(name)


class Slot(NamedTuple):
    """Which of the program's array parameters an array is. Several that share memory have the same."""

    number: int
    #: Whether that is all of the memory as one axis, in which further values say where the array lies.
    is_flat: bool


@dataclasses.dataclass
class Variant:
    program: Program
    #: For each parameter that holds the kernel's arrays.
    is_written: list[bool]
    is_serial: bool
    is_compiled: bool = False

    @staticmethod
    def of(program: Program, plan: Plan) -> "Variant":
        return Variant(program, program.written()[plan.is_in_runs :], plan.is_serial)

    def for_cpu(self) -> Program:
        if not self.is_compiled:
            compile_for_cpu(self.program, self.is_serial)
            self.is_compiled = True
        return self.program


class Derived:
    """The programs that follow from a kernel, when some of its arrays have gradients."""

    def __init__(self, derivative: Derivative, plan: Plan) -> None:
        self.derivative = derivative
        #: For each read that the adjoint makes again: the array's parameter, and whether it comes after the launch.
        self.needs = [(number - plan.is_in_runs, is_after) for number, is_after in derivative.needs()]
        #: It takes the kernel's arguments, and then the gradients.
        self.adjoint = functools.cache(lambda: Variant.of(derivative.adjoint(), plan))
        #: It takes the kernel's arguments, and then an array of hashes.
        self.digest = functools.cache(lambda runs: Variant.of(derivative.digest(runs), plan))


class Kernel:
    """What `@wp.kernel` makes, for `wp.launch` and `wp.launch_tiled`."""

    def __init__(
        self,
        func: Callable[..., Any],
        key: str | None = None,
        module: Any = None,
        options: Any = None,
        *,
        caller: FrameType | None = None,
    ) -> None:
        source = self.source = Source(func, caller or sys._getframe(1))
        self.func, self.key = source.function, key or source.name
        self.module = Module(self.key) if module == "unique" else _module(module or self.func.__module__)
        self.module.kernels.add(self)
        self.options = dict(options or {})
        #: Its own options, then its module's, and then those of `wp.config`, as each stands now.
        self.settings = ChainMap(self.options, self.module.options, vars(config))
        self.parameters = {name: source.annotations[name] for name in source.signature.parameters}
        self.are_concrete = [is_concrete(annotation) for annotation in self.parameters.values()]
        #: False until a recording finds out otherwise.
        self.has_tiles = False
        self.tree_needs = TreeNeeds()
        self.variants: dict[Any, Variant] = {}
        self.derivatives: dict[Any, Derived] = {}
        functools.update_wrapper(self, source.function, updated=())

    def variant(self, types: tuple[Any, ...], plan: Plan, slots: tuple[Slot, ...] | None = None) -> Variant:
        """`types` are those of its generic parameters, and then of its trees. Without `slots`, each array is apart."""
        if (found := self.variants.get(key := (types, plan, slots))) is None:
            program = Builder.record(self.key, lambda: self._record(types, plan, slots), plan.lanes())
            found = self.variants[key] = Variant.of(program, plan)
        return found

    def derived(
        self, types: tuple[Any, ...], plan: Plan, slots: tuple[Slot, ...] | None, gradients: tuple[int, ...]
    ) -> Derived:
        """As `variant`. `gradients` has their number, for each parameter that holds the kernel's arrays.

        A second gradient gets what a write takes out of the first.
        """
        if (found := self.derivatives.get(key := (types, plan, slots, gradients, Function.gradients_given))) is None:
            record = functools.partial(self._record, types, plan, slots, gradients)
            try:
                found = self.derivatives[key] = Derived(Builder.differentiate(self.key, record, plan.lanes()), plan)
            except (NeedsBlocks, NeedsTrees):
                raise lacks(f"custom gradients with tiles or trees in a kernel without, as in `{self.key}`") from None
        return found

    def _record(
        self, types: tuple[Any, ...], plan: Plan, slots: tuple[Slot, ...] | None, gradients: Sequence[int] = ()
    ) -> list[tuple[int, int]]:
        """Gives the parameters of the arrays that have gradients, each with that of its gradient."""
        Builder.locate(self.source.file, self.func.__code__.co_firstlineno, 0)
        thread, end = Thread(plan, self.settings), Exit()
        inferred = iter(types)
        typed = {name: own if is_concrete(own) else next(inferred) for name, own in self.parameters.items()}
        trees = {f"{own.__name__} {number}": own for number, own in enumerate(inferred, 1)}
        opened: dict[int, tuple[str, ArrayView]] = {}
        arguments = dict(zip(typed | trees, _parameters(typed | trees, slots, opened), strict=True))
        thread.trees, thread.tree_needs = [arguments.pop(name) for name in trees], self.tree_needs
        pairs = [
            (view.parameters[0], ArrayView.whole(f"{name}.grad", view.dtype, view.ndim).parameters[0])
            for rank in (1, 2)
            for (name, view), count in zip(opened.values(), gradients, strict=False)
            if count >= rank
        ]
        thread.gradients = dict(reversed(pairs)) if gradients else None

        def body() -> None:
            if thread.present is not None:
                when(thread.lane.ge(thread.present), end.jump)
            if inline(self.source, arguments) is not None:
                raise WarpCodegenTypeError(f"{self.source.place()}: the kernel `{self.key}` cannot return a value")

        token = recording.set(thread)
        try:
            end.around(body)
        finally:
            recording.reset(token)
        return pairs

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        raise TypeError(f"`{self.key}` is a kernel: run it with wp.launch or wp.launch_tiled")

    def __repr__(self) -> str:
        return f"<wp.kernel {self.key}>"


def _parameters(
    types: Mapping[str, Any], slots: tuple[Slot, ...] | None, opened: dict[int, tuple[str, ArrayView]]
) -> Iterator[Any]:
    """Adds the program's parameters, and gives what stands for each of the kernel's. `opened` gets each slot's own.

    The values that place the arrays of flat slots come after all others.
    """
    values = {name: by_value(name, own) for name, own in types.items() if not isinstance(own, ArrayType)}
    left = iter(slots or ())

    def view(name: str, own: ArrayType) -> ArrayView:
        number, is_flat = next(left, (len(opened), False))
        if number not in opened:
            form = (flat_element(own.dtype), 1) if is_flat else (own.dtype, own.ndim)
            opened[number] = name, ArrayView.whole(name, *form)
        _, whole = opened[number]
        return whole.strided(name, own.dtype, own.ndim) if is_flat else whole

    for name, own in types.items():
        if isinstance(own, ArrayType):
            yield view(name, own)
        else:
            values[name].arrays = {
                path: view(".".join((name, *path)), inner) for path, inner in getattr(own, "_arrays_", {}).items()
            }
            yield values[name]


def kernel(
    f: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    module: Module | str | None = None,
    module_options: Mapping[str, Any] | None = None,
    enable_backward: bool | None = None,
    **hints: Any,
) -> Any:
    """Makes a kernel of a function, whose parameters need type annotations. Warp's other options have no effect."""

    def make(function: Callable[..., Any], caller: FrameType) -> Kernel:
        options = {} if enable_backward is None else {"enable_backward": enable_backward}
        made = Kernel(function, name, module, options, caller=caller)
        made.module.options.update(module_options or {})
        return made

    return make(f, sys._getframe(1)) if f else lambda function: make(function, sys._getframe(1))


def overload(kernel: Any, arg_types: Any = None) -> Kernel:
    """A generic kernel is recorded for the types of each launch, so this only finds it."""
    scope = sys._getframe(1)
    found = kernel if isinstance(kernel, Kernel) else (scope.f_globals | dict(scope.f_locals)).get(kernel.__name__)
    if not isinstance(found, Kernel):
        raise WarpCodegenError(f"there is no kernel `{name_of(kernel)}` to overload")
    return found


def _module(module: Any) -> Module:
    return module if isinstance(module, Module) else get_module(getattr(module, "__name__", module))


def set_module_options(options: Mapping[str, Any], module: Any = None) -> None:
    """Without a module, for the kernels of the file that calls it."""
    own = _module(module or sys._getframe(1).f_globals["__name__"])
    own.options.update(options)
    own.unload()


def get_module_options(module: Any = None) -> dict[str, Any]:
    return _module(module or sys._getframe(1).f_globals["__name__"]).options


def constant(x: Any) -> Any:
    """Kernels can use any number, vector, matrix or struct that is defined around them, so this only marks one."""
    return x
