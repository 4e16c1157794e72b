"""Statements, and whole functions."""

import ast
import contextvars
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..._errors import Error
from ..._native import Builder
from .._annotations import admits, name_of
from .._builtins import bvh, operators
from .._errors import WarpCodegenError, WarpCodegenTypeError
from .._scalars import int32, uint32
from .expressions import OPERATORS, Expressions, Range, condition, unpack
from .flow import changes, liveness, roots
from .functions import BUILTINS
from .local_arrays import LocalArray
from .places import Held, Place
from .source import Source, called_name
from .threads import thread
from .tiles import Tile
from .values import (
    Value,
    as_index,
    as_value,
    constant,
    describe,
    effect,
    fail,
    for_range,
    recorded,
    region,
    type_in_kernel,
    when,
)  # fmt: skip
from .variables import Carried, Variable

_open_functions = contextvars.ContextVar[tuple[Source, ...]]("open_functions", default=())


class Exit:
    """The end of a scope that is recorded only if something jumps there."""

    def __init__(self) -> None:
        self.label: int | None = None

    def jump(self) -> None:
        self.label = Builder.label() if self.label is None else self.label
        effect(("Exit", self.label))

    def around(self, body: Callable[[], object], before: Callable[[], None] = lambda: None) -> None:
        recorded = region(body)
        before()
        if self.label is None:
            Builder.extend(recorded)
        else:
            effect(("Scope", self.label), (), recorded)


class Loop(NamedTuple):
    carried: Carried
    #: Where `break` goes, and where `continue` goes.
    done: Exit
    following: Exit


def inline(source: Source, arguments: dict[str, Any], adjoints: Mapping[str, Callable[[], Any]] | None = None) -> Any:
    """Records a function's body, and gives what it returns. A custom gradient has `adjoints` of its parameters."""
    if source in _open_functions.get():
        raise WarpCodegenError(f"`{source.name}` calls itself, and kernels have no recursion")
    arguments = {name: x.lent() if isinstance(x, LocalArray) else x for name, x in arguments.items()}
    body, token = Statements(source, arguments), _open_functions.set((*_open_functions.get(), source))
    body.adjoints = adjoints or {}
    try:
        return body.function()
    except WarpCodegenError as error:
        source.locate(error, body.line)
        raise
    except Error as cause:
        source.locate(located := WarpCodegenError(str(cause), cause.status, cause.code_name), body.line)
        raise located from None
    finally:
        _open_functions.reset(token)


class Statements(Expressions):
    def __init__(self, source: Source, arguments: dict[str, Any]) -> None:
        super().__init__(source, arguments)
        self.needed = liveness(source.tree).needed
        self.loops: list[Loop] = []
        #: How many branches and loops are open.
        self.depth = 0
        self.end, self.result = Exit(), Variable("the function's result")
        self.last_result: Any = None
        for argument in arguments.values():
            if isinstance(argument, Tile):
                argument.storage.is_named = True

    def function(self) -> Any:
        has_ended, was_partial = False, thread().may_be_partial

        def body() -> None:
            nonlocal has_ended
            has_ended = self.run(self.source.tree.body)
            if self.result.is_set and self.result.get() is not None and not has_ended:
                fail(f"`{self.source.name}` reached its end without returning a value")

        self.end.around(body, self.result.define)
        thread().may_be_partial = was_partial
        result = self.result.get() if self.result.is_set else self.last_result
        wanted = self.source.annotations.get("return", Any)
        if not admits(type(None) if wanted is None else wanted, type_in_kernel(result)):
            raise WarpCodegenTypeError(f"`{self.source.name}` is to return {name_of(wanted)}, not {describe(result)}")
        return result

    def run(self, body: Sequence[ast.stmt]) -> bool:
        """Says whether control never reaches their end."""
        return any(map(self.statement, body))

    def statement(self, node: ast.stmt) -> bool:
        self.locate(node.lineno)
        match node:
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                result = self._coordinates(targets[0], value) or self.value(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, _, value) if value is not None:
                self.assign(target, self.value(value))
            case ast.AugAssign(target, op, value):
                self.update(target, OPERATORS[type(op)], value)
            case ast.If():
                return self.branch(node)
            case ast.For(orelse=[]):
                return self.count(node)
            case ast.While(orelse=[]):
                self.repeat(node)
            case ast.Return(value):
                return self.leave(value and self.value(value))
            case ast.Break() | ast.Continue():
                (loop := self.loops[-1]).carried.hand_over(self.names)
                (loop.done if isinstance(node, ast.Break) else loop.following).jump()
                return True
            case ast.Assert(test, message):
                reason = ast.unparse(test) if message is None else self.value(message)
                when(~condition(self.value(test)), lambda: fail(f"assertion failed: {reason}"))
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                raise WarpCodegenError(f"a kernel cannot use this statement ({type(node).__name__})")
        return False

    def _coordinates(self, target: ast.expr, value: ast.expr) -> tuple[Value, ...]:
        """`wp.tid()` gives as many as there are names to take them."""
        if not (
            isinstance(target, ast.Tuple | ast.List)
            and isinstance(value, ast.Call)
            and self.value(value.func) is BUILTINS["tid"]
        ):
            return ()
        return tuple(thread().coordinates + [constant(0)] * len(target.elts))[: len(target.elts)]

    def assign(self, target: ast.expr, thing: Any) -> None:
        if isinstance(target, ast.Name):
            return self.bind(target.id, thing)
        if isinstance(target, ast.Tuple | ast.List):
            items = unpack(thing)
            if len(items) != len(target.elts):
                raise WarpCodegenTypeError(f"cannot assign {len(items)} values to {len(target.elts)} names")
            for inner, item in zip(target.elts, items, strict=True):
                self.assign(inner, item)
            return None
        place = self.reach(target, to_assign=True)
        if isinstance(place, Place):
            return place.write(thing)
        if not (isinstance(place, Tile) and place.is_view and type_in_kernel(thing) == place.type):
            raise WarpCodegenTypeError(f"cannot assign {describe(thing)} to `{ast.unparse(target)}`")
        place.assign(thing)

    def update(self, target: ast.expr, operator: str, right: ast.expr) -> None:
        place, operand = self.reach(target, to_assign=True), self.value(right)
        if isinstance(place, Tile):
            self._update_tile(target, place, operator, operand)
        elif isinstance(target, ast.Name) or not isinstance(place, Place):
            self.assign(target, self.operate(operator, place.read() if isinstance(place, Place) else place, operand))
        elif isinstance(root := place.root, Held):
            if root.rebind and changes(right).updated & {*roots(target)}:
                # The right side may have changed another part of the variable.
                place = dataclasses.replace(place, root=root._replace(value=as_value(self.lookup(*roots(target)))))
            place.write(self.operate(operator, place.read(), operand))
        elif operator in operators.ATOMIC and not self.overload(operator, place, operand):
            operators.update(place, operator, as_value(operand))
        else:
            place.write(self.operate(operator, place.read(), operand))

    def _update_tile(self, target: ast.expr, tile: Tile, operator: str, operand: Any) -> None:
        if tile.repeats() and operator in ("add", "sub") and type_in_kernel(operand) == tile.type:
            return tile.accumulate(operand if operator == "add" else self.operate("neg", operand))
        result = self.operate(operator, tile, operand)
        if result.type == tile.type and (tile.is_view or isinstance(target, ast.Name)):
            tile.assign(result)
        else:
            self.assign(target, result)

    def leave(self, result: Any) -> bool:
        if self.depth == 0 and self.end.label is None:
            self.last_result = result
        else:
            self.result.set(result)
            self.end.jump()
        return True

    def _nested(self, body: Sequence[ast.stmt], carried: Carried) -> bool:
        """Records an arm or a trip."""
        names, own = dict(self.names), thread()
        was_partial, own.may_be_partial = own.may_be_partial, True
        self.depth += 1
        if not (has_ended := self.run(body)):
            carried.hand_over(self.names)
        self.depth, self.names = self.depth - 1, names
        own.may_be_partial = was_partial or self.end.label is not None
        return has_ended

    def branch(self, node: ast.If) -> bool:
        test = condition(self.value(node.test))
        if (known := test.known()) is not None:
            return self.run(node.body if known else node.orelse)
        with self.varying(node, self.needed[node]) as carried:
            then, then_ends = recorded(lambda: self._nested(node.body, carried))
            otherwise, otherwise_ends = recorded(lambda: self._nested(node.orelse, carried))
            carried.define()
            effect(("If",), test.regs, then, otherwise)
        return then_ends and otherwise_ends

    def _loop(self, node: ast.stmt, record: Callable[[], None]) -> None:
        with self.varying(node, self.needed[node]) as carried:
            self.loops.append(loop := Loop(carried, Exit(), Exit()))
            loop.done.around(record, carried.define)
            self.loops.pop()

    def _trip(self, body: Sequence[ast.stmt]) -> None:
        loop = self.loops[-1]
        loop.following.around(lambda: self._nested(body, loop.carried))

    def repeat(self, node: ast.While) -> None:
        def trip() -> None:
            when(condition(self.value(node.test)), lambda: None, self.loops[-1].done.jump)
            self._trip(node.body)

        self._loop(node, lambda: effect(("Loop", False), (), region(trip)))

    def count(self, node: ast.For) -> bool:
        steps = self.value(node.iter)
        if isinstance(steps, Value) and steps.type is bvh.BvhQuery:
            return self._search(node, steps)
        if isinstance(steps, range):
            steps = Range(steps.start, steps.stop, steps.step)
        if not isinstance(steps, Range):
            raise WarpCodegenTypeError(f"a loop in a kernel goes over a range or a query, not {describe(steps)}")
        start, stop, step = map(as_index, (steps.start, steps.stop, steps.step))
        if None not in (known := [start.known(), stop.known(), step.known()]) and known[2]:
            numbers = range(*known)[:: -1 if steps.is_reversed else 1]  # type: ignore[arg-type]
            if _is_unrolled(node, len(numbers)):
                return self._unroll(node, numbers)

        def trip(number: Value) -> None:
            self.assign(node.target, number)
            self._trip(node.body)

        def record() -> None:
            if step.known() == 1 and not steps.is_reversed:
                return for_range(start, stop, trip)
            trips = _trips(start, stop, step)
            for_range(constant(0), trips, lambda k: trip(start + (trips - 1 - k if steps.is_reversed else k) * step))

        self._loop(node, record)
        return False

    def _search(self, node: ast.For, first: Value) -> bool:
        query = Variable.holding("the query", first)

        def trip() -> None:
            advanced, item = bvh.advance(query.get())
            query.set(advanced)
            when(item.ge(0), lambda: None, self.loops[-1].done.jump)
            self.assign(node.target, item.natural())
            self._trip(node.body)

        self._loop(node, lambda: effect(("Loop", False), (), region(trip)))
        return False

    def _unroll(self, node: ast.For, numbers: range) -> bool:
        """The counter is a constant in each trip, even if it has a variable."""
        name = node.target.id if isinstance(node.target, ast.Name) else ""
        variable = self.names.get(name)
        keeps_variable = isinstance(variable, Variable) and not any(name in changes(own).bound for own in node.body)
        for number in numbers:
            self.assign(node.target, number)
            if keeps_variable:
                self.names[name] = number
            has_ended = self.run(node.body)
            if keeps_variable:
                self.names[name] = variable
            if has_ended:
                return True
        return False


def _trips(start: Value, stop: Value, step: Value) -> Value:
    """Unsigned, so that no distance overflows. A step of 0 makes none."""
    rises = step.gt(0)
    low, high = rises.choose(start, stop), rises.choose(stop, start)
    count = ((high - low).cast(uint32) - 1) / step.unary("Abs").cast(uint32) + 1
    return (low.lt(high) & step.ne(0)).choose(count.min(2**31 - 1).cast(int32), 0)


def _jumps(statement: ast.AST) -> bool:
    """Whether it has a `break` or a `continue` for the loop around it."""
    inner = () if isinstance(statement, ast.For | ast.While) else ast.iter_child_nodes(statement)
    return isinstance(statement, ast.Break | ast.Continue) or any(map(_jumps, inner))


def _is_unrolled(loop: ast.For, trips: int) -> bool:
    """A loop whose counter `wp.static` uses is unrolled however long it is."""
    if any(map(_jumps, loop.body)):
        return False
    statics = [node for node in ast.walk(loop) if isinstance(node, ast.Call) and called_name(node) == "static"]
    counters = (name for node in statics for name in ast.walk(node) if isinstance(name, ast.Name))
    return trips <= thread().options["max_unroll"] or any(
        name.id == getattr(loop.target, "id", None) for name in counters
    )
