//! What matrix products and convolutions share: a batch of products whose operands are read by any rule, and an epilogue.

use std::hash::Hash;

use tegula_core::{DType, Result};
use tegula_device::Array;
use tegula_graph::op::{Epilogue, Unary};

use super::call::{Call, Given, Memory};
use super::strided::Axes;
use super::working_type;
use tegula_tile::builder::{Tile, Value, Variable, branch, constant, for_each, for_range, generate, position, when};

/// A block computes a square of the result with this side: 4 by 4 elements on each lane.
const SIDE: usize = 64;
/// How much of the inner axis a block holds at a time. Both operands' tiles fit in 16 KiB, even as `f64`.
const DEPTH: usize = 16;
const LANES: usize = 256;
/// With no more rows than this, as when a decoder takes one token, a square would be nearly all padding.
pub const THIN_ROWS: usize = 4;
/// A block of such a product takes this many elements of one row, each with a group of lanes.
const THIN_COLS: usize = 8;
const GROUP: usize = LANES / THIN_COLS;

pub trait Product: Hash {
    /// Where one product of the batch lies.
    type Place: Copy;
    /// Whether the kernel also has a path for few rows. It is the same kernel, so that a new size compiles nothing.
    const MAY_BE_THIN: bool = false;

    fn place(&self, batch: Value) -> Self::Place;

    /// These two may be asked for any position. Outside the matrices, their values are not used.
    fn left(&self, place: Self::Place, row: Value, inner: Value) -> Value;

    fn right(&self, place: Self::Place, inner: Value, col: Value) -> Value;

    /// Whether the neighbours in a row of the right side are neighbours in memory.
    fn lies_by_rows(&self) -> Value {
        constant(false, DType::Bool)
    }

    /// How many neighbours in a column of the right side are cheaper to read together.
    fn piece_len(&self) -> usize {
        1
    }

    /// Reads `piece_len` elements, starting at a multiple of that.
    fn right_piece(&self, place: Self::Place, inner: Value, col: Value) -> Vec<Value> {
        vec![self.right(place, inner, col)]
    }

    fn write(&self, place: Self::Place, row: Value, col: Value, sum: Value);
}

#[derive(Clone, Copy)]
pub struct Extents {
    pub batch: usize,
    pub rows: usize,
    pub inner: usize,
    pub cols: usize,
}

/// The key of a product's kernel. Its operands are cast to `dtype`.
#[derive(Hash)]
struct Kernel<P> {
    product: P,
    dtype: DType,
    sizes: [Given; 3],
}

impl Extents {
    fn kernel<P>(self, call: &mut Call, product: P, dtype: DType) -> Result<Kernel<P>> {
        Ok(Kernel { product, dtype, sizes: [call.int(self.rows)?, call.int(self.inner)?, call.int(self.cols)?] })
    }

    /// Multiplies tiles, if the type is one that tiles multiply.
    pub fn tiled<P: Product>(self, name: &'static str, mut call: Call, product: P, dtype: DType) -> Result<()> {
        if !dtype.is_float() {
            return self.plain(name, call, product, dtype);
        }
        let kernel = self.kernel(&mut call, product, dtype)?;
        let [down, across] = if P::MAY_BE_THIN && self.rows <= THIN_ROWS { [1, THIN_COLS] } else { [SIDE; 2] };
        let grid = [self.batch, self.rows.div_ceil(down), self.cols.div_ceil(across)];
        call.blocks(name, &grid, LANES, kernel, |kernel| match P::MAY_BE_THIN {
            true => branch(kernel.sizes[0].get().le(THIN_ROWS as i32), || thin(kernel), || square(kernel)),
            false => square(kernel),
        })
    }

    /// Gives each element of the result to one thread.
    pub fn plain(self, name: &'static str, mut call: Call, product: impl Product, dtype: DType) -> Result<()> {
        let kernel = self.kernel(&mut call, product, working_type(dtype))?;
        call.each(name, self.batch * self.rows * self.cols, kernel, plain)
    }
}

fn thin<P: Product>(Kernel { product, dtype, sizes }: &Kernel<P>) {
    let ([_, inner, cols], place, wide) = (sizes.map(Given::get), product.place(position(0)), working_type(*dtype));
    let (row, left, piece) = (position(1), position(2) * THIN_COLS as i32, product.piece_len() as i32);
    // Neighbouring lanes read neighbouring elements of the right side, whichever way it lies.
    let lies_by_rows = product.lies_by_rows();
    let [partial] = generate(&[LANES], |number| {
        let (by_columns, by_rows) = (number.div_rem(GROUP as i32), number.div_rem(THIN_COLS as i32));
        let (col, lane) = (lies_by_rows.choose(by_rows.1, by_columns.0), lies_by_rows.choose(by_rows.0, by_columns.1));
        let sum = Variable::new(constant(0, wide));
        for_range(lane * piece, inner, GROUP as i32 * piece, |start| {
            for (index, right) in (0..).zip(product.right_piece(place, start, left + col)) {
                let term = product.left(place, row, start + index).cast(wide) * right.cast(wide);
                sum.set(sum.get() + if index == 0 { term } else { (start + index).lt(inner).choose(term, 0) });
            }
        });
        [sum.get()]
    });
    let [partial] = generate(&[THIN_COLS, GROUP], |number| {
        let (col, lane) = number.div_rem(GROUP as i32);
        [partial.at(lies_by_rows.choose(lane * THIN_COLS as i32 + col, number))]
    });
    for_each([partial.fold(|a, b| a + b)], |col, [sum]| {
        when((left + col).lt(cols), || product.write(place, row, left + col, sum));
    });
}

fn square<P: Product>(Kernel { product, dtype, sizes }: &Kernel<P>) {
    let ([rows, inner, cols], place) = (sizes.map(Given::get), product.place(position(0)));
    let (top, left) = (position(1) * SIDE as i32, position(2) * SIDE as i32);
    let sums = Tile::variable(working_type(*dtype), &[SIDE, SIDE]);
    for_range(inner.like(0), inner, DEPTH as i32, |start| {
        let [a] = generate(&[SIDE, DEPTH], |number| {
            let (row, at) = (top + number / DEPTH as i32, start + number % DEPTH as i32);
            [(row.lt(rows) & at.lt(inner)).choose(product.left(place, row, at).cast(*dtype), 0)]
        });
        let [b] = generate(&[DEPTH, SIDE], |number| {
            let (at, col) = (start + number / SIDE as i32, left + number % SIDE as i32);
            [(at.lt(inner) & col.lt(cols)).choose(product.right(place, at, col).cast(*dtype), 0)]
        });
        sums.add_product(a, b);
    });
    for_each([sums], |number, [sum]| {
        let (row, col) = (top + number / SIDE as i32, left + number % SIDE as i32);
        when(row.lt(rows) & col.lt(cols), || product.write(place, row, col, sum));
    });
}

fn plain<P: Product>(Kernel { product, dtype, sizes }: &Kernel<P>, number: Value) {
    let [rows, inner, cols] = sizes.map(Given::get);
    let (line, col) = number.div_rem(cols);
    let (batch, row) = line.div_rem(rows);
    let (place, sum) = (product.place(batch), Variable::new(constant(0, *dtype)));
    for_range(inner.like(0), inner, 1, |at| {
        sum.set(sum.get() + product.left(place, row, at).cast(*dtype) * product.right(place, at, col).cast(*dtype));
    });
    product.write(place, row, col, sum.get());
}

/// One value, or one for each channel.
#[derive(Clone, Copy, Hash)]
pub struct PerChannel(Memory, Given);

impl PerChannel {
    pub fn new(call: &mut Call, x: &Array) -> Result<PerChannel> {
        let step = x.layout().axes().next().filter(|&(size, _)| size > 1).map_or(0, |(_, stride)| stride);
        Ok(PerChannel(call.read(x)?, call.int(step)?))
    }

    pub fn get(self, channel: Value) -> Value {
        self.0.get(channel * self.1.get())
    }
}

/// A contiguous result, and what happens to each sum on the way there.
#[derive(Hash)]
pub struct Finish {
    bias: Option<PerChannel>,
    residual: Option<(Memory, Axes)>,
    activation: Option<Unary>,
    out: Memory,
}

impl Finish {
    pub fn new(call: &mut Call, epilogue: &Epilogue, inputs: &[&Array], out: &Array) -> Result<Finish> {
        let (bias, residual) = epilogue.operands(inputs);
        let bias = bias.map(|bias| PerChannel::new(call, bias)).transpose()?;
        let residual = match residual {
            Some(x) => Some((call.read(x)?, Axes::new(call, &[&x.layout().broadcast(out.sizes())])?)),
            None => None,
        };
        Ok(Finish { bias, residual, activation: epilogue.activation, out: call.write(out)? })
    }

    /// Writes the element that comes `number`-th in the result.
    pub fn write(&self, number: Value, channel: Value, sum: Value) {
        let residual = self.residual.as_ref().map(|(x, axes)| x.get(axes.offsets(number)[0]));
        let terms = self.bias.map(|bias| bias.get(channel)).into_iter().chain(residual);
        let sum = terms.fold(sum, |sum, term| sum + term.cast(sum.dtype()));
        self.out.set(number, self.activation.map_or(sum, |function| sum.unary(function)));
    }
}
