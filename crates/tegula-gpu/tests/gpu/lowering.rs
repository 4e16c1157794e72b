//! What only a GPU does its own way: scalar operators, tensor cores, wide accesses and tiles beyond shared memory.

use std::panic::Location;

use tegula_core::{Layout, Scalar, bf16, with_element};
use tegula_gpu::driver::{Arg, Gpu, Kernel};
use tegula_gpu::testing::gpus;
use tegula_tile::Schedule;
use tegula_tile::ir::{
    Access, Binary, ElementLayout, Field, Instruction, Op, Parameter, Program, Reg, Region, Register, Unary,
};

use crate::launch::{download, upload};
use crate::prelude::*;

fn awkward_values(dtype: DType) -> Vec<Scalar> {
    let floats = [0.0, -0.0, 1e-5, 0.3, -0.5, 0.999, 1.0, -1.0, 2.5, -3.0, -7.5, 7.7, 33.0, 65_520.0, -3e9, 1e19];
    let integers =
        [0, 1, -1, 7, -9, 33, 127, 128, 40_000, (1 << 24) + (1 << 16) + 1, i32::MIN.into(), i64::MIN, i64::MAX];
    let values: Vec<_> = match dtype.is_float() {
        true => floats.into_iter().chain([f64::INFINITY, f64::NEG_INFINITY, f64::NAN]).map(Scalar::Float).collect(),
        false => integers.map(Scalar::Int).into(),
    };
    values.into_iter().map(|value| value.cast(dtype)).collect()
}

/// Applies each operation to `a[i]` and, if it takes two, `b[i]`. Results are widened into `out[operation, i]`.
fn table(dtype: DType, operations: &[(Op, DType)]) -> Program {
    let array = |name, dtype, rank, access| Parameter { name, element: ElementLayout::scalar(dtype), rank, access };
    let (mut registers, mut instructions) = (vec![], vec![]);
    let mut emit = |op, operands: &[Reg], result: Option<DType>| {
        let results = Vec::from_iter(result.map(|_| Reg(registers.len())));
        registers.extend(result.map(Register::scalar));
        instructions.push(Instruction {
            op,
            operands: operands.into(),
            regions: vec![],
            results,
            location: Location::caller(),
        });
        Reg(registers.len() - 1)
    };
    let i = emit(Op::Position(0), &[], Some(DType::I32));
    let operands = [0, 1].map(|parameter| emit(Op::Read(Field { parameter, field: 0 }), &[i], Some(dtype)));
    for (row, (op, result)) in operations.iter().enumerate() {
        let value = emit(op.clone(), &operands[..if matches!(op, Op::Binary(_)) { 2 } else { 1 }], Some(*result));
        let (parameter, wide) = if result.is_float() { (2, DType::F64) } else { (3, DType::I64) };
        let (value, row) =
            (emit(Op::Cast, &[value], Some(wide)), emit(Op::Constant(Scalar::Int(row as i64)), &[], Some(DType::I32)));
        emit(Op::Write(Field { parameter, field: 0 }), &[value, row, i], None);
    }
    let inputs = ["a", "b"].map(|name| array(name, dtype, 1, Access::Read));
    let outputs =
        [("floats", DType::F64), ("integers", DType::I64)].map(|(name, dtype)| array(name, dtype, 2, Access::Write));
    Program {
        name: "table",
        parameters: [inputs, outputs].concat(),
        registers,
        body: Region { instructions, ..Region::default() },
    }
}

fn operations(dtype: DType) -> Vec<(Op, DType)> {
    use {Binary::*, Unary::*};
    let unary =
        [Neg, Not, Abs, Signum, Sqrt, Rsqrt, Exp, Exp2, Ln, Log2, Log10, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh];
    let unary = unary.into_iter().chain([Tanh, Erf, Sigmoid, Floor, Ceil, Trunc, Round, RoundTiesEven]);
    let binary = [Add, Sub, Mul, Div, Rem, Min, Max, Minimum, Maximum, Powf, Atan2, And, Or, Xor, Shl, Shr];
    let unary = unary.filter(|op| op.admits(dtype)).map(Op::Unary);
    let own = unary.chain(binary.into_iter().filter(|op| op.admits(dtype)).map(Op::Binary)).map(|op| (op, dtype));
    own.chain(DType::ALL.iter().map(|&to| (Op::Cast, to))).collect()
}

/// The error that an operation may have, relative to its result. Those that IEEE 754 defines exactly have none.
fn tolerance(op: &Op, dtype: DType, a: f64, exact: f64) -> f64 {
    use Unary::*;
    let (unit, rounding) = match dtype {
        DType::F64 => (f64::EPSILON, 0.0),
        DType::F16 => (f32::EPSILON.into(), f16::EPSILON.to_f64()),
        DType::BF16 => (f32::EPSILON.into(), bf16::EPSILON.to_f64()),
        _ => (f32::EPSILON.into(), 0.0),
    };
    // GPUs reduce an argument in working precision, so the error grows with it, as its own rounding's effect does.
    let units = match op {
        Op::Unary(Sin | Cos | Tan) if dtype != DType::F64 => 6.0,
        Op::Unary(Sin | Cos | Tan) => 4.0 + a.abs() * (exact.abs() + 1.0 / exact.abs()),
        Op::Unary(Exp | Exp2 | Sinh | Cosh | Sigmoid) | Op::Binary(Binary::Powf) => 4.0 + 2.0 * exact.abs().ln().abs(),
        Op::Unary(Erf) => 16.0,
        Op::Unary(Sqrt | Rsqrt | Ln | Log2 | Log10 | Asin | Acos | Atan | Tanh)
        | Op::Binary(Binary::Div | Binary::Atan2) => 4.0,
        _ => return 0.0,
    };
    units * unit + rounding
}

fn check_operators(gpu: &'static Gpu, dtype: DType) -> Vec<String> {
    let (values, operations, stream) = (awkward_values(dtype), operations(dtype), gpu.new_stream().unwrap());
    let pairs: Vec<_> = values.iter().flat_map(|&a| values.iter().map(move |&b| [a, b])).collect();
    let inputs = [0, 1].map(|side| {
        upload(&stream, Tensor::from_scalars(dtype, &[pairs.len()], pairs.iter().map(|pair| pair[side])).bytes())
    });
    let (line, grid) = (Layout::contiguous(&[pairs.len()]), Layout::contiguous(&[operations.len(), pairs.len()]));
    let outputs = [(); 2].map(|()| stream.allocate(8 * grid.numel()).unwrap());
    let args = [
        inputs.each_ref().map(|buffer| Arg::Array(buffer, &line)),
        outputs.each_ref().map(|buffer| Arg::Array(buffer, &grid)),
    ];
    stream
        .launch(&Kernel::new(table(dtype, &operations), Schedule::Elements).unwrap(), &[pairs.len()], &args.concat())
        .unwrap();
    let (floats, integers) = (download::<f64>(&stream, &outputs[0]), download::<i64>(&stream, &outputs[1]));

    let mut wrong = vec![];
    for (position, ((op, result), &[a, b])) in
        operations.iter().flat_map(|op| pairs.iter().map(move |pair| (op, pair))).enumerate()
    {
        let exact = match op {
            Op::Unary(op) => op.evaluate(dtype, a),
            Op::Binary(op) => op.evaluate(dtype, a, b),
            _ => with_element!(*result, T => a.to::<T>().to_scalar()),
        };
        let (got, wanted) = (floats[position], exact.to::<f64>());
        // WGSL reduces an `f64` angle in working precision, and may flush subnormal numbers.
        let free = matches!(op, Op::Unary(Unary::Sin | Unary::Cos | Unary::Tan))
            && dtype == DType::F64
            && (1e9..f64::INFINITY).contains(&a.to::<f64>().abs())
            || dtype != DType::F64
                && got.abs().max(wanted.abs()) < f32::MIN_POSITIVE.into()
                && !got.is_nan()
                && !wanted.is_nan();
        let close = got == wanted
            || got.is_nan() && wanted.is_nan()
            || ((got - wanted) / wanted).abs() <= tolerance(op, dtype, a.to(), wanted);
        if if result.is_float() { !close && !free } else { integers[position] != exact.to::<i64>() } {
            let got = if result.is_float() { Scalar::Float(got) } else { Scalar::Int(integers[position]) };
            let operands = if matches!(op, Op::Binary(_)) { format!("{a}, {b}") } else { a.to_string() };
            wrong.push(format!("{gpu:?}: {dtype} {op:?}({operands}) to {result} is {got}, not {exact}"));
        }
    }
    wrong.dedup();
    wrong
}

#[test]
fn scalar_operators_and_casts_mean_what_they_do_on_the_cpu() {
    let gpus = gpus().into_iter().filter(|gpu| gpu.supports(DType::F64));
    let wrong: Vec<_> =
        gpus.flat_map(|gpu| DType::ALL.iter().flat_map(move |&dtype| check_operators(gpu, dtype))).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[kernel]
fn product<T: Float, const M: usize, const N: usize>(a: &Array<T, 2>, b: &Array<T, 2>, c: &mut Array<f32, 2>) {
    let [i, j] = tile::position();
    let mut sum = tile::zeros::<f32>([M, N]);
    for step in 0..(a.shape()[1] + 31) / 32 {
        sum.add_matmul(a.load([M, 32], [i * M, step * 32]), b.load([32, N], [step * 32, j * N]));
    }
    c.store(sum - sum.max_axis(1).reshape([M, 1]).broadcast([M, N]), [i * M, j * N]);
}

#[test]
fn tensor_cores_and_wide_accesses_agree_with_the_cpu_at_any_alignment() {
    // Whole aligned tiles, ragged edges, and rows that start off alignment.
    for (m, k, n) in [(64, 64, 64), (70, 40, 72), (65, 33, 67)] {
        for block_dim in [32, 128] {
            let (schedule, c) = (Schedule::Blocks { block_dim }, &mut Tensor::blank(DType::F32, &[m, n]));
            let inputs = |dtype| (Tensor::random(dtype, &[m, k], 1), Tensor::random(dtype, &[k, n], 2));
            let (a, b) = inputs(DType::F16);
            product::<f16, 64, 64>(&a, &b, c).run(schedule, &[m.div_ceil(64), n.div_ceil(64)]).unwrap();
            let (a, b) = inputs(DType::BF16);
            product::<bf16, 16, 32>(&a, &b, c).run(schedule, &[m.div_ceil(16), n.div_ceil(32)]).unwrap();
            let (a, b) = inputs(DType::F32);
            product::<f32, 32, 32>(&a, &b, c).run(schedule, &[m.div_ceil(32), n.div_ceil(32)]).unwrap();
        }
    }
    let (a, c) = (Tensor::blank(DType::F16, &[1, 1]), &mut Tensor::blank(DType::F32, &[1, 1]));
    let source = Kernel::of(product::<f16, 64, 64>(&a, &a, c).0.kernel, Schedule::Blocks { block_dim: 128 })
        .unwrap()
        .cuda_source()
        .unwrap();
    let (_, kernel) = source.split_once("extern \"C\"").unwrap();
    assert!(kernel.contains("mma_f16(") && kernel.contains("copy_async("), "{kernel}");
    assert!(!kernel.contains("atomic_add("), "it cannot fail, and so needs no log:\n{kernel}");
}

#[kernel]
fn transposed(from: &Array<i32, 2>, to: &mut Array<i32, 2>) {
    let [i] = tile::position();
    to.store(from.load([256, 128], [0, i * 128]).transpose(), [i * 128, 0]);
}

#[test]
fn a_tile_larger_than_shared_memory_still_works() {
    transposed(&Tensor::new(&[256, 250], 0_i32..), &mut Tensor::blank(DType::I32, &[250, 256])).blocks(&[2]);
}
