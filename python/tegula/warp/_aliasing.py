"""Arrays that share memory, or that lie in it as no parameter can.

A program takes it that nothing else holds the memory of an array which it writes. So arguments that overlap become one
parameter, and the kernel is recorded again for that.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ._array import array
from ._errors import lacks
from ._kernel import Slot
from ._language.arrays import flat_element
from ._memory import HostMemory, Layout, TensorMemory, bytes_at
from ._scalars import Number


class Arrangement(NamedTuple):
    #: For each argument.
    slots: tuple[Slot, ...]
    #: For each parameter.
    arrays: list[Any]
    #: Those that place the arrays of flat slots.
    values: list[list[Number]]


def _overlap(a: Any, b: Any) -> bool:
    if not (isinstance(a, array) and isinstance(b, array)):
        return a is b
    if not (isinstance(a._memory, HostMemory) and isinstance(b._memory, HostMemory)):
        return a._memory is b._memory and a.size > 0 and b.size > 0
    (a_start, a_end), (b_start, b_end) = _addresses(a), _addresses(b)
    return max(a_start, b_start) < min(a_end, b_end)


def _addresses(a: array) -> tuple[int, int]:
    start, end = a._layout.span()
    base = getattr(a._memory, "address", 0)
    return base + start, base + end


def _is_direct(a: Any, is_written: bool) -> bool:
    """Whether it can be a parameter as it is."""
    if not isinstance(a, array) or a.size == 0:
        return True
    if isinstance(a._memory, TensorMemory):
        return not is_written or a._memory.is_whole(a._layout)
    steps = [stride for extent, stride in zip(a.shape, a.strides, strict=True) if extent > 1]
    return min(a.strides) >= 0 and not (is_written and 0 in steps)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (_addresses(a), a._layout[:3]) == (_addresses(b), b._layout[:3])


def _flat(group: Sequence[array]) -> array:
    """All of the memory that some arrays reach, as one axis."""
    element, memory = flat_element(group[0].dtype), group[0]._memory
    start, end = min(_addresses(a)[0] for a in group), max(_addresses(a)[1] for a in group)
    if isinstance(memory, HostMemory):
        is_writable = all(a._memory.data.flags.writeable for a in group if isinstance(a._memory, HostMemory))
        memory = HostMemory(bytes_at(start, end - start, group, is_writable))
    else:
        start, end = 0, memory.size
    places = [size for a in group for size in (_addresses(a)[0] - start, *a.strides)]
    if any(flat_element(a.dtype) is not element for a in group) or any(size % element._size_ for size in places):
        raise lacks("launches that write to memory which they also see as another type")
    return array._over(memory, Layout.dense(element, ((end - start) // element._size_,)))


def arrange(arrays: Sequence[Any], is_written: Sequence[bool]) -> Arrangement:
    groups = [{index} for index in range(len(arrays))]
    for first, second in itertools.combinations(range(len(arrays)), 2):
        if (is_written[first] or is_written[second]) and _overlap(arrays[first], arrays[second]):
            merged = groups[first] | groups[second]
            groups = [merged if index in merged else group for index, group in enumerate(groups)]
    made, slots = Arrangement((), [], []), list[Slot]()
    for index, (own, group) in enumerate(zip(arrays, groups, strict=True)):
        if index == min(group):
            members, writes = [arrays[member] for member in group], any(is_written[member] for member in group)
            is_plain = _is_direct(own, writes) and all(_is_same(own, member) for member in members)
            slots.append(Slot(len(made.arrays), not is_plain))
            made.arrays.append(own if is_plain else _flat(members))
        else:
            slots.append(slots[min(group)])
        if slots[-1].is_flat:
            whole = made.arrays[slots[-1].number]
            offset = getattr(own._memory, "address", 0) + own._layout.offset - _addresses(whole)[0]
            sizes = [
                size
                for extent, stride in zip(own.shape, own.strides, strict=True)
                for size in (extent, stride // whole.dtype._size_)
            ]
            made.values.extend([size] for size in (offset // whole.dtype._size_, *sizes))
    return made._replace(slots=tuple(slots))
