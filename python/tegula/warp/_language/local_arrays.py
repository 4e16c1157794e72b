"""Arrays that a thread makes for itself, with `wp.zeros` or `wp.empty`. Each element is a variable."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from .._annotations import name_of
from .._builtins.checks import DType
from .._errors import WarpCodegenValueError
from .._memory import dense_strides
from .._scalars import float32
from .arrays import ArrayView, Axis, Element
from .tiles import as_shape
from .values import Value, as_value, binary, constant, join, when, zero
from .variables import Variable

#: An index that is not a constant makes code for each of them.
MOST_SCALARS = 1024
#: Among so few elements, comparing the index with each is quicker than branching.
FEW_ELEMENTS = 8


@dataclasses.dataclass(frozen=True)
class LocalArray(ArrayView):
    """It is a view of no parameter, and its one coordinate is a position among the `cells`."""

    cells: Sequence[Variable] = ()
    #: Who has the cells: nobody yet, the name that stands for this array, or another array that this one shows.
    owner: Literal["nobody", "name", "other"] = "nobody"

    @property
    def is_local(self) -> bool:
        return True

    def owned(self) -> LocalArray:
        """As in Warp, a second name gets a copy."""
        if self.owner == "name":
            return dataclasses.replace(self, cells=[Variable.holding(cell.name, cell.get()) for cell in self.cells])
        return self if self.owner == "other" else dataclasses.replace(self, owner="name")

    def lent(self) -> LocalArray:
        return dataclasses.replace(self, owner="other")

    def part(self, key: Sequence[Any]) -> ArrayView:
        return ArrayView.part(self.lent(), key)

    def element(self, key: Sequence[Any]) -> Element:
        return LocalElement(*super().element(key))


class LocalElement(Element):
    def _search(self, visit: Callable[[Variable, Value], None]) -> None:
        """By bisection. `visit` takes each cell that is left, and whether it is the one."""
        assert isinstance(self.view, LocalArray)
        cells, (position,) = self.view.cells, self.coordinates

        def among(places: range) -> None:
            if len(places) > FEW_ELEMENTS:
                half = len(places) // 2
                return when(position.lt(places[half]), lambda: among(places[:half]), lambda: among(places[half:]))
            for place in places:
                if (is_chosen := position.eq(place)).known() is not False:
                    visit(cells[place], is_chosen)

        among(range(len(cells)))

    def read(self) -> Value:
        found = Variable.holding("an element", zero(self.view.dtype))
        self._search(lambda cell, is_chosen: found.set(is_chosen.choose(cell.get(), found.get())))
        return as_value(found.get())

    def write(self, leaves: Iterable[int], value: Value, function: str | None = None) -> None:
        given = dict(zip(leaves, value.parts, strict=True))

        def change(cell: Variable, is_chosen: Value) -> None:
            parts = cell.get().parts
            for leaf, part in given.items():
                parts[leaf] = is_chosen.choose(binary(function, parts[leaf], part) if function else part, parts[leaf])
            cell.set(join(self.view.dtype, parts))

        self._search(change)

    def atomic(self, kind: str, leaf: int, value: Value, expected: Value | None = None) -> Value:
        earlier = self.read().parts[leaf]
        value = value if expected is None else earlier.eq(expected).choose(value, earlier)
        self.write([leaf], value, None if kind.endswith("Exchange") else kind)
        return earlier


def local_array(shape: Any, dtype: DType = float32) -> LocalArray:
    extents = as_shape(shape, "a local array")
    if (count := math.prod(extents)) * len(dtype._leaves_) > MOST_SCALARS:
        raise WarpCodegenValueError(
            f"a local array holds at most {MOST_SCALARS} scalars, and {count} of {name_of(dtype)} are more"
        )
    axes = (Axis(constant(n), 0, constant(step)) for n, step in zip(extents, dense_strides(extents, 1), strict=True))
    cells = [Variable.holding("an element", zero(dtype)) for _ in range(count)]
    return LocalArray(dtype, (), constant(0), (constant(0),), tuple(axes), is_plain=False, cells=cells)
