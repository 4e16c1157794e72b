"""Embeddings, reranking and classification, held to the command's other verbs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import tiny
from harness import data_url, verb

TEXTS = ["a b c", "z", "t h e e n d", ""]
TOO_LONG = "a " * 100


def vectors(answer):
    assert [entry.index for entry in answer.data] == list(range(len(answer.data)))
    return np.array([entry.embedding for entry in answer.data], np.float32)


@pytest.fixture
def post(client):
    return lambda path, **body: client.post(path, body=body, cast_to=object)


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_embeddings(client, models, tmp_path, options):
    verb("embed", *TEXTS, "--model", models["embed"], "-o", tmp_path / "expected.npy")
    answer = client.embeddings.create(model="embed", input=TEXTS, **options)
    np.testing.assert_array_equal(vectors(answer), np.load(tmp_path / "expected.npy"))
    assert answer.usage.total_tokens == sum(len(text.split()) + 2 for text in TEXTS)


def test_a_long_list_keeps_its_order(client):
    few = vectors(client.embeddings.create(model="embed", input=TEXTS[:3]))
    many = vectors(client.embeddings.create(model="embed", input=TEXTS[:3] * 100))
    np.testing.assert_array_equal(many, np.tile(few, (100, 1)))


def test_fewer_dimensions_keep_the_length(client):
    [whole], [short] = (vectors(client.embeddings.create(model="embed", input="a", dimensions=n)) for n in (32, 8))
    np.testing.assert_allclose(short, whole[:8] * np.linalg.norm(whole) / np.linalg.norm(whole[:8]), rtol=1e-5)


def test_a_text_that_is_cut_is_reported_or_refused(client):
    answer = client.embeddings.create(model="embed", input=["a", TOO_LONG])
    assert (answer.truncated, answer.usage.prompt_tokens) == ([1], 3 + tiny.ENCODER_TOKENS)
    with pytest.raises(openai.BadRequestError, match="input 1"):
        client.embeddings.create(model="embed", input=["a", TOO_LONG], extra_body={"truncate": False})


def test_rerank(post, models):
    scores = [labels[0]["score"] for labels in verb("classify", *TEXTS, "--query=q r", "--model", models["rerank"])]
    best_first = sorted(range(len(TEXTS)), key=lambda index: -scores[index])
    expected = [{"index": index, "relevance_score": scores[index]} for index in best_first]
    assert post("/rerank", model="rerank", query="q r", documents=TEXTS)["results"] == expected
    documents = [{"text": text} for text in TEXTS]
    answer = post("/rerank", query="q r", documents=documents, top_n=2, return_documents=True)
    assert answer["results"] == [result | {"document": documents[result["index"]]} for result in expected[:2]]


def test_texts_and_pairs_are_classified(post, models):
    model = ["--model", models["classify"]]
    assert post("/classifications", model="classify", input=TEXTS)["data"] == verb("classify", *TEXTS, *model)
    assert post("/classifications", model="classify", input="z", top=1)["data"] == verb(
        "classify", "z", "--top=1", *model
    )
    assert post("/classifications", model="classify", input=[["q", "z"]])["data"] == verb(
        "classify", "z", "--query=q", *model
    )


def test_images_are_classified(post, models, tmp_path):
    files = [tmp_path / f"{seed}.png" for seed in range(11)]
    for seed, file in enumerate(files):
        file.write_bytes(tiny.png(seed))
    answer = post("/classifications", model="vision", input=[data_url(file.read_bytes()) for file in files])
    assert answer["data"] == verb("classify", *files, "--model", models["vision"])


def test_a_damaged_image_fails_only_its_own_request(server):
    def classify(seed):
        file = tiny.png(seed)[: 60 if seed % 3 == 0 else None]
        reply = server.ask("/v1/classifications", {"model": "vision", "input": data_url(file)})
        return reply.status, reply.json

    with ThreadPoolExecutor(24) as threads:
        together = list(threads.map(classify, range(24)))
    assert together == [classify(seed) for seed in range(24)]
    assert [status for status, _ in together] == [400, 200, 200] * 8


def test_requests_that_wait_together_share_a_batch(server):
    inputs, batches = (server.metric(name, "embed") for name in ("inputs_total", "batches_total"))
    # The first request keeps the model busy for 32 batches, while the others arrive.
    bodies = [{"model": "embed", "input": texts} for texts in [["a " * 20] * 4096] + ["a"] * 100]
    for connection in [server.send("/v1/embeddings", body) for body in bodies]:
        with connection:
            assert connection.recv(12) == b"HTTP/1.1 200"
    assert server.metric("inputs_total", "embed") - inputs == 4096 + 100
    assert server.metric("batches_total", "embed") - batches < 32 + 100


@pytest.mark.parametrize(
    "path, body, parameter",
    [
        ("/embeddings", {"model": "embed", "input": []}, "input"),
        ("/embeddings", {"model": "embed", "input": [[1, 2]]}, "input[0]"),
        ("/embeddings", {"model": "embed", "input": "a", "dimensions": 33}, "dimensions"),
        ("/embeddings", {"model": "embed", "input": "a", "encoding_format": "int8"}, "encoding_format"),
        ("/embeddings", {"model": "embed", "input": "a", "input_type": "query"}, "input_type"),
        ("/embeddings", {"input": "a", "model": "chat"}, "model"),
        ("/rerank", {"documents": ["a"]}, "query"),
        ("/rerank", {"query": "q", "documents": ["a"], "top_n": 0}, "top_n"),
        ("/rerank", {"query": "q", "documents": ["a"], "model": "classify"}, "model"),
        ("/classifications", {"input": ["a", data_url(b"")], "model": "classify"}, "input[1]"),
        ("/classifications", {"input": "data:image/png;base64,*", "model": "vision"}, "input"),
        ("/classifications", {"input": "a", "model": "classify", "labels": ["x"]}, "labels"),
    ],
)
def test_refusals_name_the_parameter(post, path, body, parameter):
    with pytest.raises(openai.BadRequestError) as refusal:
        post(path, **body)
    assert refusal.value.param == parameter
