"""Measures everything again, and rewrites the tables and pictures of docs/performance.md.

Each table there stands under a comment with the command that prints it. Run nothing else meanwhile.
"""

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/performance.md"
TABLE = r"(?:^\|.*\n)+"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the commands that contain one of these")
    words = parser.parse_args().words
    for command in re.findall(r"^<!-- python (.*) -->$", PAGE.read_text(encoding="utf-8"), re.MULTILINE):
        if words and not any(word in command for word in words):
            continue
        print("python", command, flush=True)
        done = subprocess.run(
            [sys.executable, *shlex.split(command)], cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8"
        )
        print(done.stdout, flush=True)
        table = re.search(TABLE, done.stdout, re.MULTILINE)
        if done.returncode or not table:
            sys.exit("That command failed, so its table is unchanged.")
        before, comment, after = PAGE.read_text(encoding="utf-8").partition(f"<!-- python {command} -->\n")
        after = re.sub(rf"\A{TABLE}", "", after, flags=re.MULTILINE)
        PAGE.write_text(before + comment + table[0] + after, encoding="utf-8")


if __name__ == "__main__":
    main()
