"""The options of generating, checked and put into the form that the native module reads."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from ._conversation import plain
from ._native import Generation


class Sampling(TypedDict, total=False):
    max_tokens: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    beams: int | None
    seed: int | None
    frequency_penalty: float | None
    presence_penalty: float | None
    repetition_penalty: float | None
    logit_bias: Mapping[int, float] | Mapping[str, float] | None
    logprobs: int | None
    json_schema: Mapping[str, Any] | type | None
    response_format: Mapping[str, Any] | type | None


class ChatOptions(Sampling, total=False):
    tools: Iterable[Mapping[str, Any]] | None
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    documents: Iterable[Mapping[str, Any]] | None
    chat_template_kwargs: Mapping[str, Any] | None
    continue_final_message: bool


_COUNTS = ["max_tokens", "top_k", "beams", "seed", "logprobs"]
_NUMBERS = ["temperature", "top_p", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty"]
_FLAGS = ["ignore_eos", "parallel_tool_calls"]


class Options:
    def __init__(self, given: Mapping[str, Any], kind: type) -> None:
        if unknown := sorted(given.keys() - kind.__annotations__.keys()):
            raise TypeError(f"there is no option {unknown[0]!r}; the options are n, {', '.join(kind.__annotations__)}")
        for names, check in [(_COUNTS, _count), (_NUMBERS, _number), (_FLAGS, _flag)]:
            for name in names:
                setattr(self, name, None if given.get(name) is None else check(given[name], name))
        self.stop = _stop_strings(given.get("stop"))
        self.logit_bias = _biases(given.get("logit_bias"))
        self.json_schema = _schema(given.get("json_schema"), given.get("response_format"))
        self.tool_choice, self.tool_name = _tool_choice(given.get("tool_choice"))
        self.choice = 0

    def start(self, generation: Callable[[], Generation], n: int | None) -> Generation | list[Generation]:
        """Calls `generation`, which reads these options, once or for each of `n` choices."""
        if n is None:
            return generation()
        if _count(n, "n") == 0:
            raise ValueError("n must be at least 1")
        generations = []
        for choice in range(n):
            self.choice = choice
            generations.append(generation())
        return generations


def _count(value: object, name: str, bits: int = 64) -> int:
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not 0 <= int(value) < 2**bits:
        raise ValueError(f"{name} must be from 0 to 2**{bits} - 1, not {value}")
    return int(value)


def token_id(value: object, place: str) -> int:
    return _count(value, f"a token id in {place}", bits=32)


def _number(value: object, name: str) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def _flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value


def _stop_strings(stop: Any) -> list[str]:
    strings = [] if stop is None else list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
    if not all(isinstance(text, str) for text in strings):
        raise TypeError(f"stop must be a string or a list of strings, not {stop!r}")
    return strings


def _biases(biases: object) -> list[tuple[int, float]]:
    if not isinstance(biases, Mapping | None):
        raise TypeError(f"logit_bias must be a dict from token ids to numbers, not {type(biases).__name__}")
    # The keys are strings if they came from JSON.
    numbered = {int(key) if isinstance(key, str) and key.isdecimal() else key: it for key, it in (biases or {}).items()}
    return [(token_id(token, "logit_bias"), _number(bias, "a logit_bias")) for token, bias in numbered.items()]


def _schema(schema: Any, response_format: Any) -> Any:
    if schema is not None and response_format is not None:
        raise TypeError("give json_schema or response_format, not both")
    match response_format:
        case None | {"type": "text"}:
            pass
        case {"type": "json_object"}:
            schema = {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": Mapping() as schema}} | (type() as schema):
            pass
        case _:
            raise ValueError(
                'response_format must be {"type": "text"}, {"type": "json_object"} or '
                '{"type": "json_schema", "json_schema": {"schema": ...}}'
            )
    return plain(schema.model_json_schema() if hasattr(schema, "model_json_schema") else schema, "json_schema")


def _tool_choice(choice: object) -> tuple[str | None, str | None]:
    match choice:
        case None:
            return None, None
        case "auto" | "none" | "required":
            return str(choice), None
        case {"function": {"name": str(name)}}:
            return None, name
    raise ValueError(
        f'tool_choice must be "auto", "none", "required" or {{"type": "function", "function": {{"name": ...}}}}, '
        f"not {choice!r}"
    )
