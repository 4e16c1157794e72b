import pickle

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx_models import LAYER, identity, parse

import tegula

FEED = {"x": np.array([[1, 2], [3, -4], [5, 6]], np.float32), "rows": np.array([2, 0])}


def script(ort, model):
    """What a user of ONNX Runtime writes."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(model, sess_options=options, providers=[("CPUExecutionProvider", {})])
    meta = session.get_modelmeta()
    runs = [
        session.run(None, FEED),
        session.run([], FEED, ort.RunOptions()),
        session.run(["picked", "y"], FEED),
        session.run(output_names=["y"], input_feed={"x": [[1, 2]], "rows": [0]}),
    ]
    return {
        "inputs": [(it.name, it.type, it.shape) for it in session.get_inputs()],
        "outputs": [(it.name, it.type, len(it.shape)) for it in session.get_outputs()],
        "meta": (meta.producer_name, meta.graph_name, meta.domain, meta.description, meta.custom_metadata_map),
        "providers": (session.get_providers(), session.get_provider_options(), ort.get_available_providers()[-1]),
        "runs": [[(type(y), y.dtype, y.tolist(), y.flags.c_contiguous, y.flags.writeable) for y in it] for it in runs],
    }


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes()])
def test_a_script_for_onnxruntime_gives_the_same(form, tmp_path):
    (path := tmp_path / "modèle.onnx").write_bytes(LAYER)
    assert script(tegula, form(path)) == script(onnxruntime, form(path))


@pytest.mark.parametrize("size", [2, 100_000])
def test_outputs_are_the_callers_own(size):
    session = tegula.InferenceSession(
        parse("""g (float[n] x) => (float[n] same, float[n] y, float[n] again, float[2] w) <float[2] w = {1, 2}> {
            same = Identity(x)  y = Neg(x)  again = Identity(y)
        }""")
    )
    x = np.ones(size, np.float32)
    first = session.run(None, {"x": x})
    for output in session.run(None, {"x": x * 5}):
        output[...] = 7
    assert [set(output) for output in first] == [{1}, {-1}, {-1}, {1, 2}]
    arrays = [x, *first]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])


def test_arrays_of_any_layout_are_inputs():
    session = tegula.InferenceSession(parse("g (float[a, b] x) => (float[a, b] y) { y = Neg(x) }"))
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    read_only = np.frombuffer(x.tobytes(), np.float32).reshape(4, 6)
    unaligned = np.frombuffer(bytearray(b"\0" + x.tobytes()), np.float32, offset=1).reshape(4, 6)
    layouts = [x.T, x[::2, 1::3], x[::-1], x[:0], x.astype(">f4"), np.broadcast_to(x[0], (3, 6)), read_only, unaligned]
    for given in [*layouts, tegula.tensor(x)]:
        assert session.run(None, {"x": given})[0].tolist() == (-np.asarray(given)).tolist()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("bool", bool), ("uint64", np.uint64), ("float16", np.float16), ("double", np.float64)]
    + [("bfloat16", ml_dtypes.bfloat16), ("float8e4m3fn", ml_dtypes.float8_e4m3fn), ("int4", ml_dtypes.int4)],
)
def test_each_type_comes_back_as_itself(name, dtype):
    session = tegula.InferenceSession(identity(f"{name}[n]"))
    x = np.array([0, 1, -3]).astype(dtype)
    (y,) = session.run(None, {"x": x})
    assert (session.get_inputs()[0].type, y.dtype, y.tolist()) == (f"tensor({name})", x.dtype, x.tolist())


def test_sequences_and_optionals():
    lists = tegula.InferenceSession(identity("seq(float[n])"))
    (items,) = lists.run(None, {"x": [np.ones(1, np.float32), np.zeros(2, np.float32)]})
    assert (lists.get_outputs()[0].type, [item.tolist() for item in items]) == ("seq(tensor(float))", [[1], [0, 0]])
    maybe = tegula.InferenceSession(identity("optional(int64)"))
    assert maybe.run(None, {}) == maybe.run(None, {"x": None}) == [None]
    assert maybe.run(None, {"x": np.int64(3)})[0].shape == ()


@pytest.mark.parametrize(
    ("outputs", "feed", "code_name", "words"),
    [
        (None, {"x": FEED["x"]}, "WRONG_INPUTS", '"rows".*missing'),
        (None, FEED | {"z": FEED["x"]}, "WRONG_INPUTS", 'no input "z"'),
        (None, FEED | {"x": FEED["x"].astype(float)}, "DTYPE_MISMATCH", "float32.*float64"),
        (None, FEED | {"x": FEED["x"].T}, "SHAPE_MISMATCH", r"\[2, 3\]"),
        (None, FEED | {"rows": np.array([9])}, "INDEX_OUT_OF_RANGE", "9"),
        (["z"], FEED, "INVALID_ARGUMENT", 'no output "z"'),
    ],
)
def test_mistakes_raise_errors_with_codes(outputs, feed, code_name, words):
    with pytest.raises(ValueError, match=words) as raised:
        tegula.InferenceSession(LAYER).run(outputs, feed)
    error = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(error, tegula.Error)
    assert (error.status, error.code_name) == (tegula.Status.INVALID_ARGUMENT, code_name)


def test_bad_models_raise_errors(tmp_path):
    for model, status in [(tmp_path / "absent.onnx", "NotFound"), (b"<html>", "InvalidData")]:
        with pytest.raises(tegula.Error) as raised:
            tegula.InferenceSession(model)
        assert raised.value.status == status


def test_a_list_of_providers_falls_back_with_a_warning():
    providers = ["TensorrtExecutionProvider", ("CUDAExecutionProvider", {"device_id": 99})]
    with pytest.warns(UserWarning, match="Tensorrt.*CUDA.*falling back to CPUExecutionProvider") as caught:
        session = tegula.InferenceSession(LAYER, providers=providers)
    assert (session.get_providers(), caught[0].filename) == (["CPUExecutionProvider"], __file__)


def test_a_pickle_loads_anew_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(LAYER)
    options = tegula.SessionOptions(intra_op_num_threads=1)
    pickles = [pickle.dumps(tegula.InferenceSession(model, options)) for model in ["model.onnx", LAYER]]
    monkeypatch.chdir(tmp_path.parent)
    for session in map(pickle.loads, pickles):
        assert session.get_session_options() == options
        assert session.run(["y"], FEED)[0].tolist() == [[5, 0], [0, 0], [17, 0]]
