"""Runs each client with ONNX Runtime's library and then with ours, and compares what the two runs print.

    cargo build --release
    python -m checks.swap target/release/libtegula.so [CLIENT...]

A client prints a line of JSON for each thing that it tries: a name and a result. `clients.py` says what each needs.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .clients import CLIENTS, Client, Command

#: A run that never ends, because it was not terminated, must not hold up the rest.
TIMEOUT_SECONDS = 120


def results(command: Command) -> tuple[dict[str, Any], str | None]:
    """What the program printed, and what went wrong if it did not end well."""
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **command.environment}
    done = subprocess.run(
        command.arguments, env=environment, capture_output=True, encoding="utf-8", timeout=TIMEOUT_SECONDS
    )
    printed = dict(json.loads(line) for line in done.stdout.splitlines())
    return printed, f"exit status {done.returncode}\n{done.stderr}" if done.returncode else None


def differences(ours: Any, theirs: Any, tolerance: float, path: str = "") -> Iterator[str]:
    """Integers and text must be equal, and other numbers close."""
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        for key in theirs:
            yield from differences(ours[key], theirs[key], tolerance, f"{path}.{key}")
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, tolerance=tolerance, path=f"{path}[{index}]")
    elif ours != theirs:
        fractional = {type(ours), type(theirs)} in ({float}, {float, int})
        if not (fractional and math.isclose(ours, theirs, rel_tol=tolerance, abs_tol=tolerance)):
            yield f"result{path} is {ours!r:.300}, not {theirs!r:.300}"


def check(name: str, client: Client, library: Path, folder: Path) -> bool:
    their_command, our_command = client.prepare(library, folder)
    theirs, failure = results(their_command)
    if failure or not theirs:
        sys.exit(f"{name} fails with ONNX Runtime's own library: {failure}")
    ours, failure = results(our_command)
    passed = not failure
    for trial, expected in theirs.items():
        difference = next(differences(ours[trial], expected, client.tolerance), None) if trial in ours else "no result"
        print(f"FAIL {name}: {trial}: {difference}" if difference else f"ok   {name}: {trial}", flush=True)
        passed &= not difference
    if failure:
        print(f"FAIL {name}: {failure}", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m checks.swap", description=__doc__)
    parser.add_argument("library", type=Path, help="libtegula.so")
    parser.add_argument("clients", nargs="*", help=f"some of {', '.join(CLIENTS)} (default: all)")
    arguments = parser.parse_args()
    if unknown := set(arguments.clients) - set(CLIENTS):
        parser.error(f"there is no client named {', '.join(unknown)}")
    library = arguments.library.resolve(strict=True)
    verdicts = []
    for name in arguments.clients or CLIENTS:
        with tempfile.TemporaryDirectory() as folder:
            verdicts.append(check(name, CLIENTS[name], library, Path(folder)))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
