"""Tapes, adjoint launches, custom gradients and optimisers."""

import numpy as np
import pytest
from kernels import define
from numpy.testing import assert_allclose, assert_array_equal

import tegula
import tegula.warp as wp

VALUES = np.linspace(0.5, 2, 40, dtype=np.float32)


def variable(values=VALUES, **options):
    return wp.array(values, requires_grad=True, **options)


def blank(shape=40, **options):
    return wp.zeros(shape, requires_grad=True, **options)


@wp.kernel
def multiply(x: wp.array[float], y: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    out[i] = x[i] * y[i]


@wp.kernel
def double(x: wp.array[float], out: wp.array[float]):
    i = wp.tid()
    out[i] = 2.0 * x[i]


@wp.kernel
def total(x: wp.array[float], loss: wp.array[float]):
    wp.atomic_add(loss, 0, x[wp.tid()])


def go_back_from_the_sum(tape, x):
    with tape:
        wp.launch(total, len(x), [x, loss := blank(1)])
    tape.backward(loss)


def test_gradients_add_up_until_the_tape_zeroes_them(backend):
    x, square, cube, loss = variable(), blank(), blank(), blank(1)
    with wp.Tape() as tape:
        wp.launch(multiply, 40, [x, x, square])
        wp.launch(multiply, 40, [square, x, cube])
        wp.launch(total, 40, [cube, loss])
    for times in 1, 2:
        tape.backward(loss)
        assert_allclose(x.grad.numpy(), times * 3 * VALUES**2, rtol=1e-6)
    assert tape.gradients[x] is x.grad and not square.grad.numpy().any()
    tape.zero()
    tape.backward(grads={square: wp.ones(40)})
    assert_allclose(x.grad.numpy(), 2 * VALUES)
    tape.reset()
    tape.backward(loss)
    assert not x.grad.numpy().any()


def test_views_copies_and_fills_carry_gradients(backend):
    x, steps, kept = variable(), blank((3, 20)), blank(20, retain_grad=True)
    with wp.Tape() as tape:
        wp.launch(multiply, 20, [x[::2], x[::-2], steps[0]])
        wp.launch(multiply, 20, [steps[0], steps[0], steps[1]])
        wp.copy(kept, steps[1])
        wp.launch(double, 20, [wp.clone(kept), steps[2]])
        steps[2, 10:].zero_()
    go_back_from_the_sum(tape, steps[2])
    expected, is_kept = np.zeros(40), np.arange(20) < 10
    expected[::2] = 4 * VALUES[::2] * VALUES[::-2] ** 2 * is_kept
    expected[::-2] = 4 * VALUES[::-2] * VALUES[::2] ** 2 * is_kept
    assert_allclose(x.grad.numpy(), expected, rtol=1e-6)
    assert_array_equal(kept.grad.numpy(), 2 * is_kept)


def test_all_steps_of_a_simulation_can_lie_in_one_array(backend):
    @wp.kernel
    def advance(states: wp.array2d[float], first: int, count: int):
        i = wp.tid()
        for t in range(first, first + count):
            states[t + 1, i] = 0.0 * states[t + 1, i] + states[t, i] * states[t, i]

    states = variable(np.tile(VALUES, (4, 1)), retain_grad=True)
    with wp.Tape() as tape:
        wp.launch(advance, 40, [states, 0, 1])
        wp.launch(advance, 40, [states, 1, 2])
    go_back_from_the_sum(tape, states[3])
    assert_allclose(states.grad.numpy(), [8 * VALUES**7, 4 * VALUES**6, 2 * VALUES**4, VALUES**0], rtol=1e-5)


@pytest.mark.parametrize("threads", [1, 6])
def test_blocks_that_meet_in_a_gradient_lose_nothing(backend, threads):
    @wp.kernel
    def main(x: wp.array2d[float], w: wp.array2d[float], out: wp.array2d[float], copied: wp.array2d[float]):
        i = wp.tid()
        weights, rows = wp.tile_load(w, (24, 24)), wp.tile_load(x, (24, 24), offset=(i * 12 - 6, 0))
        # So much work keeps the launch on several threads.
        total = wp.tile_zeros((24, 24), dtype=float)
        for _ in range(w.shape[0]):
            wp.tile_matmul(rows, weights, total)
        wp.tile_store(out, total, offset=(i * 24, 0))
        wp.tile_store(copied, weights)

    blocks, random = 150 if backend in ("executor", "llvm") else 4, np.random.default_rng(0)
    shapes = (12 * blocks, 24), (24, 24), (24 * blocks, 24), (24, 24)
    x, w, of_out, of_copied = (random.integers(-1, 2, shape).astype(np.float32) for shape in shapes)
    arrays, before = [variable(x), variable(w), blank(shapes[2]), blank(shapes[3])], tegula.threads()
    tegula.set_threads(threads)
    try:
        with wp.Tape() as tape:
            wp.launch_tiled(main, [blocks], arrays, block_dim=32)
        tape.backward(grads={arrays[2]: wp.array(of_out), arrays[3]: wp.array(of_copied)})
    finally:
        tegula.set_threads(before)
    places = (12 * np.arange(blocks)[:, None] + np.arange(24)).ravel()
    padded, of_padded = np.pad(x, [(6, 6), (0, 0)]), np.zeros((len(x) + 12, 24))
    np.add.at(of_padded, places, 24 * of_out @ w.T)
    assert_array_equal(arrays[0].grad.numpy(), of_padded[6:-6])
    assert_array_equal(arrays[1].grad.numpy(), 24 * padded[places].T @ of_out + of_copied)


def through_numpy(x):
    if not x.device.is_cpu:
        pytest.skip("NumPy gets a copy of what is on a GPU")
    x.numpy()[7] = 0


OVERWRITERS = {
    "launch": lambda x: wp.launch(double, 40, [variable(), x]),
    "fill": lambda x: x[3:5].fill_(9),
    "copy": lambda x: x.assign(VALUES[::-1].copy()),
    "numpy": through_numpy,
}


@pytest.mark.parametrize("has_gone_back", [False, True])
@pytest.mark.parametrize("overwrite", OVERWRITERS)
def test_an_array_that_was_overwritten_is_named(backend, overwrite, has_gone_back):
    x, y, out = variable(), wp.array(VALUES), blank()
    with wp.Tape() as tape:
        wp.launch(multiply, 40, [x, y, out])
    if has_gone_back:
        tape.backward()
    OVERWRITERS[overwrite](y)
    line = multiply.func.__code__.co_firstlineno + 3
    with pytest.raises(tegula.Error, match=rf"multiply: .*test_warp_tape.py:{line}: .*array `y` .*overwritten"):
        tape.backward(grads={out: wp.ones(40)})
    assert not x.grad.numpy().any() and not out.grad.numpy().any()


def test_a_view_that_numpy_had_before_the_launch_is_watched():
    for x, view in [(own := variable(), own.numpy()[2:]), (variable(values := VALUES.copy(), copy=False), values)]:
        with wp.Tape() as tape:
            wp.launch(multiply, 40, [x, x, out := blank()])
        tape.backward(grads={out: wp.ones(40)})
        assert_allclose(x.grad.numpy(), 2 * VALUES)
        view[[0, 1]] = view[[1, 0]]
        with pytest.raises(tegula.Error, match="`x` .*overwritten"):
            tape.backward()


def test_an_array_that_is_not_needed_may_be_overwritten(backend):
    x, y, out = variable(), wp.array(VALUES), blank()
    with wp.Tape() as tape:
        wp.launch(multiply, 20, [x, y, out])
        wp.launch(double, 40, [out, out])
    x.zero_()
    y[20:].zero_()
    go_back_from_the_sum(tape, out)
    assert_allclose(x.grad.numpy(), 2 * VALUES * (np.arange(40) < 20))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x[i] = x[i] * x[i]", "`x` .*overwritten"),
        ("wp.tile_store(x, wp.tile_map(wp.exp, wp.tile_load(x, 40)))", "`x` .*overwritten"),
        ("out[wp.atomic_add(count, 0, 1)] = x[i]", "`count` .*atomic"),
        ("out[i] = wp.atomic_add(x, 0, 1.0)", "`x` .*atomic"),
        ("wp.atomic_min(out, 0, x[i]); out[0] += 1.0", "`out` .*atomic"),
        ("out[i] = wp.cast(wp.cast(x[i], wp.int32) + 1, float)", "bits"),
        ("while x[i] < 9.0: x[i] = x[i] * x[i] + 1.0", "`x` .*writing"),
    ],
)
def test_a_gradient_that_would_be_wrong_is_refused(backend, code, message):
    source = (
        "@wp.kernel\ndef risky(x: wp.array[float], out: wp.array[float], count: wp.array[int]):\n    i = wp.tid()\n"
    )
    with wp.Tape() as tape:
        kernel = define(f"{source}    {code}")["risky"]
        wp.launch(kernel, 32, [variable(), blank(), wp.zeros(1, int)], block_dim=32)
    with pytest.raises(tegula.Error, match=rf"risky: <cell \d+>:4: .*{message}"):
        tape.backward()


def test_no_loop_goes_on_for_ever_on_other_values(backend):
    @wp.kernel
    def climb(x: wp.array[float], parents: wp.array[int], out: wp.array[float]):
        at = wp.tid()
        while at >= 0:
            out[0] += x[at] * x[at]
            at = parents[at]

    @wp.kernel
    def count(x: wp.array[float], steps: wp.array[int], out: wp.array[float]):
        while steps[0] < 3:
            out[0] += x[0]
            steps[0] = steps[0] + 1

    x, parents, out = variable(), wp.array(np.arange(40) - 1, dtype=int), blank(1)
    with wp.Tape() as tape:
        wp.launch(climb, 32, [x, parents, out])
    parents[35:].zero_()
    tape.backward(out)
    assert_allclose(x.grad.numpy(), 2 * VALUES * np.maximum(32 - np.arange(40), 0), rtol=1e-5)
    parents.zero_()
    with pytest.raises(tegula.Error, match="overwritten"):
        tape.backward(out)
    with pytest.raises(tegula.Error, match="`steps` .*this loop"):
        wp.launch(count, 1, [x, wp.zeros(1, int), out], adjoint=True)


def test_a_box_of_minima_and_maxima_has_gradients(backend):
    @wp.kernel
    def bound(x: wp.array[float], box: wp.array[float]):
        wp.atomic_min(box, 0, x[wp.tid()])
        wp.atomic_max(box, 1, x[wp.tid()])

    with wp.Tape() as tape:
        wp.launch(bound, 40, [x := variable(), box := variable([1.0, 9.0], dtype=float)])
    tape.backward(grads={box: wp.ones(2)})
    assert x.grad.list() == [1] + [0] * 39 and box.grad.list() == [0, 1]


def test_a_gradient_may_repeat_a_value_or_serve_two_arrays():
    x, y, both = wp.array(VALUES), wp.array(2 * VALUES), wp.zeros(40)
    seed = np.broadcast_to(np.float32(2), 40)
    wp.launch(multiply, 40, [x, y, wp.zeros(40)], adj_inputs=[both, both, seed], adjoint=True)
    assert_allclose(both.numpy(), 6 * VALUES, rtol=1e-6)


def test_a_gradient_has_the_views_of_its_array():
    x = wp.zeros((3, 2)).transpose()
    x.requires_grad = True
    x.transpose().flatten().grad[1:2].fill_(1)
    assert x.grad.numpy().tolist() == [[0, 0, 0], [1, 0, 0]]


def test_an_adjoint_launch_takes_given_gradients(backend):
    @wp.struct
    class Layer:
        scale: float
        weights: wp.array[wp.float16]

    @wp.kernel
    def apply(layer: Layer, x: wp.array[float], absent: wp.array[float], out: wp.array[float]):
        i = wp.tid()
        out[i] = layer.scale * float(layer.weights[i]) * x[i]

    layer, of_layer, x, of_out = Layer(), Layer(), variable(), wp.ones(40)
    layer.scale, layer.weights, of_layer.weights = 3.0, wp.full(40, 0.5, wp.float16), wp.zeros(40, wp.float16)
    wp.launch(apply, 40, [layer, x, None], [wp.zeros(40)], [of_layer, None, None], [of_out], adjoint=True)
    assert_allclose(of_layer.weights.numpy(), 3 * VALUES, rtol=1e-3)
    assert (x.grad.numpy() == 1.5).all() and not of_out.numpy().any()
    layer.weights.requires_grad = True
    assert wp.Tape().gradients[layer].weights is layer.weights.grad
    with pytest.raises(TypeError, match="adjoint of `out` .* shape"):
        wp.launch(double, 40, [x, x], adj_inputs=[None, wp.ones(3)], adjoint=True)


@wp.func
def steps(x: float, v: wp.vec2, table: wp.array[float]):
    return wp.floor(x) * table[0], v


@wp.func_grad(steps)
def adj_steps(x: float, v: wp.vec2, table: wp.array[float], adj_first: float, adj_second: wp.vec2):
    if x > 1.0:
        wp.adjoint[x] += adj_first * table[0]
    wp.adjoint[v][1] -= adj_second[0]
    wp.adjoint[table][1] += adj_first * x


@wp.func
def first_step(x: float, table: wp.array[float]):
    first, _ = steps(x, wp.vec2(), table)
    return first


@pytest.mark.parametrize("table_has_gradient", [False, True])
@pytest.mark.parametrize(
    "code",
    [
        "first, second = steps(x[i], wp.vec2(1.0, x[i]), table); out[i] = first + 2.0 * second.x",
        "out[i] = wp.untile(wp.tile(first_step(x[i], table))) - 2.0 * x[i]",
        "out[i] = wp.untile(wp.tile_map(first_step, wp.tile(x[i]), table)) - 2.0 * x[i]",
    ],
)
def test_a_custom_gradient_replaces_a_functions_own(backend, code, table_has_gradient):
    source = (
        "@wp.kernel\ndef main(x: wp.array[float], table: wp.array[float], out: wp.array[float]):\n    i = wp.tid()\n"
    )
    x, table, out = variable(), wp.array([5.0, 0.0], dtype=float, requires_grad=table_has_gradient), blank()
    with wp.Tape() as tape:
        wp.launch(
            define(f"{source}    {code}", steps=steps, first_step=first_step)["main"], 40, [x, table, out], block_dim=16
        )
    go_back_from_the_sum(tape, out)
    assert_array_equal(x.grad.numpy(), 5 * (VALUES > 1) - 2)
    if table_has_gradient:
        assert_allclose(table.grad.numpy(), [0, VALUES.sum()], rtol=1e-6)
    table.fill_(1)
    with pytest.raises(tegula.Error, match="`table` .*overwritten"):
        tape.backward()


def test_a_custom_gradient_may_come_late_call_its_function_and_branch_on_an_adjoint(backend):
    @wp.func
    def pick(x: wp.array[float], places: wp.array[int], i: int):
        return x[i]

    @wp.kernel
    def main(x: wp.array[float], places: wp.array[int], out: wp.array[float]):
        out[wp.tid()] = pick(x, places, wp.tid())

    def gradient(overwrite):
        with wp.Tape() as tape:
            wp.launch(main, 3, [x := variable([1, 2, 3], dtype=float), places := wp.zeros(3, int), out := blank(3)])
        places.fill_(overwrite)
        tape.backward(grads={out: wp.array([-1, 1, -1], dtype=float)})
        return x.grad.list()

    assert gradient(1) == [-1, 1, -1]

    @wp.func_grad(pick)
    def adj_pick(x: wp.array[float], places: wp.array[int], i: int, adj: float):
        if adj < 0.0:
            wp.adjoint[x][places[i]] += adj * pick(x, places, i)

    assert gradient(0) == [-4, 0, 0]
    with pytest.raises(tegula.Error, match="`places` .*overwritten"):
        gradient(1)


def test_a_custom_gradient_can_use_tiles(backend):
    @wp.func
    def rounded(t: wp.tile[float, 40], shift: wp.array[float]):
        return wp.tile_map(wp.round, t) + wp.tile_load(shift, 40)

    @wp.func_grad(rounded)
    def adj_rounded(t: wp.tile[float, 40], shift: wp.array[float], adj_ret: wp.tile[float, 40]):
        wp.adjoint[t] += adj_ret * t
        wp.tile_atomic_add(wp.adjoint[shift], adj_ret * 2.0)

    @wp.kernel
    def main(x: wp.array[float], shift: wp.array[float], out: wp.array[float]):
        wp.tile_store(out, rounded(wp.tile_load(x, 40), shift))

    x, shift, out = variable(), blank(), blank()
    with wp.Tape() as tape:
        wp.launch_tiled(main, [1], [x, shift, out], block_dim=8)
    shift.numpy()
    go_back_from_the_sum(tape, out)
    assert (x.grad.numpy() == VALUES).all() and (shift.grad.numpy() == 2).all()


def test_the_closest_point_of_a_mesh_has_gradients(backend):
    @wp.kernel
    def distance(mesh: wp.uint64, places: wp.array[wp.vec3], out: wp.array[float]):
        place = places[wp.tid()]
        found = wp.mesh_query_point_no_sign(mesh, place, 10.0)
        out[wp.tid()] = wp.length(wp.mesh_eval_position(mesh, found.face, found.u, found.v) - place)

    points = variable([[0, 0, 0], [1, 0, 0], [0, 1, 0], [5, 5, 5]], dtype=wp.vec3)
    mesh = wp.Mesh(points, wp.array([1, 2, 3, 0, 1, 2], dtype=int))
    places, out = variable([[0.25, 0.25, -2], [0.5, -3, -4]], dtype=wp.vec3), blank(2)
    with wp.Tape() as tape:
        wp.launch(distance, 2, [mesh.id, places, out])
    go_back_from_the_sum(tape, out)
    away = np.array([[0, 0, -1], [0, -0.6, -0.8]])
    assert_allclose(places.grad.numpy(), away, atol=1e-6)
    assert_allclose(points.grad.numpy(), -np.array([[0.5, 0.5], [0.25, 0.5], [0.25, 0], [0, 0]]) @ away, atol=1e-6)


def test_a_tape_records_a_kept_launch_but_no_trial_of_autotuning():
    @tegula.autotune(block_dim=[8, 16])
    def add_up(x, loss, block_dim):
        wp.launch(total, 40, [x, loss], block_dim=block_dim)

    x, doubled, loss = variable(), blank(), blank(1)
    kept = wp.launch(double, 40, [x, doubled], record_cmd=True)
    with wp.Tape() as tape:
        kept.launch()
        add_up(doubled, loss)
        wp.launch(total, 40, [x, loss], record_tape=False)
    tape.backward(loss)
    assert len(tape.launches) == 2 and (x.grad.numpy() == 2).all()


def test_mistakes_with_tapes_are_explained():
    with wp.Tape() as tape:
        with pytest.raises(RuntimeError, match="recording already"):
            wp.Tape().__enter__()
        wp.launch(wp.kernel(double.func, enable_backward=False), 40, [x := variable(), out := blank()])
    with pytest.raises(RuntimeError, match="one float"):
        tape.backward(out)
    with pytest.raises(RuntimeError, match="requires_grad"):
        tape.backward(wp.zeros(1))
    with pytest.raises(ValueError, match="shape"):
        tape.backward(grads={out: wp.ones(3)})
    with pytest.warns(UserWarning, match="`double`, which has enable_backward=False"):
        tape.backward(grads={out: wp.ones(40)})
    assert not x.grad.numpy().any()


def test_an_array_may_get_its_gradient_late():
    x, y, out = variable(), wp.array(VALUES), wp.zeros(40)
    view = y.numpy()
    with wp.Tape() as tape:
        wp.launch(multiply, 40, [x, y, out])
    tape.backward(grads={out: wp.ones(40)})
    assert_allclose(x.grad.numpy(), view)
    y.requires_grad = True
    x.zero_()
    with pytest.raises(RuntimeError, match="`multiply` must have their gradients before"):
        tape.backward()


def adam(x, slopes, lr=0.1):
    m = v = 0
    for t in range(1, 6):
        g = slopes(x)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        x = x - lr * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return x


def sgd(x, slopes, lr=0.1, momentum=0, dampening=0, weight_decay=0, nesterov=False):
    for t in range(5):
        g = slopes(x) + weight_decay * x
        velocity = momentum * velocity + (1 - dampening) * g if t else g  # noqa: F821
        x = x - lr * (g + momentum * velocity if nesterov else velocity)
    return x


@pytest.mark.parametrize(
    ("kind", "reference", "options"),
    [
        (wp.optim.Adam, adam, {}),
        (wp.optim.SGD, sgd, {}),
        (wp.optim.SGD, sgd, {"momentum": 0.8, "dampening": 0.1, "weight_decay": 0.3}),
        (wp.optim.SGD, sgd, {"momentum": 0.8, "nesterov": True}),
    ],
)
def test_a_captured_step_of_training_repeats(backend, kind, reference, options):
    x = variable(VALUES.reshape(4, 5, 2), dtype=wp.vec2)
    optimiser, flat = kind([x], lr=0.1, **options), x.view(float).flatten()
    with wp.ScopedCapture() as capture:
        with wp.Tape() as tape:
            wp.launch(multiply, 40, [flat, flat, squares := blank()])
        go_back_from_the_sum(tape, squares)
        optimiser.step([x.grad])
        tape.zero()
    for _ in range(5):
        wp.capture_launch(capture.graph)
    assert_allclose(flat.numpy(), reference(VALUES.astype(float), lambda x: 2 * x, **options), atol=1e-5)


def test_optimisers_take_halves_and_strided_views(backend):
    x = wp.array(VALUES.reshape(10, 2, 2), dtype=wp.vec2h)
    optimiser, slopes = wp.optim.Adam([x[::2]], lr=0.25), wp.full((5, 2), 3, wp.vec2h)
    optimiser.step([slopes])
    assert_allclose(x.numpy().ravel(), VALUES - 0.25 * (np.arange(40) // 4 % 2 == 0), atol=2e-3)
    with pytest.raises(TypeError, match="hold floats"):
        wp.optim.SGD([wp.zeros(3, int)])


def test_a_kernel_is_a_function_of_pytorchs():
    torch = pytest.importorskip("torch")

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.save_for_backward(x, y)
            wp.launch(multiply, len(x), [x.detach(), y.detach(), out := torch.empty_like(x)])
            return out

        @staticmethod
        def backward(ctx, of_out):
            x, y = (own.detach() for own in ctx.saved_tensors)
            of_x, of_y = torch.zeros_like(x), torch.zeros_like(y)
            adjoints = [of_x, of_y, of_out.clone(memory_format=torch.contiguous_format)]
            wp.launch(multiply, len(x), [x, y, torch.empty_like(x)], adj_inputs=adjoints, adjoint=True)
            return of_x, of_y

    x = torch.tensor(VALUES, requires_grad=True)
    Product.apply(x.sin(), x).sum().backward()
    assert_allclose(x.grad, np.sin(VALUES) + VALUES * np.cos(VALUES), atol=1e-6)

    x.grad = None
    with wp.Tape() as tape:
        wp.launch(double, 40, [wp.from_torch(x), out := blank()])
    wp.to_torch(out).grad += 1
    tape.backward()
    assert (x.grad == 2).all()
