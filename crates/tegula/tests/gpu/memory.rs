//! Pinned memory, the pool, and tensors past a binding's limit.

use tegula::{Counters, DType, Device, RunOptions, Status, Tensor, TensorSpec, ops, shape, trace};

use crate::{counted, on_each_gpu, values, vector};

const MIB: usize = 1 << 20;

#[test]
fn pinned_memory_skips_staging_on_cuda_and_never_races() {
    on_each_gpu(|gpu| {
        let pinned = DType::I32.on(Device::Cpu).pinned_for(gpu);
        let round_trip = || {
            let mut host = ops::arange(0, 5000, 1, pinned)?;
            assert_eq!((host.device(), host.pinned_for()?), (Device::Cpu, Some(gpu)));
            let doubled = (host.to(gpu)? * 2)?;
            ops::fill_(&mut host, -1)?;
            assert_eq!(host.i(7)?.item::<i32>()?, -1);
            ops::fill_(&mut host, &doubled)?;
            assert_eq!((host.device(), host.pinned_for()?), (Device::Cpu, Some(gpu)));
            host.to_vec::<i32>()
        };
        let ([staged], back) = counted(|counters| [counters.staged_copies], round_trip)?;
        assert_eq!(back, Vec::from_iter((0..10_000).step_by(2)));
        assert_eq!(staged == 0, matches!(gpu, Device::Cuda(_)));
        assert_eq!(vector(&[1], gpu)?.to(Device::Cpu)?.pinned_for()?, None);
        Ok(())
    });
}

#[test]
fn pinning_survives_tracing() {
    on_each_gpu(|gpu| {
        let spec = [TensorSpec::new("x", DType::F32, shape!["n"])];
        let pinned = DType::F32.on(Device::Cpu).pinned_for(gpu);
        let function =
            |x: &[Tensor]| Ok(vec![ops::full(x[0].shape(), (&x[0] + 1)?, pinned)?, ops::full([2], 3, pinned)?]);
        for device in [Device::Cpu, gpu] {
            let outputs = trace(&spec, function)?.compile(device)?.run(&[vector(&[1.0_f32, 2.0], gpu)?])?;
            for (output, expected) in outputs.iter().zip([[2.0, 3.0], [3.0, 3.0]]) {
                assert_eq!((output.pinned_for()?, values(output)?), (Some(gpu), expected.into()), "on {device}");
            }
        }
        Ok(())
    });
}

#[test]
fn full_is_one_kernel_empty_is_none_and_only_a_shared_target_is_copied() {
    on_each_gpu(|gpu| {
        let work = |f: &mut dyn FnMut() -> tegula::Result<()>| {
            let pick = |counters: Counters| [counters.kernel_launches, counters.copies_on_write];
            counted(pick, || f().and_then(|()| tegula::synchronize(gpu))).map(|(counts, ())| counts)
        };
        assert_eq!(work(&mut || ops::full([300, 300], 1, DType::F32.on(gpu)).map(drop))?, [1, 0]);
        assert_eq!(work(&mut || ops::empty([300, 300], DType::F32.on(gpu))?.transpose(0, 1).map(drop))?, [0, 0]);

        let (mut x, one) = (ops::zeros([4], DType::F32.on(gpu))?, vector(&[1.0_f32], gpu)?);
        let reader = (&x + 5)?;
        assert_eq!(work(&mut || ops::slice_assign_(&mut x, [0], &one))?[1], 0);
        let clone = x.clone();
        assert_eq!(work(&mut || ops::slice_assign_(&mut x, [1], &one))?, [2, 1]);
        assert_eq!(
            [values(&reader)?, values(&clone)?, values(&x)?],
            [[5.0; 4], [1.0, 0.0, 0.0, 0.0], [1.0, 1.0, 0.0, 0.0]]
        );

        let append = |t: &[Tensor]| {
            let mut cache = t[0].clone();
            ops::slice_assign_(&mut cache, [2], &one).map(|()| vec![cache])
        };
        let model = trace(&[TensorSpec::new("cache", DType::F32, shape!["n"])], append)?.compile(gpu)?;
        let mut cache = vec![x];
        let mut run =
            || model.run_with(std::mem::take(&mut cache), &RunOptions::default()).map(|outputs| cache = outputs);
        assert_eq!([work(&mut run)?, work(&mut run)?], [[1, 0]; 2]);
        assert_eq!(values(&cache[0])?, [1.0, 1.0, 1.0, 0.0]);
        Ok(())
    });
}

#[test]
fn the_pool_keeps_under_its_cap_and_trims() {
    on_each_gpu(|gpu| {
        tegula::trim(gpu)?;
        let before = Counters::read();
        tegula::set_memory_limit(gpu, Some(before.gpu_bytes_in_use as usize + 10 * MIB))?;
        let [kept, refused] = [8, 4].map(|mebibytes| ops::empty([mebibytes * MIB], DType::U8.on(gpu)));
        let outcome = tegula::synchronize(gpu);
        tegula::set_memory_limit(gpu, None)?;
        assert_eq!(outcome.unwrap_err().status(), Status::OutOfMemory);
        assert!(Counters::read().gpu_bytes_in_use >= before.gpu_bytes_in_use + 8 * MIB as u64);
        drop((kept, refused));
        tegula::trim(gpu)?;
        let after = Counters::read();
        assert!(after.gpu_bytes_in_use <= before.gpu_bytes_in_use && after.gpu_bytes_cached <= before.gpu_bytes_cached);
        Ok(())
    });
}

/// GPT-2's embedding table takes 147 MiB, and Vulkan may bind 128 at a time.
#[test]
fn a_tensor_may_be_larger_than_a_binding() {
    on_each_gpu(|gpu| {
        let mut table = ops::full([40_000_000], 3, DType::F32.on(gpu))?.reshape([50_000, 800])?;
        let rows = vector(&[0, 41_943, -1], gpu)?;
        ops::index_put_(&mut table, &[&rows], vector(&[1.0_f32, 2.0, 4.0], gpu)?.unsqueeze(1)?, None)?;
        let picked = ops::embedding(&vector(&[0, 1, 41_943, 49_998, 49_999], gpu)?, &table)?;
        assert_eq!(values(&picked.sum(1, false)?)?, [800.0, 2400.0, 1600.0, 2400.0, 3200.0]);
        assert_eq!(values(&table.i((-3.., -1))?)?, [3.0, 3.0, 4.0]);
        Ok(())
    });
}
