"""Transcriptions and translations, held to `tegula transcribe`."""

import json
from contextlib import ExitStack

import openai
import pytest
import sounds
from harness import command, eventually, form, verb

TRANSCRIBE = "/v1/audio/transcriptions"
SHORT = sounds.wav(3)


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """It takes two windows."""
    file = tmp_path_factory.mktemp("speech") / "talk.wav"
    file.write_bytes(sounds.wav(40))
    return file


@pytest.fixture(scope="module")
def expected(talk, models):
    [transcript] = verb("transcribe", talk, "--model", models["whisper"])
    assert len(transcript["segments"]) > 1
    return transcript


def spans(segments):
    return [(it["start"], it["end"], it["text"].strip()) for it in segments]


def test_a_file_is_transcribed(client, talk, expected):
    answer = client.audio.transcriptions.create(model="whisper", file=talk)
    assert (answer.text, answer.usage.seconds) == (expected["text"].strip(), 40)
    assert client.audio.transcriptions.create(model="whisper", file=talk, response_format="text") == answer.text + "\n"


def test_verbose_json_has_all_that_the_client_declares(client, talk, expected):
    options = {"response_format": "verbose_json", "timestamp_granularities": ["segment"], "temperature": 0}
    answer = client.audio.transcriptions.create(model="whisper", file=talk, **options).to_dict()
    openai.types.audio.TranscriptionVerbose.model_validate(answer)
    assert (answer["duration"], spans(answer["segments"])) == (40, spans(expected["segments"]))
    assert [it["id"] for it in answer["segments"]] == list(range(len(expected["segments"])))


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_subtitles(client, talk, models, kind):
    file = talk.with_suffix(f".{kind}")
    assert command("transcribe", talk, "--model", models["whisper"], "-o", file).returncode == 0
    assert client.audio.transcriptions.create(model="whisper", file=talk, response_format=kind) == file.read_text()


def test_a_stream_has_each_segment_and_then_the_whole(client, talk, expected):
    *deltas, done = client.audio.transcriptions.create(model="whisper", file=talk, stream=True)
    assert {it.type for it in deltas} == {"transcript.text.delta"} and done.type == "transcript.text.done"
    assert [(it.start, it.end, it.delta.strip()) for it in deltas] == spans(expected["segments"])
    assert "".join(it.delta for it in deltas).rstrip() == done.text == expected["text"].strip()


@pytest.mark.filterwarnings("ignore:deprecated")
def test_the_options_reach_the_model(client, talk, models):
    def heard(api, **options):
        answer = api.create(model="whisper", file=talk, response_format="verbose_json", **options)
        return answer.language, spans(answer.to_dict()["segments"]), answer.segments[0].avg_logprob

    def wanted(*flags):
        return spans(verb("transcribe", talk, "--model", models["whisper"], *flags)[0]["segments"])

    audio = client.audio
    german = heard(audio.transcriptions, language="de")
    prompted = heard(audio.transcriptions, language="de", prompt="a b")
    english = heard(audio.translations, extra_body={"language": "de"})
    assert german[:2] == ("german", wanted("--language=de"))
    assert prompted[1] == wanted("--language=de", "--prompt=a b")
    assert english[:2] == ("english", wanted("--language=de", "--translate"))
    assert len({german[2], prompted[2], english[2]}) == 3
    warm = audio.transcriptions.create(model="whisper", file=talk, response_format="verbose_json", temperature=0.9)
    assert min(it.temperature for it in warm.segments) >= 0.899


def test_silence_has_no_text(server):
    reply = server.ask(TRANSCRIBE, *form(file=sounds.flac(60, is_silent=True), language="", stream="False"))
    assert reply.json == {"text": "", "usage": {"type": "duration", "seconds": 60}}


@pytest.mark.parametrize(
    "fields, parameter, named",
    [
        ({"file": None}, "file", "required"),
        ({"file": b""}, "file", "empty"),
        ({"file": b"not a sound" * 9, "stream": "true"}, "file", "file: "),
        ({"file": [SHORT, SHORT]}, "file", "only one"),
        ({"model": "chat"}, "model", "transcribe"),
        ({"language": "xx"}, None, "language"),
        ({"language": ["en", "de"]}, "language", "string"),
        ({"temperature": "1.5"}, "temperature", "0 to 1"),
        ({"temperature": "warm"}, "temperature", "warm"),
        ({"response_format": "diarized_json"}, "response_format", "verbose_json"),
        ({"response_format": "srt", "stream": "true"}, "stream", "subtitles"),
        ({"timestamp_granularities[]": ["segment", "word"]}, "timestamp_granularities[1]", "words have no"),
        ({"include[]": "logprobs"}, "include", "not supported"),
        ({"prompt": b"\xff"}, "prompt", "UTF-8"),
        ({"prompt": "a" * 65_537}, "prompt", "65536"),
        ({"user": ["a"] * 64}, None, "64 fields"),
    ],
)
def test_refusals_name_the_field(server, fields, parameter, named):
    reply = server.ask(TRANSCRIBE, *form(**{"file": SHORT} | fields))
    assert (reply.status, reply.error["param"]) == (400, parameter) and named in reply.error["message"]


def test_a_body_that_is_no_whole_form(server):
    assert "multipart/form-data" in server.ask(TRANSCRIBE, {"file": "a.wav"}).error["message"]
    body, headers = form(language="en", file=SHORT[:100])
    assert {server.ask(TRANSCRIBE, body[:length], headers).status for length in range(len(body) - 2)} == {400}


def test_an_upload_may_be_twice_another_body_and_counts_as_memory(serve):
    with serve(["whisper"], "--max-body=64KiB") as server:
        assert [server.ask(TRANSCRIBE, *form(file=sounds.wav(seconds))).status for seconds in (4, 5)] == [200, 413]
        body, headers = form(file=SHORT)
        with server.connect() as connection:
            connection.sendall(server.head(TRANSCRIBE, len(body), headers) + body[:-1])
            eventually(lambda: server.metric("body_bytes") == len(body) - 1)
        eventually(lambda: server.is_idle("whisper"))
        assert (server.metric("audio_seconds_total", "whisper"), server.metric("inputs_total", "whisper")) == (4, 1)


def test_a_sound_that_is_too_long(serve, server):
    days = sounds.flac(2 * 86_400, frame_seconds=60)
    assert len(days) < 100_000 and server.ask(TRANSCRIBE, *form(file=days)).error["code"] == "audio_too_long"
    unstated = sounds.flac(70, states_length=False)
    silent_month = sounds.flac(30 * 86_400, is_silent=True, frame_seconds=60, states_length=False)
    with serve(["whisper"], "--max-audio=35") as server:
        for file in (sounds.wav(36), unstated, silent_month):
            assert "35 seconds" in server.ask(TRANSCRIBE, *form(file=file)).error["message"]
        assert server.ask(TRANSCRIBE, *form(file=sounds.wav(35))).status == 200
        *_, error, last = server.ask(TRANSCRIBE, *form(file=unstated, stream="true")).body.split(b"data:")
        assert json.loads(error)["error"]["code"] == "audio_too_long" and last == b" [DONE]\n\n"


@pytest.mark.parametrize("is_silent, stream", [(False, "true"), (False, "false"), (True, "false")])
def test_clients_that_leave_stop_their_work_and_free_the_queue(serve, is_silent, stream):
    request = form(file=sounds.flac(3000, is_silent=is_silent, frame_seconds=0.1 if is_silent else 1), stream=stream)
    with serve(["whisper"], "--max-queue=2", "--max-audio=9999999") as server:
        with server.send(TRANSCRIBE, *request), server.send(TRANSCRIBE, *request):
            eventually(lambda: server.metric("requests_running", "whisper") == 2)
            assert server.ask(TRANSCRIBE, *form(file=SHORT)).error["code"] == "queue_full"
        eventually(lambda: server.is_idle("whisper"))
        assert server.metric("audio_seconds_total", "whisper") < 3000


def test_a_short_sound_does_not_wait_for_long_ones_to_end(server):
    finished = server.metric("inputs_total", "whisper")
    with ExitStack() as clients:
        long = form(file=sounds.flac(14_000))
        for _ in range(5):
            clients.enter_context(server.send(TRANSCRIBE, *long))
        eventually(lambda: server.metric("requests_waiting", "whisper") == 1)
        assert server.ask(TRANSCRIBE, *form(file=SHORT)).status == 200
        assert server.metric("inputs_total", "whisper") == finished + 1
    eventually(lambda: server.is_idle("whisper"))
