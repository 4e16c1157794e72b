"""`IOBinding` and `OrtValue`."""

import ctypes

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import identity, parse

import tegula

both = pytest.mark.parametrize("ort", [tegula, onnxruntime], ids=["tegula", "onnxruntime"])

STEP = parse("g (float[n] x) => (float[n] twice, float[n] negated) { twice = Add(x, x)  negated = Neg(x) }")


def floats(*values):
    return np.array(values, np.float32)


@both
def test_a_value_shares_its_arrays_memory(ort):
    array = np.zeros((2, 3), np.int32)
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(np.ones((2, 3), np.int32))
    facts = value.shape(), value.data_type(), value.element_type(), value.tensor_size_in_bytes(), value.device_name()
    assert facts == ([2, 3], "tensor(int32)", onnx.TensorProto.INT32, 24, "cpu")
    addresses = [value.data_ptr(), value.numpy().ctypes.data, ort.OrtValue.from_dlpack(array).data_ptr()]
    assert (array.sum(), addresses) == (6, [array.ctypes.data] * 3)
    assert np.from_dlpack(value).tolist() == ort.OrtValue.ortvalue_from_numpy(array.T).numpy().T.tolist()
    with pytest.raises(RuntimeError):
        value.update_inplace(array[:1])


@both
def test_values_are_inputs_and_outputs(ort):
    session, x = ort.InferenceSession(STEP), ort.OrtValue.ortvalue_from_numpy(floats(1, 2))
    (negated,) = session.run_with_ort_values(["negated"], {"x": x})
    assert session.run(["twice"], {"x": negated})[0].tolist() == [-2, -4]
    lister = ort.InferenceSession(parse("g (float[n] x) => (seq(float[n]) y) { y = SequenceConstruct(x, x) }"))
    (pair,) = lister.run_with_ort_values(None, {"x": x})
    assert (pair.data_type(), pair.is_tensor_sequence(), pair.is_tensor()) == ("seq(tensor(float))", True, False)
    assert len(ort.InferenceSession(identity("seq(float[n])")).run(None, {"x": pair})[0]) == 2


def test_bits_stand_for_a_type_that_numpy_lacks():
    halves = np.array([1.5, -2], ml_dtypes.bfloat16)
    value = tegula.OrtValue.ortvalue_from_numpy_with_onnx_type(halves.view(np.uint16), onnx.TensorProto.BFLOAT16)
    (y,) = tegula.InferenceSession(identity("bfloat16[n]")).run_with_ort_values(None, {"x": value})
    assert (y.data_type(), tegula.from_dlpack(y).tolist()) == ("tensor(bfloat16)", [1.5, -2])


@both
def test_each_run_reads_and_writes_the_bound_memory(ort):
    session, x, twice, negated = ort.InferenceSession(STEP), floats(1, 2), floats(0, 0), floats(0, 0)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_output("negated", ort.OrtValue.ortvalue_from_numpy(negated))
    binding.bind_output("twice", "cpu", 0, onnx.TensorProto.FLOAT, [2], twice.ctypes.data)
    session.run_with_iobinding(binding)
    first = binding.copy_outputs_to_cpu()
    x += 1
    session.run_with_iobinding(binding)
    assert [it.tolist() for it in [*first, negated, twice]] == [[-1, -2], [2, 4], [-2, -3], [4, 6]]
    assert [it.data_ptr() for it in binding.get_outputs()] == [negated.ctypes.data, twice.ctypes.data]


@both
def test_an_output_that_is_held_follows_the_runs_until_it_is_bound_anew(ort):
    session = ort.InferenceSession(STEP)
    binding = session.io_binding()

    def run(x):
        binding.bind_cpu_input("x", floats(x))
        session.run_with_iobinding(binding)

    binding.bind_output("twice")
    run(1)
    (held,) = binding.get_outputs()
    run(2)
    binding.bind_output("twice")
    run(3)
    assert (held.numpy().tolist(), binding.copy_outputs_to_cpu()[0].tolist()) == ([4], [6])


def test_a_state_may_be_both_an_input_and_an_output():
    session, negated = tegula.InferenceSession(STEP), floats(0)
    binding, state = session.io_binding(), tegula.OrtValue.ortvalue_from_numpy(floats(1))
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("twice", state)
    binding.bind_output("negated", "cpu", 0, np.float32, [1], negated.ctypes.data)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert (state.numpy().tolist(), negated.tolist()) == ([8], [-4])


@pytest.mark.parametrize("buffer", [np.zeros(3, np.float32), np.zeros(2, np.int32), np.zeros((1, 2), np.float32)])
def test_nothing_is_written_unless_every_output_fits(buffer):
    session, twice = tegula.InferenceSession(STEP), floats(0, 0)
    binding = session.io_binding()
    binding.bind_cpu_input("x", floats(1, 2))
    binding.bind_ortvalue_output("twice", tegula.OrtValue.ortvalue_from_numpy(twice))
    binding.bind_output("negated", "cpu", 0, buffer.dtype, buffer.shape, buffer.ctypes.data)
    with pytest.raises(ValueError, match='"negated"'):
        session.run_with_iobinding(binding)
    assert not twice.any() and not buffer.any()


@both
@pytest.mark.parametrize(
    "mistake",
    [
        lambda binding: None,
        lambda binding: binding.bind_output("absent"),
        lambda binding: binding.bind_cpu_input("absent", floats(1)),
        lambda binding: binding.bind_output("twice", "cpu", 0, np.float32, [1], 0),
    ],
)
def test_mistakes_in_binding_are_errors(ort, mistake):
    session = ort.InferenceSession(STEP)
    binding = session.io_binding()
    binding.bind_cpu_input("x", floats(1))
    with pytest.raises(RuntimeError):
        mistake(binding)
        session.run_with_iobinding(binding)


def test_cudas_addresses_go_through_its_driver_within_a_context(monkeypatch):
    class Driver:
        """Has the host's memory for the device's."""

        contexts = 0

        def cuCtxPushCurrent_v2(self, context):
            self.contexts += 1

        def cuCtxPopCurrent_v2(self, context):
            self.contexts -= 1

        def cuMemcpy(self, target, source, count):
            assert self.contexts == 1
            ctypes.memmove(target.value, source.value, count.value)

        def __getattr__(self, name):
            return lambda *arguments: 0

    driver = Driver()
    monkeypatch.setattr(tegula._buffers, "_driver", lambda: driver)
    session, x, twice = tegula.InferenceSession(STEP), floats(0, 0), floats(0, 0)
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, [2], x.ctypes.data)
    binding.bind_output("twice", "cuda", 0, np.float32, [2], twice.ctypes.data)
    x[:] = 1, 2
    session.run_with_iobinding(binding)
    assert (twice.tolist(), driver.contexts) == ([2, 4], 0)
