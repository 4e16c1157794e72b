"""A function's syntax tree, and the names around it."""

import ast
import builtins
import contextlib
import functools
import inspect
import linecache
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FrameType
from typing import Any

from .._errors import WarpCodegenError
from .._scalars import canonical


def called_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names + code.co_freevars
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> dict[int, ast.FunctionDef]:
    """The functions of a file, by the line on which their code says that they start."""
    functions = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef))
    return {(node.decorator_list[0] if node.decorator_list else node).lineno: node for node in functions}


class Source:
    def __init__(self, function: Callable[..., Any], caller: FrameType) -> None:
        function = inspect.unwrap(function)
        self.function, self.name, self.file = function, function.__name__, function.__code__.co_filename
        # A notebook keeps its cells here too. The lines are taken now, since the file may be edited before a launch.
        linecache.checkcache(self.file)
        self._lines = linecache.getlines(self.file, function.__globals__)
        #: What the names meant at the definition, which is what `wp.static` sees.
        outside = self.outside()
        self.at_definition = {name: outside[name] for name in _names_in(function.__code__) if name in outside}
        self.statics = self._evaluate_statics() if "static" in function.__code__.co_names else {}
        self.signature = inspect.signature(function)
        scope = dict(ChainMap(self.at_definition, caller.f_locals)) if self._has_quoted_annotations() else None
        self.annotations = {
            name: canonical(annotation)
            for name, annotation in inspect.get_annotations(function, locals=scope, eval_str=True).items()
        }
        #: What `wp.func_grad` has given as its gradient.
        self.gradient: Source | None = None
        if missing := [name for name in self.signature.parameters if name not in self.annotations]:
            raise WarpCodegenError(
                f"{self.place()}: the parameter `{missing[0]}` of `{self.name}` needs a type annotation"
            )

    def _evaluate_statics(self) -> dict[ast.AST, Any]:
        """Those that use no name of the function's own are evaluated now, since what they read may yet change."""
        values: dict[ast.AST, Any] = {}
        own = {*self.function.__code__.co_varnames}
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call) and called_name(node) == "static")
        done = set[ast.AST]()
        for node in (argument for call in calls for argument in call.args):
            if node not in done and not own & {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}:
                # One that fails is tried again if the kernel needs it, and reported then.
                with contextlib.suppress(Exception):
                    values[node] = self.evaluate(node, self.at_definition)
                    done.update(ast.walk(node))
        return values

    def evaluate(self, node: ast.expr, names: Mapping[str, Any]) -> Any:
        return eval(compile(ast.Expression(node), self.file, "eval"), dict(names))

    def _has_quoted_annotations(self) -> bool:
        return any(isinstance(annotation, str) for annotation in self.function.__annotations__.values())

    def outside(self) -> Mapping[str, Any]:
        """The closure, the globals and Python's builtins, as they are now."""
        captured = {}
        for name, cell in zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True):
            try:
                captured[name] = cell.cell_contents
            except ValueError:  # It has yet to be assigned.
                continue
        return ChainMap(captured, self.function.__globals__, vars(builtins))

    @functools.cached_property
    def tree(self) -> ast.FunctionDef:
        found = _definitions("".join(self._lines)).get(self.function.__code__.co_firstlineno)
        if found is None:
            raise WarpCodegenError(
                f"{self.place()}: cannot find the source of `{self.name}`: it must be a `def` in a file or a notebook"
            )
        return found

    def place(self, line: int | None = None) -> str:
        return f"{self.file}:{line or self.function.__code__.co_firstlineno}"

    def locate(self, error: WarpCodegenError, line: int) -> None:
        """Adds a line of this function to a message: the one with the mistake, or one whose call leads there."""
        place, text = f"{self.place(line)}: in `{self.name}`", self._lines[line - 1].strip()
        message = f"{error}\ncalled from {place}" if error.is_located else f"{place}: {error}"
        error.args, error.is_located = (f"{message}\n    {text}",), True
