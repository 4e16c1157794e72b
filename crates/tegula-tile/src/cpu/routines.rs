//! The operations on whole tiles that the executor and LLVM's code both call. Most go on to what rustc's copy of a
//! kernel calls, so all three give the same bits.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tegula_core::{DType, Element, with_element};

use super::execute::isa;
use super::file::{File, Slot, Slots, with_bits};
use super::{factor, fft, linear, reduce, sort};
use crate::ir::operator::{self, Operator};
use crate::ir::{Binary, Extents, Instruction, MAX_TILE_RANK, Op, Program, Triangle};
use crate::types::number::{Float, Primitive};
use crate::types::value::Value;

/// The rest is expanded. Rare types have no routines, which keeps the build short.
pub fn has_routine(program: &Program, Instruction { op, operands, .. }: &Instruction) -> bool {
    let mut dtypes = operands.iter().map(|&reg| program[reg].dtype);
    match *op {
        Op::Unary(_) | Op::Binary(_) | Op::CheckIndex | Op::View | Op::Argsort => true,
        Op::ReduceBy { op, .. } | Op::ScanBy(op) => dtypes.all(|dtype| Combiner::find(op, dtype).is_some()),
        Op::Fft { .. } | Op::Cholesky | Op::Solve { .. } | Op::Lu | Op::Ldlt => {
            dtypes.all(|dtype| matches!(dtype, DType::F32 | DType::F64))
        }
        _ => false,
    }
}

/// A system of up to this many equations has rows that fit a few registers.
pub const SMALL_SYSTEM: usize = 16;

pub type Routine = Box<dyn Fn(&mut File) + Send + Sync>;

/// For an instruction whose operands and results, scalars too, are in these slots. Scratch space comes from `room`.
pub fn routine(
    program: &Program,
    instruction: &Instruction,
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
    room: &mut Slots,
) -> Routine {
    let Instruction { op, operands, results, .. } = instruction;
    let extents = program[*results.first().unwrap_or(&operands[0])].extents;
    let combiners = |op| {
        let find =
            |(&from, &to): (&Slot, &Slot)| (Combiner::find(op, from.dtype).expect("it has a routine"), [from, to]);
        Vec::from_iter(inputs.iter().zip(&outputs).map(find))
    };
    match (op, &inputs[..], &outputs[..]) {
        (Op::Set | Op::Scatter { .. }, &[tile, positions, values], _) => {
            let adds = *op == Op::Scatter { add: true };
            with_element!(tile.dtype, T => Box::new(move |file| scatter::<T>(file, tile, positions, values, adds)))
        }
        (Op::Matmul, &[c, a, b], _) => {
            let (depth, columns) = (program[operands[1]].extents[1], extents[1]);
            Box::new(move |file| match c.dtype {
                DType::F64 => multiply(file, [c, a, b], |c, a, b| linear::in_f64(c, a, b, depth, columns)),
                _ => multiply(file, [c, a, b], |c, a, b| linear::in_f32(c, a, b, depth, columns)),
            })
        }
        (Op::View, _, &[to]) => with_bits!(to.dtype, T => Box::new(move |file| view::<T>(file, &inputs, to, extents))),
        (&Op::ReduceBy { op, extent, inner }, ..) => {
            let fields = combiners(op);
            Box::new(move |file| fields.iter().for_each(|(own, slots)| (own.reduce)(file, *slots, [extent, inner])))
        }
        (&Op::ScanBy(op), ..) => {
            let fields = combiners(op);
            Box::new(move |file| fields.iter().for_each(|(own, slots)| (own.scan)(file, *slots)))
        }
        (Op::Argsort, &[from], &[to]) => Box::new(move |file| {
            let [keys, order] = apart::<u8, 2>(file, [from, to]);
            with_element!(from.dtype, T => {
                sort::argsort_slice(cast_slice(keys).iter().map(|&key| T::load(key)), cast_slice_mut(order));
            });
        }),
        _ if inputs[0].dtype == DType::F32 => float_routine::<f32>(op, &inputs, &outputs, extents, room),
        _ => float_routine::<f64>(op, &inputs, &outputs, extents, room),
    }
}

/// `extents` are those of the first result.
fn float_routine<T: Float + Pod>(
    op: &Op,
    inputs: &[Slot],
    outputs: &[Slot],
    extents: Extents,
    room: &mut Slots,
) -> Routine {
    let n = extents[0];
    match (op, inputs, outputs) {
        (&Op::Fft { inverse }, &[real, imaginary], &[to_real, to_imaginary]) => Box::new(move |file| {
            file.copy(to_real, real);
            file.copy(to_imaginary, imaginary);
            fft::transform_parts(apart::<T, 2>(file, [to_real, to_imaginary]), extents[extents.len() - 1], inverse);
        }),
        (Op::Cholesky, &[matrix], &[lower]) if n <= SMALL_SYSTEM => {
            let [a, b, c] = [(); 3].map(|()| room.allocate(T::DTYPE, SMALL_SYSTEM * SMALL_SYSTEM));
            Box::new(move |file| small_cholesky::<T>(apart(file, [matrix, lower, a, b, c]), n))
        }
        (&Op::Solve { triangle, transposed }, &[matrix, y], &[x]) if n <= SMALL_SYSTEM && y.len == n => {
            let forward = (triangle == Triangle::Lower) != transposed;
            Box::new(move |file| {
                file.copy(x, y);
                small_solve::<T>(apart(file, [matrix, x]), transposed, forward);
            })
        }
        (Op::Cholesky, &[matrix], &[lower]) => {
            let slots = [matrix, lower, room.allocate(T::DTYPE, n * n), room.allocate(T::DTYPE, n)];
            Box::new(move |file| cholesky::<T>(apart(file, slots)))
        }
        (&Op::Solve { triangle, transposed }, &[matrix, y], &[x]) => {
            let columns = if transposed { matrix } else { room.allocate(T::DTYPE, n * n) };
            let (rest, forward) = (room.allocate(T::DTYPE, y.len), (triangle == Triangle::Lower) != transposed);
            Box::new(move |file| {
                if !transposed {
                    let [matrix, columns] = apart::<T, 2>(file, [matrix, columns]);
                    linear::transpose(matrix, columns, n, n);
                }
                file.copy(rest, y);
                let [columns, rest, x] = apart::<T, 3>(file, [columns, rest, x]);
                isa().vectorize(
                    #[inline(always)]
                    || factor::substitute(columns, rest, x, n, forward),
                );
            })
        }
        (Op::Lu | Op::Ldlt, &[matrix], &[factors, pivots, info]) => {
            let factorise: fn(&mut [T], &mut [i32]) -> i32 = if *op == Op::Lu { factor::lu } else { factor::ldlt };
            Box::new(move |file| {
                file.copy(factors, matrix);
                let [factors, pivots] = apart::<u8, 2>(file, [factors, pivots]);
                let outcome = factorise(cast_slice_mut(factors), cast_slice_mut(pivots));
                file.values_mut(info)[0] = outcome;
            })
        }
        _ => unreachable!("the program was verified"),
    }
}

fn scatter<T: Primitive>(file: &mut File, tile: Slot, positions: Slot, values: Slot, adds: bool) {
    for step in 0..positions.len {
        let (position, value) = (file.get::<u32>(positions, step), file.get::<T>(values, step));
        if let Some(element) = file.values_mut(tile).get_mut(position as usize) {
            *element = if adds { T::load(*element).binary(Binary::Add, value) } else { value }.store();
        }
    }
}

/// Has `accumulate` add the product in the type `T`, to which tiles of other types are converted.
fn multiply<T: Element<Stored = T> + Pod>(
    file: &mut File,
    [c, a, b]: [Slot; 3],
    accumulate: impl Fn(&mut [T], &[T], &[T]),
) {
    if [c, a, b].iter().all(|tile| tile.dtype == T::DTYPE)
        && let Some([c, a, b]) = try_apart(file, [c, a, b])
    {
        return accumulate(c, a, b);
    }
    let converted = |tile: Slot| -> Vec<T> {
        with_element!(tile.dtype, A => file.values(tile).iter().map(|&x| A::load(x).to_scalar().to()).collect())
    };
    let (a, b) = (converted(a), converted(b));
    if c.dtype == T::DTYPE {
        return accumulate(file.values_mut(c), &a, &b);
    }
    let mut sums = converted(c);
    accumulate(&mut sums, &a, &b);
    with_element!(c.dtype, C => {
        for (element, sum) in file.values_mut(c).iter_mut().zip(sums) {
            *element = C::from_scalar(sum.to_scalar()).store();
        }
    });
}

/// From `[outer, extent, inner]` to `[extent, outer, inner]`.
pub fn move_axis_first(file: &mut File, to: Slot, from: Slot, extent: usize, inner: usize) {
    let outer = from.len / (extent * inner);
    if outer == 1 {
        return file.copy(to, from);
    }
    let strides = [inner, extent * inner, 1].map(|stride| stride as u32);
    with_bits!(to.dtype, T => {
        let [from, to] = apart::<T, 2>(file, [from, to]);
        match inner {
            1 => gather(from, to, 0, &[extent, outer], &strides),
            _ => gather(from, to, 0, &[extent, outer, inner], &strides),
        }
    });
}

/// The values of several slots at once, unless they overlap.
fn try_apart<T: Pod, const N: usize>(file: &mut File, slots: [Slot; N]) -> Option<[&mut [T]; N]> {
    let ranges = slots.map(|slot| slot.start / size_of::<T>()..(slot.start + slot.bytes()) / size_of::<T>());
    let len = ranges.iter().map(|range| range.end).max()?;
    file.values_mut(Slot { start: 0, len, ..slots[0] }).get_disjoint_mut(ranges).ok()
}

/// For one operand at most, with results and scratch space.
pub fn apart<T: Pod, const N: usize>(file: &mut File, slots: [Slot; N]) -> [&mut [T]; N] {
    try_apart(file, slots).expect("a result has a slot of its own")
}

fn cholesky<T: Float>([matrix, lower, upper, row]: [&mut [T]; 4]) {
    linear::transpose(matrix, upper, row.len(), row.len());
    isa().vectorize(
        #[inline(always)]
        || factor::cholesky_upper(upper, lower, row),
    );
    linear::transpose(upper, lower, row.len(), row.len());
}

fn small_cholesky<T: Float>([matrix, lower, corner, multipliers, upper]: [&mut [T]; 5], n: usize) {
    if n < SMALL_SYSTEM {
        // What was there might be denormal, and so slow.
        corner.fill(T::ZERO);
    }
    linear::transpose_rows((matrix, n), (corner, SMALL_SYSTEM), n, n);
    let squares = [corner, multipliers, &mut *upper].map(|square| square.as_chunks_mut::<SMALL_SYSTEM>().0);
    isa().vectorize(
        #[inline(always)]
        || factor::cholesky_in_corner(squares, n),
    );
    linear::transpose_rows((upper, SMALL_SYSTEM), (lower, n), n, n);
}

fn small_solve<T: Float>([system, x]: [&mut [T]; 2], transposed: bool, forward: bool) {
    // The usual sizes are constants, for which the loops unroll.
    macro_rules! sized {
        ($($n:literal),*) => {
            match (x.len(), transposed, forward) {$(
                ($n, false, true) => factor::substitute_by_rows(&system[..$n * $n], [$n, 1], &mut x[..$n], true),
                ($n, true, false) => factor::substitute_by_rows(&system[..$n * $n], [1, $n], &mut x[..$n], false),
            )*
                (n, ..) => factor::substitute_by_rows(system, if transposed { [1, n] } else { [n, 1] }, x, forward),
            }
        };
    }
    sized!(8, 16);
}

/// `T` is as wide as the elements.
fn view<T: Pod + Value>(file: &mut File, operands: &[Slot], to: Slot, extents: Extents) {
    let (start, mut strides) = (file.get::<u32>(operands[1], 0), [0; MAX_TILE_RANK]);
    strides.iter_mut().zip(&operands[2..]).for_each(|(stride, &slot)| *stride = file.get(slot, 0));
    let [from, to] = apart::<T, 2>(file, [operands[0], to]);
    match *extents {
        [cols, rows]
            if size_of::<T>() == 4 && (start, &strides[..2], from.len()) == (0, &[1, cols as u32], to.len()) =>
        {
            linear::transpose::<f32>(cast_slice(from), cast_slice_mut(to), rows, cols);
        }
        _ => gather(from, to, start, &extents, &strides),
    }
}

/// A position that is out of range gives zero.
fn gather<T: Value>(from: &[T], to: &mut [T], start: u32, extents: &[usize], strides: &[u32]) {
    let position = |step: usize| start.wrapping_add(strides[0].wrapping_mul(step as u32));
    let element = |step: usize| from.get(position(step) as usize).map_or(T::ZERO, |&value| value);
    match (extents, strides[0], from.get(start as usize..start as usize + to.len())) {
        ([_], 0, _) => to.fill(element(0)),
        ([_], 1, Some(run)) => to.copy_from_slice(run),
        ([_], ..) => to.iter_mut().enumerate().for_each(|(step, value)| *value = element(step)),
        _ => {
            for (step, part) in to.chunks_exact_mut(to.len() / extents[0]).enumerate() {
                gather(from, part, position(step), &extents[1..], &strides[1..]);
            }
        }
    }
}

/// The routines of one operator for one type. Each takes the operand and the result.
struct Combiner {
    reduce: fn(&mut File, [Slot; 2], [usize; 2]),
    scan: fn(&mut File, [Slot; 2]),
}

impl Combiner {
    fn find(op: Binary, dtype: DType) -> Option<Combiner> {
        macro_rules! table {
            ($($dtype:ident as $T:ty: $($name:ident)*;)*) => {
                match (dtype, op) {
                    $($((DType::$dtype, Binary::$name) => Some(Combiner::of::<operator::$name, $T>()),)*)*
                    _ => None,
                }
            };
        }
        table! {
            F32 as f32: Add Min Max;
            F64 as f64: Add Min Max;
            I32 as i32: Add Min Max;
            Bool as u8: And Or;
        }
    }

    fn of<O: Operator<Binary>, T: Value + Pod>() -> Combiner {
        Combiner {
            reduce: |file, slots, sizes| {
                let [from, to] = apart::<T, 2>(file, slots);
                isa().vectorize(
                    #[inline(always)]
                    || reduce_slice::<O, T>(from, to, sizes),
                );
            },
            scan: |file, [from, to]| {
                file.copy(to, from);
                reduce::scan(file.values_mut(to), &reduce::by::<O, T>());
            },
        }
    }
}

#[inline(always)]
fn reduce_slice<O: Operator<Binary>, T: Value>(from: &[T], to: &mut [T], [extent, inner]: [usize; 2]) {
    if inner > 1 {
        return reduce::columns(from, to, [extent, inner], &reduce::by::<O, T>());
    }
    for (total, row) in to.iter_mut().zip(from.chunks_exact(extent)) {
        *total = reduce::all(row, &reduce::by::<O, T>());
    }
}
