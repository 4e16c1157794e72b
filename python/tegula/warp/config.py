"""Settings, under Warp's names. Any other of Warp's can be assigned, and has no effect."""

import enum as _enum
import os as _os

#: If false, a block on the CPU has one lane, whatever `block_dim` says. That is Warp's default, and not ours.
enable_cpu_blocks: bool = True
#: Whether kernels for the CPU are compiled, if `llvmlite` is installed. `TEGULA_JIT=0` turns it off.
jit: bool = _os.environ.get("TEGULA_JIT") != "0"
#: Whether compiled kernels and the choices of `tegula.autotune` are kept on disk.
cache_kernels: bool = True
#: Where they are kept, if not in `TEGULA_KERNEL_CACHE` or the user's cache.
kernel_cache_dir: str | None = None
#: The most trips of a loop with constant bounds that are unrolled.
max_unroll: int = 16
#: If false, a tape takes no gradients through kernels, unless they or their modules say otherwise.
enable_backward: bool = True

# These have no effect, and are here for the programs that read them.
log_level: int = 20
mode: str = "release"
quiet: bool = False
verbose: bool = False
verify_cuda: bool = False
verify_fp: bool = False


class DeterministicMode(_enum.IntEnum):
    """With any but the first, a kernel that adds floats atomically is refused, since they come in no fixed order."""

    NOT_GUARANTEED = 0
    RUN_TO_RUN = 1
    GPU_TO_GPU = 2


deterministic: DeterministicMode = DeterministicMode.NOT_GUARANTEED
