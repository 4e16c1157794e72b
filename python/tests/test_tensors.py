"""The contract of `full` and `empty`, streams and tracing."""

import pickle

import numpy as np
import pytest

import tegula as tg


@pytest.mark.parametrize(
    ("value", "dtype", "expected_dtype", "expected"),
    [
        (True, None, tg.bool, True),
        (2**53 + 1, None, tg.int64, 2**53 + 1),
        (-(2**63), None, tg.int64, -(2**63)),
        (2**64 - 1, None, tg.uint64, 2**64 - 1),
        (np.uint64(2**64 - 1), None, tg.uint64, 2**64 - 1),
        (np.True_, None, tg.bool, True),
        (0.5, None, tg.float32, 0.5),
        (0.1, np.float64, tg.float64, 0.1),
        (300, "uint8", tg.uint8, 44),
        (-1e9, tg.float16, tg.float16, -np.inf),
        (np.nan, tg.int32, tg.int32, 0),
        (1e30, tg.int8, tg.int8, 127),
        (2**100, tg.float64, tg.float64, 2.0**100),
        (-(10**400), tg.float32, tg.float32, -np.inf),
        (2**64, tg.bool, tg.bool, True),
    ],
    ids=lambda value: repr(value)[:12],
)
def test_a_fill_keeps_its_kind_and_is_then_cast(value, dtype, expected_dtype, expected):
    traced = tg.trace([tg.TensorSpec("n", tg.int64, [])], lambda n: tg.full([n], value, dtype)).compile()
    for x in [tg.full(2, value, dtype), traced(tg.tensor(2)), tg.empty(2, expected_dtype).fill_(value)]:
        assert (x.dtype, x.tolist()) == (expected_dtype, [expected] * 2)


@pytest.mark.parametrize(
    ("action", "code_name"),
    [
        (lambda: tg.empty([2, -1]), "NEGATIVE_EXTENT"),
        (lambda: tg.empty([tg.tensor(-1)]), "NEGATIVE_EXTENT"),
        (lambda: tg.empty([-(2**70)]), "NEGATIVE_EXTENT"),
        (lambda: tg.empty([2.0]), "EXTENT_NOT_SCALAR_INTEGER"),
        (lambda: tg.empty([True]), "EXTENT_NOT_SCALAR_INTEGER"),
        (lambda: tg.empty([None]), "EXTENT_NOT_SCALAR_INTEGER"),
        (lambda: tg.empty([tg.tensor([2])]), "EXTENT_NOT_SCALAR_INTEGER"),
        (lambda: tg.empty(["batch"]), "INVALID_ARGUMENT"),
        (lambda: tg.full([2], None), "FILL_VALUE_ABSENT"),
        (lambda: tg.empty(2).fill_(None), "FILL_VALUE_ABSENT"),
        (lambda: tg.full([2], tg.ones(3)), "FILL_NOT_BROADCASTABLE"),
        (lambda: tg.full([2], 2**64, tg.int64), "INVALID_ARGUMENT"),
        (lambda: tg.empty([2], device="cuda:99", pinned_for="cuda:98"), "PINNED_REQUIRES_CPU"),
        (lambda: tg.empty([2**40, 2**40]), "SIZE_OVERFLOW"),
        (lambda: tg.empty([2**70]), "SIZE_OVERFLOW"),
        (lambda: tg.empty([2**50]), "OUT_OF_MEMORY"),
        (lambda: tg.empty([2], "complex64"), "INVALID_ARGUMENT"),
        (lambda: tg.empty([2], device="cuda:99"), "UNAVAILABLE"),
        (lambda: tg.tensor(["text"]), "UNSUPPORTED"),
        (lambda: bool(tg.ones(2)), "SHAPE_MISMATCH"),
    ],
)
def test_each_mistake_has_its_code(action, code_name):
    with pytest.raises(tg.Error) as raised:
        action()
    assert raised.value.code_name == code_name


def test_extents_and_fills_may_be_tensors():
    x = tg.full([tg.tensor(2, tg.int32), np.int64(2)], tg.tensor([1.0, 2.0]), pinned_for="cpu")
    assert x.tolist() == [[1, 2], [1, 2]]
    assert (tg.full((), 3).shape, tg.empty([0, 3]).numpy().shape) == ((), (0, 3))


def test_lists_lose_no_digits():
    assert tg.tensor([0.1], tg.float64).tolist() == [0.1]
    assert tg.tensor([1, 2**64 - 1], tg.uint64).tolist() == [1, 2**64 - 1]
    assert [tg.tensor(it).dtype for it in [[0.1], 1, [True], np.zeros(1)]] == ["float32", "int64", "bool", "float64"]


def test_tensors_are_values():
    x = tg.zeros((2, 100))
    seen = [x.clone(), x[0], x.T, x[...], tg.tensor(x), pickle.loads(pickle.dumps(x))]
    x[0, 0] = 1
    x.fill_(x + 1)
    assert (x.sum().item(), [it.sum().item() for it in seen]) == (201, [0] * 6)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[0], lambda x: x[:, 1:][0], lambda x: x[...], lambda x: next(iter(x)), lambda x: x.T,
        lambda x: x.reshape(-1), lambda x: x.flatten()[None], lambda x: x.chunk(2)[1], lambda x: tg.narrow(x, 0, 0, 1),
    ],
)  # fmt: skip
def test_a_write_that_would_vanish_in_a_view_is_an_error(view):
    x = tg.zeros(6).reshape(2, 3)
    writes = [
        lambda it: it.__setitem__(0, 5),
        lambda it: it.__setitem__([0], 5),
        lambda it: it.fill_(5),
        lambda it: tg.index_put_(it, [tg.tensor([0])], 5),
    ]
    for write in writes:
        with pytest.raises(ValueError, match="is a view"):
            write(view(x))
        write(own := view(x).clone())
        assert (own.amax().item(), x.amax().item()) == (5, 0)


def test_a_view_is_its_own_once_its_source_is_gone():
    x = tg.zeros((2, 3))
    row, picked = x[0], x[[0]]
    x[0, 0] = picked[0, 1] = 1
    del x
    row[2] = 1
    assert (row.tolist(), picked.tolist()) == ([0, 0, 1], [[0, 1, 0]])


def test_only_reading_waits_for_a_stream():
    stream, other = tg.Stream(), tg.Stream("cpu")
    waits = tg.counters().host_waits
    count = tg.ones(3, tg.int64, device=stream).sum()
    filled = tg.full([count, 2], 7, device=stream)
    other.wait_event(done := stream.record_event())
    assert filled.shape[1] == 2 and tg.counters().host_waits == waits
    assert filled.to(other).tolist() == [[7, 7]] * 3 and len(filled) == 3
    done.synchronize()
    tg.synchronize("cpu")
    assert done.is_complete()


def test_a_late_error_leaves_the_stream_usable():
    stream = tg.Stream()
    tg.empty([tg.full((), -1, device=stream)], device=stream)
    with pytest.raises(tg.Error) as raised:
        stream.synchronize()
    assert raised.value.code_name == "NEGATIVE_EXTENT"
    assert tg.ones(1, device=stream).tolist() == [1]


def test_the_memory_limit_holds():
    tg.set_memory_limit("cpu", tg.counters().pool_bytes_in_use + 10_000)
    try:
        with pytest.raises(tg.Error, match="out of memory"):
            tg.empty(1_000_000)
    finally:
        tg.set_memory_limit("cpu", None)
    tg.trim("cpu")
    assert tg.counters().pool_bytes_cached == 0


def test_one_trace_serves_all_sizes():
    def function(x):
        rows, width = x.shape
        return x.reshape(rows * width)[1:] / rows, x[x > 2], tg.arange((rows + 1) // 2)

    model = tg.trace([tg.TensorSpec("x", tg.float32, ["rows", 2])], function).compile("cpu")
    compilations = tg.counters().compilations
    for rows in [1, 4]:
        x = tg.arange(2.0 * rows).reshape(rows, 2)
        assert [it.tolist() for it in model(x.numpy())] == [it.tolist() for it in function(x)]
    assert tg.counters().compilations == compilations


@pytest.mark.parametrize("question", [len, bool, lambda x: x.shape[0] == 1, lambda x: range(x.shape[0]), np.asarray])
def test_a_trace_never_guesses_what_only_a_run_knows(question):
    with pytest.raises(tg.Error) as raised:
        tg.trace([tg.TensorSpec("x", tg.float32, ["n"])], lambda x: x if question(x) else -x)
    assert raised.value.code_name == "NOT_CONCRETE"


def test_an_exception_passes_through_a_trace_and_ends_it():
    with pytest.raises(ZeroDivisionError):
        tg.trace([], lambda: 1 / 0)
    with pytest.raises(TypeError, match="must return a tensor"):
        tg.trace([], lambda: None)
    assert tg.rand(2).numpy().shape == (2,)


def test_a_list_keeps_its_digits_in_a_wide_tensor():
    values = [0.1, 1e300]
    x, y = tg.zeros([2], tg.float64), tg.zeros([2], tg.float64)
    assert (x + values).tolist() == tg.full([2], values, tg.float64).tolist() == values
    x[:], y[[0, 1]] = values, values
    assert x.tolist() == y.tolist() == values
    assert (tg.zeros([2]) + [0.1, 0.2]).dtype == tg.float32
