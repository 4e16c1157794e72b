"""Records what `transformers` computes with a tiny random model of each architecture, for `cargo test` to match.

    python checks/tiny_models.py

A weight follows from its name and position, here and in the tests' `tiny.rs`, so only shapes and answers are kept.
"""

import json
import tempfile
import zlib
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

REFERENCES = Path(__file__).parent.parent / "crates/tegula-models/tests/models/references.json"
TEXTS = ["t e g u l a", "r o o f s"]
PROMPT = b"Tiles keep the rain out, row upon row."
SIDE = 32

COMMON = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = {"vocab_size": 31, "max_position_embeddings": 24, "pad_token_id": 1, "num_labels": 3}
TOKENS = {"vocab_size": 258, "bos_token_id": 256, "eos_token_id": 257}
LLAMA = COMMON | TOKENS | {"num_key_value_heads": 2, "max_position_embeddings": 640}
GPT2 = TOKENS | {"n_embd": 32, "n_head": 4, "n_layer": 2, "n_positions": 64}
T5 = {"vocab_size": 258, "eos_token_id": 257, "decoder_start_token_id": 256, "d_model": 32, "d_kv": 4, "d_ff": 64}
T5 |= {"num_layers": 2, "num_heads": 4, "relative_attention_num_buckets": 8, "relative_attention_max_distance": 20}
BART = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 2, "encoder_ffn_dim": 64, "decoder_ffn_dim": 32}
BART |= {"encoder_attention_heads": 2, "decoder_attention_heads": 4}
RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1], "num_labels": 5}


def rope(kind: str, **settings: float) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, **settings}}


# The windows are shorter than the prompt.
WINDOWED = LLAMA | {"sliding_window": 7, "pad_token_id": None}
GEMMA = WINDOWED | {"head_dim": 16, "query_pre_attn_scalar": 12}
# As on the hub, the model that also sees images has the default heads, which are far wider than the rest.
GEMMA_TEXT = TOKENS | {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "sliding_window": 7}
GEMMA_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 0, "num_attention_heads": 1}
MIXTURE = {"head_dim": 16, "moe_intermediate_size": 32, "num_experts": 6, "num_experts_per_tok": 3}
STRETCH = {"factor": 4.0, "original_max_position_embeddings": 32}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "bert": ("BertForSequenceClassification", COMMON | TEXT),
    "roberta": ("RobertaForSequenceClassification", COMMON | TEXT | {"type_vocab_size": 1, "hidden_act": "relu"}),
    "xlm-roberta": ("XLMRobertaForSequenceClassification", COMMON | TEXT | {"type_vocab_size": 1}),
    "distilbert": (
        "DistilBertForSequenceClassification",
        TEXT | {"dim": 32, "hidden_dim": 64, "n_layers": 2, "n_heads": 4},
    ),
    "vit": ("ViTForImageClassification", COMMON | {"image_size": SIDE, "patch_size": 8, "num_labels": 5}),
    "resnet": ("ResNetForImageClassification", RESNET),
    "resnet-early-stride": ("ResNetForImageClassification", RESNET | {"downsample_in_bottleneck": True}),
    "resnet-basic": (
        "ResNetForImageClassification",
        RESNET | {"layer_type": "basic", "downsample_in_first_stage": True},
    ),
    "gpt2": ("GPT2LMHeadModel", GPT2),
    "gpt2-scaled": ("GPT2LMHeadModel", GPT2 | {"scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False}),
    "llama": ("LlamaForCausalLM", LLAMA),
    "llama-linear": (
        "LlamaForCausalLM",
        LLAMA | rope("linear", factor=2.0) | {"attention_bias": True, "mlp_bias": True},
    ),
    "llama3": ("LlamaForCausalLM", LLAMA | rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **STRETCH)),
    "qwen2": ("Qwen2ForCausalLM", LLAMA | {"tie_word_embeddings": True}),
    "qwen3": ("Qwen3ForCausalLM", LLAMA | {"head_dim": 16}),
    "qwen3-yarn": (
        "Qwen3ForCausalLM",
        LLAMA | rope("yarn", **STRETCH) | {"head_dim": 16, "max_position_embeddings": 128},
    ),
    "mistral": ("MistralForCausalLM", WINDOWED),
    "gemma2": ("Gemma2ForCausalLM", GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0}),
    "gemma3_text": ("Gemma3ForCausalLM", GEMMA | {"num_hidden_layers": 6, "sliding_window": 6}),
    "gemma3": (
        "Gemma3ForConditionalGeneration",
        {
            "text_config": GEMMA_TEXT | {"sliding_window_pattern": 2},
            "vision_config": GEMMA_VISION | {"image_size": SIDE, "patch_size": 2, "vision_use_head": False},
        },
    ),
    "phi3": ("Phi3ForCausalLM", WINDOWED),
    "qwen3_moe": ("Qwen3MoeForCausalLM", LLAMA | MIXTURE | {"norm_topk_prob": True}),
    "qwen3_moe-stacked": ("Qwen3MoeForCausalLM", LLAMA | MIXTURE),
    "t5": ("T5ForConditionalGeneration", T5),
    "t5-gated": (
        "T5ForConditionalGeneration",
        T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1},
    ),
    "bart": (
        "BartForConditionalGeneration",
        BART | TOKENS | {"max_position_embeddings": 640, "forced_eos_token_id": None},
    ),
    "bart-classifier": ("BartForSequenceClassification", BART | TEXT | {"scale_embedding": True}),
}
# These are saved as `transformers` holds them in memory, and not converted back to the layout of their first release.
UNCONVERTED = {"qwen3_moe-stacked"}


def noise(name: str, count: int) -> torch.Tensor:
    """Integers from 0 to 63."""
    state, values = zlib.adler32(name.encode()), []
    for _ in range(count):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        values.append(state >> 58)
    return torch.tensor(values)


def weight(name: str, shape: torch.Size) -> torch.Tensor:
    """Values that f16 and bf16 hold exactly. Scales and variances lie around 1."""
    centered = (noise(name, shape.numel()) - 32).reshape(shape) / 128
    return centered * 2 + 1 if len(shape) == 1 and name.endswith(("weight", "var")) else centered


def numbers(tensor: torch.Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in tensor.flatten().tolist()]


def letters(text: str) -> list[int]:
    return [ord(letter) - ord("a") + 5 for letter in text.split()] + [2]


def answers(model: Any) -> dict[str, Any]:
    if model.can_generate() and model.config.is_encoder_decoder:
        prompt = torch.tensor([list(PROMPT)])
        return {"decoder_logits": numbers(model(prompt, decoder_input_ids=prompt.flip(1)).logits[0, :, :2])}
    if model.can_generate():
        prompt = torch.tensor([list(PROMPT)])
        greedy = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=12, do_sample=False)
        return {"logits": numbers(model(prompt).logits[0, :, :2]), "greedy": greedy[0, len(PROMPT) :].tolist()}
    if model.main_input_name == "pixel_values":
        levels = noise("pixels", SIDE * SIDE * 3).reshape(1, SIDE, SIDE, 3).permute(0, 3, 1, 2) * 4
        return {"scores": numbers(model(levels / 127.5 - 1).logits.softmax(-1))}
    first, second = map(letters, TEXTS)
    states = [model.base_model(torch.tensor([[0, *text]])).last_hidden_state.mean(1) for text in (first, second)]
    pair = {"input_ids": torch.tensor([[0, *first, *second]])}
    if model.config.model_type == "bert":
        pair["token_type_ids"] = torch.tensor([[0] * (1 + len(first)) + [1] * len(second)])
    return {"embeddings": numbers(torch.cat(states)), "scores": numbers(model(**pair).logits.softmax(-1))}


def record(class_name: str, settings: dict[str, Any], converts: bool) -> dict[str, Any]:
    kind = getattr(transformers, class_name)
    with tempfile.TemporaryDirectory() as folder:
        kind(kind.config_class(**settings)).save_pretrained(folder, save_original_format=converts)
        file = f"{folder}/model.safetensors"
        weights = {name: weight(name, old.shape) for name, old in load_file(file).items() if old.is_floating_point()}
        save_file(weights, file)
        config = json.loads(Path(folder, "config.json").read_text())
        shapes = {name: list(tensor.shape) for name, tensor in weights.items()}
        return {"config": config, "shapes": shapes} | answers(kind.from_pretrained(folder, dtype=torch.float32))


def main() -> None:
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    records = {name: record(*model, name not in UNCONVERTED) for name, model in MODELS.items()}
    lines = [f'"{name}": {json.dumps(it, separators=(",", ":"))}' for name, it in records.items()]
    REFERENCES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
