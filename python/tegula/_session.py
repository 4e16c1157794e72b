"""A drop-in for ONNX Runtime's `InferenceSession`. Pickles name this module."""

import copy
import dataclasses
import functools
import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._environment import defaults
from ._errors import Error, ModelLoadCanceled, Status, invalid, of_session
from ._io_binding import IOBinding
from ._model_files import data_folder_for, save_copy
from ._ort_memory import OrtDevice, OrtMemoryInfo
from ._ort_value import OrtValue, OrtValueVector
from ._profiling import Profiler
from ._providers import (
    CPU,
    OrtEpDevice,
    Provider,
    Providers,
    choose_device,
    choose_precision,
    ep_device_of,
    pair_up,
    provider_of,
)
from ._session_options import Loading, RunOptions, SessionOptions

if TYPE_CHECKING:
    from concurrent.futures import Executor

#: With `str`, which the native session refuses, so that a name is never read as a list of letters.
_LISTS = (list, tuple, str)


@dataclasses.dataclass(frozen=True, repr=False)
class NodeArg:
    """An input or an output, with a type such as `tensor(int64)`."""

    name: str
    type: str
    _shape: Sequence[int | str | None]

    @property
    def shape(self) -> list[int | str | None]:
        """For each dimension, a size, a name or `None`. The list is the caller's to change."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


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


@functools.cache
def _workers(process_id: int) -> "Executor":
    """The threads of `run_async`. A forked child needs its own."""
    from concurrent.futures import ThreadPoolExecutor  # Slow to import, and seldom needed.

    return ThreadPoolExecutor(thread_name_prefix="tegula")


class InferenceSession:
    """An ONNX model, ready to run at any size from any number of threads.

    A pickle holds the path or the bytes, and loads the model anew. Further keywords, such as `disabled_optimizers`,
    have no effect.
    """

    # Libraries read ONNX Runtime's private attributes. Ours start with `_tg_`, so as not to clash with a subclass's.
    __slots__ = (
        "__dict__", "__weakref__", "_inputs_meta", "_model_bytes", "_model_path", "_outputs_meta",
        "_overridable_initializers", "_providers", "_sess", "_sess_options", "_tg_device_name", "_tg_end_profiling",
        "_tg_input_names", "_tg_profiler", "_tg_requested", "_tg_source", "_tg_start_time_ns",
    )  # fmt: skip

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._tg_source = path_or_bytes if isinstance(path_or_bytes, bytes) else _absolute(os.fspath(path_or_bytes))
        self._sess_options = options = copy.copy(sess_options) or SessionOptions()
        profiler = Profiler(options.profile_file_prefix) if options.enable_profiling else None
        self._tg_load(pair_up(providers, provider_options))
        if options.optimized_model_filepath:
            warnings.warn(save_copy(self._tg_source, options), stacklevel=2)
        self._tg_profiler, self._tg_start_time_ns = profiler, profiler.start_time_ns if profiler else 0
        if profiler:
            profiler.record("session_initialization", 0, self._providers[0])
            self._tg_end_profiling = weakref.finalize(self, profiler.write)

    def _tg_load(self, requested: Providers) -> None:
        options, entries = self._sess_options, self._sess_options._entries
        providers = requested or options._providers
        device = choose_device(providers)
        loading = Loading(
            device=device,
            precision=choose_precision(providers, device),
            threads=max(options.intra_op_num_threads if options.use_per_session_threads else defaults.threads, 0),
            cpu_fallback=bool(providers) and entries.get("session.disable_cpu_ep_fallback") != "1",
            sizes_by_name=options._sizes_by_name,
            sizes_by_denotation=options._sizes_by_denotation,
            initializers=options._initializers,
            seed=defaults.seed,
            data_folder=data_folder_for(self, options),
            cancellation=options._load_cancellation.native,
            custom_ops=options._custom_ops,
        )
        self._sess = _load_native(self._tg_source, loading)
        self._tg_requested, self._tg_device_name = requested, loading["device"]
        self._providers = list(dict.fromkeys([provider_of(self._tg_device_name), CPU]))
        self._inputs_meta = [NodeArg(*declared) for declared in self._sess.inputs()]
        self._outputs_meta = [NodeArg(*declared) for declared in self._sess.outputs()]
        self._overridable_initializers = [NodeArg(*declared) for declared in self._sess.overridable_inputs()]
        self._tg_input_names = {declared.name for declared in self._inputs_meta + self._overridable_initializers}

    def __getstate__(self) -> dict[str, Any]:
        return {"arguments": (self._tg_source, self._sess_options, self._tg_requested), "attributes": vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        InferenceSession.__init__(self, *state["arguments"])
        vars(self).update(state["attributes"])

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them, as arrays that are the caller's to keep and to change.

        Strings are arrays of objects, a sequence is a list, a map is a dict, and an empty optional is `None`. The
        inputs must not change during the run.
        """
        if not (output_names is None or isinstance(output_names, _LISTS)):
            output_names = list(output_names)
        if run_options is None and self._tg_profiler is None and type(input_feed) is dict:
            try:
                return self._sess.run(output_names, input_feed, None, None, False)
            except Error as error:
                raise of_session(error) from None
        return self._tg_run(output_names, input_feed, run_options, False)

    def _tg_run(
        self, names: Sequence[str] | None, feed: Mapping[str, Any], options: RunOptions | None, may_stay_on_gpu: bool
    ) -> list[Any]:
        cancellation, profiler = options._termination.native if options else None, self._tg_profiler
        start = profiler.native.now() if profiler else 0
        try:
            return self._sess.run(
                names, dict(feed), cancellation, profiler.native if profiler else None, may_stay_on_gpu
            )
        except Error as error:
            raise of_session(error) from None
        finally:
            if profiler:
                profiler.record("model_run", start, self._providers[0])

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. `callback` later gets the outputs, `user_data`, and an error's message or else ""."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self._tg_run(output_names, feed, run_options, False), ""
            except Exception as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        # The pool logs what a future's callback raises, so a fault in the caller's does not pass unseen.
        _workers(os.getpid()).submit(work).add_done_callback(lambda done: done.result())

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, with the outputs on the CPU."""
        return [OrtValue(output) for output in self._tg_run(output_names, input_dict_ort_values, run_options, False)]

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: OrtValueVector,
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        """Fills `fetches` with the outputs, each on its device."""
        feed = dict(zip(feed_names, feeds, strict=True))
        fetches._fill(self._tg_run(fetch_names, feed, run_options, True), fetch_devices)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise invalid("this IOBinding belongs to another session")
        iobinding._run(run_options)

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no initializer as a default, in order."""
        return list(self._inputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that a run may leave out, since an initializer is their default."""
        return list(self._overridable_initializers)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in order, with their declared shapes completed by shape inference."""
        return list(self._outputs_meta)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._sess.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The provider that runs the model, and after it the CPU's, which runs what that one lacks."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} if name == CPU else ep_device_of(self._tg_device_name).ep_options for name in self._providers}

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Loads the model anew for other providers."""
        self._tg_load(pair_up(providers, provider_options))

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo.of(self._tg_device_name)] * len(self._inputs_meta)

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo.of(self._tg_device_name)] * len(self._outputs_meta)

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [ep_device_of(self._tg_device_name)] * len(self._inputs_meta)

    def end_profiling(self) -> str:
        """Writes the profile, and gives its path, or "" if there is none. Otherwise the session's end writes it."""
        was_profiled, self._tg_profiler = self._tg_profiler is not None, None
        return (self._tg_end_profiling() if was_profiled else None) or ""

    def get_profiling_start_time_ns(self) -> int:
        return self._tg_start_time_ns

    def disable_fallback(self) -> None:
        """Has no effect: a run that fails is never tried again on other providers."""

    def enable_fallback(self) -> None:
        """Has no effect, as `disable_fallback`."""

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Has no effect: no provider has such options."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Has no effect: captured GPU graphs are released automatically."""

    def get_tuning_results(self) -> list[dict[str, Any]]:
        """Nothing is tuned."""
        return []

    def set_tuning_results(self, results: Sequence[Mapping[str, Any]], *, error_on_invalid: bool = False) -> None:
        if results and error_on_invalid:
            raise invalid("tuning results are for ONNX Runtime's kernels")


def _absolute(path: str) -> str:
    """Makes a path absolute, but keeps `..`: removing it after a symbolic link would change the path's meaning."""
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _load_native(model: str | bytes, loading: Loading) -> _native.Session:
    """Loads the model. If the GPU cannot hold its weights and fallback is allowed, changes `loading` to the CPU."""
    try:
        return _native.Session(model, loading)
    except Error as error:
        if error.status == Status.INTERRUPTED:
            raise ModelLoadCanceled("the load was cancelled", error.status, error.code_name) from None
        if error.status != Status.UNSUPPORTED or loading["device"] == "cpu" or not loading["cpu_fallback"]:
            raise of_session(error) from None
        lack = f"{provider_of(loading['device'])} cannot load the model, so the CPU runs it: {error}"
    loading["device"] = "cpu"
    session = _load_native(model, loading)
    warnings.warn(lack, stacklevel=4)
    return session
