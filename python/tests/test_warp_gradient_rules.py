"""Each rule of differentiation, held to finite differences in f64."""

import textwrap

import numpy as np
import pytest
from kernels import check_gradients, define

import tegula.warp as wp

SHARED = """
D = wp.float64

@wp.struct
class Body:
    mass: D
    tag: int
    place: wp.vec3d

@wp.func
def soft_sum(p: D, q: D):
    return p + q + p * q

@wp.func
def blend(p: D, q: D, r: D):
    if p > q:
        return wp.sin(p) * r
    for k in range(int(wp.abs(q) * D(20)) + 1):
        p = p * wp.cos(r) + q
    return p

@wp.func
def pack(p: D, q: D):
    return wp.vec2d(p, q)

@wp.func
def double_in_place(t: wp.tile[D, 6, 6]):
    t += t * t
"""


def kernel_of(parameters, prologue, code):
    """A line that is only an expression is the result, `r`."""
    *lines, last = textwrap.dedent(code).strip().splitlines()
    body = "\n".join([*prologue[:-1], *lines, f"r = {last}", prologue[-1]])
    return define(f"{SHARED}\n@wp.kernel\ndef main({parameters}):\n{textwrap.indent(body, '    ')}")["main"]


UNARY = "abs sqrt cbrt exp log log2 log10 sin cos tan asin acos atan sinh cosh tanh erf erfc erfinv frac floor radians"
PER_THREAD = [" + ".join(f"wp.{name}(a) * wp.{name}(b)" for name in UNARY.split()[start::3]) for start in range(3)] + [
    "a * b - a / c + (-b) ** D(2) + a**b + wp.atan2(a, -c) + (D(5) * a) % b + a // b",
    "wp.min(a, b) * wp.max(b, c) + wp.clamp(a, D(0.3), c) + wp.abs(a - b) + wp.where(a > c, a * a, b)",
    "wp.lerp(a, b, c) + wp.smoothstep(D(0), a + D(1), b) + wp.sign(a - b) * c + wp.copysign(a, b - c)",
    "wp.dot(wp.cross(u, v), wp.normalize(u + v)) + wp.length(wp.cw_div(u, v)) + wp.max(u) + u[i % 3]",
    "wp.determinant(m) + wp.trace(wp.inverse(m) * wp.transpose(m)) + wp.ddot(m, wp.outer(u, m * v))",
    "U, sigma, V = wp.svd3(m)\nsigma[0] * sigma[2] + wp.dot(u, U * wp.transpose(V) * v)",
    "Q, values = wp.eig3(m + wp.transpose(m))\nvalues[1] * Q[0, 1] * Q[2, 1]",
    "Q, R = wp.qr3(m)\nwp.dot(u, Q * v) + R[0, 1]",
    "wp.dot(v, wp.quat_rotate(q * q, u)) + wp.quat_to_matrix(q)[0, 1] + wp.quat_from_matrix(wp.quat_to_matrix(q))[1]",
    "wp.quat_slerp(q, wp.quat_rpy(a, b, c), a)[2] + wp.transform_point(wp.transformd(u, q), v)[1]",
    "w = u\nw[i % 3] = a * w[0]\nw[1] *= b\nm[i % 3, 1] += c\nwp.dot(w, m * w)",
    "s = Body()\ns.mass = a\ns.place = u * b\nif a > b:\n    s.place.x = s.mass * c\nwp.length(s.place) * s.mass",
    "cells = wp.zeros(4, dtype=D)\nfor k in range(n):\n    cells[k % 4] += a * cells[(k + i) % 4] + b\ncells[1]",
    "blend(a, b, c) * blend(b, a, a)",
    # The side that is not chosen has no finite slope.
    "wp.where(a > D(2), wp.sqrt(a - D(2)) + D(1) / (a - a), b) + wp.length(u - u) + wp.length(u * D(0))",
    "for k in range(n):\n    a += wp.sin(b * D(k)) * x[k % 5, 1]\na * a",
    "for k in range(n):\n    a, b = b, wp.sin(a * b) + c\na",
    "for k in range(n - 1, i, -2):\n    a = wp.sin(a) * b + D(k)\na",
    "for k in range(i):\n    for j in range(k * n):\n        a = wp.cos(a * b)\n    b = wp.sin(b + a * c)\na * b",
    "while a < D(40):\n    a = a * (D(1) + b)\n    if a > D(30) * c:\n        continue\n    c *= D(1.1)\na * c",
    "k = int(0)\nwhile k < i:\n    a += x[k % 5, 2] * x[i, 3]\n    k += 1\na",
    "for k in range(n):\n    a = wp.sin(a + b)\n    if k == i:\n        break\n    if k == 7:\n        return\na",
    "for k in range(n):\n    y[i] = a * D(k)\ny[i] + b",
    "y[i] += a * b\ny[i] -= c\nwp.atomic_add(z, i % 2, a * c)\nwp.atomic_sub(z, 2, b)\ny[i] * D(3)",
    "wp.atomic_max(z, i % 3, a * b)\nc",
    "y[i] = a * b\nz[0] = x[0, 0] * x[1, 1]\ny[i] * y[i]",
]


@pytest.mark.parametrize("code", PER_THREAD, ids=range(len(PER_THREAD)))
def test_code_of_one_thread(backend, code):
    prologue = [
        "i = wp.tid()",
        "a, b, c = x[i, 0], x[i, 1], x[i, 2]",
        "u, v, q = wp.vec3d(a, b, c), vectors[i], wp.normalize(wp.quatd(a, c, x[i, 3], b))",
        "m = matrices[i] + wp.diag(v) * D(3)",
        "out[i] = r",
    ]
    arrays = "x: wp.array2d[D], vectors: wp.array[wp.vec3d], matrices: wp.array[wp.mat33d]"
    kernel = kernel_of(f"{arrays}, y: wp.array[D], z: wp.array[D], out: wp.array[D], n: int", prologue, code)
    random = np.random.default_rng(1)
    shapes = (19, 4), (19, 3), (19, 3, 3), 19, 3, 19
    check_gradients(kernel, 19, *(random.uniform(0.1, 0.9, shape) for shape in shapes), 11, note=code)


@pytest.mark.parametrize("trips", [0, 1, 2, 12, 13, 14, 91, 92, 3001])
def test_a_loop_of_any_length(backend, trips):
    @wp.kernel
    def swing(start: wp.array[wp.vec2d], pulls: wp.array[wp.float64], trips: int, end: wp.array[wp.vec2d]):
        i = wp.tid()
        angle, speed = start[i].x, start[i].y
        for k in range(trips * (i + 1) // 4):
            speed -= wp.sin(angle) * pulls[k % 7] * wp.float64(0.01)
            angle += speed * wp.float64(0.01)
        end[i] = wp.vec2d(angle, speed)

    random = np.random.default_rng(trips)
    check_gradients(swing, 9, random.uniform(-0.5, 0.5, (9, 2)), random.uniform(0.5, 1, 7), trips, np.zeros((9, 2)))


SPD = "s = wp.tile_matmul(a, wp.tile_transpose(a)) + wp.tile_diag_add(b * D(0.1), wp.tile_ones(6, dtype=D))\n"
ROWS = "wp.tile_broadcast({}, (6, 6))"
OF_TILES = [
    "a * b - wp.tile_map(wp.sin, a) / (b + b) + wp.tile_map(blend, a, b, w[1])",
    "wp.tile_full((6, 6), w[0] * w[1], dtype=D) + a * w[2] + wp.tile_diag_add(a, v)",
    "wp.tile_load(x[i], (6, 6), offset=(2, -3)) * wp.tile_load(x[i, ::-1], (6, 6), offset=(1, 1))",
    "wp.tile_load_indexed(x[i], wp.tile_map(wp.mod, wp.tile_arange(6, dtype=int), 4), (6, 6)) * a",
    "wp.tile_atomic_add(sums, a * b, offset=(i, 1))\nwp.tile_store(out[i], b, offset=(1, 1))\na",
    "wp.tile_store(sums, wp.tile_load(x[0], (6, 6)) * w[0])\na",
    "wp.tile_matmul(a, b) + wp.tile_matmul(wp.tile_transpose(b), b, alpha=w[0])",
    "c = a * a\nwp.tile_matmul(a, b, c, w[0], w[1])\nwp.tile_matmul(c, c, c)\nwp.tile_axpy(w[2], b, c)\nc",
    "c = wp.tile_zeros((6, 6), dtype=D)\nfor k in range(n):\n    wp.tile_matmul(a, b * w[k % 6], c)\n"
    "wp.tile_map(wp.sin, c)",
    "for k in range(n):\n    a = wp.tile_map(wp.sin, wp.tile_matmul(a, b)) * w[k % 6]\na",
    "while wp.tile_sum(a)[0] < D(200):\n    a += a * b\n    if a[0, 0] > D(5):\n        break\na",
    "c = a * b\nif w[i] > D(0.5):\n    double_in_place(c)\nelse:\n    c = c * a\nc * c",
    "a * wp.tile_sum(b)[0] + b * wp.tile_max(a)[0] - a * wp.tile_min(a * b)[0] + a * wp.tile_dot(a, b)[0]",
    f"{ROWS.format('wp.tile_sum(a, axis=0)')} * {ROWS.format('wp.tile_reduce(wp.max, b, axis=1)')}",
    f"{ROWS.format('wp.tile_reduce(wp.mul, a, axis=0)')} + b * wp.tile_reduce(wp.mul, v)[0]",
    f"{ROWS.format('wp.tile_reduce(soft_sum, a, axis=1)')} + b * wp.tile_reduce(soft_sum, a * b * b)[0]",
    "wp.tile_scan_inclusive(a) * wp.tile_scan_exclusive(b)",
    "wp.tile_scan_max_inclusive(a) * wp.tile_scan_min_inclusive(b)",
    "c, d = a * a, b * a\nwp.tile_sort(c, d)\nc * b + d",
    "wp.tile_reshape(wp.tile_reshape(a, (4, 9)) * wp.tile_transpose(wp.tile_reshape(b, (9, 4))), (6, 6))",
    "c = wp.tile_sum(wp.tile_reshape(a, (2, 3, 6)), axis=1)\n" + ROWS.format("wp.tile_reshape(c[1], (6, 1))") + " * b",
    "c = a * b\nc[1:4, ::2] = b[3:, 1:4] * c[:3, 3:]\nwp.tile_assign(c, a[::-1, :2][:2], (i, 4))\nc[i] += v\nc * a",
    "c = a * b\nc[lane % 6, 2] = a[0, 1] * b[lane % 6, i]\nc * c",
    "c = a * b\nfor k in range(1, n):\n    c[k % 6, 0] = c[(k - 1) % 6, 0] * a[k % 6, 1] + w[0]\nc",
    "c = a * b\nwp.tile_scatter_add(c, lane % 2, 1, w[lane] * a[lane, 0], True)\nc * a",
    "t = wp.tile(wp.vec2d(w[lane], a[lane, 1]))\nu = wp.untile(t * t)\na * wp.tile_sum(wp.tile(u.x * u.y))[0]",
    "t = D(0)\nfor k in range(lane + n):\n    t = wp.sin(t) + a[k % 6, 1] * b[lane, k % 6]\n"
    "a * wp.tile_sum(wp.tile(t))[0]",
    "t = D(0)\nfor k in range(n):\n    t += v[k % 6] * w[lane]\nwp.tile_from_thread((6, 6), t, 0) * a",
    "if lane % 2 == 0:\n    a = a * wp.tile_sum(wp.tile(w[lane] * w[lane]))[0]\nb",
    "z = wp.tile_map(pack, a, b)\nwp.tile_fft(z)\nz = wp.tile_map(wp.cw_mul, z, z)\nwp.tile_ifft(z)\n"
    "wp.tile_map(wp.length, z)",
    SPD + "wp.tile_cholesky(s) * a + wp.tile_cholesky(s, fill_mode='upper')",
    SPD + "wp.tile_cholesky_solve(wp.tile_cholesky(s), b) + " + ROWS.format("wp.tile_cholesky_solve(s, v, 'upper')"),
    SPD + "wp.tile_lower_solve(s, b) * wp.tile_upper_solve(s, a) + wp.tile_upper_solve(wp.tile_transpose(s), b)",
    SPD + "wp.tile_cholesky_inplace(s)\nwp.tile_cholesky_solve_inplace(s, b)\nwp.tile_lower_solve_inplace(s, b)\nb",
    "factors, pivots, info = wp.tile_lu(a)\nfactors",
    "factors, pivots, info = wp.tile_ldlt(a - b)\nfactors",
]


@pytest.mark.parametrize("code", OF_TILES, ids=range(len(OF_TILES)))
def test_tile_operations(backend, code):
    prologue = [
        "i, lane = wp.tid()",
        "a, b, v = wp.tile_load(x[i], (6, 6)), wp.tile_load(y[i], (6, 6)), wp.tile_load(w, 6)",
        "wp.tile_store(out[i], r)",
    ]
    arrays = "x: wp.array3d[D], y: wp.array3d[D], w: wp.array[D], sums: wp.array2d[D], out: wp.array3d[D]"
    kernel, random = kernel_of(f"{arrays}, n: int", prologue, code), np.random.default_rng(2)
    operands = [random.uniform(0.1, 0.9, shape) for shape in [(2, 6, 6), (2, 6, 6), 6, (6, 6), (2, 6, 6)]]
    for lanes in [1, 5] if "lane" in code or "w[" in code else [1]:
        check_gradients(kernel, [2], *operands, 15, block_dim=lanes, note=code)


def test_slerp_between_equal_rotations(backend):
    @wp.kernel
    def main(ends: wp.array[wp.quatd], out: wp.array[wp.quatd]):
        out[0] = wp.quat_slerp(wp.normalize(ends[0]), wp.normalize(ends[1]), wp.float64(0.25))

    check_gradients(main, 1, np.array([[0, 0, 0, 1.0]] * 2), np.zeros((1, 4)))


@pytest.mark.parametrize("stretch", [[1, 1, 1], [1, 1, 2], [3, 2, -1]])
def test_the_rotation_of_a_matrix_whose_singular_values_may_be_equal(backend, stretch):
    @wp.kernel
    def main(matrices: wp.array[wp.mat33d], out: wp.array[wp.mat33d]):
        U, sigma, V = wp.svd3(matrices[wp.tid()])
        out[wp.tid()] = U * wp.transpose(V) * wp.length_sq(sigma)

    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3))).Q
    check_gradients(main, 2, np.array([np.eye(3), turn * np.linalg.det(turn)]) * stretch, np.zeros((2, 3, 3)))
