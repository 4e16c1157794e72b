import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import tegula as tg


def address(array):
    return array.__array_interface__["data"][0]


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


def test_an_export_copies_only_what_others_hold():
    x = tg.zeros((100, 4))
    home = address(np.from_dlpack(x, copy=False))
    exports = [np.from_dlpack, np.asarray, tg.Tensor.numpy, np.array, lambda x: np.from_dlpack(x, copy=True)]
    assert [address(export(x)) == home for export in exports] == [True, True, True, False, False]
    view = x[1:]
    np.from_dlpack(x)[...] = 1
    assert view.sum().item() == 0
    assert address(np.from_dlpack(view, copy=False)) == home + 16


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
    class Old:
        def __init__(self, source):
            self.source = source

        def __dlpack__(self, stream=None):
            return self.source.__dlpack__()

    assert tg.from_dlpack(Old(np.arange(3))).tolist() == np.from_dlpack(Old(tg.arange(3))).tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["float32", "bfloat16", "int64", "bool"])
def test_pytorch_exchanges_without_copies(name):
    torch = pytest.importorskip("torch")
    theirs = torch.arange(600).remainder(7).to(getattr(torch, name)).reshape(20, 30).T[1:]
    shared = tg.from_dlpack(theirs, copy=False)
    assert torch.from_dlpack(shared, copy=False).data_ptr() == theirs.data_ptr()
    ours = tg.tensor(theirs)
    assert torch.equal(torch.from_dlpack(ours), theirs)
    assert torch.from_dlpack(ours).data_ptr() == torch.from_dlpack(ours, copy=False).data_ptr() != theirs.data_ptr()
