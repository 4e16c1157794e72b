//! The promises that the counters and the pool show. They are process-wide, so these tests take turns.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tegula::{
    CompileOptions, Counters, DType, Device, RunOptions, Status, Stream, Tensor, TensorSpec, ops, shape, trace,
};

const MIB: usize = 1 << 20;

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Host waits, read-backs, kernel launches, compilations and copies on write.
fn counted<R>(f: impl FnOnce() -> R) -> ([u64; 5], R) {
    let read = || {
        let now = Counters::read();
        assert_eq!(now.staged_copies, 0);
        [now.host_waits, now.read_backs, now.kernel_launches, now.compilations, now.copies_on_write]
    };
    let (before, result, after) = (read(), f(), read());
    (std::array::from_fn(|index| after[index] - before[index]), result)
}

#[test]
fn full_is_one_kernel_a_view_is_none_and_the_default_stream_never_waits() {
    let _turn = turn();
    let (counts, x) = counted(|| ops::full([300, 300], 1, DType::F32).unwrap());
    assert_eq!(counts, [0, 0, 1, 0, 0]);
    assert_eq!(counted(|| ops::full([2, 300, 300], &x, DType::F32).unwrap()).0, [0, 0, 1, 0, 0]);
    assert_eq!(counted(|| x.transpose(0, 1).unwrap().i((1.., 4)).unwrap()).0, [0; 5]);
    assert_eq!(counted(|| x.to_vec::<f32>().unwrap()).0, [0; 5]);
}

#[test]
fn an_extent_from_shapes_asks_no_stream() {
    let _turn = turn();
    let stream = Stream::new(Device::Cpu).unwrap();
    let x = ops::ones([3], DType::F32.on(&stream)).unwrap();
    let ([waits, read_backs, ..], sizes) = counted(|| {
        let twice = ops::mul(ops::size(&x, 0).unwrap(), 2).unwrap();
        ops::full(shape![&twice], 0, DType::F32.on(&stream)).unwrap().sizes().unwrap()
    });
    assert_eq!((waits, read_backs, sizes), (0, 0, vec![6]));
    stream.synchronize().unwrap();
}

#[test]
fn a_computed_extent_costs_one_read_back_and_only_reading_waits() {
    let _turn = turn();
    let stream = Stream::new(Device::Cpu).unwrap();
    let ([waits, read_backs, ..], ()) = counted(|| {
        let ([waits, ..], total) = counted(|| {
            let extent = ops::ones([4], DType::I64.on(&stream)).unwrap().sum(.., false).unwrap();
            let filled = ops::full(shape![&extent], 2, DType::I64.on(&stream)).unwrap();
            assert_eq!((filled.rank(), filled.dtype()), (1, DType::I64));
            filled.sum(.., false).unwrap()
        });
        assert_eq!((waits, total.item::<i64>().unwrap()), (0, 8));
    });
    assert_eq!((waits, read_backs), (1, 1));
}

#[test]
fn a_traced_extent_is_never_read_and_a_new_size_compiles_nothing() {
    let _turn = turn();
    let specs = [TensorSpec::new("n", DType::I64, shape![])];
    let (counts, graph) = counted(|| trace(&specs, |n| Ok(vec![ops::full(shape![&n[0]], 1, DType::U8)?])).unwrap());
    assert_eq!(counts, [0; 5]);
    let (counts, model) = counted(|| graph.compile(Device::Cpu).unwrap());
    assert_eq!(counts, [0, 0, 0, 1, 0]);
    for n in [5_i64, 0, 77] {
        let (counts, outputs) = counted(|| model.run(&[Tensor::scalar(n)]).unwrap());
        assert_eq!((counts, outputs[0].sizes().unwrap()), ([0, 0, 1, 0, 0], vec![n as usize]));
    }
}

#[test]
fn a_write_copies_only_what_is_shared() {
    let _turn = turn();
    let (one, stream) = (Tensor::from_slice(&[1.0_f32], [1]).unwrap(), Stream::new(Device::Cpu).unwrap());
    let copies = |x: &mut Tensor| counted(|| (ops::slice_assign_(x, [0], &one).unwrap(), stream.synchronize())).0[4];
    for mut x in [ops::zeros([64], DType::F32).unwrap(), ops::zeros([64], DType::F32.on(&stream)).unwrap()] {
        let _queued_reader = ops::add(&x, 1).unwrap();
        assert_eq!(copies(&mut x), 0);
        let _clone = x.clone();
        assert_eq!((copies(&mut x), copies(&mut x)), (1, 0));
    }
}

#[test]
fn a_run_updates_an_input_that_it_is_given_to_keep() {
    let _turn = turn();
    let specs =
        [TensorSpec::new("cache", DType::F32, shape!["capacity", 2]), TensorSpec::new("len", DType::I64, shape![])];
    let append = |inputs: &[Tensor]| {
        let (mut cache, len) = (inputs[0].clone(), inputs[1].to_dims()?.remove(0));
        ops::slice_assign_(&mut cache, shape![&len, 0], &ops::ones([1, 2], DType::F32)?)?;
        Ok(vec![ops::narrow(&cache, 0, 0, len + 1)?.sum(.., false)?, cache])
    };
    let model = trace(&specs, append).unwrap().compile(Device::Cpu).unwrap();
    let mut cache = ops::empty([100, 2], DType::F32).unwrap();
    for len in 0..3_i64 {
        let run = || model.run_with(vec![cache, Tensor::scalar(len)], &RunOptions::default()).unwrap();
        let ([.., copies], mut outputs) = counted(run);
        assert_eq!((copies, outputs[0].item::<i64>().unwrap()), (0, 2 * len + 2));
        cache = outputs.remove(1);
    }
}

#[test]
fn the_pool_reuses_memory_keeps_under_its_cap_and_trims() {
    let _turn = turn();
    let held = || {
        let counters = Counters::read();
        (counters.pool_bytes_in_use as usize / MIB, counters.pool_bytes_cached as usize / MIB)
    };
    tegula::trim(Device::Cpu).unwrap();
    for mebibytes in [16, 8, 12, 16] {
        let _x = ops::empty([mebibytes * MIB], DType::U8).unwrap();
        assert_eq!(held(), (mebibytes, 16 - mebibytes));
    }
    tegula::set_memory_limit(Device::Cpu, Some(10 * MIB)).unwrap();
    assert_eq!(held(), (0, 10));
    let x = ops::empty([8 * MIB], DType::U8).unwrap();
    let refused = ops::empty([4 * MIB], DType::U8);
    tegula::set_memory_limit(Device::Cpu, None).unwrap();
    assert_eq!(refused.unwrap_err().status(), Status::OutOfMemory);
    drop(x);
    tegula::trim(Device::Cpu).unwrap();
    assert_eq!(held(), (0, 0));
}

#[test]
fn a_run_frees_each_value_after_its_last_use() {
    let _turn = turn();
    let specs = [TensorSpec::new("x", DType::F32, shape!["n"])];
    let chain = |x: &[Tensor]| Ok(vec![(0..10).try_fold(x[0].clone(), |x, _| x.softmax(0))?]);
    let model = trace(&specs, chain).unwrap().compile(Device::Cpu).unwrap();
    let x = ops::zeros([MIB / 4], DType::F32).unwrap();
    tegula::set_memory_limit(Device::Cpu, Some(3 * MIB)).unwrap();
    let outcome = model.run(&[x]);
    tegula::set_memory_limit(Device::Cpu, None).unwrap();
    outcome.unwrap();
}

#[test]
fn packing_clears_pages_ahead_only_for_a_large_model() {
    let _turn = turn();
    let cached_after_compiling = |layers: usize| {
        tegula::trim(Device::Cpu).unwrap();
        let weights = Vec::from_iter((0..layers).map(|_| ops::ones([512, 512], DType::F32).unwrap()));
        let chain = |x: &[Tensor]| Ok(vec![weights.iter().try_fold(x[0].clone(), |x, weights| x.matmul(weights))?]);
        let graph = trace(&[TensorSpec::new("x", DType::F32, shape!["n", 512])], chain).unwrap();
        let _model = graph.compile(CompileOptions::new(Device::Cpu).threads(8)).unwrap();
        Counters::read().pool_bytes_cached
    };
    assert_eq!(cached_after_compiling(1), 0);
    assert!(cached_after_compiling(9) > 0);
}

#[test]
fn attention_never_holds_its_scores() {
    let _turn = turn();
    let specs = [TensorSpec::new("x", DType::F32, shape![1, 2, "len", 8])];
    let attend = |x: &[Tensor]| Ok(vec![x[0].matmul(&x[0].transpose(2, 3)?)?.softmax(-1)?.matmul(&x[0])?]);
    let model = trace(&specs, attend).unwrap().compile(Device::Cpu).unwrap();
    // The scores would take 32 MiB.
    let x = ops::ones([1, 2, 2048, 8], DType::F32).unwrap();
    tegula::set_memory_limit(Device::Cpu, Some(MIB)).unwrap();
    let outcome = model.run(&[x]);
    tegula::set_memory_limit(Device::Cpu, None).unwrap();
    outcome.unwrap();
}

/// Runs this test again in a child process, where the variables are set.
#[test]
fn the_environment_chooses_the_default_device_and_without_poison_empty_writes_nothing() {
    if std::env::var_os("TEGULA_DEVICE").is_some_and(|device| device == "cuda:3") {
        assert!(ops::empty([1], DType::U8).unwrap_err().to_string().contains("cuda:3"));
        tegula::set_default_device(Device::Cpu).unwrap();
        drop(ops::full([MIB], 7, DType::U8).unwrap());
        return assert_eq!(ops::empty([MIB], DType::U8).unwrap().to_vec::<u8>().unwrap(), vec![7; MIB]);
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output =
        child.arg("the_environment").env("TEGULA_DEVICE", "cuda:3").env("TEGULA_POISON", "0").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("1 passed"), "{report}");
}

#[test]
fn models_share_equal_packed_weights_and_no_others() {
    let _turn = turn();
    let compile = |last: f32, threads: usize| {
        let mut values = Vec::from_iter((0..MIB).map(|index| (index % 7) as f32));
        values[MIB - 1] = last;
        let weights = Tensor::from_slice(&values, [1024, 1024]).unwrap();
        let graph = trace(&[TensorSpec::new("x", DType::F32, shape![1, 1024])], |x| Ok(vec![x[0].matmul(&weights)?]));
        graph.unwrap().compile(CompileOptions::new(Device::Cpu).threads(threads)).unwrap()
    };
    let in_use = || Counters::read().pool_bytes_in_use as usize / MIB;
    let before = in_use();
    let (first, second) = (compile(0.0, 1), compile(0.0, 2));
    // Small whole numbers are kept in 16 bits, which cannot hold 4097.
    assert_eq!(in_use() - before, 2);
    let other = compile(100.0, 1);
    assert_eq!(in_use() - before, 4);
    let wide = compile(4097.0, 1);
    assert_eq!(in_use() - before, 8);
    drop(first);
    let last = |model: &tegula::Model| {
        model.run(&[ops::ones([1, 1024], DType::F32).unwrap()]).unwrap()[0].to_vec::<f32>().unwrap()[1023]
    };
    assert_eq!(last(&other) - last(&second), 100.0);
    assert_eq!(last(&wide) - last(&second), 4097.0);
    drop((second, other, wide));
    assert_eq!(in_use(), before);
}
