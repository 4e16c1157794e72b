"""The maths of Python kernels, held to NumPy, to `math` and to identities."""

import itertools
import math
import statistics

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tegula.warp as wp

PRECISIONS = pytest.mark.parametrize("dtype", [np.float32, np.float64])
SEQUENCES = [axes for axes in itertools.product(range(3), repeat=3) if axes[0] != axes[1] != axes[2]]


@pytest.fixture
def random():
    return np.random.default_rng(0)


def own(x):
    """An array as a number, a vector or a matrix of its precision."""
    x = np.asarray(x)
    scalar = wp.dtype_from_numpy(x.dtype)
    if x.ndim == 0:
        return scalar(x)
    return (wp.types.vector(len(x), scalar) if x.ndim == 1 else wp.types.matrix(x.shape, scalar))(x)


def numbers(x):
    return np.array(x if hasattr(x, "__len__") else float(x), np.float64)


def close(got, expected, tolerance=1e-13):
    assert_allclose(numbers(got), expected, rtol=tolerance, atol=tolerance)


def unit(x):
    return x / np.linalg.norm(x)


def skew(v):
    return np.cross(np.eye(3), v)


def turn(axis, angle):
    """Rodrigues' formula."""
    return np.eye(3) + math.sin(angle) * skew(axis) + (1 - math.cos(angle)) * skew(axis) @ skew(axis)


def rotation(random):
    """A quaternion and its matrix."""
    axis, angle = unit(random.normal(size=3)), random.uniform(-math.pi, math.pi)
    return wp.quatd(*axis * math.sin(angle / 2), math.cos(angle / 2)), turn(axis, angle)


def rigid(random):
    """A transform and its matrix."""
    (q, matrix), p = rotation(random), random.normal(size=(3, 1))
    return wp.transformd(own(p[:, 0]), q), np.block([[matrix, p], [np.zeros(3), 1]])


def each(name, x):
    function = getattr(wp, name)

    @wp.kernel
    def apply(x: wp.array(dtype=wp.dtype_from_numpy(x.dtype))):
        x[wp.tid()] = function(x[wp.tid()])

    values = wp.array(x.copy(), device="cpu")
    wp.launch(apply, len(x), [values], device="cpu")
    return values.numpy()


def draws(function, dtype, count=20_000):
    """Two in a row from each of `count` streams."""

    @wp.kernel
    def draw(out: wp.array2d(dtype=dtype)):
        state = wp.rand_init(7, wp.tid())
        out[0, wp.tid()] = function(state)
        out[1, wp.tid()] = function(state)

    out = wp.zeros((2, count), dtype=dtype, device="cpu")
    wp.launch(draw, count, [out], device="cpu")
    return out.numpy().astype(np.float64)


UNARY = {name: getattr(math, name) for name in "sin cos tan atan sinh cosh tanh exp erf floor ceil trunc".split()} | {
    "degrees": math.degrees,
    "radians": math.radians,
    "cbrt": np.cbrt,
    "rint": round,
    "abs": abs,
    "round": lambda x: math.copysign(math.floor(abs(x) + 0.5), x),
    "frac": lambda x: math.modf(x)[0],
    "asin": lambda x: math.asin(np.clip(x, -1, 1)),
    "acos": lambda x: math.acos(np.clip(x, -1, 1)),
    "sign": lambda x: -1 if x < 0 else 1,
    "step": lambda x: x < 0,
    "nonzero": lambda x: x != 0,
}
OF_POSITIVES = {name: getattr(math, name) for name in "sqrt log log2 log10".split()}


@pytest.mark.parametrize("name", UNARY | OF_POSITIVES)
def test_functions_of_one_number(name):
    for x in [0.3, 2.5, 3.5] + [-2.5, -0.7, 0.0] * (name in UNARY):
        close(getattr(wp, name)(wp.float64(x)), float((UNARY | OF_POSITIVES)[name](x)), 1e-15)


def test_functions_of_several_numbers():
    close(wp.atan2(1.0, -2.0), math.atan2(1, -2), 1e-6)
    assert [wp.clamp(x, -1.0, 2.0) for x in (-3.0, 0.5, 3.0)] == [-1, 0.5, 2]
    assert [wp.copysign(3.0, -0.0), wp.div_approx(3.0, 4.0), wp.lerp(2.0, 6.0, 0.25)] == [-3, 0.75, 3]
    assert [wp.smoothstep(1.0, 3.0, x) for x in (0.0, 1.5, 4.0)] == [0, 3 / 16 - 2 / 64, 1]
    assert [wp.min(math.nan, 1.0), wp.max(math.nan, 1.0)] == [1, 1]
    assert [wp.bit_count(x) for x in (0, 0x5A5A1, -1, wp.int8(-1), wp.uint64(2**63 + 1))] == [0, 9, 32, 8, 2]
    for x in 1.0, math.nan, -math.inf:
        v = wp.vec2(0.0, x)
        assert [wp.isnan(v), wp.isinf(v), wp.isfinite(v)] == [math.isnan(x), math.isinf(x), math.isfinite(x)]


@PRECISIONS
def test_erfc_is_exact_far_into_its_tail(dtype):
    x = np.linspace(-6, 9 if dtype is np.float32 else 26.5, 2000).astype(dtype)
    assert_allclose(each("erfc", x), [math.erfc(at) for at in x], rtol=8 * np.finfo(dtype).eps)


@PRECISIONS
def test_the_inverses_of_erf_are_exact_at_both_ends(dtype):
    limits, quantile = np.finfo(dtype), statistics.NormalDist().inv_cdf
    small = np.geomspace(limits.tiny, 1, 500, endpoint=False)
    x = np.r_[small, np.linspace(0.01, 1.99, 500), 2 - small[small > limits.eps]].astype(dtype)
    assert_allclose(each("erfcinv", x), [-quantile(float(at) / 2) / 2**0.5 for at in x], rtol=8 * limits.eps)

    x = np.r_[small * 2, np.linspace(-0.99, 0.99, 500), small - 1].astype(dtype)
    x = x[abs(x) < 1]
    got, is_central = each("erfinv", x), abs(x) < 0.5
    assert_allclose([math.erf(at) for at in got[is_central]], x[is_central], rtol=8 * limits.eps)
    expected = [math.copysign(quantile((1 - abs(float(at))) / 2) / 2**0.5, at) for at in x[~is_central]]
    assert_allclose(got[~is_central], expected, rtol=8 * limits.eps)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_error_functions_at_the_ends_of_their_domains(dtype):
    inf, nan = math.inf, math.nan
    x = np.array([-inf, -1, 0, 1, 2, 3, inf, nan], dtype)
    np.testing.assert_array_equal(each("erfc", x)[[0, 2, 6, 7]], [2, 1, 0, nan])
    np.testing.assert_array_equal(each("erfinv", x), [nan, -inf, 0, inf, nan, nan, nan, nan])
    np.testing.assert_array_equal(each("erfcinv", x), [nan, nan, inf, 0, -inf, nan, nan, nan])


@pytest.mark.parametrize(
    ("name", "shapes", "reference"),
    [
        ("dot", [4, 4], np.dot),
        ("ddot", [(2, 3), (2, 3)], np.vdot),
        ("cw_mul", [3, 3], np.multiply),
        ("cw_div", [(2, 3), (2, 3)], np.divide),
        ("cross", [3, 3], np.cross),
        ("skew", [3], skew),
        ("outer", [2, 3], np.outer),
        ("min", [5], np.min),
        ("max", [5, 5], np.maximum),
        ("argmin", [5], np.argmin),
        ("argmax", [5], np.argmax),
        ("length", [3], np.linalg.norm),
        ("length_sq", [3], lambda v: v @ v),
        ("normalize", [3], unit),
        ("norm_l1", [5], lambda v: abs(v).sum()),
        ("norm_l2", [5], np.linalg.norm),
        ("norm_pseudo_huber", [3], lambda v: math.hypot(*v, 1)),
        ("smooth_normalize", [3, ()], lambda v, delta: v / math.hypot(*v, delta)),
        ("transpose", [(2, 3)], np.transpose),
        ("matrix_from_cols", [3, 3], lambda *columns: np.column_stack(columns)),
        ("diag", [3], np.diag),
        ("get_diag", [(3, 3)], np.diag),
        ("trace", [(4, 4)], np.trace),
        *[("determinant", [(n, n)], np.linalg.det) for n in (2, 3, 4)],
        *[(name, [(n, n)], np.linalg.inv) for n in (2, 3, 4) for name in ("inverse", "inverse_approx")],
        ("spatial_top", [6], lambda x: x[:3]),
        ("spatial_bottom", [6], lambda x: x[3:]),
        ("spatial_dot", [6, 6], np.dot),
        ("spatial_adjoint", [(3, 3), (3, 3)], lambda r, s: np.block([[r, 0 * r], [s, r]])),
        ("spatial_cross", [6, 6], lambda a, b: cross_matrix(a) @ b),
        ("spatial_cross_dual", [6, 6], lambda a, b: -cross_matrix(a).T @ b),
        ("velocity_at_point", [6, 3], lambda qd, r: qd[3:] + skew(qd[:3]) @ r),
    ],
)
def test_vectors_and_matrices(name, shapes, reference, random):
    arguments = [random.normal(size=shape) for shape in shapes]
    close(getattr(wp, name)(*map(own, arguments)), reference(*arguments))


def cross_matrix(twist):
    return np.block([[skew(twist[:3]), np.zeros((3, 3))], [skew(twist[3:]), skew(twist[:3])]])


def test_the_huber_norm_is_a_parabola_and_then_a_line():
    v = wp.vec2(3.0, 4.0)
    assert [wp.norm_huber(v), wp.norm_huber(v, 2.0), wp.norm_huber(v, delta=6.0)] == [5 - 0.5, 2 * (5 - 1), 25 / 2]


def test_what_has_no_direction_or_inverse_gives_no_nan():
    assert wp.normalize(wp.vec3()) == wp.vec3()
    assert wp.normalize(wp.quat()) == wp.quat_identity()
    assert wp.inverse(wp.mat33(1.0)) == wp.mat33()


def hard_matrices(random, n, dtype):
    """Those of each rank, with repeated and negative values, and with squares that the type cannot hold."""
    plain = list(random.normal(size=(12, n, n)))
    diagonals = [np.diag(d[:n]) for d in ([0, 0, 0], [1, 1, 1], [0, -1, 0], [-1, 1, 1], [1e-5, 1, -1])]
    turned = [(q := np.linalg.qr(a)[0]) @ d @ q.T for a, d in zip(plain, diagonals, strict=False)]
    scaled = [plain[0] * float(np.finfo(dtype).max) ** power for power in (-0.7, 0.7)]
    return [a.astype(dtype) for a in plain + diagonals + turned + scaled]


def check_factors(a, product, *orthogonal):
    tolerance = 16 * np.finfo(a.dtype).eps
    assert_allclose(product, a, rtol=0, atol=tolerance * abs(a).max())
    for q in orthogonal:
        assert_allclose(q.T @ q, np.eye(len(a)), rtol=0, atol=tolerance)


@PRECISIONS
@pytest.mark.parametrize("n", [2, 3])
def test_svd(n, dtype, random):
    for a in hard_matrices(random, n, dtype):
        u, sigma, v = map(numbers, getattr(wp, f"svd{n}")(own(a)))
        check_factors(a, u * sigma @ v.T, u, v)
        check_factors(np.diag(np.linalg.svd(a)[1]), np.diag(sigma if n == 2 else abs(sigma)))


@PRECISIONS
def test_qr3(dtype, random):
    for a in hard_matrices(random, 3, dtype):
        q, r = map(numbers, wp.qr3(own(a)))
        check_factors(a, q @ r, q)
        assert not np.tril(r, -1).any() and min(r[0, 0], r[1, 1], np.linalg.det(q)) >= 0


@PRECISIONS
def test_eig3(dtype, random):
    for a in (a + a.T for a in hard_matrices(random, 3, dtype)):
        q, d = map(numbers, wp.eig3(own(a)))
        check_factors(a, q * d @ q.T, q)


def test_factors_can_be_assigned_to_arguments(random):
    @wp.kernel
    def rebuild(a: wp.mat33, b: wp.mat22, large: wp.array(dtype=wp.mat33), small: wp.array(dtype=wp.mat22)):
        left, right, values = wp.mat33(), wp.mat33(), wp.vec3()
        wp.qr3(a, left, right)
        large[0] = left * right
        wp.eig3(a, left, values)
        large[1] = left * wp.diag(values) * wp.transpose(left)
        wp.svd3(a, left, values, right)
        large[2] = left * wp.diag(values) * wp.transpose(right)
        u, v, sigma = wp.mat22(), wp.mat22(), wp.vec2()
        wp.svd2(b, u, sigma, v)
        small[0] = u * wp.diag(sigma) * wp.transpose(v)

    a, b = (random.normal(size=(n, n)).astype(np.float32) for n in (3, 2))
    large, small = wp.zeros(3, dtype=wp.mat33, device="cpu"), wp.zeros(1, dtype=wp.mat22, device="cpu")
    wp.launch(rebuild, 1, [own(a + a.T), own(b), large, small], device="cpu")
    for product in large.numpy():
        check_factors(a + a.T, product)
    check_factors(b, small.numpy()[0])


def test_quaternions_turn_as_their_matrices_do(random):
    for _ in range(20):
        (q, matrix), (other, other_matrix), v = rotation(random), rotation(random), random.normal(size=3)
        close(wp.quat_to_matrix(q * other), matrix @ other_matrix)
        close(wp.quat_rotate(q, own(v)), matrix @ v)
        close(wp.quat_rotate_inv(q, own(v)), v @ matrix)
        close(wp.quat_to_matrix(wp.quat_from_matrix(own(matrix))), matrix)
        axis, angle = wp.quat_to_axis_angle(q)
        close(turn(numbers(axis), float(angle)), matrix)
        close(wp.quat_to_matrix(wp.quat_from_axis_angle(axis, own(float(angle)))), matrix)
        between = wp.quat_slerp(other, other * q, wp.float64(0.25))
        close(wp.quat_to_matrix(between), other_matrix @ turn(numbers(axis), float(angle) / 4))


def test_the_shortest_turn_between_two_vectors(random):
    a, b = random.normal(size=(2, 3))
    expected = turn(unit(np.cross(a, b)), math.acos(unit(a) @ unit(b)))
    close(wp.quat_to_matrix(wp.quat_between_vectors(own(a), own(b))), expected)


@pytest.mark.parametrize("angle", [0.8, -2.5])
def test_a_twist_is_found_behind_a_swing(angle, random):
    axis = unit(random.normal(size=3))
    twist = wp.quat_from_axis_angle(own(axis), own(angle))
    q = wp.quat_from_axis_angle(own(unit(np.cross(axis, [1, 2, 3]))), own(1.1)) * twist
    close(wp.quat_twist(own(axis), q), numbers(twist))
    close(wp.quat_twist_angle(own(axis), q), abs(angle))
    close(wp.quat_twist_angle_signed(own(axis), q), angle)


@pytest.mark.parametrize(("i", "j", "k"), SEQUENCES)
def test_euler_angles_even_in_gimbal_lock(i, j, k, random):
    axes, lowest = np.eye(3), 0 if i == k else -math.pi / 2
    for middle in lowest + np.array([0, 1e-7, 0.4, 2, math.pi]):
        e = random.uniform(-3, 3, 3)
        e[j] = middle
        q, matrix = wp.quat_from_euler(own(e), i, j, k), turn(axes[k], e[k]) @ turn(axes[j], e[j]) @ turn(axes[i], e[i])
        close(wp.quat_to_matrix(q), matrix)
        found = numbers(wp.quat_to_euler(q, i, j, k))
        close(found[j], middle)
        close(turn(axes[k], found[3 - i - j]) @ turn(axes[j], found[j]) @ turn(axes[i], found[i]), matrix)


def test_roll_pitch_and_yaw(random):
    for e in random.uniform(-math.pi, math.pi, (20, 3)) * [1, 0.45, 1]:
        q = wp.quat_rpy(*map(own, e))
        close(q, numbers(wp.quat_from_euler(own(e), 0, 1, 2)))
        close(wp.quat_to_rpy(q), e)
        close(wp.quat_to_rpy(-q), e)


def test_transforms_move_as_their_matrices_do(random):
    (t, matrix), (other, other_matrix), v = rigid(random), rigid(random), random.normal(size=3)
    close(wp.transform_to_matrix(wp.transform_multiply(t, other)), matrix @ other_matrix)
    close(wp.transform_to_matrix(wp.transform_inverse(t)), np.linalg.inv(matrix))
    close(wp.transform_to_matrix(wp.transform_from_matrix(own(matrix))), matrix)
    for by in {"xform": t}, {"mat": own(matrix)}:
        close(wp.transform_point(**by, point=own(v)), (matrix @ [*v, 1])[:3])
        close(wp.transform_vector(**by, vec=own(v)), (matrix @ [*v, 0])[:3])


def test_a_scaled_transform_is_composed_and_decomposed(random):
    (t, matrix), scale = rigid(random), np.array([0.5, 2, 3])
    composed = wp.transform_compose(t.p, t.q, own(scale))
    close(composed, matrix * [*scale, 1])
    position, q, found = wp.transform_decompose(composed)
    close(wp.transform_to_matrix(wp.transformd(position, q)), matrix)
    close(found, scale)


def test_twists_and_wrenches_change_frame(random):
    (t, matrix), x = rigid(random), random.normal(size=6)
    r = matrix[:3, :3]
    adjoint = np.block([[r, 0 * r], [skew(matrix[:3, 3]) @ r, r]])
    close(wp.transform_twist(t, own(x)), adjoint @ x)
    close(wp.transform_wrench(t, own(x)), np.linalg.solve(adjoint.T, x))


def check_uniform(*columns):
    """Kolmogorov's test on [0, 1], which chance fails once in 100,000 times, and the columns must be uncorrelated."""
    count = len(columns[0])
    for column in columns:
        assert abs(np.sort(column) - np.linspace(0, 1, count)).max() < 2.5 / count**0.5
    assert abs(np.corrcoef(columns) - np.eye(len(columns))).max() < 5 / count**0.5


def azimuth(x, y):
    return np.arctan2(y, x) / math.tau + 0.5


def ball(x, y, z, lowest):
    radius = np.sqrt(x * x + y * y + z * z)
    return azimuth(x, y), (z / radius - lowest) / (1 - lowest), radius**3


#: The type of each sampler, and the coordinates in which it is uniform. Those of a surface end with a radius of 1.
SAMPLERS = {
    "randf": (wp.float32, lambda x: [x]),
    "randu": (wp.uint32, lambda x: [x / 2**32]),
    "randi": (wp.int32, lambda x: [x / 2**32 + 0.5]),
    "randn": (wp.float32, lambda x: [np.vectorize(statistics.NormalDist().cdf)(x)]),
    "sample_triangle": (wp.vec2, lambda u, v: [(1 - u) ** 2, v / (1 - u)]),
    "sample_unit_ring": (wp.vec2, lambda x, y: [azimuth(x, y), np.hypot(x, y)]),
    "sample_unit_disk": (wp.vec2, lambda x, y: [azimuth(x, y), x * x + y * y]),
    "sample_unit_square": (wp.vec2, lambda *point: np.add(point, 0.5)),
    "sample_unit_cube": (wp.vec3, lambda *point: np.add(point, 0.5)),
    "sample_unit_sphere": (wp.vec3, lambda *point: ball(*point, -1)),
    "sample_unit_sphere_surface": (wp.vec3, lambda *point: ball(*point, -1)),
    "sample_unit_hemisphere": (wp.vec3, lambda *point: ball(*point, 0)),
    "sample_unit_hemisphere_surface": (wp.vec3, lambda *point: ball(*point, 0)),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_samplers_are_uniform_and_advance_their_state(name):
    dtype, flatten = SAMPLERS[name]
    both = [list(flatten(*np.atleast_2d(draw.T))) for draw in draws(getattr(wp, name), dtype, 5000)]
    if name.endswith(("ring", "surface")):
        assert_allclose([columns.pop() for columns in both], 1, rtol=1e-6)
    check_uniform(*both[0], *both[1])


@pytest.mark.parametrize("lam", [0.3, 9.5, 10, 47.5, 1e6])
def test_poisson_counts_have_their_distribution(lam, random):
    @wp.kernel
    def draw(lam: float, out: wp.array2d(dtype=wp.uint32)):
        state = wp.rand_init(3, wp.tid())
        for turn in range(2):
            out[turn, wp.tid()] = wp.poisson(state, lam)

    out = wp.zeros((2, 20_000), dtype=wp.uint32, device="cpu")
    wp.launch(draw, out.shape[1], [lam, out], device="cpu")
    least = max(0, int(lam - 10 * lam**0.5))
    possible, counts = range(least, int(lam + 10 * lam**0.5) + 10), out.numpy().astype(int) - least
    chances = np.exp([k * math.log(lam) - lam - math.lgamma(k + 1) for k in possible])
    # Spreading each count over its step of the distribution function makes it uniform.
    check_uniform(*(np.cumsum(chances)[counts] - chances[counts] * random.uniform(size=counts.shape)))


def test_poisson_without_a_rate_counts_nothing():
    assert [wp.poisson(wp.uint32(1), lam) for lam in (0.0, -1.0, math.nan)] == [0, 0, 0]


@pytest.mark.parametrize("keyword", ["x", "xy", "xyz", "xyzt"])
def test_periodic_noise_repeats_the_first_cells_of_noise(keyword, random):
    state, periods = wp.rand_init(5), [3, 4, 2, 5][: len(keyword)]
    named = dict(zip(["px", "py", "pz", "pt"], periods, strict=False))

    def at(point):
        return {keyword: own(point.astype(np.float32).squeeze())}

    for point in (random.integers(0, 64, (5, len(periods))) + 0.5) / 64 * np.subtract(periods, 1):
        expected = wp.noise(state, **at(point))
        assert expected != 0
        for shift in random.integers(-3, 3, (3, len(periods))) * periods:
            close(wp.pnoise(state, **at(point + shift), **named), expected, 1e-6)


def slopes(function, point):
    """By central differences along each axis."""
    steps = np.eye(len(point)) / 512
    ahead, behind = (np.array([function(own(np.float32(at))) for at in point + side]) for side in (steps, -steps))
    return (ahead - behind) * 256


def test_curl_noise_in_a_plane_follows_the_contours_of_noise(random):
    state = wp.rand_init(5)
    for point in random.normal(size=(5, 2)):
        dx, dy = slopes(lambda at: wp.noise(state, at), point)
        close(wp.curlnoise(state, wp.vec2(point)), [-dy, dx], 2e-4)
        octaves = sum(0.25**n * numbers(wp.curlnoise(state, wp.vec2(point * 3**n))) for n in range(3))
        close(wp.curlnoise(state, wp.vec2(point), wp.uint32(3), lacunarity=3.0, gain=0.25), octaves, 1e-5)


@pytest.mark.parametrize("size", [3, 4])
def test_curl_noise_in_space_has_no_divergence(size, random):
    state = wp.rand_init(5)
    for point in random.normal(size=(5, size)):
        jacobian = slopes(lambda at: wp.curlnoise(state, at, wp.uint32(2)), point)
        assert abs(np.trace(jacobian)) < 1e-3 * abs(np.diag(jacobian)).sum()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("erfc", [1]),
        ("erfinv", [wp.vec2()]),
        ("div_approx", [1, 2]),
        ("norm_huber", [wp.vec3d(), 1.0]),
        ("svd2", [wp.mat33()]),
        ("qr3", [wp.mat33(), wp.mat33()]),
        ("eig3", [wp.mat33(), wp.mat33(), wp.vec3d()]),
        ("quat_from_euler", [wp.vec3(), 0, 1, 2.0]),
        ("quat_twist", [wp.quat(), wp.vec3()]),
        ("transform_compose", [wp.vec3(), wp.quatd(), wp.vec3()]),
        ("transform_point", [wp.mat44()]),
        ("spatial_cross", [wp.vec3(), wp.vec3()]),
        ("poisson", [wp.uint32(1), 3]),
        ("noise", [wp.uint32(1)]),
        ("pnoise", [wp.uint32(1), wp.vec2(), 4]),
        ("curlnoise", [wp.uint32(1), 0.5]),
    ],
)
def test_wrong_arguments_are_refused_by_name(name, arguments):
    with pytest.raises(wp.WarpCodegenTypeError, match=name):
        getattr(wp, name)(*arguments)
