"""Full-size models with random weights. Each is written under `target/` the first time."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from .inputs import SENTENCES, decoded, photographs

FOLDER = Path(__file__).resolve().parents[2] / "target/random-models"
COCO_LABELS = 80

#: A model, and what prepares its inputs.
Parts = tuple[Any, Any]


def _clip_tokenizer() -> tuple[Any, dict[str, int]]:
    """One that has learned our texts, so that a word is one token, and the ids that a model must know."""
    tokenizer = hf.CLIPTokenizer().train_new_from_iterator(
        [*SENTENCES, "a photo of a cat, cup, rocket or flower"], 4000
    )
    # A model finds the end of a text by its id, or by its being the highest.
    ordinary = sorted(set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens))
    vocabulary = {token: id for id, token in enumerate([*ordinary, tokenizer.bos_token, tokenizer.eos_token])}
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    tokenizer = hf.CLIPTokenizer(vocab=vocabulary, merges=list(map(tuple, merges)))
    return tokenizer, {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}


def _rt_detr() -> Parts:
    """As PekingU/rtdetr_v2_r50vd."""
    return hf.RTDetrV2ForObjectDetection(hf.RTDetrV2Config(num_labels=COCO_LABELS)), hf.RTDetrImageProcessor()


def _d_fine() -> Parts:
    """With the default sizes of `transformers`, which are about those of the large checkpoint."""
    return hf.DFineForObjectDetection(hf.DFineConfig(num_labels=COCO_LABELS)), hf.RTDetrImageProcessor()


def _owl() -> Parts:
    """As google/owlv2-base-patch16-ensemble."""
    tokenizer, ids = _clip_tokenizer()
    tokenizer.model_max_length = 16
    config = hf.Owlv2Config(text_config=ids, vision_config={"image_size": 960})
    model = hf.Owlv2ForObjectDetection(config)
    # At their usual size, these would round the best scores to 1, and any two answers would agree.
    for layer in (model.class_head.logit_shift, model.class_head.logit_scale):
        torch.nn.init.normal_(layer.weight, std=0.02)
    return model, hf.Owlv2Processor(hf.Owlv2ImageProcessor(), tokenizer)


def _depth() -> Parts:
    """As depth-anything/Depth-Anything-V2-Small-hf."""
    sizes = {"size": {"height": 518, "width": 518}, "keep_aspect_ratio": True, "ensure_multiple_of": 14}
    colours = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    return hf.DepthAnythingForDepthEstimation(hf.DepthAnythingConfig()), hf.DPTImageProcessor(**sizes, **colours)


def _clip() -> Parts:
    """As openai/clip-vit-base-patch32."""
    tokenizer, ids = _clip_tokenizer()
    return hf.CLIPModel(hf.CLIPConfig(text_config=ids)), hf.CLIPProcessor(hf.CLIPImageProcessor(), tokenizer)


def _deberta() -> Parts:
    """As microsoft/deberta-v3-base, with T5's pieces."""
    sizes = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
    relative = {"relative_attention": True, "position_buckets": 256, "pos_att_type": ["p2c", "c2p"]}
    relative |= {"norm_rel_ebd": "layer_norm", "share_att_key": True, "position_biased_input": False}
    config = hf.DebertaV2Config(**sizes, **relative, pooler_hidden_size=768, num_labels=3)
    source = hf.AutoTokenizer.from_pretrained("google-t5/t5-small").backend_tokenizer
    pieces = [tuple(piece) for piece in json.loads(source.to_str())["model"]["vocab"][3:32000]]
    special = [(token, 0.0) for token in ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]]
    tokenizer = hf.DebertaV2Tokenizer(vocab=special + pieces, unk_id=3, model_max_length=512)
    return hf.DebertaV2ForSequenceClassification(config), tokenizer


MAKERS: dict[str, Callable[[], Parts]] = {
    "rt-detr-v2": _rt_detr,
    "d-fine": _d_fine,
    "owlv2": _owl,
    "depth-anything": _depth,
    "clip": _clip,
    "deberta-v3": _deberta,
}


def _even_out(model: Any, processor: Any) -> None:
    """Scales each convolution to outputs of unit size. Left alone, they fade into subnormal numbers, which are slow."""

    def rescale(layer: Any, _: object, output: Any) -> Any:
        factor = 1 / output.square().mean().sqrt()
        for values in layer.parameters():
            values.mul_(factor)
        return output * factor

    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d)]
    hooks = [layer.register_forward_hook(rescale) for layer in layers]
    with torch.no_grad():
        model.eval()(**processor(decoded(photographs()[:1]), return_tensors="pt"))
    for hook in hooks:
        hook.remove()


def random_model(name: str) -> str:
    path = FOLDER / name
    if not path.exists():
        torch.manual_seed(0)
        model, processor = MAKERS[name]()
        if isinstance(processor, hf.BaseImageProcessor):
            _even_out(model, processor)
        draft = path.with_suffix(".incomplete")
        model.save_pretrained(draft)
        processor.save_pretrained(draft)
        draft.rename(path)
    return str(path)
