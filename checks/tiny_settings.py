"""Records what `transformers` and sentence-transformers make of the settings beside a model, for `cargo test` to match.

    python checks/tiny_settings.py

Each case is the files that it adds to a folder. A tokenizer's case also names one of four small vocabularies.
"""

import json
import string
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from tiny_models import REFERENCES, numbers, weight
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

Files = dict[str, Any]

PAIR = [
    " It's  12 Café,<s> roof [MASK] <mask>``ﬁ''\n\ta<|turn|> 屋a ",
    "cafe\u0301</s>a Roof<extra_id_1> <s>NOTUSED <|endoftext|>▁<PRE><image>",
]
SETTINGS, MAP, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
LETTERS = [*string.ascii_lowercase, *"CIR12é',\"屋"]


def numbered(tokens: list[str]) -> dict[str, int]:
    return {token: number for number, token in enumerate(tokens)}


def vocabularies() -> Iterator[tuple[str, Any]]:
    """Each has steps that no class has, so a case shows whether the file's steps or the class's were taken."""
    merges = [("r", "o"), ("o", "f"), ("ro", "of"), ("1", "2")]
    merged = ["".join(merge) for merge in merges]
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    pieces = [*special, "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{letter}" for letter in LETTERS)]
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    characters = numbered([*special, "▁", "▁a", "<0x0A>", "<0x3C>", "a</w>", *LETTERS, *merged])
    unigrams = [(token, 0.0) for token in [*special, "[CLS]", "[SEP]"]]
    unigrams += [(token, -1.0) for token in ["▁", "▁a", *LETTERS, *merged]]
    for name, model in {
        "pieces": models.WordPiece(numbered(pieces), unk_token="<unk>", max_input_chars_per_word=3),
        "bytes": models.BPE(numbered([*special, *alphabet, *merged, "Ġa", "ĠĠ"]), [*merges, ("Ġ", "a"), ("Ġ", "Ġ")]),
        "characters": models.BPE(characters, [*merges, ("▁", "a")], unk_token="<unk>"),
        "unigrams": models.Unigram(unigrams, 3),
    }.items():
        tokenizer = Tokenizer(model)
        tokenizer.normalizer = normalizers.Replace("f", "t")
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel() if name == "bytes" else pre_tokenizers.Whitespace()
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 0)])
        tokenizer.add_special_tokens(["<s>", "</s>"])
        yield name, json.loads(tokenizer.to_str())


def token(content: str, **flags: bool) -> dict[str, Any]:
    return {"content": content, "normalized": False, "lstrip": False, "rstrip": False, "single_word": False} | flags


def tokenizer_cases() -> Iterator[tuple[str, str, Files]]:
    """A vocabulary, a `model_type`, and files."""
    for vocabulary, model_types in {
        "pieces": "bert distilbert funnel mpnet modernbert",
        "bytes": "bart deberta gpt2 gpt_neox llama qwen3 qwen3_5_text roberta",
        "characters": "gemma",
        "unigrams": "albert big_bird camembert deberta-v2 rembert t5 xlm-roberta xlnet",
    }.items():
        yield from ((vocabulary, model_type, {}) for model_type in model_types.split())
    cased = {"do_lower_case": False, "strip_accents": True, "tokenize_chinese_chars": False}
    variants: list[tuple[str, str, str, Files]] = [
        ("pieces", "bert", "BertTokenizerFast", cased),
        ("pieces", "bert", "DistilBertTokenizer", {"cls_token": "<s>", "unk_token": "<unk>"}),
        ("pieces", "bert", "PreTrainedTokenizerFast", {"do_lower_case": True}),
        ("pieces", "bert", "ElectraTokenizer", {"model_input_names": ["input_ids", "attention_mask"]}),
        ("pieces", "bert", "BertTokenizer", {"split_special_tokens": True}),
        ("pieces", "bert", "BertTokenizer", {"max_len": 20, "truncation_side": "left"}),
        ("pieces", "modernbert", "BertTokenizer", {"model_max_length": 21, "model_input_names": ["token_type_ids"]}),
        ("pieces", "bert", "BertTokenizer", {"model_max_length": 10}),
        ("bytes", "roberta", "RobertaTokenizer", {"model_max_length": 11}),
        ("bytes", "roberta", "RobertaTokenizer", {"add_prefix_space": True}),
        ("bytes", "llama", "GPT2Tokenizer", {"add_bos_token": False, "add_eos_token": True, "unk_token": None}),
        ("bytes", "llama", "LlamaTokenizerFast", {}),
        ("bytes", "qwen2", "LlamaTokenizerFast", {"eos_token": token("</s>", rstrip=True) | {"__type": "AddedToken"}}),
        ("characters", "llama", "LlamaTokenizer", {}),
        ("characters", "llama", "LlamaTokenizer", {"legacy": True}),
        ("characters", "llama", "LlamaTokenizer", {"add_prefix_space": False}),
        ("characters", "llama", "CodeLlamaTokenizer", {}),
        ("characters", "bert", "HerbertTokenizer", {}),
        ("characters", "bert", "CLIPTokenizer", {"unk_token": "<unk>"}),
        ("unigrams", "albert", "AlbertTokenizer", {"keep_accents": True, "do_lower_case": False}),
        ("unigrams", "bert", "XLMRobertaTokenizer", {"add_prefix_space": False}),
        ("unigrams", "bert", "DebertaV2Tokenizer", {"do_lower_case": True, "split_by_punct": True}),
        ("unigrams", "t5", "T5Tokenizer", {"extra_ids": 1}),
    ]
    for vocabulary, model_type, name, settings in variants:
        yield vocabulary, model_type, {SETTINGS: {"tokenizer_class": name} | settings}
    listed = {"added_tokens_decoder": {"900": token("roof", lstrip=True), "800": token("<|turn|>", special=True)}}
    side_files: list[Files] = [
        {SETTINGS: listed, ADDED: {"12": 901}, MAP: {"mask_token": "<mask>"}},
        {ADDED: {"<|turn|>": 901, "roof": 900}},
        {SETTINGS: {"additional_special_tokens": ["<|turn|>"], "image_token": "<image>", "mask_token": "<mask>"}},
        {SETTINGS: {"extra_special_tokens": {"image_token": "<image>"}}, MAP: {"additional_special_tokens": ["Roof"]}},
        {SETTINGS: {"mask_token": "[MASK]"}, MAP: {"mask_token": token("<mask>", lstrip=True)}},
    ]
    for files in side_files:
        yield "pieces", "bert", files
        yield "bytes", "llama", files


def write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if name.endswith(".safetensors"):
            save_file({key: weight(key, torch.Size(shape)) for key, shape in content.items()}, folder / name)
        else:
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def record_tokens(vocabulary: Any, model_type: str, files: Files) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), {"config.json": {"model_type": model_type}, "tokenizer.json": vocabulary} | files)
        tokens = transformers.AutoTokenizer.from_pretrained(folder)(*PAIR, truncation=True)
    return {"ids": tokens["input_ids"], "second": sum(tokens.get("token_type_ids", []))}


TEXTS = ["T i l e s [SEP] k e e p", "o u t"]
NETWORK, MODEL = "sentence_bert_config.json", "config_sentence_transformers.json"
PROMPT = {"prompts": {"query": "q r "}, "default_prompt_name": "query"}


def modules(*kinds: str, **pooling: Any) -> Files:
    entries = [
        {"name": kind, "path": "" if kind == "Transformer" else kind, "type": f"sentence_transformers.models.{kind}"}
        for kind in ["Transformer", "Pooling", *kinds]
    ]
    return {"modules.json": entries, "Pooling/config.json": {"word_embedding_dimension": 32} | pooling}


def dense(width: int, activation: str, **settings: bool) -> Files:
    shapes = {"linear.weight": [width, 32]}
    shapes |= {"linear.bias": [width]} if settings.get("bias", True) else {}
    shapes |= {"residual.weight": [width, 32]} if settings.get("use_residual") and width != 32 else {}
    config = {"in_features": 32, "out_features": width, "activation_function": f"torch.nn.modules.{activation}"}
    return {"Dense/config.json": config | settings, "Dense/model.safetensors": shapes}


def embedder_cases() -> Iterator[Files]:
    """Most keep only a few values of each vector, to keep the record short."""
    narrow, every_mode = {"truncate_dim": 3}, ["weightedmean", "cls", "lasttoken", "max", "mean_sqrt_len_tokens"]
    yield modules(pooling_mode_mean_tokens=True, pooling_mode_cls_token=True)
    for mode in every_mode:
        yield modules("Normalize", pooling_mode=[mode]) | {MODEL: narrow}
        yield modules(pooling_mode=mode, include_prompt=False) | {MODEL: narrow | PROMPT}
    yield modules() | {MODEL: narrow | PROMPT}
    yield modules() | {MODEL: narrow | {"default_prompt_name": "document"}}
    yield modules("Dense", "Dropout") | dense(3, "activation.GELU", bias=False) | {"Dropout/config.json": {}}
    yield modules("Dense") | dense(3, "activation.ReLU", use_residual=True)
    yield modules("Dense") | dense(32, "linear.Identity", use_residual=True) | {MODEL: narrow}
    norm = {"config.json": {"dimension": 32}, "model.safetensors": {"norm.weight": [32], "norm.bias": [32]}}
    yield modules("LayerNorm") | {f"LayerNorm/{name}": content for name, content in norm.items()} | {MODEL: narrow}
    network_files: list[Files] = [
        {NETWORK: {"do_lower_case": True}, SETTINGS: {"do_lower_case": False}},
        {NETWORK: {"max_seq_length": 9, "processor_kwargs": {"model_max_length": 4, "truncation_side": "left"}}},
        {NETWORK: {"tokenizer_args": {"do_lower_case": False}, "config_args": {"hidden_act": "relu"}}},
        {NETWORK: {"config_kwargs": {"num_hidden_layers": 1}, "model_kwargs": {"attn_implementation": "eager"}}},
        {NETWORK: {}, "sentence_xlm-roberta_config.json": {"max_seq_length": 4}},
    ]
    yield from (modules() | {MODEL: narrow} | files for files in network_files)


def cross_encoder_cases() -> Iterator[Files]:
    def saved(network: Files, **settings: Any) -> Files:
        return {
            "modules.json": modules()["modules.json"][:1],
            NETWORK: {"transformer_task": "sequence-classification"} | network,
            MODEL: {"model_type": "CrossEncoder"} | settings,
        }

    tanh, older = "torch.nn.modules.activation.Tanh", "sbert_ce_default_activation_function"
    yield {"config.json": {older: "torch.nn.modules.linear.Identity"}}
    yield {"config.json": {older: tanh, "sentence_transformers": {"activation_fn": "torch.nn.Sigmoid"}}}
    yield saved({}, activation_fn=tanh) | {"config.json": {older: "torch.nn.Sigmoid"}}
    yield saved({"max_seq_length": 10}, **PROMPT)


def record_outputs(files: Files, is_cross_encoder: bool) -> dict[str, Any]:
    bert = json.loads(REFERENCES.read_text())["bert"]
    letters = "\n".join(["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *string.ascii_lowercase])
    whole = files | {"config.json": bert["config"] | files.get("config.json", {})}
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), {"model.safetensors": bert["shapes"], "vocab.txt": letters} | whole)
        if is_cross_encoder:
            values = CrossEncoder(folder, device="cpu").predict([(TEXTS[0], TEXTS[1])], convert_to_tensor=True)
        else:
            values = SentenceTransformer(folder, device="cpu").encode(TEXTS, convert_to_tensor=True)
    return {"files": files, "values": numbers(values)}


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    known = dict(vocabularies())
    sections = {
        "inputs": [{"pair": PAIR, "texts": TEXTS, "vocabularies": known}],
        "tokenizers": [
            {"vocabulary": name, "model_type": kind, "files": files} | record_tokens(known[name], kind, files)
            for name, kind, files in tokenizer_cases()
        ],
        "embedders": [record_outputs(files, False) for files in embedder_cases()],
        "cross_encoders": [record_outputs(files, True) for files in cross_encoder_cases()],
    }
    lists = [
        f'"{name}": [\n' + ",\n".join(json.dumps(case, ensure_ascii=False, separators=(",", ":")) for case in cases)
        for name, cases in sections.items()
    ]
    REFERENCES.with_name("settings.json").write_text("{\n" + "\n],\n".join(lists) + "\n]\n}\n")


if __name__ == "__main__":
    main()
