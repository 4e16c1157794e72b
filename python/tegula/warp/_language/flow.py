"""Which names a statement changes, and which are still needed after it. Only a name that is both needs a variable."""

import ast
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .functions import BUILTINS
from .source import called_name

Names = frozenset[str]


def roots(target: ast.AST) -> list[str]:
    """The name of which it is a part, if there is one."""
    if isinstance(target, ast.Subscript | ast.Attribute):
        return roots(target.value)
    return [target.id] if isinstance(target, ast.Name) else []


class Changes(NamedTuple):
    #: The names that get another value.
    bound: Names
    #: Those of which a part is assigned, or that are updated. Arrays and tiles change in place, and stay what they are.
    updated: Names


@functools.lru_cache(maxsize=4096)
def changes(construct: ast.AST) -> Changes:
    stores, updated, in_place = [], [], set[ast.AST]()
    for node in ast.walk(construct):
        if isinstance(node, ast.AugAssign):
            in_place.add(node.target)
        elif isinstance(node, ast.Call) and (builtin := BUILTINS.get(called_name(node))) and builtin.assigns:
            given = (*node.args[builtin.assigns], *(keyword.value for keyword in node.keywords))
            updated += [name for argument in given for name in roots(argument)]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node not in in_place:
            stores.append(node.id)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            updated += roots(node)
    return Changes(Names(stores), Names(updated))


def _read(*nodes: ast.AST | None) -> Names:
    walked = (inner for node in nodes if node is not None for inner in ast.walk(node))
    return Names(node.id for node in walked if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))


def _overwritten(targets: Iterable[ast.expr]) -> Names:
    walked = (inner for target in targets for inner in ast.walk(target))
    return Names(node.id for node in walked if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))


class Liveness:
    """For each branch, the names that may be read after it. For each loop, also those that a later trip may read."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.needed: dict[ast.AST, Names] = {}
        self._before(function.body, Names(), Names())

    def _before(self, body: Sequence[ast.stmt], live: Names, at_jumps: Names) -> Names:
        """`at_jumps` are the names that are live where `break` and `continue` go."""
        for statement in reversed(body):
            match statement:
                case ast.If(test, then, otherwise):
                    self.needed[statement] = live
                    live = _read(test) | self._before(then, live, at_jumps) | self._before(otherwise, live, at_jumps)
                case ast.While(test, trip):
                    live = self._loop(statement, trip, live | _read(test), Names())
                case ast.For(target, steps, trip):
                    live = self._loop(statement, trip, live, _overwritten([target])) | _read(steps)
                case ast.Break() | ast.Continue():
                    live = at_jumps
                case ast.Assign(targets):
                    live = live - _overwritten(targets) | _read(statement)
                case ast.AnnAssign(target, _, value) if value is not None:
                    live = live - _overwritten([target]) | _read(statement)
                case ast.AugAssign(target):
                    live = live | _read(statement) | Names(roots(target))
                case _:
                    live = live | _read(statement)
        return live

    def _loop(self, loop: ast.stmt, trip: Sequence[ast.stmt], after: Names, counters: Names) -> Names:
        at_start = after | self._before(trip, after, after) - counters
        if at_start != after:
            self._before(trip, at_start, at_start)
        self.needed[loop] = at_start
        return at_start


liveness = functools.lru_cache(maxsize=1024)(Liveness)
