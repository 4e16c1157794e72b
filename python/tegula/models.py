"""Hugging Face models at work: sentence embeddings, classification and text generation.

A model is a folder, or a name on the hub. `file` chooses its weights, such as `onnx/model_quantized.onnx`; `revision`
is a branch, a tag or a commit; `offline` reads only the cache; `quantize` narrows safetensors weights as they load.
"""

import dataclasses
import os
import pathlib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypedDict, TypeVar, Unpack

import numpy as np
import numpy.typing as npt

from . import _native
from ._native import Generation

__all__ = ["Classifier", "Embedder", "Generation", "Generator", "Label"]

_Path: TypeAlias = str | os.PathLike[str]
_Item = TypeVar("_Item")


class _LoadOptions(TypedDict, total=False):
    file: str | None
    revision: str | None
    offline: bool
    device: str | None
    threads: int
    quantize: Literal["int8", "int4"] | None


@dataclasses.dataclass
class _Loading:
    model: _Path
    file: str | None = None
    revision: str | None = None
    offline: bool = False
    device: str | None = None
    threads: int = 0
    quantize: str | None = None


def _listed(items: Iterable[_Item]) -> list[_Item]:
    if isinstance(items, str | bytes | os.PathLike):
        raise TypeError("give a list, even of one input")
    return list(items)


def _warn_of_cuts(count: int) -> None:
    if count:
        warnings.warn(f"{count} of the texts were cut to the model's length", stacklevel=3)


class Embedder:
    """Turns texts into vectors that lie close together if the texts mean much the same.

    The length, the pooling and the normalisation are those of the model's sentence-transformers files.
    """

    def __init__(
        self,
        model: _Path = "sentence-transformers/all-MiniLM-L6-v2",
        *,
        max_length: int | None = None,
        pooling: Literal["mean", "cls", "max", "last"] | None = None,
        **options: Unpack[_LoadOptions],
    ) -> None:
        self._native = _native.Embedder(_Loading(model, **options), max_length, pooling)

    @property
    def max_length(self) -> int:
        """The most tokens of a text that count. A longer text is cut, with a warning."""
        return self._native.max_length()

    def embed(self, texts: Iterable[str]) -> npt.NDArray[np.float32]:
        """One row for each text, in order."""
        vectors, cut = self._native.embed(_listed(texts))
        _warn_of_cuts(len(cut))
        return vectors.numpy()


class Label(NamedTuple):
    """A label and its probability, or a regression model's value."""

    name: str
    score: float


class Classifier:
    """Scores the labels of a text or image classifier, or the relevance of a pair of texts by a reranker."""

    def __init__(self, model: _Path, **options: Unpack[_LoadOptions]) -> None:
        self._native = _native.Classifier(_Loading(model, **options))

    @property
    def takes_images(self) -> bool:
        """Whether the model classifies images, and not texts."""
        return self._native.takes_images()

    def classify(self, inputs: Iterable[_Path | bytes | tuple[str, str]]) -> list[list[Label]]:
        """Every label for each input, the best first.

        An input is a text, a pair of texts, or the path or the contents of a JPEG, PNG or WebP file.
        """
        items = _listed(inputs)
        if self.takes_images:
            items = [it if isinstance(it, bytes | tuple) else pathlib.Path(it).read_bytes() for it in items]
        answers = self._native.classify(items)
        _warn_of_cuts(sum(was_cut for _, was_cut in answers))
        return [[Label(*label) for label in labels] for labels, _ in answers]


class _Sampling(TypedDict, total=False):
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    seed: int | None


class Generator:
    """A language model that answers a chat or continues a text. Any number of threads may use it at once.

    Its methods take `max_tokens`, `temperature` (0 is greedy), `top_p` and `seed`. What is not given comes from the
    model's `generation_config.json`.
    """

    def __init__(self, model: _Path = "HuggingFaceTB/SmolLM2-135M-Instruct", **options: Unpack[_LoadOptions]) -> None:
        self._native = _native.Generator(_Loading(model, **options))

    @property
    def context_length(self) -> int:
        """The most tokens that a prompt and its continuation may have together."""
        return self._native.context_length()

    def chat(self, messages: str | Sequence[Mapping[str, str]], **sampling: Unpack[_Sampling]) -> Generation:
        """Answers a user's message, or a conversation of `{"role": ..., "content": ...}`."""
        turns = [("user", messages)] if isinstance(messages, str) else [(it["role"], it["content"]) for it in messages]
        return self._start(turns, **sampling)

    def complete(self, text: str, **sampling: Unpack[_Sampling]) -> Generation:
        """Continues a text as it stands."""
        return self._start(text, **sampling)

    def _start(
        self,
        prompt: str | list[tuple[str, str]],
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Generation:
        return self._native.start(prompt, (max_tokens, temperature, top_p, seed))
