"""Writes the GGUF files that both runtimes read. llama.cpp's own tool quantizes them."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import numpy.typing as npt
from huggingface_hub import hf_hub_download
from safetensors import safe_open

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGET = Path(__file__).resolve().parents[2] / "target"
SMALL, LARGE = "SmolLM2-135M", "random-1B"
#: SmolLM2 is too narrow for most K-quants, so a second model has the layers of Llama 3.2 1B.
FILES = [(SMALL, "F16"), (SMALL, "Q8_0"), (SMALL, "Q4_K_M"), (LARGE, "Q4_K_M")]
_LARGE_SIZES = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}

Weights = Iterator[tuple[str, npt.NDArray[np.float32]]]


def output(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    return result.stdout + result.stderr if result.returncode == 0 else sys.exit(result.stderr)


def _settings(name: str) -> Any:
    return json.loads(Path(hf_hub_download(MODEL, name)).read_text(encoding="utf-8"))


def _trained_weights(config: dict[str, Any]) -> Weights:
    rename = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_width = config["hidden_size"] // config["num_attention_heads"]
    # GGUF has the two rows that RoPE turns together side by side.
    paired = np.arange(head_width).reshape(2, -1).T.ravel()
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "pt") as file:
        for key in file.offset_keys():
            name, values = rename[key.removesuffix(".weight")], file.get_tensor(key).float().numpy()
            if name.endswith(("attn_q", "attn_k")):
                values = values.reshape(-1, head_width, values.shape[1])[:, paired].reshape(values.shape)
            yield name, values


def _random_weights(config: dict[str, Any]) -> Weights:
    width, inner = config["hidden_size"], config["intermediate_size"]
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {"attn_q": (width, width), "attn_k": (shared, width), "attn_v": (shared, width)}
    layer |= {"attn_output": (width, width), "ffn_gate": (inner, width), "ffn_up": (inner, width)}
    layer |= {"ffn_down": (width, inner)}
    blocks = [f"blk.{index}" for index in range(config["num_hidden_layers"])]
    shapes = {f"{block}.{name}": shape for block in blocks for name, shape in layer.items()}
    random = np.random.default_rng(0)
    for name, shape in ({"token_embd": (config["vocab_size"], width)} | shapes).items():
        yield name, random.standard_normal(shape, np.float32) * np.float32(0.02)
    for name in ["output_norm", *(f"{block}.{part}_norm" for block in blocks for part in ("attn", "ffn"))]:
        yield name, np.ones(width, np.float32)


def _write(path: Path, model: str) -> None:
    config, tokenizer = _settings("config.json") | (_LARGE_SIZES if model == LARGE else {}), _settings("tokenizer.json")
    writer = gguf.GGUFWriter(path, "llama")
    for key, name in {
        "num_hidden_layers": "block_count",
        "max_position_embeddings": "context_length",
        "hidden_size": "embedding_length",
        "intermediate_size": "feed_forward_length",
        "num_attention_heads": "attention.head_count",
        "num_key_value_heads": "attention.head_count_kv",
    }.items():
        writer.add_uint32(f"llama.{name}", config[key])
    writer.add_float32("llama.rope.freq_base", config["rope_theta"])
    writer.add_float32("llama.attention.layer_norm_rms_epsilon", config["rms_norm_eps"])

    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = dict.fromkeys(sorted(by_id), gguf.TokenType.NORMAL)
    kinds |= {added["id"]: gguf.TokenType.CONTROL for added in tokenizer["added_tokens"]}
    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    for name, text in {"model": "gpt2", "pre": "smollm"}.items():
        writer.add_string(f"tokenizer.ggml.{name}", text)
    for name, items in {"tokens": [by_id[n] for n in kinds], "token_type": [*kinds.values()], "merges": merges}.items():
        writer.add_array(f"tokenizer.ggml.{name}", items)
    for key in ("bos_token_id", "eos_token_id"):
        writer.add_uint32(f"tokenizer.ggml.{key}", config[key])
    writer.add_bool("tokenizer.ggml.add_bos_token", False)
    writer.add_chat_template(_settings("tokenizer_config.json")["chat_template"])

    for name, values in _random_weights(config) if model == LARGE else _trained_weights(config):
        writer.add_tensor(f"{name}.weight", values.astype(np.float16) if values.ndim > 1 else values)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()


def gguf_file(tools: Path, model: str, kind: str) -> Path:
    """It is written under `target/` the first time."""
    path = TARGET / "gguf" / f"{model}-{kind}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".incomplete")
        if kind == "F16":
            _write(draft, model)
        else:
            output(tools / "llama-quantize", gguf_file(tools, model, "F16"), draft, kind)
        draft.rename(path)
    return path


def weight_bytes(path: Path) -> int:
    """What each step of decoding reads. Both models tie their tables, so that is all the tensors."""
    return sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(path).tensors)
