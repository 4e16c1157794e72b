import _thread
import pickle
import threading

import numpy as np
import pytest
from sounds import RATE, beeps, wav

import tegula
from tegula.models import Transcriber


@pytest.fixture(scope="module")
def transcriber(tiny):
    return Transcriber(tiny["whisper"])


def test_a_recording_is_a_path_or_bytes_or_samples(transcriber, tmp_path):
    samples, path = beeps(2), tmp_path / "talk.wav"
    path.write_bytes(wav(samples))
    wanted = transcriber.transcribe(path, fallback=False)
    assert wanted.text == "".join(segment.text for segment in wanted.segments).strip() != ""
    assert wanted.duration == 2 and wanted.language in transcriber.languages
    for file in [str(path), path.read_bytes(), bytearray(path.read_bytes())]:
        assert transcriber.transcribe(file, fallback=False) == wanted
    stereo = np.stack([samples, samples])
    for array in [samples, samples / 32768, samples.astype(np.int32) << 16, stereo, stereo.T]:
        assert transcriber.transcribe(array, RATE, fallback=False) == wanted
    assert wanted.subtitles().startswith("1\n00:00:00,") and wanted.subtitles("vtt").startswith("WEBVTT")
    assert pickle.loads(pickle.dumps(transcriber)).transcribe(path, fallback=False) == wanted


def test_a_stream_works_as_it_is_read(transcriber):
    stream = transcriber.stream(beeps(40), RATE, language="German", fallback=False)
    assert (stream.language, stream.position, stream.duration) == ("de", 0, 40)
    next(stream)
    assert 0 < stream.position <= 30
    assert all(segment.end <= 40 for segment in stream) and stream.position == 40


def test_mistakes_are_errors(transcriber, tmp_path):
    for arguments in [(beeps(1),), ("talk.wav", RATE), (np.arange(9), RATE)]:
        with pytest.raises(TypeError):
            transcriber.transcribe(*arguments)
    for arguments, words in [((b"",), "empty"), ((np.zeros((0, 2)), RATE), "empty"), ((beeps(1), 5), "5 Hz")]:
        with pytest.raises(tegula.Error, match=words):
            transcriber.transcribe(*arguments)
    with pytest.raises(tegula.Error, match=r"none\.mp3"):
        transcriber.transcribe(tmp_path / "none.mp3")


@pytest.mark.parametrize("loudness", [0, 1], ids=["silence", "sound"])
def test_ctrl_c_stops_it(transcriber, loudness):
    stream = transcriber.stream(np.tile(beeps(3) * loudness, 1200), RATE, language="en")
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        list(stream)
    assert stream.position < 3600
