"""The standard models and their inputs. Three are downloaded as ONNX, and the rest exported from their weights."""

import json
import shutil
import tempfile
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from .cases import DEFAULT_TOLERANCE, Feed


def text(batch: int, length: int) -> Feed:
    """Each row is a little shorter than the one before, and padded."""
    real = np.linspace(length, length * 9 // 16, batch).astype(np.int64)
    mask = (np.arange(length) < real[:, None]).astype(np.int64)
    words = np.random.default_rng([batch, length]).integers(1000, 25000, mask.shape)
    return {"input_ids": np.where(mask, words, 0), "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def prompt(batch: int, length: int) -> Feed:
    return {name: values for name, values in text(batch, length).items() if name != "token_type_ids"}


def pictures(batch: int) -> Feed:
    return {"pixel_values": np.random.default_rng(1).normal(size=(batch, 3, 224, 224)).astype(np.float32)}


def spectrograms(batch: int) -> Feed:
    return {"input_features": np.random.default_rng(2).normal(size=(batch, 80, 3000)).astype(np.float32)}


def speech(length: int) -> Feed:
    """The first and last scale weigh noise. At zero, two runtimes can be compared."""
    symbols = np.random.default_rng(3).integers(3, 120, (1, length))
    return {"input": symbols, "input_lengths": np.array([length]), "scales": np.array([0, 1, 0], np.float32)}


@dataclass(frozen=True)
class Download:
    repository: str
    file: str

    def save(self, path: Path) -> None:
        import huggingface_hub

        shutil.copyfile(huggingface_hub.hf_hub_download(self.repository, self.file), path)


@dataclass(frozen=True)
class Export:
    """The first output of a `transformers` model, with the batch free, and for token ids the length too."""

    repository: str
    auto_class: str
    example: Feed
    submodule: str = ""
    settings: dict[str, Any] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        import torch
        import transformers

        network = getattr(transformers, self.auto_class).from_pretrained(self.repository).get_submodule(self.submodule)
        names, settings = list(self.example), self.settings

        class Wrapper(torch.nn.Module):
            def forward(self, tensors: list[Any]) -> Any:
                return self.network(**dict(zip(names, tensors, strict=True)), **settings)[0]

        wrapper = Wrapper()
        wrapper.add_module("network", network)
        free_axes = {0: "batch", 1: "length"} if "input_ids" in names else {0: "batch"}
        program = torch.onnx.export(
            wrapper.eval(),
            ([torch.tensor(values) for values in self.example.values()],),
            input_names=names,
            dynamic_shapes=([free_axes for _ in names],),
            verbose=False,
        )
        program.save(path, external_data=True)


@dataclass(frozen=True)
class Entry:
    source: Download | Export
    feeds: dict[str, Feed]
    tolerance: float = DEFAULT_TOLERANCE


def standard() -> dict[str, Entry]:
    sentences = {f"{batch}x{length}": text(batch, length) for batch, length in [(1, 16), (1, 128), (8, 128)]}
    picture, classifier = {"1x224": pictures(1)}, "AutoModelForImageClassification"
    gpt2 = Export("openai-community/gpt2", "AutoModelForCausalLM", prompt(2, 32), settings={"use_cache": False})
    voice = Download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    whisper = Export("openai/whisper-tiny", "AutoModel", spectrograms(2), submodule="encoder")
    return {
        "bert": Entry(Export("google-bert/bert-base-uncased", "AutoModel", text(2, 32)), {"1x128": text(1, 128)}),
        "gpt2": Entry(gpt2, {"1x64": prompt(1, 64)}),
        "minilm": Entry(Download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), sentences),
        # One rounding that falls the other way changes the codes of every later layer.
        "minilm-int8": Entry(Download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), sentences, 0.2),
        "piper": Entry(voice, {"64": speech(64)}, 1e-3),
        "resnet50": Entry(Export("microsoft/resnet-50", classifier, pictures(2)), picture),
        "vit": Entry(Export("google/vit-base-patch16-224", classifier, pictures(2)), picture),
        "whisper-encoder": Entry(whisper, {"30s": spectrograms(1)}),
    }


def prepare(folder: Path, pattern: str) -> None:
    """Adds the models that the folder lacks. Each appears whole or not at all."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, entry in standard().items():
        if fnmatch(name, pattern) and not (folder / name).exists():
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                _write(entry, Path(scratch) / name)
                (Path(scratch) / name).rename(folder / name)


def _write(entry: Entry, folder: Path) -> None:
    folder.mkdir()
    entry.source.save(folder / "model.onnx")
    (folder / "data.json").write_text(json.dumps({"relative_l2": entry.tolerance}))
    declared = onnx.load(folder / "model.onnx", load_external_data=False).graph.input
    for number, (label, feed) in enumerate(entry.feeds.items()):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        (data_set / "label").write_text(label)
        for k, name in enumerate(it.name for it in declared if it.name in feed):
            onnx.save_tensor(onnx.numpy_helper.from_array(feed[name], name), data_set / f"input_{k}.pb")
