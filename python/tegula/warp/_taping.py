"""The tape that is recording, as far as arrays and launches need to know it."""

import contextvars
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._tape import Tape

taping: "contextvars.ContextVar[Tape | None]" = contextvars.ContextVar("taping", default=None)
