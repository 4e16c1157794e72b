"""Where ONNX Runtime's own files are."""

import os
import subprocess
from importlib.metadata import files
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tegula-ci/swap"


def wheel_library() -> Path:
    """The shared library in the Python package."""
    (library,) = (file for file in files("onnxruntime") or [] if file.name.startswith("libonnxruntime.so"))
    return Path(str(library.locate()))


def conda_package() -> Path:
    """The prefix that has conda-forge's `onnxruntime-cpp`, which is installed if need be."""
    prefix = CACHE / "onnxruntime-cpp"
    if not (prefix / "include/onnxruntime").exists():
        create = ["micromamba", "create", "--yes", "--quiet", f"--prefix={prefix}", "--channel=conda-forge"]
        subprocess.run([*create, "onnxruntime-cpp=1.24.2=*cpu"], stdout=subprocess.DEVNULL, check=True)
    return prefix


def headers() -> Path:
    return conda_package() / "include/onnxruntime/core/session"
