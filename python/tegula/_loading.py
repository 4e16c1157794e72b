"""The arguments that every task's model is loaded with."""

import numbers
import os
from typing import Any, Literal, TypeAlias, TypedDict

_Path: TypeAlias = str | os.PathLike[str]
_Precision: TypeAlias = Literal["f32", "tf32", "f16", "bf16"]


class _LoadOptions(TypedDict, total=False):
    file: str | None
    revision: str | None
    offline: bool
    device: str | None
    precision: _Precision
    threads: int
    quantize: Literal["int8", "int4"] | None


class _GeneratorOptions(_LoadOptions, total=False):
    cache_size: int | None
    full_cache: bool


#: Each option's default, its types, and those in words.
_OPTIONS: dict[str, tuple[object, Any, str]] = {
    "file": (None, str | None, "a string"),
    "revision": (None, str | None, "a string"),
    "offline": (False, bool, "True or False"),
    "device": (None, object, ""),
    "precision": ("f32", str, "a string"),
    "threads": (0, numbers.Integral, "an integer"),
    "quantize": (None, str | None, '"int8" or "int4"'),
    "cache_size": (None, numbers.Integral | None, "a number of bytes"),
    "full_cache": (False, bool, "True or False"),
}


class _Loading:
    """A model and its options, checked, as the attributes that the native module reads."""

    def __init__(self, model: _Path, **options: object) -> None:
        if not isinstance(model, str | os.PathLike):
            raise TypeError(f"the model must be a name on the hub or a path, not {type(model).__name__}")
        if unknown := sorted(options.keys() - _OPTIONS.keys()):
            raise TypeError(f"there is no option {unknown[0]!r}; the options for loading are {', '.join(_OPTIONS)}")
        self.model = model
        for name, (default, kind, wanted) in _OPTIONS.items():
            value = options.get(name, default)
            if not isinstance(value, kind):
                raise TypeError(f"{name} must be {wanted}, not {value!r}")
            if isinstance(value, numbers.Integral) and not 0 <= int(value) < 2**64:
                raise ValueError(f"{name} must be from 0 to 2**64 - 1, not {value}")
            setattr(self, name, value)
