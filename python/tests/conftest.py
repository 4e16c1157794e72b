import json
import os
import string
from pathlib import Path

import numpy as np
import pytest
from sounds import write_whisper_files

os.environ |= {"HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1", "TEGULA_POISON": "1"}

REFERENCES = Path(__file__).parents[2] / "crates/tegula-models/tests/models/references.json"


# BERT under other heads: the class, the name of the last layer, and its labels.
HEADS = {
    "tagger": ("BertForTokenClassification", "classifier", ["LABEL_0", "LABEL_1"]),
    "answerer": ("BertForQuestionAnswering", "qa_outputs", ["start", "end"]),
    "inference": ("BertForSequenceClassification", "classifier", ["contradiction", "neutral", "entailment"]),
    "reranker": ("BertForSequenceClassification", "classifier", ["LABEL_0"]),
}


def write_weights(folder, shapes):
    """Random ones. Scales and variances lie around 1."""
    random, header, data = np.random.default_rng(0), {}, b""
    for weight, shape in shapes.items():
        is_scale = len(shape) == 1 and weight.endswith(("weight", "var"))
        values = random.normal(is_scale, 0.2, shape).astype("<f4").tobytes()
        header[weight] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
        data += values
    encoded = json.dumps(header).encode()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.safetensors").write_bytes(len(encoded).to_bytes(8, "little") + encoded + data)


def write_tiny_model(folder, name):
    """One of the networks that the Rust tests use, with random weights, and a token for each letter."""
    head, name = HEADS.get(name), "bert" if name in HEADS else name
    file, key = (REFERENCES.with_name("speech.json"), "80") if name == "whisper" else (REFERENCES, name)
    reference = json.loads(file.read_text())[key]
    if head:
        kind, layer, labels = head
        reference["config"] |= {"architectures": [kind], "id2label": dict(enumerate(labels)), "label2id": None}
        reference["shapes"] |= {f"{layer}.weight": [len(labels), 32], f"{layer}.bias": [len(labels)]}
    write_weights(folder, reference["shapes"])
    (folder / "config.json").write_text(json.dumps(reference["config"]))
    if name == "whisper":
        return write_whisper_files(folder, reference)
    if name == "vit":
        (folder / "preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 32}')
        return folder
    tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *string.ascii_lowercase]
    if name == "llama":
        # Enough to spell JSON, since a token with ## follows the one before without a space.
        tokens += [f"##{character}" for character in string.printable]
    tokens += [f"w{number}" for number in range(len(tokens), reference["config"]["vocab_size"])]
    words = {"type": "WordLevel", "vocab": {token: id for id, token in enumerate(tokens)}, "unk_token": "[UNK]"}
    ends = {"type": "BertProcessing", "cls": ["[CLS]", 0], "sep": ["[SEP]", 2]} if name == "bert" else None
    tokenizer = {"pre_tokenizer": {"type": "Whitespace"}, "model": words, "post_processor": ends}
    tokenizer["decoder"] = {"type": "WordPiece", "prefix": "##", "cleanup": False}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    template = "{% for message in messages %}{{ message.content }} {% endfor %}z"
    settings = {"pad_token": "[PAD]", "chat_template": None if name == "bert" else template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    names = ["bert", "llama", "vit", "whisper", *HEADS]
    return {name: write_tiny_model(tmp_path_factory.mktemp(name), name) for name in names}


GPUS = [name for name in os.environ.get("TEGULA_TEST_GPUS", "").split(",") if name]


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    os.environ["TEGULA_KERNEL_CACHE"] = str(tmp_path_factory.mktemp("kernels"))


@pytest.fixture(params=["executor", "llvm", *GPUS])
def backend(request, monkeypatch):
    """Each way to run a Python kernel. A device that `TEGULA_TEST_GPUS` names must be there."""
    import tegula.warp as wp

    monkeypatch.setattr(wp.config, "jit", request.param == "llvm")
    with wp.ScopedDevice(request.param if request.param in GPUS else "cpu"):
        yield request.param
    # A kernel keeps its machine code for as long as it is recorded.
    wp.get_module(request.module.__name__).unload()
