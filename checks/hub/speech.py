"""`transcribe`, on the speech that the benchmarks also use."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import jiwer
import numpy as np
import soundfile
import torch
import transformers
from numpy.typing import NDArray

from hub.common import EXAMPLES, Checks, Finding, close, tegula

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks.speech.recording import RATE, recording

#: The name, the codec, the rate and the layout of each.
FORMATS = [
    ("a.mp3", "libmp3lame", 44_100, "stereo"),
    ("a.flac", "flac", 48_000, "5.1"),
    ("a.ogg", "vorbis", 44_100, "stereo"),
    ("a.m4a", "aac", 48_000, "stereo"),
    ("lossless.m4a", "alac", 22_050, "mono"),
    ("phone.wav", "pcm_mulaw", 8000, "mono"),
]
PROMPT = "The ferry to Lindisfarne"
Samples = NDArray[Any]
Segment = tuple[float, float, str]


def saved(path: Path, samples: Samples) -> Path:
    soundfile.write(path, samples, RATE, "FLOAT")
    return path


def encoded(path: Path, samples: Samples, codec: str, rate: int, layout: str) -> Path:
    with av.open(str(path), "w") as file:
        sound: Any = file.add_stream(codec, rate, {"strict": "experimental"}, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.rate, frame.pts = RATE, 0
        file.mux(sound.encode(frame) + sound.encode(None))
    return path


def up_to_a_pause(samples: Samples, seconds: int) -> Samples:
    """The pauses between sentences are exact zeros."""
    tenths = np.abs(samples[: seconds * RATE]).reshape(-1, RATE // 10).max(1)
    return samples[: np.flatnonzero(tenths == 0)[-1] * RATE // 10]


def word_errors(wanted: str, found: str) -> float:
    plain = transformers.models.whisper.english_normalizer.BasicTextNormalizer()
    return float(jiwer.wer(plain(wanted), plain(found)))


class Reference:
    def __init__(self, name: str) -> None:
        self.model = transformers.WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
        self.processor = transformers.WhisperProcessor.from_pretrained(name)

    def features(self, samples: Samples) -> Any:
        length = {"truncation": False, "padding": "longest"} if len(samples) > 30 * RATE else {}
        return self.processor(samples, sampling_rate=RATE, return_tensors="pt", **length).input_features

    def segments(self, samples: Samples, **options: Any) -> list[Segment]:
        """Those within the recording. `transformers` goes on into the silence that it adds."""
        result = self.model.generate(self.features(samples), return_timestamps=True, return_segments=True, **options)
        decode, last = self.processor.tokenizer.decode, len(samples) // 160 / 100
        found = [(float(it["start"]), float(it["end"]), decode(it["tokens"])) for it in result["segments"][0]]
        return [(round(start, 2), round(min(end, last), 2), text) for start, end, text in found if start < last]


def same_segments(name: str, ours: dict[str, Any], theirs: list[Segment]) -> Finding:
    found = [(it["start"], it["end"], it["text"]) for it in ours["segments"]]
    differing = [it for it in found if it not in theirs][:2] + [it for it in theirs if it not in found][:2]
    return name, f"{len(found)} and {len(theirs)} segments {differing or 'agree'}", found == theirs


def beside_transformers(name: str, folder: Path, speech: Samples) -> Iterator[Finding]:
    reference, short = Reference(name), up_to_a_pause(speech, 20)
    path = saved(folder / "short.wav", short)
    tokens = reference.processor.tokenizer(recording().text[:200]).input_ids
    raw = subprocess.check_output([EXAMPLES / "speech_logits", name, path, *map(str, tokens)])
    logits = reference.model(reference.features(short), decoder_input_ids=torch.tensor([tokens])).logits[0]
    yield close("logits", np.frombuffer(raw, np.float32).reshape(logits.shape), logits.numpy())

    prompt = reference.processor.get_prompt_ids(PROMPT, return_tensors="pt")
    # Our features take their floor from the loudest sound so far, so the loudest comes first.
    long = np.concatenate([short, up_to_a_pause(speech, 150)[len(short) :] * np.float32(0.5)])
    cases: list[tuple[str, Samples, list[str], dict[str, Any]]] = [
        ("short", short, [], {}),
        ("prompted", short, ["--prompt", PROMPT], {"prompt_ids": prompt}),
        ("translated", short, ["--language", "de", "--translate"], {"language": "de", "task": "translate"}),
        ("long", long, [], {"condition_on_prev_tokens": True}),
        ("long, with no context", long, ["--no-context"], {"condition_on_prev_tokens": False}),
    ]
    for case, samples, flags, options in cases:
        [ours] = tegula("transcribe", "--model", name, "--no-fallback", *flags, saved(folder / "case.wav", samples))
        yield same_segments(case, ours, reference.segments(samples, **options))


def on_its_own(name: str, folder: Path, speech: Samples) -> Iterator[Finding]:
    def transcribe(*arguments: str | Path) -> Any:
        return tegula("transcribe", "--model", name, *arguments)

    short = up_to_a_pause(speech, 20)
    [plain], [whole] = transcribe(saved(folder / "short.wav", short)), transcribe(recording().path)
    errors = word_errors(recording().text, whole["text"])
    yield "five minutes", f"word error rate {errors:.3f}", errors < 0.08 and whole["language"] == "en"

    results = transcribe(*(encoded(folder / it[0], short, *it[1:]) for it in FORMATS))
    results += transcribe("--beams", "5", folder / "short.wav")
    errors = max(word_errors(plain["text"], it["text"]) for it in results)
    yield "each format, and 5 beams", f"at most {errors:.3f} of the words differ", errors < 0.08

    hiss = np.random.default_rng(0).normal(0, 1e-3, 70 * RATE)
    click = np.where(np.arange(len(hiss)) == 40 * RATE, 0.9, hiss)
    silences = [np.zeros(RATE // 2), np.zeros(95 * RATE), hiss, hiss[: 3 * RATE] * 50, hiss.cumsum() / 10, click]
    texts = [it["text"] for it in transcribe(*(saved(folder / f"{n}.wav", it) for n, it in enumerate(silences)))]
    yield "silence and noise", f"texts {texts}", not any(texts)

    gaps = np.concatenate([hiss[: 12 * RATE], short, hiss, short / 100, hiss[: 45 * RATE] / 100])
    [gapped] = transcribe(saved(folder / "gaps.wav", gaps))
    errors, start = word_errors(f"{plain['text']} {plain['text']}", gapped["text"]), gapped["segments"][0]["start"]
    yield "gaps", f"{errors:.3f} of the words differ, first at {start} s", errors < 0.08 and abs(start - 12) < 1


def transcripts(name: str) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as folder:
        for check in (beside_transformers, on_its_own):
            yield from check(name, Path(folder), recording().samples())


CHECKS: Checks = {"openai/whisper-tiny": transcripts, "openai/whisper-base": transcripts}
