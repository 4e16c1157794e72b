//! Creation, fills, casts, errors and streams. What reads the process's counters is in the `counters` test.

use tegula::{DType, Device, ScalarOrTensor, Status, Stream, Target, Tensor, TensorSpec, bf16, f16, ops, shape, trace};

use crate::support::{code, device, read, tensor, values, vector};

#[path = "../../examples/tensors.rs"]
mod example;

#[test]
fn the_example_runs() {
    example::main().unwrap();
}

#[test]
fn an_absent_device_is_an_error_that_says_what_is_missing() {
    let error = ops::empty([1], DType::F32.on(Device::Cuda(99))).unwrap_err();
    assert_eq!(error.status(), Status::Unavailable);
    assert!(error.to_string().starts_with("empty: the device cuda:99 is unavailable: "), "{error}");
    assert_eq!(code(Stream::new(Device::Vulkan(99))), "UNAVAILABLE");
    assert_eq!(code(tegula::set_default_device(Device::Vulkan(99))), "UNAVAILABLE");
    assert_eq!(code(vector(&[1]).to(Device::Cuda(99))), "UNAVAILABLE");
    assert_eq!(ops::empty([1], DType::F32).unwrap().device(), device());
}

#[test]
fn pinning_needs_the_cpu_and_a_cpu_peer_gives_ordinary_memory() {
    let on_gpu = DType::F32.on(Device::Cuda(0)).pinned_for(Device::Vulkan(0));
    assert_eq!(code(ops::empty([1], on_gpu)), "PINNED_REQUIRES_CPU");
    assert_eq!(code(ops::full([1], 0, DType::F32.on(Device::Cpu).pinned_for(Device::Cuda(99)))), "UNAVAILABLE");
    let stream = Stream::new(Device::Cpu).unwrap();
    let pinned = |len: &Tensor| Ok(vec![ops::full(shape![len], 7, DType::I8.pinned_for(&stream).on(Device::Cpu))?]);
    assert_eq!(values(&pinned(&Tensor::scalar(2)).unwrap()[0]), [7.0; 2]);
    let graph = trace(&[TensorSpec::new("n", DType::I32, shape![])], |inputs| pinned(&inputs[0])).unwrap();
    assert_eq!(values(&graph.compile(device()).unwrap().run(&[Tensor::scalar(3)]).unwrap()[0]), [7.0; 3]);
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only debug builds poison memory")]
fn the_tests_run_with_empty_poisoned() {
    for len in [3, 500, 50_000] {
        assert!(
            ops::empty([len], DType::F32.on(Device::Cpu))
                .unwrap()
                .to_vec::<f32>()
                .unwrap()
                .iter()
                .all(|value| value.is_nan())
        );
    }
    let bools = ops::empty([5], DType::Bool.on(Device::Cpu)).unwrap().to(device()).unwrap();
    assert_eq!(bools.to_vec::<bool>().unwrap(), [true; 5]);
    assert_eq!(ops::eq(&bools, true).unwrap().sum(.., false).unwrap().item::<i64>().unwrap(), 5);
}

#[test]
fn every_integer_arrives_exactly() {
    let spec = [TensorSpec::new("x", DType::F32, shape!["n"])];
    let fills = |x: &Tensor| {
        let mut filled = ops::empty(x.shape(), DType::U64)?;
        ops::fill_(&mut filled, u64::MAX - 1)?;
        Ok(vec![ops::full(x.shape(), i64::MIN + 1, DType::I64)?, filled])
    };
    let x = vector(&[0.0_f32; 2]);
    let model = trace(&spec, |inputs| fills(&inputs[0])).unwrap().compile(device()).unwrap();
    for outputs in [fills(&x).unwrap(), model.run(&[x]).unwrap()] {
        assert_eq!(outputs[0].to_vec::<i64>().unwrap(), [i64::MIN + 1; 2]);
        assert_eq!(outputs[1].to_vec::<u64>().unwrap(), [u64::MAX - 1; 2]);
    }
}

#[test]
fn a_fill_is_cast_as_a_tensor_is() {
    let cases: [(f64, DType, f64); 10] = [
        (-1.9, DType::I32, -1.0),
        (300.0, DType::U8, 255.0),
        (-5.0, DType::U16, 0.0),
        (f64::NAN, DType::I64, 0.0),
        (f64::NAN, DType::Bool, 1.0),
        (0.25, DType::Bool, 1.0),
        (-0.0, DType::Bool, 0.0),
        (-1e9, DType::F16, f64::NEG_INFINITY),
        (1e300, DType::BF16, f64::INFINITY),
        (1e300, DType::F32, f64::INFINITY),
    ];
    for (value, dtype, expected) in cases {
        for fill in [ScalarOrTensor::from(value), Tensor::scalar(value).into()] {
            assert_eq!(values(&ops::full([2], fill, dtype).unwrap()), [expected; 2], "{value} as {dtype}");
        }
    }
    assert_eq!(ops::full([1], 300, DType::U8).unwrap().to_vec::<u8>().unwrap(), [44]);
    assert_eq!(ops::full([1], -1, DType::U64).unwrap().to_vec::<u64>().unwrap(), [u64::MAX]);
    assert_eq!(ops::full([1], true, DType::F16).unwrap().to_vec::<f16>().unwrap(), [f16::ONE]);
    assert_eq!(Tensor::full([1], 2.5, DType::BF16).unwrap().to_vec::<bf16>().unwrap(), [bf16::from_f32(2.5)]);
}

#[test]
fn a_tensor_fill_is_read_on_each_run() {
    let specs = [TensorSpec::new("fill", DType::I32, shape!["n"])];
    let graph = trace(&specs, |inputs| Ok(vec![ops::full([2, 2], &inputs[0], DType::F32)?])).unwrap();
    let model = graph.compile(device()).unwrap();
    assert_eq!(values(&model.run(&[vector(&[1, 2])]).unwrap()[0]), [1.0, 2.0, 1.0, 2.0]);
    assert_eq!(values(&model.run(&[vector(&[5])]).unwrap()[0]), [5.0; 4]);
    assert_eq!(
        code(model.run(&[vector(&[1, 2, 3])]).and_then(|outputs| outputs[0].to(Device::Cpu))),
        "FILL_NOT_BROADCASTABLE"
    );
}

#[test]
fn a_write_never_shows_through_a_clone_a_view_or_queued_work() {
    let stream = Stream::new(device()).unwrap();
    for mut x in [vector(&[1, 2, 3]), vector(&[1, 2, 3]).to(&stream).unwrap()] {
        let (clone, view) = (x.clone(), x.i(1..).unwrap());
        let queued = ops::full([3], &x, DType::I32.on(&stream)).unwrap();
        ops::slice_assign_(&mut x, [1], &vector(&[8])).unwrap();
        assert_eq!(values(&x), [1.0, 8.0, 3.0]);
        ops::fill_(&mut x, 0).unwrap();
        assert_eq!(
            [&x, &clone, &view, &queued].map(values),
            [&[0.0; 3][..], &[1.0, 2.0, 3.0], &[2.0, 3.0], &[1.0, 2.0, 3.0]]
        );
    }
    let mut repeated = vector(&[1]).broadcast_to([3]).unwrap();
    ops::slice_assign_(&mut repeated, [-1], &vector(&[2])).unwrap();
    assert_eq!(values(&repeated), [1.0, 1.0, 2.0]);
}

#[test]
fn a_write_that_fails_changes_nothing() {
    let [mut x, indices] = [&[1, 2, 3][..], &[0, 3]].map(|values| vector(values).to(Device::Cpu).unwrap());
    assert_eq!(code(ops::scatter_(&mut x, 0, &indices, 9, None)), "INDEX_OUT_OF_RANGE");
    let mut x = x.to(device()).unwrap();
    assert_eq!(code(ops::fill_(&mut x, vector(&[1, 2]))), "FILL_NOT_BROADCASTABLE");
    assert_eq!(values(&x), [1.0, 2.0, 3.0]);
}

#[test]
fn each_mistake_has_its_code_and_names_the_op_and_the_values() {
    let (float, row, negative) = (Tensor::scalar(2.0), vector(&[2, 3]), Tensor::scalar(-4_i8));
    let mut target = vector(&[1.0]);
    let cases = [
        (ops::full([2, -1], 0, DType::F32), "NEGATIVE_EXTENT", "full", "-1"),
        (ops::empty(shape![0, &negative], DType::F32), "NEGATIVE_EXTENT", "empty", "-4"),
        (ops::empty(shape![2.5], DType::F32), "EXTENT_NOT_SCALAR_INTEGER", "empty", "2.5"),
        (ops::empty(shape![1, true], DType::F32), "EXTENT_NOT_SCALAR_INTEGER", "empty", "true"),
        (ops::empty(shape![None::<i64>], DType::F32), "EXTENT_NOT_SCALAR_INTEGER", "empty", "absent"),
        (ops::empty(shape![ScalarOrTensor::Absent], DType::F32), "EXTENT_NOT_SCALAR_INTEGER", "empty", "absent"),
        (ops::empty(shape![&float], DType::F32), "EXTENT_NOT_SCALAR_INTEGER", "empty", "f64[]"),
        (ops::empty(shape![&row], DType::F32), "EXTENT_NOT_SCALAR_INTEGER", "empty", "i32[2]"),
        (ops::full([2], ScalarOrTensor::Absent, DType::F32), "FILL_VALUE_ABSENT", "full", "[2]"),
        (ops::fill_(&mut target, ScalarOrTensor::Absent).map(|()| target), "FILL_VALUE_ABSENT", "fill_", "[1]"),
        (ops::full([3], &row, DType::F32), "FILL_NOT_BROADCASTABLE", "full", "[3]"),
        (ops::empty([1_i64 << 40, 1 << 40], DType::U8), "SIZE_OVERFLOW", "empty", "1099511627776"),
        (ops::full([i64::MAX], 0, DType::F32), "SIZE_OVERFLOW", "full", "9223372036854775807"),
        (ops::empty([u64::MAX], DType::U8), "SIZE_OVERFLOW", "empty", "overflows"),
        (ops::empty(shape!["batch"], DType::F32), "INVALID_ARGUMENT", "empty", "batch"),
        (Tensor::full(["batch"], 0, DType::F32), "INVALID_ARGUMENT", "full", "batch"),
    ];
    for (result, code_name, op, value) in cases {
        let error = read(result).unwrap_err();
        assert_eq!((error.status(), error.code_name()), (Status::InvalidArgument, code_name), "{error}");
        assert!(error.to_string().contains(op) && error.to_string().contains(value), "{error}");
    }
}

#[test]
fn a_size_that_cannot_be_had_is_out_of_memory() {
    assert_eq!(read(ops::full([1_i64 << 50], 0, DType::F32)).unwrap_err().status(), Status::OutOfMemory);
    let vast = Tensor::scalar(1_u8).broadcast_to([1_i64 << 50]).unwrap();
    assert_eq!(vast.to_vec::<u8>().unwrap_err().status(), Status::OutOfMemory);
}

#[test]
fn a_late_error_surfaces_on_reading_and_on_synchronising_and_the_stream_goes_on() {
    let stream = Stream::new(device()).unwrap();
    let extent = ops::sub(ops::full(shape![], 1, DType::I64.on(&stream)).unwrap(), 3).unwrap();
    // On the CPU, which has no stream of its own, the op joins that of its extent.
    let on = if device() == Device::Cpu { Target::from(()) } else { Target::from(&stream) };
    let failed = ops::full(shape![&extent], 0, DType::F32.on(on)).unwrap();
    assert_eq!(code(ops::add(&failed, 1).unwrap().to_vec::<f32>()), "NEGATIVE_EXTENT");
    assert_eq!(code(stream.synchronize()), "NEGATIVE_EXTENT");
    assert_eq!(values(&ops::full([1], 2, DType::F32.on(&stream)).unwrap()), [2.0]);
    stream.synchronize().unwrap();
}

#[test]
fn tensors_cross_streams_and_may_be_dropped_while_work_is_queued() {
    let [first, second] = [(); 2].map(|()| Stream::new(device()).unwrap());
    let mut total = ops::zeros([5000], DType::I64.on(&first)).unwrap();
    for round in 0..50 {
        let term = ops::full([5000], round, DType::I64.on(&second)).unwrap();
        total = if round % 2 == 0 { ops::add(total, term) } else { ops::add(term, total) }.unwrap();
    }
    drop((first, second));
    assert_eq!(total.to_vec::<i64>().unwrap(), [1225; 5000]);
}

#[test]
fn an_event_orders_one_stream_after_another() {
    let [first, second] = [(); 2].map(|()| Stream::new(device()).unwrap());
    let slow = ops::ones([300, 300], DType::F64.on(&first)).unwrap();
    slow.matmul(&slow).unwrap();
    let event = first.record_event();
    second.wait_event(&event);
    second.synchronize().unwrap();
    assert!(event.is_complete());
}

#[test]
fn an_extent_that_depends_on_data_is_known_once_it_is_asked_for() {
    let stream = Stream::new(device()).unwrap();
    let found = ops::nonzero(&tensor(&[0, 1, 1, 1], &[2, 2]).to(&stream).unwrap()).unwrap();
    let ones = ops::full(shape![ops::size(&found, 0).unwrap(), 2], 1, DType::F32).unwrap().flatten(0, 1).unwrap();
    assert_eq!((ones.sizes().unwrap(), values(&ones.sum(.., false).unwrap())), (vec![6], vec![6.0]));
}
