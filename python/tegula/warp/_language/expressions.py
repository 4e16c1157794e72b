"""Expressions, and the names that they use."""

import ast
import contextlib
import dataclasses
import functools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..._native import Builder, Region
from .. import _creation
from .._array import array
from .._builtins import operators
from .._composites import NAMED_TYPES, matrix, quaternion, transformation, vector
from .._errors import WarpCodegenError, WarpCodegenKeyError, WarpCodegenTypeError, lacks
from .._scalars import Primitive, float32, int32
from . import places
from .arrays import ArrayView
from .flow import Names, changes
from .functions import BUILTINS, Assigning, Builtin, Function, call
from .local_arrays import local_array
from .places import Held, Place
from .source import Source
from .tiles import Storage, Tile
from .values import Value, as_constant, as_value, effect, is_constant, recorded, region, truth, type_in_kernel
from .variables import Carried, Variable, has_tiles, owned

OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "mul", ast.Div: "div", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.BitAnd: "bit_and", ast.BitOr: "bit_or", ast.BitXor: "bit_xor",
    ast.LShift: "lshift", ast.RShift: "rshift", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
}  # fmt: skip
_COMPARISONS = {ast.Eq: "Eq", ast.NotEq: "Ne", ast.Lt: "Lt", ast.LtE: "Le", ast.Gt: "Gt", ast.GtE: "Ge"}
#: In a kernel, these make values and local arrays, and not types and arrays on a device.
_MAKERS: dict[Any, Builtin] = {own: BUILTINS[own.__name__] for own in (vector, matrix, quaternion, transformation)}
_MAKERS |= {own: Builtin(own.__name__, local_array) for own in (_creation.zeros, _creation.empty)}


def static(expr: Any) -> Any:
    """A constant, which Python evaluates with the names that the kernel's definition saw."""
    return expr


#: In a custom gradient, `wp.adjoint[x]` is the adjoint of the parameter `x`.
adjoint: Any = object()


def _is_adjoint(node: ast.expr) -> bool:
    return getattr(node, "attr", getattr(node, "id", "")) == "adjoint"


@dataclasses.dataclass
class Range:
    start: Any
    stop: Any
    step: Any = 1
    is_reversed: bool = False


def condition(thing: Any) -> Value:
    """An array is true unless it is empty, as one that was passed as `None` is."""
    if isinstance(thing, ArrayView):
        return places.attribute(thing, "size").ne(0)  # type: ignore[no-any-return]
    return truth(bool(thing) if isinstance(thing, str | tuple | list | dict | None) else thing)


class Expressions:
    def __init__(self, source: Source, arguments: dict[str, Any]) -> None:
        self.source, self.names, self.outside = source, dict(arguments), source.outside()
        self.parameters = list(arguments.values())
        #: The names that were bound outside the innermost branch or loop, and that have no variable.
        self.settled: Names = Names()
        self.line = source.tree.lineno
        #: In a custom gradient, what gives `wp.adjoint` of each parameter.
        self.adjoints: Mapping[str, Callable[[], Any]] = {}

    def lookup(self, name: str) -> Any:
        if name in self.names:
            held = self.names[name]
            if not isinstance(held, Variable) or held.is_set:
                return held.get() if isinstance(held, Variable) else held
        if name in self.source.function.__code__.co_varnames:
            raise WarpCodegenKeyError(f"`{name}` is used before it is assigned")
        if name not in self.outside:
            # Warp's builtins and types need no `wp.`.
            if (found := BUILTINS.get(name) or NAMED_TYPES.get(name)) is None:
                raise WarpCodegenKeyError(f"`{name}` is not defined")
            return found
        if isinstance(self.outside[name], array):
            raise WarpCodegenTypeError(f"the array `{name}` must be passed to the kernel as an argument")
        return self.outside[name]

    def bind(self, name: str, thing: Any) -> None:
        variable = self.names.get(name)
        if isinstance(variable, Variable) and not (variable.has_tiles if variable.is_set else has_tiles(thing)):
            return variable.set(thing)
        if name in self.settled:
            raise WarpCodegenError(
                f"`{name}` is changed in a branch or a loop, by a call that hides which function it is"
            )
        self.names[name] = owned(thing)

    @contextlib.contextmanager
    def varying(self, construct: ast.AST, needed: Names | None) -> Iterator[Carried]:
        """Around code that may not run, or may repeat. The names that it changes get variables, if they are needed."""
        (bound, updated), settled = changes(construct), self.settled
        before = {name: _resolved(held) for name, held in self.names.items()}
        changed = bound | {name for name in updated if not isinstance(before.get(name), ArrayView | Tile)}
        self.names, carried, is_loop = dict(before), Carried(), isinstance(construct, ast.For | ast.While)
        self.settled = Names(name for name in before if name not in changed)
        stand_ins: list[Storage] = []
        for name in sorted(changed if needed is None else changed & needed):
            held = before.get(name)
            if isinstance(held, Variable):
                carried[name] = held
            elif has_tiles(held) and is_loop:
                # Assigning to a parameter must leave the caller's tile alone, so the loop carries a copy.
                is_copied = name not in updated and any(held is own for own in self.parameters)
                carried[name] = Variable.holding(f"`{name}`", held, may_reuse=not is_copied)
                self.names[name] = tile = carried[name].get()
                if is_copied and isinstance(tile, Tile) and not tile.storage.is_detached:
                    stand_ins.append(tile.storage)
            elif has_tiles(held) or name in bound and name not in before:
                carried.fresh.append(carried.setdefault(name, Variable(f"`{name}`")))
                self.names.setdefault(name, carried[name])
            elif name in before:
                self.names[name] = carried[name] = Variable.holding(f"`{name}`", held)
        for variable in carried.values():
            variable.is_in_loop |= is_loop
        # On the first trip, a write to such a copy would be meant for the caller's tile.
        for storage in stand_ins:
            storage.is_detached = True
        yield carried
        for storage in stand_ins:
            storage.is_detached = False
        self.names = {name: held for name, held in before.items() if name not in changed or isinstance(held, Variable)}
        self.names |= {name: own.get() for name, own in carried.items() if own.is_set and name not in self.names}
        self.settled = settled

    def value(self, node: ast.expr) -> Any:
        found = self.reach(node)
        return found.read() if isinstance(found, Place) else found

    def reach(self, node: ast.expr, to_assign: bool = False) -> Any:
        """What an expression gives, or the `Place` where that lies."""
        match node:
            case ast.Name(name):
                thing = self.lookup(name)
                if to_assign and name in self.names and (isinstance(thing, Value) or is_constant(thing)):
                    return Place.of(Held(value := as_value(thing), functools.partial(self.bind, name)), value.type)
                return thing
            case ast.Constant(value):
                return value
            case ast.Attribute(owner, name):
                return places.attribute(self.reach(owner, to_assign), name)
            case ast.Subscript(owner, key):
                if _is_adjoint(owner) and self.value(owner) is adjoint:
                    return self._adjoint(key)
                parts = key.elts if isinstance(key, ast.Tuple) else [key]
                index = tuple(map(self.value, parts))
                return places.subscript(self.reach(owner, to_assign), index)
            case ast.Slice(lower, upper, step):
                return slice(*(bound and self.value(bound) for bound in (lower, upper, step)))
            case ast.Tuple(items) | ast.List(items):
                return tuple(self._items(items))
            case ast.BinOp(left, op, right):
                return self.operate(OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.UnaryOp(op, operand):
                return self._unary(op, self.value(operand))
            case ast.Compare(left, ops, rights):
                return self._compare(self.value(left), ops, rights)
            case ast.BoolOp(op, [first, *rest]):
                return functools.reduce(
                    functools.partial(self._logical, isinstance(op, ast.And)), rest, condition(self.value(first))
                )
            case ast.IfExp(test, yes, no):
                return self._choose(node, condition(self.value(test)), lambda: self.value(yes), lambda: self.value(no))
            case ast.Call():
                return self._call(node)
        raise WarpCodegenError(f"a kernel cannot use `{ast.unparse(node)}`")

    def _adjoint(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name) if name in self.adjoints:
                return self.adjoints[name]()
            case ast.Attribute(owner, name):
                return places.attribute(self._adjoint(owner), name)
        raise WarpCodegenError("`wp.adjoint` takes a parameter of a function that is marked with @wp.func_grad")

    def overload(self, operator: str, *operands: Any) -> Function | None:
        """A function of the user's that is named after an operator, such as `add`, and takes these operands."""
        own = self.outside.get(operator)
        if not isinstance(own, Function) or (fit := own.fitting(operands, {}, type_in_kernel)) is None:
            return None
        return None if fit[0] is self.source else own

    def operate(self, operator: str, *operands: Any) -> Any:
        if (own := self.overload(operator, *operands)) is None:
            return BUILTINS[operator].body(*operands)
        result = call(own, operands)
        self.locate(self.line)
        return result

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items = []
        for node in nodes:
            match node:
                case ast.Starred(ast.Subscript(owner, ast.Slice() as key)):
                    items += _unpack_slice(self.value(owner), self.value(key))
                case ast.Starred(whole):
                    items += unpack(self.value(whole))
                case _:
                    items.append(self.value(node))
        return items

    def _unary(self, op: ast.unaryop, operand: Any) -> Any:
        if isinstance(op, ast.Not):
            return ~condition(operand)
        # A negative literal is still a literal, with all its digits.
        if isinstance(op, ast.USub) and type(operand) in (int, float):
            return -operand
        return self.operate(OPERATORS[type(op)], operand)

    def _compare(self, left: Any, ops: list[ast.cmpop], rights: list[ast.expr]) -> Value:
        right = self.value(rights[0])
        if isinstance(ops[0], ast.Is | ast.IsNot):
            holds = as_value((left is right) == isinstance(ops[0], ast.Is))
        elif type(ops[0]) in _COMPARISONS:
            holds = operators.compare(_COMPARISONS[type(ops[0])], left, right)
        else:
            raise WarpCodegenError("a kernel cannot use `in`")
        if len(ops) == 1:
            return holds
        rest = functools.partial(self._compare, right, ops[1:], rights[1:])
        return as_value(self._choose(ast.Tuple(rights[1:]), holds, rest, lambda: False))

    def _logical(self, is_and: bool, left: Value, right: ast.expr) -> Value:
        """The right side is evaluated only if it matters, since the left may guard its indices."""
        if (known := left.known()) is not None:
            return condition(self.value(right)) if known == is_and else left
        return as_value(
            self._choose(right, left if is_and else ~left, lambda: condition(self.value(right)), lambda: not is_and)
        )

    def _choose(self, node: ast.expr, test: Value, *arms: Callable[[], Any]) -> Any:
        if (known := test.known()) is not None:
            return arms[not known]()
        with self.varying(node, None):
            regions, values = zip(*map(recorded, arms), strict=True)
            are_plain = all(isinstance(value, Value) or is_constant(value) for value in values)
            if are_plain and all(own.is_arithmetic() for own in regions):
                for own in regions:
                    Builder.extend(own)
                return operators.select(test, *map(as_value, values))
            result = Variable("the result of this choice")

            def finish(arm: Region, value: Any) -> None:
                Builder.extend(arm)
                result.set(value)

            finished = [region(functools.partial(finish, *pair)) for pair in zip(regions, values, strict=True)]
            result.define()
            effect(("If",), test.regs, *finished)
        return result.get()

    def _call(self, node: ast.Call) -> Any:
        callee = self.value(node.func)
        if callee is static and len(node.args) == 1:
            return self._static(node.args[0])
        if any(keyword.arg is None for keyword in node.keywords):
            raise WarpCodegenError("a kernel cannot use `**` in a call")
        arguments, keywords = self._items(node.args), {str(k.arg): self.value(k.value) for k in node.keywords}
        if callee is range and 1 <= len(arguments) <= 3:
            return Range(*arguments) if arguments[1:] else Range(0, *arguments)
        if callee is reversed and [*map(type, arguments)] == [Range]:
            return dataclasses.replace(arguments[0], is_reversed=not arguments[0].is_reversed)
        if callee is type and len(arguments) == 1:
            return type_in_kernel(arguments[0])
        if callee is slice:
            return slice(*arguments)
        callee = next((own for maker, own in _MAKERS.items() if maker is callee), callee)
        if getattr(callee, "__module__", "") == _creation.__name__ or callee is array:
            raise lacks(f"`{callee.__name__}` inside kernels")
        result = call(callee, arguments, keywords)
        self.locate(self.line)
        if not isinstance(result, Assigning):
            return result
        assert isinstance(callee, Builtin)
        given = callee.signature.bind(*node.args, **{str(k.arg): k.value for k in node.keywords}).args
        for position, changed in result.arguments.items():
            # A state that is no variable is simply lost.
            if isinstance(target := given[position], ast.Name | ast.Attribute | ast.Subscript):
                if isinstance(place := self.reach(target, to_assign=True), Place):
                    place.write(changed)
        return result.result

    def _static(self, node: ast.expr) -> Any:
        if node in self.source.statics:
            return self.source.statics[node]
        used = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
        own = {name: _for_python(self.lookup(name)) for name in used & self.names.keys()}
        scope = ChainMap(
            own, self.source.at_definition, {name: self.outside[name] for name in used if name in self.outside}
        )
        try:
            return self.source.evaluate(node, scope)
        except Exception as error:
            raise WarpCodegenError(f"wp.static({ast.unparse(node)}) raised {type(error).__name__}: {error}") from error

    def locate(self, line: int) -> None:
        self.line = line
        Builder.locate(self.source.file, line, 0)


def unpack(thing: Any) -> list[Any]:
    """The items of a tuple, or the components of a vector."""
    if isinstance(thing, tuple | list):
        return list(thing)
    return [places.subscript(thing, (index,)).read() for index in range(len(as_value(thing)))]


def _unpack_slice(whole: Any, part: slice) -> list[Any]:
    """An array's length is not known, so the slice must say how many elements there are."""
    if not (isinstance(whole, ArrayView) and whole.ndim == 1):
        found = places.subscript(whole, (part,))
        return unpack(found.read() if isinstance(found, Place) else found)
    start, stop, step = as_constant((part.start, part.stop, part.step), "the bounds of a slice that is unpacked")
    if stop is None or min(start or 0, stop) < 0 or step is not None and step <= 0:
        raise WarpCodegenTypeError("a slice of an array that is unpacked must go forwards, to an end that is given")
    return [whole.element([at]).read() for at in range(start or 0, stop, step or 1)]


def _resolved(held: Any) -> Any:
    """Each construct has its own variables for tiles."""
    return held.get() if isinstance(held, Variable) and held.has_tiles else held


def _for_python(thing: Any) -> Any:
    if not isinstance(thing, Value) or thing.known() is None:
        return thing
    number = as_constant(thing, "it")
    return (
        number
        if thing.type in (int32, float32) or not issubclass(thing.type, Primitive)
        else thing.type._from_numbers_(iter([number]))
    )
