"""ONNX Runtime's `IOBinding`: a session's inputs and outputs, tied to memory for many runs."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._buffers import Buffer
from ._errors import invalid
from ._ort_memory import device_name
from ._ort_value import Contents, OrtValue, OrtValueVector, placed
from ._session_options import RunOptions
from ._typing import Array

if TYPE_CHECKING:
    from ._session import InferenceSession


@dataclasses.dataclass
class _Output:
    value: OrtValue
    device: str
    #: Whether the caller gave the memory, which a result must then fit.
    is_given: bool = False
    #: Whether the caller has `value`, and may look there for the next run's result.
    is_held: bool = False
    buffer: Buffer | None = None

    def fits(self, result: OrtValue) -> bool:
        own = self.value
        if not (own.is_tensor() and result.is_tensor()):
            return False
        return (own.shape(), own.element_type()) == (result.shape(), result.element_type())

    def take(self, result: OrtValue) -> None:
        if self.is_given or (self.is_held and self.fits(result)):
            self.value.update_inplace(result)
        else:
            self.value, self.is_held = OrtValue(placed(result._contents, self.device)), False
        if self.buffer:
            self.buffer.store()


class IOBinding:
    """What `InferenceSession.run_with_iobinding` reads and writes. Inputs are read anew on each run."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, _Output] = {}

    def _bind_input(self, name: str, value: Any) -> None:
        if name not in self._session._tg_input_names:
            raise invalid(f'the model has no input "{name}"', "WRONG_INPUTS")
        self._inputs[name] = value

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._bind_input(name, arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_input(name, ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """Binds the row-major memory at an address, which the caller keeps alive."""
        self._bind_input(name, Buffer(device_name(device_type, device_id), element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output on a device or, with `buffer_ptr`, in the memory at that address."""
        device = device_name(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = _Output(OrtValue(None), device)
            return
        if element_type is None or shape is None:
            raise invalid("an output that is bound to an address needs element_type and shape")
        buffer = Buffer(device, element_type, shape, buffer_ptr)
        self._outputs[name] = _Output(OrtValue(buffer.array), "cpu", is_given=True, buffer=buffer)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = _Output(ortvalue, ortvalue._device(), is_given=ortvalue.is_tensor())

    def _run(self, run_options: RunOptions | None) -> None:
        if not self._outputs:
            raise invalid("no output is bound")
        feed = dict(self._inputs)
        for name, value in feed.items():
            if isinstance(value, Buffer):
                value.fetch()
                feed[name] = value.array
        may_stay_on_gpu = any(output.device != "cpu" for output in self._outputs.values())
        results = list(map(OrtValue, self._session._tg_run(list(self._outputs), feed, run_options, may_stay_on_gpu)))
        # Nothing is written until everything is known to fit.
        for (name, output), result in zip(self._outputs.items(), results, strict=True):
            if output.is_given and not output.fits(result):
                raise invalid(f'the output "{name}" is {result!r}, but is bound to {output.value!r}', "SHAPE_MISMATCH")
        for output, result in zip(self._outputs.values(), results, strict=True):
            output.take(result)

    def get_outputs(self) -> list[OrtValue]:
        """The outputs, in the order of binding. A later run overwrites those whose shape stays, unless bound anew."""
        for output in self._outputs.values():
            output.is_held = True
        return [output.value for output in self._outputs.values()]

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self.get_outputs())

    def copy_outputs_to_cpu(self) -> list[Contents]:
        """The outputs, as arrays that no later run touches."""
        values = (output.value for output in self._outputs.values())
        return [copy.deepcopy(value._contents) if value._device() == "cpu" else value.numpy() for value in values]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """Does nothing: a run waits for its inputs."""

    def synchronize_outputs(self) -> None:
        """Does nothing: a run returns only when its outputs are ready."""
