"""Arrays, launches and caches of Python's kernels, and kernels inside traces and models."""

import os
import pickle
import subprocess
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pytest
from kernels import define
from numpy.testing import assert_allclose, assert_array_equal
from onnx_models import parse

import tegula
import tegula.warp as wp

EXAMPLES = sorted((Path(__file__).parents[1] / "examples/kernels").glob("*.py"))


@wp.kernel
def add(a: wp.array(dtype=float), b: wp.array(dtype=float), out: wp.array(dtype=float)):
    out[wp.tid()] = a[wp.tid()] + b[wp.tid()]


@wp.kernel
def running_sum(x: wp.array[float], scale: float, out: wp.array[float]):
    out[wp.tid()] = wp.untile(wp.tile_scan_inclusive(wp.tile(x[wp.tid()]))) * scale


def numbers(count):
    return np.arange(count, dtype=np.float32)


def test_making_and_copying_arrays(backend):
    assert wp.full((2, 1), [1.0, 2.0]).dtype is wp.vec2 and wp.from_numpy(np.zeros((5, 3, 3))).dtype is wp.mat33d
    assert_array_equal(wp.ones_like(wp.empty(2, wp.vec2i)).numpy(), [[1, 1]] * 2)
    grid, expected = wp.array(numbers(24).reshape(4, 6)), numbers(24).reshape(4, 6)
    grid[1].zero_()
    grid.transpose()[::-2, 2:].fill_(7)
    wp.copy(grid.flatten(), wp.array([-1.0, -2.0, -3.0], float, device="cpu"), dest_offset=4, src_offset=1, count=2)
    grid[3, :2].assign([8, 9])
    expected[1], expected.T[::-2, 2:], expected[0, 4:], expected[3, :2] = 0, 7, [-2, -3], [8, 9]
    assert_array_equal(grid.numpy(), expected)
    assert_array_equal(wp.clone(grid[:, 1]).to("cpu").numpy(), expected[:, 1])
    assert grid.reshape((-1, 3)).view(wp.vec3).list()[1] == expected[0, 3:]


@pytest.mark.parametrize(
    "pick",
    [
        lambda x: (x, x, x),
        lambda x: (x[:4], x[4:8], x[8:]),
        lambda x: (x[::3], x[1::3], x[2::3]),
        lambda x: (x[:6], x[:5:-1], x[:6]),
    ],
)
def test_arguments_may_share_memory(backend, pick):
    whole, expected = wp.array(numbers(12)), numbers(12)
    a, b, out = pick(expected)
    out[...] = a + b
    wp.launch(add, len(out), pick(whole))
    assert_array_equal(whole.numpy(), expected)


def test_a_thread_sees_its_own_write_through_another_argument(backend):
    @wp.kernel
    def main(rows: wp.array2d[float], flat: wp.array[float]):
        i = wp.tid()
        rows[i, 0] = 5.0
        rows[i, 1] = flat[2 * i] + 1.0

    rows = wp.zeros((40, 2))
    wp.launch(main, 40, [rows, rows.flatten()])
    assert_array_equal(rows.numpy(), [[5, 6]] * 40)


def test_memory_is_exchanged_without_copies():
    ours, theirs = wp.zeros(4, device="cpu"), numbers(8)
    wp.launch(add, 4, [wp.from_dlpack(theirs)[:4], tegula.tensor(numbers(4)), ours], device="cpu")
    wp.launch(add, 4, [ours, ours, theirs[4:]], device="cpu")
    assert_array_equal(theirs, [0, 1, 2, 3, 0, 4, 8, 12])
    views = [np.from_dlpack(ours), np.asarray(ours), wp.to_tegula(ours).numpy(copy=False)]
    assert all(view.ctypes.data == ours.ptr for view in views)
    assert wp.array(theirs, wp.vec2, device="cpu", copy=False).ptr == theirs.ctypes.data


def test_a_tensor_is_written_in_place_and_its_clones_are_not(backend):
    device = wp.get_device().alias
    x = tegula.tensor(numbers(5), device=device)
    clone, held = x.clone(), wp.from_tegula(x)
    wp.launch(add, 5, [x, x, x])
    wp.launch(add, 5, [held, x, held])
    assert_array_equal([x.numpy(), clone.numpy(), wp.to_tegula(held).numpy()], np.outer([2, 1, 3], numbers(5)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "takes 3 arguments, not 0"),
        (
            [numbers(2), 1.0, numbers(2)],
            r"argument `b` of the kernel `add`: expected array\[float32\], but got float32",
        ),
        ([numbers(2), np.zeros(2), numbers(2)], "float64 data of shape"),
        ([numbers(2), numbers(2), np.broadcast_to(numbers(1), 2)], "memory is read-only"),
        ([numbers(2), numbers(2), None], "index 0 is out of range for size 0"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises((TypeError, RuntimeError), match=message):
        wp.launch(add, 2, arguments, device="cpu")


def test_what_is_absent_is_named():
    for use, name in [
        (lambda: wp.HashGrid(), "HashGrid"),
        (lambda: wp.sim, "sim"),
        (lambda: wp.zeros(1, deleter=print), "an array's `deleter`"),
    ]:
        with pytest.raises((AttributeError, tegula.Error), match=f"tegula.warp does not have .?{name}"):
            use()


def test_commands_graphs_and_streams_run_again(backend):
    total, step = wp.zeros(3), wp.ones(3)
    command = wp.launch(add, 3, [total, step, total], record_cmd=True)
    with wp.ScopedCapture() as capture:
        command.launch()
        step.fill_(10)
    assert not total.numpy().any()
    with wp.ScopedStream(wp.Stream(), sync_exit=True):
        wp.capture_launch(capture.graph)
        wp.capture_launch(capture.graph)
    command.set_dim(1)
    command.set_param_by_name("b", total)
    command.launch()
    assert_array_equal(total.numpy(), [22, 11, 11])


def test_a_launch_lets_other_threads_run():
    @wp.kernel
    def wait(flags: wp.array[int]):
        wp.atomic_exch(flags, 0, 1)
        while wp.atomic_add(flags, 1, 0) == 0:
            pass

    flags = np.zeros(2, np.int32)
    waiter = threading.Thread(target=wp.launch, args=(wait, 1, [flags]), kwargs={"device": "cpu"}, daemon=True)
    waiter.start()
    while not flags[0] and waiter.is_alive():
        pass
    flags[1] = 1
    waiter.join()
    assert flags[0] == 1


def test_machine_code_is_cached_and_a_damaged_file_is_replaced(tmp_path):
    script = "\n".join([
        "import tegula.warp as wp", "@wp.kernel", "def main(x: wp.array[int]): x[0] = 7",
        "wp.launch(main, 1, [x := wp.zeros(1, int, 'cpu')], device='cpu')", "assert x.list() == [7]",
    ])  # fmt: skip
    (tmp_path / "main.py").write_text(script)

    def run():
        environment = os.environ | {"TEGULA_KERNEL_CACHE": str(tmp_path), "TEGULA_JIT": "1"}
        subprocess.run([sys.executable, tmp_path / "main.py"], env=environment, check=True)
        (file,) = (tmp_path / "python").iterdir()
        return file, file.stat().st_ino, file.read_bytes()

    file, _, content = first = run()
    assert run() == first
    file.write_bytes(content[:-9])
    assert run()[2] == content


def scaled_sums(x, scale=1.0):
    out = tegula.empty_like(x)
    wp.launch(running_sum, x.shape, [x, scale, out], block_dim=4)
    return out


def by_fours(x):
    return np.concatenate([x[start : start + 4].cumsum() for start in range(0, len(x), 4)])


def test_a_trace_records_a_kernel_with_a_symbolic_grid(backend):
    graph = tegula.trace([tegula.TensorSpec("x", "float32", ["n"])], lambda x: scaled_sums(x + 1) * 2)
    model = graph.compile(wp.get_device().alias)
    assert graph.op_counts()["running_sum"] == 1
    for count in (1, 8, 11):
        assert_array_equal(model(numbers(count)).numpy(), 2 * by_fours(numbers(count) + 1))


def test_a_custom_node_runs_without_python(backend):
    text = "g (float[n] x) => (float[n] z) { y = ours.Sums<scale = 3.0>(x) z = ours.Sums(y) }"
    options = tegula.SessionOptions()
    options.register_custom_op("ours", "Sums", [tegula.TensorSpec("x", "float32", ["n"])], scaled_sums)
    provider = {"vulkan": "VulkanExecutionProvider", "cuda": "CUDAExecutionProvider"}.get(
        backend, "CPUExecutionProvider"
    )
    session = tegula.InferenceSession(parse(text, domain="ours"), options, [provider])
    assert session.get_providers()[0] == provider
    called = []
    sys.setprofile(lambda frame, *_: called.append(frame.f_code.co_filename))
    (result,) = session.run(None, {"x": numbers(7)})
    sys.setprofile(None)
    assert not [file for file in called if "warp" in file and file != __file__]
    assert_allclose(result, by_fours(3 * by_fours(numbers(7))))
    assert_array_equal(pickle.loads(pickle.dumps(session)).run(None, {"x": numbers(7)})[0], result)


def test_a_custom_node_that_cannot_be_traced_fails_the_load():
    options = tegula.SessionOptions()
    options.register_custom_op("ours", "Sums", [tegula.TensorSpec("x", "float32", ["n"])], scaled_sums)
    with pytest.raises(tegula.Error, match="unexpected keyword argument 'axis'"):
        tegula.InferenceSession(
            parse("g (float[n] x) => (float[n] y) { y = ours.Sums<axis = 1>(x) }", domain="ours"), options
        )


def test_autotune_tries_each_size_on_copies_and_remembers():
    source = """
        @tegula.autotune(size=[1 << 20, 4, 8])
        def double(x, size):
            @wp.kernel
            def main(x: wp.array[float]):
                wp.tile_store(x, wp.tile_load(x, size, wp.tid() * size) * 2.0, wp.tid() * size)

            tried.append(size)
            wp.launch_tiled(main, -(-len(x) // size), [x], block_dim=4, device="cpu")
    """
    tried, x = [], numbers(64)
    double = define(source, tegula=tegula, tried=tried)["double"]
    double(x)
    assert_array_equal(x, 2 * numbers(64))
    ((choice,),) = (settings.values() for settings in double.choices.values())
    assert set(tried) == {1 << 20, 4, 8} and choice in (4, 8)
    for function in (double, tegula.autotune(size=[1 << 20, 4, 8])(double.__wrapped__)):
        tried.clear()
        function(x)
        assert tried == [choice]


def test_autotune_leaves_no_trace_of_its_trials():
    @wp.kernel
    def increment(x: wp.array[float]):
        x[wp.tid()] += 1.0

    @tegula.autotune(block_dim=[4, 8])
    def step(held, block_dim):
        for x in (held.x, outer, outer):
            wp.launch(increment, 3, [x], block_dim=block_dim, device="cpu")

    held, outer = types.SimpleNamespace(x=np.zeros(3, np.float32)), tegula.zeros([3])
    with wp.ScopedCapture() as capture:
        step(held)
    wp.capture_launch(capture.graph)
    assert_array_equal([held.x, outer.numpy()], [[1] * 3, [2] * 3])


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(backend, example):
    settings = {"TEGULA_JIT": str(int(backend == "llvm")), "TEGULA_DEVICE": wp.get_device().alias}
    subprocess.run([sys.executable, example], env=os.environ | settings, check=True)


@pytest.mark.parametrize("threads", [2, 8])
@pytest.mark.parametrize("bins, step", [(5, 1), (5, 2), (20_000, 1)])
def test_threads_that_meet_lose_no_sums(backend, threads, bins, step):
    """Short and dense arrays get a copy for each task. Few threads leave the others to one."""

    @wp.kernel
    def main(places: wp.array[int], sums: wp.array2d[wp.vec3]):
        i = wp.tid()
        sums[places[i], i % 2] += wp.vec3(1.0, float(i % 3), -2.0)

    places = np.random.default_rng(0).integers(0, bins, 200_000, np.int32)
    sums, before = wp.ones((bins * step, 2), wp.vec3), tegula.threads()
    tegula.set_threads(threads)
    try:
        wp.launch(main, len(places), [wp.array(places), sums[::step]])
    finally:
        tegula.set_threads(before)
    i, expected = np.arange(len(places)), np.ones((bins * step, 2, 3))
    np.add.at(expected, (places * step, i % 2), np.stack([i * 0 + 1, i % 3, i * 0 - 2], 1))
    np.testing.assert_array_equal(sums.numpy(), expected)
