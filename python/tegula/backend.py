"""Tegula as an `onnx.backend`, which lets ONNX's own test runner drive it. Needs the `onnx` package."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

# By their full names, since this module may be imported as `onnxruntime.backend`.
from tegula._devices import devices
from tegula._errors import Error, Status, invalid
from tegula._providers import provider_of
from tegula._session import InferenceSession

__all__ = ["is_compatible", "prepare", "run", "run_model", "run_node", "supports_device"]


class _Prepared(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs = [declared.name for declared in session.get_inputs()]
        self._outputs = namedtupledict("Outputs", [declared.name for declared in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by name or in order, or the only one alone."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(self._inputs):
                raise invalid(f"the model takes {len(self._inputs)} inputs, but got {len(values)}", "WRONG_INPUTS")
            inputs = dict(zip(self._inputs, values, strict=False))
        return self._outputs(*self._session.run(None, inputs))


def _device_name(device: str | None) -> str:
    """ONNX writes `CPU`, `CUDA` and `CUDA:1`, and ONNX Runtime `GPU` too."""
    return "cuda:0" if device in ("CUDA", "GPU") else (device or "cpu").lower()


class _Backend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return any(available.name == _device_name(device) for available in devices())

    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto | str | os.PathLike[str] | bytes | InferenceSession,
        device: str = "CPU",
        **kwargs: Any,
    ) -> BackendRep:
        if isinstance(model, InferenceSession):
            return _Prepared(model)
        if not cls.supports_device(device):
            raise Error(f"the device {device} is unavailable", Status.UNAVAILABLE, "UNAVAILABLE")
        name = _device_name(device)
        provider = (provider_of(name), {"device_id": name.partition(":")[2] or 0})
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return _Prepared(InferenceSession(source, providers=[provider]))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on a value for each input that it names, by the rules of `opset_version`."""
        feed = dict(zip(filter(None, node.input), inputs, strict=True))
        make = onnx.helper
        declared = [
            onnx.ValueInfoProto(name=name)
            if isinstance(value, dict)
            else make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feed.items()
        ]
        graph = make.make_graph([node], "node", declared, [onnx.ValueInfoProto(name=it) for it in node.output if it])
        newest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
        version = kwargs.get("opset_version", newest.get(node.domain, 1))
        model = make.make_model(graph, opset_imports=[make.make_opsetid(node.domain, version)])
        return cls.prepare(model, device).run(feed)


is_compatible = _Backend.is_compatible
prepare = _Backend.prepare
run = run_model = _Backend.run_model
run_node = _Backend.run_node
supports_device = _Backend.supports_device
