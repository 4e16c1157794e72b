"""`wp.Tape`: it records launches and copies, and takes their gradients from the last to the first."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ._adjoints import Call
from ._arguments import AnyArray, gradient_of, holds_floats
from ._array import array
from ._capture import capturing
from ._creation import clone, copy
from ._elementwise import accumulate
from ._memory import Memory
from ._structs import Struct
from ._taped_launch import TapedLaunch
from ._taping import taping, untaped


class Step(NamedTuple):
    arrays: Sequence[AnyArray]
    #: For each array, it takes where to keep what it takes out of the gradient, if anywhere.
    backward: Callable[[Sequence[array | None]], object]
    launch: TapedLaunch | None = None


class _Gradients(dict[Any, Any]):
    def __missing__(self, a: Any) -> Struct:
        if not isinstance(a, Struct):
            raise KeyError(a)
        made = type(a)()
        for name, own in vars(a).items():
            if isinstance(own, Struct | array):
                setattr(made, name, own.grad if isinstance(own, array) else self[own])
        return made


class _Retained:
    """What writes have taken out of the gradients of arrays with `retain_grad`. They get it back in the end."""

    def __init__(self) -> None:
        #: For each gradient's memory, another of its size, so that views overlap as they do there.
        self.memories: dict[Memory, Memory] = {}
        self.views: dict[array, array] = {}

    def beside(self, gradient: array | None) -> array | None:
        if gradient is not None and gradient not in self.views:
            if (own := gradient._memory) not in self.memories:
                self.memories[own] = own.zeros_like()
            self.views[gradient] = array._over(self.memories[own], gradient._layout)
        return None if gradient is None else self.views[gradient]

    def give_back(self) -> None:
        for gradient, kept in self.views.items():
            accumulate(gradient, kept)
            kept.zero_()


class Tape:
    """Within `with tape:`, it records each launch and copy."""

    def __init__(self) -> None:
        #: Each array that `backward` has met, and its gradient.
        self.gradients = _Gradients()
        self.launches: list[Step] = []
        self._memories = set[object]()

    def __enter__(self) -> Self:
        if taping.get() is not None:
            raise RuntimeError("a tape is recording already")
        taping.set(self)
        return self

    def __exit__(self, *raised: Any) -> None:
        taping.set(None)

    def _add(self, step: Step) -> None:
        self.launches.append(step)
        self._memories.update(own._memory for own in step.arrays if isinstance(own, array))

    def _record_launch(self, resolve: Callable[[], Call]) -> None:
        """It also makes the launch."""
        launch = TapedLaunch(resolve)
        if capturing.get() is not None:
            launch.start()
        launch.forward()
        self._add(Step(launch.arrays, launch.backward, launch))

    def _record_copy(self, target: array, source: array | None) -> None:
        """Without a source, the target was filled."""
        if source is not None and gradient_of(source) is not None:
            self._add(Step([target, source], functools.partial(_copy_back, target, source)))
        elif gradient_of(target) is not None and target._memory in self._memories:
            # What it held before has no part in what follows. An input that is only being set keeps its gradient.
            self._add(Step([target], functools.partial(_copy_back, target, None)))

    def record_func(self, backward: Callable[[], object], arrays: Iterable[array]) -> None:
        """Has `backward` called in its turn, to take the gradients of these arrays back over some work of its own."""
        for own in (given := [*arrays]):
            if not isinstance(own, array) or own.grad is None:
                raise ValueError(f"`record_func` takes arrays that have gradients, and not {own!r}")
            self.gradients[own] = own.grad
        self._add(Step(given, lambda _: backward()))

    def record_scope_begin(self, *label: Any, **hints: Any) -> None:
        """Scopes only label Warp's drawing of a tape."""

    record_scope_end = record_scope_begin

    def get_adjoint(self, a: Any) -> Any:
        """An array's gradient, or a struct that holds the gradients of a struct's arrays."""
        if isinstance(a, Struct):
            return self.gradients[a]
        if (gradient := a.grad if isinstance(a, array) else None) is not None:
            self.gradients[a] = gradient
        return gradient

    def backward(self, loss: array | None = None, grads: Mapping[array, array] | None = None) -> None:
        """Starts from a gradient of 1 for `loss`, from `grads`, and from whatever the outputs' `grad` hold.

        It adds to the gradients of the inputs, and leaves zeros in those of the arrays that were overwritten.
        """
        if loss is not None and (loss.size != 1 or loss.dtype._kind_ != "scalar" or not holds_floats(loss)):
            raise RuntimeError(f"a loss is an array of one float, and not {loss!r}")
        if loss is not None and loss.grad is None:
            raise RuntimeError("a loss needs requires_grad=True")
        with untaped():
            self._go_back(loss, grads or {})

    def _go_back(self, loss: array | None, grads: Mapping[array, array]) -> None:
        for own, seed in grads.items():
            own._fitting(seed)
            own.requires_grad = True
        # So that a refusal leaves the gradients as they were.
        for step in self.launches:
            if step.launch is not None:
                step.launch.check()
        if (gradient := self.get_adjoint(loss)) is not None:
            gradient.fill_(1.0)
        for own, seed in grads.items():
            if (gradient := self.get_adjoint(own)) is not None and gradient is not seed:
                copy(gradient, seed)

        retained = _Retained()
        for arrays, backward, _ in reversed(self.launches):
            backward([retained.beside(self.get_adjoint(a)) if getattr(a, "retain_grad", 0) else None for a in arrays])
            self.gradients.update((a, a.grad) for a in arrays if isinstance(a, array) and a.grad is not None)
        retained.give_back()

    def zero(self) -> None:
        """Sets each of `gradients` to zero."""
        for gradient in self.gradients.values():
            gradient.zero_()

    def reset(self) -> None:
        """Also forgets what it has recorded."""
        self.zero()
        self.gradients, self.launches, self._memories = _Gradients(), [], set()


def _copy_back(target: array, source: array | None, kept: Sequence[array | None]) -> None:
    if target.grad is None:
        return
    if kept[0] is not None:
        accumulate(kept[0], target.grad)
    if source is None or source.grad is None:
        return target.grad.zero_()
    # The two may overlap, or be on two devices.
    taken = clone(target.grad, source.device)
    target.grad.zero_()
    accumulate(source.grad, taken)
