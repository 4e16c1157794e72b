"""Values in registers, and the operations on them that the IR has."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from ..._native import Builder, Region
from .._annotations import name_of
from .._errors import WarpCodegenError, WarpCodegenTypeError
from .._scalars import FLOATS, SIGNED, UNSIGNED, Data, Number, Primitive, int32, type_of
from .._scalars import bool as boolean

if TYPE_CHECKING:
    from .arrays import ArrayView

T = TypeVar("T")
#: A number beside a value takes its type. That is for our own code: a kernel's literals become values first.
Operand: TypeAlias = "Value | Number"


def _arithmetic(function: str, is_reflected: bool = False) -> Callable[[Value, Operand], Value]:
    if is_reflected:
        return lambda self, other: binary(function, self.like(other), self)
    return lambda self, other: binary(function, self, self.like(other))


def _comparison(name: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: Value(boolean, [Builder.compare(name, self.reg, self.like(other).reg)])


class Sign(enum.IntEnum):
    """What is known of an integer's sign. An index that is not negative cannot count from the end."""

    UNKNOWN = 0
    #: A sum or a product of natural numbers, which is negative only if it has overflowed.
    SUM = 1
    NATURAL = 2


class Value:
    """A scalar, a vector, a matrix or a struct. It never changes: an assignment makes another."""

    __slots__ = ("arrays", "regs", "sign", "type")

    def __init__(self, of: type[Data], regs: Sequence[int], arrays: Mapping[tuple[str, ...], ArrayView] | None = None):
        #: There is a register for each of the type's scalars.
        self.type, self.regs = of, regs
        #: The arrays in a struct, by the names that lead to them.
        self.arrays = arrays or {}
        self.sign = Sign.UNKNOWN

    @property
    def reg(self) -> int:
        return self.regs[0]

    @property
    def kind(self) -> str:
        return self.type._kind_

    @property
    def scalar(self) -> type[Primitive]:
        return self.type._wp_scalar_type_

    @property
    def parts(self) -> list[Value]:
        return [Value(leaf, [reg]) for leaf, reg in zip(self.type._leaves_, self.regs, strict=True)]

    def known(self) -> Number | None:
        """The number, if it is a constant scalar."""
        return Builder.known(self.reg) if self.kind == "scalar" else None

    def signed(self, sign: Sign) -> Value:
        made = Value(self.type, self.regs, self.arrays)
        made.sign = sign
        return made

    def natural(self) -> Value:
        return self.signed(Sign.NATURAL)

    def like(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else constant(other, self.scalar)

    def map(self, function: Callable[..., Value], *others: Value) -> Value:
        """Applies a function of scalars to each component. A scalar among the others goes with every one."""
        count = len(self.regs)
        columns = [x.parts * count if x.kind == "scalar" else x.parts for x in (self, *others)]
        return join(self.type, map(function, *columns))

    def cast(self, to: type[Primitive]) -> Value:
        if self.type is to:
            return self
        made = Value(to, [Builder.cast(self.reg, to._name_)])
        return made.signed(self.sign) if to in SIGNED and self.type in SIGNED and to._size_ > self.type._size_ else made

    def unary(self, function: str) -> Value:
        return Value(self.type, [Builder.unary(function, reg) for reg in self.regs])

    def choose(self, yes: Value, no: Operand) -> Value:
        """`yes` where this is true, and `no` elsewhere."""
        other = yes.like(no)
        shared = {path: view for path, view in yes.arrays.items() if other.arrays.get(path) is view}
        return Value(
            yes.type, [Builder.select(self.reg, *pair) for pair in zip(yes.regs, other.regs, strict=True)], shared
        )

    def min(self, other: Operand) -> Value:
        return binary("Min", self, self.like(other))

    def max(self, other: Operand) -> Value:
        return binary("Max", self, self.like(other))

    def __neg__(self) -> Value:
        return self.unary("Neg")

    def __invert__(self) -> Value:
        return self.unary("Not")

    def __len__(self) -> int:
        if not self.type._shape_:
            raise WarpCodegenTypeError(f"a {name_of(self.type)} has no length")
        return self.type._shape_[0]

    def __bool__(self) -> NoReturn:
        raise WarpCodegenError("this value is not known until the kernel runs")

    __add__, __radd__, __sub__, __rsub__ = (
        _arithmetic(name, side) for name in ("Add", "Sub") for side in (False, True)
    )
    __mul__, __rmul__, __truediv__, __rtruediv__ = (
        _arithmetic(name, side) for name in ("Mul", "Div") for side in (False, True)
    )
    __mod__, __and__, __or__ = _arithmetic("Rem"), _arithmetic("And"), _arithmetic("Or")
    eq, ne, lt, le, gt, ge = (_comparison(name) for name in ("Eq", "Ne", "Lt", "Le", "Gt", "Ge"))


def join(of: type[Data], parts: Iterable[Value]) -> Value:
    return Value(of, [reg for part in parts for reg in part.regs])


def constant(number: Number, of: type[Primitive] = int32) -> Value:
    """Converts as C would."""
    if isinstance(number, int) and not -(2**63) <= number < 2**64:
        number = float(number) if of in FLOATS else number % 2**64
    made = Value(of, [Builder.constant(of._name_, number)])
    return made.natural() if of is int32 and 0 <= number < 2**31 else made


def zero(of: type[Data]) -> Value:
    return join(of, (constant(0, leaf) for leaf in of._leaves_))


def binary(function: str, a: Value, b: Value) -> Value:
    """Component by component. One side may be a scalar."""
    result = b.type if a.kind == "scalar" else a.type
    left, right = ([*x.regs] * len(result._leaves_) if x.kind == "scalar" else x.regs for x in (a, b))
    made = Value(result, [Builder.binary(function, *pair) for pair in zip(left, right, strict=True)])
    return made.signed(_sign_of(function, a.sign, b.sign)) if a.sign or b.sign else made


def _sign_of(function: str, a: Sign, b: Sign) -> Sign:
    match function:
        case "Add" | "Mul":
            return min(a, b, Sign.SUM)
        case "Min":
            return min(a, b)
        case "Max" | "And" if Sign.NATURAL in (a, b):
            return Sign.NATURAL
        case "Div" | "Rem" | "Shr" if a is b is Sign.NATURAL:
            return Sign.NATURAL
    return Sign.UNKNOWN


def describe(thing: Any) -> str:
    """The type of anything in a kernel, for a message."""
    if isinstance(thing, tuple):
        return f"({', '.join(map(describe, thing))})"
    return f"the type {thing.__name__}" if isinstance(thing, type) else name_of(type_in_kernel(thing))


def type_in_kernel(thing: Any) -> Any:
    if isinstance(thing, tuple):
        return tuple(map(type_in_kernel, thing))
    is_recorded = type(thing).__module__.startswith(("tegula.warp._language", "tegula.warp._builtins"))
    return thing.type if is_recorded and hasattr(thing, "type") else type_of(thing)


def is_constant(thing: Any) -> bool:
    """Whether it is an object of Python's that can become a value."""
    return isinstance(thing, int | float | Data | np.number | np.bool_)


def as_value(thing: Any) -> Value:
    if isinstance(thing, Value):
        return thing
    if not is_constant(thing):
        raise WarpCodegenTypeError(f"expected a number, a vector, a matrix or a struct, but got {describe(thing)}")
    if isinstance(thing, Data) and thing._kind_ != "scalar":
        return join(type(thing), map(constant, thing._numbers_(), thing._leaves_))
    own = type_of(thing)
    return constant(
        thing.item() if isinstance(thing, np.generic) else thing, own if issubclass(own, Primitive) else int32
    )


def as_constant(thing: Any, what: str) -> Any:
    """What must be known as the kernel is translated."""
    if isinstance(thing, tuple | list):
        return tuple(as_constant(item, what) for item in thing)
    if isinstance(thing, Value) and (thing := thing.known()) is None:
        raise WarpCodegenTypeError(f"{what} must be a constant, and this is not known until the kernel runs")
    return thing.value if isinstance(thing, Primitive) else thing.item() if isinstance(thing, np.generic) else thing


def as_index(thing: Any) -> Value:
    """Any integer, as an `int32`. One that is too large for that stays out of range."""
    index = as_value(thing)
    if index.type not in SIGNED + UNSIGNED:
        raise WarpCodegenTypeError(f"an index must be an integer, not {describe(index)}")
    if index.type in UNSIGNED:
        return (index.min(2**31 - 1) if index.type._size_ >= 4 else index).cast(int32).natural()
    return (index.min(2**31 - 1).max(-(2**31)) if index.type._size_ > 4 else index).cast(int32)


def from_end(index: Value, extent: Operand) -> Value:
    """A negative index counts from the end. One that is out of range stays as it is, for the message."""
    if index.sign is not Sign.UNKNOWN:
        return index
    wrapped, unsigned = index + extent, UNSIGNED[2]
    return wrapped.cast(unsigned).lt(index.like(extent).cast(unsigned)).choose(wrapped, index)


def check_index(index: Sequence[Value], extents: Sequence[Operand]) -> None:
    if index:
        Builder.check_index([at.reg for at in index], [index[0].like(extent).reg for extent in extents])


def truth(thing: Any) -> Value:
    value = as_value(thing)
    if value.kind != "scalar":
        raise WarpCodegenTypeError(f"a condition must be a bool or a number, not {describe(value)}")
    return value.cast(boolean)


def define(op: tuple[Any, ...], operands: Sequence[int], of: type[Primitive], shape: Sequence[int] = ()) -> int:
    result = Builder.declare(of._name_, shape)
    Builder.push(op, operands, (), (result,))
    return result


def effect(op: tuple[Any, ...], operands: Sequence[int] = (), *regions: Region) -> None:
    Builder.push(op, operands, regions, ())


def recorded(body: Callable[[], T]) -> tuple[Region, T]:
    """What `body` records, and what it returns."""
    results = []
    return Builder.region(lambda: results.append(body()), ()), results[0]


def region(body: Callable[[], object]) -> Region:
    return recorded(body)[0]


def when(condition: Value, then: Callable[[], object], otherwise: Callable[[], object] = lambda: None) -> None:
    if (holds := condition.known()) is None:
        effect(("If",), condition.regs, region(then), region(otherwise))
    else:
        (then if holds else otherwise)()


def for_range(start: Value, end: Value, body: Callable[[Value], object]) -> None:
    counter = Value(start.type, [Builder.declare(start.scalar._name_, ())]).signed(start.sign)

    def trip() -> None:
        body(counter)

    effect(("For",), (start.reg, end.reg), Builder.region(trip, counter.regs))


def repeat_while(condition: Callable[[], Value], body: Callable[[], object]) -> None:
    done = Builder.label()

    def trip() -> None:
        when(condition(), lambda: None, lambda: effect(("Exit", done)))
        body()

    effect(("Scope", done), (), region(lambda: effect(("Loop", False), (), region(trip))))


def fail(message: str, *shown: Value) -> None:
    """`{}` in the message stands for each of `shown`."""
    pieces = message.split("{}", len(shown))
    effect(("Fail", "InvalidArgument", pieces, [len(x.regs) for x in shown], ()), [r for x in shown for r in x.regs])


def unflatten(number: Value, shape: Sequence[int]) -> list[Value]:
    """The coordinates of an element, from its place in row-major order."""
    steps = [number / math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return [
        constant(0) if n == 1 else step % n if axis else step
        for axis, (step, n) in enumerate(zip(steps, shape, strict=True))
    ]
