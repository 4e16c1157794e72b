"""The arguments of a chat, checked and reduced to the plain values that a template can read."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


class Conversation:
    def __init__(
        self, messages: object, tools: object, documents: object, variables: object, continues: object
    ) -> None:
        if not isinstance(variables, Mapping | None):
            raise TypeError(f"chat_template_kwargs must be a dict, not {type(variables).__name__}")
        if not isinstance(continues, bool):
            raise TypeError(f"continue_final_message must be True or False, not {continues!r}")
        self.messages = _dicts(
            [{"role": "user", "content": messages}] if isinstance(messages, str) else messages, "messages"
        )
        lists = {name: _dicts(it, name) for name, it in [("tools", tools), ("documents", documents)] if it is not None}
        named = plain(variables or {}, "chat_template_kwargs") | lists
        self.variables = [(str(name), value) for name, value in named.items()]
        self.continues = continues


def _dicts(items: object, name: str) -> list[dict[Any, Any]]:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping):
        raise TypeError(f"{name} must be a list of dicts, not {type(items).__name__}")
    dicts = [plain(item, f"{name}[{index}]") for index, item in enumerate(items)]
    for index, item in enumerate(dicts):
        if not isinstance(item, dict):
            raise TypeError(f"{name}[{index}] must be a dict, not {type(item).__name__}")
    return dicts


def plain(value: Any, place: str) -> Any:
    """As in `transformers`, dataclasses and Pydantic models count as dicts."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        value.encode()  # Raises for a lone surrogate.
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        items = [plain(item, f"{place}[{index}]") for index, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif callable(getattr(value, "model_dump", None)):
        value = value.model_dump()
    if not isinstance(value, Mapping):
        raise TypeError(f"{place} is of type {type(value).__name__}, which JSON cannot hold")
    return {plain(key, place): plain(item, f"{place}[{key!r}]") for key, item in value.items()}
