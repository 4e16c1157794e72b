#!/usr/bin/env python3
"""Compares whole models with ONNX Runtime, at sizes other than those they were exported with.

Needs torch, transformers and onnxscript, and downloads Kokoro (330 MB).
"""

import argparse
import fnmatch
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from compare import Array, Feed, run_peer, run_tegula, worst_error
from exports import EXPORTS
from huggingface_hub import hf_hub_download

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
KOKORO_SPECTRUM = "/decoder/decoder/generator/STFT_output_0"


@dataclass(frozen=True)
class Check:
    name: str
    model: Path
    feed: Feed
    tolerance: float = 1e-4
    # By default, what ONNX Runtime makes of the same model and feed.
    expected: list[Array] | None = None


def exported(folder: Path, pattern: str) -> Iterator[Check]:
    for make in EXPORTS:
        if fnmatch.fnmatchcase(make.__name__, pattern):
            torch.manual_seed(0)
            export, path = make(), folder / make.__name__ / "model.onnx"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                with warnings.catch_warnings(action="ignore"):
                    export.save(path)
            for inputs in export.inputs[1:]:
                yield Check(make.__name__, path, {name: x.numpy() for name, x in inputs.items()})


def kokoro(folder: Path, command: list[str]) -> Iterator[Check]:
    """Checks the model in two halves, which meet at the spectrum of its voice source.

    The second half takes the phase of every bin, also of those that hold only rounding error. So whole waveforms
    differ by tens of percent even between ONNX Runtime's own optimisation levels. The whole model is therefore held
    to what ONNX Runtime's second half makes of Tegula's spectrum.
    """
    whole = Path(hf_hub_download(KOKORO, "onnx/model.onnx"))
    model = onnx.load(whole)
    spectrum = onnx.helper.make_tensor_value_info(KOKORO_SPECTRUM, onnx.TensorProto.FLOAT, [1, None, 11, 2])
    model.graph.value_info.append(spectrum)
    extractor, names = onnx.utils.Extractor(model), [given.name for given in model.graph.input]
    source, voice = folder / "kokoro_source.onnx", folder / "kokoro_voice.onnx"
    onnx.save(extractor.extract_model(names, [KOKORO_SPECTRUM]), source)
    onnx.save(extractor.extract_model([*names, KOKORO_SPECTRUM], ["waveform"]), voice)

    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    hello_world = [50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46]
    for phonemes, speed in [(hello_world, 1.0), (hello_world[:6], 1.3)]:
        feed = {"input_ids": np.array([[0, *phonemes, 0]]), "style": style, "speed": np.array([speed], np.float32)}
        # The source takes sines of angles near 10,000, which single precision holds to 0.001.
        yield Check("kokoro_source", source, feed, tolerance=3e-3)
        yield Check("kokoro_voice", voice, {**feed, KOKORO_SPECTRUM: run_peer(source, feed)[0]})
        own_spectrum = run_tegula(command, source, feed)[0]
        yield Check("kokoro", whole, feed, expected=run_peer(voice, {**feed, KOKORO_SPECTRUM: own_spectrum}))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tegula", help="the path of the command")
    parser.add_argument("pattern", nargs="?", default="*", help="runs only the models whose names match")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the exports, and to look for them")
    args = parser.parse_args()

    command, verdicts = [args.tegula, "run", "--device", args.device], []
    with tempfile.TemporaryDirectory() as scratch:
        checks = list(exported(args.keep or Path(scratch), args.pattern))
        if fnmatch.fnmatchcase("kokoro", args.pattern):
            checks += kokoro(Path(scratch), command)
        for check in checks:
            expected = check.expected or run_peer(check.model, check.feed)
            error = worst_error(run_tegula(command, check.model, check.feed), expected)
            verdicts.append(error <= check.tolerance)
            shape = next(iter(check.feed.values())).shape
            print(f"{'ok' if verdicts[-1] else 'FAILED'} {check.name} {shape}: the relative error is {error:.1e}")
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
