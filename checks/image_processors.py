"""Compares the pixels that `tegula classify` gives a model with those of the `transformers` pipeline, on Pillow.

    python checks/image_processors.py

It tries random settings of each image processor, and pictures in the forms that people save them in. The model only
hands its input back, so nothing is downloaded. `TEGULA` names the command.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import transformers
from PIL import Image, PngImagePlugin
from transformers.image_utils import load_image
from transformers.models.auto.image_processing_auto import AutoImageProcessor

CLASSES = {
    "beit": "Beit",
    "dinov2": "Bit",
    "clip": "CLIP",
    "convnextv2": "ConvNext",
    "deit": "DeiT",
    "efficientnet": "EfficientNet",
    "levit": "Levit",
    "mobilenet_v1": "MobileNetV1",
    "mobilenet_v2": "MobileNetV2",
    "mobilevit": "MobileViT",
    "poolformer": "PoolFormer",
    "pvt": "Pvt",
    "segformer": "Segformer",
    "siglip": "Siglip",
    "swin": "ViT",
}
SWITCH = [True, False, None]
SIZES = [
    13,
    [9, 14],
    {"height": 16, "width": 11},
    {"height": 12, "width": 12},
    {"shortest_edge": 14},
    {"shortest_edge": 14, "longest_edge": 19},
    {"max_height": 15, "max_width": 18},
]
OPTIONS: dict[str, list[Any]] = {
    "default_to_square": SWITCH,
    "do_center_crop": [True, True, False],
    "do_flip_channel_order": SWITCH,
    "do_normalize": SWITCH,
    "do_pad": SWITCH,
    "do_reduce_labels": SWITCH,
    "do_rescale": SWITCH,
    "do_resize": [True, True, False],
    "crop_pct": [0.7, 1.0, 1.3],
    "image_mean": [0.3, [0.1, 0.2, 0.3]],
    "image_std": [0.4, [0.2, 0.3, 0.4]],
    "include_top": SWITCH,
    "pad_size": [40, {"height": 33, "width": 45}],
    "resample": list(range(6)),
    "rescale_factor": [1 / 127.5],
    "rescale_offset": SWITCH,
}
TRIALS_OF_EACH_CLASS = 12
ORIENTATION = 0x112
# Of a large picture, only every so many values are compared, since each is printed as a label.
MOST_VALUES = 3000

ECHO = """
    <ir_version: 8, opset_import: ["" : 17]>
    echo (float[batch, 3, height, width] pixel_values) => (float[batch, count] logits)
    <int64[1] start = {0}, int64[1] end = {99999999}, int64[1] axis = {1}, int64[1] step = {STEP}> {
        flat = Flatten(pixel_values)
        logits = Slice(flat, start, end, axis, step)
    }
"""


def difference(folder: Path, model_type: str, settings: dict[str, Any], files: list[Path]) -> list[float] | None:
    """The mean difference for each file, or None if the settings are rightly refused."""
    (folder / "config.json").write_text(json.dumps({"model_type": model_type, "problem_type": "regression"}))
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    try:
        config = transformers.AutoConfig.for_model(model_type)
        prepare = AutoImageProcessor.from_pretrained(folder, config=config, backend="pil")
        theirs = [np.asarray(prepare(load_image(str(file)))["pixel_values"][0]) for file in files]
    except (AttributeError, TypeError, ValueError):
        return None
    step = 1 if theirs[0].size <= MOST_VALUES else 211
    onnx.save(onnx.parser.parse_model(ECHO.replace("STEP", str(step))), folder / "model.onnx")
    command = [os.environ.get("TEGULA", "tegula"), "classify", "--model", str(folder), "--json", "--top", "99999"]
    done = subprocess.run([*command, *map(str, files)], capture_output=True, text=True, check=False)
    if done.returncode:
        if len({pixels.shape for pixels in theirs}) > 1:
            return None
        print(done.stderr, end="")
        return [np.inf] * len(files)
    by_number = [
        {int(it["label"].removeprefix("LABEL_")): it["score"] for it in row} for row in json.loads(done.stdout)
    ]
    ours = [np.array([row[number] for number in sorted(row)], np.float32) for row in by_number]
    pairs = zip(ours, (pixels.ravel()[::step] for pixels in theirs), strict=True)
    return [float(np.abs(a - b).mean()) if a.shape == b.shape else np.inf for a, b in pairs]


def random_settings(name: str, choose: random.Random) -> dict[str, Any]:
    spellings = [
        {},
        {"image_processor_type": f"{name}ImageProcessor"},
        {"image_processor_type": f"{name}ImageProcessorFast"},
        {"feature_extractor_type": f"{name}FeatureExtractor"},
    ]
    sizes = {"size": choose.choice(SIZES), "crop_size": choose.choice([10, [17, 8], {"height": 9, "width": 21}])}
    chosen = {key: choose.choice(values) for key, values in OPTIONS.items() if choose.random() < 0.4}
    return choose.choice(spellings) | sizes | chosen


def saved_forms(folder: Path) -> Iterator[Path]:
    """One picture, 24 pixels square."""
    picture = Image.merge("RGB", [Image.radial_gradient("L"), *(Image.linear_gradient("L").rotate(a) for a in (0, 90))])
    picture = picture.resize((24, 24))
    faded = picture.copy()
    faded.putalpha(picture.getchannel("G").point(lambda level: level // 128 * level))
    forms: dict[str, tuple[Image.Image, dict[str, Any]]] = {
        **{f"{mode}.png": (faded.convert(mode), {}) for mode in ["1", "L", "LA", "P", "RGBA"]},
        **{f"{mode}.jpg": (picture.convert(mode), {"subsampling": 0}) for mode in ["L", "RGB", "CMYK"]},
        "keyed.png": (picture.quantize(16), {"transparency": 0, "bits": 4}),
        "progressive.jpg": (picture, {"progressive": True}),
        "untransformed.jpg": (picture, {"keep_rgb": True}),
        "lossy.webp": (picture, {}),
        "lossy-alpha.webp": (faded, {}),
        "alpha.webp": (faded, {"lossless": True, "exact": True}),
    }
    for extension in ["png", "webp", "mpo"]:
        forms[f"frames.{extension}"] = (picture, {"save_all": True, "append_images": [picture.rotate(90)]})
    forms["frames-alpha.webp"] = (faded, {"save_all": True, "append_images": [faded.rotate(90)], "lossless": True})
    for value in range(9):
        exif = Image.Exif()
        exif[ORIENTATION] = value
        xmp = f'<x tiff:Orientation="{value}"/>'
        as_text, as_xmp = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
        as_text.add_text("Raw profile type exif", f"\nexif\n{len(exif.tobytes())}\n{exif.tobytes().hex()}\n", zip=True)
        as_xmp.add_itxt("XML:com.adobe.xmp", xmp)
        forms |= {f"exif{value}.{extension}": (picture, {"exif": exif}) for extension in ["jpg", "png", "webp"]}
        forms |= {f"xmp{value}.{extension}": (picture, {"xmp": xmp.encode()}) for extension in ["jpg", "webp"]}
        forms[f"both{value}.jpg"] = (picture, {"exif": exif, "xmp": b"<tiff:Orientation>3</tiff:Orientation>"})
        forms[f"text{value}.png"] = (picture, {"pnginfo": as_text})
        forms[f"xmp{value}.png"] = (picture, {"pnginfo": as_xmp})
    for name, (image, options) in forms.items():
        image.save(folder / name, **options)
        yield folder / name


def faults(folder: Path) -> Iterator[str]:
    files = list(saved_forms(folder))
    levels = {"size": 24, "do_rescale": False, "do_normalize": False}
    for file, error in zip(files, difference(folder, "swin", levels, files) or [], strict=True):
        if error > 0:
            yield f"{file.name}: {error:.2f} levels"

    noise, choose, compared = np.random.default_rng(0), random.Random(0), 0
    files = [folder / f"noise{number}.png" for number in range(5)]
    for model_type, name in CLASSES.items():
        for settings in [{}, *(random_settings(name, choose) for _ in range(TRIALS_OF_EACH_CLASS))]:
            for file in files:
                height, width = choose.randint(7, 60), choose.randint(7, 60)
                Image.fromarray(noise.integers(0, 256, (height, width, 3), np.uint8)).save(file)
            errors = difference(folder, model_type, settings, files)
            compared += errors is not None
            if errors and max(errors) > 0:
                yield f"{model_type} with {settings}: {max(errors)}"
    print(f"{compared} settings were compared")


def main() -> int:
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder:
        found = list(faults(Path(folder)))
    print(*found or ["all agree"], sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
