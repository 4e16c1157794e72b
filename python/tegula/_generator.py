"""`tegula.models.Generator`."""

from collections.abc import Mapping, Sequence
from typing import TypedDict, Unpack

from . import _native
from ._loading import _Loading, _LoadOptions, _Path
from ._native import Generation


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
