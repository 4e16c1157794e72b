"""Records what `transformers` computes with tiny random vision transformers: ViT, DINOv2, CLIP, OWL and Depth Anything.

    python checks/tiny_vit.py

Images go through each model's image processor, in its version for Pillow, and through the task's pipeline.
"""

import json
import string
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_models import REFERENCES, noise, numbers, weight

# Heights and widths: one to shrink a little, one to shrink so far that OWLv2 blurs it, and one to enlarge.
SIZES = [(45, 70), (150, 101), (13, 18)]
TEXTS = ["The cat's  TILE, 42!", "a", "one <|endoftext|> two", "café roof"]
LABELS = ["a cat", "the tile", "roof!"]
THRESHOLD = 0.5

BLOCKS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
VIT = BLOCKS | {"intermediate_size": 48, "image_size": 32, "patch_size": 8}
# The table of positions is 6 by 6, which no image matches.
DINO = BLOCKS | {"mlp_ratio": 2, "image_size": 42, "patch_size": 7}
SQUARE = {"image_processor_type": "ViTImageProcessor", "size": 32}
CROPPED = {"image_processor_type": "BitImageProcessor", "size": 36, "crop_size": {"height": 28, "width": 35}}

MERGES = ["t h", "th e</w>", "c a", "ca t</w>", "o o", "' s</w>"]
CHARACTERS = string.punctuation + string.digits + string.ascii_lowercase + "Ã©"
PIECES = [*CHARACTERS, *(f"{it}</w>" for it in CHARACTERS), *(it.replace(" ", "") for it in MERGES)]
VOCABULARY = {piece: number for number, piece in enumerate([*PIECES, "<|startoftext|>", "<|endoftext|>"])}
END = len(VOCABULARY) - 1
TEXT = VIT | {"vocab_size": END + 1, "max_position_embeddings": 32, "bos_token_id": END - 1, "eos_token_id": END}
CLIP = {"text_config": TEXT | {"num_attention_heads": 2}, "vision_config": VIT, "projection_dim": 32}
CLIP_IMAGES = {"feature_extractor_type": "CLIPFeatureExtractor", "size": 32, "crop_size": 32}
# As in the first checkpoints: a second set of settings, which replaces the first, and an end of text that is none.
OLD_CLIP = {
    "text_config": {"hidden_act": "relu"},
    "text_config_dict": TEXT | {"bos_token_id": 0, "eos_token_id": 2},
    "vision_config": {"hidden_act": "relu"},
    "vision_config_dict": VIT | {"hidden_act": "gelu"},
}

BACKBONE = DINO | {"model_type": "dinov2", "num_hidden_layers": 4, "reshape_hidden_states": False}
DEPTH = {"patch_size": 7, "reassemble_hidden_size": 32, "fusion_hidden_size": 8, "head_hidden_size": 8}
DPT = {"image_processor_type": "DPTImageProcessor", "size": 35, "ensure_multiple_of": 7}
METRIC = {"depth_estimation_type": "metric", "max_depth": 20, "reassemble_factors": [3, 1, 0.5], "head_in_index": 1}

MODELS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "vit-pooled": ("ViTModel", VIT, SQUARE),
    "vit-renamed": ("ViTForImageClassification", VIT | {"num_labels": 4, "qkv_bias": False}, SQUARE),
    "dinov2": ("Dinov2Model", DINO | {"use_swiglu_ffn": True}, CROPPED),
    "dinov2-renamed": ("Dinov2ForImageClassification", DINO | {"use_swiglu_ffn": True, "num_labels": 4}, CROPPED),
    "dinov2-registers": ("Dinov2WithRegistersForImageClassification", DINO | {"num_labels": 4}, CROPPED),
    "clip": ("CLIPModel", CLIP, CLIP_IMAGES),
    "clip-old": ("CLIPModel", CLIP, CLIP_IMAGES),
    "owlv2": ("Owlv2ForObjectDetection", CLIP, {"image_processor_type": "Owlv2ImageProcessor", "size": 32}),
    "owlvit": ("OwlViTForObjectDetection", CLIP, {"image_processor_type": "OwlViTImageProcessor", "size": [32, 32]}),
    "depth": (
        "DepthAnythingForDepthEstimation",
        DEPTH | {"backbone_config": BACKBONE | {"out_indices": [1, 2, 3, 4]}, "neck_hidden_sizes": [4, 6, 8, 10]},
        DPT | {"keep_aspect_ratio": True},
    ),
    "depth-metric": (
        "DepthAnythingForDepthEstimation",
        DEPTH | METRIC | {"backbone_config": BACKBONE | {"out_indices": [0, 2, -1]}, "neck_hidden_sizes": [4, 6, 8]},
        DPT,
    ),
}


def picture(height: int, width: int) -> Image.Image:
    levels = noise("pixels", height * width * 3) * 4
    return Image.fromarray(levels.reshape(height, width, 3).to(torch.uint8).numpy())


def tokenizer_files(model_type: str) -> dict[str, Any]:
    """OWL's checkpoints pad with `!`, which makes that a special token."""
    padding = {} if model_type == "clip" else {"pad_token": "!"}
    return {
        "vocab.json": VOCABULARY,
        "merges.txt": "\n".join(["#version: 0.2", *MERGES, ""]),
        "tokenizer_config.json": {"tokenizer_class": "CLIPTokenizer"} | padding,
    }


def answers(model: Any, folder: str) -> dict[str, Any]:
    images, kind = [picture(*size) for size in SIZES], model.config.model_type
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    parts = {"model": model, "image_processor": processor, "device": "cpu"}
    if kind == "depth_anything":
        maps = transformers.pipeline("depth-estimation", **parts)(images)
        return {"depths": [numbers(it["predicted_depth"].flatten()[::53]) for it in maps]}
    pixels = processor(images, return_tensors="pt")["pixel_values"]
    if kind not in ("clip", "owlv2", "owlvit"):
        outputs = model.base_model(pixels)
        pooled = outputs.last_hidden_state[:, 0] if outputs.pooler_output is None else outputs.pooler_output
        scores = {} if model is model.base_model else {"scores": numbers(model(pixels).logits.softmax(-1))}
        return {"images": numbers(pooled)} | scores
    tokenizer = parts["tokenizer"] = transformers.AutoTokenizer.from_pretrained(folder)
    if kind == "clip":
        tokens = tokenizer(TEXTS, padding=True, return_tensors="pt")
        ranked = transformers.pipeline("zero-shot-image-classification", **parts)(images, candidate_labels=LABELS)
        return {
            "images": numbers(model.get_image_features(pixels).pooler_output),
            "texts": numbers(model.get_text_features(**tokens).pooler_output),
            "ranked": ranked,
        }
    detect = transformers.pipeline("zero-shot-object-detection", **parts)
    # The pipeline would cut each edge to a whole number.
    detect._get_bounding_box = numbers
    found = [detect(image, candidate_labels=LABELS, threshold=THRESHOLD) for image in images]
    return {"objects": [[[it["label"], round(it["score"], 7), it["box"]] for it in objects] for objects in found]}


def record(name: str, class_name: str, settings: dict[str, Any], processor: dict[str, Any]) -> dict[str, Any]:
    kind = getattr(transformers, class_name)
    with tempfile.TemporaryDirectory() as folder:
        model = kind(kind.config_class(**json.loads(json.dumps(settings))))
        model.save_pretrained(folder, save_original_format=not name.endswith("-renamed"))
        file = f"{folder}/model.safetensors"
        weights = {name: weight(name, old.shape) for name, old in load_file(file).items() if old.is_floating_point()}
        # Its random value would leave nothing after the last ReLU.
        weights |= {name: torch.tensor([0.1875]) for name in ["head.conv3.bias"] if name in weights}
        save_file(weights, file)
        config = json.loads(Path(folder, "config.json").read_text()) | (OLD_CLIP if name == "clip-old" else {})
        files = {"config.json": config, "preprocessor_config.json": processor}
        files |= tokenizer_files(config["model_type"]) if "text_config" in config else {}
        for path, contents in files.items():
            Path(folder, path).write_text(contents if isinstance(contents, str) else json.dumps(contents))
        shapes = {name: list(tensor.shape) for name, tensor in weights.items()}
        return {"files": files, "shapes": shapes} | answers(kind.from_pretrained(folder, dtype=torch.float32), folder)


def main() -> None:
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    lines = [f'"{name}": {json.dumps(record(name, *it), separators=(",", ":"))}' for name, it in MODELS.items()]
    REFERENCES.with_name("vit.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
