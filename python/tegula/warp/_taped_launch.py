"""A launch on a tape, which watches the arrays that its gradient needs.

As long as nothing can have written to those, that costs nothing. Before anything does, it takes a digest of the values
that it read, which it compares with another before the tape goes back.
"""

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from .._errors import Error
from .._native import Dim
from ._adjoints import Call, Digest, dispatch_adjoint
from ._arguments import ArgumentError, gradient_of, holds_floats
from ._array import array
from ._capture import replayable
from ._dispatch import dispatch
from ._errors import lacks
from ._memory import Watched


def _is_exposed(memory: Any) -> bool:
    return not isinstance(memory, Watched) or memory.is_exposed


class TapedLaunch:
    def __init__(self, resolve: Callable[[], Call]) -> None:
        self.resolve = resolve

    def start(self) -> None:
        self.call = self.resolve()
        self.arrays, self.is_written = self.call.arguments.arrays, self.call.written()
        #: A tensor stands for its own memory.
        self.memories: list[Any] = [getattr(own, "_memory", own) for own in self.arrays]
        self.has_gradient = self._present_gradients()
        if any(self.has_gradient) and not self._is_differentiated(self.has_gradient):
            # `Tape.backward` may yet give its outputs their gradients.
            triples = zip(self.has_gradient, self.arrays, self.is_written, strict=True)
            self.has_gradient = [has or is_written and holds_floats(own) for has, own, is_written in triples]
        #: The numbers of the arrays that its gradient needs, and of those that may have changed since it read them.
        self.needed: list[int] = []
        self.suspect = set[int]()
        self.digest: Digest | None = None
        #: Why its gradient cannot be taken. It is raised only if that is asked for.
        self.refusal: Exception | None = None
        self.has_gone_back = False

    def _present_gradients(self) -> list[bool]:
        return [gradient_of(own) is not None for own in self.arrays]

    def _is_differentiated(self, has_gradient: list[bool]) -> bool:
        return any(itertools.compress(has_gradient, self.is_written))

    def _needs(self, has_gradient: list[bool]) -> list[tuple[int, bool]]:
        is_wanted = self._is_differentiated(has_gradient) and self.call.kernel.settings["enable_backward"]
        return self.call.derived(has_gradient).needs if is_wanted else []

    @replayable
    def forward(self) -> None:
        """Makes the launch. A graph does so at each replay."""
        self.start()
        call = self.call
        if Dim in map(type, call.sizes.dim):
            raise lacks("tapes within a trace")
        written = {*map(id, itertools.compress(self.memories, self.is_written))}
        self.suspect = {number for number, own in enumerate(self.memories) if id(own) in written or _is_exposed(own)}
        try:
            needs = self._needs(self.has_gradient)
            self.needed = [number for number, _ in needs]
            if any(number in self.suspect and not is_after for number, is_after in needs):
                self.digest = Digest(call, self.has_gradient, runs=True)
        except Error as error:
            self.refusal = error
        if self.digest is None:
            dispatch(*call)
        else:
            self.digest.take()
        for own in self.memories:
            if _is_exposed(own):
                self.before_change(own, False)
            else:
                own.watch(self)

    def before_change(self, memory: Any, is_certain: bool) -> None:
        self.suspect |= {number for number, own in enumerate(self.memories) if own is memory}
        affected = [need for need, number in enumerate(self.needed) if self.memories[number] is memory]
        if not affected or self.digest is not None or self.refusal is not None:
            return
        call = self.call
        if is_certain and self.has_gone_back:
            # As a rule this is the step of an optimiser, and the tape will not be used again.
            self.refusal = call.derived(self.has_gradient).derivative.overwritten(affected[0])
            return
        try:
            self.digest = Digest(call, self.has_gradient, runs=False)
            self.digest.take()
        except Error as error:
            self.refusal = error

    @replayable
    def check(self) -> None:
        """Raises an error if the gradient would be wrong."""
        if not self._is_differentiated(present := self._present_gradients()):
            return
        if self.refusal is not None:
            raise self.refusal
        if self.digest is not None:
            self.digest.check()
        if present != self.has_gradient:
            call = self.call
            for need, (number, _) in enumerate(self._needs(present)):
                if number in self.suspect and number not in self.needed:
                    raise ArgumentError(
                        f"the arrays of `{call.kernel.key}` must have their gradients before it is launched"
                    ) from call.derived(present).derivative.overwritten(need)

    @replayable
    def backward(self, kept: Sequence[array | None]) -> None:
        call, self.has_gone_back = self.call, True
        gradients = [gradient_of(own) for own in self.arrays]
        if not self._is_differentiated([own is not None for own in gradients]):
            return
        if call.kernel.settings["enable_backward"]:
            dispatch_adjoint(call, gradients, kept)
        else:
            warnings.warn(f"no gradient passes `{call.kernel.key}`, which has enable_backward=False", stacklevel=5)
