"""Reads image files for the tasks, a few at a time, and names the one that an error is about."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from ._errors import Error, Status, from_runtime
from ._loading import _Path

#: The path or the contents of a JPEG, PNG or WebP file.
_Image = _Path | bytes
_Result = TypeVar("_Result")

#: Enough for a batch, and few enough that memory does not grow with the number of files.
_GROUP = 8
_MAX_BYTES = 1 << 30


def _map_images(
    run: Callable[[list[bytes]], Iterable[_Result]], images: Sequence[object], indices: Sequence[int] | None = None
) -> list[_Result]:
    """The results of `run`, which takes the contents of some files and gives a result for each.

    With `indices`, only the images at those are read.
    """
    results: list[_Result] = []
    indices = range(len(images)) if indices is None else indices
    for start in range(0, len(indices), _GROUP):
        files = [_contents(images[index], index) for index in indices[start : start + _GROUP]]
        try:
            results.extend(run(files))
        except Error as error:
            if not (blamed := re.fullmatch(r"input (\d+): (.*)", str(error), re.DOTALL)):
                raise
            index = indices[start + int(blamed[1])]
            raise from_runtime(f"{_name(images[index], index)}: {blamed[2]}", error.status, error.code_name) from None
    return results


def _name(image: object, index: int) -> str:
    return os.fsdecode(image) if isinstance(image, str | os.PathLike) else f"input {index}"


def _contents(image: object, index: int) -> bytes:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if not isinstance(image, str | os.PathLike):
        raise TypeError(f"input {index} is a {type(image).__name__}, not the path or the contents of an image file")
    with open(image, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > _MAX_BYTES:
            message = f"{_name(image, index)}: the image file is too large: the most is 1 GiB"
            raise from_runtime(message, Status.UNSUPPORTED, "UNSUPPORTED")
        # A pipe has no size, and may have no end.
        return file.read(size or _MAX_BYTES + 1)
