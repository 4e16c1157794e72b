"""Tegula, under ONNX Runtime's name.

The submodules are also imported as `tegula`'s, and so may be loaded twice. The sessions and errors that they give are
all Tegula's own, imported by their full names.
"""

from tegula._onnxruntime import *  # noqa: F403
from tegula._onnxruntime import get_version_string

from . import capi as capi

__version__ = get_version_string()
