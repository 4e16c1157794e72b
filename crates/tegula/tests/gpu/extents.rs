//! The four kinds of tensor extent, none of which makes the caller wait.

use tegula::{Counters, DType, Device, Result, Tensor, TensorSpec, ops, shape, trace};

use crate::{counted, on_each_gpu, values, vector};

#[path = "../../examples/bounded_extent.rs"]
#[allow(dead_code)]
mod example;

/// The read-backs that it takes to compute a tensor, which must not make the caller wait, and its values.
fn read_backs(f: impl FnOnce() -> Result<Tensor>) -> Result<(u64, Vec<f64>)> {
    let ([read_backs], values) = counted(
        |counters| [counters.read_backs],
        || {
            let ([waits], x) = counted(|counters| [counters.host_waits], f)?;
            assert_eq!(waits, 0);
            values(&x)
        },
    )?;
    Ok((read_backs, values))
}

fn twos(extent: &Tensor, gpu: Device) -> Result<Tensor> {
    ops::full(shape![extent], 2, DType::I64.on(gpu))
}

#[test]
fn the_example_reads_nothing_back() {
    on_each_gpu(|gpu| {
        assert_eq!(read_backs(|| example::weigh_positives(&vector(&[1.0_f32, -2.0, 3.0], gpu)?))?, (0, vec![5.0]));
        Ok(())
    });
}

#[test]
fn a_traced_extent_is_a_symbol_and_a_new_size_compiles_nothing() {
    on_each_gpu(|gpu| {
        let specs = [TensorSpec::new("x", DType::F32, shape!["rows", 3]), TensorSpec::new("n", DType::I64, shape![])];
        let function = |t: &[Tensor]| {
            let filled = ops::full(shape![(&t[1] + 1)?, ops::size(&t[0], 0)?], 0.5, DType::F32)?;
            let product = filled.matmul(&t[0].softmax(1)?)?;
            Ok(vec![product.sum(.., false)?, ops::cumsum(&product.flatten(0, 1)?, 0)?])
        };
        let model = trace(&specs, function)?.compile(gpu)?;
        for (round, (rows, n)) in [(2, 3_i64), (1, 0), (70, 9), (1, 1500)].into_iter().enumerate() {
            let inputs = [ops::zeros([rows, 3], DType::F32)?, Tensor::scalar(n)];
            let run = || read_backs(|| Ok(model.run(&inputs)?.remove(0)));
            let ([compilations], (read_backs, total)) = counted(|counters| [counters.compilations], run)?;
            assert!((total[0] - 0.5 * f64::from(rows) * (n + 1) as f64).abs() < 1e-3);
            assert!(read_backs == 0 && (round == 0 || compilations == 0));
        }
        Ok(())
    });
}

#[test]
fn an_extent_from_shapes_asks_no_device() {
    on_each_gpu(|gpu| {
        let x = ops::ones([3], DType::F32.on(gpu))?;
        let sizes = || twos(&ops::mul(ops::size(&x, 0)?, 2)?, gpu)?.sizes();
        assert_eq!(counted(|counters| [counters.host_waits, counters.read_backs], sizes)?, ([0, 0], vec![6]));
        Ok(())
    });
}

#[test]
fn a_bounded_extent_stays_on_the_device() {
    on_each_gpu(|gpu| {
        for (numbers, count) in [([4, 0, -7, 0, 9], 3.0), ([0; 5], 0.0)] {
            let x = vector(&numbers, gpu)?;
            let counted = || twos(&ops::ne(&x, 0)?.sum(0, false)?, gpu)?.sum(0, false);
            assert_eq!(read_backs(counted)?, (0, vec![2.0 * count]));
            let clamped = || ops::prod(&twos(&ops::clamp(&x.i(0)?, 0, 3)?, gpu)?, 0, false);
            assert_eq!(read_backs(clamped)?, (0, vec![2_f64.powf(count)]));
        }
        let x = vector(&[4.0_f32, 0.0, -7.0, 0.0, 9.0], gpu)?;
        let kept = || ops::masked_select(&x, &ops::ne(&x, 0)?);
        assert_eq!(read_backs(|| (kept()?.abs()? + 1)?.mean(0, false))?.0, 0);
        assert_eq!(read_backs(|| ops::amax(&(-kept()?)?.relu()?, 0, false))?, (0, vec![7.0]));
        assert_eq!(read_backs(|| kept()?.mean(0, false))?, (0, vec![2.0]));
        // Reading the elements needs their number, and so does an op that mixes positions.
        assert_eq!(read_backs(|| ops::cumsum(&kept()?, 0))?, (1, vec![4.0, -3.0, 6.0]));
        assert_eq!(read_backs(|| ops::cat(&[&kept()?, &x.i(..1)?], 0))?, (1, vec![4.0, -7.0, 9.0, 4.0]));
        assert_eq!((kept()? + &x)?.to_vec::<f32>().unwrap_err().code_name(), "SHAPE_MISMATCH");
        Ok(())
    });
}

#[test]
fn an_unbounded_extent_costs_one_read_back() {
    on_each_gpu(|gpu| {
        let filled = |numbers: &[i64]| twos(&vector(numbers, gpu)?.sum(0, false)?, gpu);
        assert_eq!(read_backs(|| filled(&[1, 3])?.sum(0, false))?, (1, vec![8.0]));
        assert_eq!(filled(&[1, -3])?.to_vec::<i64>().unwrap_err().code_name(), "NEGATIVE_EXTENT");
        assert_eq!(tegula::synchronize(gpu).unwrap_err().code_name(), "NEGATIVE_EXTENT");

        let before = Counters::read().read_backs;
        let spec = [TensorSpec::new("x", DType::F32, shape!["n"])];
        let model = trace(&spec, |x| Ok(vec![ops::nonzero(&x[0])?]))?.compile(gpu)?;
        assert_eq!(Counters::read().read_backs, before);
        assert_eq!(
            read_backs(|| Ok(model.run(&[vector(&[0.0_f32, 1.0, 2.0], gpu)?])?.remove(0)))?,
            (1, vec![1.0, 2.0])
        );
        Ok(())
    });
}
