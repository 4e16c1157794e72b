"""The files that a session's options ask for, beside the model's own."""

import weakref
from pathlib import Path

from ._errors import invalid, unsupported
from ._session_options import SessionOptions

#: The protobuf field by which a tensor names its file of external data.
_LOCATION_KEY = b"\x0a\x08location\x12"


def data_folder_for(session: object, options: SessionOptions) -> str | None:
    """The external data's folder, if not the model's. In-memory files go in a temporary one while `session` lives."""
    if not options._data_files:
        return options._entries.get("session.model_external_initializers_file_folder_path") or None
    import shutil  # These two are slow to import, and seldom needed.
    import tempfile

    folder = Path(tempfile.mkdtemp(prefix="tegula-")).resolve()
    weakref.finalize(session, shutil.rmtree, folder, ignore_errors=True)
    for name, contents in options._data_files.items():
        if not (path := (folder / name).resolve()).is_relative_to(folder):
            raise invalid(f"the name {name!r} of a file of external data must be relative, and stay in its folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    return str(folder)


def save_copy(model: str | bytes, options: SessionOptions) -> str:
    """Copies the model to `optimized_model_filepath`, for programs that load it next. Returns the warning to show."""
    target, copied = Path(options.optimized_model_filepath), "gets no optimised model: that is made at each load"
    if isinstance(model, str) and target.exists() and target.samefile(model):
        return f"optimized_model_filepath {copied}"
    contents = model if isinstance(model, bytes) else Path(model).read_bytes()
    stays_beside = isinstance(model, str) and target.absolute().parent.samefile(Path(model).parent)
    if target.suffix == ".ort":
        obstacle = "Tegula writes no .ort files"
    elif options._initializers:
        obstacle = "a copy would lack the initializers that were added"
    elif _LOCATION_KEY in contents and not stays_beside:
        obstacle = "a copy there would lack its external data"
    else:
        target.write_bytes(contents)
        return f"optimized_model_filepath {copied}"
    if target.exists():
        raise unsupported(f"optimized_model_filepath would keep the older model in {target}, since {obstacle}")
    return f"optimized_model_filepath is not written, since {obstacle}"
