"""Cases where the standard says little: ties, empty tensors, oversized windows and values out of range."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from case import Case, Free, Sizes, floats, ints, normal

Cases = Iterator[Case]


def ties() -> Cases:
    for rounding, (old, new) in product(["round_prefer_floor", "round_prefer_ceil"], [(20, 6), (14, 19), (28, 38)]):
        x = Free(normal(old))
        yield Case("Resize", [x, None, None, Sizes(ints(new))], {"nearest_mode": rounding})
        yield Case("Resize", [x, None, floats(new / old)], {"nearest_mode": rounding})
    boxes = Free(floats([[0, 0, 1, 1], [2, 2, 3, 3]]))
    yield Case("NonMaxSuppression", [boxes, Free(floats([[-0.0, 0.0]])), ints(2)])


def empty_tensors() -> Cases:
    # ONNX Runtime refuses these shapes as constants.
    for shape in [ints(0, -1), ints(-1, 0), ints(0, -1, 2)]:
        yield Case("Reshape", [Free(normal(0, 3, 4)), Sizes(shape)], {"allowzero": 1})
    yield Case("ReduceMean", [Free(normal(2, 0)), ints(1)])
    yield Case("Hardmax", [Free(normal(2, 0))])
    yield Case("Concat", [Free(normal(0, 5)), Free(normal(2, 3))], {"axis": 0})


def windows() -> Cases:
    x = Free(normal(1, 2, 2, 7))
    for name, height, ceil_mode in product(["MaxPool", "AveragePool", "LpPool"], [4, 5], [0, 1]):
        yield Case(name, [x], {"kernel_shape": [height, 2], "strides": [3, 2], "ceil_mode": ceil_mode})
    for opset in [11, 19]:
        padded = {"kernel_shape": [5, 2], "strides": [3, 1], "pads": [1, 0, 1, 0], "count_include_pad": 1}
        yield Case("AveragePool", [x], padded, opset)
    # This window steps over both rows, and meets only padding.
    for name in ["AveragePool", "LpPool"]:
        yield Case(name, [x], {"kernel_shape": [2, 1], "dilations": [3, 1], "pads": [1, 0, 1, 0]}, 19)
    # Its MaxPool refuses the negative padding that these imply.
    for auto_pad in ["SAME_UPPER", "SAME_LOWER"]:
        yield Case("AveragePool", [x], {"kernel_shape": [1, 1], "strides": [1, 4], "auto_pad": auto_pad})


def out_of_range() -> Cases:
    x = Free(normal(2, 3))
    for to in [2, 3, 5]:
        yield Case("Cast", [Free(floats(-1.5, -200, 300, 70000))], {"to": to})
    yield Case("Clip", [Free(floats(-np.inf, np.inf)), np.float32(0)])
    yield Case("Compress", [x, np.array([False, True, True])], {"axis": 0})
    yield Case("ReduceSum", [x, ints(1, 1)])
    yield Case("Slice", [x, ints(1), ints(3), ints(1), ints(2**63 - 1)])
    image, grid = Free(floats([[[np.inf, 1, 2, np.nan]]])), Free(floats([[[-3, 0], [3, 0], [0, 0]]]))
    yield Case("GridSample", [image, grid], opset=20)


def cases() -> Cases:
    for family in [ties, empty_tensors, windows, out_of_range]:
        yield from family()
