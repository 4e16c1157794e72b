"""Prepares a Piper voice as sherpa-onnx wants it: settings in the model's metadata, and phonemes in a text file."""

import json
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def write(folder: Path) -> None:
    config = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    model = onnx.load(hf_hub_download(REPOSITORY, VOICE))
    metadata = {
        "model_type": "vits",
        "comment": "piper",
        "language": config["language"]["name_english"],
        "voice": config["espeak"]["voice"],
        "has_espeak": "1",
        "n_speakers": str(config["num_speakers"]),
        "sample_rate": str(config["audio"]["sample_rate"]),
    }
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, folder / "voice.onnx")
    tokens = "".join(f"{phoneme} {ids[0]}\n" for phoneme, ids in config["phoneme_id_map"].items())
    (folder / "tokens.txt").write_text(tokens, encoding="utf-8")
