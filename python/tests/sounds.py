"""A sound that is not taken for silence, and the files that make a tiny network a Whisper."""

import io
import json
import wave

import numpy as np

RATE = 16_000
SPECIAL = "endoftext startoftranscript en de fr translate transcribe startoflm startofprev nospeech notimestamps"


def beeps(seconds):
    time = np.arange(seconds * RATE) / RATE
    return (9000 * np.sin(2000 * time) * (time % 0.75 < 0.3)).astype(np.int16)


def wav(samples):
    contents = io.BytesIO()
    with wave.open(contents, "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return contents.getvalue()


def write_whisper_files(folder, reference):
    tokens = [f"w{number}" for number in range(256)] + [f"<|{name}|>" for name in SPECIAL.split()]
    words = {"type": "WordLevel", "vocab": {token: id for id, token in enumerate(tokens)}, "unk_token": "w0"}
    (folder / "tokenizer.json").write_text(json.dumps({"model": words}))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "TokenizersBackend"}')
    (folder / "generation_config.json").write_text(json.dumps(reference["generation"]))
    return folder
