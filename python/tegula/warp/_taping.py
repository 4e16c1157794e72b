"""The tape that is recording, as far as arrays and launches need to know it."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._tape import Tape

taping: "contextvars.ContextVar[Tape | None]" = contextvars.ContextVar("taping", default=None)


@contextlib.contextmanager
def untaped() -> Iterator[None]:
    token = taping.set(None)
    try:
        yield
    finally:
        taping.reset(token)
