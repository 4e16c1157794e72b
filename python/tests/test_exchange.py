import ctypes
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import tegula as tg

needs_dlpack_1 = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy is too old")


def address(array):
    return array.__array_interface__["data"][0]


class Old:
    """A peer from before versions."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()

    def numpy(self):
        return np.from_dlpack(self)


class Header(ctypes.Structure):
    """A `DLManagedTensorVersioned` of four floats, which a test may spoil."""

    Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    _fields_ = [
        ("major", ctypes.c_uint32), ("minor", ctypes.c_uint32), ("context", ctypes.c_void_p), ("deleter", Deleter),
        ("flags", ctypes.c_uint64), ("data", ctypes.c_void_p), ("device", ctypes.c_int32 * 2), ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)), ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]  # fmt: skip
    VALUES = np.arange(4, dtype=np.float32)

    def __init__(self, **changes):
        fields = {"major": 1, "data": address(self.VALUES), "device": (1, 0), "rank": 1, "shape": [4]} | changes
        axes = {name: (ctypes.c_int64 * len(it))(*it) for name, it in fields.items() if isinstance(it, list)}
        super().__init__(code=2, bits=32, lanes=1, **fields | axes)

    def capsule(self):
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        return signature(("PyCapsule_New", ctypes.pythonapi))(ctypes.addressof(self), b"dltensor_versioned", None)


@pytest.mark.parametrize("dtype", list(tg.DType))
def test_each_type_makes_the_round_trip(dtype):
    array = np.array([[0, 1, 2], [3, 4, 5]]).astype(ml_dtypes.bfloat16 if dtype == tg.bfloat16 else str(dtype))
    for view in [array, array.T, array[:, ::2], array[::-1], array[1, 1, ...], array[:0]]:
        tensor = tg.tensor(view)
        assert (tensor.dtype, tensor.numpy().dtype, tensor.tolist()) == (dtype, array.dtype, view.tolist())


def test_an_import_copies_unless_asked_to_share():
    array = np.zeros((100, 4), np.float32)
    copied, shared = tg.from_dlpack(array.T), tg.from_dlpack(array.T, copy=False)
    array += 1
    assert (copied.sum().item(), shared.sum().item()) == (0, 400)
    shared.fill_(5)
    assert array.sum() == 400
    with pytest.raises(BufferError, match="negative stride"):
        tg.from_dlpack(array[::-1], copy=False)


def test_read_only_arrays_are_shared_and_stay_so():
    array = np.broadcast_to(np.arange(3), (2, 3))
    back = tg.from_dlpack(array, copy=False).numpy(copy=False)
    assert (address(back), back.tolist(), back.flags.writeable) == (address(array), array.tolist(), False)


def test_shared_memory_lives_as_long_as_a_view_of_it():
    array = np.arange(1000)
    alive, view = weakref.ref(array), tg.from_dlpack(array, copy=False)[5:7]
    del array
    assert alive() is not None and view.tolist() == [5, 6]
    del view
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("export", [np.from_dlpack, np.asarray, np.array, tg.Tensor.numpy, lambda x: Old(x).numpy()])
def test_a_write_to_an_export_reaches_no_tensor(export):
    x = tg.zeros(1000)
    array = export(x)
    later = [x, x.clone(), x[1:]]
    model = tg.trace([tg.TensorSpec("v", tg.float32, [1000])], lambda v: v + x).compile("cpu")
    if array.flags.writeable:
        array[...] = 7
    assert [it.sum().item() for it in [*later, model(tg.zeros(1000))]] == [0] * 4


@pytest.mark.parametrize("copy", [None, True, False])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize("index", [(), (1, 2), (slice(1, None), slice(1, None, 2)), slice(0)], ids=str)
def test_any_view_reaches_numpy_and_only_a_copy_is_writable(index, dtype, copy):
    whole = np.arange(12).reshape(3, 4).astype(dtype)
    array = tg.tensor(whole)[index].numpy(copy=copy)
    assert (array.dtype, array.shape, array.tolist()) == (dtype, whole[index].shape, whole[index].tolist())
    assert array.flags.writeable == (copy is not False) or array.size == 0


@needs_dlpack_1
def test_memory_is_lent_only_on_request_and_read_only():
    x = tg.zeros((100, 4))
    lent = np.from_dlpack(x, copy=False)
    assert (address(x[1:].numpy(copy=False)), lent.flags.writeable) == (address(lent) + 16, False)
    assert x.numpy().flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)
    with pytest.raises(ValueError, match="stream"):
        x.__dlpack__(stream=1)


def test_a_write_never_reaches_an_exported_array():
    x = tg.zeros(100)
    array = x.numpy()
    x.fill_(1)
    del x
    assert array.sum() == 0


def test_capsules_give_their_memory_back_used_or_not():
    before = tg.counters().pool_bytes_in_use
    held = [tg.ones(1000).__dlpack__(), tg.ones(1000).__dlpack__(max_version=(1, 0)), tg.ones(1000).numpy()]
    assert tg.counters().pool_bytes_in_use >= before + 12_000
    held.clear()
    assert tg.counters().pool_bytes_in_use <= before


def test_peers_from_before_versions_work_both_ways():
    assert tg.from_dlpack(Old(np.arange(3))).tolist() == np.from_dlpack(Old(tg.arange(3))).tolist() == [0, 1, 2]


@pytest.mark.parametrize("options", [{}, pytest.param({"max_version": (1, 0)}, marks=needs_dlpack_1)])
def test_a_capsule_is_renamed_and_serves_once(options):
    capsule = np.arange(3).__dlpack__(**options)
    assert tg.from_dlpack(capsule).tolist() == [0, 1, 2]
    assert '"used_dltensor' in repr(capsule)
    with pytest.raises(BufferError, match="used already"):
        tg.from_dlpack(capsule)


def test_the_deleter_is_called_once_with_the_last_view_and_may_be_null():
    calls = []
    header = Header(deleter=Header.Deleter(calls.append), shape=[3], byte_offset=4)
    view = tg.from_dlpack(header.capsule(), copy=False)[1:]
    assert (view.tolist(), calls) == ([2, 3], [])
    del view
    assert calls == [ctypes.addressof(header)]
    header = Header(rank=2, shape=[1, 4], strides=[-(2**63), 1])
    assert tg.from_dlpack(header.capsule()).tolist() == [[0, 1, 2, 3]]


def test_negative_strides_of_any_producer_are_copied():
    array = np.arange(24).reshape(2, 3, 4)[::-1, :, ::-2]
    assert tg.from_dlpack(Old(array)).tolist() == array.tolist()


@pytest.mark.parametrize(
    "fault",
    [
        {"major": 2}, {"rank": -1}, {"rank": 2**31 - 1}, {"shape": None}, {"shape": [-4]}, {"data": None},
        {"data": None, "byte_offset": 8}, {"device": (2, 0)}, {"strides": [2**62]}, {"strides": [-(2**63)]},
        {"rank": 2, "shape": [2**40, 2**40], "strides": [0, 0]}, {"rank": 3, "shape": [0, 2**62, 2**62]},
    ],
    ids=str,
)  # fmt: skip
def test_a_faulty_producer_is_refused(fault):
    header = Header(**fault)
    with pytest.raises(BufferError):
        tg.from_dlpack(header.capsule())


@pytest.mark.parametrize("name", ["float32", "bfloat16", "int64", "bool"])
def test_pytorch_shares_only_on_request(name):
    torch = pytest.importorskip("torch")
    theirs = torch.arange(600).remainder(7).to(getattr(torch, name)).reshape(20, 30).T[1:]
    shared = tg.from_dlpack(theirs, copy=False)
    assert torch.from_dlpack(shared, copy=False).data_ptr() == theirs.data_ptr()
    ours = tg.tensor(theirs)
    assert torch.equal(torch.from_dlpack(ours), theirs)
    torch.from_dlpack(ours).zero_()
    assert torch.equal(torch.from_dlpack(ours, copy=False), theirs)


def test_a_copy_of_shared_memory_is_a_copy():
    array = np.zeros(3, np.float32)
    shared = tg.from_dlpack(array, copy=False)
    copies = [tg.from_dlpack(shared, copy=True), tg.tensor(shared), shared.clone()]
    array[0] = 9
    assert [it.tolist()[0] for it in [shared, *copies]] == [9, 0, 0, 0]


def test_an_ort_value_writes_to_a_capsule_unless_that_is_read_only():
    array, ones = np.zeros(3, np.float32), np.ones(3, np.float32)
    tg.OrtValue.from_dlpack(array.__dlpack__()).update_inplace(ones)
    assert array.tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="read-only"):
        tg.OrtValue.from_dlpack(tg.zeros([3]).__dlpack__(max_version=(1, 0), copy=False)).update_inplace(ones)
