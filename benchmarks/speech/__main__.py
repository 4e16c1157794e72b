"""Transcribes five minutes of speech with whisper-base in Tegula, whisper.cpp and CTranslate2, and prints a table.

A cell has the seconds from a WAV file to its text, without loading the model, and the word error rate. The ratio is the
faster peer's time divided by ours. Each peer first tries its settings on one window, and runs with the fastest.
"""

import argparse
import statistics
import sys

import jiwer
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

from .engines import LOADERS, Engine, candidates
from .files import settings
from .recording import recording

#: Whether the weights are in 8 bits, and the number of beams.
ROWS = {"f32-greedy": (False, 1), "f32-beams": (False, 5), "int8-greedy": (True, 1), "int8-beams": (True, 5)}
#: The sentences that settings are tried on fill most of a window, and those that warm an engine up hardly any.
TRIAL_SENTENCES, WARM_UP_SENTENCES = 3, 1


def fastest(engines: list[Engine], beams: int, threads: int) -> Engine:
    def seconds(engine: Engine) -> float:
        taken, _ = engine.run(beams, threads, [recording().start(TRIAL_SENTENCES)])
        print(f"  trying {engine}: {taken:.2f} s", file=sys.stderr)
        return taken

    return engines[0] if len(engines) == 1 else min(engines, key=seconds)


def measure(engines: list[Engine], beams: int, threads: int, rounds: int) -> dict[str, tuple[float, float]]:
    """The median time and word error rate of each. They take turns."""
    normalize, speech = EnglishTextNormalizer(settings("normalizer.json")), recording()
    results: dict[str, list[tuple[float, float]]] = {engine.name: [] for engine in engines}
    for engine in engines * rounds:
        seconds, text = engine.run(beams, threads, [speech.start(WARM_UP_SENTENCES), speech.path])
        error_rate = jiwer.wer(normalize(speech.text.replace("\n", " ")), normalize(text))
        print(f"  {engine}: {seconds:.1f} s, {error_rate:.2%} of words wrong", file=sys.stderr)
        results[engine.name].append((seconds, error_rate))
    return {
        name: (statistics.median(run[0] for run in runs), statistics.median(run[1] for run in runs))
        for name, runs in results.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speech", description=__doc__)
    parser.add_argument("--only", default="", help=f"the rows whose names contain this, of {', '.join(ROWS)}")
    parser.add_argument("--engines", nargs="+", choices=LOADERS, default=list(LOADERS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=1, help="each figure is the median of so many")
    arguments = parser.parse_args()
    recording()
    print("| Weights | Beams | Tegula | whisper.cpp | CTranslate2 | Ratio |\n|---|--:|--:|--:|--:|--:|", flush=True)
    for quantized, beams in (row for name, row in ROWS.items() if arguments.only in name):
        engines = [fastest(candidates(name, quantized), beams, arguments.threads) for name in arguments.engines]
        results = measure(engines, beams, arguments.threads, arguments.rounds)
        cells = ["{:.1f} s, {:.1%}".format(*results[name]) if name in results else "" for name in LOADERS]
        peers = [seconds for name, (seconds, _) in results.items() if name != "tegula"]
        ratio = f"{min(peers) / results['tegula'][0]:.2f}" if peers and "tegula" in results else ""
        print(f"| {'8 bits' if quantized else 'Unquantized'} | {beams} | {' | '.join(cells)} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
