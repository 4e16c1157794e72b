"""Records what each setting does to a tiny language model in `transformers`, for `cargo test` to match.

    python checks/tiny_generation.py

It fails if `transformers` has a key or a rotary rule that no case here sets, so a new one cannot pass unseen.
"""

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors.torch import save_file
from tiny_models import PROMPT, REFERENCES, numbers, weight
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

RECORDS = REFERENCES.with_name("generation.json")
MODELS = json.loads(REFERENCES.read_text())
Settings = dict[str, Any]


class Case(NamedTuple):
    """Changes to one of the tiny models. A generation config of None is a model without that file."""

    generation: Settings | None
    config: Settings = {}  # noqa: RUF012
    model: str = "llama"
    prompt: str = PROMPT.decode()


GREEDY = MODELS["llama"]["greedy"]
SHORT = {"max_new_tokens": 12}
EARLY_END = {"eos_token_id": GREEDY[2]}

CHOICES = [
    Case(SHORT | EARLY_END),
    Case(SHORT, EARLY_END),
    Case(None, {"max_length": len(PROMPT) + 5, "suppress_tokens": GREEDY[:1]}),
    Case({"max_length": len(PROMPT) + 5}),
    Case({"max_length": 5, "max_new_tokens": 3}),
    Case(SHORT | EARLY_END | {"min_length": len(PROMPT) + 3}),
    Case(SHORT | EARLY_END | {"min_new_tokens": 3}),
    Case(SHORT | EARLY_END | {"min_new_tokens": 2, "min_length": 99}),
    Case(SHORT | {"max_time": 0.0}),
    Case(SHORT | {"guidance_scale": 3.0}),
    Case(SHORT | {"repetition_penalty": 1.8}),
    Case(SHORT | {"encoder_repetition_penalty": 1.8}),
    Case(SHORT | {"no_repeat_ngram_size": 2, "encoder_repetition_penalty": 9.0}),
    Case(SHORT | {"encoder_no_repeat_ngram_size": 2, "encoder_repetition_penalty": 9.0}),
    Case(SHORT | {"sequence_bias": [[[GREEDY[1], 7], 20.0], [[7, 9], 20.0], [[11], 0.5]]}),
    Case(SHORT | {"bad_words_ids": [GREEDY[1:3]]}),
    Case(SHORT | EARLY_END | {"bad_words_ids": [GREEDY[2:3], [0]]}),
    Case(SHORT | {"suppress_tokens": GREEDY[1:3], "remove_invalid_values": True}),
    Case(SHORT | {"begin_suppress_tokens": GREEDY[:1]}),
    Case(SHORT | {"forced_bos_token_id": 7, "begin_suppress_tokens": list(range(8, 256))}, prompt="a"),
    Case(None, SHORT | {"force_bos_token_to_be_generated": True}, prompt="a"),
    Case(SHORT | {"forced_eos_token_id": 257}),
    Case(SHORT | {"eos_token_id": 257, "exponential_decay_length_penalty": [2, 1.5]}),
]

SAMPLE = {"do_sample": True, "max_new_tokens": 1}
DRAWS = [
    Case(SAMPLE | {"temperature": 50.0}),
    Case(SAMPLE | {"top_k": 7}),
    Case(SAMPLE | {"top_p": 0.3}),
    Case(SAMPLE | {"min_p": 0.5}),
    Case(SAMPLE | {"top_h": 0.2}),
    Case(SAMPLE | {"typical_p": 0.2}),
    Case(SAMPLE | {"epsilon_cutoff": 0.025}),
    Case(SAMPLE | {"eta_cutoff": 0.9}),
    Case(SAMPLE | {"top_k": 0, "top_h": 0.9, "top_p": 0.8, "typical_p": 0.3, "epsilon_cutoff": 0.05}),
]

DRAWS = [case._replace(prompt="Tiles") for case in DRAWS]

# None of these changes a token. Those for beams and for assistants do nothing without them.
IDLE: Settings = {
    "early_stopping": True, "length_penalty": 2.0, "diversity_penalty": 0.5, "num_beam_groups": 1, "low_memory": True,
    "renormalize_logits": True, "pad_token_id": 0, "decoder_start_token_id": 3, "bos_token_id": 256,
    "cache_implementation": "static", "max_cache_len": 99, "cache_config": {}, "prefill_chunk_size": 16,
    "output_attentions": False, "output_hidden_states": False, "output_scores": True, "output_logits": True,
    "return_dict_in_generate": False, "disable_compile": True, "compile_config": None, "use_mtp": False,
    "continuous_batching_config": None, "num_assistant_tokens": 3, "num_assistant_tokens_schedule": "heuristic",
    "assistant_confidence_threshold": 0.1, "assistant_lookbehind": 3, "target_lookbehind": 3,
    "assistant_early_exit": None, "speculation_type": None, "_from_model_config": True, "transformers_version": "4.0.0",
}  # fmt: skip
CHOICES += [Case(SHORT | IDLE), Case(SHORT | {"prompt_lookup_num_tokens": 3, "max_matching_ngram_size": 2})]

# With these stop tokens, the beams end at different lengths.
ENDS: Settings = {"eos_token_id": [13, 161, 117, 128]}
BEAMS: Settings = {"num_beams": 3, "max_new_tokens": 40}
SUMMARY: Settings = {
    "max_length": 45,
    "min_length": 20,
    "no_repeat_ngram_size": 2,
    "forced_bos_token_id": 7,
    "num_beams": 4,
}
SEARCHES: list[Settings] = [
    BEAMS,
    BEAMS | ENDS,
    BEAMS | ENDS | {"length_penalty": 2.0, "early_stopping": True},
    BEAMS | ENDS | {"length_penalty": 2.0},
    BEAMS | ENDS | {"early_stopping": "never"},
    BEAMS | ENDS | {"length_penalty": -1.0},
    BEAMS | {"repetition_penalty": 1.5, "suppress_tokens": list(range(200)), "renormalize_logits": True},
]
CHOICES += [Case(search) for search in SEARCHES]
START: Settings = {"decoder_start_token_id": 256}
REWRITES: list[Settings] = [
    SHORT | {"no_repeat_ngram_size": 1},
    SHORT | {"encoder_repetition_penalty": 9.0, "encoder_no_repeat_ngram_size": 2},
    BEAMS | ENDS | {"repetition_penalty": 3.0},
    SUMMARY | {"eos_token_id": 257, "forced_eos_token_id": 257, "length_penalty": 2.0, "early_stopping": True},
]
CHOICES += [Case(START | settings, model=model) for model in ("t5", "bart") for settings in REWRITES]
CHOICES += [
    Case(START | SUMMARY, model="bart", prompt=PROMPT.decode() * 15),
    Case(SHORT | {"bos_token_id": 9}, model="t5"),
]

REFUSED: Settings = {
    "num_return_sequences": 2, "penalty_alpha": 0.6, "dola_layers": "high", "constraints": [[1]],
    "force_words_ids": [[1]], "token_healing": True, "watermarking_config": {"bias": 2.0}, "is_assistant": True,
    "assistant_ensemble_weight": 0.5, "cache_implementation": "quantized",
}  # fmt: skip
# These need a tokenizer, and have a test of their own.
ELSEWHERE = {"stop_strings"}


def rotary(kind: str, generation: Settings = SHORT, config: Settings | None = None, **settings: Any) -> Case:
    return Case(generation, {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0} | settings} | (config or {}))


def window(model: str, generation: Settings = SHORT, prompt: str = PROMPT.decode(), **config: Any) -> Case:
    return Case(generation, {"layer_types": None, "sliding_window": 5} | config, model, prompt)


TRAINED: Settings = {"original_max_position_embeddings": 32}
LONGROPE: Settings = {"short_factor": [1.0, 1.5, 2.0, 2.5], "long_factor": [2.0, 3.0, 5.0, 8.0]}
UNCACHED = SHORT | {"use_cache": False}
TWO_PARTS = PROMPT.decode() * 14
NETWORKS = [
    rotary("default", partial_rotary_factor=0.5),
    rotary("linear", factor=3.0),
    rotary("proportional", factor=2.0, config={"partial_rotary_factor": 0.5}),
    rotary("dynamic", factor=8.0, config={"max_position_embeddings": 16}),
    rotary("dynamic", UNCACHED, factor=8.0, config={"max_position_embeddings": 16}),
    rotary("dynamic", factor=40.0, config={"max_position_embeddings": 16})._replace(prompt=TWO_PARTS),
    rotary("llama3", factor=4.0, low_freq_factor=1.0, high_freq_factor=4.0, config=TRAINED),
    rotary("yarn", factor=4.0, original_max_position_embeddings=512, config=TRAINED),
    rotary("yarn", factor=None, truncate=False, beta_fast=4.0, beta_slow=0, mscale=2.0, mscale_all_dim=0.5, **TRAINED),
    rotary("yarn", factor=4.0, attention_factor=1.5, **TRAINED),
    rotary("longrope", **LONGROPE, **TRAINED),
    rotary("longrope", **LONGROPE, factor=2.0, original_max_position_embeddings=42),
    rotary("longrope", UNCACHED, **LONGROPE, factor=2.0, original_max_position_embeddings=42),
    Case(SHORT, {"rope_scaling": {"type": "linear", "factor": 2.0}, "rope_theta": 50.0}),
    Case(SHORT, {"rope_scaling": {}}, "llama3"),
    window("qwen2", use_sliding_window=True, max_window_layers=1),
    window("qwen2", use_sliding_window=True, max_window_layers=0, prompt=TWO_PARTS),
    window("qwen2", use_sliding_window=True, max_window_layers=0, sliding_window=None),
    window("qwen2", max_window_layers=0),
    window("qwen3", use_sliding_window=True, layer_types=["sliding_attention", "full_attention"]),
    window("llama"),
    window("llama", prompt=TWO_PARTS),
    window("llama", UNCACHED),
    window("gpt2"),
    Case(SHORT, {"attention_bias": False}, "llama-linear"),
    Case(SHORT, {"mlp_bias": False}, "llama-linear"),
    Case(SHORT, {"rms_norm_eps": 0.01, "hidden_act": "gelu", "num_hidden_layers": 1}),
    Case(SHORT, {"num_attention_heads": 2, "num_hidden_layers": 1}, "gpt2"),
    Case(SHORT, {"scale_attn_weights": False, "reorder_and_upcast_attn": True, "layer_norm_epsilon": 0.01}, "gpt2"),
]


def load(case: Case) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        shapes = MODELS[case.model]["shapes"]
        save_file({name: weight(name, torch.Size(it)) for name, it in shapes.items()}, f"{folder}/model.safetensors")
        Path(folder, "config.json").write_text(json.dumps(MODELS[case.model]["config"] | case.config))
        if case.generation is not None:
            Path(folder, "generation_config.json").write_text(json.dumps(case.generation))
        has_encoder = MODELS[case.model]["config"].get("is_encoder_decoder")
        kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
        return kind.from_pretrained(folder, dtype=torch.float32)


def record(case: Case) -> Settings:
    model, prompt = load(case), torch.tensor([list(case.prompt.encode())])
    answers = {"logits": numbers(model(prompt).logits[0, -1, :8])} if case in NETWORKS else {}
    mask = torch.ones_like(prompt)
    output = load(case).generate(prompt, attention_mask=mask, return_dict_in_generate=True, output_scores=True)
    if case in DRAWS:
        return case._asdict() | {"drawn": output.scores[0][0].isfinite().nonzero().flatten().tolist()}
    first = 1 if model.config.is_encoder_decoder else prompt.shape[1]
    return case._asdict() | answers | {"tokens": output.sequences[0, first:].tolist()}


def main() -> None:
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    cases = CHOICES + DRAWS + NETWORKS
    keys = {key for case in cases for key in case.generation or {}} | REFUSED.keys() | ELSEWHERE
    rules = {case.config.get("rope_parameters", {}).get("rope_type") for case in cases}
    if unseen := (transformers.GenerationConfig().to_dict().keys() - keys) | (ROPE_INIT_FUNCTIONS.keys() - rules):
        raise SystemExit(f"no case sets {', '.join(sorted(unseen))}")
    refusals = [Case({key: value})._asdict() | {"refused": key} for key, value in REFUSED.items()]
    lines = [json.dumps(it, separators=(",", ":")) for it in [*map(record, cases), *refusals]]
    RECORDS.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
