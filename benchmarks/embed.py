"""Embeds 2,000 sentences with Tegula and with each f32 back end of sentence-transformers, and prints a Markdown table.

The sentences are those of Python's language reference, which comes with Python. Each engine has a process of its own.
The first run installs sentence-transformers under `target/`, since its back ends need an older `transformers`.
"""

import argparse
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EXPORT = "Xenova/all-MiniLM-L6-v2"
REQUIREMENTS = ["sentence-transformers[onnx,openvino]==5.7.0", "optimum-intel==1.27.0", "transformers==4.57.6"]
ENVIRONMENT = Path(__file__).resolve().parents[1] / "target/sentence-transformers"
COUNT = 2000
ENGINES = ["tegula", "torch", "onnx", "openvino"]
#: On the difference between two engines' unit vectors.
TOLERANCE = 1e-4


def sentences() -> list[str]:
    paragraphs = (" ".join(it.split()) for topic in topics.values() for it in topic.split("\n\n"))
    pieces = (piece for paragraph in paragraphs for piece in re.split(r"(?<=[.?!]) (?=[A-Z])", paragraph))
    whole = sorted({piece for piece in pieces if re.fullmatch(r"[A-Z].*[.?!]", piece)})
    return random.Random(0).sample(whole, min(COUNT, len(whole)))


def install_peer() -> Path:
    python = ENVIRONMENT / "bin/python"
    if not python.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *REQUIREMENTS], check=True)
    return python


def save_for_every_back_end(folder: Path) -> None:
    import openvino
    from huggingface_hub import hf_hub_download
    from sentence_transformers import SentenceTransformer

    SentenceTransformer(MODEL, device="cpu").save(str(folder))
    (folder / "onnx").mkdir(exist_ok=True)
    export = shutil.copyfile(hf_hub_download(EXPORT, "onnx/model.onnx"), folder / "onnx/model.onnx")
    openvino.save_model(openvino.convert_model(export), folder / "openvino/openvino_model.xml", compress_to_fp16=False)


def load(engine: str, threads: int, folder: Path) -> Callable[[list[str]], Any]:
    if engine == "tegula":
        from tegula.models import Embedder

        return Embedder(MODEL, threads=threads).embed
    import onnxruntime
    import torch
    from sentence_transformers import SentenceTransformer

    if not (folder / "onnx").exists():
        save_for_every_back_end(folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Beside another back end, PyTorch only pools, and its idle threads would take the cores from that one.
    torch.set_num_threads(threads if engine == "torch" else 1)
    settings: dict[str, Any] = {
        "onnx": {"session_options": options, "provider": "CPUExecutionProvider"},
        "openvino": {"ov_config": {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}},
    }
    return SentenceTransformer(str(folder), device="cpu", backend=engine, model_kwargs=settings.get(engine)).encode


def time_one(engine: str, threads: int, folder: Path) -> None:
    embed, texts = load(engine, threads, folder), sentences()
    embed(texts[: COUNT // 4])
    start = time.perf_counter()
    vectors = embed(texts)
    np.savez(folder / "result.npz", vectors=vectors, seconds=time.perf_counter() - start)


def main() -> None:
    # Both runtimes report their use over the network unless they are told not to before their import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        return time_one(arguments.one[0], arguments.threads, Path(arguments.one[1]))

    seconds: dict[str, list[float]] = {engine: [] for engine in ENGINES}
    vectors, peer = {}, install_peer()
    with tempfile.TemporaryDirectory() as scratch:
        for engine in ENGINES * arguments.rounds:
            python = sys.executable if engine == "tegula" else str(peer)
            command = [python, __file__, f"--threads={arguments.threads}", "--one", engine, scratch]
            subprocess.run(command, stdout=sys.stderr, check=True)
            with np.load(Path(scratch, "result.npz")) as result:
                seconds[engine].append(float(result["seconds"]))
                vectors[engine] = result["vectors"]
            if not np.abs(vectors[engine] - vectors["tegula"]).max() <= TOLERANCE:
                sys.exit(f"the vectors of {engine} are not Tegula's")
    rates = {engine: len(vectors[engine]) / statistics.median(times) for engine, times in seconds.items()}
    print("| Engine | Sentences a second | Ratio |\n|---|--:|--:|")
    print(f"| Tegula | {rates['tegula']:.0f} | |")
    for engine in ENGINES[1:]:
        print(f"| sentence-transformers, `{engine}` | {rates[engine]:.0f} | {rates['tegula'] / rates[engine]:.2f} |")


if __name__ == "__main__":
    main()
