"""Vision transformers: DINOv2 from the hub, and CLIP, OWLv2 and Depth Anything with random weights.

The random models have the sizes of the real ones, but for OWLv2's number of blocks.
"""

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from tiny_vit import END, tokenizer_files
from transformers.image_utils import load_image

from .common import Checks, Finding, close, photographs, tegula

LABELS = ["a cat", "a cup of coffee", "a rocket"]
TOKENS = {"bos_token_id": END - 1, "eos_token_id": END}


def lossless(folder: str) -> list[Path]:
    """Decoders of JPEG round differently, which would hide the errors of the networks."""
    return [path for path in photographs(Path(folder)) if path.name.endswith("-alpha.png")]


def opened(paths: list[Path]) -> list[Image.Image]:
    return [load_image(str(path)) for path in paths]


def processor(name: str) -> Any:
    return transformers.AutoImageProcessor.from_pretrained(name, backend="pil")


def embeddings(name: str) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as folder:
        paths = photographs(Path(folder))
        ours = np.array(tegula("embed", "--model", name, *paths)["embeddings"])
        pixels = processor(name)(opened(paths), return_tensors="pt")
    theirs = transformers.AutoModel.from_pretrained(name)(**pixels).last_hidden_state[:, 0].numpy()
    exact = [path.suffix != ".jpg" for path in paths]
    yield close("embeddings of PNG and WebP files", ours[exact], theirs[exact])
    cosine = ((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)).min()
    yield "embeddings, with JPEG files", f"least cosine {cosine:.6f}", cosine >= 0.999


def save(model: Any, folder: str, images: dict[str, Any]) -> None:
    model.eval().save_pretrained(folder)
    files = {"preprocessor_config.json": images} | tokenizer_files(model.config.model_type)
    for name, contents in files.items():
        Path(folder, name).write_text(contents if isinstance(contents, str) else json.dumps(contents))


def clip(folder: str, paths: list[Path]) -> Iterator[Finding]:
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=TOKENS))
    save(model, folder, {"image_processor_type": "CLIPImageProcessor"})
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(LABELS, padding=True, return_tensors="pt")
    theirs = model(**tokens, **processor(folder)(opened(paths), return_tensors="pt"))
    ours = np.array(tegula("embed", "--model", folder, "--normalize", *paths, *LABELS)["embeddings"])
    yield close("embeddings", ours, torch.cat([theirs.image_embeds, theirs.text_embeds]).numpy())


def owlv2(folder: str, paths: list[Path]) -> Iterator[Finding]:
    sizes = {"text_config": TOKENS, "vision_config": {"image_size": 960, "num_hidden_layers": 2}}
    model = transformers.Owlv2ForObjectDetection(transformers.Owlv2Config(**sizes))
    # The first weights of the heads are so large that most scores and edges would be 0 or 1.
    for layer in [*model.class_head.children(), *model.box_head.children()]:
        getattr(layer, "reset_parameters", lambda: None)()
    save(model, folder, {"image_processor_type": "Owlv2ImageProcessor"})
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(LABELS[0], return_tensors="pt")
    # One to enlarge, and one to blur and shrink.
    opened(paths)[1].resize((1701, 2600)).save(paths[1])
    for path, image in zip(paths, opened(paths[:2]), strict=False):
        outputs = model(**tokens, **processor(folder)(image, return_tensors="pt"))
        (theirs,) = processor(folder).post_process_object_detection(outputs, 0, [image.size[::-1]])
        (found,) = tegula("detect", "--model", folder, "--labels", LABELS[0], "--threshold", "0", path)
        scores, boxes = np.array([[it["score"] for it in found]]), [list(it["box"].values()) for it in found]
        yield close("scores", scores, theirs["scores"].sort(descending=True).values[None].numpy())
        yield close("boxes", np.sort(boxes, axis=0).T, np.sort(theirs["boxes"].numpy(), axis=0).T)


def depth(folder: str, paths: list[Path]) -> Iterator[Finding]:
    backbone = {"image_size": 518, "hidden_size": 384, "num_attention_heads": 6, "out_indices": [3, 6, 9, 12]}
    backbone |= {"model_type": "dinov2", "reshape_hidden_states": False}
    model = transformers.DepthAnythingForDepthEstimation(transformers.DepthAnythingConfig(backbone_config=backbone))
    # Positive last weights leave something after the last ReLU.
    model.head.conv3.weight.abs_()
    images = {"image_processor_type": "DPTImageProcessor", "size": 518, "ensure_multiple_of": 14}
    save(model, folder, images | {"keep_aspect_ratio": True})
    estimate = transformers.pipeline("depth-estimation", model=model, image_processor=processor(folder), device="cpu")
    tegula("depth", "--model", folder, paths[0], "-o", f"{folder}/depth.npy")
    theirs = estimate(opened(paths)[0])["predicted_depth"].numpy()
    yield close("each row of depths", np.load(f"{folder}/depth.npy"), theirs)


def random(check: Callable[[str, list[Path]], Iterator[Finding]], _name: str) -> Iterator[Finding]:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as model, tempfile.TemporaryDirectory() as images:
        yield from check(model, lossless(images))


CHECKS: Checks = {
    "facebook/dinov2-small": embeddings,
    "random CLIP ViT-B/32": partial(random, clip),
    "random OWLv2 base": partial(random, owlv2),
    "random Depth Anything V2 Small": partial(random, depth),
}
