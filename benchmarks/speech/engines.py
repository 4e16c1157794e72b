"""The three engines, and the settings that may be a peer's best. Each run has a process of its own.

All follow OpenAI's decoding: English, timestamps, the previous text as a prompt, no tokens that are not speech, and a
fallback to five samples at rising temperatures.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .files import MODEL, ctranslate2_folder, ggml_file

Transcribe = Callable[[str], str]


@dataclass
class Engine:
    name: str
    #: The type of the weights, in the engine's own words.
    weights: str
    flash_attention: bool = False
    environment: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        flags = [f"{name}={value}" for name, value in self.environment.items()]
        return ", ".join([self.name, self.weights, *["flash attention"] * self.flash_attention, *flags])

    def run(self, beams: int, threads: int, sounds: list[Path]) -> tuple[float, str]:
        """The seconds and the text for the last of the sounds. The others warm the engine up."""
        job = json.dumps([asdict(self), beams, threads, list(map(str, sounds))])
        command = [sys.executable, "-m", __name__, job]
        done = subprocess.run(command, env=os.environ | self.environment, capture_output=True, text=True, check=False)
        seconds, text = json.loads(done.stdout) if done.returncode == 0 else sys.exit(f"{self}: {done.stderr}")
        return seconds, text


def candidates(name: str, quantized: bool) -> list[Engine]:
    if name == "tegula":
        return [Engine(name, "int8" if quantized else "f32")]
    if name == "whisper.cpp":
        # It aborts on a file in f32, since its convolution takes only f16 weights.
        kind = "Q8_0" if quantized else "F16"
        ggml_file(kind)
        return [Engine(name, kind, flash_attention) for flash_attention in (True, False)]
    ctranslate2_folder()
    # By default it uses MKL only on Intel's processors, and oneDNN on others.
    libraries = [{"CT2_USE_MKL": "0"}, {"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "1"}]
    return [Engine(name, "int8" if quantized else "float32", environment=it) for it in libraries]


def _tegula(engine: Engine, beams: int, threads: int) -> Transcribe:
    from tegula.models import Transcriber

    model = Transcriber(MODEL, threads=threads, quantize="int8" if engine.weights == "int8" else None)
    return lambda path: model.transcribe(path, language="en", beams=beams).text


def _whisper_cpp(engine: Engine, beams: int, threads: int) -> Transcribe:
    from pywhispercpp.model import Model

    if not any(f"{name} = 1" in str(Model.system_info()) for name in ("AVX2", "NEON")):
        sys.exit("This build has no vector instructions. Install it with `pip install --no-binary pywhispercpp`.")
    model = Model(
        str(ggml_file(engine.weights)),
        params_sampling_strategy=int(beams > 1),
        context_params={"flash_attn": engine.flash_attention},
        n_threads=threads,
        language="en",
        suppress_nst=True,
        print_progress=False,
        greedy={"best_of": 5},
        beam_search={"beam_size": beams, "patience": -1.0},
    )
    return lambda path: " ".join(segment.text for segment in model.transcribe(path))


def _ctranslate2(engine: Engine, beams: int, threads: int) -> Transcribe:
    # Only its converters need these, which take long to import and have threads of their own.
    sys.modules.update(torch=None, transformers=None)  # type: ignore[call-overload]
    from faster_whisper import WhisperModel

    model = WhisperModel(str(ctranslate2_folder()), device="cpu", compute_type=engine.weights, cpu_threads=threads)
    return lambda path: " ".join(segment.text for segment in model.transcribe(path, "en", beam_size=beams)[0])


LOADERS = {"tegula": _tegula, "whisper.cpp": _whisper_cpp, "ctranslate2": _ctranslate2}


def _work(engine: Engine, beams: int, threads: int, sounds: list[str]) -> None:
    transcribe = LOADERS[engine.name](engine, beams, threads)
    for sound in sounds:
        start = time.perf_counter()
        text = transcribe(sound)
    print(json.dumps([time.perf_counter() - start, text]))


if __name__ == "__main__":
    fields, *rest = json.loads(sys.argv[1])
    _work(Engine(**fields), *rest)
