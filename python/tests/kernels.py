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


def check_gradients(kernel, dim, *arguments, block_dim=None, seed=0, is_watched=False, note=""):
    """Holds the gradient of each array of f64 to a central difference along a random direction.

    The loss is a random sum of all that those arrays hold after the launch. With `is_watched`, NumPy has views of
    them, so the tape takes digests.
    """
    random, types = np.random.default_rng(seed), [getattr(own, "dtype", None) for own in kernel.parameters.values()]
    floats = [number for number, x in enumerate(arguments) if getattr(x, "dtype", None) == np.float64]
    weights = {number: random.normal(size=arguments[number].shape) for number in floats}

    def launch(values, requires_grad):
        given = [
            wp.array(x, dtype=dtype, requires_grad=requires_grad) if isinstance(x, np.ndarray) else x
            for x, dtype in zip(values, types, strict=True)
        ]
        views = [x.numpy() for x in given if is_watched and getattr(x, "requires_grad", False)]
        with wp.Tape() as tape:
            if block_dim is None:
                wp.launch(kernel, dim, given)
            else:
                wp.launch_tiled(kernel, dim, given, block_dim=block_dim)
        del views
        return tape, given

    def loss(number, step):
        _, given = launch([x + step if own == number else x for own, x in enumerate(arguments)], False)
        return sum(np.vdot(given[own].numpy(), weights[own]) for own in floats)

    tape, given = launch(arguments, True)
    tape.backward(grads={given[number]: wp.array(weights[number], dtype=types[number]) for number in floats})
    for number in floats:
        direction, gradient = random.normal(size=arguments[number].shape), given[number].grad.numpy()
        expected = (loss(number, 1e-6 * direction) - loss(number, -1e-6 * direction)) / 2e-6
        tolerance = 1e-7 * (1 + np.linalg.norm(gradient) + abs(loss(number, 0)))
        message = f"the gradient of `{[*kernel.parameters][number]}`\n{note}"
        assert abs(np.vdot(gradient, direction) - expected) < tolerance < 1e-3 * (1 + abs(expected)), message
