"""`detect`, and `classify` with timm's ResNets."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import transformers
from PIL import Image, ImageOps

from .common import Checks, Finding, close, photographs, same_logits, tegula

EDGES = ["xmin", "ymin", "xmax", "ymax"]


def upright(path: Path) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


def objects(name: str) -> Iterator[Finding]:
    model = transformers.AutoModelForObjectDetection.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")

    def theirs(path: Path, threshold: float) -> dict[str, Any]:
        picture = upright(path)
        outputs = model(**processor(picture, return_tensors="pt"))
        [found] = processor.post_process_object_detection(outputs, threshold, [picture.size[::-1]])
        return {key: values.numpy() for key, values in found.items()}

    def paired(path: Path, threshold: float) -> tuple[dict[str, Any], dict[str, Any]]:
        """Ours and theirs, with each of our objects beside the one that has its label and the nearest box."""
        [found], wanted = (
            tegula("detect", "--model", name, "--threshold", str(threshold), path),
            theirs(path, threshold),
        )
        labels = np.array([model.config.id2label[label] for label in wanted["labels"]])
        boxes = np.array([[it["box"][edge] for edge in EDGES] for it in found])
        distances = np.abs(boxes[:, None] - wanted["boxes"]).max(-1)
        order = np.where(np.array([[it["label"]] for it in found]) == labels, distances, np.inf).argmin(1)
        is_same = sorted(order) == list(range(len(labels))) and list(labels[order]) == [it["label"] for it in found]
        ours = {"scores": np.array([it["score"] for it in found]), "boxes": boxes, "is_same": is_same}
        return ours, {key: values[order] for key, values in wanted.items()}

    with tempfile.TemporaryDirectory() as folder:
        photographs(Path(folder))
        Image.fromarray(skimage.data.astronaut()[:, 60:420]).save(Path(folder, "tall.png"))
        # JPEG decoders round differently, so only a PNG gives the very same input.
        for file in ["1-alpha.png", "tall.png"]:
            ours, wanted = paired(Path(folder, file), 0)
            yield f"{file}: labels", f"of {len(ours['scores'])} queries", ours["is_same"]
            yield close(f"{file}: scores", ours["scores"], wanted["scores"])
            yield close(f"{file}: boxes", ours["boxes"], wanted["boxes"])
        for file in ["1-turned.jpg", "0.webp"]:
            ours, wanted = paired(Path(folder, file), 0.9)
            error = np.abs(ours["boxes"] - wanted["boxes"]).max()
            yield file, f"{len(ours['scores'])} objects, within {error:.2f} pixels", ours["is_same"] and error < 1


def timm_labels(name: str) -> Iterator[Finding]:
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        files = photographs(Path(folder))
        ours = tegula("classify", "--model", name, "--top", "1000", *files)
        logits = model(**processor([upright(file) for file in files])).logits
    agreeing = sum(
        it[0]["label"] == model.config.id2label[int(row.argmax())] for it, row in zip(ours, logits, strict=True)
    )
    yield "top label", f"{agreeing} of {len(files)} agree", agreeing == len(files)
    exact = [index for index, file in enumerate(files) if file.suffix == ".png"]
    yield same_logits([ours[index] for index in exact], logits[exact])


CHECKS: Checks = {
    "facebook/detr-resnet-50": objects,
    "timm/resnet18.a1_in1k": timm_labels,
    "timm/resnet50.a1_in1k": timm_labels,
}
