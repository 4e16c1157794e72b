"""What is measured."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from . import llama

#: The work of a row, as both sides read it. Its files are named by paths within one scratch folder.
Case: TypeAlias = dict[str, Any]

#: The row that tells what the GPU's memory can move.
COPY = "memory/copy"
#: Bounds on the relative L2 error. One op only rounds its result, while a network also rounds between its layers.
_OP_TOLERANCE, _NETWORK_TOLERANCE = {"f16": 1e-3, "f32": 1e-5}, {"f16": 1e-2, "f32": 1e-4}
#: The bound for a decoder, whose activations are `bf16`.
_DECODER_TOLERANCE = 5e-2
#: Calls that are queued before each wait, so that the time is the device's and not a round trip's.
_CALLS = 20


@dataclass(frozen=True)
class Row:
    name: str
    case: Case
    tolerance: float
    #: The rate, in `unit`, if a call took a second.
    work: float
    unit: str
    #: Rows that name the same process share it, and with it a context on the GPU and any weights.
    process: str = "ops"
    peer_process: str = "ops"
    #: What decoding must read of the weights in one call.
    weight_bytes: float = 0

    @property
    def peer_case(self) -> Case:
        """PyTorch has no quantized weights of its own, so its one measurement serves all of ours."""
        return {key: value for key, value in self.case.items() if key != "quantize"}


def _array(name: str, dtype: str, *shape: int) -> Case:
    return {"file": f"{name}-{'x'.join(map(str, shape))}.{dtype}", "dtype": dtype, "shape": shape}


def _memory(small: bool) -> Iterator[Row]:
    filled, moved = (1 << 16, 1 << 14) if small else (1 << 28, 1 << 26)
    inputs = [_array("x", "f32", moved)]
    yield Row("memory/fill", {"kind": "fill", "count": filled, "value": 1.5}, 0, 4 * filled / 1e9, "GB/s")
    yield Row(COPY, {"kind": "copy", "inputs": inputs}, 0, 2 * 4 * moved / 1e9, "GB/s")
    for kind in ("upload", "download"):
        yield Row(f"memory/pinned-{kind}", {"kind": kind, "inputs": inputs}, 0, 4 * moved / 1e9, "GB/s")


def _products(small: bool) -> Iterator[Row]:
    side = 128 if small else 4096
    for name, kind, dtype in [("f16", "product", "f16"), ("f32", "product", "f32"), ("tile-f16", "tiles", "f16")]:
        case = {"kind": kind, "inputs": [_array(operand, dtype, side, side) for operand in "ab"]}
        yield Row(f"product/{name}", case, _OP_TOLERANCE[dtype], 2 * side**3 / 1e12, "TFLOP/s")


def _attention(small: bool) -> Iterator[Row]:
    """The keys and values for decoding are larger than any GPU's cache."""
    heads, shared_heads, shrink = (4, 1, 64) if small else (32, 8, 1)

    def row(name: str, batch: int, queries: int, keys: int, width: int, causal: bool = False) -> Row:
        inputs = [_array("query", "f16", batch, heads, queries, width)]
        inputs += [_array(operand, "f16", batch, shared_heads, keys, width) for operand in ("key", "value")]
        flops = (2 if causal else 4) * batch * heads * queries * keys * width
        read = 2 * 2 * batch * shared_heads * keys * width
        work, unit = (read / 1e9, "GB/s") if queries == 1 else (flops / 1e12, "TFLOP/s")
        case = {"kind": "attention", "inputs": inputs, "causal": causal}
        return Row(f"attention/{name}", case, _OP_TOLERANCE["f16"], work, unit)

    length = 4096 // shrink
    for width in (64, 128):
        yield row(f"prompt-w{width}", 1, length, length, width)
        yield row(f"prompt-w{width}-causal", 1, length, length, width, causal=True)
    yield row("decode-b1", 1, 1, 32768 // shrink, 128)
    yield row("decode-b32", 32, 1, 2048 // shrink, 64)


def _networks(small: bool) -> Iterator[Row]:
    for model in ("resnet50", "bert"):
        for precision, tolerance in _NETWORK_TOLERANCE.items():
            for batch in (1, 2 if small else 32):
                length, side = (8, 32) if small else (128, 224)
                text = [_array("tokens", "i64", batch, length), _array("mask", "i64", batch, length)]
                inputs = text if model == "bert" else [_array("pictures", "f32", batch, 3, side, side)]
                case = {"kind": "network", "model": model, "small": small, "inputs": inputs, "precision": precision}
                name = f"{model}/{precision}-b{batch}"
                yield Row(name, case, tolerance, batch, "inputs/s", name, name)


def _generation(small: bool) -> Iterator[Row]:
    """Decoding starts from one token, so that every step of a call is a decoding step."""
    prompt, alone, requests, together = (16, 4, 2, 2) if small else (2048, 256, 32, 64)
    tasks: dict[str, tuple[Case, int]] = {
        "decode": ({"kind": "decode", "requests": 1, "tokens": alone}, alone),
        "prompt": ({"kind": "prompt", "tokens": prompt}, prompt),
        f"decode-{requests}-requests": (
            {"kind": "decode", "requests": requests, "tokens": together},
            requests * together,
        ),
    }
    for bits in (None, 8, 4):
        weights = f"int{bits}" if bits else "bf16"
        for task, (settings, tokens) in tasks.items():
            case = settings | {"model": "llama", "small": small, "quantize": bits, "words": llama.WORDS, "calls": 1}
            read = tokens * llama.bytes_per_step(small, bits) if task == "decode" else 0
            yield Row(f"llama/{weights}-{task}", case, _DECODER_TOLERANCE, tokens, "tokens/s", weights, task, read)


def standard(small: bool) -> list[Row]:
    rows = (row for family in (_memory, _products, _attention, _networks, _generation) for row in family(small))
    method = {"calls": 2, "rounds": 1} if small else {"calls": _CALLS, "rounds": 11}
    return [replace(row, case=method | {"seconds": 0.5} | row.case) for row in rows]
