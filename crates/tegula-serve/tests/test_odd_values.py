"""Good requests with one odd value each. They get further than made-up ones, which mostly fail at their first key."""

import pytest
import tiny
from harness import data_url

ODD_VALUES = [None, True, 0, -1, 2**31, 2**64 - 1, 1e-45, 1e300, "", "\0</s>{{🙂", [], [[]], {}, {"": None}]
SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "pattern": "a+", "maxLength": 3}}, "required": ["a"]}
SAMPLING = {"temperature": 1, "top_p": 0.9, "top_k": 5, "min_p": 0.1, "seed": 1, "repetition_penalty": 1.1, "n": 1}
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": "a"}'}}
IMAGE = data_url(tiny.png(0))
# Each route has the keys that stay as they are, and those that are varied.
REQUESTS = {
    "/v1/chat/completions": (
        {"model": "chat", "max_tokens": 2},
        {
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "a"}]},
                {"role": "assistant", "tool_calls": [CALL]},
                {"role": "tool", "tool_call_id": "1", "content": "b"},
            ],
            "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}],
            "tool_choice": "required",
            "chat_template_kwargs": {"preamble": "a"},
            "continue_final_message": False,
        },
    ),
    "/v1/completions": (
        {"model": "base", "max_completion_tokens": 3},
        {
            **SAMPLING,
            "prompt": [[1, 2], "a"],
            "stop": ["ab"],
            "logprobs": 2,
            "logit_bias": {"5": 1},
            "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        },
    ),
    "/v1/embeddings": ({"model": "clip"}, {"input": ["a", IMAGE], "dimensions": 2}),
    "/v1/rerank": ({}, {"query": "a", "documents": ["a", {"text": "b"}], "top_n": 1, "return_documents": True}),
    "/v1/classifications": (
        {"model": "nli"},
        {"input": ["a"], "top": 1, "labels": ["a", "b"], "template": "{}", "multi_label": True},
    ),
    "/v1/detections": ({"model": "owl"}, {"input": [IMAGE], "threshold": 0.5, "labels": ["a"]}),
    "/v1/depths": ({}, {"input": [IMAGE], "encoding_format": "png"}),
    "/v1/tags": ({}, {"input": ["a"]}),
    "/v1/answers": ({}, {"input": [{"question": "a", "context": "b"}]}),
    "/v2/models/product/infer": (
        {},
        {
            "inputs": [
                {"name": "a", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]},
                {"name": "b", "datatype": "FP32", "shape": [2, 0], "data": []},
            ],
            "outputs": [{"name": "product", "parameters": {"binary_data": False}}],
        },
    ),
}


def variants(value):
    """Copies of a JSON value, each with one value within it replaced."""
    places = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else []
    for place, old in places:
        for new in [*ODD_VALUES, *variants(old)]:
            copy = value.copy()
            copy[place] = new
            yield copy


@pytest.mark.parametrize("path", REQUESTS)
def test_no_value_causes_a_server_error(server, path):
    fixed, varied = REQUESTS[path]
    assert server.ask(path, fixed | varied).status == 200
    replies = ((variant, server.ask(path, fixed | variant)) for variant in variants(varied))
    assert [(variant, reply.body) for variant, reply in replies if reply.status >= 500] == []
