"""Converts the checkpoint for whisper.cpp and for CTranslate2. Each file is written under `target/` the first time."""

import json
import re
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt
from huggingface_hub import hf_hub_download

from .recording import FOLDER

MODEL = "openai/whisper-base"
_MAGIC = 0x67676D6C
#: whisper.cpp's number for a file of each kind. The thousands are the version of its quantization.
_FILE_TYPES = {"F16": 1, "Q8_0": 2007}
_SIZES = ["vocab_size", "max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"]
_SIZES += ["max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers", "num_mel_bins"]
#: From the names of `transformers` to OpenAI's, in order.
_RENAMINGS = {
    r"^model\.": "",
    r"\.layers\.": ".blocks.",
    r"embed_positions\.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    r"^encoder\.layer_norm": "encoder.ln_post",
    "final_layer_norm": "mlp_ln",
    "layer_norm": "ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def settings(name: str) -> Any:
    return json.loads(Path(hf_hub_download(MODEL, name)).read_text(encoding="utf-8"))


def _integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def _write_tensor(file: BinaryIO, name: str, values: npt.NDArray[np.float32], kind: str) -> None:
    import gguf

    for pattern, replacement in _RENAMINGS.items():
        name = re.sub(pattern, replacement, name)
    if values.ndim == 1 or name.endswith("positional_embedding"):
        kind, values = "F32", values[:, None] if ".conv" in name else values
    elif ".conv" in name:
        kind = "F16"
    stored = gguf.GGMLQuantizationType[kind]
    file.write(_integers(values.ndim, len(name), stored, *reversed(values.shape)) + name.encode())
    file.write(gguf.quantize(values, stored).tobytes())


def _write_ggml(file: BinaryIO, kind: str) -> None:
    import gguf.vocab
    from safetensors.numpy import load_file

    config = settings("config.json")
    file.write(_integers(_MAGIC, *(config[key] for key in _SIZES), _FILE_TYPES[kind]))
    filters = _mel_filters()
    file.write(_integers(*filters.shape) + filters.tobytes())
    byte_of = {letter: byte for byte, letter in gguf.vocab.bytes_to_unicode().items()}
    ids = {token: id for token, id in settings("vocab.json").items() if id < config["eos_token_id"]}
    file.write(_integers(len(ids)))
    for token in sorted(ids, key=ids.__getitem__):
        file.write(_integers(len(token)) + bytes(byte_of[letter] for letter in token))
    for name, values in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        _write_tensor(file, name, values.astype(np.float32), kind)


def _mel_filters() -> npt.NDArray[np.float32]:
    from transformers import WhisperFeatureExtractor

    return np.ascontiguousarray(WhisperFeatureExtractor.from_pretrained(MODEL).mel_filters.T, np.float32)


def ggml_file(kind: str) -> Path:
    path = FOLDER / f"ggml-base-{kind}.bin"
    if not path.exists():
        draft = path.with_suffix(".incomplete")
        with draft.open("wb") as file:
            _write_ggml(file, kind)
        draft.rename(path)
    return path


def ctranslate2_folder() -> Path:
    """In f32. CTranslate2 quantizes as it loads."""
    path = FOLDER / "ctranslate2-base"
    if not path.exists():
        from ctranslate2.converters import TransformersConverter

        draft = path.with_suffix(".incomplete")
        TransformersConverter(MODEL, copy_files=["tokenizer.json"]).convert(str(draft), force=True)
        draft.rename(path)
    return path
