"""Products, convolutions, norms and attention: what networks are made of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from .._native import apply
from .._typing import Extent

if TYPE_CHECKING:
    from .._tensor import Tensor

#: One value for each spatial axis, or one for all.
_Sizes: TypeAlias = int | Sequence[int]


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product, by NumPy's rules: leading axes broadcast, and a vector acts as one row or one column."""
    return apply("matmul", a, b)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`."""
    return apply("linear", x, weight, bias)


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Sums products over the axes that an equation in NumPy's notation leaves out, as in `"bij,bjk->bik"`."""
    return apply("einsum", equation, operands)


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Sizes = 1,
    padding: _Sizes = 0,
    dilation: _Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolution of `[batch, in, ...]` with `[out, in / groups, ...]`, over any number of axes."""
    return apply("conv", x, weight, bias, (stride, dilation, padding, 0, False), groups)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Sizes = 1,
    padding: _Sizes = 0,
    output_padding: _Sizes = 0,
    groups: int = 1,
    dilation: _Sizes = 1,
) -> Tensor:
    """Transposed convolution, with `weight` as `[in, out / groups, ...]`."""
    return apply("conv_transpose", x, weight, bias, (stride, dilation, padding, output_padding, False), groups)


def _kernel(x: Tensor, size: _Sizes) -> Sequence[int]:
    return [size] * (x.ndim - 2) if isinstance(size, int) else size


def max_pool(
    x: Tensor,
    kernel_size: _Sizes,
    stride: _Sizes | None = None,
    padding: _Sizes = 0,
    dilation: _Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The greatest value under each position of a window over `[batch, channels, ...]`."""
    window = (() if stride is None else stride, dilation, padding, 0, ceil_mode)
    return apply("max_pool", x, _kernel(x, kernel_size), window)


def avg_pool(
    x: Tensor,
    kernel_size: _Sizes,
    stride: _Sizes | None = None,
    padding: _Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean under each position of a window over `[batch, channels, ...]`."""
    window = (() if stride is None else stride, 1, padding, 0, ceil_mode)
    return apply("avg_pool", x, _kernel(x, kernel_size), window, count_include_pad)


def adaptive_avg_pool(x: Tensor, output_size: Sequence[Extent]) -> Tensor:
    """Cuts the last axes into so many equal parts, and gives the mean of the positions that each part touches."""
    return apply("adaptive_avg_pool", x, output_size)


def interpolate(
    x: Tensor, size: Sequence[Extent], mode: Literal["nearest", "linear", "linear_align_corners"] = "nearest"
) -> Tensor:
    """Resamples the last axes to `size`, without antialiasing. `linear` serves for any number of axes."""
    return apply("interpolate", x, size, mode)


def normalize(x: Tensor, *, dim: int = 1) -> Tensor:
    """Scales each vector along an axis to a Euclidean length of 1."""
    return apply("normalize", x, dim)


def softmax(x: Tensor, dim: int = -1) -> Tensor:
    """`exp(x)`, scaled to add up to 1 along an axis."""
    return apply("softmax", x, dim)


def log_softmax(x: Tensor, dim: int = -1) -> Tensor:
    """The logarithm of `softmax`, computed without it."""
    return apply("log_softmax", x, dim)


def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, dim: int = -1, eps: float = 1e-5
) -> Tensor:
    """Brings the axes from `dim` on to mean 0 and variance 1, then applies `weight` and `bias`."""
    return apply("layer_norm", x, dim, weight, bias, eps)


def rms_norm(x: Tensor, weight: Tensor | None = None, *, dim: int = -1, eps: float = 1e-6) -> Tensor:
    """Brings the axes from `dim` on to a mean square of 1, then applies `weight`."""
    return apply("rms_norm", x, dim, weight, eps)


def group_norm(
    x: Tensor, num_groups: Extent, weight: Tensor | None = None, bias: Tensor | None = None, *, eps: float = 1e-5
) -> Tensor:
    """Normalises each run of channels of `[batch, channels, ...]`, then scales and shifts each channel."""
    return apply("group_norm", x, num_groups, weight, bias, eps)


def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel of `[batch, channels, ...]` by a given mean and variance."""
    return apply("batch_norm", x, mean, variance, weight, bias, eps)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    past: Extent = 0,
) -> Tensor:
    """`softmax(scale * query @ key.T + mask) @ value`, over `[batch, heads, positions, width]`.

    A bool mask is true where a key is seen. With `is_causal`, query `i` sees the keys up to `i + past`. Key and value
    may have fewer heads, each serving a run of the query's.
    """
    return apply("attention", query, key, value, mask, scale, past if is_causal else None)
