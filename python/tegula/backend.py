"""Tegula as an `onnx.backend`, which lets ONNX's own test runner drive it. Needs the `onnx` package."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from ._devices import devices
from ._errors import Error, Status, invalid
from ._providers import provider_of
from ._session import InferenceSession

__all__ = ["prepare", "run_model", "run_node", "supports_device"]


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


def _device_name(device: str) -> str:
    """ONNX writes `CPU`, `CUDA` and `CUDA:1`."""
    return "cuda:0" if device == "CUDA" else device.lower()


class _Backend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return any(available.name == _device_name(device) for available in devices())

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise Error(f"the device {device} is unavailable", Status.UNAVAILABLE, "UNAVAILABLE")
        name = _device_name(device)
        provider = (provider_of(name), {"device_id": name.partition(":")[2] or 0})
        return _Prepared(InferenceSession(model.SerializeToString(), providers=[provider]))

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
            make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feed.items()
        ]
        graph = make.make_graph([node], "node", declared, [onnx.ValueInfoProto(name=it) for it in node.output if it])
        version = kwargs.get("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = make.make_model(graph, opset_imports=[make.make_opsetid(node.domain, version)])
        return cls.prepare(model, device).run(feed)


prepare = _Backend.prepare
run_model = _Backend.run_model
run_node = _Backend.run_node
supports_device = _Backend.supports_device
