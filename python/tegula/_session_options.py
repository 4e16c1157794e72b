"""ONNX Runtime's option types. Settings that only tune that runtime are accepted, so that scripts run unchanged."""

import dataclasses
import enum

from . import _native
from ._errors import invalid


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


@dataclasses.dataclass(slots=True, kw_only=True)
class SessionOptions:
    """The settings of an `InferenceSession`, of which `intra_op_num_threads` alone has an effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    #: These two ask for a file that is never written, and so bring a warning.
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    _entries: dict[str, str] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise invalid(f"the session's options have no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect: a model is compiled once for all sizes."""


class RunOptions:
    """The settings of a run, of which `terminate` alone has an effect."""

    __slots__ = ("_cancellation", "_terminate", "log_severity_level", "log_verbosity_level", "logid")

    def __init__(self) -> None:
        self._cancellation = _native.Cancellation()
        self._terminate = False
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""

    @property
    def terminate(self) -> bool:
        """Set from any thread, it stops the runs that have these options, and later ones until it is cleared."""
        return self._terminate

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        if terminate:
            self._cancellation.cancel()
        elif self._terminate:
            self._cancellation = _native.Cancellation()
        self._terminate = terminate

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: Tegula keeps no log."""
