//! Softmax and norms. One block takes each row, but for the long rows of a softmax.

use tegula_core::{DType, Result};
use tegula_device::Array;
use tegula_graph::Op;
use tegula_graph::op::{self, Instruction, Norm};
use tegula_tile::ir::{Binary, Unary};

use super::call::{Call, Memory};
use super::pieces::{self, Pieces, for_pieces, piece_len};
use super::strided::{Line, Lines, count_lines};
use super::{Queue, cuda, elementwise, working_type};
use tegula_tile::builder::{Value, Variable, constant, for_range, generate, position};

const LANES: usize = 128;
/// Past this, three launches are reckoned to take less time than one block would.
const LONG_ROW: usize = 4096;

/// This block's row.
struct Row {
    line: Line,
    len: Value,
    dtype: DType,
}

impl Row {
    fn of(x: &Lines) -> Row {
        Row { line: x.line(position(0)), len: x.len.get(), dtype: working_type(x.memory.dtype) }
    }

    /// Visits the lane's share of positions, and the value at each.
    fn share(&self, lane: Value, visit: impl FnOnce(Value, Value)) {
        for_range(lane, self.len, LANES as i32, |at| visit(at, self.line.get(at).cast(self.dtype)));
    }

    fn fold(&self, op: Binary, neutral: f64, term: impl Fn(Value) -> Value) -> Value {
        let [partial] = generate(&[LANES], |lane| {
            let total = Variable::new(constant(neutral, self.dtype));
            self.share(lane, |_, x| total.set(total.get().binary(op, term(x))));
            [total.get()]
        });
        partial.fold(|a, b| a.binary(op, b)).only()
    }

    fn sum(&self, term: impl Fn(Value) -> Value) -> Value {
        self.fold(Binary::Add, 0.0, term)
    }

    fn write(&self, out: Memory, result: impl Fn(Value, Value) -> Value) {
        generate(&[LANES], |lane| {
            self.share(lane, |at, x| out.set(position(0) * self.len + at, result(at, x)));
            []
        });
    }
}

pub fn softmax(queue: &Queue, x: &Array, log: bool, out: &Array) -> Result<()> {
    if cuda::rows::softmax(queue, x, log, out)? {
        return Ok(());
    }
    if count_lines(x).1 > LONG_ROW {
        return softmax_in_pieces(queue, &queue.on_device(x)?, log, out);
    }
    let mut call = Call::new(queue);
    let kernel = (log, Lines::read(&mut call, x)?, call.write(out)?);
    call.blocks("softmax", &[count_lines(x).0], LANES, kernel, |(log, x, out)| {
        let row = Row::of(x);
        let peak = row.fold(Binary::Maximum, f64::NEG_INFINITY, |x| x);
        if !log {
            let total = row.sum(|x| (x - peak).exp());
            return row.write(*out, |_, x| (x - peak).exp() / total);
        }
        // The maximum contributes exp(0) = 1, which is left to `log1p`: in the sum it would round the small terms away.
        let others = row.sum(|x| (x - peak).eq(0).choose(x.like(0), (x - peak).exp()));
        let logarithm = (others + (row.sum(|x| x.eq(peak).cast(row.dtype)) - 1)).ln_1p();
        row.write(*out, |_, x| (x - peak) - logarithm);
    })
}

fn softmax_in_pieces(queue: &Queue, x: &Array, log: bool, out: &Array) -> Result<()> {
    let dtype = working_type(x.dtype());
    let [mut peaks, mut others] = peaks_and_others(queue, x, &queue.empty(dtype, &[0])?)?;
    while count_lines(&peaks).1 > 1 {
        [peaks, others] = peaks_and_others(queue, &peaks, &others)?;
    }
    let step = |op, operands: &[usize]| Instruction { op, operands: operands.into(), dtype };
    // The inputs are 0 to 3, and the steps follow.
    let mut program = vec![step(Op::Cast(dtype), &[0]), step(Op::Binary(op::Binary::Sub), &[4, 1])];
    program.extend(match log {
        true => vec![step(Op::Unary(op::Unary::Log1p), &[2]), step(Op::Binary(op::Binary::Sub), &[5, 6])],
        false => vec![
            step(Op::Unary(op::Unary::Exp), &[5]),
            step(Op::Binary(op::Binary::Add), &[2, 3]),
            step(Op::Binary(op::Binary::Div), &[6, 7]),
        ],
    });
    elementwise::run(queue, &program, &[x, &peaks, &others, &Array::scalar(1.into(), dtype)], out)
}

/// For each piece, its peak, and the sum of `exp(x - peak)` over its other elements. `others` are those sums from an
/// earlier pass, whose peaks `x` is, or else empty.
fn peaks_and_others(queue: &Queue, x: &Array, others: &Array) -> Result<[Array; 2]> {
    let (mut call, piece_len) = (Call::new(queue), piece_len(x));
    let new = || for_pieces(queue, x, piece_len, others.dtype());
    let results = [new()?, new()?];
    let (pieces, blocks) = Pieces::new(&mut call, x.layout(), piece_len, results[0].layout())?;
    let arrays = [call.read(x)?, call.read(others)?, call.write(&results[0])?, call.write(&results[1])?];
    call.blocks("softmax_sums", &[blocks], pieces::LANES, (pieces, arrays), |(pieces, [x, others, peaks, sums])| {
        let nothing = || constant(f64::NEG_INFINITY, others.dtype);
        pieces.fold(
            |at| [at.is_repeat.choose(nothing(), x.get(at.offset).cast(others.dtype)), others.get(at.offset)],
            |a, b| {
                let [[peak, sum], [lower, rest]] = [(a, b), (b, a)]
                    .map(|(a_if, b_if)| [0, 1].map(|part| a[0].ge(b[0]).choose(a_if[part], b_if[part])));
                let added = lower.eq(nothing()).choose(sum.like(0), (rest + 1) * (lower - peak).exp());
                [peak.max(lower), sum + added]
            },
            |[_, offset], [peak, sum]| {
                peaks.set(offset, peak);
                sums.set(offset, peak.eq(f64::INFINITY).choose(sum.like(f64::NAN), sum));
            },
        );
    })?;
    Ok(results)
}

pub fn normalize(queue: &Queue, norm: &Norm, inputs: &[&Array], out: &Array) -> Result<()> {
    if cuda::rows::normalize(queue, norm, inputs, out)? {
        return Ok(());
    }
    let mut call = Call::new(queue);
    let mut parameter =
        |present: bool, index: usize| present.then(|| Lines::read(&mut call, inputs[index])).transpose();
    let parameters = [parameter(norm.scale, 1)?, parameter(norm.bias, inputs.len() - 1)?];
    let epsilon = call.scalar(norm.epsilon.0, working_type(out.dtype()));
    let kernel = (norm.centered, Lines::read(&mut call, inputs[0])?, parameters, epsilon, call.write(out)?);
    call.blocks("norm", &[count_lines(out).0], LANES, kernel, |(centered, x, parameters, epsilon, out)| {
        let row = Row::of(x);
        let len = row.len.cast(row.dtype);
        let mean_about = |center: Value| if *centered { row.sum(|x| x - center) / len } else { len.like(0) };
        // A second pass corrects the mean's rounding error, which would be amplified in a nearly constant row.
        let mean = mean_about(len.like(0));
        let error = mean_about(mean);
        let deviation = |x: Value| x - mean - error;
        let factor = (row.sum(|x| deviation(x) * deviation(x)) / len + epsilon.get()).unary(Unary::Rsqrt);
        let [scale, bias] = parameters.each_ref().map(|vector| Some(vector.as_ref()?.line(row.len.like(0))));
        row.write(*out, |at, x| {
            let then =
                |x: Value, op, vector: Option<Line>| vector.map_or(x, |v| x.binary(op, v.get(at).cast(row.dtype)));
            then(then(deviation(x) * factor, Binary::Mul, scale), Binary::Add, bias)
        });
    })
}
