"""Sets Tegula beside llama.cpp on the same GGUF files, and prints a Markdown table.

llama.cpp must be built for this processor, since a portable build may use no vector instructions.
"""

import argparse
import os
import subprocess
from pathlib import Path

from . import clients, perplexity, single
from .files import FILES, TARGET

REPORTS = {"single": single.report, "clients": clients.report, "perplexity": perplexity.report}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.llm", description=__doc__)
    parser.add_argument("report", choices=REPORTS)
    tools = os.environ.get("LLAMA_CPP")
    about = "where llama-bench, llama-quantize, llama-server and llama-perplexity are; by default $LLAMA_CPP"
    parser.add_argument("--llama-cpp", type=Path, metavar="FOLDER", default=tools, required=not tools, help=about)
    parser.add_argument("--only", default="", help="the files whose names contain this")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of so many")
    arguments = parser.parse_args()
    subprocess.run(["cargo", "build", "--release", "--bins", "--example", "logits"], cwd=TARGET.parent, check=True)
    files = [file for file in FILES if arguments.only in "-".join(file)]
    REPORTS[arguments.report](arguments.llama_cpp, files, arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()
