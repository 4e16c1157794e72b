//! Reductions and scans.

use tegula_core::{DType, Layout, Result, Sizes};
use tegula_device::Array;
use tegula_graph::op::Reduction;
use tegula_tile::ir::{Binary, Unary};

use super::call::{Call, Given, Memory};
use super::pieces::{self, Pieces, for_pieces, piece_len};
use super::strided::{Lines, axis_last, count_lines, move_axis};
use super::{Queue, cuda, movement, working_type};
use tegula_tile::builder::{Value, Variable, constant, for_each, for_range, generate, position, when};

/// The elements that one block scans.
const PIECE: usize = 4096;
const SCAN_LANES: usize = 256;

/// The function that combines two values, and the accumulator's type.
#[derive(Clone, Copy, Hash)]
struct Fold {
    reduction: Reduction,
    op: Binary,
    dtype: DType,
    /// The type of the op's input and result.
    own: DType,
}

/// What a pass reads or writes: an array of the op's own type, or partial results of the fold's. A kernel is given both,
/// one of them empty, so that a line which needs more passes compiles nothing.
#[derive(Hash)]
struct Either {
    own: Memory,
    partial: Option<(Memory, Given)>,
}

impl Either {
    fn new<'a>(
        call: &mut Call<'a>,
        bind: fn(&mut Call<'a>, &Array) -> Result<Memory>,
        x: &Array,
        fold: Fold,
    ) -> Result<Either> {
        let mut as_type = |dtype| match x.dtype() == dtype {
            true => bind(call, x),
            false => bind(call, &call.queue.empty(dtype, &[0])?),
        };
        let (own, partial) = (as_type(fold.own)?, (fold.dtype != fold.own).then(|| as_type(fold.dtype)).transpose()?);
        Ok(Either { own, partial: partial.map(|memory| (memory, call.scalar(x.dtype() != fold.own, DType::Bool))) })
    }

    fn get(&self, offset: Value) -> Value {
        let own = self.own.get(offset);
        self.partial
            .map_or(own, |(partial, is_used)| is_used.get().choose(partial.get(offset), own.cast(partial.dtype)))
    }

    fn set(&self, offset: Value, value: Value) {
        self.own.set(offset, value);
        self.partial.iter().for_each(|(partial, _)| partial.set(offset, value));
    }
}

impl Fold {
    fn new(queue: &Queue, reduction: Reduction, dtype: DType) -> Fold {
        let (reduction, op) = match reduction {
            Reduction::Max => (reduction, Binary::Maximum),
            Reduction::Min => (reduction, Binary::Minimum),
            Reduction::Product => (reduction, Binary::Mul),
            _ => (Reduction::Sum, Binary::Add),
        };
        // Summing in pairs keeps errors small. No order does that for a product, whose parts may also overflow.
        let is_wide = dtype.is_float() && op == Binary::Mul && queue.stream.gpu().supports(DType::F64);
        Fold { reduction, op, dtype: if is_wide { DType::F64 } else { working_type(dtype) }, own: dtype }
    }

    fn neutral(self) -> Value {
        constant(self.reduction.of_nothing(self.dtype), self.dtype)
    }

    fn combine(self, a: Value, b: Value) -> Value {
        a.binary(self.op, b.cast(self.dtype))
    }
}

pub fn reduce(queue: &Queue, x: &Array, reduction: Reduction, axes: &[usize], out: &Array) -> Result<()> {
    if x.numel() == 0 {
        return movement::fill(queue, &Array::scalar(reduction.of_nothing(out.dtype()), out.dtype()), out);
    }
    let order: Sizes = (0..x.sizes().len()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
    let divisor = if reduction == Reduction::Mean { x.numel() / out.numel() } else { 1 };
    let (x, fold) = (x.view(x.layout().permute(&order)), Fold::new(queue, reduction, x.dtype()));
    fold_all(queue, &x, order.len() - axes.len(), fold, divisor, out)
}

/// Folds the axes after the first `kept`. Each pass goes along the one that is innermost in memory.
fn fold_all(queue: &Queue, x: &Array, kept: usize, fold: Fold, divisor: usize, out: &Array) -> Result<()> {
    let (mut layout, folded) = (x.layout().sub_axes(0..kept), x.layout().sub_axes(kept..x.sizes().len()));
    let folded = folded.permute(&folded.memory_order()).coalesce();
    layout.sizes.extend(folded.sizes);
    layout.strides.extend(folded.strides);
    let x = x.view(layout);
    let (len, piece_len) = (x.numel() / out.numel(), piece_len(&x));
    if piece_len == len {
        let sizes: Sizes = x.sizes()[..kept].iter().copied().chain([1]).collect();
        return fold_pieces(queue, &x, piece_len, fold, divisor, &out.view(Layout::contiguous(&sizes)));
    }
    let partial = for_pieces(queue, &x, piece_len, fold.dtype)?;
    fold_pieces(queue, &x, piece_len, fold, 1, &partial)?;
    fold_all(queue, &partial, kept, fold, divisor, out)
}

/// Folds each piece of each line along the last axis.
fn fold_pieces(queue: &Queue, x: &Array, piece_len: usize, fold: Fold, divisor: usize, out: &Array) -> Result<()> {
    if cuda::reduce::fold_pieces(queue, x, piece_len, (fold.op, fold.own), divisor, out)? {
        return Ok(());
    }
    let mut call = Call::new(queue);
    let (pieces, blocks) = Pieces::new(&mut call, x.layout(), piece_len, out.layout())?;
    let (from, to) = (Either::new(&mut call, Call::read, x, fold)?, Either::new(&mut call, Call::write, out, fold)?);
    let kernel = (fold, pieces, from, call.scalar(divisor as u64, fold.dtype), to);
    call.blocks("reduce", &[blocks], pieces::LANES, kernel, |(fold, pieces, x, divisor, out)| {
        let is_sum_of_floats = fold.op == Binary::Add && fold.dtype.is_float();
        pieces.fold(
            |place| [place.is_repeat.choose(fold.neutral(), x.get(place.offset).cast(fold.dtype))],
            |[a], [b]| [fold.combine(a, b)],
            |[_, offset], [total]| out.set(offset, if is_sum_of_floats { total / divisor.get() } else { total }),
        );
    })
}

pub fn scan(queue: &Queue, x: &Array, reduction: Reduction, axis: usize) -> Result<Array> {
    let x = axis_last(x, axis);
    let out = scan_lines(queue, &x, Fold::new(queue, reduction, x.dtype()))?;
    Ok(move_axis(&out, out.sizes().len() - 1, axis))
}

fn scan_lines(queue: &Queue, x: &Array, fold: Fold) -> Result<Array> {
    if x.numel() == 0 {
        return queue.empty(x.dtype(), x.sizes());
    }
    let (count, len) = count_lines(x);
    let pieces = len.div_ceil(PIECE);
    // The total up to the end of each piece. One piece needs none, but then a longer line would compile a kernel.
    let mut totals = queue.empty(fold.dtype, &[&x.sizes()[..x.sizes().len() - 1], &[pieces]].concat())?;
    fold_pieces(queue, x, PIECE, fold, 1, &totals)?;
    if pieces > 1 {
        totals = scan_lines(queue, &totals, fold)?;
    }
    let (mut call, out) = (Call::new(queue), queue.empty(x.dtype(), x.sizes())?);
    let (from, to) = (Either::new(&mut call, Call::read, x, fold)?, Either::new(&mut call, Call::write, &out, fold)?);
    let kernel = (fold, Lines::new(&mut call, from.own, x.layout())?, from, call.read(&totals)?, call.int(pieces)?, to);
    call.blocks("scan", &[count * pieces], SCAN_LANES, kernel, |(fold, lines, x, totals, pieces, out)| {
        let ((line, piece), len) = (position(0).div_rem(pieces.get()), lines.len.get());
        let (values, start) = (lines.line(line), piece * PIECE as i32);
        let carried = Variable::new(piece.gt(0).choose(totals.get(position(0) - 1), fold.neutral()));
        for_range(start, len.min(start + PIECE as i32), SCAN_LANES as i32, |first| {
            let before = carried.get();
            let [part] = generate(&[SCAN_LANES], |lane| [x.get(values.offset(first + lane)).cast(fold.dtype)]);
            let running = part.scan(|a, b| fold.combine(a, b));
            for_each([running], |lane, [total]| {
                when((first + lane).lt(len), || out.set(line * len + first + lane, fold.combine(before, total)));
            });
            carried.set(fold.combine(before, running.at(first.like(SCAN_LANES as i32 - 1))));
        });
    })?;
    Ok(out)
}

pub fn dynamic_quant_params(queue: &Queue, x: &Array, out: &Array) -> Result<()> {
    let extreme = |reduction, op| {
        let extreme = queue.empty(DType::F32, &[])?;
        fold_all(queue, x, 0, Fold { reduction, op, dtype: DType::F32, own: DType::F32 }, 1, &extreme).map(|()| extreme)
    };
    let (low, high) = (extreme(Reduction::Min, Binary::Min)?, extreme(Reduction::Max, Binary::Max)?);
    let mut call = Call::new(queue);
    let kernel = (call.read(&low)?, call.read(&high)?, call.write(out)?);
    call.each("quantization_range", 1, kernel, |(low, high, out), first| {
        let (low, high) = (low.get(first).min(0), high.get(first).max(0));
        let scale = high.eq(low).choose(low.like(1), (high - low) / 255);
        out.set(first, scale);
        out.set(first + 1, (-low / scale).max(0).min(255).unary(Unary::RoundTiesEven));
    })
}
