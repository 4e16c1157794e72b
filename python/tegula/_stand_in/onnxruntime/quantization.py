"""ONNX Runtime's own module, if installed. Otherwise, the names that libraries import even just to run models."""

import enum

from tegula._missing import missing
from tegula._switch import adopt

_REASON = "to quantize a model, install onnxruntime beside Tegula"

QuantFormat = enum.Enum("QuantFormat", "QOperator QDQ", start=0)
QuantType = enum.Enum("QuantType", "QInt8 QUInt8 QFLOAT8E4M3FN QInt16 QUInt16 QInt4 QUInt4", start=0)
quantize = missing("quantize", _REASON)
quantize_dynamic = missing("quantize_dynamic", _REASON)
quantize_static = missing("quantize_static", _REASON)

adopt(__name__)
