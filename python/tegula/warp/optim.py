"""Optimisers. Parameters are arrays of any shape, of floats or of their vectors, matrices and quaternions."""

from collections.abc import Sequence
from typing import Any

from ._array import array
from ._capture import replayable
from ._creation import zeros
from ._elementwise import adam_step, over_elements, sgd_step
from ._scalars import FLOATS, float32, float64
from ._taping import untaped

__all__ = ["SGD", "Adam"]


def _scalars(a: array) -> array:
    """The same memory, without a gradient."""
    layout = a._layout.of_scalars()
    if a.is_contiguous:
        return array._over(a._memory, layout.dense(layout.dtype, (a.size * len(a.dtype._leaves_),), layout.offset))
    return array._over(a._memory, layout)


def _state_for(params: Sequence[array], earlier: Sequence[array]) -> list[array]:
    """Sums for each parameter, in at least single precision. Those that still fit are kept."""
    made = []
    for number, own in enumerate(params):
        if own.dtype._kind_ == "struct" or own.dtype._wp_scalar_type_ not in FLOATS:
            raise TypeError(f"an optimiser's parameters hold floats, and not {own.dtype.__name__}")
        dtype = float32 if own.dtype._wp_scalar_type_._size_ == 2 else own.dtype
        shape = _scalars(own).shape if dtype is float32 and own.dtype._shape_ else own.shape
        fits = number < len(earlier) and (earlier[number].dtype, earlier[number].shape) == (dtype, shape)
        made.append(earlier[number].to(own.device) if fits else zeros(shape, dtype, own.device))
    return made


class _Optimiser:
    params: Sequence[array] | None
    lr: float
    #: How many steps it has taken.
    t = 0

    def step(self, grad: Sequence[array]) -> None:
        """Moves each parameter against its gradient. Each replay of a graph counts as a further step."""
        if self.params is None:
            raise RuntimeError("the optimiser has no parameters: call `set_params` first")
        if len(grad) != len(self.params):
            raise ValueError(f"the optimiser has {len(self.params)} parameters, and got {len(grad)} gradients")
        pairs = [(own._fitting(gradient), own) for own, gradient in zip(self.params, grad, strict=True)]
        self._step(pairs, self.lr)

    @replayable
    def _step(self, pairs: list[tuple[array, array]], lr: float) -> None:
        with untaped():
            for number, (gradient, own) in enumerate(pairs):
                wide = float64 if own.dtype._wp_scalar_type_ is float64 else float32
                self._update(number, [_scalars(gradient), _scalars(own)], wide, lr)
        self.t += 1

    def _update(self, number: int, arrays: list[array], wide: Any, lr: float) -> None:
        raise NotImplementedError


class SGD(_Optimiser):
    """Gradient descent, with momentum as PyTorch defines it."""

    def __init__(
        self, params: Sequence[array] | None = None, lr: float = 0.001, momentum: float = 0.0, dampening: float = 0.0,
        weight_decay: float = 0.0, nesterov: bool = False,
    ) -> None:  # fmt: skip
        self.lr, self.momentum, self.dampening = lr, momentum, dampening
        self.weight_decay, self.nesterov = weight_decay, nesterov
        self.b: list[array] = []
        self.set_params(params)

    def set_params(self, params: Sequence[array] | None) -> None:
        self.params, self.b = params, _state_for(params or (), self.b)

    def reset_internal_state(self) -> None:
        self.t = 0
        for own in self.b:
            own.zero_()

    def _update(self, number: int, arrays: list[array], wide: Any, lr: float) -> None:
        numbers = lr, self.weight_decay, self.momentum, 1 - self.dampening if self.t else 1
        over_elements(sgd_step, [*arrays, _scalars(self.b[number])], [*map(wide, numbers), bool(self.nesterov)])


class Adam(_Optimiser):
    """Kingma and Ba's method (2015)."""

    def __init__(
        self, params: Sequence[array] | None = None, lr: float = 0.001, betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:  # fmt: skip
        self.lr, (self.beta1, self.beta2), self.eps = lr, betas, eps
        self.m: list[array] = []
        self.v: list[array] = []
        self.set_params(params)

    def set_params(self, params: Sequence[array] | None) -> None:
        self.params, self.m, self.v = params, _state_for(params or (), self.m), _state_for(params or (), self.v)

    def reset_internal_state(self) -> None:
        self.t = 0
        for own in self.m + self.v:
            own.zero_()

    def _update(self, number: int, arrays: list[array], wide: Any, lr: float) -> None:
        first, second = (1 - beta ** (self.t + 1) for beta in (self.beta1, self.beta2))
        numbers = lr / first, 1 - self.beta1, 1 - self.beta2, 1 / second, self.eps
        over_elements(adam_step, [*arrays, _scalars(self.m[number]), _scalars(self.v[number])], [*map(wide, numbers)])
