"""Perlin noise: plain, periodic, and its curl."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from .._language.functions import builtin
from .._language.values import Value, binary, constant, for_range, zero
from .._language.variables import Variable
from .._scalars import float32, int32, uint32
from .checks import converted, library, make_vector, refuse
from .forms import one_of
from .random import Generator, rand_init
from .vector import dot, normalize

#: What each axis multiplies its coordinate by, in the hash of a corner. The library's `noise` has the same.
_MULTIPLIERS = (73_856_093, 19_349_663, 53_471_161, 10_000_019)
#: The streams that lead from one potential of a curl to the next. They are Warp's, and so the field is too.
_STREAMS = (10_019_689, 13_112_221)


def _is_point(point: Value, lengths: Sequence[int]) -> bool:
    return point.kind in ("scalar", "vector") and point.scalar is float32 and len(point.regs) in lengths


def _perlin(state: Value, point: Value, periods: Sequence[Value] = ()) -> tuple[Value, Value]:
    """The noise at a vector, and its gradient."""
    size, cell = len(point), point.unary("Floor")
    inside = point - cell
    eased = inside * inside * inside * (10 + inside * (6 * inside - 15))
    rates = 30 * inside * inside * (1 - inside) * (1 - inside)
    sums = Variable.holding("sums", (constant(0, float32), zero(point.type)))

    def add(corner: Value) -> None:
        steps = make_vector(*(binary("Shr", corner, constant(axis)) & 1 for axis in range(size)))
        place = converted(cell, int32) + steps
        if periods:
            place = (place % make_vector(*periods)).map(
                lambda at, n: at.lt(0).choose(at + n, at), make_vector(*periods)
            )
        *terms, last = (at.cast(uint32) * factor for at, factor in zip(place.parts, _MULTIPLIERS, strict=False))
        generator = Generator(functools.reduce(lambda a, b: binary("Xor", a, b), terms, last + state))
        slope = make_vector(*(generator.uniform() * 2 - 1 for _ in range(size)))
        slope, far = normalize(slope) if size > 1 else slope, converted(steps, float32)
        height, weights = dot(slope, inside - far), (far * eased + (1 - far) * (1 - eased)).parts
        changes = make_vector(
            *(
                functools.reduce(operator.mul, weights[:axis] + weights[axis + 1 :], rate)
                for axis, rate in enumerate((rates * (2 * far - 1)).parts)
            )
        )
        weight, (value, gradient) = functools.reduce(operator.mul, weights), sums.get()
        sums.set((value + weight * height, gradient + weight * slope + changes * height))

    for_range(constant(0), constant(2**size), add)
    value, gradient = sums.get()
    return value, gradient


@builtin
def noise(
    state: Value,
    x: Value | None = None,
    *,
    xy: Value | None = None,
    xyz: Value | None = None,
    xyzt: Value | None = None,
) -> Value:
    return library("noise", [float32], state, one_of("noise", x=x, xy=xy, xyz=xyz, xyzt=xyzt))[0]


@builtin
def pnoise(
    state: Value,
    x: Value | None = None,
    px: Value | None = None,
    py: Value | None = None,
    pz: Value | None = None,
    pt: Value | None = None,
    *,
    xy: Value | None = None,
    xyz: Value | None = None,
    xyzt: Value | None = None,
) -> Value:
    """Noise that repeats, with a period for each coordinate."""
    point, periods = one_of("pnoise", x=x, xy=xy, xyz=xyz, xyzt=xyzt), [n for n in (px, py, pz, pt) if n is not None]
    if state.type is not uint32 or not _is_point(point, [len(periods)]) or any(n.type is not int32 for n in periods):
        refuse("pnoise", state, point, *periods)
    return _perlin(state, make_vector(*point.parts), periods)[0]


@builtin
def curlnoise(
    state: Value,
    xy: Value | None = None,
    octaves: Value | None = None,
    lacunarity: Value | None = None,
    gain: Value | None = None,
    *,
    xyz: Value | None = None,
    xyzt: Value | None = None,
) -> Value:
    """A flow without divergence. A fourth coordinate is time. The defaults are 1 octave, and factors of 2 and 0.5."""
    point = one_of("curlnoise", xy=xy, xyz=xyz, xyzt=xyzt)
    octaves = constant(1, uint32) if octaves is None else octaves
    factors = [constant(usual, float32) if x is None else x for x, usual in ((lacunarity, 2), (gain, 0.5))]
    if not _is_point(point, [2, 3, 4]) or [x.type for x in (state, octaves, *factors)] != [uint32] * 2 + [float32] * 2:
        refuse("curlnoise", state, point, octaves, *factors)
    one = point.like(1)
    carried = Variable.holding("octave", (state, make_vector(one, one), make_vector(*zero(point.type).parts[:3])))

    def add(_: Value) -> None:
        own, scales, flow = carried.get()
        frequency, weight = scales.parts
        slopes = [_perlin(own, point * frequency)[1].parts]
        if len(point) == 2:
            curl = make_vector(-slopes[0][1], slopes[0][0])
        else:
            for stream in _STREAMS:
                own = rand_init(own.cast(int32), constant(stream))
                slopes.append(_perlin(own, point * frequency)[1].parts)
            curl = make_vector(*(slopes[n - 1][(n + 1) % 3] - slopes[n - 2][(n + 2) % 3] for n in range(3)))
        carried.set((own, scales * make_vector(*factors), flow + curl * weight))

    for_range(octaves.like(0), octaves, add)
    flow: Value = carried.get()[2]
    return flow
