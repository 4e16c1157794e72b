//! Where work runs, tile kernels as ops, and how errors that only a GPU finds come back.

use tegula::tile::{self, Array};
use tegula::{DType, Device, Status, Stream, Tensor, TensorSpec, ops, shape, trace};

use crate::{counted, on_each_gpu, values, vector};

#[tegula::kernel]
fn add_roots(x: &Array<f32, 1>, weight: f32, sums: &mut Array<f32, 1>) {
    let [i] = tile::position();
    assert!(x[i] >= 0.0, "{} has no root", x[i]);
    sums[i] += weight * x[i].sqrt();
}

#[test]
fn an_op_runs_on_the_gpu_of_any_input_and_a_write_on_that_of_its_target() {
    on_each_gpu(|gpu| {
        let (mut host, there) = (vector(&[1, 2], Device::Cpu)?, vector(&[10, 20], gpu)?);
        let queued = host.to(&Stream::new(Device::Cpu)?)?;
        let copied = ops::full([2], &there, DType::I32.on(Device::Cpu))?;
        ops::slice_assign_(&mut host, [1], &there.i(..1)?)?;
        let results = [(queued + &there)?, copied, host];
        assert_eq!(results.each_ref().map(Tensor::device), [gpu, Device::Cpu, Device::Cpu]);
        assert_eq!(results.each_ref().map(|x| values(x).unwrap()), [[11.0, 22.0], [10.0, 20.0], [1.0, 10.0]]);
        assert_eq!(there.to_string(), "[10, 20] i32[2]");
        Ok(())
    });
}

#[test]
fn a_bad_index_fails_every_read_of_what_it_spoilt_and_nothing_else() {
    on_each_gpu(|gpu| {
        let stream = Stream::new(gpu)?;
        let table = vector(&[1.0_f32, 2.0], gpu)?.to(&stream)?;
        let [bad, good] = [[0, 5], [1, -2]].map(|indices| ops::embedding(&vector(&indices, gpu)?, &table));
        let spoilt = (bad?.to(gpu)?.sum(0, false)? + 1)?;
        for _ in 0..2 {
            let message = spoilt.item::<f32>().unwrap_err().to_string();
            assert_eq!(message, "index_select: the index 5 is out of range for an axis of 2");
        }
        assert_eq!(values(&good?)?, [2.0, 1.0]);
        assert_eq!(stream.synchronize().unwrap_err().code_name(), "INDEX_OUT_OF_RANGE");

        let mut indices = vector(&[1_i64, 0], gpu)?.to(&stream)?;
        for _ in 0..200 {
            indices = ops::embedding(&indices, &vector(&[1_i64, 0], gpu)?.to(&stream)?)?;
        }
        assert_eq!(values(&indices)?, [1.0, 0.0]);
        stream.synchronize()
    });
}

#[test]
fn a_tile_kernel_runs_eagerly_and_traced_and_its_fault_stays_with_its_result() {
    on_each_gpu(|gpu| {
        let twice_roots_and_one = |x: &Tensor| {
            let mut sums = ops::full_like(x, 1)?;
            add_roots(x, 2.0, &mut sums).launch([x.dim(0)?]).map(|()| sums)
        };
        let spec = [TensorSpec::new("x", DType::F32, shape!["n"])];
        let model = trace(&spec, |x| Ok(vec![twice_roots_and_one(&x[0])?]))?.compile(gpu)?;
        let x = vector(&[4.0_f32, -1.0, 9.0], gpu)?;
        let (failed, even) = (twice_roots_and_one(&x)?, ops::slice(&x, 0, 0, 3, 2)?);
        for result in [twice_roots_and_one(&even)?, model.run(&[even])?.remove(0)] {
            assert_eq!((result.device(), values(&result)?), (gpu, vec![5.0, 7.0]));
        }
        for _ in 0..2 {
            assert!(failed.to_vec::<f32>().unwrap_err().to_string().contains("-1.0 has no root"));
        }
        Ok(())
    });
}

#[test]
#[cfg(any(feature = "cuda", feature = "wgpu"))]
fn a_kernel_shows_its_source_without_a_gpu() {
    let (x, mut sums) = (Tensor::scalar(0), Tensor::scalar(0));
    let launch = add_roots(&x, 2.0, &mut sums);
    assert!(launch.source(Device::Cuda(0), 64).unwrap().contains("sqrtf("));
    assert!(launch.source(Device::Metal, 64).unwrap().contains("@compute"));
    assert_eq!(launch.source(Device::Cpu, 64).unwrap_err().status(), Status::InvalidArgument);
}

#[test]
fn what_a_gpu_lacks_is_an_error_unless_the_cpu_may_step_in() {
    on_each_gpu(|gpu| {
        // Kernels count with `i32`, and this stride does not fit.
        let window = ops::Window::default().stride([i32::MAX as usize]);
        let pool = || values(&ops::max_pool(&vector(&[1.0_f32, 5.0, 2.0], gpu)?.reshape([1, 1, 3])?, [2], &window)?);
        let error = pool().unwrap_err();
        assert_eq!(error.status(), Status::Unsupported);
        assert!(error.to_string().starts_with(&format!("pool(f32[1, 1, 3]): {gpu} cannot run it: ")), "{error}");

        tegula::set_cpu_fallback(true);
        let outcome = counted(|counters| [counters.cpu_fallbacks], pool);
        tegula::set_cpu_fallback(false);
        assert_eq!(outcome?, ([1], vec![5.0]));
        assert!(
            tegula::cpu_fallbacks()
                .iter()
                .any(|note| note.starts_with(&format!("pool ran on the CPU instead of {gpu}")))
        );
        Ok(())
    });
}
