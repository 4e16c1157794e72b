"""Tegula under ONNX Runtime's name."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import onnx
import onnxruntime
import pytest
from onnx_models import LAYER

import tegula

LIBRARY = """
import importlib.metadata, importlib.util, sys
import onnxruntime.backend, onnxruntime.capi.onnxruntime_pybind11_state as state
from onnxruntime import InferenceSession, __version__
from onnxruntime.capi import _pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import OrtValue
from onnxruntime.quantization import QuantType, quantize_dynamic
import tegula

assert (InferenceSession, OrtValue) == (tegula.InferenceSession, tegula.OrtValue)
assert importlib.util.find_spec("onnxruntime") and __version__ == "1.32.0"
assert onnxruntime.backend.run("model.onnx", [[[1, 2]], [0]])[0].tolist() == [[5, 0]]
try:
    InferenceSession("absent.onnx", providers=_pybind_state.get_available_providers())
except state.NoSuchFile:
    print("caught")
assert all(module.__file__.endswith(".py") for name, module in sys.modules.items() if name.startswith("onnxruntime"))
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "model.onnx").write_bytes(LAYER)

    def run(*arguments, **variables):
        command, environment = [sys.executable, *arguments], os.environ | variables
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)

    return run


def printed(done):
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("switch", ["tegula.replace_onnxruntime()", "sys.modules['onnxruntime'] = tegula"])
def test_a_library_finds_its_submodules(python, switch):
    tools = "quantize_dynamic('model.onnx', 'small.onnx'); print(len(InferenceSession('small.onnx').get_outputs()))"
    assert printed(python("-c", f"import sys, tegula; {switch}{LIBRARY}{tools}")) == ["caught", "2"]


def test_onnxruntime_need_not_be_installed(python, tmp_path):
    (packages := tmp_path / "packages").mkdir()
    for entry in Path(onnx.__file__).parents[1].iterdir():
        if not entry.name.startswith(("onnxruntime", "tegula")):
            (packages / entry.name).symlink_to(entry)
    (packages / "tegula").symlink_to(Path(tegula.__file__).parent)
    more = """
from onnxruntime.transformers.io_binding_helper import TypeHelper
print(importlib.metadata.version("onnxruntime"), TypeHelper.ort_type_to_numpy_type("tensor(double)").__name__)
for use in [lambda: quantize_dynamic("model.onnx", "small.onnx"), lambda: __import__("onnxruntime.tools")]:
    try:
        use()
    except (tegula.Error, ImportError) as error:
        print("install onnxruntime" in str(error))
"""
    done = python("-S", "-m", "tegula.as_onnxruntime", "-c", LIBRARY + more, PYTHONPATH=str(packages))
    assert printed(done) == ["caught", "1.32.0", "float64", "True", "True"]


def test_a_script_keeps_its_arguments_neighbours_children_and_status(python, tmp_path):
    (folder := tmp_path / "program").mkdir()
    (folder / "neighbour.py").write_text("import onnxruntime; print(onnxruntime.InferenceSession.__module__[:6])")
    (folder / "main.py").write_text("""
import multiprocessing, subprocess, sys
def child():
    import neighbour
if __name__ == "__main__":
    (process := multiprocessing.get_context("spawn").Process(target=child)).start()
    process.join()
    subprocess.run([sys.executable, "program/neighbour.py"])
    child()
    print(*sys.argv[1:])
    sys.exit(3)
""")
    done = python("-m", "tegula.as_onnxruntime", "program/main.py", "-m", "--help")
    assert (done.stdout.split(), done.returncode) == (["tegula"] * 3 + ["-m", "--help"], 3), done.stderr
    assert printed(python("-m", "tegula.as_onnxruntime", "-m", "program.neighbour")) == ["tegula"]
    done = python("-m", "tegula.as_onnxruntime", "absent.py")
    assert (done.returncode, done.stderr) == (2, "there is no script 'absent.py'\n")


@pytest.mark.parametrize("words", [["app/__main__.py"], ["app"], ["-m", "app"]])
def test_a_programs_classes_outlive_its_last_line(words, python, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text("""
import atexit, pickle, onnxruntime
class Job: pass
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Job()))).__name__))
""")
    assert printed(python("-m", "tegula.as_onnxruntime", *words)) == ["Job"]


def test_it_is_too_late_once_onnxruntime_is_imported():
    with pytest.raises(tegula.Error, match="imported already"):
        tegula.replace_onnxruntime()
    assert importlib.util.find_spec("onnxruntime") is onnxruntime.__spec__


@pytest.mark.parametrize(
    "name", ["InferenceSession", "IOBinding", "OrtDevice", "OrtValue", "RunOptions", "SessionOptions"]
)
def test_each_class_has_all_methods_but_those_that_the_manual_names(name):
    manual = (Path(__file__).parents[2] / "docs/from-onnxruntime.md").read_text(encoding="utf-8")
    lacking = set(dir(getattr(onnxruntime, name))) - set(dir(getattr(tegula, name)))
    assert [it for it in lacking if not it.startswith("_") and f"`{it}`" not in manual] == []


def test_what_is_missing_refuses_by_name():
    for use in [tegula.ModelCompiler, tegula.SparseTensor.sparse_coo_from_numpy]:
        with pytest.raises(tegula.Error, match="(ModelCompiler|SparseTensor) is not supported"):
            use()
