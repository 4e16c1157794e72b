"""Runs Hugging Face models on texts, images and sound. Each task is a class.

A model is a folder, or a name on the hub. `file` chooses its weights, such as `onnx/model_quantized.onnx`; `revision`
is a branch, a tag or a commit; `offline` reads only the cache; `quantize` loads safetensors as `int8` or `int4`.
Each class can be pickled: the pickle holds those arguments, and unpickling loads the model again.
"""

from collections.abc import Iterable
from typing import NamedTuple, Unpack

from . import _native
from ._depth import DepthEstimator
from ._detector import BoundingBox, Detection, Detector
from ._embedder import Embedder
from ._generator import Generator
from ._images import _map_images
from ._loading import _Loading, _LoadOptions, _Path
from ._native import Generation
from ._spans import Answer, Answerer, Entity, Tagger
from ._task import Task, listed, warn_of_cuts
from ._transcriber import Segment, Transcriber, Transcript, Transcription

__all__ = [
    "Answer",
    "Answerer",
    "BoundingBox",
    "Classifier",
    "DepthEstimator",
    "Detection",
    "Detector",
    "Embedder",
    "Entity",
    "Generation",
    "Generator",
    "Label",
    "Ranked",
    "Tagger",
]
__all__ += ["Segment", "Transcriber", "Transcript", "Transcription"]


class Label(NamedTuple):
    """A label and its probability, or the raw logit of a regression model or of a reranker with no activation."""

    name: str
    score: float


class Ranked(NamedTuple):
    """A document's position in its list, and its relevance. Higher is better."""

    document: int
    score: float


class Classifier(Task):
    """Scores the labels of a text or image classifier, or the relevance of a pair of texts by a reranker."""

    def __init__(self, model: _Path, **options: Unpack[_LoadOptions]) -> None:
        self._native = _native.Classifier(_Loading(model, **options))

    @property
    def takes_images(self) -> bool:
        """Whether the model classifies images, and not texts."""
        return self._native.takes_images()

    def classify(
        self,
        inputs: Iterable[_Path | bytes | tuple[str, str] | list[str]],
        *,
        labels: Iterable[str] | None = None,
        template: str | None = None,
        multi_label: bool = False,
        logits: bool = False,
    ) -> list[list[Label]]:
        """Every label for each input, the best first.

        An input is a text, a pair of texts, or the path or the contents of a JPEG, PNG or WebP file. With `logits`,
        the scores are the model's raw outputs, which stay apart where probabilities round to 0 or 1.

        CLIP, and a model for natural language inference, choose among `labels` of your own. Each takes the place of
        `{}` in `template`. With `multi_label`, each is scored by itself.
        """
        if labels is None and (template is not None or multi_label):
            raise TypeError("template and multi_label go with labels")
        items, among = listed(inputs), None if labels is None else (listed(labels), template, multi_label)
        if self.takes_images:
            answers = _map_images(lambda files: self._native.classify(files, logits, among), items)
        else:
            answers = self._native.classify(items, logits, among)
        warn_of_cuts(sum(was_cut for _, was_cut in answers))
        return [[Label(*label) for label in found] for found, _ in answers]

    def rerank(self, query: str, documents: Iterable[str]) -> list[Ranked]:
        """Scores each document against the query with a cross-encoder, and gives the most relevant first."""
        ranking = self._native.rerank(query, listed(documents))
        warn_of_cuts(sum(was_cut for *_, was_cut in ranking))
        return [Ranked(index, score) for index, score, _ in ranking]
