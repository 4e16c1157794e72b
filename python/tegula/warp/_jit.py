"""Compiles the LLVM IR that the runtime prints for a kernel, if `llvmlite` is installed."""

import functools
import importlib
import importlib.util
import threading
from typing import Any

from .. import _native
from . import _cache, config

#: The IR's spelling of constant vectors came with LLVM 18, and this version of llvmlite is the one that is tested.
OLDEST_LLVMLITE = (0, 50)

_lock = threading.Lock()


class Compiler:
    def __init__(self, llvm: Any) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.llvm, self.linker = llvm, llvm.create_lljit_compiler()
        #: Kernels keep only addresses, so code is never unloaded.
        self.libraries: dict[str, Any] = {}

    def __call__(self, source: str, entry: str, instruction_set: str) -> int:
        processor, features = self.llvm.get_host_cpu_name(), self.llvm.get_host_cpu_features().flatten()
        features += ",-avx512f" * (instruction_set == "avx2")
        key = "\n".join([_native.VERSION, str(self.llvm.llvm_version_info), processor, features, source])
        if key not in self.libraries:
            if (code := _cache.read(key)) is None:
                _cache.write(key, code := self._compile(source, processor, features))
            builder = self.llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(entry)
            self.libraries[key] = builder.link(self.linker, f"kernel{len(self.libraries)}")
        return int(self.libraries[key][entry])

    def _compile(self, source: str, processor: str, features: str) -> bytes:
        llvm = self.llvm
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(processor, features, opt=2, reloc="pic", codemodel="small", jit=True)
        module = llvm.parse_assembly(source)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # The vectors are explicit already.
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.slp_vectorization = False
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return bytes(machine.emit_object(module))


@functools.cache
def _is_installed() -> bool:
    if importlib.util.find_spec("llvmlite") is None:
        return False
    return tuple(map(int, importlib.import_module("llvmlite").__version__.split(".")[:2])) >= OLDEST_LLVMLITE


def is_available() -> bool:
    return config.jit and _is_installed()


@functools.cache
def _compiler() -> Compiler:
    return Compiler(importlib.import_module("llvmlite.binding"))


def compile_for_cpu(kernel: _native.Kernel, is_for_few_points: bool) -> None:
    """Without a compiler, the kernel stays on the executor, which gives the same results."""
    with _lock:
        if is_available():
            kernel.compile(lambda *module: _compiler()(*module), is_for_few_points)
