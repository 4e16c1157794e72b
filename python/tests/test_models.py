import copy
import pickle
import struct
import zlib

import numpy as np
import pytest

import tegula
from tegula.models import Classifier, Embedder, Generator


def grey_png(level):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    parts = [
        b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(bytes([0, level])),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


def test_embeddings_keep_their_order(tiny):
    embedder, texts = Embedder(tiny["bert"]), ["a b c d", "e", "f g"]
    vectors = embedder.embed(iter(texts))
    assert vectors.dtype == np.float32 and not np.allclose(vectors[0], vectors[1])
    np.testing.assert_allclose(vectors, [embedder.embed([text])[0] for text in texts], atol=1e-5)
    assert not np.allclose(Embedder(str(tiny["bert"]), pooling="cls", threads=1).embed(texts), vectors)
    with pytest.raises(TypeError, match="list"):
        embedder.embed("a b")


@pytest.mark.parametrize("owner, options", [("Xenova", {}), ("sentence-transformers", {"quantize": "int8"})])
def test_the_default_embedder_suits_its_options(owner, options, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / owner).mkdir()
    (tmp_path / owner / "all-MiniLM-L6-v2").symlink_to(tiny["bert"])
    expected = Embedder(tiny["bert"], **options).embed(["a b"])
    np.testing.assert_array_equal(Embedder(offline=True, **options).embed(["a b"]), expected)


def test_a_long_text_is_cut_with_a_warning(tiny):
    embedder = Embedder(tiny["bert"], max_length=5)
    with pytest.warns(UserWarning, match="1 of the texts"):
        long, short = embedder.embed(["a b c d e", "a b c"])
    np.testing.assert_allclose(long, short, atol=1e-5)
    assert embedder.max_length == 5


def test_texts_pairs_and_images_are_classified(tiny, tmp_path):
    (tmp_path / "white.png").write_bytes(grey_png(255))
    texts = Classifier(tiny["bert"]).classify(["a b", ("a", "c d")])
    images = Classifier(tiny["vit"]).classify([tmp_path / "white.png", grey_png(255), grey_png(0)])
    assert texts[0] != texts[1] and images[0][0].score == pytest.approx(images[1][0].score) != images[2][0].score
    for labels in texts + images:
        scores = [label.score for label in labels]
        assert scores == sorted(scores, reverse=True) and sum(scores) == pytest.approx(1)


def test_a_pair_may_be_a_list_and_scores_may_be_logits(tiny):
    classifier = Classifier(tiny["bert"])
    (labels,), (raw,) = classifier.classify([("a", "c d")]), classifier.classify([["a", "c d"]], logits=True)
    powers = np.exp([label.score for label in raw])
    np.testing.assert_allclose(powers / powers.sum(), [label.score for label in labels], rtol=1e-5)
    with pytest.raises(TypeError, match="input 1 is not a text"):
        classifier.classify(["a", ["a", "b", "c"]])


def test_loading_mistakes_are_errors(tiny, tmp_path):
    with pytest.raises(tegula.Error, match="absent"):
        Embedder(tmp_path / "absent")
    with pytest.raises(tegula.Error, match="nobody/nothing"):
        Embedder("nobody/nothing", offline=True)
    with pytest.raises(tegula.Error, match="int8, int4"):
        Generator(tiny["llama"], quantize="int3")
    with pytest.raises(TypeError, match="colour"):
        Generator(tiny["llama"], colour="red")


def test_every_task_can_be_pickled():
    classes = [getattr(tegula.models, name) for name in tegula.models.__all__]
    tasks = [kind for kind in classes if "model" in getattr(kind.__init__, "__annotations__", {})]
    assert Embedder in tasks and all(issubclass(kind, tegula._task.Task) for kind in tasks)


def test_a_pickle_loads_the_same_model_from_another_folder(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny["bert"].parent)
    embedder = Embedder(tiny["bert"].name, max_length=9, pooling="cls", quantize="int8")
    classifier, generator = Classifier(model=tiny["bert"].name), Generator(tiny["llama"].name)
    embedder.note = "kept"
    monkeypatch.chdir(tmp_path)
    stored = pickle.dumps([embedder, classifier, generator])
    twins = pickle.loads(stored)
    assert len(stored) < 2000 and twins[0].max_length == 9 and twins[0].note == "kept"
    np.testing.assert_array_equal(twins[0].embed(["a b"]), embedder.embed(["a b"]))
    assert twins[1].classify(["a b"]) == classifier.classify(["a b"])
    texts = [list(it.complete("a b", max_tokens=4, temperature=0)) for it in (twins[2], generator)]
    assert texts[0] == texts[1]
    assert copy.copy(embedder)._native is embedder._native


@pytest.mark.parametrize(
    "arguments, kind, message",
    [
        ({"model": 3}, TypeError, "a name on the hub or a path, not int"),
        ({"thread": 2}, TypeError, "no option 'thread'.*threads"),
        ({"threads": "2"}, TypeError, "threads must be an integer, not '2'"),
        ({"threads": -1}, ValueError, "threads must be from 0"),
        ({"quantize": True}, TypeError, 'quantize must be "int8" or "int4"'),
        ({"revision": 1}, TypeError, "revision must be a string"),
    ],
)
def test_a_wrong_option_is_named(arguments, kind, message, tiny):
    with pytest.raises(kind, match=message):
        Classifier(**{"model": tiny["bert"]} | arguments)
