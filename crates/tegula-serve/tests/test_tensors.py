"""The Open Inference Protocol, through `tritonclient`."""

import json

import ml_dtypes
import numpy as np
import pytest
import tiny
import tritonclient.http as triton
from harness import Server
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

A = np.arange(6, dtype=np.float32).reshape(3, 2) / 3
B = np.array([[1, 0, 2], [0, -1, 0]], np.float32)
JSON_A = {"name": "a", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
JSON_B = {"name": "b", "datatype": "FP32", "shape": [2, 1], "data": [[3], [4.5]]}


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as client:
        yield client


def tensor(name, array, binary=True):
    given = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    given.set_data_from_numpy(array, binary_data=binary)
    return given


def binary_strings(size):
    return {"datatype": "BYTES", "data": None, "parameters": {"binary_data_size": size}}


def extremes(datatype):
    dtype = np.dtype(ml_dtypes.bfloat16 if datatype == "BF16" else triton_to_np_dtype(datatype))
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    return np.array([0, 0.1, True if dtype.kind == "b" else ml_dtypes.finfo(dtype).max], dtype)


@pytest.mark.parametrize("version", ["", "1"])
def test_health_and_metadata(client, version):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("product", version)
    assert not client.is_model_ready("absent", version) and not client.is_model_ready("product", "2")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert {model["name"] for model in client.get_model_repository_index()} == set(tiny.GRAPHS)
    metadata = client.get_model_metadata("product", version)
    assert metadata["inputs"][0] == {"name": "a", "datatype": "FP32", "shape": [-1, 2]}
    assert [output["name"] for output in metadata["outputs"]] == ["product", "negated"]
    assert client.get_model_config("product", version)["input"][1] == {
        "name": "b",
        "data_type": "TYPE_FP32",
        "dims": [2, -1],
    }


@pytest.mark.parametrize("binary_a, binary_b", [(True, True), (False, True), (False, False)])
def test_inputs_and_outputs_may_each_be_binary(client, binary_a, binary_b):
    inputs = [tensor("b", B, binary_b), tensor("a", A, binary_a)]
    outputs = [triton.InferRequestedOutput("negated", binary_b), triton.InferRequestedOutput("product", binary_a)]
    result = client.infer("product", inputs, "1", outputs, request_id="r7", priority=1, parameters={"trace": "x"})
    np.testing.assert_array_equal(result.as_numpy("product"), A @ B)
    np.testing.assert_array_equal(result.as_numpy("negated"), -A)
    assert ["data" not in output for output in result.get_response()["outputs"]] == [binary_b, binary_a]
    assert result.get_response()["id"] == "r7"


def test_empty_tensors_and_requests_in_flight_together(client):
    pending = [client.async_infer("product", [tensor("a", A[:rows]), tensor("b", B)]) for rows in range(4)]
    for rows, request in enumerate(pending):
        np.testing.assert_array_equal(request.get_result().as_numpy("product"), A[:rows] @ B, strict=True)


@pytest.mark.parametrize("binary", [True, False])
def test_every_datatype_keeps_its_extremes(client, binary):
    # The client has no JSON form for BF16.
    forms = {datatype: binary or datatype == "BF16" for datatype in tiny.DATATYPES}
    inputs = [tensor(datatype, extremes(datatype), form) for datatype, form in forms.items()]
    outputs = [triton.InferRequestedOutput(f"{datatype}_out", form) for datatype, form in forms.items()]
    result = client.infer("identity", inputs, outputs=outputs)
    for datatype in forms:
        np.testing.assert_array_equal(result.as_numpy(f"{datatype}_out"), extremes(datatype), strict=True)


def test_doubles_keep_every_bit_in_json(client):
    doubles = np.random.default_rng(0).normal(size=1000) * 10.0 ** np.linspace(-300, 300, 1000)
    inputs = [tensor(datatype, extremes(datatype)) for datatype in tiny.DATATYPES if datatype != "FP64"]
    result = client.infer("identity", [*inputs, tensor("FP64", doubles, binary=False)])
    np.testing.assert_array_equal(result.as_numpy("FP64_out"), doubles)


def test_numbers_that_json_lacks(client, server):
    a = np.array([[np.inf, -np.inf], [np.nan, 1]], np.float32)
    result = client.infer(
        "product", [tensor("a", a), tensor("b", B)], outputs=[triton.InferRequestedOutput("negated", False)]
    )
    np.testing.assert_array_equal(result.as_numpy("negated"), -a)
    reply = server.ask("/v2/models/product/infer", {"inputs": [JSON_A | {"data": ["inf", "NaN"]}, JSON_B]})
    assert reply.json["outputs"][1]["data"] == ["-inf", "NaN"]


def test_types_that_the_protocol_lacks(client):
    values = np.array([1.5, -2], ml_dtypes.float8_e4m3fn)
    inputs = [tensor("x", values.view(np.uint8))]
    result = client.infer("unusual", inputs, outputs=[triton.InferRequestedOutput("wide")])
    np.testing.assert_array_equal(result.as_numpy("wide"), [1.5, -2])
    with pytest.raises(InferenceServerException, match="pieces.*sequence"):
        client.infer("unusual", inputs)


@pytest.mark.parametrize("binary", [True, False])
def test_strings(client, binary):
    assert client.get_model_metadata("texts")["inputs"][0]["datatype"] == "BYTES"
    assert client.get_model_config("texts")["output"][0]["data_type"] == "TYPE_STRING"
    texts = np.array([["", 'a,"[b]'], ["東京\n", "\0"]], object)
    result = client.infer(
        "texts", [tensor("x", texts, binary)], outputs=[triton.InferRequestedOutput("doubled", binary)]
    )
    expected = [[(2 * text).encode() if binary else 2 * text for text in row] for row in texts]
    assert result.as_numpy("doubled").tolist() == expected


@pytest.mark.parametrize("binary", [True, False])
def test_the_maps_of_a_classifier_are_a_matrix(client, binary):
    assert client.get_model_metadata("chances")["outputs"] == [
        {"name": "chances", "datatype": "FP32", "shape": [-1, -1]}
    ]
    result = client.infer("chances", [tensor("x", A)], outputs=[triton.InferRequestedOutput("chances", binary)])
    np.testing.assert_array_equal(result.as_numpy("chances"), A, strict=True)
    assert json.loads(result.get_output("chances")["parameters"]["keys"]) == ["no", "yes"]


def test_a_model_is_named_by_its_argument(models):
    path = str(models["product"])
    with Server(path, f'say "a/b"={path}') as server, triton.InferenceServerClient(server.address) as client:
        for name in (path, 'say "a/b"'):
            assert client.is_model_ready(name) and client.get_model_metadata(name, "1")["name"] == name
            np.testing.assert_array_equal(client.infer(name, [tensor("a", A), tensor("b", B)]).as_numpy("negated"), -A)
        assert server.metric("inputs_total", r"say \"a/b\"") == 1


@pytest.mark.parametrize(
    "options, named",
    [
        ({"model_name": "absent"}, "no model"),
        ({"model_name": "chat"}, "task"),
        ({"sequence_id": 3}, "sequence_id"),
        ({"outputs": [triton.InferRequestedOutput("product", class_count=2)]}, "classification"),
        ({"outputs": [triton.InferRequestedOutput("absent")]}, "no output"),
        ({"outputs": [triton.InferRequestedOutput("product")] * 2}, "twice"),
        ({"inputs": [tensor("a", A)]}, "missing"),
        ({"inputs": [tensor("a", A), tensor("b", B.astype(np.int64))]}, "int64"),
        ({"inputs": [tensor("a", B), tensor("b", B)]}, r"takes f32\[rows, 2\]"),
        ({"request_compression_algorithm": "gzip"}, "Content-Encoding"),
    ],
)
def test_the_client_is_told_why(client, options, named):
    with pytest.raises(InferenceServerException, match=named) as refusal:
        client.infer(**{"model_name": "product", "inputs": [tensor("a", A), tensor("b", B)]} | options)
    assert refusal.value.status().startswith("4")


@pytest.mark.parametrize(
    "changes, binary, named",
    [
        ({"data": [1]}, b"", "needs 2 values"),
        ({"data": [1, "2"]}, b"", "value 1 is no FP32"),
        ({"data": [{"a": [1, 2]}]}, b"", "value 0 is no FP32"),
        ({"datatype": "INT8", "data": [1, 128]}, b"", "value 1 is no INT8"),
        ({"datatype": "INT8", "data": [1.5, 1]}, b"", "value 0 is no INT8"),
        ({"datatype": "TEXT"}, b"", "BYTES"),
        ({"datatype": "BYTES", "data": ["a", 2]}, b"", "value 1 is no string"),
        ({"datatype": "BYTES", "data": ["a"]}, b"", "1 strings do not fill"),
        ({"datatype": "BYTES", "data": [["a", "b"]]}, b"", "takes f32[rows, 2], but got string[1, 2]"),
        (binary_strings(7), bytes(7), "end within string 1"),
        (binary_strings(9), bytes(9), "1 bytes follow"),
        (binary_strings(9), b"\1\0\0\0\xe9" + bytes(4), "string 0 is not UTF-8"),
        ({"shape": [-1, 2]}, b"", "-1"),
        ({"shape": [1 << 40, 2]}, b"", "needs 2199023255552 values"),
        ({"shape": [0, 1 << 40, 1 << 40], "data": []}, b"", "too large"),
        ({"shape": [1] * 40 + [2]}, b"", "41"),
        ({"data": None}, b"", "either"),
        ({"data": None, "parameters": {"binary_data_size": 4}}, bytes(4), "needs 8 bytes"),
        ({"data": None, "parameters": {"binary_data_size": 8}}, bytes(7), "ends within"),
        ({"data": None, "parameters": {"binary_data_size": 8}}, bytes(10), "2 bytes that no input has"),
        ({"data": None, "parameters": {"shared_memory_region": "r"}}, b"", "shared_memory_region"),
    ],
)
def test_malformed_tensors(server, changes, binary, named):
    head = json.dumps({"inputs": [JSON_A | changes, JSON_B]}).encode()
    reply = server.ask("/v2/models/product/infer", head + binary, {"Inference-Header-Content-Length": len(head)})
    assert reply.status == 400 and named in reply.error


@pytest.mark.parametrize("length", ["-1", "many", "1000"])
def test_a_wrong_length_of_json(server, length):
    reply = server.ask("/v2/models/product/infer", {"inputs": []}, {"Inference-Header-Content-Length": length})
    assert reply.status == 400 and "Inference-Header-Content-Length" in reply.error
