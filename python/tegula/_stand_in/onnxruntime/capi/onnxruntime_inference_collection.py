from tegula._onnxruntime import *  # noqa: F403
from tegula._onnxruntime import InferenceSession

Session = InferenceSession
