"""Compares each task with `transformers` in f32, on real models from the hub.

    cargo build --release --bins --examples
    python checks/hub_models.py [WORD...]

With words, only the models whose name holds one of them are checked. The checks are the modules of `checks/hub/`.
The variable `TEGULA` names the command, if it is not the release build.
"""

import importlib
import pkgutil
import sys

import hub
import torch
import transformers
from hub.common import Checks


def gathered() -> list[Checks]:
    names = [module.name for module in pkgutil.iter_modules(hub.__path__) if module.name != "common"]
    return [importlib.import_module(f"hub.{name}").CHECKS for name in names]


def main(words: list[str]) -> int:
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    verdicts = []
    for model, check in (entry for checks in gathered() for entry in checks.items()):
        if not words or any(word in model for word in words):
            for name, figure, passed in check(model):
                print(f"{'ok  ' if passed else 'FAIL'} {model}: {name}: {figure}", flush=True)
                verdicts.append(passed)
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
