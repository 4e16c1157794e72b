"""Tegula's errors, with the classes that code written for ONNX Runtime catches."""

import enum
import re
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

    def __init__(self, message: str = "", status: Status = Status.INTERNAL, code_name: str = "INTERNAL") -> None:
        super().__init__(message)
        self.status = status
        self.code_name = code_name

    def __reduce__(self) -> tuple[type[Self], tuple[str, Status, str]]:
        return type(self), (str(self), self.status, self.code_name)


class InvalidArgument(Error, ValueError):
    """The arguments of a call, or the inputs of a model, are wrong."""


class Fail(Error):
    """A model could not be loaded or run, for a reason that has no class of its own."""


class NoSuchFile(Error):
    """The model's file, or its external data, is absent."""


class InvalidProtobuf(Error):
    """The file is not an ONNX model, or is damaged."""


class InvalidGraph(Error):
    """The file is an ONNX model, but its nodes or weights make no sense."""


class NotImplemented(Error):
    """Tegula lacks an operator, a type or a part of ONNX Runtime's interface."""


class RuntimeException(Error):
    """A node failed while it ran."""


class EPFail(Error):
    """A device failed."""


class ModelLoadCanceled(Error):
    """`SessionOptions.set_load_cancellation_flag` stopped the load."""


# Tegula never raises these, but programs name them in their handlers.
DeviceReset, EngineError, ModelLoaded, ModelRequiresCompilation, NoModel, NotFound = (
    type(name, (Error,), {})
    for name in ["DeviceReset", "EngineError", "ModelLoaded", "ModelRequiresCompilation", "NoModel", "NotFound"]
)

# Which class ONNX Runtime raises for these depends on the operator and the release, so each inherits all candidates.


class NodeError(Fail, RuntimeException, InvalidArgument):
    pass


class GraphError(InvalidGraph, Fail, InvalidArgument):
    pass


class UnsupportedError(NotImplemented, Fail, InvalidGraph):
    pass


class MemoryExhausted(Fail, RuntimeException):
    pass


class DeviceError(EPFail, Fail):
    pass


_SESSION_ERRORS: dict[Status, type[Error]] = {
    Status.INVALID_ARGUMENT: InvalidArgument,
    Status.INVALID_DATA: InvalidProtobuf,
    Status.UNSUPPORTED: UnsupportedError,
    Status.NOT_FOUND: NoSuchFile,
    Status.UNAVAILABLE: DeviceError,
    Status.OUT_OF_MEMORY: MemoryExhausted,
}
#: How the runtime names the place of a fault inside a graph.
_IN_GRAPH = re.compile(r'(^|: )(node "|the node that gives "|weight "|graph output)')


def of_session(error: Error) -> Error:
    """The same error, as the class that ONNX Runtime would raise."""
    kind = _SESSION_ERRORS.get(error.status, Fail)
    if _IN_GRAPH.search(str(error)):
        kind = NodeError if kind is InvalidArgument else GraphError if kind is InvalidProtobuf else kind
    return kind(str(error), error.status, error.code_name)


def from_runtime(message: str, status: str, code_name: str) -> Error:
    kind = InvalidArgument if status == Status.INVALID_ARGUMENT else Error
    return kind(message, Status(status), code_name)


def invalid(message: str, code_name: str = "INVALID_ARGUMENT") -> Error:
    return from_runtime(message, Status.INVALID_ARGUMENT, code_name)


def unsupported(message: str) -> Error:
    return UnsupportedError(message, Status.UNSUPPORTED, "UNSUPPORTED")
