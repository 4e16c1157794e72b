//! The steps that compute each lane's value from its own, and the shortcuts that linear operands allow.

use tegula_core::DType;
use tegula_math::{Evaluator, Function};
use tegula_simd::Isa;

use super::fallback::{SCALAR_CHUNK, VECTOR_CHUNK};
use super::lanes::Lanes;
use super::scalars::{Linear, Register};
use super::{Machine, Step};
use crate::ir::{Binary, Unary};

pub fn step(isa: Isa, function: Function, operands: &[Register], out: Register) -> Step {
    let dtype = operands[operands.len() - 1].dtype;
    let (evaluator, is_index) = (Evaluator::new(isa, function, dtype), matches!(dtype, DType::I32 | DType::U32));
    let truth = |holds: bool| Some(Linear::uniform(holds));
    match (function, operands) {
        (Function::Binary(function), &[a, b]) if is_index => of_indices(function, evaluator, [a, b], out),
        (Function::Binary(Binary::And), &[a, b]) if dtype == DType::Bool => {
            with_shortcut(evaluator, [a, b], out, move |[a, b], _| truth((a.first != 0) & (b.first != 0)))
        }
        (Function::Binary(Binary::Or), &[a, b]) if dtype == DType::Bool => {
            with_shortcut(evaluator, [a, b], out, move |[a, b], _| truth(a.first | b.first != 0))
        }
        (Function::Unary(Unary::Not), &[x]) if dtype == DType::Bool => {
            with_shortcut(evaluator, [x], out, move |[x], _| truth(x.first == 0))
        }
        (_, &[x]) => with_shortcut(evaluator, [x], out, |_, _| None),
        (_, &[a, b]) => with_shortcut(evaluator, [a, b], out, |_, _| None),
        (_, &[condition, a, b]) => with_shortcut(evaluator, [condition, a, b], out, |[condition, a, b], _| {
            Some(if condition.first != 0 { a } else { b })
        }),
        _ => unreachable!("the program was verified"),
    }
}

/// `shortcut` is asked when all operands are linear. Its answer need only hold in the active lanes.
fn with_shortcut<const N: usize>(
    evaluator: Evaluator,
    operands: [Register; N],
    out: Register,
    shortcut: impl Fn([Linear; N], &Lanes) -> Option<Linear> + Send + Sync + 'static,
) -> Step {
    let chunk_cost = if evaluator.is_vectorized() { VECTOR_CHUNK } else { SCALAR_CHUNK };
    let operation = Operation { evaluator, operands, out, chunk_cost };
    Box::new(move |machine| {
        let (Machine { scalars, active, .. }, mut values) = (&mut *machine, [Linear::default(); N]);
        for (value, &operand) in values.iter_mut().zip(&operation.operands) {
            let Some(linear) = scalars.linear(operand) else { return operation.in_each_lane(machine) };
            *value = linear;
        }
        match shortcut(values, active).or_else(|| operation.once(values)) {
            Some(result) => scalars.set(operation.out, result, active.count),
            None => operation.in_each_lane(machine),
        }
    })
}

struct Operation<const N: usize> {
    evaluator: Evaluator,
    operands: [Register; N],
    out: Register,
    chunk_cost: usize,
}

impl<const N: usize> Operation<N> {
    #[inline(never)]
    fn in_each_lane(&self, Machine { isa, scalars, active, cost, prefetcher, .. }: &mut Machine<'_>) {
        cost.add_chunks(active.chunks().len(), self.chunk_cost);
        prefetcher.advance();
        scalars.evaluate(*isa, &self.evaluator, &self.operands, self.out, active);
    }

    /// The result, if all operands are uniform.
    #[inline(never)]
    fn once(&self, values: [Linear; N]) -> Option<Linear> {
        let Operation { evaluator, operands, out, .. } = self;
        let (mut slices, mut first) = ([&[][..]; 3], 0_u64);
        for index in 0..N {
            slices[index] = &bytemuck::bytes_of(&values[index].first)[..operands[index].dtype.size()];
        }
        values.iter().all(|value| value.step == 0).then(|| {
            evaluator.apply(&slices, &mut bytemuck::bytes_of_mut(&mut first)[..out.dtype.size()]);
            Linear { first, step: 0 }
        })
    }
}

/// A function of two 32-bit integers.
fn of_indices(function: Binary, evaluator: Evaluator, operands: [Register; 2], out: Register) -> Step {
    let is_signed = operands[0].dtype.is_signed();
    macro_rules! shortcut {
        (|$a:ident, $b:ident, $active:pat_param| $result:expr) => {
            with_shortcut(evaluator, operands, out, move |[$a, $b], $active| $result)
        };
    }
    let both = |a: Linear, b: Linear, f: fn(i32, i32) -> i32| Linear::ramp(f(a.at(0), b.at(0)), f(a.step, b.step));
    let scaled = |a: Linear, by: i32| Linear::ramp(a.at(0).wrapping_mul(by), a.step.wrapping_mul(by));
    // The difference is linear, so what holds of its sign at both ends holds in every lane between.
    let compared = move |a, b, active: &Lanes, holds: fn(i64) -> bool, is_monotone: bool| {
        let (a, b) = (ends(a, active, is_signed)?, ends(b, active, is_signed)?);
        let [first, last] = [a[0] - b[0], a[1] - b[1]];
        let agree = if is_monotone { holds(first) == holds(last) } else { first.signum() == last.signum() };
        agree.then(|| Linear::uniform(holds(first)))
    };
    // What all lanes get as the quotient, if they agree.
    let quotient = move |a, b: Linear, active: &Lanes| {
        let ([first, last], divisor) = (ends(a, active, is_signed)?, i64::from(b.at(0)));
        (b.step == 0 && divisor > 0 && first / divisor == last / divisor).then(|| (first / divisor) as i32)
    };
    match function {
        Binary::Add => shortcut!(|a, b, _| Some(both(a, b, i32::wrapping_add))),
        Binary::Sub => shortcut!(|a, b, _| Some(both(a, b, i32::wrapping_sub))),
        Binary::Mul => shortcut!(|a, b, _| match (a.step, b.step) {
            (_, 0) => Some(scaled(a, b.at(0))),
            (0, _) => Some(scaled(b, a.at(0))),
            _ => None,
        }),
        Binary::Shl => shortcut!(|a, b, _| (b.step == 0).then(|| scaled(a, 1_i32.wrapping_shl(b.at(0) as u32)))),
        Binary::Div => shortcut!(|a, b, active| Some(Linear::ramp(quotient(a, b, active)?, 0))),
        Binary::Rem => shortcut!(|a, b, active| Some(both(a, scaled(b, quotient(a, b, active)?), i32::wrapping_sub))),
        Binary::Less => shortcut!(|a, b, active| compared(a, b, active, |gap| gap < 0, true)),
        Binary::LessOrEqual => shortcut!(|a, b, active| compared(a, b, active, |gap| gap <= 0, true)),
        Binary::Equal => shortcut!(|a, b, active| compared(a, b, active, |gap| gap == 0, false)),
        Binary::NotEqual => shortcut!(|a, b, active| compared(a, b, active, |gap| gap != 0, false)),
        _ => with_shortcut(evaluator, operands, out, |_, _| None),
    }
}

/// The values in the first active lane and in the last, unless it wraps between them.
#[inline(always)]
pub fn ends(value: Linear, active: &Lanes, is_signed: bool) -> Option<[i64; 2]> {
    let widened = |bits: i32| if is_signed { i64::from(bits) } else { i64::from(bits as u32) };
    let first = widened(value.at(active.start));
    let last = first + i64::from(value.step) * (active.end - 1 - active.start) as i64;
    (last == widened(last as i32)).then_some([first, last])
}
