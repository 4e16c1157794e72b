"""Where ONNX Runtime's own files are."""

import os
import subprocess
from importlib.metadata import files
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tegula-ci"


def wheel_library() -> Path:
    """The shared library in the Python package."""
    (library,) = (file for file in files("onnxruntime") or [] if file.name.startswith("libonnxruntime.so"))
    return Path(str(library.locate()))


def headers() -> Path:
    """The folder of the C header in conda-forge's package, which is installed if need be."""
    prefix = CACHE / "onnxruntime-cpp-1.24.2"
    folder = prefix / "include/onnxruntime/core/session"
    if not folder.exists():
        create = ["micromamba", "create", "--yes", "--quiet", f"--prefix={prefix}", "--channel=conda-forge"]
        subprocess.run([*create, "onnxruntime-cpp=1.24.2=*cpu"], stdout=subprocess.DEVNULL, check=True)
    return folder
