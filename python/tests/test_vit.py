import json
import pickle
import string

import numpy as np
import pytest
from conftest import REFERENCES, write_weights
from test_models import grey_png

import tegula
from tegula.models import DepthEstimator, Embedder

RECORDS = json.loads(REFERENCES.with_name("vit.json").read_text())


@pytest.fixture
def model(tmp_path):
    def write(name):
        folder = tmp_path / name
        write_weights(folder, RECORDS[name]["shapes"])
        for file, contents in RECORDS[name]["files"].items():
            (folder / file).write_text(contents if isinstance(contents, str) else json.dumps(contents))
        return folder

    return write


@pytest.fixture
def white(tmp_path):
    (tmp_path / "white.png").write_bytes(grey_png(255))
    return tmp_path / "white.png"


def test_a_model_for_images_takes_paths_and_contents(model, white):
    embedder = Embedder(model("dinov2"))
    vectors = embedder.embed([white, str(white), grey_png(255), grey_png(0)] * 3)
    assert vectors.shape == (12, 32) and embedder.takes_images and not embedder.takes_texts
    assert (vectors[:3] == vectors[8]).all() and (vectors[3] != vectors[0]).any()
    assert embedder.embed([]).shape == (0, 32)


def test_clip_tells_images_from_texts_by_their_type(model, white):
    embedder = Embedder(model("clip"))
    mixed = embedder.embed(["a cat", white, "a tile"], normalize=True)
    np.testing.assert_array_equal(mixed[::2], embedder.embed(["a cat", "a tile"], normalize=True))
    np.testing.assert_array_equal(mixed[1:2], embedder.embed([grey_png(255)], normalize=True))
    np.testing.assert_allclose(np.linalg.norm(mixed, axis=1), 1, rtol=1e-5)
    with pytest.warns(UserWarning) as caught:
        embedder.embed([str(white)])
    assert "pathlib.Path" in str(caught[0].message)
    with pytest.raises(tegula.Error, match="input 26: only JPEG"):
        embedder.embed([*string.ascii_lowercase, b"no image"])


def test_a_prompt_goes_before_each_text(tiny):
    embedder = Embedder(tiny["bert"])
    np.testing.assert_array_equal(embedder.embed(["a", "b"], prompt="q "), embedder.embed(["q a", "q b"]))
    with pytest.raises(tegula.Error, match="no prompt named"):
        embedder.embed(["a"], prompt_name="title")
    with pytest.raises(TypeError, match="input 1 is a bytes"):
        embedder.embed(["a", grey_png(0)])


def test_depth_has_the_size_of_the_image(model, white):
    estimator = DepthEstimator(model("depth-metric"))
    depths = estimator.estimate(white)
    assert depths.shape == (1, 1) and 0 < depths[0, 0] < 20 and estimator.is_metric
    assert pickle.loads(pickle.dumps(estimator)).estimate(grey_png(255)) == depths != estimator.estimate(grey_png(0))
    assert estimator.estimate(estimator.draw(white)).shape == (1, 1)
    white.write_bytes(b"")
    with pytest.raises(tegula.Error, match=r"white\.png: the image file is empty"):
        estimator.estimate(white)
