"""Embeds texts and images."""

import os
import warnings
from collections.abc import Iterable
from typing import Literal, Unpack

import numpy as np
import numpy.typing as npt

from . import _native
from ._images import _Image, _map_images
from ._loading import _Loading, _LoadOptions, _Path
from ._task import Task, listed, warn_of_cuts

_IMAGE_ENDINGS = (".jpg", ".jpeg", ".png", ".webp")


class Embedder(Task):
    """Turns texts or images into vectors that lie close together if they mean much the same.

    The length, the pooling and the normalisation are those of the model's sentence-transformers files. The default
    model is all-MiniLM-L6-v2, which takes texts.
    """

    def __init__(
        self,
        model: _Path | None = None,
        *,
        max_length: int | None = None,
        pooling: Literal["mean", "cls", "max", "last"] | None = None,
        **options: Unpack[_LoadOptions],
    ) -> None:
        if model is None:
            # The second is an ONNX export of the first, and only safetensors can be quantized.
            model = "sentence-transformers/all-MiniLM-L6-v2" if options.get("quantize") else "Xenova/all-MiniLM-L6-v2"
        self._native = _native.Embedder(_Loading(model, **options), max_length, pooling)

    @property
    def max_length(self) -> int:
        """The maximum number of tokens in a text. A longer text is truncated, with a warning."""
        return self._native.max_length()

    @property
    def takes_texts(self) -> bool:
        """Whether the model embeds texts."""
        return self._native.takes_texts()

    @property
    def takes_images(self) -> bool:
        """Whether the model embeds images."""
        return self._native.takes_images()

    def embed(
        self,
        texts: Iterable[str | _Image],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        normalize: bool | None = None,
    ) -> npt.NDArray[np.float32]:
        """One row for each text or image, in order.

        An image is a `pathlib.Path` or the `bytes` of a JPEG, PNG or WebP file. A `str` is a text, unless the model
        takes only images: then it is a path. `prompt`, or the model's own prompt called `prompt_name`, goes before each
        text. `normalize` scales each row to a length of 1, or leaves out the step with which the model would do so.
        """
        if prompt is not None and prompt_name is not None:
            raise ValueError("give either prompt or prompt_name, not both")
        items, takes_texts = listed(texts), self.takes_texts
        words = {index: item for index, item in enumerate(items) if takes_texts and isinstance(item, str)}
        images = [index for index in range(len(items)) if index not in words]
        if images and not self.takes_images:
            raise TypeError(f"input {images[0]} is a {type(items[images[0]]).__name__}, and the model embeds texts")
        if self.takes_images:
            _warn_of_file_names(words.values())
        vectors, cut = self._native.embed(list(words.values()), prompt, prompt_name, normalize)
        warn_of_cuts(len(cut))
        if not images:
            return vectors.numpy()
        rows = np.empty((len(items), vectors.shape[1]), np.float32)
        rows[list(words)] = vectors.numpy()
        rows[images] = _map_images(lambda files: self._native.embed_images(files, normalize).numpy(), items, images)
        return rows


def _warn_of_file_names(texts: Iterable[str]) -> None:
    name = next((text for text in texts if text.lower().endswith(_IMAGE_ENDINGS) and os.path.isfile(text)), None)
    if name:
        warnings.warn(f"{name!r} is taken as a text; for the image, give a pathlib.Path", stacklevel=3)
