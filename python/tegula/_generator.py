"""`tegula.models.Generator`."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack, overload

from . import _native
from ._conversation import Conversation
from ._generation_options import ChatOptions, Options, Sampling, token_id
from ._loading import _GeneratorOptions, _Loading, _Path
from ._native import Generation
from ._task import Task

_Messages = str | Iterable[Mapping[str, Any]]


class Generator(Task):
    """A language model that answers a chat or continues a text, or an encoder-decoder model such as T5 or BART.

    Any number of threads may use it at once.

    `chat` and `complete` take these options. What is not given comes from the model's `generation_config.json`.

    - Ending: `max_tokens`, `stop` (strings that end the text), `ignore_eos`.
    - Sampling: `temperature` (0 is greedy), `top_k`, `top_p`, `min_p`, `seed`.
    - `beams`: searches with that many, and gives the best text at the end.
    - Logits: `frequency_penalty`, `presence_penalty`, `repetition_penalty`, `logit_bias` (from token ids to numbers).
    - `logprobs`: fills the result's `logprobs`, with this many of the likeliest tokens at each position.
    - `json_schema`, a dict or a Pydantic class, or OpenAI's `response_format`: allows only JSON that fits it.
    - `n`: returns a list of that many answers, each with random numbers of its own.
    """

    def __init__(
        self, model: _Path = "HuggingFaceTB/SmolLM2-135M-Instruct", **options: Unpack[_GeneratorOptions]
    ) -> None:
        self._native = _native.Generator(_Loading(model, **options))

    @property
    def context_length(self) -> int:
        """The maximum number of tokens in a prompt and its continuation together."""
        return self._native.context_length()

    @overload
    def chat(self, messages: _Messages, *, n: None = None, **options: Unpack[ChatOptions]) -> Generation: ...
    @overload
    def chat(self, messages: _Messages, *, n: int, **options: Unpack[ChatOptions]) -> list[Generation]: ...
    def chat(
        self, messages: _Messages, *, n: int | None = None, **options: Unpack[ChatOptions]
    ) -> Generation | list[Generation]:
        """Answers a user's message, or a conversation of `{"role": ..., "content": ...}`.

        The chat template gets every field of a message, such as `name`, `tool_calls` and `reasoning_content`. It also
        gets `tools`, which are JSON schemas, `documents`, and the variables in `chat_template_kwargs`. With
        `continue_final_message`, the model goes on with the last message, and does not start a new one.

        `tool_choice` moves the model's calls from the text to the result's `tool_calls`. It is "auto", "none",
        "required" or `{"type": "function", "function": {"name": ...}}`. `parallel_tool_calls=False` allows one call.
        """
        checked = Options(options, ChatOptions)
        parts = options.get("tools"), options.get("documents"), options.get("chat_template_kwargs")
        conversation = Conversation(messages, *parts, options.get("continue_final_message", False))
        return checked.start(lambda: self._native.reply(conversation, checked), n)

    def render(
        self,
        messages: _Messages,
        *,
        tools: Iterable[Mapping[str, Any]] | None = None,
        documents: Iterable[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        continue_final_message: bool = False,
    ) -> str:
        """The prompt that `chat` gives to the model for the same arguments, and no `tool_choice`."""
        return self._native.render(
            Conversation(messages, tools, documents, chat_template_kwargs, continue_final_message)
        )

    @overload
    def complete(self, text: str | Iterable[int], *, n: None = None, **options: Unpack[Sampling]) -> Generation: ...
    @overload
    def complete(self, text: str | Iterable[int], *, n: int, **options: Unpack[Sampling]) -> list[Generation]: ...
    def complete(
        self, text: str | Iterable[int], *, n: int | None = None, **options: Unpack[Sampling]
    ) -> Generation | list[Generation]:
        """Continues a text, or a list of token ids, without the chat template."""
        checked = Options(options, Sampling)
        tokens = self.tokenize(text) if isinstance(text, str) else _token_ids(text)
        return checked.start(lambda: self._native.complete_tokens(tokens, checked), n)

    def tokenize(self, text: str) -> list[int]:
        """The token ids of a text, as `complete` gives them to the model."""
        return self._native.tokenize(text)


def _token_ids(tokens: object) -> list[int]:
    if not isinstance(tokens, Iterable) or isinstance(tokens, bytes):
        raise TypeError(f"the text must be a string or a list of token ids, not {type(tokens).__name__}")
    return [token_id(token, "the text") for token in tokens]
