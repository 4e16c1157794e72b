"""Random numbers. A draw advances the variable that holds its state, and gives what Warp would."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ..._native import Builder
from .._errors import WarpCodegenValueError
from .._language.arrays import ArrayView
from .._language.functions import FIRST, Assigning, assigning_builtin, builtin, register
from .._language.threads import block
from .._language.tiles import Shape, Tile, apply, generate
from .._language.values import Value, as_constant, as_value, binary, constant, define, for_range, repeat_while, when
from .._language.variables import Variable
from .._scalars import float32, float64, int32, uint32
from .checks import library, make_vector, refuse, require
from .memory import lower_bound


class Generator:
    def __init__(self, state: Value) -> None:
        if state.type is not uint32:
            refuse("random number from the state", state)
        self._variable = Value(uint32, [define(("Copy",), state.regs, uint32)])
        Builder.make_mutable(self._variable.reg)

    @property
    def state(self) -> Value:
        return Value(uint32, [define(("Copy",), self._variable.regs, uint32)])

    def draw(self, name: str, result: Any, *bounds: Value) -> Value:
        return library(name, [result], self._variable, *bounds)[0]

    def uniform(self) -> Value:
        return self.draw("randf", float32)

    def circle(self) -> Value:
        angle = self.uniform() * math.tau
        return make_vector(angle.unary("Cos"), angle.unary("Sin"))

    def sphere(self, reach: int) -> Value:
        """The height goes down from 1 by `reach`."""
        height = 1 - self.uniform() * reach
        return make_vector(*(self.circle() * (1 - height * height).unary("Sqrt")).parts, height)

    def triangle(self) -> Value:
        root = self.uniform().unary("Sqrt")
        return make_vector(1 - root, self.uniform() * root)


def _bounded(name: str, result: Any) -> None:
    def draw(state: Value, low: Value | None = None, high: Value | None = None) -> Assigning:
        generator, bounds = Generator(state), [bound for bound in (low, high) if bound is not None]
        if name == "randu" and low is not None and high is not None:
            require(name, ["scalar"], [uint32], low, high)
            return Assigning(generator.draw(name, result) % (high - low) + low, {0: generator.state})
        return Assigning(generator.draw(name, result, *bounds), {0: generator.state})

    register(name, draw, assigns=FIRST)


def _sampler(name: str, sample: Callable[[Generator], Value]) -> None:
    def draw(state: Value) -> Assigning:
        return Assigning(sample(generator := Generator(state)), {0: generator.state})

    register(name, draw, assigns=FIRST)


_bounded("randu", uint32)
_bounded("randi", int32)
_bounded("randf", float32)
_sampler("randn", lambda own: own.draw("randn", float32))
_sampler("sample_triangle", Generator.triangle)
_sampler("sample_unit_ring", Generator.circle)
_sampler("sample_unit_disk", lambda own: own.uniform().unary("Sqrt") * own.circle())
_sampler("sample_unit_sphere_surface", lambda own: own.sphere(2))
_sampler("sample_unit_sphere", lambda own: own.sphere(2) * own.uniform().unary("Cbrt"))
_sampler("sample_unit_hemisphere_surface", lambda own: own.sphere(1))
_sampler("sample_unit_hemisphere", lambda own: own.sphere(1) * own.uniform().unary("Cbrt"))
_sampler("sample_unit_square", lambda own: make_vector(*(own.uniform() - 0.5 for _ in range(2))))
_sampler("sample_unit_cube", lambda own: make_vector(*(own.uniform() - 0.5 for _ in range(3))))


def sample_cdf(state: Value, cdf: ArrayView) -> Assigning:
    return Assigning(lower_bound(cdf, (generator := Generator(state)).uniform()), {0: generator.state})


register("sample_cdf", sample_cdf, assigns=FIRST)


def _log_factorial(k: Value) -> Value:
    """Stirling's series, from six places further on, where it is exact enough."""
    n = k + 6
    series = (n + 0.5) * n.unary("Ln") - n + math.log(math.tau) / 2 + (1 / 12 - 1 / 360 / (n * n)) / n
    return series - functools.reduce(operator.mul, (k + step for step in range(1, 7))).unary("Ln")


def _count_arrivals(generator: Generator, lam: Value, count: Variable) -> None:
    """Knuth's method, which takes a draw for each event."""
    product, limit = Variable.holding("product", generator.uniform()), (-lam).unary("Exp")

    def arrive() -> None:
        count.set(count.get() + 1)
        product.set(product.get() * generator.uniform())

    repeat_while(lambda: product.get().gt(limit), arrive)


def _count_by_rejection(generator: Generator, lam: Value, count: Variable) -> None:
    """Hörmann's PTRS, from "The transformed rejection method for generating Poisson random variables" (1993)."""
    # The last test is a small difference of large terms.
    lam = lam.cast(float64)
    b = 0.931 + 2.53 * lam.unary("Sqrt")
    a = 0.02483 * b - 0.059

    def is_rejected() -> Value:
        u, v = generator.uniform().cast(float64) - 0.5, generator.uniform().cast(float64)
        edge = 0.5 - u.unary("Abs")
        k = ((2 * a / edge + b) * u + lam + 0.43).unary("Floor")
        count.set(k.cast(uint32))
        height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b)
        is_under = height.unary("Ln").le(k * lam.unary("Ln") - lam - _log_factorial(k))
        is_central = edge.ge(0.07) & v.le(0.9277 - 3.6224 / (b - 2))
        return ~(is_central | k.ge(0) & (edge.ge(0.013) | v.le(edge)) & is_under)

    repeat_while(is_rejected, lambda: None)


@assigning_builtin(FIRST)
def poisson(state: Value, lam: Value) -> Assigning:
    """A rate that is not above zero gives 0, and draws nothing."""
    require("poisson", ["scalar"], [float32], lam)
    generator, count = Generator(state), Variable.holding("count", constant(0, uint32))
    when(lam.gt(0) & lam.lt(10), lambda: _count_arrivals(generator, lam, count))
    when(lam.ge(10), lambda: _count_by_rejection(generator, lam, count))
    return Assigning(count.get(), {0: generator.state})


def _hashed(word: Value) -> Value:
    return Generator(word).draw("randu", uint32)


@builtin
def rand_init(seed: Value, offset: Value | None = None) -> Value:
    require("rand_init", ["scalar"], [int32], seed, seed if offset is None else offset)
    return (
        _hashed(seed.cast(uint32)) if offset is None else library("rand_init", [uint32], seed.cast(uint32), offset)[0]
    )


def _words(shape: Shape, state: Value) -> Tile:
    """Each lane has a stream of its own, and draws from it once for each element that it holds."""
    size = math.prod(shape)
    lanes = min(block().block_dim, size)
    states, words = generate((lanes,), lambda lane: _hashed(state + lane.cast(uint32))), Tile.zeros(uint32, shape)

    def draw(turn: Value) -> None:
        states.assign(apply(_hashed, states))
        words.scatter(generate((lanes,), lambda lane: turn * lanes + lane), states)

    for_range(constant(0), constant(-(-size // lanes)), draw)
    return words


def _bounds(low: Any, high: Any) -> tuple[Value, Value] | None:
    """In Warp's form without bounds, `storage` stands where the first would."""
    if low is None or isinstance(low, str):
        return None
    least, most = as_constant((low, high), "the bounds of a random tile")
    if most is None or not least < most:
        raise WarpCodegenValueError(f"a random tile needs a `min` below its `max`, not {least} and {most}")
    return as_value(low), as_value(high)


@builtin
def tile_randi(shape: Shape, rng: Value, min: Any = None, max: Any = None, storage: str = "register") -> Tile:
    if (bounds := _bounds(min, max)) is None:
        return apply(lambda word: word.cast(int32), _words(shape, rng))
    require("tile_randi", ["scalar"], [int32], *bounds)
    low, high = bounds
    return apply(lambda word: low + (word % (high - low).cast(uint32)).cast(int32), _words(shape, rng))


@builtin
def tile_randf(shape: Shape, rng: Value, min: Any = None, max: Any = None, storage: str = "register") -> Tile:
    low, high = _bounds(min, max) or (as_value(0.0), as_value(1.0))
    require("tile_randf", ["scalar"], [float32], low, high)
    return apply(
        lambda word: low + (high - low) * (binary("Shr", word, word.like(8)).cast(float32) * 2**-24), _words(shape, rng)
    )
