"""Chat and legacy completions, through the `openai` package."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
import tiny
from harness import Server, command, verb

# The package calls the legacy route deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

HELLO = [{"role": "user", "content": "Hello"}]
HELLO_PROMPT = "user: Hello\nassistant:"
# With this bias the models say only lower-case letters, so that each token is a piece of text.
LETTERS = {str(token): 100 for token in range(ord("a"), ord("z") + 1)}
PLACE = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Lima"]}, "days": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": PLACE}} for name in ("weather", "tides")]


@pytest.fixture
def chat(client):
    defaults = {"model": "chat", "messages": HELLO, "max_completion_tokens": 12}
    return lambda **options: client.chat.completions.create(**defaults | options)


@pytest.fixture
def complete(client):
    return lambda **options: client.completions.create(**{"model": "chat", "prompt": "Hello"} | options)


def content(completion):
    return completion.choices[0].message.content


def test_models_are_listed_with_their_tasks(client):
    tasks = {model.id: model.task for model in client.models.list()}
    assert tasks.items() >= {"base": "generate", "embed": "embed", "rerank": "rerank", "vision": "classify"}.items()
    assert (tasks["classify"], tasks["product"]) == ("classify", "tensors")
    assert client.models.retrieve("base").max_model_len == 64
    with pytest.raises(openai.NotFoundError) as refusal:
        client.models.retrieve("owner/absent")
    assert refusal.value.code == "model_not_found"


def test_the_task_follows_from_more_than_the_class(serve, tmp_path):
    pooled = tiny.encoder(tmp_path / "pooled", architectures=["BertForCausalLM"])
    (pooled / "modules.json").write_text('[{"path": "", "type": "sentence_transformers.models.Transformer"}]')
    nameless = tiny.network(tmp_path / "nameless", "vit", architectures=None)
    tiny.write_json(nameless / "preprocessor_config.json", image_processor_type="ViTImageProcessor", size=32)
    with serve([], pooled, nameless) as server:
        assert [model["task"] for model in server.ask("/v1/models").json["data"]] == ["embed", "classify"]
    chooser = tiny.encoder(tmp_path / "chooser", architectures=["BertForMultipleChoice"])
    assert "BertForMultipleChoice" in command("serve", chooser, "--port=0").stderr


@pytest.mark.parametrize(
    "flags, options",
    [
        ([], {}),
        (["--temperature=1.5", "--seed=7", "--top-p=0.9"], {"temperature": 1.5, "seed": 7, "top_p": 0.9}),
        (["--top-k=3", "--seed=1"], {"top_k": 3, "seed": 1}),
    ],
)
def test_chat_gives_what_the_command_gives(chat, models, flags, options):
    expected = verb("generate", "Hello", "--model", models["chat"], "--max-tokens=12", *flags)
    answer = chat(extra_body=options | {"return_token_ids": True})
    assert (content(answer), answer.choices[0].token_ids) == (expected["text"], expected["token_ids"])
    assert answer.usage.prompt_tokens == expected["prompt_tokens"]
    assert answer.usage.total_tokens - answer.usage.prompt_tokens == len(expected["token_ids"])
    assert (answer.object, answer.model, answer.choices[0].message.role) == ("chat.completion", "chat", "assistant")


def test_a_stream_adds_up_to_the_whole_answer(chat):
    options = {"n": 3, "temperature": 1, "seed": 5, "logprobs": True, "top_logprobs": 2}
    whole = chat(**options)
    *chunks, last = chat(**options, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert whole.usage.prompt_tokens == len(HELLO_PROMPT)
    assert {(chunk.id, chunk.object, chunk.usage) for chunk in chunks} == {(last.id, "chat.completion.chunk", None)}
    assert len({choice.message.content for choice in whole.choices}) == 3
    for index, choice in enumerate(whole.choices):
        parts = [part for chunk in chunks for part in chunk.choices if part.index == index]
        assert "".join(part.delta.content or "" for part in parts) == choice.message.content
        assert [entry for part in parts for entry in part.logprobs.content] == choice.logprobs.content
        assert [part.delta.role for part in parts] == ["assistant"] + [None] * (len(parts) - 1)
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [choice.finish_reason]


def test_a_stream_ends_with_done(server):
    reply = server.ask("/v1/completions", {"model": "chat", "prompt": "a", "stream": True})
    assert reply.headers["Content-Type"] == "text/event-stream"
    assert reply.body.endswith(b"}\n\ndata: [DONE]\n\n") and b"usage" not in reply.body


def test_requests_give_the_same_together_as_alone(complete):
    def text(seed):
        return complete(prompt="Hello " * (seed + 1), temperature=1, seed=seed, max_tokens=24).choices[0].text

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(text, range(16))) == [text(seed) for seed in range(16)]


def test_a_shared_prefix_is_reported_as_cached(complete):
    prompt = "A long preamble. " * 20
    complete(prompt=prompt + "One")
    assert 0 < complete(prompt=prompt + "Two").usage.prompt_tokens_details.cached_tokens <= len(prompt)


def test_how_a_text_ends(chat):
    letters = content(chat(logit_bias=LETTERS, temperature=1, seed=0))
    for stop in (letters[5:8], ["", "none of it", letters[5:8]]):
        [choice] = chat(logit_bias=LETTERS, temperature=1, seed=0, stop=stop).choices
        assert (choice.message.content, choice.finish_reason) == (letters.split(letters[5:8])[0], "stop")
    for ignore_eos, expected in [(False, (1, "stop")), (True, (12, "length"))]:
        answer = chat(logit_bias={str(tiny.END_OF_TEXT): 100}, extra_body={"ignore_eos": ignore_eos})
        assert (answer.usage.completion_tokens, answer.choices[0].finish_reason) == expected
    assert len(content(chat(logit_bias=LETTERS, max_completion_tokens=None, max_tokens=3))) == 3


def test_a_text_ends_where_the_context_does(complete):
    answer = complete(model="base", prompt="a" * 60, max_tokens=64, logit_bias=LETTERS)
    assert (answer.usage.total_tokens, answer.choices[0].finish_reason) == (64, "length")


@pytest.mark.parametrize("penalty", [{"frequency_penalty": 2}, {"presence_penalty": 2}, {"repetition_penalty": 2}])
def test_penalties_give_more_kinds_of_token(chat, penalty):
    plain, penalized = (content(chat(logit_bias=LETTERS, extra_body=extra)) for extra in ({}, penalty))
    assert len(set(penalized)) > len(set(plain))


def test_min_p_of_one_is_greedy(chat):
    assert content(chat(temperature=2, seed=3, extra_body={"min_p": 1})) == content(chat(temperature=0))


def test_both_routes_give_the_same_logprobs(chat, complete):
    entries = chat(logprobs=True, top_logprobs=3, logit_bias=LETTERS).choices[0].logprobs.content
    legacy = complete(prompt=HELLO_PROMPT, logprobs=3, logit_bias=LETTERS, max_tokens=12).choices[0].logprobs
    assert (legacy.tokens, legacy.token_logprobs) == ([it.token for it in entries], [it.logprob for it in entries])
    assert legacy.text_offset == list(range(12))
    for entry, likeliest in zip(entries, legacy.top_logprobs, strict=True):
        top = [it.logprob for it in entry.top_logprobs]
        assert len(top) == 3 and top == sorted(top, reverse=True) and 0 < sum(map(math.exp, top)) <= 1
        assert (likeliest[entry.top_logprobs[0].token], likeliest[entry.token]) == (top[0], entry.logprob)
    chunks = complete(logprobs=0, logit_bias=LETTERS, stream=True)
    assert [offset for chunk in chunks for offset in chunk.choices[0].logprobs.text_offset] == list(range(16))


def test_prompts_may_be_lists_and_token_ids(complete):
    def texts(prompt, **options):
        answer = complete(prompt=prompt, temperature=1, seed=2, **options)
        assert [choice.index for choice in answer.choices] == list(range(len(answer.choices)))
        return [choice.text for choice in answer.choices], answer.usage.prompt_tokens

    assert texts(list(b"One")) == texts("One")
    expected = texts("One", n=2)[0] + texts("Three", n=2)[0], 8
    assert texts(["One", "Three"], n=2) == texts([list(b"One"), list(b"Three")], n=2) == expected


def test_what_the_template_is_given(chat, complete):
    def assert_prompt(prompt, **options):
        answer, expected = chat(**options), complete(prompt=prompt, max_tokens=12)
        assert (content(answer), answer.usage.prompt_tokens) == (expected.choices[0].text, len(prompt))

    parts = [{"type": "text", "text": text} for text in ("One", "Two")]
    messages = [{"role": "developer", "content": "Be brief"}, {"role": "user", "content": parts}]
    assert_prompt("system: Be brief\nuser: One\nTwo\nassistant:", messages=messages)
    assert_prompt("Hi! " + HELLO_PROMPT, extra_body={"chat_template_kwargs": {"preamble": "Hi! "}})
    begun = [*HELLO, {"role": "assistant", "content": "Well"}]
    assert_prompt(HELLO_PROMPT + " Well", messages=begun, extra_body={"continue_final_message": True})


def test_output_keeps_to_a_schema(client, chat):
    class Trip(pydantic.BaseModel):
        to: Literal["Oslo", "Lima"]
        by_air: bool

    options = {"temperature": 1, "seed": 0, "n": 4, "max_completion_tokens": 200}
    answer = client.chat.completions.parse(model="chat", messages=HELLO, response_format=Trip, **options)
    for choice in answer.choices:
        assert isinstance(choice.message.parsed, Trip) and list(json.loads(choice.message.content)) == ["to", "by_air"]
    assert json.loads(content(chat(response_format={"type": "json_object"}, logit_bias={str(ord("}")): 100}))) == {}


def test_a_tool_is_called_and_its_result_goes_back(client, chat):
    options = {"tools": TOOLS, "max_completion_tokens": 200, "parallel_tool_calls": False}
    named = {"type": "function", "function": {"name": "tides"}}
    [choice] = chat(tool_choice=named, **options).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content, call.function.name) == ("tool_calls", None, "tides")
    jsonschema.validate(json.loads(call.function.arguments), PLACE)

    with client.chat.completions.stream(model="chat", messages=HELLO, tool_choice=named, **options) as stream:
        [streamed] = stream.get_final_completion().choices[0].message.tool_calls
    assert (streamed.function.name, streamed.function.arguments) == ("tides", call.function.arguments)
    assert chat(tool_choice="required", **options).choices[0].finish_reason == "tool_calls"

    def prompt_tokens(result, **options):
        history = [*HELLO, choice.message, {"role": "tool", "tool_call_id": call.id, "content": result}]
        answer = chat(messages=history, **options)
        assert answer.choices[0].message.tool_calls is None
        return answer.usage.prompt_tokens

    assert prompt_tokens("low tide") == prompt_tokens("low") + 5
    assert prompt_tokens("low", tools=TOOLS) > prompt_tokens("low", tools=TOOLS, tool_choice="none")


def test_harmless_parameters_are_accepted(chat):
    harmless = {"user": "u", "metadata": {"a": "b"}, "store": False, "modalities": ["text"], "frequency_penalty": 0}
    neutral = {"audio": None, "stop": None, "best_of": 1, "echo": False, "length_penalty": 1.0, "tools": []}
    assert content(chat(**harmless, extra_body=neutral)) == content(chat())


@pytest.mark.parametrize(
    "options, parameter",
    [
        ({"reasoning_effort": "high"}, "reasoning_effort"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"best_of": 3}, "best_of"),
        ({"min_tokens": 3}, "min_tokens"),
        ({"chat_template": "{{ 1 }}"}, "chat_template"),
        ({"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs.messages"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"seed": 0.5}, "seed"),
        ({"logit_bias": {"a": 1}}, "logit_bias"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"response_format": {"type": "xml"}}, "response_format.type"),
        ({"tools": [{"type": "custom"}]}, "tools[0].type"),
        ({"tool_choice": "always"}, "tool_choice"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "wizard", "content": ""}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content[0].type"),
        ({"model": "embed"}, "model"),
        ({"model": "base"}, "model"),
        ({"model": None}, "model"),
    ],
)
def test_chat_refuses_by_name(chat, options, parameter):
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(extra_body=options)
    assert (refusal.value.param, refusal.value.type) == (parameter, "invalid_request_error")
    assert parameter in refusal.value.body["message"]


@pytest.mark.parametrize(
    "options, named",
    [
        ({"echo": True}, "echo"),
        ({"suffix": "end"}, "suffix"),
        ({"prompt": ["fine", ""]}, "prompt"),
        ({"prompt": [-1]}, "prompt"),
        ({"prompt": [1, 99_999]}, "99999"),
        ({"logit_bias": {"99999": 1}}, "99999"),
        ({"response_format": {"type": "json_object", "schema": {"uniqueItems": True}}}, "uniqueItems"),
    ],
)
def test_a_bad_stream_is_refused_before_it_begins(complete, options, named):
    with pytest.raises(openai.BadRequestError, match=named):
        complete(stream=True, extra_body=options)


@pytest.mark.parametrize("beams", [1, 3])
def test_an_encoder_decoder_answers_both_routes(tmp_path, beams):
    model = tiny.encoder_decoder(tmp_path / "t5")
    others = [token for token in range(258) if not chr(token).isascii() or not chr(token).isalpha()]
    tiny.write_json(
        model / "generation_config.json", num_beams=beams, suppress_tokens=others, decoder_start_token_id=256
    )
    wanted = verb("generate", "A tile", "--model", model, "--max-tokens=8")["text"]
    with Server(model) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)
        options = {"model": str(model), "max_tokens": 8}
        answer = client.completions.create(prompt="A tile", **options)
        assert (answer.choices[0].text, answer.usage.completion_tokens) == (wanted, 8)
        chunks = client.chat.completions.create(
            messages=[{"role": "user", "content": "A tile"}], stream=True, **options
        )
        pieces = [chunk.choices[0].delta.content for chunk in chunks]
        assert "".join(filter(None, pieces)) == wanted
        assert client.models.list().data[0].encoder_decoder
