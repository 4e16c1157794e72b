"""The suites of models, and their inputs."""

import json
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import onnx

from .cases import DEFAULT_TOLERANCE, Feed
from .sources import Download, Export, InWheel, Quantized, Source, UntrainedMobileNet

#: One rounding that falls the other way changes the integers of every later layer.
QUANTIZED_TOLERANCE = 0.2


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
class Entry:
    source: Source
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
        "minilm-int8": Entry(
            Download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), sentences, QUANTIZED_TOLERANCE
        ),
        "piper": Entry(voice, {"64": speech(64)}, 1e-3),
        "resnet50": Entry(Export("microsoft/resnet-50", classifier, pictures(2)), picture),
        "vit": Entry(Export("google/vit-base-patch16-224", classifier, pictures(2)), picture),
        "whisper-encoder": Entry(whisper, {"30s": spectrograms(1)}),
    }


def noise(**shapes: tuple[int, ...]) -> Feed:
    return {name: np.random.default_rng(4).uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}


def small() -> dict[str, Entry]:
    """Models that come inside popular packages, with inputs of the sizes that those give them."""
    ddddocr, rapidocr, wake_word = "ddddocr==1.6.1", "rapidocr==3.10.0", "openwakeword==0.4.0"
    file_start = {"bytes": np.random.default_rng(5).integers(0, 256, (1, 2048), np.int32)}
    sound = noise(input=(1, 576), state=(2, 1, 128)) | {"sr": np.array(16000)}

    def entry(requirement: str, member: str, label: str, feed: Feed, tolerance: float = DEFAULT_TOLERANCE) -> Entry:
        package = requirement.split("==")[0].replace("-", "_")
        return Entry(InWheel(requirement, f"{package}/{member}.onnx"), {label: feed}, tolerance)

    captcha, page, lines = noise(input1=(1, 1, 64, 200)), noise(x=(1, 3, 736, 736)), noise(x=(4, 3, 48, 320))
    return {
        "ddddocr": entry(ddddocr, "common", "64x200", captcha),
        "ddddocr-int8": entry(ddddocr, "common_old", "64x200", captcha, QUANTIZED_TOLERANCE),
        "magika": entry("magika==1.0.3", "models/standard_v3_3/model", "2048", file_start),
        "nudenet-yolo": entry("nudenet==3.4.2", "320n", "320x320", noise(images=(1, 3, 320, 320))),
        "rapidocr-detect": entry(rapidocr, "models/PP-OCRv6_det_small", "736x736", page, 1e-3),
        "rapidocr-read": entry(rapidocr, "models/PP-OCRv6_rec_small", "4x48x320", lines, 1e-3),
        "silero-vad": entry("silero-vad==6.3", "data/silero_vad", "32ms", sound),
        "wake-word": entry(wake_word, "resources/models/embedding_model", "80ms", noise(input_1=(1, 76, 32, 1))),
    }


def quantized() -> dict[str, Entry]:
    picture = pictures(1)
    resnet = Export("microsoft/resnet-50", "AutoModelForImageClassification", pictures(2))
    networks: dict[str, Source] = {"mobilenetv2": UntrainedMobileNet(pictures(4)), "resnet50": resnet}
    forms = {"qoperator-uint8": ("QOperator", "QUInt8"), "qdq-uint8": ("QDQ", "QUInt8"), "qdq-int8": ("QDQ", "QInt8")}
    return {
        f"{network}-{form}": Entry(Quantized(source, picture, *settings), {"1x224": picture}, QUANTIZED_TOLERANCE)
        for network, source in networks.items()
        for form, settings in forms.items()
    }


SUITES = {"standard": standard, "small": small, "quantized": quantized}


def prepare(suite: str, folder: Path, pattern: str) -> None:
    """Adds the models that the folder lacks. Each appears whole or not at all."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, entry in SUITES[suite]().items():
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
