//! What only a GPU does its own way: scalar operators, tensor cores, wide accesses and tiles beyond shared memory.

use tegula_core::{Layout, Scalar, bf16, with_element};
use tegula_gpu::driver::{Arg, Gpu, Kernel};
use tegula_gpu::testing::gpus;
use tegula_tile::Schedule;
use tegula_tile::ir::{
    Access, Binary, ElementLayout, Exact, Field, Instruction, Location, Op, Parameter, Program, Reg, Region, Register,
    Unary,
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

/// Applies each operation to `a[i]` and, if it takes two, `b[i]`. Results are widened to the widest float or
/// integer, into `out[operation, i]`.
fn table(dtype: DType, operations: &[(Op, DType)], [float, integer]: [DType; 2]) -> Program {
    let array = |name: &str, dtype, rank, access| Parameter {
        name: name.into(),
        element: ElementLayout::scalar(dtype),
        rank,
        access,
    };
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
        let (parameter, wide) = if result.is_float() { (2, float) } else { (3, integer) };
        let (value, row) = (
            emit(Op::Cast, &[value], Some(wide)),
            emit(Op::Constant(Exact(Scalar::Int(row as i64))), &[], Some(DType::I32)),
        );
        emit(Op::Write(Field { parameter, field: 0 }), &[value, row, i], None);
    }
    let inputs = ["a", "b"].map(|name| array(name, dtype, 1, Access::Read));
    let outputs = [("floats", float), ("integers", integer)].map(|(name, dtype)| array(name, dtype, 2, Access::Write));
    Program {
        name: "table".into(),
        parameters: [inputs, outputs].concat(),
        registers,
        body: Region { instructions, ..Region::default() },
    }
}

fn operations(dtype: DType, types: &[DType]) -> Vec<(Op, DType)> {
    use {Binary::*, Unary::*};
    let unary =
        [Neg, Not, Abs, Signum, Sqrt, Rsqrt, Exp, Exp2, Ln, Log2, Log10, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh];
    let unary = unary.into_iter().chain([Tanh, Erf, Sigmoid, Floor, Ceil, Trunc, Round, RoundTiesEven]);
    let binary = [Add, Sub, Mul, Div, Rem, Min, Max, Minimum, Maximum, Pow, Atan2, And, Or, Xor, Shl, Shr];
    let unary = unary.filter(|op| op.admits(dtype)).map(Op::Unary);
    let own = unary.chain(binary.into_iter().filter(|op| op.admits(dtype)).map(Op::Binary)).map(|op| (op, dtype));
    own.chain(types.iter().map(|&to| (Op::Cast, to))).collect()
}

/// The error that an operation may have, relative to its result. Those that IEEE 754 defines exactly have none.
fn tolerance(op: &Op, dtype: DType, exact: f64) -> f64 {
    use Unary::*;
    let (unit, rounding) = match dtype {
        DType::F64 => (f64::EPSILON, 0.0),
        DType::F16 => (f32::EPSILON.into(), f16::EPSILON.to_f64()),
        DType::BF16 => (f32::EPSILON.into(), bf16::EPSILON.to_f64()),
        _ => (f32::EPSILON.into(), 0.0),
    };
    // GPUs reduce an argument in working precision, so the error grows with it, as its own rounding's effect does.
    let units = match op {
        Op::Unary(Sin | Cos | Tan) => 6.0,
        Op::Unary(Exp | Exp2 | Sinh | Cosh | Sigmoid) | Op::Binary(Binary::Pow) => 4.0 + 2.0 * exact.abs().ln().abs(),
        Op::Unary(Erf) => 16.0,
        Op::Unary(Sqrt | Rsqrt | Ln | Log2 | Log10 | Asin | Acos | Atan | Tanh) | Op::Binary(Binary::Atan2) => 4.0,
        _ => return 0.0,
    };
    units * unit + rounding
}

/// What is wrong, in kernels that use only `types`.
fn check_operators(gpu: &'static Gpu, dtype: DType, types: &[DType]) -> Vec<String> {
    let values = awkward_values(dtype);
    let pairs: Vec<_> = values.iter().flat_map(|&a| values.iter().map(move |&b| [a, b])).collect();
    check(gpu, dtype, &operations(dtype, types), &pairs, types)
}

fn check(
    gpu: &'static Gpu,
    dtype: DType,
    operations: &[(Op, DType)],
    pairs: &[[Scalar; 2]],
    types: &[DType],
) -> Vec<String> {
    let stream = gpu.new_stream().unwrap();
    let widest =
        [[DType::F32, DType::F64], [DType::I32, DType::I64]].map(|pair| pair[usize::from(types.contains(&pair[1]))]);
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
        .launch(
            &Kernel::new(table(dtype, operations, widest), Schedule::Elements).unwrap(),
            &[pairs.len()],
            &args.concat(),
        )
        .unwrap();
    let read = |side: usize| {
        let mut results = Tensor::of(&download::<u64>(&stream, &outputs[side])).view(|_| grid.clone());
        results.dtype = widest[side];
        results
    };
    let (floats, integers) = (read(0).to_vec::<f64>(), read(1).to_vec::<i64>());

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
        // WGSL may flush subnormal numbers, but not in our own division.
        let is_tiny = |x: f64| x.abs() < f32::MIN_POSITIVE.into();
        let free = dtype != DType::F64 && *op != Op::Binary(Binary::Div) && is_tiny(got) && is_tiny(wanted);
        let close = got == wanted
            || got.is_nan() && wanted.is_nan()
            || ((got - wanted) / wanted).abs() <= tolerance(op, dtype, wanted);
        if if result.is_float() { !close && !free } else { integers[position] != exact.cast(widest[1]).to::<i64>() } {
            let got = if result.is_float() { Scalar::Float(got) } else { Scalar::Int(integers[position]) };
            let operands = if matches!(op, Op::Binary(_)) { format!("{a}, {b}") } else { a.to_string() };
            wrong.push(format!("{gpu:?}: {dtype} {op:?}({operands}) to {result} is {got}, not {exact}"));
        }
    }
    wrong.dedup();
    wrong
}

fn supported(gpu: &Gpu) -> Vec<DType> {
    DType::ALL.iter().copied().filter(|&dtype| gpu.supports(dtype)).collect()
}

#[track_caller]
fn assert_none(wrong: Vec<String>) {
    assert!(wrong.is_empty(), "{}", wrong[..wrong.len().min(50)].join("\n"));
}

#[test]
fn scalar_operators_and_casts_mean_what_they_do_on_the_cpu() {
    for gpu in gpus() {
        let types = supported(gpu);
        assert_none(types.iter().flat_map(|&dtype| check_operators(gpu, dtype, &types)).collect());
    }
}

#[test]
fn operators_on_narrower_types_need_no_64_bit_ones() {
    let types: Vec<_> = DType::ALL.iter().copied().filter(|dtype| dtype.size() < 8).collect();
    let program = table(DType::F32, &operations(DType::F32, &types), [DType::F32, DType::I32]);
    let source = Kernel::new(program, Schedule::Elements).unwrap().wgsl_source().unwrap();
    assert!(!["f64", "i64", "u64"].iter().any(|wide| source.contains(wide)), "{source}");
    gpus().into_iter().for_each(|gpu| assert_none(check_operators(gpu, DType::U32, &types)));
}

#[test]
fn quotients_are_correctly_rounded_and_sines_hold_at_any_size() {
    let mut rng = fastrand::Rng::with_seed(5);
    for gpu in gpus() {
        for dtype in [DType::F32, DType::F64].into_iter().filter(|&dtype| gpu.supports(dtype)) {
            // Any bits, but one in eight is subnormal and one in eight is whole.
            let mut any = || match (rng.u8(..8), rng.u64(..)) {
                (0, bits) => f64::from(bits as u8),
                (kind, bits) if dtype == DType::F64 => {
                    f64::from_bits(if kind == 1 { bits >> rng.u32(12..64) } else { bits })
                }
                (kind, bits) => f32::from_bits(if kind == 1 { bits >> rng.u32(41..64) } else { bits } as u32).into(),
            };
            let pairs: Vec<_> = (0..20_000).map(|_| [any(), any()].map(Scalar::Float)).collect();
            let operations = [Op::Binary(Binary::Div), Op::Unary(Unary::Sin), Op::Unary(Unary::Cos)];
            assert_none(check(gpu, dtype, &operations.map(|op| (op, dtype)), &pairs, &[dtype]));
        }
    }
}

#[test]
fn only_an_update_that_blocks_may_share_is_atomic() {
    #[kernel]
    fn run(own: &mut Array<f32, 1>, shared: &mut Array<f32, 1>) {
        let [i] = tile::position();
        own[i] += 1.0;
        shared[i / 2] += 1.0;
    }

    let kernel = Kernel::of(&run(&mut Tensor::of(&[0]), &mut Tensor::of(&[0])).0.kernel, Schedule::Elements).unwrap();
    let (cuda, wgsl) = (kernel.cuda_source().unwrap(), kernel.wgsl_source().unwrap());
    assert!(!cuda.contains("atomic_add((f32*)(b0") && cuda.contains("atomic_add((f32*)(b1"), "{cuda}");
    assert!(wgsl.contains("b0_0: array<u32>") && wgsl.contains("b1_0: array<atomic<u32>>"), "{wgsl}");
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
    let source = Kernel::of(&product::<f16, 64, 64>(&a, &a, c).0.kernel, Schedule::Blocks { block_dim: 128 })
        .unwrap()
        .cuda_source()
        .unwrap();
    let (_, kernel) = source.split_once("extern \"C\"").unwrap();
    assert!(kernel.contains("mma_f16(") && kernel.contains("copy_async("), "{kernel}");
    assert!(kernel.contains("await_copy_groups_but<") && !kernel.contains("await_copies"), "no pipeline:\n{kernel}");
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
