"""Speech to text."""

import dataclasses
import os
from typing import Any, Literal, NamedTuple, Self, TypeAlias, TypedDict, Unpack

import numpy as np
import numpy.typing as npt

from . import _native
from ._loading import _Loading, _LoadOptions, _Path
from ._task import Task

_Audio: TypeAlias = _Path | bytes | bytearray | npt.NDArray[Any]


class _TranscribeOptions(TypedDict, total=False):
    language: str | None
    translate: bool | None
    prompt: str | None
    temperature: float | None
    beams: int | None
    fallback: bool | None
    context: bool | None


@dataclasses.dataclass
class _Options:
    language: str | None = None
    translate: bool | None = None
    prompt: str | None = None
    temperature: float | None = None
    beams: int | None = None
    fallback: bool | None = None
    context: bool | None = None


class Segment(NamedTuple):
    """About a sentence, with its times in seconds. The last four figures are those of its window of 30 seconds."""

    start: float
    end: float
    text: str
    tokens: list[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float


class Transcript(NamedTuple):
    """All that is said in a recording, with the code of its language and its length in seconds."""

    text: str
    language: str
    duration: float
    segments: list[Segment]

    def subtitles(self, format: Literal["srt", "vtt"] = "srt") -> str:
        """The contents of a file of subtitles."""
        return _native.Transcriber.subtitles(format, [(it.start, it.end, it.text) for it in self.segments])


class Transcription:
    """An iterator over the segments of a recording, which does the work as they are asked for."""

    def __init__(self, native: _native.Transcription) -> None:
        self._native = native

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Segment:
        if (fields := self._native.next()) is None:
            raise StopIteration
        return Segment(*fields)

    @property
    def language(self) -> str:
        """The code of the language that is spoken, such as `de`."""
        return self._native.language()

    @property
    def position(self) -> float:
        """How many seconds have been transcribed."""
        return self._native.position()

    @property
    def duration(self) -> float | None:
        """The length of the recording in seconds, if the file states it or has been read to its end."""
        return self._native.duration()


class Transcriber(Task):
    """Turns speech into text, with a Whisper model."""

    def __init__(self, model: _Path = "openai/whisper-base", **options: Unpack[_LoadOptions]) -> None:
        self._native = _native.Transcriber(_Loading(model, **options))

    @property
    def languages(self) -> list[str]:
        """The codes of the languages that the model knows."""
        return self._native.languages()

    def transcribe(self, audio: _Audio, rate: int | None = None, **options: Unpack[_TranscribeOptions]) -> Transcript:
        """Transcribes a recording of any length.

        It is the path or the contents of a WAV, MP3, FLAC, Ogg Vorbis or M4A file, or an array of samples with their
        `rate`. An array may have an axis of channels, which is the shorter one. Floats run from -1 to 1, and integers
        over their type's range.

        `language` is a code or an English name, and is detected by default. `translate` gives the text in English.
        The model follows the spelling and the style of `prompt`. `beams` widens the search. A window is first tried at
        `temperature`, and then at higher ones unless `fallback` is false. With `context` false, the model does not
        read the text so far before each window.
        """
        stream = self.stream(audio, rate, **options)
        segments = list(stream)
        return Transcript("".join(it.text for it in segments).strip(), stream.language, stream.position, segments)

    def stream(self, audio: _Audio, rate: int | None = None, **options: Unpack[_TranscribeOptions]) -> Transcription:
        """As `transcribe`, but gives the segments as they come."""
        is_file = isinstance(audio, str | os.PathLike | bytes | bytearray)
        if is_file != (rate is None):
            raise TypeError("give a path, the bytes of a file, or an array of samples with their rate")
        sound = audio if is_file else (_one_channel(np.asarray(audio)).tobytes(), rate)
        return Transcription(self._native.start(sound, _Options(**options)))


def _one_channel(samples: npt.NDArray[Any]) -> npt.NDArray[np.float32]:
    if samples.ndim not in (1, 2):
        raise ValueError(f"samples have an axis of time and at most one of channels, not the shape {samples.shape}")
    # NumPy makes 64-bit integers of any list, so their range says nothing.
    if samples.dtype.kind != "f" and (samples.dtype.kind not in "iu" or samples.itemsize == 8):
        raise TypeError(f"samples are floats, or integers of up to 32 bits, not {samples.dtype}")
    mixed = samples.astype(np.float32, copy=False)
    if samples.ndim == 2 and samples.size:
        mixed = mixed.mean(axis=int(np.argmin(samples.shape)))
    if samples.dtype.kind == "f":
        return mixed
    scaled = mixed / np.float32(2 ** (8 * samples.itemsize - 1))
    return scaled - np.float32(samples.dtype.kind == "u")
