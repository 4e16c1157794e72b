# ruff: noqa: F401, F403
from tegula._errors import (
    DeviceReset,
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoadCanceled,
    ModelLoaded,
    ModelRequiresCompilation,
    NoModel,
    NoSuchFile,
    NotFound,
    NotImplemented,
    RuntimeException,
)
from tegula._onnxruntime import *
from tegula._ort_value import OrtValueVector
from tegula._session_options import SessionOptions

get_default_session_options = SessionOptions
