"""ONNX's element types, and NumPy's for them."""

import dataclasses
import functools
from typing import Any

import numpy as np

from ._errors import unsupported


@dataclasses.dataclass(frozen=True)
class ElementType:
    number: int
    name: str
    bits: int
    #: In `ml_dtypes` if NumPy lacks it.
    numpy_name: str

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        if hasattr(np, self.numpy_name):
            return np.dtype(self.numpy_name)
        import ml_dtypes  # Slow to import, and seldom needed.

        scalar_type: type[np.generic] = getattr(ml_dtypes, self.numpy_name)
        return np.dtype(scalar_type)


_ALL = [
    ElementType(1, "float", 32, "float32"),
    ElementType(2, "uint8", 8, "uint8"),
    ElementType(3, "int8", 8, "int8"),
    ElementType(4, "uint16", 16, "uint16"),
    ElementType(5, "int16", 16, "int16"),
    ElementType(6, "int32", 32, "int32"),
    ElementType(7, "int64", 64, "int64"),
    ElementType(9, "bool", 8, "bool"),
    ElementType(10, "float16", 16, "float16"),
    ElementType(11, "double", 64, "float64"),
    ElementType(12, "uint32", 32, "uint32"),
    ElementType(13, "uint64", 64, "uint64"),
    ElementType(16, "bfloat16", 16, "bfloat16"),
    ElementType(17, "float8e4m3fn", 8, "float8_e4m3fn"),
    ElementType(18, "float8e4m3fnuz", 8, "float8_e4m3fnuz"),
    ElementType(19, "float8e5m2", 8, "float8_e5m2"),
    ElementType(20, "float8e5m2fnuz", 8, "float8_e5m2fnuz"),
    ElementType(21, "uint4", 4, "uint4"),
    ElementType(22, "int4", 4, "int4"),
    ElementType(23, "float4e2m1", 4, "float4_e2m1fn"),
    ElementType(24, "float8e8m0", 8, "float8_e8m0fnu"),
    ElementType(25, "uint2", 2, "uint2"),
    ElementType(26, "int2", 2, "int2"),
    ElementType(27, "float6e2m3", 6, "float6_e2m3fn"),
    ElementType(28, "float6e3m2", 6, "float6_e3m2fn"),
]
#: Not among the others, since no memory can be shared as strings. The width is that of ONNX Runtime's own.
STRING = ElementType(8, "string", 256, "object_")
BY_NAME = {element.name: element for element in _ALL}
_BY_NUMBER_OR_NUMPY_NAME = {key: element for element in _ALL for key in (element.number, element.numpy_name)}


def element_type_of(kind: Any) -> ElementType:
    """The type with this number in ONNX, or the one for a type of NumPy's or Tegula's."""
    key = kind if isinstance(kind, int) or kind in _BY_NUMBER_OR_NUMPY_NAME else np.dtype(kind).name
    if key not in _BY_NUMBER_OR_NUMPY_NAME:
        raise unsupported(f"tensors of the type {key} are not supported")
    return _BY_NUMBER_OR_NUMPY_NAME[key]
