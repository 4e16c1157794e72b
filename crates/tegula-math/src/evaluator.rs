//! Applying one function to slices. Fused elementwise ops and the kernel executor both run on this.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tegula_core::{DType, Element, with_element};
use tegula_simd::{Compiled, Isa};

use crate::scalar::{binary_out_of_line, compare, unary_out_of_line};
use crate::{Arithmetic, Binary, Unary, cast, is_nan, loops};

/// How many elements the vector loops take at a time.
pub const CHUNK: usize = 64;
/// Fewer elements than this are quicker one by one than padded to a chunk.
const FEWEST_TO_PAD: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Unary(Unary),
    Binary(Binary),
    /// Condition, value where true, value where false.
    Select,
    Cast(DType),
}

/// A function, with the loop that computes it for one type.
#[derive(Clone, Copy)]
pub struct Evaluator {
    function: Function,
    /// The type of the last operand.
    dtype: DType,
    result: DType,
    isa: Isa,
    own_loop: Option<Compiled>,
    numbers: [f32; 2],
}

impl Evaluator {
    /// `dtype` is the type of the last operand, which the function must admit.
    #[inline]
    pub fn new(isa: Isa, function: Function, dtype: DType) -> Evaluator {
        let (own_loop, result) = match function {
            Function::Unary(unary) => (loops::unary(isa, unary, dtype), unary.gives_bool().then_some(DType::Bool)),
            Function::Binary(binary) => (loops::binary(isa, binary, dtype), binary.gives_bool().then_some(DType::Bool)),
            Function::Select => (Some(loops::select(isa, dtype)), None),
            Function::Cast(to) => (None, Some(to)),
        };
        let numbers = if let Function::Unary(unary) = function { loops::numbers(unary) } else { [0.0; 2] };
        Evaluator { function, dtype, result: result.unwrap_or(dtype), isa, own_loop, numbers }
    }

    /// Whether it works on several elements in each instruction, by and large.
    #[inline(always)]
    pub fn is_vectorized(&self) -> bool {
        self.own_loop.is_some() || matches!(self.function, Function::Cast(_)) || is_half(self.dtype)
    }

    /// Fills `out`. Each operand is aligned and has as many elements. Those that the function does not take are empty.
    pub fn apply(&self, operands: &[&[u8]; 3], out: &mut [u8]) {
        let len = out.len() >> self.result.size().ilog2();
        match self.own_loop {
            Some(_) if len.is_multiple_of(CHUNK) => self.apply_to_chunks(operands, out),
            Some(_) if len > CHUNK => {
                // The last chunk overlaps the one before it.
                for part in [0..len - len % CHUNK, len - CHUNK..len] {
                    let bytes = |size: usize| part.start * size..part.end * size;
                    let operands = operands.map(|operand| &operand[bytes(operand.len() / len)]);
                    self.apply_to_chunks(&operands, &mut out[bytes(self.result.size())]);
                }
            }
            Some(_) if len >= FEWEST_TO_PAD || self.function == Function::Select => match self.dtype.size() {
                8 => self.apply_padded::<u64>(operands, out),
                _ => self.apply_padded::<u32>(operands, out),
            },
            _ => self.apply_without_own_loop(operands, out),
        }
    }

    /// For less than a chunk. `T` is at least as wide as each operand.
    fn apply_padded<T: Pod>(&self, &[a, b, c]: &[&[u8]; 3], out: &mut [u8]) {
        #[inline(always)]
        fn padded<'a, T: Pod>(room: &'a mut Option<[T; CHUNK]>, operand: &[u8], size: usize) -> &'a [u8] {
            if operand.is_empty() {
                return &[];
            }
            let chunk = &mut cast_slice_mut(room.insert([T::zeroed(); CHUNK]))[..CHUNK * size];
            chunk[..operand.len()].copy_from_slice(operand);
            chunk
        }
        let ([mut first, mut second, mut third], size) = ([None::<[T; CHUNK]>; 3], self.dtype.size());
        let a = padded(&mut first, a, if self.function == Function::Select { 1 } else { size });
        let (operands, mut results) =
            ([a, padded(&mut second, b, size), padded(&mut third, c, size)], [T::zeroed(); CHUNK]);
        let results = &mut cast_slice_mut(&mut results)[..CHUNK * self.result.size()];
        self.apply_to_chunks(&operands, results);
        out.copy_from_slice(&results[..out.len()]);
    }

    /// As [`apply`](Self::apply) for whole chunks, and quicker to start. Operands may have chunks to spare. One of several
    /// operands may also be a single chunk, which then stands for each.
    #[inline(always)]
    pub fn apply_to_chunks(&self, &[a, b, c]: &[&[u8]; 3], out: &mut [u8]) {
        match self.own_loop {
            Some(run) => run(out, a, b, c, &self.numbers),
            None => self.apply_without_own_loop(&[a, b, c], out),
        }
    }

    fn apply_without_own_loop(&self, operands: &[&[u8]; 3], out: &mut [u8]) {
        match self.function {
            Function::Cast(to) => {
                let len = out.len() >> to.size().ilog2();
                cast(self.isa, self.dtype, to, &operands[0][..len * self.dtype.size()], out)
            }
            _ if is_half(self.dtype) => self.through_f32(operands, out),
            Function::Unary(function) => with_element!(self.dtype, T => each_unary::<T>(function, operands[0], out)),
            Function::Binary(function) => with_element!(self.dtype, T => each_binary::<T>(function, operands, out)),
            Function::Select => unreachable!("a select has a loop for every type"),
        }
    }

    fn through_f32(&self, operands: &[&[u8]; 3], out: &mut [u8]) {
        const STEP: usize = 4 * CHUNK;
        let (wide, size) = (Evaluator::new(self.isa, self.function, DType::F32), self.result.size());
        let (len, [mut a, mut b, mut results]) = (out.len() / size, [[0_f32; STEP]; 3]);
        for (out, start) in out.chunks_mut(STEP * size).zip((0..).step_by(STEP)) {
            let count = out.len() / size;
            let [a, b] = [(&mut a, operands[0]), (&mut b, operands[1])].map(|(widened, halves)| {
                let halves = if halves.len() < 2 * len { halves } else { &halves[2 * start..][..2 * count] };
                let widened = cast_slice_mut(&mut widened[..halves.len() / 2]);
                if !halves.is_empty() {
                    cast(self.isa, self.dtype, DType::F32, halves, widened);
                }
                &*widened
            });
            if self.result == DType::Bool {
                wide.apply(&[a, b, &[]], out);
            } else {
                wide.apply(&[a, b, &[]], cast_slice_mut(&mut results[..count]));
                cast(self.isa, DType::F32, self.dtype, cast_slice(&results[..count]), out);
            }
        }
    }
}

#[inline(always)]
fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

fn each_unary<T: Arithmetic>(function: Unary, x: &[u8], out: &mut [u8]) {
    let values = cast_slice(x).iter().map(|&x| T::load(x));
    match function.gives_bool() {
        true => out.iter_mut().zip(values).for_each(|(out, x)| *out = is_nan(&x).store()),
        false => cast_slice_mut(out)
            .iter_mut()
            .zip(values)
            .for_each(|(out, x)| *out = unary_out_of_line(function, x).store()),
    }
}

fn each_binary<T: Arithmetic>(function: Binary, operands: &[&[u8]; 3], out: &mut [u8]) {
    let [a, b] = [0, 1].map(|index| cast_slice(operands[index]).iter().map(|&x| T::load(x)).cycle());
    match function.gives_bool() {
        true => out.iter_mut().zip(a.zip(b)).for_each(|(out, (a, b))| *out = compare(function, a, b).store()),
        false => cast_slice_mut(out)
            .iter_mut()
            .zip(a.zip(b))
            .for_each(|(out, (a, b))| *out = binary_out_of_line(function, a, b).store()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Exact;

    const DTYPES: [DType; 13] = {
        use DType::*;
        [Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64]
    };

    fn functions() -> Vec<Function> {
        use {Binary::*, Unary::*};
        let unary = [Neg, Abs, Sign, Relu, Not, Floor, Ceil, RoundTiesEven, Sqrt, Rsqrt, Reciprocal, Exp, Expm1, Ln];
        let more = [Log1p, Sin, Cos, Tanh, Erf, Sigmoid, Softplus, Gelu, GeluTanh, Silu, HardSwish, Cbrt, IsNan];
        let with_numbers = [LeakyRelu(Exact(0.1)), Clamp(Exact(-1.0), Exact(2.5))];
        let binary = [Add, Sub, Mul, Div, Rem, FloorDiv, Pow, Max, Min, Maximum, Minimum, And, Or, Xor, Shl, Shr];
        let rest = [ShiftLeft, ShiftRight, Equal, NotEqual, Less, LessOrEqual];
        let unary = unary.into_iter().chain(more).chain(with_numbers).map(Function::Unary);
        let binary = binary.into_iter().chain(rest).map(Function::Binary);
        unary.chain(binary).chain([Function::Select]).chain(DTYPES.map(Function::Cast)).collect()
    }

    /// Any bits, small numbers, and the ends of each type's range.
    fn values<T: Element>(rng: &mut fastrand::Rng, len: usize) -> Vec<T::Stored> {
        let edges = [0.0, -1.0, 1.0, 2_f64.powi(31), -(2_f64.powi(31)), f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
        let value = |_| match rng.u8(..3) {
            0 => bytemuck::pod_read_unaligned(&rng.u64(..).to_le_bytes()[..size_of::<T>()]),
            1 => T::from_scalar((rng.f64() * 600.0 - 300.0).into()).store(),
            _ => T::from_scalar(edges[rng.usize(..edges.len())].into()).store(),
        };
        (0..len).map(value).collect()
    }

    fn check<T: Arithmetic>(function: Function, isa: Isa, len: usize, repeats: bool) {
        let rng = &mut fastrand::Rng::with_seed(len as u64);
        let (conditions, a) = (values::<bool>(rng, len), values::<T>(rng, len));
        let b = values::<T>(rng, if repeats { CHUNK } else { len });
        let operands = match function {
            Function::Select => [&conditions[..], cast_slice(&a), cast_slice(&b)],
            Function::Binary(_) => [cast_slice(&a), cast_slice(&b), &[]],
            _ => [cast_slice(&a), &[], &[]],
        };
        let (evaluator, mut out) = (Evaluator::new(isa, function, T::DTYPE), vec![0_u64; len]);
        let out = &mut cast_slice_mut(&mut out)[..len * evaluator.result.size()];
        if repeats {
            evaluator.apply_to_chunks(&operands, out)
        } else {
            evaluator.apply(&operands, out)
        }
        for at in 0..len {
            let (a, b) = (T::load(a[at]), T::load(b[at % b.len()]));
            let expected = match function {
                Function::Unary(Unary::IsNan) => is_nan(&a).into(),
                Function::Unary(unary) => a.unary(unary).to_scalar(),
                Function::Binary(binary) if binary.gives_bool() => compare(binary, a, b).into(),
                Function::Binary(binary) => a.binary(binary, b).to_scalar(),
                Function::Select => if conditions[at] != 0 { a } else { b }.to_scalar(),
                Function::Cast(to) => a.to_scalar().cast(to),
            };
            let got = with_element!(evaluator.result, R => R::load(cast_slice(out)[at]).to_scalar());
            let both_nan = got.to::<f64>().is_nan() && expected.to::<f64>().is_nan();
            assert!(
                got == expected || both_nan,
                "{function:?} of {a:?} and {b:?} is {expected}, not {got}, on {isa:?}"
            );
        }
    }

    #[test]
    fn slices_give_what_single_values_do() {
        for (function, dtype) in functions().into_iter().flat_map(|function| DTYPES.map(|dtype| (function, dtype))) {
            let is_defined = match function {
                Function::Unary(unary) => unary.admits(dtype),
                Function::Binary(binary) => binary.admits(dtype),
                Function::Select | Function::Cast(_) => true,
            };
            for isa in Isa::available().into_iter().filter(|_| is_defined) {
                for (len, repeats) in [(0, false), (1, false), (17, false), (64, false), (331, false), (320, true)] {
                    with_element!(dtype, T => check::<T>(function, isa, len, repeats));
                }
            }
        }
    }
}
