"""Records what `transformers` makes of each way to write a decoder's `config.json`, for `cargo test` to match.

    python checks/tiny_decoders.py

A case has the weights of one of the models of `tiny_models.py`, and a config of its own. That has only the keys that it
is about, so the rest are the defaults of the architecture's class.
"""

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors.torch import save_file
from tiny_models import COMMON, GEMMA_TEXT, PROMPT, REFERENCES, TOKENS, numbers, weight

RECORDS = REFERENCES.with_name("decoders.json")
MODELS = json.loads(REFERENCES.read_text())
Settings = dict[str, Any]


class Case(NamedTuple):
    """`renamed` changes the beginning of the weights' names. Those that it maps to None are left out."""

    model: str
    config: Settings
    renamed: dict[str, str | None] = {}  # noqa: RUF012


SIZES = COMMON | TOKENS | {"num_key_value_heads": 2, "pad_token_id": None}
SLIDING, FULL = "sliding_attention", "full_attention"
WINDOW = {"sliding_window": 5}


def case(model: str, **config: Any) -> Case:
    heads = {} if model in ("mistral", "phi3") else {"head_dim": 16}
    return Case(model, {"model_type": model} | SIZES | heads | config)


def gemma3(**config: Any) -> Case:
    return case("gemma3_text", **{"num_hidden_layers": 6, "query_pre_attn_scalar": 16} | WINDOW | config)


def gemma3_with_images(renamed: dict[str, str | None], **text: Any) -> Case:
    text = {"model_type": "gemma3_text", "sliding_window_pattern": 2} | GEMMA_TEXT | text
    vision = MODELS["gemma3"]["config"]["vision_config"]
    return Case("gemma3", {"model_type": "gemma3", "text_config": text, "vision_config": vision}, renamed)


def longrope(kind: str, trained: int, pairs: int = 4, **config: Any) -> Case:
    factors = {"short_factor": [1.0, 1.5, 2.0, 2.5][:pairs], "long_factor": [2.0, 3.0, 5.0, 8.0][:pairs]}
    lengths = {"original_max_position_embeddings": trained, "max_position_embeddings": 512}
    return case("phi3", rope_scaling={"type": kind} | factors, rope_theta=100.0, **lengths, **config)


def mixture(**config: Any) -> Case:
    return case("qwen3_moe", **{"moe_intermediate_size": 32, "num_experts": 6, "num_experts_per_tok": 2} | config)


def with_dense_first_layer(**config: Any) -> Case:
    """Its first expert becomes the whole feed-forward network."""
    mlp = "model.layers.0.mlp."
    return mixture(intermediate_size=32, **config)._replace(renamed={f"{mlp}experts.0.": mlp, mlp: None})


LINEAR = {"rope_type": "linear", "factor": 8.0}
PHI_CODE = {
    "AutoConfig": "configuration_phi3.Phi3Config",
    "AutoModelForCausalLM": "microsoft/Phi-4-mini-instruct--modeling_phi3.Phi3ForCausalLM",
    "AutoTokenizer": "Xenova/gpt-4o",
}
CASES = [
    case("mistral"),
    case("mistral", sliding_window=None, rope_theta=1e6, head_dim=8),
    case("mistral", sliding_window=2, rms_norm_eps=0.01),
    case("mistral", layer_types=[FULL, SLIDING], head_dim=8, **WINDOW),
    case("mistral", model_type="ministral", head_dim=8, **WINDOW),
    case("gemma2"),
    case("gemma2", query_pre_attn_scalar=1, hidden_act="relu", **WINDOW),
    case("gemma2", query_pre_attn_scalar=1, attn_logit_softcapping=None, final_logit_softcapping=None, **WINDOW),
    case("gemma2", layer_types=[FULL, SLIDING], hidden_activation="silu", rope_theta=50.0, **WINDOW),
    case("gemma3_text", num_hidden_layers=6),
    gemma3(sliding_window_pattern=3, rope_theta=500.0, rope_local_base_freq=20.0, rope_scaling=None),
    gemma3(layer_types=[FULL, SLIDING, SLIDING] * 2, rope_scaling=LINEAR),
    gemma3(rope_parameters={FULL: LINEAR | {"rope_theta": 50.0}, SLIDING: {"rope_type": "linear", "factor": 2.0}}),
    gemma3(rope_scaling={"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}),
    gemma3(attn_logit_softcapping=1.0, final_logit_softcapping=2.0),
    gemma3_with_images({}, rope_scaling=LINEAR),
    gemma3_with_images({"language_model.model.": "model.language_model."}, final_logit_softcapping=2.0),
    case("phi3"),
    case("phi3", partial_rotary_factor=0.5, rope_theta=250.0, rope_scaling=None, **WINDOW),
    case("phi3", rope_parameters={"rope_type": "default", "rope_theta": 20.0, "partial_rotary_factor": 0.75}),
    case("phi3", layer_types=[FULL, FULL], **WINDOW),
    longrope("longrope", 64),
    # The text grows past the trained length, and is then read again.
    longrope("longrope", len(PROMPT) + 2),
    longrope("su", 16),
    longrope("yarn", 32, sliding_window=9),
    longrope("longrope", 32, 3, partial_rotary_factor=0.75, auto_map=PHI_CODE),
    mixture(),
    mixture(num_experts_per_tok=1, norm_topk_prob=True, rope_theta=1e6, **WINDOW),
    mixture(num_experts_per_tok=6, use_sliding_window=True, max_window_layers=2, **WINDOW),
    mixture(rope_scaling={"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}),
    with_dense_first_layer(mlp_only_layers=[0]),
    with_dense_first_layer(decoder_sparse_step=2, norm_topk_prob=True),
]


def weights(case: Case) -> dict[str, torch.Tensor]:
    found = {}
    for name, shape in MODELS[case.model]["shapes"].items():
        old = next((old for old in case.renamed if name.startswith(old)), "")
        if (new := case.renamed.get(old, "")) is not None:
            found[new + name.removeprefix(old)] = weight(name, torch.Size(shape))
    return found


def record(case: Case) -> Settings:
    with tempfile.TemporaryDirectory() as folder:
        save_file(weights(case), f"{folder}/model.safetensors")
        Path(folder, "config.json").write_text(json.dumps(case.config))
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    if missing := report["missing_keys"]:
        raise SystemExit(f"{case} has no {missing}")
    prompt = torch.tensor([list(PROMPT)])
    logits = numbers(model(prompt).logits[0, -1, :8])
    greedy = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=12, do_sample=False)
    answers = {"logits": logits, "greedy": greedy[0, len(PROMPT) :].tolist()}
    return case._asdict() | {"renamed": list(case.renamed.items())} | answers


def main() -> None:
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    lines = [json.dumps(record(case), separators=(",", ":")) for case in CASES]
    RECORDS.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
