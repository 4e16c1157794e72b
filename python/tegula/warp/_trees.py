"""`wp.Bvh` and `wp.Mesh`, and how a launch finds the trees whose ids it is given."""

import enum
import itertools
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _native
from .._tensor import Tensor
from ._annotations import ArrayType, name_of
from ._arguments import AnyArray, ArgumentError, Arguments
from ._array import array
from ._capture import capturing, replayable
from ._creation import copy
from ._devices import Device
from ._errors import lacks
from ._exchange import from_tegula, to_tegula
from ._language.trees import BVH, MESH, NODE, VEC3, TreeNeeds
from ._scalars import Number, int32, uint64

#: Ids count up from here and are never used again, so that a stale one or a stray number names no tree.
NO_ID = int.from_bytes(b"tree") << 32
#: A query is compiled once for each tree that it may meet.
MOST_TREES = 16

_ids = itertools.count(NO_ID + 1)
_living: "weakref.WeakValueDictionary[Number, _Tree]" = weakref.WeakValueDictionary()


class BvhConstructor(enum.IntEnum):
    """Warp's choices. All give the same tree here."""

    SAH, MEDIAN, LBVH, CUBQL = 0, 1, 2, -1


def _check_hints(constructor: Any, leaf_size: int | None = None) -> None:
    names = [own.name.lower() for own in BvhConstructor]
    if not (isinstance(constructor, BvhConstructor | None) or str(constructor).lower() in names):
        raise ValueError(f"a tree's constructor is one of {', '.join(names)}, not {constructor!r}")
    if leaf_size is not None and leaf_size < 1:
        raise ValueError(f"a leaf's size is at least 1, not {leaf_size}")


def _check_array(name: str, given: Any, dtype: Any, device: Device | None = None, size: int | None = None) -> None:
    own = ArrayType(given.dtype, given.ndim) if isinstance(given, array) else type(given)
    if own != ArrayType(dtype) or not given.is_contiguous:
        raise ArgumentError(f"`{name}` must be a contiguous {ArrayType(dtype)}, and this is {name_of(own)}")
    if device not in (None, given.device):
        raise ArgumentError(f"`{name}` is on {given.device}, but the tree is on {device}")
    if size not in (None, given.size):
        raise ArgumentError(f"`{name}` must have {size} elements, not {given.size}")


def _on_host(given: array) -> Tensor:
    return to_tegula(given).to("cpu")


class _Tree:
    #: The type of the parameter that it becomes, and the arrays for that.
    _kind: Any
    _arrays: dict[str, array]

    def __init__(self, device: Device, count: int, groups: array | None) -> None:
        if capturing.get() is not None:
            raise lacks("trees that are made during a capture: make it before, and capture `refit`")
        if groups is not None:
            _check_array("groups", groups, int32, device, count)
        self.device, self.groups = device, groups
        self._arrays["nodes"] = array(None, NODE, max(2 * count - 1, 0), device=device)
        self._build()
        #: What kernels know it by, for as long as it lives.
        self.id = uint64(next(_ids))
        _living[self.id] = self

    def _boxes(self) -> list[Tensor]:
        raise NotImplementedError

    def _adopt(self, tree: _native.Tree) -> None:
        self._tree = tree
        copy(self._arrays["nodes"], from_tegula(tree.nodes(), NODE))

    @replayable
    def _build(self) -> None:
        lowers, uppers = self._boxes()
        self._adopt(_native.Tree(lowers, uppers, None if self.groups is None else _on_host(self.groups)))

    @replayable
    def refit(self) -> None:
        """Has the tree follow what its arrays hold now, and keeps its shape."""
        self._adopt(self._tree.refitted(*self._boxes()))

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a tree cannot be pickled or copied: make another of its arrays")


class Bvh(_Tree):
    """A tree of the boxes from `lowers` to `uppers`. `constructor` and `leaf_size` have no effect."""

    __module__ = "tegula.warp"
    _kind = BVH

    def __init__(
        self, lowers: array, uppers: array, constructor: Any = None, groups: array | None = None, leaf_size: int = 1
    ) -> None:
        _check_hints(constructor, leaf_size)
        _check_array("lowers", lowers, VEC3)
        _check_array("uppers", uppers, VEC3, lowers.device, lowers.size)
        self._lowers, self._uppers, self._arrays = lowers, uppers, {}
        super().__init__(lowers.device, lowers.size, groups)

    @property
    def lowers(self) -> array:
        return self._lowers

    @property
    def uppers(self) -> array:
        return self._uppers

    def _boxes(self) -> list[Tensor]:
        return [_on_host(self._lowers), _on_host(self._uppers)]

    def rebuild(self, constructor: Any = None) -> None:
        """As `refit`, with a new shape that suits the boxes. The id stays the same."""
        _check_hints(constructor)
        self._build()


class Mesh(_Tree):
    """A triangle mesh, with three `indices` of `points` for each face. The options of its tree have no effect."""

    __module__ = "tegula.warp"
    _kind = MESH

    def __init__(
        self, points: array, indices: array, velocities: array | None = None, support_winding_number: bool = False,
        bvh_constructor: Any = None, bvh_leaf_size: int | None = None, groups: array | None = None,
    ) -> None:  # fmt: skip
        _check_hints(bvh_constructor, bvh_leaf_size)
        _check_array("points", points, VEC3)
        _check_array("indices", indices, int32, points.device)
        self._points, self._arrays = points, {"points": points, "indices": indices}
        super().__init__(points.device, indices.size // 3, groups)
        self.velocities = velocities

    @property
    def indices(self) -> array:
        return self._arrays["indices"]

    @property
    def points(self) -> array:
        """After a write to them, call `refit`. Assigning another array does that."""
        return self._points

    @points.setter
    def points(self, points: array) -> None:
        _check_array("points", points, VEC3, self.device, self._points.size)
        self._points = points
        self._show("points", points)
        self.refit()

    @property
    def velocities(self) -> array | None:
        return self._velocities

    @velocities.setter
    def velocities(self, velocities: array | None) -> None:
        if velocities is not None:
            _check_array("velocities", velocities, VEC3, self.device, self._points.size)
        self._velocities = velocities
        self._show("velocities", array(None, VEC3, 0, device=self.device) if velocities is None else velocities)

    @replayable
    def _show(self, name: str, given: array) -> None:
        """From now on, kernels see this array."""
        self._arrays[name] = given

    def _boxes(self) -> list[Tensor]:
        return _native.Tree.face_boxes(_on_host(self._arrays["points"]), _on_host(self.indices))


def _possible_ids(arguments: Arguments) -> Iterator[Number]:
    yield from itertools.chain.from_iterable(arguments.values)
    for own in arguments.arrays:
        if isinstance(own, array) and uint64 in own.dtype._leaves_:
            words = np.ascontiguousarray(own.numpy()).reshape(-1).view(np.uint64)
            yield from np.unique(words[words >> 32 == NO_ID >> 32]).tolist()


def with_trees(arguments: Arguments, needs: TreeNeeds) -> Arguments:
    """Adds an argument for each tree whose id is among them. It has the arrays that the tree has now."""
    if not needs.kinds:
        return arguments
    named = filter(None, map(_living.get, (*needs.constants, *_possible_ids(arguments))))
    trees = sorted(dict.fromkeys(named), key=lambda tree: tree._kind is MESH)
    if len(trees) > MOST_TREES:
        raise lacks(f"launches with more than {MOST_TREES} trees, and this has {len(trees)}: make them groups of one")
    kinds, ids = [tree._kind for tree in trees], [tree.id._numbers_() for tree in trees]
    arrays: list[AnyArray] = [tree._arrays[name] for tree in trees for (name,) in tree._kind._arrays_]
    if not kinds or MESH in needs.kinds and MESH not in kinds:
        # A query may be in a branch that is not taken, so it fails only if it runs.
        kinds, ids, arrays = [*kinds, MESH], [*ids, [NO_ID]], [*arrays, *MESH._arrays_.values()]
    return arguments._replace(
        types=(*arguments.types, *kinds), values=arguments.values + ids, arrays=arguments.arrays + arrays
    )
