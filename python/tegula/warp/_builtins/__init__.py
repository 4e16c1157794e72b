"""The functions of kernels. Each records itself, and its annotations say how its arguments are checked."""

from .._language.functions import BUILTINS
from . import (  # noqa: F401
    construct,
    euler,
    factor,
    memory,
    noise,
    operators,
    random,
    rotation,
    scalar,
    spatial,
    special,
    tile_algebra,
    tile_construct,
    tile_memory,
    tile_reduce,
    tile_stack,
    tile_views,
    utility,
    vector,
)  # fmt: skip

__all__ = ["BUILTINS"]
