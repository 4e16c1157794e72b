"""Installs each client, and makes a copy of it in which only the library file is another."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from . import models
from .originals import CACHE, wheel_library

HERE = Path(__file__).parent
INSTALLED = CACHE / "swap"


@dataclass
class Command:
    arguments: list[str | Path]
    environment: dict[str, str] = field(default_factory=dict)


@dataclass
class Client:
    #: Given our library and an empty folder, makes the command that uses ONNX Runtime and the one that uses us.
    prepare: Callable[[Path, Path], tuple[Command, Command]]
    tolerance: float = 1e-5


def swap(installed: Path, copy: Path, file_name: str, library: Path) -> Path:
    """Copies a folder of packages, with `library` wherever it has a file of that name."""
    shutil.copytree(installed, copy, ignore=shutil.ignore_patterns("darwin", "win32"))
    targets = list(copy.rglob(file_name))
    if not targets:
        sys.exit(f"There is no {file_name} in {installed}.")
    for target in targets:
        shutil.copyfile(library, target)
    return copy


def rust(library: Path, folder: Path) -> tuple[Command, Command]:
    """The `ort` crate with `load-dynamic`. Needs the Python packages `onnx` and `onnxruntime`."""
    build = ["cargo", "build", "--quiet", "--locked", f"--target-dir={INSTALLED / 'rust'}"]
    subprocess.run(build, cwd=HERE / "rust", check=True)
    models.write(folder)
    program: list[str | Path] = [INSTALLED / "rust/debug/swap", folder]
    return Command(program, {"ORT_DYLIB_PATH": str(wheel_library())}), Command(
        program, {"ORT_DYLIB_PATH": str(library)}
    )


def node(library: Path, folder: Path) -> tuple[Command, Command]:
    """`onnxruntime-node`. Needs Node.js and `onnx`."""
    # Its install script would only download the libraries for CUDA.
    install = ["npm", "install", "--silent", "--ignore-scripts", "--no-audit", f"--prefix={INSTALLED / 'node'}"]
    subprocess.run([*install, "onnxruntime-node@1.31.1"], check=True)
    models.write(folder)
    theirs = INSTALLED / "node/node_modules"
    ours = swap(theirs, folder / "node_modules", "libonnxruntime.so.1", library)
    program: list[str | Path] = ["node", HERE / "node/check.cjs", folder]
    return Command(program, {"NODE_PATH": str(theirs)}), Command(program, {"NODE_PATH": str(ours)})


def sherpa(library: Path, folder: Path) -> tuple[Command, Command]:
    """`sherpa-onnx` with a Piper voice. Needs `onnx` and `huggingface_hub`."""
    from . import voice

    theirs = INSTALLED / "sherpa-2.0.4"
    if not theirs.exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", f"--target={theirs}", "sherpa-onnx==2.0.4"]
        subprocess.run(install, check=True)
    voice.write(folder)
    ours = swap(theirs, folder / "packages", "libonnxruntime.so", library)
    program: list[str | Path] = [sys.executable, HERE / "speak.py", folder]
    return Command(program, {"PYTHONPATH": str(theirs)}), Command(program, {"PYTHONPATH": str(ours)})


#: A sample of speech is between -1 and 1, and comes out of hundreds of layers.
CLIENTS = {"rust": Client(rust), "node": Client(node), "sherpa": Client(sherpa, tolerance=1e-3)}
