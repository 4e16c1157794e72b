"""Detection, depth, tagging, answering, given labels and embeddings of images, held to the command's other verbs."""

import base64
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny
from harness import data_url, verb

TEXTS = ["a b c d e f", "", "🙂 " + "t h e e n d " * 20]
IMAGES = [data_url(tiny.png(seed)) for seed in range(3)]
LABELS = ["a", "b c", "d"]
LONG = "a" * (256 * 1024 + 1)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for seed in range(len(IMAGES)):
        (folder / f"{seed}.png").write_bytes(tiny.png(seed))
    return sorted(folder.iterdir())


@pytest.fixture
def data(client):
    return lambda path, **body: client.post(path, body=body, cast_to=object)["data"]


def test_each_model_says_what_it_can_do(client):
    keys = ["task", "tasks", "inputs", "labels"]
    listed = {it.id: [it.to_dict().get(key) for key in keys] for it in client.models.list()}
    assert listed["clip"] == ["embed", ["embed", "classify"], ["text", "image"], "required"]
    assert listed["nli"] == ["classify", ["classify"], ["text"], "optional"]
    assert listed["dino"] == ["embed", ["embed"], ["image"], None]
    assert listed["owl"] == ["detect", ["detect"], None, "required"]
    tasks = [listed[name][0] for name in ["whisper", "detect", "depth", "tag", "answer", "t5"]]
    assert tasks == ["transcribe", "detect", "depth", "tag", "answer", "generate"]


@pytest.mark.parametrize("model, labels", [("detect", None), ("owl", LABELS)])
def test_detections(data, models, files, model, labels):
    flags = ["--model", models[model], *([f"--labels={','.join(labels)}"] if labels else [])]
    everything = data("/detections", model=model, input=IMAGES, labels=labels, threshold=0)
    assert everything == verb("detect", *files, *flags, "--threshold=0") and all(everything)
    assert data("/detections", model=model, input=IMAGES[0], labels=labels) == verb("detect", files[0], *flags)
    assert data("/detections", model=model, input=IMAGES[0], labels=labels, threshold=1) == [[]]


def test_depths(data, models, files, tmp_path):
    for name in ("map.npy", "map.png"):
        summary = verb("depth", files[1], "--model", models["depth"], "-o", tmp_path / name)
    summary = {key: summary[key] for key in ["shape", "min", "max"]}
    assert data("/depths", input=IMAGES)[1] == summary | {"png": data_url((tmp_path / "map.png").read_bytes())}
    [raw] = data("/depths", input=IMAGES[1], encoding_format="base64")
    values = np.frombuffer(base64.b64decode(raw["values"]), "<f4").reshape(raw["shape"])
    np.testing.assert_array_equal(values, np.load(tmp_path / "map.npy"))


def test_what_small_images_swell_to_counts_as_memory(serve):
    with serve(["depth"], "--max-body=128KiB") as server:
        request = {"input": [data_url(tiny.png(0, 100))], "encoding_format": "base64"}
        assert server.ask("/v1/depths", request).status == 200
        assert server.ask("/v1/depths", request | {"input": [data_url(tiny.png(None, 100))] * 20}).status == 413


def test_tags(data, models):
    entities = data("/tags", input=TEXTS)
    assert entities == verb("tag", *TEXTS, "--model", models["tag"])
    assert entities[2] and all(TEXTS[2][it["start"] : it["end"]] == it["text"] for it in entities[2])


def test_answers(data, models):
    wanted = [verb("answer", "q", "--context", text, "--model", models["answer"]) for text in TEXTS[::2]]
    assert data("/answers", input=[{"question": "q", "context": text} for text in TEXTS[::2]]) == wanted
    assert data("/answers", input={"question": "q", "context": TEXTS[0]}) == wanted[:1]


@pytest.mark.parametrize(
    "model, options, flags",
    [
        ("nli", {}, []),
        ("nli", {"template": "i s {}", "multi_label": True}, ["--template=i s {}", "--multi-label"]),
        ("clip", {"template": "a {}"}, ["--template=a {}"]),
    ],
)
def test_given_labels_are_scored(data, models, files, model, options, flags):
    inputs, arguments = (IMAGES, files) if model == "clip" else (TEXTS, TEXTS)
    wanted = verb("classify", *arguments, "--model", models[model], f"--labels={','.join(LABELS)}", *flags)
    assert data("/classifications", model=model, input=inputs, labels=LABELS, **options) == wanted


def test_requests_with_other_labels_or_none_share_a_batch(data):
    def classify(count):
        return data("/classifications", model="nli", input=TEXTS[:2], labels=LABELS[: count % 4])

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(classify, range(16))) == [classify(count) for count in range(4)] * 4


def test_images_and_texts_are_embedded(data, models, files, tmp_path):
    def wanted(model, *inputs):
        verb("embed", *inputs, "--model", models[model], "-o", tmp_path / "vectors.npy")
        return np.load(tmp_path / "vectors.npy")

    def got(model, inputs):
        return np.array([it["embedding"] for it in data("/embeddings", model=model, input=inputs)], np.float32)

    np.testing.assert_array_equal(got("dino", IMAGES), wanted("dino", *files))
    mixed = np.concatenate([wanted("clip", files[0]), wanted("clip", "a b"), wanted("clip", files[1])])
    np.testing.assert_array_equal(got("clip", [IMAGES[0], "a b", IMAGES[1]]), mixed)


@pytest.mark.parametrize(
    "path, model",
    [("detections", "detect"), ("depths", "depth"), ("embeddings", "dino"), ("classifications", "vision")],
)
def test_the_damaged_image_is_named(server, path, model):
    # It is in the middle of the second batch.
    images = [IMAGES[0]] * 10 + [data_url(tiny.png(0)[:60]), IMAGES[0]]
    error = server.ask(f"/v1/{path}", {"model": model, "input": images}).error
    assert error["param"] == "input[10]" and error["message"].count("input") == 1 and "damaged" in error["message"]


@pytest.mark.parametrize(
    "path, body, parameter",
    [
        ("detections", {"model": "detect", "input": [IMAGES[0], "a.png"]}, "input[1]"),
        ("detections", {"model": "detect", "input": IMAGES, "threshold": 2}, "threshold"),
        ("detections", {"model": "detect", "input": IMAGES, "labels": ["a"]}, "labels"),
        ("detections", {"model": "owl", "input": IMAGES}, "labels"),
        ("detections", {"model": "owl", "input": IMAGES, "labels": ["a", " "]}, "labels[1]"),
        ("detections", {"model": "owl", "input": IMAGES, "labels": ["a"] * 1025}, "labels"),
        ("detections", {"model": "owl", "input": IMAGES, "labels": ["a" * 1025]}, "labels[0]"),
        ("depths", {"input": IMAGES, "encoding_format": "float"}, "encoding_format"),
        ("depths", {"model": "detect", "input": IMAGES}, "model"),
        ("tags", {"input": ["a", IMAGES[0]]}, "input[1]"),
        ("tags", {"input": ["a", LONG]}, "input[1]"),
        ("answers", {"input": [{"question": "q"}]}, "input[0].context"),
        ("answers", {"input": [{"question": "q", "context": LONG}]}, "input[0]"),
        ("answers", {"input": [{"question": text, "context": "a"} for text in ("q", "q " * 99)]}, "input[1]"),
        ("classifications", {"model": "clip", "input": IMAGES}, "labels"),
        ("classifications", {"model": "clip", "input": IMAGES, "labels": LABELS, "multi_label": True}, "multi_label"),
        ("classifications", {"model": "nli", "input": "a", "multi_label": True}, "multi_label"),
        ("classifications", {"model": "nli", "input": "a", "labels": LABELS, "template": "a"}, "template"),
        ("classifications", {"model": "nli", "input": ["a", LONG[::2]], "labels": LABELS}, "input[1]"),
        ("embeddings", {"model": "dino", "input": [IMAGES[0], "a"]}, "input[1]"),
        ("embeddings", {"model": "embed", "input": ["a", IMAGES[0]]}, "input[1]"),
    ],
)
def test_refusals_name_the_parameter(server, path, body, parameter):
    reply = server.ask(f"/v1/{path}", body)
    assert (reply.status, reply.error["param"]) == (400, parameter)
