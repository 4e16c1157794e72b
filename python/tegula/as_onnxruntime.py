"""Runs a Python program with Tegula in ONNX Runtime's place."""

import os
import runpy
import sys

from ._switch import replace_onnxruntime

_USAGE = "usage: python -m tegula.as_onnxruntime (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"


def main() -> None:
    match sys.argv[1:]:
        case ["-h" | "--help", *_]:
            print(_USAGE, __doc__, sep="\n\n")
        case ["-m", module, *arguments]:
            replace_onnxruntime()
            sys.argv[:] = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *arguments]:
            replace_onnxruntime()
            sys.argv[:] = ["-c", *arguments]
            sys.modules["__main__"] = program = type(sys)("__main__")
            exec(code, vars(program))
        case [script, *arguments] if os.path.exists(script):
            # Python has put the working folder first, for `-m`, where a script expects its own.
            if not sys.flags.safe_path:
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            replace_onnxruntime()
            sys.argv[:] = [script, *arguments]
            runpy.run_path(os.path.abspath(script), run_name="__main__")
        case words:
            is_script = words and not words[0].startswith("-")
            print(f"there is no script {words[0]!r}" if is_script else _USAGE, file=sys.stderr)
            sys.exit(2)


if __name__ == "__main__":
    main()
