import dataclasses
import datetime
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
    words = "".join(greedy := generator.chat("a b", max_tokens=5, temperature=0))
    assert (greedy.prompt_tokens, greedy.prompt_token_ids) == (3, [5, 6, 30])
    assert "".join(generator.chat("a b", max_tokens=5, temperature=9, top_k=1)) == words
    stop = words.split()[2]
    stopped = generator.chat("a b", max_tokens=5, stop=["never", stop])
    assert ("".join(stopped), stopped.finish) == (words.partition(stop)[0], "stop")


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
    ],
)
def test_a_wrong_argument_is_named(tiny, messages, options, message):
    with pytest.raises((TypeError, ValueError, tegula.Error), match=message):
        Generator(tiny["llama"]).chat(messages, **options)
