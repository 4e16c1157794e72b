"""Files that save work and can be deleted at any time: compiled kernels, and the choices of `tegula.autotune`."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from .. import _native
from . import config

DIGEST_BYTES = hashlib.sha256().digest_size


def _folder() -> Path | None:
    chosen = config.kernel_cache_dir or os.environ.get("TEGULA_KERNEL_CACHE")
    if chosen is None and (caches := _native.cache_folder()) is not None:
        chosen = str(caches / "tegula/kernels")
    return Path(chosen).expanduser() / "python" if chosen and config.cache_kernels else None


def _path(key: str) -> Path | None:
    return (folder := _folder()) and folder / hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()


def read(key: str) -> bytes | None:
    """`None` if there is no such file, or if it is damaged."""
    try:
        stored = path.read_bytes() if (path := _path(key)) else b""
    except OSError:
        return None
    digest, content = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
    return content if digest == hashlib.sha256(content).digest() else None


def write(key: str, content: bytes) -> None:
    """A cache that cannot be written is no reason to fail."""
    if (path := _path(key)) is None:
        return
    with contextlib.suppress(OSError):
        # Machine code runs as it is found, so nobody else may write here.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(content).digest() + content)
        os.replace(file.name, path)


def clear_kernel_cache() -> None:
    for path in folder.glob("?" * 2 * DIGEST_BYTES) if (folder := _folder()) else ():
        path.unlink(missing_ok=True)
