import pickle

import pytest
from detectors import striped_png, write_detector

import tegula
from tegula.models import Classifier, Detector


@pytest.fixture
def detector(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_detector(tmp_path / "facebook/detr-resnet-50")
    (tmp_path / "wide.png").write_bytes(striped_png(600, 40))
    return Detector(offline=True)


def test_objects_come_best_first_in_the_images_pixels(detector):
    wide, same, tall = detector.detect(iter(["wide.png", striped_png(600, 40), striped_png(40, 600)]), threshold=0)
    assert wide == same and len(wide) == 6 and not detector.needs_labels
    assert [it.score for it in wide] == sorted((it.score for it in wide), reverse=True)
    assert wide[0].box.ymax < 80 < wide[0].box.xmax and tall[0].box.xmax < 80 < tall[0].box.ymax
    assert detector.detect(["wide.png"], threshold=wide[2].score) == [wide[:2]]
    assert pickle.loads(pickle.dumps(detector)).detect(["wide.png"], threshold=0) == [wide]


def test_labels_choose_among_the_objects(detector):
    [objects] = detector.detect(["wide.png"], threshold=0)
    for label in ["cat", "dog", "roof"]:
        assert detector.detect(["wide.png"], threshold=0, labels=[label]) == [
            [it for it in objects if it.label == label]
        ]
    with pytest.raises(ValueError, match='^the model has no label "tile"'):
        detector.detect(["wide.png"], labels=["tile"])
    with pytest.raises(TypeError, match="list"):
        detector.detect(["wide.png"], labels="cat")


def test_objects_are_drawn(detector):
    [objects] = detector.detect(["wide.png"], threshold=0)
    drawn = detector.draw("wide.png", objects)
    assert drawn.startswith(b"\x89PNG") and drawn != detector.draw("wide.png", [])
    assert detector.draw(drawn, objects, "jpeg").startswith(b"\xff\xd8")


def test_a_bad_image_among_many_is_named(detector, tiny, tmp_path):
    (tmp_path / "cut.png").write_bytes(striped_png(600, 40)[:60])
    with open("huge.png", "wb") as file:
        file.truncate(2**30 + 1)
    for run in [detector.detect, Classifier(tiny["vit"]).classify]:
        good = [striped_png(4, 4)] * 9
        for bad, message in [
            ("cut.png", "cut.png: .*damaged"),
            ("huge.png", "huge.png: .*1 GiB"),
            (b"", "input 9: .*empty"),
        ]:
            with pytest.raises(tegula.Error, match=f"^{message}"):
                run([*good, bad])
        with pytest.raises(FileNotFoundError, match="absent"):
            run([*good, "absent.png"])
