"""`classify`, of texts and of images."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import skimage.data
import torch
import transformers
from PIL import Image, ImageOps

from .common import TEXTS, Checks, Finding, photographs, same_logits, tegula


def text_labels(name: str, query: str | None = None) -> Iterator[Finding]:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32)
    texts = [text for text in TEXTS if text]
    sides = [texts] if query is None else [[query] * len(texts), texts]
    tokens = transformers.AutoTokenizer.from_pretrained(name)(
        *sides, padding=True, truncation=True, return_tensors="pt"
    )
    pairing = [] if query is None else ["--query", query]
    yield same_logits(tegula("classify", "--model", name, *pairing, *texts), model(**tokens).logits)


def image_labels(name: str, preprocessor: str, unscaled_side: int) -> Iterator[Finding]:
    model = transformers.AutoModelForImageClassification.from_pretrained(name, dtype=torch.float32)
    prepare = getattr(transformers, preprocessor).from_pretrained(name)

    def logits(path: Path) -> Any:
        return model(**prepare(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), return_tensors="pt")).logits

    with tempfile.TemporaryDirectory() as folder:
        files = photographs(Path(folder))
        ours = [answer[0]["label"] for answer in tegula("classify", "--model", name, *files)]
        theirs = [model.config.id2label[int(logits(file).argmax())] for file in files]
        differing = [f"{file.name}: {a} for {b}" for file, a, b in zip(files, ours, theirs, strict=True) if a != b]
        yield "top label", f"{len(files) - len(differing)} of {len(files)} agree {differing or ''}", not differing

        # Decoders and resamplers round differently, so only a PNG that needs no resizing gives the same input.
        exact = Path(folder, "exact.png")
        Image.fromarray(skimage.data.chelsea()).resize((unscaled_side, unscaled_side)).save(exact)
        yield same_logits(tegula("classify", "--model", name, "--top", "1000", exact), logits(exact))


CHECKS: Checks = {
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": text_labels,
    "cross-encoder/ms-marco-MiniLM-L6-v2": partial(text_labels, query="What does the cat do?"),
    "microsoft/resnet-50": partial(image_labels, preprocessor="ConvNextImageProcessorPil", unscaled_side=256),
    "google/vit-base-patch16-224": partial(image_labels, preprocessor="ViTImageProcessorPil", unscaled_side=224),
}
