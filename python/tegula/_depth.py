"""Estimates the depth of images."""

from typing import Unpack

import numpy as np
import numpy.typing as npt

from . import _native
from ._images import _Image, _map_images
from ._loading import _Loading, _LoadOptions, _Path
from ._task import Task


class DepthEstimator(Task):
    """Estimates the depth of each pixel from one image. The default model is Depth Anything V2 Small."""

    def __init__(
        self, model: _Path = "depth-anything/Depth-Anything-V2-Small-hf", **options: Unpack[_LoadOptions]
    ) -> None:
        self._native = _native.DepthEstimator(_Loading(model, **options))

    @property
    def is_metric(self) -> bool:
        """Whether the values are distances in metres. If not, they are on no fixed scale, and greater is nearer."""
        return self._native.is_metric()

    def estimate(self, image: _Image) -> npt.NDArray[np.float32]:
        """The depths as `[height, width]`, for the path or the contents of a JPEG, PNG or WebP file."""
        return _map_images(lambda files: [self._native.estimate(files[0]).numpy()], [image])[0]

    def draw(self, image: _Image) -> bytes:
        """The depths in colour, from yellow for the nearest pixel to black for the farthest, as a PNG file."""
        return _map_images(lambda files: [self._native.draw(files[0])], [image])[0]
