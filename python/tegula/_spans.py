"""The tasks that find spans of a text: tagging and answering."""

from collections.abc import Iterable
from typing import NamedTuple, Unpack

from . import _native
from ._loading import _Loading, _LoadOptions, _Path
from ._task import Task, listed


class Entity(NamedTuple):
    """Whole words with one label. They are `[start:end]` of their text."""

    label: str
    score: float
    text: str
    start: int
    end: int


class Tagger(Task):
    """Finds entities in texts, such as people, places and organisations."""

    def __init__(self, model: _Path = "dslim/bert-base-NER", **options: Unpack[_LoadOptions]) -> None:
        self._native = _native.Tagger(_Loading(model, **options))

    def tag(self, texts: Iterable[str]) -> list[list[Entity]]:
        """The entities of each text, in order. A text may have any length."""
        return [[Entity(*entity) for entity in entities] for entities in self._native.tag(listed(texts))]


class Answer(NamedTuple):
    """Whole words that answer a question. They are `[start:end]` of the context."""

    text: str
    score: float
    start: int
    end: int


class Answerer(Task):
    """Finds the answer to a question in a text."""

    def __init__(
        self, model: _Path = "distilbert/distilbert-base-cased-distilled-squad", **options: Unpack[_LoadOptions]
    ) -> None:
        self._native = _native.Answerer(_Loading(model, **options))

    def answer(self, question: str, context: str, *, allow_no_answer: bool = False) -> Answer:
        """The best span of the context, which may have any length.

        With `allow_no_answer`, the answer is empty if the model finds it more likely that there is none. That takes a
        model that was trained to say so, as on SQuAD 2.
        """
        return Answer(*self._native.answer(question, context, allow_no_answer))
