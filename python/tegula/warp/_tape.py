"""`wp.Tape`: it records launches and copies, and takes their gradients from the last to the first."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ._adjoints import Call
from ._arguments import AnyArray, gradient_of, holds_floats
from ._array import array
from ._capture import replayable
from ._creation import clone, copy
from ._elementwise import accumulate
from ._taped_launch import TapedLaunch
from ._taping import taping


class Step(NamedTuple):
    arrays: Sequence[AnyArray]
    backward: Callable[[], object]
    launch: TapedLaunch | None = None


class Tape:
    """Within `with tape:`, it records each launch and copy."""

    def __init__(self) -> None:
        #: Each array that `backward` has met, and its gradient.
        self.gradients: dict[array, array] = {}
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
        replayable(launch.forward)()
        self._add(Step(launch.arrays, replayable(launch.backward), launch))

    def _record_copy(self, target: array, source: array | None) -> None:
        """Without a source, the target was filled."""
        if source is not None and gradient_of(source) is not None:
            self._add(Step([target, source], functools.partial(_copy_back, target, source)))
        elif (gradient := gradient_of(target)) is not None and target._memory in self._memories:
            # What it held before has no part in what follows. An input that is only being set keeps its gradient.
            self._add(Step([target], gradient.zero_))

    def record_func(self, backward: Callable[[], object], arrays: Iterable[array]) -> None:
        """Has `backward` called in its turn, to take the gradients of these arrays back over some work of its own."""
        for own in (given := [*arrays]):
            if not isinstance(own, array) or own.grad is None:
                raise ValueError(f"`record_func` takes arrays that have gradients, and not {own!r}")
            self.gradients[own] = own.grad
        self._add(Step(given, backward))

    def record_scope_begin(self, *label: Any, **hints: Any) -> None:
        """Scopes only label Warp's drawing of a tape."""

    record_scope_end = record_scope_begin

    def get_adjoint(self, a: Any) -> array | None:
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
        token = taping.set(None)
        try:
            self._go_back(loss, grads or {})
        finally:
            taping.reset(token)

    def _go_back(self, loss: array | None, grads: Mapping[array, array]) -> None:
        for own, seed in grads.items():
            own._fitting(seed)
            own.requires_grad = True
        # No gradient changes unless all can be taken.
        for step in self.launches:
            if step.launch is not None:
                replayable(step.launch.check)()
        if (gradient := self.get_adjoint(loss)) is not None:
            gradient.fill_(1.0)
        for own, seed in grads.items():
            if (gradient := self.get_adjoint(own)) is not None and gradient is not seed:
                copy(gradient, seed)

        retained: dict[array, array] = {}
        for arrays, backward, launch in reversed(self.launches):
            for a in arrays:
                gradient = self.get_adjoint(a)
                if gradient is not None and getattr(a, "retain_grad", False) and gradient not in retained:
                    if any(a is own for own in (arrays[:1] if launch is None else launch.written())):
                        retained[gradient] = clone(gradient)
            backward()
        for gradient, kept in retained.items():
            copy(gradient, kept)

    def zero(self) -> None:
        """Sets each of `gradients` to zero."""
        for gradient in self.gradients.values():
            gradient.zero_()

    def reset(self) -> None:
        """Also forgets what it has recorded."""
        self.zero()
        self.gradients, self.launches, self._memories = {}, [], set()


def _copy_back(target: array, source: array) -> None:
    if target.grad is not None and source.grad is not None:
        # The two may overlap, or be on two devices.
        taken = clone(target.grad, source.device)
        target.grad.zero_()
        accumulate(source.grad, taken)
