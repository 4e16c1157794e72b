import json
import pickle
import queue
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import LAYER, identity, parse

import tegula

#: What is expected is checked against ONNX Runtime too.
both = pytest.mark.parametrize("ort", [tegula, onnxruntime], ids=["tegula", "onnxruntime"])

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
        session.run({"y": 0}.keys(), FEED),
        session.run(output_names=["y"], input_feed={"x": [[1, 2]], "rows": [0]}),
    ]
    return {
        "inputs": [(it.name, it.type, it.shape) for it in session.get_inputs()],
        "outputs": [(it.name, it.type, it.shape[:1]) for it in session.get_outputs()],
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
        assert repr(session.get_session_options()) == repr(options)
        assert session.run(["y"], FEED)[0].tolist() == [[5, 0], [0, 0], [17, 0]]


def test_a_pickle_of_the_first_release_opens():
    session = pickle.loads(Path(__file__).with_name("session-0.1.0.pickle").read_bytes())
    basic = tegula.GraphOptimizationLevel.ORT_ENABLE_BASIC
    expected = tegula.SessionOptions(intra_op_num_threads=1, graph_optimization_level=basic)
    options = session.get_session_options()
    assert (repr(options), options.get_session_config_entry("key")) == (repr(expected), "value")
    assert session.run(None, {"x": [2]})[0].tolist() == [-2]


class Labelled(tegula.InferenceSession):
    def __init__(self, label):
        super().__init__(LAYER)
        self.label = label


class ByLabel(Labelled):
    def __getstate__(self):
        return self.label.upper()

    def __setstate__(self, label):
        self.__init__(label)


def test_a_subclass_pickles_its_own_way():
    sessions = pickle.loads(pickle.dumps([Labelled("a"), ByLabel("b")]))
    assert [(it.label, len(it.run(None, FEED))) for it in sessions] == [("a", 2), ("B", 2)]


@both
def test_outputs_have_the_shapes_that_follow_from_the_inputs(ort):
    graph = """g (float[a, 3] x, float[3] w) => (float[c, d] named, float[] bare, float[?, ?] blank, int64[] found)
        <float[3] w = {1, 2, 3}> { named = Neg(x)  bare = Add(x, w)  blank = Transpose(x)  found = NonZero(x) }"""
    session = ort.InferenceSession(parse(graph))
    assert [it.shape for it in session.get_outputs()] == [["c", 3], ["a", 3], [3, "a"], [2, None]]
    assert [(it.name, it.shape) for it in session.get_overridable_initializers()] == [("w", [3])]
    session.get_inputs()[0].shape[0] = 1
    assert session.get_inputs()[0].shape == ["a", 3]


@both
def test_free_dimensions_can_be_fixed(ort):
    model = onnx.load_from_string(identity("float[a, b, c]"))
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_denotation("data_batch", 1)
    options.add_free_dimension_override_by_name("c", 5)
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [1, "b", 5]
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument):
        session.run(None, {"x": np.ones((1, 2, 3), np.float32)})


@both
@pytest.mark.parametrize("way", ["initializer", "external", "in memory", "folder"])
def test_weights_come_from_the_options(ort, way, tmp_path):
    model, weight = onnx.load_from_string(LAYER), np.eye(2, dtype=np.float32)
    if way != "initializer":
        model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weight, "w"))
        onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(weight)
    match way:
        case "initializer":
            options.add_initializer("w", value)
        case "external":
            options.add_external_initializers(["w"], [value])
        case "in memory":
            options.add_external_initializers_from_files_in_memory(["data"], [weight], [weight.nbytes])
        case "folder":
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert session.run(["y"], FEED)[0].tolist() == np.maximum(FEED["x"], 0).tolist()


def test_a_weight_of_another_shape_is_refused():
    options = tegula.SessionOptions()
    options.add_initializer("w", tegula.OrtValue.ortvalue_from_numpy(np.ones((2, 3), np.float32)))
    with pytest.raises(ValueError, match=r'weight "w".*f32\[2, 2\].*f32\[2, 3\]'):
        tegula.InferenceSession(LAYER, options)


def options_with(ort, change):
    change(options := ort.SessionOptions())
    return options


def terminated(ort):
    options = ort.RunOptions()
    options.terminate = True
    return options


RESHAPE = parse("g (float[a, b] x, int64[?] rows) => (float[?] y) { y = Reshape(x, rows) }")


@both
@pytest.mark.parametrize(
    ("name", "action"),
    [
        ("NoSuchFile", lambda ort: ort.InferenceSession("absent.onnx")),
        ("InvalidProtobuf", lambda ort: ort.InferenceSession(b"<html>")),
        ("InvalidGraph", lambda ort: ort.InferenceSession(parse("g (float x) => (float y) { y = Nothing(x) }"))),
        ("InvalidArgument", lambda ort: ort.InferenceSession(parse("g (float x) => (float y) { y = Neg(z) }"))),
        ("Fail", lambda ort: ort.InferenceSession(parse("g (float[2] x, float[3] z) => (float[] y) {y = Add(x, z)}"))),
        ("InvalidArgument", lambda ort: ort.InferenceSession(LAYER).run(None, FEED | {"x": np.ones((1, 2))})),
        ("InvalidArgument", lambda ort: ort.InferenceSession(LAYER).run(None, FEED | {"rows": np.array([9])})),
        ("Fail", lambda ort: ort.InferenceSession(RESHAPE).run(None, FEED | {"rows": np.array([7])})),
        ("Fail", lambda ort: ort.InferenceSession(LAYER).run(None, FEED, terminated(ort))),
        ("Fail", lambda ort: ort.SessionOptions().register_custom_ops_library("absent.so")),
        (
            "ModelLoadCanceled",
            lambda ort: ort.InferenceSession(LAYER, options_with(ort, lambda it: it.set_load_cancellation_flag(True))),
        ),
    ],
)
def test_errors_have_the_classes_that_programs_catch(ort, name, action):
    with pytest.raises(getattr(ort.capi.onnxruntime_pybind11_state, name)):
        action(ort)


@both
def test_run_async_calls_back_with_outputs_or_a_message(ort):
    session = ort.InferenceSession(LAYER, options_with(ort, lambda it: setattr(it, "intra_op_num_threads", 2)))
    answers = queue.Queue()
    session.run_async(["y"], FEED, lambda *answer: answers.put(answer), "first")
    (y,), tag, message = answers.get(timeout=60)
    assert (y.tolist(), tag, message) == ([[5, 0], [0, 0], [17, 0]], "first", "")
    session.run_async(None, FEED | {"x": FEED["x"][0]}, lambda *answer: answers.put(answer), None)
    outputs, _, message = answers.get(timeout=60)
    assert outputs == [] and "input" in message


@both
def test_a_profile_has_each_run_and_its_nodes(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "times")
    session = ort.InferenceSession(LAYER, options)
    for _ in range(2):
        session.run(None, FEED)
    events = json.loads(Path(session.end_profiling()).read_text())
    runs = [event for event in events if event["name"] == "model_run"]
    nodes = [event for event in events if event["cat"] == "Node"]
    assert len(runs) == 2 and any("matmul" in node["args"]["op_name"].lower() for node in nodes)
    assert all(runs[0]["ts"] <= node["ts"] <= runs[1]["ts"] + runs[1]["dur"] for node in nodes)
    assert (session.end_profiling(), ort.InferenceSession(LAYER).end_profiling()) == ("", "")


def test_a_seed_makes_later_sessions_repeatable(monkeypatch):
    monkeypatch.setattr(tegula._environment.defaults, "seed", None)
    model = parse("g (float[n] x) => (float[n] y, float[n] z) { y = RandomNormalLike(x)  z = RandomNormalLike(x) }")

    def draws(seed):
        tegula.set_seed(seed)
        return [tuple(it) for it in tegula.InferenceSession(model).run(None, {"x": [0] * 4})]

    assert draws(1) == draws(1) and len({*draws(1), *draws(2)}) == 4


def test_the_optimised_models_path_gets_a_model_that_loads(tmp_path):
    with pytest.warns(UserWarning, match="no optimised model"):
        tegula.InferenceSession(LAYER, tegula.SessionOptions(optimized_model_filepath=str(tmp_path / "saved.onnx")))
    assert (tmp_path / "saved.onnx").read_bytes() == LAYER


def test_an_older_file_never_passes_for_the_optimised_model(tmp_path):
    options = tegula.SessionOptions(optimized_model_filepath=str(tmp_path / "saved.ort"))
    with pytest.warns(UserWarning, match="not written"):
        tegula.InferenceSession(LAYER, options)
    (tmp_path / "saved.ort").write_bytes(b"older")
    with pytest.raises(tegula.Error, match="older model"):
        tegula.InferenceSession(LAYER, options)


def test_none_stands_for_an_input_that_is_not_given():
    session = tegula.InferenceSession(LAYER)
    assert session.run(["y"], FEED | {"token_type_ids": None})[0].tolist() == session.run(["y"], FEED)[0].tolist()
    with pytest.raises(ValueError, match='"x"'):
        session.run(["y"], FEED | {"x": None})


def test_a_subclass_has_private_names_of_its_own_and_options_can_be_keys():
    class Own(tegula.InferenceSession):
        _run = _load = _input_names = _source = None

    options = tegula.SessionOptions()
    sessions = weakref.WeakKeyDictionary({options: Own(LAYER, options)})
    assert sessions[options].run(["y"], FEED, tegula.RunOptions())[0].shape == (3, 2)
