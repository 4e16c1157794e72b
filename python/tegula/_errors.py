import enum
from typing import Self


class Status(enum.StrEnum):
    """The broad kind of an `Error`."""

    INVALID_ARGUMENT = "InvalidArgument"
    INVALID_DATA = "InvalidData"
    UNSUPPORTED = "Unsupported"
    NOT_FOUND = "NotFound"
    UNAVAILABLE = "Unavailable"
    OUT_OF_MEMORY = "OutOfMemory"
    INTERRUPTED = "Interrupted"
    IO = "Io"
    INTERNAL = "Internal"


class Error(RuntimeError):
    """What went wrong, with its broad kind as `status` and its precise cause as `code_name`.

    One whose status is `Status.INVALID_ARGUMENT` is a `ValueError` too.
    """

    __module__ = "tegula"

    def __init__(self, message: str, status: Status, code_name: str) -> None:
        super().__init__(message)
        self.status = status
        self.code_name = code_name

    def __reduce__(self) -> tuple[type[Self], tuple[str, Status, str]]:
        return type(self), (str(self), self.status, self.code_name)


class InvalidArgumentError(Error, ValueError):
    pass


def from_runtime(message: str, status: str, code_name: str) -> Error:
    kind = InvalidArgumentError if status == Status.INVALID_ARGUMENT else Error
    return kind(message, Status(status), code_name)


def invalid(message: str, code_name: str = "INVALID_ARGUMENT") -> Error:
    return from_runtime(message, Status.INVALID_ARGUMENT, code_name)
