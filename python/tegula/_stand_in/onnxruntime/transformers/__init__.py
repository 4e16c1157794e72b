"""ONNX Runtime's own, if that is installed. Otherwise, the part that Optimum needs to run models."""

from tegula._switch import adopt

adopt(__name__)
