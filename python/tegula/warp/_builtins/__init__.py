"""The functions of kernels. Each records itself, and its annotations say how its arguments are checked."""

from .._language.functions import BUILTINS
from . import (  # noqa: F401
    bvh,
    construct,
    euler,
    factor,
    memory,
    mesh,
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
