from typing import Any

from tegula._errors import invalid
from tegula._onnx_types import BY_NAME, ElementType, element_type_of
from tegula._session import InferenceSession, NodeArg


def _element(ort_type: str) -> ElementType:
    if (name := ort_type.removeprefix("tensor(").removesuffix(")")) not in BY_NAME:
        raise invalid(f"{ort_type} is not the type of a tensor of numbers")
    return BY_NAME[name]


def _type_of(declarations: list[NodeArg], name: str) -> str:
    if not (types := [declared.type for declared in declarations if declared.name == name]):
        raise invalid(f"the model has no {name!r}")
    return types[0]


def _elements(session: InferenceSession) -> dict[str, ElementType]:
    return {declared.name: _element(declared.type) for declared in session.get_inputs() + session.get_outputs()}


def _torch_type(element: ElementType) -> Any:
    import torch

    return getattr(torch, element.numpy_name)


class TypeHelper:
    """Converts between types such as `tensor(float)` and those of NumPy, PyTorch and ONNX."""

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return _element(ort_type).dtype.type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return _torch_type(_element(ort_type))

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return _element(ort_type).number

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return _torch_type(element_type_of(numpy_type))

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return element_type_of(str(torch_type).removeprefix("torch.")).dtype.type

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {name: element.dtype.type for name, element in _elements(ort_session).items()}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {name: _torch_type(element) for name, element in _elements(ort_session).items()}

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return {name: element.number for name, element in _elements(ort_session).items()}
