import dataclasses
import datetime
import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

import tegula
from tegula.models import Generator


def test_generation_streams_and_outlives_its_generator(tiny):
    chat = Generator(tiny["llama"]).chat("a b", max_tokens=5, temperature=0)
    assert (chat.token_ids, chat.finish) == ([], None)
    assert "".join(chat) and (len(chat.token_ids), chat.finish) == (5, "max_tokens")
    generator = Generator(tiny["llama"])
    list(plain := generator.complete("a b z", max_tokens=5, temperature=0))
    assert plain.token_ids == chat.token_ids
    sampled = ["".join(generator.complete("a", max_tokens=8, temperature=2, seed=seed)) for seed in [1, 1, 2]]
    assert sampled[0] == sampled[1] != sampled[2]


def test_stop_top_k_and_the_length_of_the_prompt(tiny):
    generator = Generator(tiny["llama"])
    pieces = list(greedy := generator.chat("a b", max_tokens=5, temperature=0))
    words = "".join(pieces)
    assert (greedy.prompt_tokens, greedy.prompt_token_ids) == (3, [5, 6, 30])
    assert "".join(generator.chat("a b", max_tokens=5, temperature=9, top_k=1)) == words
    stop = pieces[2]
    stopped = generator.chat("a b", max_tokens=5, stop=["never", stop])
    assert ("".join(stopped), stopped.finish) == (words.partition(stop)[0], "stop")


def test_choices_usage_and_token_ids(tiny):
    generator = Generator(tiny["llama"])
    options = {"max_tokens": 6, "min_p": 0.01, "seed": 3, "ignore_eos": True}
    choices = generator.complete(np.array(generator.tokenize("a b")), n=3, **options)
    texts = ["".join(choice) for choice in choices]
    assert texts[0] == "".join(generator.complete("a b", **options)) and len(set(texts)) == 3
    assert choices[2].usage == {"prompt_tokens": 2, "completion_tokens": 6, "total_tokens": 8}
    for is_cached in [False, True]:
        list(long := generator.complete("c d " * 100, max_tokens=1))
        assert (long.cached_tokens > 100) == is_cached


@pytest.mark.parametrize("penalty", ["frequency_penalty", "presence_penalty", "repetition_penalty"])
def test_a_penalty_ends_a_repetition(tiny, penalty):
    def tokens(**options):
        list(generation := Generator(tiny["llama"]).complete("a", max_tokens=30, ignore_eos=True, **options))
        return set(generation.token_ids)

    assert len(tokens(**{penalty: 2})) > len(tokens(**{penalty: 0.01}))


def test_logprobs_grow_while_the_text_streams(tiny):
    reply = Generator(tiny["llama"]).chat("a", max_tokens=3, logprobs=2, logit_bias={"6": 100})
    seen = [reply.logprobs for _ in reply]
    assert [len(entries) for entries in seen] == [1, 2, 3]
    last = seen[-1][-1]
    assert (last["id"], last["token"], bytes(last["bytes"])) == (6, " b", b" b")
    assert last["logprob"] <= last["top_logprobs"][0]["logprob"] < 0 and len(last["top_logprobs"]) == 2


CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
CITIES = [{"city": "Oslo"}, {"city": "Rome"}]


class City:
    """What Pydantic's classes have."""

    model_json_schema = staticmethod(lambda: CITY)


@pytest.mark.parametrize(
    "options",
    [
        {"json_schema": CITY},
        {"response_format": City},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}},
    ],
)
def test_the_text_fits_a_schema(tiny, options):
    assert json.loads("".join(Generator(tiny["llama"]).chat("a", **options))) in CITIES


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "rain"}}])
def test_a_call_can_go_back_into_the_conversation(tiny, choice):
    generator = Generator(tiny["llama"])
    tools = [{"type": "function", "function": {"name": "rain", "parameters": CITY}}]
    reply = generator.chat("a", tools=tools, tool_choice=choice)
    assert ("".join(reply), reply.finish) == ("", "tool_calls")
    (call,) = reply.tool_calls
    assert call["function"]["name"] == "rain" and json.loads(call["function"]["arguments"]) in CITIES
    history = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "q"}]
    assert generator.tokenize("q")[0] in generator.chat(history, tools=tools, tool_choice="auto").prompt_token_ids


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="it needs a terminal")
def test_the_command_holds_a_chat_on_a_terminal(tiny):
    command = [sys.executable, "-m", "tegula", "generate", "--model", tiny["llama"], "--max-tokens=2", "--json"]
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"a b\n\nc\n\x04")
    first, second = map(json.loads, subprocess.check_output(command, stdin=terminal, timeout=120).splitlines())
    history = Generator(tiny["llama"]).tokenize(f"a b {first['text']} c z")
    assert (first["prompt_tokens"], second["prompt_tokens"]) == (3, len(history))
    assert subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 2
    os.close(keyboard)
    os.close(terminal)


@pytest.fixture
def with_template(tiny, tmp_path):
    def load(template):
        shutil.copytree(tiny["llama"], tmp_path, dirs_exist_ok=True)
        (tmp_path / "chat_template.jinja").write_text(template)
        return Generator(tmp_path)

    return load


def test_a_template_gets_every_field_and_variable(with_template):
    @dataclasses.dataclass
    class Call:
        name: str
        arguments: dict

    arguments = {"z": (1, np.float32(0.5)), 2: [True, None, float("inf"), 2**70]}
    message = {"role": "assistant", "content": None, "tool_calls": [Call("f", arguments)]}
    generator = with_template("{{ messages }} {{ tools }} {{ documents }} {{ think }}")
    assert generator.render([message], tools=[{"b": 1, "a": 2}], chat_template_kwargs={"think": False}) == (
        "[{'role': 'assistant', 'tool_calls': [{'name': 'f', 'arguments': "
        f"{{'z': (1, 0.5), 2: [True, None, inf, {2**70}]}}}}]}}] [{{'b': 1, 'a': 2}}] None False"
    )


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="TZ is for Unix")
@pytest.mark.parametrize("hours", [-11, 13])
def test_a_template_gets_the_local_time(with_template, tmp_path, hours):
    with_template("{{ strftime_now('%Y-%m-%d %H:%M:%S') }}")
    code = "import sys, tegula; print(tegula.models.Generator(sys.argv[1]).render('a'))"
    zone = datetime.timezone(datetime.timedelta(hours=hours))
    before = datetime.datetime.now(zone).replace(microsecond=0)
    said = subprocess.check_output([sys.executable, "-c", code, tmp_path], env=os.environ | {"TZ": f"ZONE{-hours:+}"})
    assert before <= datetime.datetime.fromisoformat(said.decode().strip()).replace(tzinfo=zone) <= before.now(zone)


@pytest.mark.parametrize(
    ("messages", "options", "message"),
    [
        (5, {}, "messages must be a list of dicts, not int"),
        ({"role": "user"}, {}, "messages must be a list of dicts, not dict"),
        ([("user", "a")], {}, r"messages\[0\] must be a dict, not tuple"),
        ([{"content": "a"}], {}, "message 0 needs a role"),
        ([{"role": "user", "content": b"a"}], {}, r"messages\[0\]\['content'\] is of type bytes"),
        ([], {}, "no messages"),
        ("a", {"tools": [print]}, r"tools\[0\] is of type"),
        ("a", {"max_new_tokens": 3}, "no option 'max_new_tokens'"),
        ("a", {"max_tokens": -1}, "max_tokens must be from 0"),
        ("a", {"top_k": 1.5}, "top_k must be an integer"),
        ("a", {"temperature": "hot"}, "temperature must be a number"),
        ("a", {"stop": [1]}, "stop must be a string"),
        ("a", {"n": 0}, "n must be at least 1"),
        ("a", {"ignore_eos": 1}, "ignore_eos must be True or False"),
        ("a", {"logit_bias": {"a": 1}}, "a token id in logit_bias must be an integer"),
        ("a", {"tool_choice": "any"}, "tool_choice must be"),
        ("a", {"response_format": {"type": "json_schema"}}, "response_format must be"),
        ("a", {"json_schema": {"uniqueItems": True}}, "uniqueItems"),
    ],
)
def test_a_wrong_argument_is_named(tiny, messages, options, message):
    with pytest.raises((TypeError, ValueError, tegula.Error), match=message):
        Generator(tiny["llama"]).chat(messages, **options)
