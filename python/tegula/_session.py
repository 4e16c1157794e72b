"""A drop-in for ONNX Runtime's `InferenceSession`."""

import copy
import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

from . import _native
from ._providers import CPU, Provider, choose_device, pair_up, provider_of
from ._session_options import RunOptions, SessionOptions


@dataclasses.dataclass(frozen=True)
class NodeArg:
    """An input or an output, with a type such as `tensor(int64)`. An extent is a size, a name or `None`."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says about the model."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """An ONNX model, ready to run at any size from any number of threads.

    A file is mapped, not copied, so it must not be overwritten while the session is in use; bytes have no such rule.
    A pickle holds the path or the bytes, and loads the model anew.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._model = path_or_bytes if isinstance(path_or_bytes, bytes) else os.path.join(os.getcwd(), path_or_bytes)
        self._options = copy.deepcopy(sess_options) or SessionOptions()
        if self._options.enable_profiling:
            warnings.warn("enable_profiling writes nothing: use `tegula bench --profile`", stacklevel=2)
        if self._options.optimized_model_filepath:
            warnings.warn("optimized_model_filepath is not written: models are optimised as they load", stacklevel=2)
        self._load(pair_up(providers, provider_options))

    def _load(self, providers: list[tuple[str, dict[str, Any]]]) -> None:
        device = choose_device(providers)
        self._native = _native.Session(self._model, device, self._options.intra_op_num_threads)
        self._providers, self._device = providers, device

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self._model, self._options, self._providers)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them, as arrays that are the caller's to keep and to change.

        A sequence is a list, and an empty optional is `None`. The inputs must not change during the run.
        """
        feed = input_feed if type(input_feed) is dict else dict(input_feed)
        return self._native.run(output_names, feed, None if run_options is None else run_options._cancellation)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no initializer as a default, in order."""
        return [NodeArg(*declared) for declared in self._native.inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg(*declared) for declared in self._native.outputs()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._native.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        """The provider that runs the model, and after it the CPU's, as ONNX Runtime lists them."""
        return list(dict.fromkeys([provider_of(self._device), CPU]))

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        ordinal = self._device.partition(":")[2]
        return {name: {"device_id": ordinal} if ordinal and name != CPU else {} for name in self.get_providers()}

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Loads the model anew for other providers."""
        self._load(pair_up(providers, provider_options))
