"""What a kernel that cannot be translated raises, and the parts of Warp that are absent."""

from typing import Any, NoReturn

from .._errors import Error, Status, unsupported


class WarpCodegenError(Error):
    """A mistake in a kernel. As it passes out of each function, it gains that function's file and line."""

    __module__ = "tegula.warp"

    def __init__(self, message: str = "", status: Status = Status.INVALID_ARGUMENT, code: str = "INVALID_ARGUMENT"):
        super().__init__(message, status, code)
        self.is_located = False


class WarpCodegenTypeError(WarpCodegenError, TypeError):
    """A value in a kernel has the wrong type."""


class WarpCodegenValueError(WarpCodegenError, ValueError):
    """A constant in a kernel, such as a shape, has a wrong value."""


class WarpCodegenIndexError(WarpCodegenError, IndexError):
    """A constant index in a kernel is out of range."""


class WarpCodegenKeyError(WarpCodegenError, KeyError):
    """A kernel uses a name that is not defined."""

    __str__ = Exception.__str__


class WarpCodegenAttributeError(WarpCodegenError, AttributeError):
    """A kernel uses an attribute that a value lacks."""


def lacks(feature: str) -> Error:
    return unsupported(f"tegula.warp does not have {feature}")


class Absent(type):
    """A class of Warp's that we lack. Annotations can name it, and any other use is an error."""

    def __call__(cls, *arguments: Any, **options: Any) -> NoReturn:
        raise lacks(f"`{cls.__name__}`")

    def __getitem__(cls, parameters: Any) -> "Absent":
        return cls
