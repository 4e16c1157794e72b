"""Records what the pipelines of `transformers` find with tiny random detectors, and with timm's ResNets.

    python checks/tiny_detectors.py

The weights follow from their names, as in `tiny_models.py`, and the picture from its size.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_models import REFERENCES, noise, numbers, weight

HEIGHT, WIDTH = 45, 70
GAIN = 10
LABELS = {"id2label": {0: "cat", 1: "dog", 2: "roof"}}

RESNET = {"embedding_size": 8, "hidden_sizes": [8, 12, 16, 20], "depths": [1, 1, 1, 1]}
DETR = LABELS | {"d_model": 16, "num_queries": 6, "encoder_layers": 1, "decoder_layers": 2}
DETR |= {"encoder_attention_heads": 2, "decoder_attention_heads": 4, "encoder_ffn_dim": 24, "decoder_ffn_dim": 20}
DETR_RESNET = DETR | {"backbone_config": RESNET | {"model_type": "resnet", "out_features": ["stage3"]}}
DETR_PROCESSOR = {"image_processor_type": "DetrImageProcessor", "size": {"shortest_edge": 90, "longest_edge": 120}}

RT_RESNET = RESNET | {"model_type": "rt_detr_resnet", "out_indices": [2, 3, 4]}
RT_DETR = DETR | {"encoder_hidden_dim": 16, "decoder_in_channels": [16] * 3, "num_queries": 10, "num_denoising": 0}
# Two maps are enough for most cases, and keep the record short.
TWO_MAPS = {"encoder_in_channels": [0, 0], "decoder_in_channels": [16, 16], "encode_proj_layers": [1]}
RT_PROCESSOR = {"image_processor_type": "RTDetrImageProcessor", "size": {"height": 64, "width": 96}}

HGNET = {
    "model_type": "hgnet_v2",
    "out_indices": [1, 2],
    "depths": [1, 1],
    "hidden_sizes": [12, 16],
    "stem_channels": [3, 8, 8],
    "stage_in_channels": [8, 12],
    "stage_mid_channels": [4, 8],
    "stage_out_channels": [12, 16],
    "stage_num_blocks": [1, 2],
    "stage_downsample": [False, True],
    "stage_light_block": [False, True],
    "stage_kernel_size": [3, 5],
    "stage_numb_of_layers": [2, 2],
}
D_FINE = RT_DETR | TWO_MAPS | {"num_feature_levels": 2, "max_num_bins": 8, "lqe_hidden_dim": 8, "depth_mult": 0.34}

# The class, its settings and the image processor's.
DETECTORS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "detr": ("DetrForObjectDetection", DETR_RESNET, DETR_PROCESSOR),
    "detr-timm-dilated": (
        "DetrForObjectDetection",
        DETR | {"backbone": "test_resnet", "dilation": True, "auxiliary_loss": True},
        {"feature_extractor_type": "DetrFeatureExtractor", "size": 64, "max_size": 200},
    ),
    "detr-padded": (
        "DetrForObjectDetection",
        DETR_RESNET | {"position_embedding_type": "learned", "activation_function": "gelu"},
        DETR_PROCESSOR | {"size": {"max_height": 112, "max_width": 112}, "pad_size": {"height": 128, "width": 144}},
    ),
    "rt_detr": (
        "RTDetrForObjectDetection",
        RT_DETR | {"backbone_config": RT_RESNET | {"layer_type": "basic"}, "hidden_expansion": 0.5},
        RT_PROCESSOR,
    ),
    "rt_detr_v2": (
        "RTDetrV2ForObjectDetection",
        RT_DETR
        | TWO_MAPS
        | {"backbone_config": RT_RESNET | {"out_indices": [1, 2]}, "decoder_offset_scale": 0.8}
        | {"normalize_before": True, "batch_norm_eps": 0.1, "layer_norm_eps": 0.01},
        # At this width, the outermost anchors are too near to the edge to be used.
        RT_PROCESSOR | {"size": {"height": 32, "width": 224}, "do_normalize": True},
    ),
    "rt_detr_v2-discrete": (
        "RTDetrV2ForObjectDetection",
        RT_DETR
        | TWO_MAPS
        | {"backbone_config": RT_RESNET | {"out_indices": [2, 3]}, "num_feature_levels": 2, "decoder_n_levels": 2}
        | {"decoder_method": "discrete", "decoder_n_points": 3},
        RT_PROCESSOR | {"size": {"max_height": 128, "max_width": 75}},
    ),
    "d_fine": (
        "DFineForObjectDetection",
        D_FINE | {"backbone_config": HGNET | {"use_learnable_affine_block": True}, "decoder_n_points": [3, 6]},
        RT_PROCESSOR,
    ),
    "d_fine-narrow-decoder": (
        "DFineForObjectDetection",
        D_FINE
        | {"backbone_config": HGNET, "d_model": 8, "decoder_attention_heads": 2, "decoder_layers": 3}
        | {"hidden_expansion": 0.5},
        RT_PROCESSOR,
    ),
}
# These are saved as `transformers` holds them in memory, and not under the names that the hub's checkpoints have.
UNCONVERTED = {"detr-padded", "rt_detr_v2-discrete", "d_fine-narrow-decoder"}

SMALL = {"layers": [1, 2, 1, 1], "channels": [4, 8, 8, 8]}
# The architecture, its arguments and its `pretrained_cfg`. A margin of 3 or 7 pixels shows how the crop is rounded.
CLASSIFIERS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "resnet18": ("resnet18", SMALL, {"input_size": [3, 40, 40], "crop_pct": 0.92}),
    "resnext50d": (
        "resnext50d_32x4d",
        SMALL | {"stem_width": 4, "cardinality": 2, "base_width": 32},
        {"input_size": [3, 36, 52], "crop_pct": 0.83, "crop_mode": "squash", "interpolation": "bilinear"},
    ),
    "wide_resnet50-dilated": (
        "wide_resnet50_2",
        SMALL | {"output_stride": 8},
        {"input_size": [3, 40, 40], "crop_pct": 1.1, "mean": [0.5, 0.4, 0.3], "std": [0.3, 0.4, 0.5]},
    ),
}


def picture() -> Image.Image:
    levels = noise("picture", HEIGHT * WIDTH * 3).reshape(HEIGHT, WIDTH, 3) * 4
    return Image.fromarray(levels.to(torch.uint8).numpy())


def lively(name: str, shape: torch.Size) -> torch.Tensor:
    """Scaled so that a signal keeps its size through many narrow layers. Otherwise all queries end up alike."""
    return weight(name, shape) * (GAIN / shape[1:].numel() ** 0.5 if len(shape) > 1 else 1)


def with_named_weights(folder: Path) -> dict[str, Any]:
    """Replaces the weights in the folder, and gives what a test needs to make the same."""
    file = folder / "model.safetensors"
    weights = {name: lively(name, old.shape) for name, old in load_file(file).items() if old.is_floating_point()}
    save_file(weights, file)
    shapes = {name: list(tensor.shape) for name, tensor in weights.items()}
    return {"config": json.loads((folder / "config.json").read_text()), "shapes": shapes}


def record_detector(folder: Path, name: str) -> dict[str, Any]:
    class_name, settings, processing = DETECTORS[name]
    kind = getattr(transformers, class_name)
    kind(kind.config_class(**settings)).save_pretrained(folder, save_original_format=name not in UNCONVERTED)
    (folder / "preprocessor_config.json").write_text(json.dumps(processing))
    record = with_named_weights(folder)
    model = kind.from_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    outputs = model(**processor(picture(), return_tensors="pt"))
    [found] = processor.post_process_object_detection(outputs, 0, [(HEIGHT, WIDTH)])
    objects = [
        {"label": model.config.id2label[label.item()], "score": numbers(score)[0], "box": numbers(box)}
        for label, score, box in zip(found["labels"], found["scores"], found["boxes"], strict=True)
    ]
    return record | {"processor": processing, "objects": sorted(objects, key=lambda it: -it["score"])}


def record_classifier(folder: Path, name: str) -> dict[str, Any]:
    architecture, arguments, processing = CLASSIFIERS[name]
    config = {"architecture": architecture, "num_classes": 5, "model_args": arguments, "pretrained_cfg": processing}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(timm.create_model(architecture, num_classes=5, **arguments).state_dict(), folder / "model.safetensors")
    record = with_named_weights(folder)
    model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    pixels = processor(picture())
    embedding = transformers.AutoModel.from_pretrained(folder)(**pixels).pooler_output
    return record | {"logits": numbers(model(**pixels).logits), "embedding": numbers(embedding)}


def main() -> None:
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    lines = []
    for names, record in [(DETECTORS, record_detector), (CLASSIFIERS, record_classifier)]:
        for name in names:
            with tempfile.TemporaryDirectory() as folder:
                lines.append(f'"{name}": {json.dumps(record(Path(folder), name), separators=(",", ":"))}')
    REFERENCES.with_name("detectors.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
