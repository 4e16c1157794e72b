"""What the tests of Python's kernels share."""

import itertools
import linecache
import textwrap

import numpy as np

import tegula.warp as wp

_cells = itertools.count()


def define(source, **names):
    """Runs source as a notebook runs a cell, and gives its names."""
    source, file = textwrap.dedent(source), f"<cell {next(_cells)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    scope = {"wp": wp, "__name__": file, **names}
    exec(compile(source, file, "exec"), scope)
    return scope


def run(kernel, dim, *arguments, block_dim=None):
    """Launches with copies of the NumPy arrays among the arguments, and gives what they hold then."""
    given = [
        wp.array(x, dtype=getattr(wanted, "dtype", None)) if isinstance(x, np.ndarray) else x
        for x, wanted in zip(arguments, kernel.parameters.values(), strict=True)
    ]
    if block_dim is None:
        wp.launch(kernel, dim, given)
    else:
        wp.launch_tiled(kernel, dim, given, block_dim=block_dim)
    wp.synchronize()
    return [x.numpy() for x in given if isinstance(x, wp.array)]
