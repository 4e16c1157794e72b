"""ONNX Runtime's option types. Settings that only tune that runtime are accepted, so that scripts run unchanged.

Pickles name this module and its classes.
"""

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias, TypedDict

from . import _native
from ._custom_ops import CustomOp
from ._errors import invalid, unsupported
from ._ort_value import OrtValue
from ._providers import OrtEpDevice, Providers, get_ep_devices
from ._trace import TensorSpec
from ._typing import Array


class GraphOptimizationLevel(enum.IntEnum):
    """Has no effect: Tegula always optimises, and no level changes a result beyond rounding."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Has no effect: ops run one after another, each on all the threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    """`PREFER_GPU` and `MAX_PERFORMANCE` take a GPU if there is one, and the others the CPU."""

    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


#: Gets the devices, the model's and the runtime's metadata, and how many devices it may choose.
_Delegate: TypeAlias = Callable[[list[OrtEpDevice], dict[str, str], dict[str, str], int], Sequence[OrtEpDevice]]


class _Switch:
    """A flag that cancels the work that was given `native`, until it is cleared. It is cleared when unpickled."""

    def __init__(self) -> None:
        self.native, self.is_on = _native.Cancellation(), False

    def set(self, is_on: bool) -> None:
        if is_on:
            self.native.cancel()
        elif self.is_on:
            self.native = _native.Cancellation()
        self.is_on = is_on

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()


class Loading(TypedDict):
    """What the native session is loaded with."""

    device: str
    precision: str
    threads: int
    cpu_fallback: bool
    sizes_by_name: dict[str, int]
    sizes_by_denotation: dict[str, int]
    initializers: dict[str, Array]
    seed: int | None
    data_folder: str | None
    cancellation: _native.Cancellation
    custom_ops: list[tuple[str, str, CustomOp]]


def _private(make: Callable[[], Any]) -> Any:
    return dataclasses.field(default_factory=make, init=False, repr=False)


@dataclasses.dataclass(slots=True, weakref_slot=True, kw_only=True, eq=False)
class SessionOptions:
    """The settings of an `InferenceSession`."""

    intra_op_num_threads: int = 0
    #: If false, the threads are those of `set_global_thread_pool_sizes`.
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    #: Gets the model as it was given, since Tegula's optimised form is not ONNX.
    optimized_model_filepath: str = ""

    # These have no effect.
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = _private(dict)
    _sizes_by_name: dict[str, int] = _private(dict)
    _sizes_by_denotation: dict[str, int] = _private(dict)
    _providers: Providers = _private(list)
    _initializers: dict[str, Array] = _private(dict)
    _data_files: dict[str, bytes] = _private(dict)
    _custom_ops: list[tuple[str, str, CustomOp]] = _private(list)
    _load_cancellation: _Switch = _private(_Switch)

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """A setting that a pickle lacks has its default. Each copy has containers of its own."""
        SessionOptions.__init__(self)
        for name, value in state[1].items():
            setattr(self, name, value.copy() if isinstance(value, dict | list) else value)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise invalid(f"the session's options have no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes the size of the dimensions that have this name."""
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Fixes the size of the dimensions that have a denotation such as `DATA_BATCH`."""
        self._sizes_by_denotation[denotation] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Takes the place of the model's initializer of this name, if it has one."""
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """As `add_initializer`. The files that held these are not opened."""
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Gives the contents of all the files of external data that the model names."""
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._data_files[name] = bytes(memoryview(buffer).cast("B")[:length])

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        """Adds to the providers of a session that is given none itself."""
        self._providers.append((name, dict(options)))

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, str]) -> None:
        for device in devices:
            self.add_provider(device.ep_name, {**device.ep_options, **options})

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        policies = OrtExecutionProviderDevicePolicy
        wants_gpu = policy in (policies.PREFER_GPU, policies.MAX_PERFORMANCE)
        self.set_provider_selection_policy_delegate(lambda devices, *_: devices if wants_gpu else devices[-1:])

    def set_provider_selection_policy_delegate(self, delegate: _Delegate) -> None:
        """Calls the delegate at once to choose among `get_ep_devices()`, so it gets no model metadata."""
        devices = get_ep_devices()
        self._providers.clear()
        self.add_provider_for_devices(delegate(devices, {}, {}, len(devices)), {})

    def has_providers(self) -> bool:
        return bool(self._providers)

    def set_load_cancellation_flag(self, cancel: bool) -> None:
        """Set from any thread, it stops the loads that have these options."""
        self._load_cancellation.set(cancel)

    def register_custom_op(
        self, domain: str, name: str, inputs: Sequence[TensorSpec], function: Callable[..., Any]
    ) -> None:
        """Supplies an operator, or replaces a built-in one. The default domain is `""`.

        As a model loads, `function` is traced for each such node, with a tensor for each of `inputs` and the node's
        attributes as keywords. It may use ops and launch kernels. A run then calls no Python.
        """
        self._custom_ops.append((domain, name, CustomOp(tuple(inputs), function)))

    def register_custom_ops_library(self, path: str) -> None:
        raise unsupported(f"{path}: libraries of custom operators are written for ONNX Runtime, and cannot be loaded")


class RunOptions:
    """The settings of a run, of which `terminate` alone has an effect."""

    __slots__ = (
        "_entries", "_termination", "log_severity_level", "log_verbosity_level", "logid",
        "only_execute_path_to_fetches",
    )  # fmt: skip

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._termination = _Switch()
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False

    @property
    def terminate(self) -> bool:
        """Set from any thread, it stops the runs that have these options, and later ones until it is cleared."""
        return self._termination.is_on

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        self._termination.set(terminate)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise invalid(f"the run's options have no entry {key!r}")
        return self._entries[key]

    def add_active_adapter(self, adapter: object) -> None:
        raise unsupported("LoRA adapters are not supported: feed the adapter's weights as inputs")
