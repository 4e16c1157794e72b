"""Five minutes of English speech, which a Piper voice reads from `script.txt`.

`python -m benchmarks.speech.recording` makes it, and prints where it is.
"""

import re
import wave
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

FOLDER = Path(__file__).resolve().parents[2] / "target/speech"
VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RATE, SECONDS = 16_000, 300
#: In seconds.
SENTENCE_PAUSE, PARAGRAPH_PAUSE = 0.3, 0.8


class Recording(NamedTuple):
    #: A WAV file of one channel, in 16 bits, at Whisper's rate.
    path: Path
    #: A line for each sentence.
    text: str

    def samples(self) -> npt.NDArray[np.float32]:
        with wave.open(str(self.path)) as file:
            return np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768)

    def start(self, sentences: int) -> Path:
        """A file of the first few sentences."""
        samples, path = self.samples(), self.path.with_stem(f"start-{sentences}")
        pauses = re.finditer(rb"\x01{%d,}" % (RATE * SENTENCE_PAUSE * 0.9), (samples == 0).tobytes())
        _write(path, samples[: list(pauses)[sentences - 1].end()] * 32768)
        return path


def _write(path: Path, levels: npt.NDArray[np.float32]) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(levels.round().astype("<i2").tobytes())


def _speak() -> tuple[npt.NDArray[np.float32], list[str]]:
    """Whole sentences, until the time is full."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice
    from scipy.signal import resample_poly

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_seed(0)
    voice = PiperVoice.load(hf_hub_download(VOICES, VOICE), hf_hub_download(VOICES, f"{VOICE}.json"))
    pieces, spoken = [], []
    for line in Path(__file__).with_name("script.txt").read_text(encoding="utf-8").splitlines():
        if line:
            sound = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(line)])
            pieces.append(resample_poly(sound, RATE, voice.config.sample_rate))
            spoken.append(line)
        pieces.append(np.zeros(int(RATE * (SENTENCE_PAUSE if line else PARAGRAPH_PAUSE - SENTENCE_PAUSE))))
        if sum(map(len, pieces)) >= SECONDS * RATE:
            break
    return np.concatenate(pieces).astype(np.float32), spoken


def recording() -> Recording:
    """It is written under `target/` the first time."""
    sound, words = FOLDER / "speech.wav", FOLDER / "speech.txt"
    if not words.exists():
        samples, spoken = _speak()
        FOLDER.mkdir(parents=True, exist_ok=True)
        _write(sound, samples / np.abs(samples).max() * 30000)
        words.write_text("\n".join(spoken), encoding="utf-8")
    return Recording(sound, words.read_text(encoding="utf-8"))


if __name__ == "__main__":
    print(recording().path)
