"""Records what `transformers` computes with each text encoder under each of its heads, for `cargo test` to match.

python checks/tiny_text.py
"""

import json
import string
import tempfile
import warnings
from pathlib import Path
from typing import Any

import text_references as references
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_models import COMMON, REFERENCES, numbers, weight
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

# The last is longer than the shortest models, and the tests repeat it to fill the others.
TEXTS = [
    "Zoë 🏠 laid ten tiles, on a café roof",
    "by jo",
    "quick rain fell on the vexed, wet roofs of Málaga 🌧 while jays (six) dozed, and big crows kept up a mild racket ",
]
QUESTION, LABELS, TEMPLATE = "who did", ["wet", "homely", "ok"], "so {}"
SPECIAL = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]
LETTERS = [*string.ascii_lowercase, ",", "."]
HEADS: dict[str, tuple[str, list[str]]] = {
    "classify": ("ForSequenceClassification", ["contradiction", "entailment", "neutral"]),
    "tag": ("ForTokenClassification", ["O", "B-ROOF", "I-ROOF", "B-TILE", "I-TILE"]),
    "answer": ("ForQuestionAnswering", ["start", "end"]),
}

TEXT = {"vocab_size": 64, "pad_token_id": 1, "max_position_embeddings": 64}
BERT = COMMON | TEXT
MODERN: dict[str, Any] = BERT | {"num_hidden_layers": 3, "local_attention": 6, "global_attn_every_n_layers": 2}
MODERN |= {f"{role}_token_id": None for role in ["bos", "eos", "cls", "sep"]}
RELATIVE = BERT | {"relative_attention": True, "position_biased_input": False, "pos_att_type": "p2c|c2p"}
V3 = RELATIVE | {"position_buckets": 256, "share_att_key": True, "norm_rel_ebd": "layer_norm"}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "bert": ("Bert", BERT),
    "distilbert": ("DistilBert", TEXT | {"dim": 32, "hidden_dim": 64, "n_layers": 1, "n_heads": 4}),
    "mpnet": ("MPNet", BERT | {"max_position_embeddings": 162}),
    # Long enough for three blocks of local attention.
    "modernbert": ("ModernBert", MODERN | {"max_position_embeddings": 1100, "classifier_pooling": "mean"}),
    "modernbert-biased": (
        "ModernBert",
        MODERN
        | {f"{part}_bias": True for part in ["attention", "mlp", "norm", "classifier"]}
        | {"layer_types": ["sliding_attention", "sliding_attention", "full_attention"], "norm_eps": 0.01}
        | {"global_rope_theta": 50.0, "local_rope_theta": 5.0, "classifier_activation": "silu"},
    ),
    "deberta-v3": ("DebertaV2", V3 | {"max_position_embeddings": 512}),
    "deberta-v2": (
        "DebertaV2",
        V3 | {"position_buckets": 8, "max_relative_positions": 20, "conv_kernel_size": 3, "conv_act": "gelu"},
    ),
    "deberta-unshared": (
        "DebertaV2",
        RELATIVE
        | {"max_relative_positions": 9, "position_biased_input": True, "type_vocab_size": 2, "embedding_size": 16}
        | {"conv_kernel_size": 5, "conv_groups": 2, "pooler_hidden_act": "tanh"},
    ),
    "deberta-keys-only": (
        "DebertaV2",
        RELATIVE
        | {"pos_att_type": ["p2c"], "position_buckets": 12, "max_relative_positions": 9, "num_hidden_layers": 1},
    ),
    "deberta-absolute": ("DebertaV2", BERT | {"num_hidden_layers": 1}),
}


def tokenizer_files(family: str) -> dict[str, Any]:
    """DeBERTa's words are not marked in their pieces, and begin with a space."""
    if family == "DebertaV2":
        pieces = [(token, 0.0) for token in SPECIAL] + [(it, -1.0) for it in ["▁", *LETTERS, "▁a", "▁r", "▁t", "▁w"]]
        tokenizer, name = Tokenizer(models.Unigram(pieces, 3)), "DebertaV2Tokenizer"
    else:
        tokens = [*SPECIAL, *LETTERS, *(f"##{letter}" for letter in string.ascii_lowercase)]
        tokenizer = Tokenizer(models.WordPiece({token: at for at, token in enumerate(tokens)}, unk_token="[UNK]"))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor, tokenizer.decoder = (
            processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0)),
            decoders.WordPiece(),
        )
        name = "BertTokenizer" if family == "Bert" else "TokenizersBackend"
    roles = {f"{token[1:-1].lower()}_token": token for token in SPECIAL}
    return {
        "tokenizer.json": json.loads(tokenizer.to_str()),
        "tokenizer_config.json": {"tokenizer_class": name} | roles,
    }


def answers(head: str, model: Any, tokenizer: Any) -> dict[str, Any]:
    length = model.config.max_position_embeddings - (2 if model.config.model_type == "mpnet" else 0)
    if head == "tag":
        logits = references.token_logits(model, tokenizer, TEXTS[2] * (length // 60), length)
        # A sum over a few tokens keeps the record short, and still shows one wrong token.
        sums = torch.stack([part.sum() for part in logits.split(16)])
        found = [references.entities(model, tokenizer, text, length) for text in TEXTS]
        return {"repeats": length // 60, "sums": numbers(sums), "entities": found}
    if head == "answer":
        spans = [references.answer(model, tokenizer, QUESTION, text, length) for text in TEXTS[::2]]
        return {"answers": [it | {"logits": numbers(it["logits"][::8])} for it in spans]}
    inputs = [tokenizer(text, return_tensors="pt") for text in TEXTS[:2]]
    return {
        "embeddings": numbers(torch.cat([model.base_model(**it).last_hidden_state.mean(1)[:, :8] for it in inputs])),
        "logits": numbers(model(**tokenizer(*TEXTS[:2], return_tensors="pt")).logits),
        "zero_shot": [
            [references.zero_shot(model, tokenizer, text, LABELS, length, **options) for text in TEXTS]
            for options in [{}, {"multi_label": True, "hypothesis_template": TEMPLATE}]
        ],
    }


def record(family: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The config is kept as it is given here, which is how the hub's are written."""
    heads: dict[str, Any] = {}
    for head, (ending, labels) in HEADS.items():
        kind = getattr(transformers, family + ending)
        config = {"model_type": kind.config_class.model_type} | settings
        own = {"architectures": [kind.__name__], "id2label": dict(enumerate(labels))}
        own["label2id"] = {label: number for number, label in enumerate(labels)}
        with tempfile.TemporaryDirectory() as folder:
            kind(kind.config_class(**settings, num_labels=len(labels))).save_pretrained(folder)
            file = f"{folder}/model.safetensors"
            shapes = {name: old.shape for name, old in load_file(file).items() if old.is_floating_point()}
            save_file({name: weight(name, shape) for name, shape in shapes.items()}, file)
            for name, content in (tokenizer_files(family) | {"config.json": config | own}).items():
                Path(folder, name).write_text(json.dumps(content))
            model, tokenizer = kind.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)
            heads[head] = {"config": own, "shapes": shapes} | answers(head, model, tokenizer)
    shared = dict(set.intersection(*(set(it["shapes"].items()) for it in heads.values())))
    for it in heads.values():
        it["shapes"] = {name: shape for name, shape in it["shapes"].items() if name not in shared}
    return {"family": family, "config": config, "shapes": dict(sorted(shared.items()))} | heads


def main() -> None:
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    inputs = {"texts": TEXTS, "question": QUESTION, "labels": LABELS, "template": TEMPLATE}
    records = {"inputs": inputs, "tokenizers": {family: tokenizer_files(family) for family, _ in MODELS.values()}}
    records |= {name: record(*model) for name, model in MODELS.items()}
    lines = [f'"{name}": {json.dumps(it, separators=(",", ":"), ensure_ascii=False)}' for name, it in records.items()]
    REFERENCES.with_name("text.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
