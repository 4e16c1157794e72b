"""Finds objects in images."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Unpack

from . import _native
from ._images import _Image, _map_images
from ._loading import _Loading, _LoadOptions, _Path
from ._task import Task, listed


class BoundingBox(NamedTuple):
    """A rectangle in the pixels of the upright image. It may reach a little past the edges."""

    xmin: float
    ymin: float
    xmax: float
    ymax: float


class Detection(NamedTuple):
    """An object in an image: what it is, how sure the model is from 0 to 1, and where it is."""

    label: str
    score: float
    box: BoundingBox


class Detector(Task):
    """Finds the objects in an image, with a box and a label for each. The default model is DETR with ResNet-50."""

    def __init__(self, model: _Path | None = None, **options: Unpack[_LoadOptions]) -> None:
        self._native = _native.Detector(_Loading("facebook/detr-resnet-50" if model is None else model, **options))

    @property
    def needs_labels(self) -> bool:
        """Whether the model has no labels of its own, and looks for those that `detect` is given."""
        return self._native.needs_labels()

    def detect(
        self, images: Iterable[_Image], *, threshold: float = 0.5, labels: Iterable[str] | None = None
    ) -> list[list[Detection]]:
        """For each image, the objects that score over `threshold`, the best first.

        An image is the path or the contents of a JPEG, PNG or WebP file. `labels` are what to look for: any words for
        a model that needs labels, and some of its own for another.
        """
        wanted = [] if labels is None else listed(labels)
        found = _map_images(lambda files: self._native.detect(files, threshold, wanted), listed(images))
        return [[Detection(label, score, BoundingBox(*box)) for label, score, box in objects] for objects in found]

    @staticmethod
    def draw(image: _Image, objects: Iterable[Detection], format: Literal["png", "jpeg"] = "png") -> bytes:
        """The image, upright, with a box and a caption for each object, as the contents of a new file."""
        return _map_images(lambda files: [_native.Detector.draw(files[0], list(objects), format)], [image])[0]
