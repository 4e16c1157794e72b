"""Writes a language model with the shape of Llama-3.2-1B and random weights, which take as long as trained ones."""

import json
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

#: The tokenizer reads the numbers below this as those tokens, and knows no others.
WORDS = 256
_BLOCK = 32
#: Gives the weights a deviation of 0.018, about that of a model before training.
_SCALE = 2.0**-8


def _config(small: bool) -> dict[str, Any]:
    width, inner, layers, heads, vocabulary = (256, 256, 1, 4, WORDS) if small else (2048, 8192, 16, 32, 128256)
    return {
        "model_type": "llama",
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": heads // 4,
        "vocab_size": vocabulary,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
        "tie_word_embeddings": True,
        "eos_token_id": None,
    }


def _shapes(small: bool) -> dict[str, tuple[int, ...]]:
    config = _config(small)
    width, inner = config["hidden_size"], config["intermediate_size"]
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (shared, width),
        "self_attn.v_proj": (shared, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {f"layers.{n}.{name}": shape for n in range(config["num_hidden_layers"]) for name, shape in layer.items()}
    shapes |= {"embed_tokens": (config["vocab_size"], width), "norm": (width,)}
    return {f"model.{name}.weight": shape for name, shape in shapes.items()}


def bytes_per_step(small: bool, quantize: int | None) -> float:
    """Each weight is read once, at the size that the manual gives it."""

    def bits(name: str, shape: tuple[int, ...]) -> float:
        if quantize is None or len(shape) == 1:
            return 16
        return (8 if "embed" in name else quantize) + 16 / _BLOCK

    return sum(math.prod(shape) * bits(name, shape) for name, shape in _shapes(small).items()) / 8


def _bf16(values: npt.NDArray[Any]) -> npt.NDArray[np.uint16]:
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)


def _weight(random: np.random.Generator, shape: tuple[int, ...]) -> npt.NDArray[np.uint16]:
    """A block holds multiples of one scale: ±8 once, and otherwise -7 to 7. Quantizing such blocks to 8 or 4 bits loses
    nothing, so that one reference checks every format as closely as `bf16`."""
    if len(shape) == 1:
        return _bf16(random.uniform(0.5, 1.5, shape))
    count = math.prod(shape) // _BLOCK
    blocks = _bf16(np.arange(-7, 8) * _SCALE)[random.integers(15, size=(count, _BLOCK), dtype=np.uint8)]
    blocks[np.arange(count), random.integers(_BLOCK, size=count)] = _bf16(random.choice([-8, 8], count) * _SCALE)
    return blocks


def save(folder: Path, small: bool) -> None:
    folder.mkdir()
    words = {"type": "WordLevel", "vocab": {str(n): n for n in range(WORDS)}, "unk_token": "0"}
    files = {
        "config": _config(small),
        "tokenizer": {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": words},
        "tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast"},
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))

    shapes, entries, end = _shapes(small), {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    header, random = json.dumps(entries).encode(), np.random.default_rng(0)
    header += b" " * (-len(header) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for shape in shapes.values():
            _weight(random, shape).tofile(file)
