import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import identity, parse

import tegula
import tegula.backend

#: What is expected is checked against ONNX Runtime too.
both = pytest.mark.parametrize("ort", [tegula, onnxruntime], ids=["tegula", "onnxruntime"])

CLASSIFIER = parse(
    """
classifier (float[n, 2] x) => (string[n] label, seq(map(string, float)) chances) {
    label, scores = ai.onnx.ml.LinearClassifier
        <coefficients = [1.0, 0.0, 0.0, 1.0], intercepts = [0.0, 0.5], classlabels_strings = ["no", "aye"]> (x)
    chances = ai.onnx.ml.ZipMap <classlabels_strings = ["no", "aye"]> (scores)
}""",
    domain="ai.onnx.ml",
)
VECTORIZER = parse(
    """
vectorizer (map(string, float) x) => (float[1, 3] y) {
    y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b", "c"]> (x)
}""",
    domain="ai.onnx.ml",
)
X = np.array([[2, 1], [0, 0]], np.float32)
CHANCES = [{"aye": 1.5, "no": 2.0}, {"aye": 0.5, "no": 0.0}]


def through(ort, value, type="string[]"):
    return ort.InferenceSession(identity(type)).run(None, {"x": value})[0]


@both
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (np.array(["é", "", "a\0b"], object), ["é", "", "a\0b"]),
        (np.array([["a", "bc"], ["東京", ""]]).T, [["a", "東京"], ["bc", ""]]),
        (np.array([b"a", "é".encode()], "S4"), ["a", "é"]),
        (np.array([1, None, np.nan, b"b"], object), ["1", "None", "nan", "b'b'"]),
        (np.array("a"), "a"),
        (np.empty((0, 2), object), []),
        (np.ma.array(["a", "b"], mask=[False, True]), ["a", "b"]),
        (np.array([["a", "b"]]).view(np.matrix), [["a", "b"]]),
        ([["a"], ["b"]], [["a"], ["b"]]),
    ],
)
def test_strings_come_back_as_objects(ort, given, expected):
    result = through(ort, given)
    assert (result.dtype, result.shape, result.tolist()) == (object, np.shape(given), expected)


def test_strings_are_never_cut_short_or_run_together():
    assert through(tegula, np.array(["a\0b"])).tolist() == ["a\0b"]
    assert through(tegula, np.array([b"ab", b"cd"])).tolist() == ["ab", "cd"]
    if hasattr(np.dtypes, "StringDType"):  # From NumPy 2 on.
        assert through(tegula, np.array(["ab"], np.dtypes.StringDType())).tolist() == ["ab"]


@both
def test_what_is_no_text_is_refused(ort):
    for given, type in [(np.ones(1, np.float32), "string[]"), (np.array(["1"]), "float[]")]:
        with pytest.raises(Exception, match="string") as caught:
            through(ort, given, type)
        assert caught.typename == "InvalidArgument"
    for given in [np.array([b"\xff"], "S2"), np.array(["\ud800"], object)]:
        with pytest.raises(UnicodeError):
            through(ort, given)


def test_objects_in_place_of_numbers_are_not_called_strings():
    with pytest.raises(tegula.Error, match=r'got objects: .*astype\("float32"\)'):
        through(tegula, np.array([1.5, True], object), "float[]")


@both
def test_a_sequence_of_strings(ort):
    result = through(ort, [np.array(["a"]), np.array(["b", "c"], object)], "seq(string[])")
    assert [item.tolist() for item in result] == [["a"], ["b", "c"]]


@both
def test_a_classifier_gives_labels_and_dicts(ort):
    session = ort.InferenceSession(CLASSIFIER)
    declared = [(output.type, output.shape) for output in session.get_outputs()]
    assert declared == [("tensor(string)", ["n"]), ("seq(map(string,tensor(float)))", [])]
    labels, chances = session.run(None, {"x": X})
    assert (labels.tolist(), chances) == (["no", "aye"], CHANCES)
    assert [(key, type(value)) for key, value in chances[1].items()] == [("aye", float), ("no", float)]
    assert session.run(["chances"], {"x": X[:0]}) == [[]]


@both
def test_integer_keys_are_sorted_and_the_last_of_a_repeat_counts(ort):
    graph = (
        "g (float[3] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap <classlabels_int64s = [3, 1, 3]> (x) }"
    )
    ((result,),) = ort.InferenceSession(parse(graph, domain="ai.onnx.ml")).run(None, {"x": np.float32([4, 5, 6])})
    assert list(result.items()) == [(1, 5), (3, 6)]


@both
def test_a_dict_is_a_map(ort):
    session = ort.InferenceSession(VECTORIZER)
    assert session.get_inputs()[0].type == "map(string,tensor(float))"
    assert session.run(None, {"x": {"c": 1, "z": 9.0, "a": np.float32(0.5)}})[0].tolist() == [[0.5, 0, 1]]


@pytest.mark.parametrize("given", [{1: 2.0}, {"a": "b"}, {"a": None}, [{"a": 1.0}], np.ones(3, np.float32)])
def test_what_is_no_such_map_is_refused(given):
    with pytest.raises(tegula.Error, match=r'input "x".*(dict|map)'):
        tegula.InferenceSession(VECTORIZER).run(None, {"x": given})


def test_maps_of_every_type_come_back_as_they_were():
    cases = [
        ("map(int64, double)", {2**62 + 1: 0.1}),
        ("map(string, int64)", {"é": 2**62 + 1}),
        ("map(int64, string)", {1: "a"}),
        ("map(string, float)", {}),
        ("seq(map(int64, float))", [{1: 0.5}, {2: 1.0, 3: 2.0}]),
    ]
    for type, value in cases:
        assert through(tegula, value, type) == value


@both
def test_ort_values_hold_strings_and_maps(ort):
    feed = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    labels, chances = ort.InferenceSession(CLASSIFIER).run_with_ort_values(None, feed)
    assert (labels.data_type(), labels.element_type(), labels.shape()) == ("tensor(string)", 8, [2])
    assert labels.numpy().tolist() == through(ort, labels).tolist() == ["no", "aye"]
    assert chances.data_type() == "seq(map(string,tensor(float)))"
    assert (chances.has_value(), chances.is_tensor(), chances.is_tensor_sequence()) == (True, False, False)


def test_outputs_of_strings_and_maps_can_be_bound():
    session = tegula.InferenceSession(CLASSIFIER)
    binding = session.io_binding()
    binding.bind_output("label")
    binding.bind_output("chances")
    for step in [1, -1]:
        binding.bind_cpu_input("x", X[::step])
        session.run_with_iobinding(binding)
        labels, chances = binding.copy_outputs_to_cpu()
        assert (labels.tolist(), chances) == (["no", "aye"][::step], CHANCES[::step])
        assert binding.get_outputs()[0].numpy().tolist() == labels.tolist()


def test_the_backend_runs_nodes_on_strings_and_maps():
    def run(operator, value, **attributes):
        node = onnx.helper.make_node(operator, ["x"], ["y"], domain="ai.onnx.ml", **attributes)
        return tegula.backend.run_node(node, [value])["y"].tolist()

    assert run("LabelEncoder", np.array(["b", "c"]), keys_strings=["b"], values_int64s=[4]) == [4, -1]
    assert run("DictVectorizer", {2: 0.5}, int64_vocabulary=[1, 2]) == [[0, 0.5]]
