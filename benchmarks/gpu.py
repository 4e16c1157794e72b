"""Tests and times Tegula on a GPU, beside PyTorch on the same card, and prints a Markdown table.

`build` needs Rust and no GPU. `run` needs no Rust and no network, but `torch`, `transformers` and `onnx`.
"""

import argparse
import json
import os
import shutil
import site
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROUNDS, CALLS, MODEL_RUNS = 11, 10, 50
TOLERANCE = 1e-3
# A measurement's name, our time and PyTorch's in ms, and the least share of PyTorch's speed that is wanted.
Row = tuple[str, float, float, float]
SUITES = ("tegula-gpu-test-gpu", "tegula-test-runtime", "tegula-test-gpu")


def build(folder: Path) -> None:
    """Names each binary after its package, its kind and its target."""
    folder.mkdir(parents=True, exist_ok=True)
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics"]
    packages = ["-p", "tegula", "-p", "tegula-cli", "-p", "tegula-gpu"]
    targets = ["--bin=tegula", "--test=runtime", "--test=gpu", "--bench=gpu"]
    report = subprocess.check_output([*command, *packages, *targets], cwd=Path(__file__).parent, text=True)
    for artifact in map(json.loads, report.splitlines()):
        if artifact.get("executable"):
            package, target = Path(artifact["manifest_path"]).parent.name, artifact["target"]
            name = "tegula" if target["kind"] == ["bin"] else f"{package}-{target['kind'][0]}-{target['name']}"
            shutil.copy(artifact["executable"], folder / name)


def share_pytorchs_libraries() -> None:
    """pip puts NVRTC and cuBLASLt where the system's loader does not look."""
    found = [str(path) for root in site.getsitepackages() for path in Path(root).glob("nvidia/*/lib")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *found]))


def median_ms(call: Callable[[], object], wait: Callable[[], object], calls: int, rounds: int) -> float:
    def one_round() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) * 1e3 / calls

    one_round()
    return statistics.median(one_round() for _ in range(rounds))


def kernels(folder: Path, peer: str, shrink: int) -> Iterator[Row]:
    import torch

    fill_bytes, copy_bytes, side = (1 << 30) // shrink**2, (256 << 20) // shrink**2, 4096 // shrink
    report = subprocess.check_output(
        [folder / "tegula-bench-gpu", *map(str, (fill_bytes, copy_bytes, side))], text=True
    )
    ours = {name: float(ms) for name, ms in (line.split("\t") for line in report.splitlines())}

    filled, there = (torch.empty(size, dtype=torch.uint8, device=peer) for size in (fill_bytes, copy_bytes))
    host = torch.zeros(copy_bytes, dtype=torch.uint8, pin_memory=peer.startswith("cuda"))
    a, b = (torch.randn(side, side, dtype=torch.float16, device=peer) for _ in range(2))
    theirs: dict[str, tuple[Callable[[], object], float]] = {
        "full": (filled.zero_, 0.9),
        "pinned upload": (lambda: there.copy_(host, non_blocking=True), 0.9),
        "pinned download": (lambda: host.copy_(there, non_blocking=True), 0.9),
        "tile matmul": (lambda: a @ b, 0.5),
        "built-in matmul": (lambda: a @ b, 0.5),
    }
    wait = torch.get_device_module(peer).synchronize
    for name, (call, wanted) in theirs.items():
        yield name, ours[name], median_ms(call, wait, CALLS, ROUNDS), wanted


def architectures() -> Iterator[tuple[str, Any, Any]]:
    """Each has random weights, which take as long as trained ones and need no download."""
    import torch
    from transformers import BertConfig, BertModel, ResNetConfig, ResNetModel

    torch.manual_seed(0)
    tokens = torch.randint(30_000, (1, 128))
    yield "minilm", BertModel(BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)), tokens
    yield "bert", BertModel(BertConfig()), tokens
    yield "resnet50", ResNetModel(ResNetConfig()), torch.randn(1, 3, 224, 224)


def time_model(folder: Path, peer: str, name: str, model: Any, x: Any, runs: int) -> Row:
    """Both sides compute in f32, from an input on the host to an output on the host."""
    import numpy as np
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: Any) -> Any:
            return self.model(x)[0]

    module = FirstOutput().eval()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    with tempfile.TemporaryDirectory() as work, torch.no_grad():
        torch.onnx.export(module, (x,), f"{work}/model.onnx", input_names=["x"], dynamo=False)
        np.save(f"{work}/x.npy", x.numpy())
        arguments = [f"{work}/model.onnx", "--input", f"x={work}/x.npy", "--json"]
        subprocess.check_output([folder / "tegula", "run", *arguments, "--output", work])
        ours = json.loads(subprocess.check_output([folder / "tegula", "bench", *arguments, "--runs", str(runs)]))

        module.to(peer)
        expected = module(x.to(peer)).cpu().numpy()
        error = np.abs(np.load(f"{work}/output_0.npy") - expected).max() / np.abs(expected).max()
        if not error <= TOLERANCE:
            sys.exit(f"{name} differs from PyTorch by {error:.2g} of its largest value")
        return name, ours["median_ms"], median_ms(lambda: module(x.to(peer)).cpu(), lambda: None, 1, runs), 1.0


def run(folder: Path, device: str, peer: str, trial: bool) -> bool:
    os.environ.update(TEGULA_DEVICE=device, TEGULA_TEST_GPUS=device, TEGULA_CPU_FALLBACK="0")
    share_pytorchs_libraries()
    subprocess.run([folder / "tegula", "devices"], check=True)
    suites = [] if trial else [subprocess.Popen([folder / name, "--quiet"]) for name in SUITES]
    failures = sum(suite.wait() != 0 for suite in suites)

    rows = list(kernels(folder, peer, shrink=32 if trial else 1))
    for name, model, x in architectures():
        rows.append(time_model(folder, peer, name, model, x, runs=1 if trial else MODEL_RUNS))
        if trial:
            break
    print(f"| On {device} | Tegula, ms | PyTorch on {peer}, ms | Speed | Wanted |\n|---|--:|--:|--:|--:|")
    for name, ours, theirs, wanted in rows:
        print(f"| {name} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.0%} | {wanted:.0%} |")
    return failures == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["build", "run"])
    parser.add_argument("folder", type=Path, help="where the binaries are kept")
    parser.add_argument("--device", default="cuda", help="Tegula's device [default: cuda]")
    parser.add_argument("--peer", default="cuda", help="PyTorch's device [default: cuda]")
    parser.add_argument("--trial", action="store_true", help="check this script: small sizes, one model, no suites")
    arguments = parser.parse_args()
    if arguments.step == "build":
        build(arguments.folder)
    elif not run(arguments.folder.resolve(), arguments.device, arguments.peer, arguments.trial):
        sys.exit("a test suite failed")


if __name__ == "__main__":
    main()
