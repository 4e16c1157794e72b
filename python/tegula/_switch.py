"""Makes `import onnxruntime` give Tegula.

`_stand_in` holds a package of that name and its metadata. With that folder first on the path, imports, `find_spec` and
`importlib.metadata` all find it by Python's own rules, and so do child processes.
"""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from ._errors import invalid
from ._session import InferenceSession

STAND_IN = Path(__file__).with_name("_stand_in")


def replace_onnxruntime() -> None:
    """Makes `import onnxruntime` give Tegula, in this process and in those that it starts.

    Call it before importing any library that uses ONNX Runtime. ONNX Runtime itself need not be installed.
    """
    imported = sys.modules.get("onnxruntime")
    if imported and getattr(imported, "InferenceSession", None) is not InferenceSession:
        raise invalid("onnxruntime has been imported already, and its users would keep it: replace it before that")
    folder = str(STAND_IN)
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    inherited = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, *(entry for entry in inherited if entry != folder)])
    # Import it now, so that later changes to the path cannot bring the real package back.
    sys.modules.pop("onnxruntime", None)
    importlib.import_module("onnxruntime")


def adopt(name: str) -> bool:
    """Replaces the submodule that is being imported with the installed ONNX Runtime's. Returns whether it exists.

    This is for its tools that edit models. They are plain Python, and any session that they open is Tegula's.
    """
    installed = PathFinder.find_spec("onnxruntime", [entry for entry in sys.path if Path(entry) != STAND_IN])
    spec = installed and PathFinder.find_spec(name, installed.submodule_search_locations or [])
    if not spec or not spec.loader:
        return False
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return True


def adopt_or_fail(name: str) -> None:
    if not adopt(name):
        raise ModuleNotFoundError(f"{name} is no part of Tegula: install onnxruntime beside it", name=name)
