"""`tegula.models.Generator`."""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from . import _native
from ._conversation import Conversation
from ._loading import _Loading, _LoadOptions, _Path
from ._native import Generation


class _Sampling(TypedDict, total=False):
    max_tokens: int | None
    stop: str | Sequence[str] | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None


@dataclasses.dataclass
class _Options:
    """A `_Sampling` that has been checked."""

    stop: list[str]
    max_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None


def _checked(sampling: _Sampling) -> _Options:
    given: dict[str, Any] = {name: value for name, value in sampling.items() if value is not None}
    if unknown := sorted(sampling.keys() - _Sampling.__annotations__.keys()):
        raise TypeError(
            f"there is no option {unknown[0]!r}; those of generating are {', '.join(_Sampling.__annotations__)}"
        )
    stop = given.pop("stop", [])
    stop = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
    if not all(isinstance(text, str) for text in stop):
        raise TypeError(f"stop must be a string or a list of strings, not {sampling['stop']!r}")
    for name, value in given.items():
        is_count = name not in ("temperature", "top_p")
        if not isinstance(value, numbers.Integral if is_count else numbers.Real):
            raise TypeError(f"{name} must be {'an integer' if is_count else 'a number'}, not {value!r}")
        if is_count and not 0 <= int(given[name]) < 2**64:
            raise ValueError(f"{name} must be from 0 to 2**64 - 1, not {value}")
    return _Options(stop, **given)


class Generator:
    """A language model that answers a chat or continues a text. Any number of threads may use it at once.

    Its methods take `max_tokens`, `stop` (strings that end the text), `temperature` (0 is greedy), `top_k`, `top_p` and
    `seed`. What is not given comes from the model's `generation_config.json`.
    """

    def __init__(self, model: _Path = "HuggingFaceTB/SmolLM2-135M-Instruct", **options: Unpack[_LoadOptions]) -> None:
        self._native = _native.Generator(_Loading(model, **options))

    @property
    def context_length(self) -> int:
        """The maximum number of tokens in a prompt and its continuation together."""
        return self._native.context_length()

    def chat(
        self,
        messages: str | Iterable[Mapping[str, Any]],
        *,
        tools: Iterable[Mapping[str, Any]] | None = None,
        documents: Iterable[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        continue_final_message: bool = False,
        **sampling: Unpack[_Sampling],
    ) -> Generation:
        """Answers a user's message, or a conversation of `{"role": ..., "content": ...}`.

        The chat template gets every field of a message, such as `name`, `tool_calls` and `reasoning_content`. It also
        gets `tools`, which are JSON schemas, `documents`, and the variables in `chat_template_kwargs`. With
        `continue_final_message`, the model goes on with the last message, and does not start a new one.
        """
        conversation = Conversation(messages, tools, documents, chat_template_kwargs, continue_final_message)
        return self._native.reply(conversation, _checked(sampling))

    def render(
        self,
        messages: str | Iterable[Mapping[str, Any]],
        *,
        tools: Iterable[Mapping[str, Any]] | None = None,
        documents: Iterable[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        continue_final_message: bool = False,
    ) -> str:
        """The prompt that `chat` gives to the model for the same arguments."""
        return self._native.render(
            Conversation(messages, tools, documents, chat_template_kwargs, continue_final_message)
        )

    def complete(self, text: str, **sampling: Unpack[_Sampling]) -> Generation:
        """Continues a text, without the chat template."""
        if not isinstance(text, str):
            raise TypeError(f"the text must be a string, not {type(text).__name__}")
        return self._native.complete(text, _checked(sampling))
