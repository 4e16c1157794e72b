"""The tasks on images, from the bytes of JPEG files. Each function loads a model in both libraries."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers as hf

from tegula import models

from .inputs import decoded, photographs
from .workload import Run, Workload

THINGS = ["a photo of a cat", "a photo of a cup", "a photo of a rocket", "a photo of a flower"]
#: How many of a detector's best scores are compared. Random weights may give none above a threshold, so there is none.
COMPARED_SCORES = 5


def _in_both_layouts(run: Callable[[Any], Any], kind: Any, name: str) -> dict[str, Run]:
    """PyTorch's convolutions are often faster with the channels last."""
    model = kind.from_pretrained(name, dtype=torch.float32)
    reordered = copy.deepcopy(model).to(memory_format=torch.channels_last)
    return {"channels first": partial(run, model), "channels last": partial(run, reordered)}


def _best(scores: Any) -> Any:
    return np.sort(scores)[::-1][:COMPARED_SCORES]


def classify(name: str, threads: int) -> Workload:
    files, classifier = photographs(), models.Classifier(name, threads=threads)
    prepare = hf.AutoImageProcessor.from_pretrained(name)

    def theirs(model: Any) -> Any:
        return model(**prepare(decoded(files), return_tensors="pt")).logits.softmax(1).amax(1).numpy()

    return Workload(
        f"Classify {len(files)} photographs",
        lambda: [labels[0].score for labels in classifier.classify(files)],
        _in_both_layouts(theirs, hf.AutoModelForImageClassification, name),
    )


def embed(name: str, threads: int) -> Workload:
    files, embedder = photographs(), models.Embedder(name, threads=threads)
    model, prepare = (
        hf.AutoModel.from_pretrained(name, dtype=torch.float32),
        hf.AutoImageProcessor.from_pretrained(name),
    )
    forward = getattr(model, "get_image_features", model)

    def directions(vectors: Any) -> Any:
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def theirs() -> Any:
        return directions(forward(**prepare(decoded(files), return_tensors="pt")).pooler_output.numpy())

    about = f"Embed {len(files)} photographs"
    return Workload(about, lambda: directions(embedder.embed(files)), {"one batch": theirs})


def detect(name: str, threads: int) -> Workload:
    files, detector = photographs()[:1], models.Detector(name, threads=threads)
    prepare = hf.AutoImageProcessor.from_pretrained(name)

    def theirs(model: Any) -> Any:
        (image,) = decoded(files)
        output = model(**prepare(image, return_tensors="pt"))
        return _best(prepare.post_process_object_detection(output, 0.0, [image.size[::-1]])[0]["scores"].numpy())

    return Workload(
        "Detect in a photograph",
        lambda: _best([found.score for found in detector.detect(files, threshold=0.0)[0]]),
        _in_both_layouts(theirs, hf.AutoModelForObjectDetection, name),
    )


def detect_among(name: str, threads: int) -> Workload:
    files, detector = photographs()[:1], models.Detector(name, threads=threads)
    model = hf.AutoModelForZeroShotObjectDetection.from_pretrained(name, dtype=torch.float32)
    prepare = hf.AutoProcessor.from_pretrained(name)

    def theirs() -> Any:
        (image,) = decoded(files)
        output = model(**prepare(text=[THINGS], images=image, return_tensors="pt"))
        prepare.post_process_grounded_object_detection(output, 0.0, [image.size[::-1]])
        # That lists a box only under its best label. The pipeline lists it under each, as we do.
        return _best(output.logits.sigmoid().flatten().numpy())

    return Workload(
        f"Detect {len(THINGS)} labels in a photograph",
        lambda: _best([found.score for found in detector.detect(files, threshold=0.0, labels=THINGS)[0]]),
        {"all labels at once": theirs},
    )


def depth(name: str, threads: int) -> Workload:
    file, estimator = photographs()[0], models.DepthEstimator(name, threads=threads)
    prepare = hf.AutoImageProcessor.from_pretrained(name)

    def theirs(model: Any) -> Any:
        (image,) = decoded([file])
        output = model(**prepare(image, return_tensors="pt"))
        return prepare.post_process_depth_estimation(output, [image.size[::-1]])[0]["predicted_depth"].numpy()

    variants = _in_both_layouts(theirs, hf.AutoModelForDepthEstimation, name)
    return Workload("Estimate a photograph's depth", lambda: estimator.estimate(file), variants)
