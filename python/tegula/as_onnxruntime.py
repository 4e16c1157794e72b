"""Runs a Python program with Tegula in ONNX Runtime's place."""

import os
import runpy
import sys
import zipfile
from pathlib import Path
from types import ModuleType
from typing import Any

from ._switch import replace_onnxruntime

_USAGE = "usage: python -m tegula.as_onnxruntime (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"


def _start(*arguments: str) -> dict[str, Any]:
    """Switches to Tegula, and returns the globals of a new `__main__`, which is kept for threads that outlive it."""
    replace_onnxruntime()
    sys.argv[:] = arguments
    sys.modules["__main__"] = program = ModuleType("__main__")
    return vars(program)


def _run_module(name: str) -> None:
    """Runs a module as `python -m` does. The public `run_module` would restore the old `__main__` at the end."""
    runpy._run_module_as_main(name, alter_argv=name != "__main__")  # type: ignore[attr-defined]


def main() -> None:
    match sys.argv[1:]:
        case ["-h" | "--help", *_]:
            print(_USAGE, __doc__, sep="\n\n")
        case ["-m", module, *arguments]:
            _start(module, *arguments)
            _run_module(module)
        case ["-c", code, *arguments]:
            exec(code, _start("-c", *arguments))
        case [bundle, *arguments] if os.path.isdir(bundle) or zipfile.is_zipfile(bundle):
            sys.path[: not sys.flags.safe_path] = [os.path.abspath(bundle)]
            _start(bundle, *arguments)
            _run_module("__main__")
        case [script, *arguments] if os.path.exists(script):
            # Python has put the working folder first, for `-m`, where a script expects its own.
            if not sys.flags.safe_path:
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            names = _start(script, *arguments)
            names["__file__"] = path = os.path.abspath(script)
            exec(compile(Path(path).read_bytes(), path, "exec"), names)
        case words:
            is_script = words and not words[0].startswith("-")
            print(f"there is no script {words[0]!r}" if is_script else _USAGE, file=sys.stderr)
            sys.exit(2)


if __name__ == "__main__":
    main()
