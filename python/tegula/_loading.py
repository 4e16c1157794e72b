"""The arguments that every task's model is loaded with."""

import dataclasses
import os
from typing import Literal, TypeAlias, TypedDict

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


@dataclasses.dataclass
class _Loading:
    model: _Path
    file: str | None = None
    revision: str | None = None
    offline: bool = False
    device: str | None = None
    precision: str = "f32"
    threads: int = 0
    quantize: str | None = None
    cache_size: int | None = None
    full_cache: bool = False
