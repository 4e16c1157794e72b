"""Tiny models with random weights, in the shapes that tegula-models' own tests use."""

import json
import string
import struct
import zlib
from pathlib import Path

import numpy as np
import onnx.parser
from safetensors.numpy import load_file, save_file

RECORDS = Path(__file__).parents[2] / "tegula-models/tests/models"
REFERENCES, SPEECH, DETECTORS, VISION = (
    json.loads((RECORDS / f"{name}.json").read_text()) for name in ["references", "speech", "detectors", "vit"]
)
# Long enough that a request which fills it is still running when a test ends it.
CONTEXT = 1 << 17
END_OF_TEXT = 257
# The length of the encoders, with [CLS] and [SEP]. Each letter between spaces is a token.
ENCODER_TOKENS = 24
CHAT_TEMPLATE = (
    "{{ preamble | default('') }}"
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
DATATYPES = {
    "BOOL": "bool",
    **{f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)},
    "FP16": "float16",
    "BF16": "bfloat16",
    "FP32": "float",
    "FP64": "double",
}
GRAPHS = {
    "product": """(float[rows, 2] a, float[2, columns] b) => (float[rows, columns] product, float[rows, 2] negated) {
        product = MatMul(a, b)
        negated = Neg(a)
    }""",
    "identity": "({}) => ({}) {{ {} }}".format(
        ", ".join(f"{element}[n] {name}" for name, element in DATATYPES.items()),
        ", ".join(f"{element}[n] {name}_out" for name, element in DATATYPES.items()),
        " ".join(f"{name}_out = Identity({name})" for name in DATATYPES),
    ),
    "zeros": "(int64[1] shape) => (float[n] zeros) { zeros = ConstantOfShape(shape) }",
    "unusual": """(float8e4m3fn[n] x) => (float[n] wide, seq(float[]) pieces) {
        wide = Cast<to = 1>(x)
        pieces = SplitToSequence(wide)
    }""",
    "texts": """(string[rows, 2] x) => (string[rows, 2] doubled) { doubled = StringConcat(x, x) }""",
    "chances": """(float[rows, 2] x) => (seq(map(string, float)) chances) {
        chances = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(x)
    }""",
    "endless": """(float x) => (float y) {
        y = Loop<body = turn (int64 count, bool go, float old) => (bool go, float new) { new = Neg(old) }>(, , x)
    }""",
}


def write_all(folder):
    """Gives each model's path by its name."""
    paths = {
        "chat": language_model(folder / "chat", chat_template=CHAT_TEMPLATE),
        "base": language_model(folder / "base", context=64),
        "embed": encoder(folder / "embed", architectures=["BertModel"]),
        "rerank": encoder(folder / "rerank", labels=["relevant"]),
        "classify": encoder(folder / "classify", labels=["sad", "calm", "<b>glad</b>"]),
        "vision": network(folder / "vision", "vit"),
        "t5": encoder_decoder(folder / "t5"),
        "whisper": whisper(folder / "whisper"),
        "nli": encoder(folder / "nli", labels=["contradiction", "neutral", "entailment"]),
        "tag": encoder(folder / "tag", ["O", "B-<b>", "I-LOC"], architectures=["BertForTokenClassification"]),
        "answer": encoder(folder / "answer", head="qa_outputs", architectures=["BertForQuestionAnswering"]),
        "detect": recorded(folder / "detect", DETECTORS["detr"]["shapes"], detector_files()),
    }
    for name, kind in {"clip": "clip", "dino": "dinov2", "owl": "owlv2", "depth": "depth-metric"}.items():
        paths[name] = recorded(folder / name, VISION[kind]["shapes"], VISION[kind]["files"])
    write_json(paths["vision"] / "preprocessor_config.json", image_processor_type="ViTImageProcessor", size=32)
    for name, graph in GRAPHS.items():
        paths[name] = folder / f"{name}.onnx"
        header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>'
        onnx.save(onnx.parser.parse_model(f"{header} {name} {graph}"), paths[name])
    return paths


def write_json(path, **settings):
    path.write_text(json.dumps(settings))


def recorded(folder, shapes, files):
    folder.mkdir()
    for name, contents in files.items():
        (folder / name).write_text(contents if isinstance(contents, str) else json.dumps(contents), encoding="utf-8")
    random, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        is_scale = len(shape) == 1 and name.endswith(("weight", "var"))
        weights[name] = np.array(random.uniform(-0.3, 0.3, shape) + is_scale, np.float32)
    save_file(weights, folder / "model.safetensors")
    return folder


def network(folder, kind, shapes=None, **changes):
    record = REFERENCES[kind]
    return recorded(folder, record["shapes"] | (shapes or {}), {"config.json": record["config"] | changes})


def detector_files():
    return {"config.json": DETECTORS["detr"]["config"], "preprocessor_config.json": DETECTORS["detr"]["processor"]}


def whisper(folder):
    # Random text is decoded again at every temperature, so a short context saves much time.
    record, context = SPEECH["80"], 24
    config = record["config"] | {"max_target_positions": context}
    files = {"config.json": config, "generation_config.json": record["generation"] | {"max_length": context}}
    recorded(folder, record["shapes"] | {"model.decoder.embed_positions.weight": [context, 32]}, files)
    # Otherwise the timestamps together would outweigh every word.
    weights = load_file(folder / "model.safetensors")
    weights["model.decoder.layer_norm.weight"] *= 16
    save_file(weights, folder / "model.safetensors")
    names = "endoftext startoftranscript en de fr translate transcribe startoflm startofprev nospeech notimestamps"
    return byte_tokenizer(folder, [f"<|{name}|>" for name in names.split()])


def encoder(folder, labels=("no", "yes"), head="classifier", **changes):
    shapes = {f"{head}.weight": [len(labels), 32], f"{head}.bias": [len(labels)]}
    network(folder, "bert", shapes, id2label=dict(enumerate(labels)), label2id=None, **changes)
    (folder / "vocab.txt").write_text(
        "\n".join(["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *string.ascii_lowercase])
    )
    write_json(folder / "tokenizer_config.json", pad_token="[PAD]")
    return folder


def language_model(folder, context=CONTEXT, **tokenizer_config):
    return byte_tokenizer(network(folder, "llama", max_position_embeddings=context), **tokenizer_config)


def encoder_decoder(folder):
    return byte_tokenizer(network(folder, "t5"), tokenizer_class="PreTrainedTokenizerFast")


def byte_tokenizer(folder, special=("<s>", "</s>"), **tokenizer_config):
    """Each byte is the token of its own number."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in printable]
    vocabulary = {chr(byte): byte for byte in printable} | {chr(256 + at): byte for at, byte in enumerate(others)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    specials = [{"id": 256 + at, "content": text, "special": True, **flags} for at, text in enumerate(special)]
    steps = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    write_json(folder / "tokenizer.json", added_tokens=specials, pre_tokenizer=steps, decoder=steps, model=model)
    write_json(folder / "tokenizer_config.json", **tokenizer_config)
    return folder


def png(seed, side=16):
    """Noise, or black if there is no seed."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = np.random.default_rng(seed).integers(0, 256, (side, 1 + 3 * side), np.uint8)
    rows[:, : None if seed is None else 1] = 0
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows.tobytes())) + chunk(b"IEND", b"")
