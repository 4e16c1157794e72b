//! Weights that are quantized in blocks: how they lie in a GPU's memory, how they get there, and how tile kernels read
//! them.
//!
//! Columns are grouped in tiles of 16, and a tile's quants in steps that hold 8 words of each column. A step is `[8
//! pairs of columns, 4 lanes, 2 columns, 2 words]`, so a warp reads it with one load of 16 bytes to a lane, and each
//! lane gets what tensor cores want of it: of every 32 quants of its two columns, the same piece of 8. The padding is
//! arbitrary.

use std::ops::Range;

use tegula_core::{DType, Result, f16};
use tegula_device::Array;
use tegula_graph::BlockRecords;

use super::Queue;
use super::call::{Call, Given, Memory};
use tegula_tile::builder::Value;

pub const TILE: usize = 16;
/// The quants of a column that are read together. They share a block.
pub const PIECE: usize = 8;
const STEP_WORDS: usize = 8;
/// Records are uploaded about this many bytes at a time, so that loading takes little more memory than the weights do.
const UPLOAD_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub struct Quantized {
    pub bits: usize,
    /// The quants in a block.
    pub block: usize,
    /// `u32[tiles, words]`.
    pub quants: Array,
    /// `[tiles, blocks, 16]`, in `f16` if that holds all of these and the zero points exactly, and otherwise in `f32`.
    pub scales: Array,
    /// Likewise. Without these, every zero point is the middle quant.
    pub zeros: Option<Array>,
    /// Whether every zero point is an integer in the quants' range.
    pub zeros_are_quants: bool,
}

/// The lowest bit of a word's `index`-th quant. Neighbouring 4-bit quants lie 16 bits apart, as two half floats do.
fn place(bits: i32, index: Value) -> Value {
    (if bits == 4 { index / 2 * 4 + index % 2 * 16 } else { index * 8 }).cast(DType::U32)
}

impl Quantized {
    pub fn upload(queue: &Queue, &BlockRecords { ref records, bits, len, rows }: &BlockRecords) -> Result<Quantized> {
        let &[cols, blocks, record] = records.sizes().first_chunk().expect("records have three axes");
        let (mut are_halves, mut has_zeros, mut zeros_are_quants) = (true, false, true);
        let (is_half, middle) = (|x: f32| f16::from_f32(x).to_f32() == x, f32::from(1_u8 << (bits - 1)));
        for record in records.elements::<f32>()[records.span()].chunks_exact(record) {
            let (scale, zero) = (record[0], record[1]);
            are_halves &= is_half(scale);
            if zero != middle {
                (are_halves, has_zeros) = (are_halves && is_half(zero), true);
                zeros_are_quants &= f32::from(zero as u8) == zero && zero < 2.0 * middle;
            }
        }
        let (tiles, steps) = (cols.div_ceil(TILE), (rows * bits).div_ceil(32 * STEP_WORDS));
        let per_block = || queue.empty(if are_halves { DType::F16 } else { DType::F32 }, &[tiles, blocks, TILE]);
        let (scales, zeros) = (per_block()?, has_zeros.then(per_block).transpose()?);
        let quants = queue.empty(DType::U32, &[tiles, steps * STEP_WORDS * TILE])?;
        let weights = Quantized { bits, block: len, quants, scales, zeros, zeros_are_quants };
        for cols in slabs(queue, cols, blocks * record * 4, UPLOAD_BYTES).filter(|_| rows > 0) {
            let records = queue.on_device(&records.view(records.layout().slice(0, cols.start, cols.len(), 1)))?;
            weights.columns(cols).arrange(queue, &records)?;
        }
        Ok(weights)
    }

    /// The first of these must begin a tile.
    pub fn columns(&self, cols: Range<usize>) -> Quantized {
        let tiles = |x: &Array| x.view(x.layout().slice(0, cols.start / TILE, cols.len().div_ceil(TILE), 1));
        let (quants, scales, zeros) = (tiles(&self.quants), tiles(&self.scales), self.zeros.as_ref().map(tiles));
        Quantized { quants, scales, zeros, ..*self }
    }

    fn arrange(&self, queue: &Queue, records: &Array) -> Result<()> {
        let strides = |call: &mut Call| Ok([call.int(records.layout().strides[0])?, call.int(records.sizes()[2])?]);
        let mut call = Call::new(queue);
        let sizes: Result<_> = strides(&mut call);
        let per_tile = call.int(self.quants.sizes()[1])?;
        let kernel = (call.read(records)?, call.write(&self.quants)?, sizes?, per_tile, self.bits as i32);
        call.each(
            "arrange_quants",
            self.quants.numel(),
            kernel,
            |&(from, to, [column, record], per_tile, bits), number| {
                let (tile, at) = number.div_rem(per_tile.get());
                let (step, pair, lane, side, second) = (at / 128, at / 16 % 8, at / 4 % 4, at / 2 % 2, at % 2);
                let word = step * STEP_WORDS as i32 + if bits == 4 { second * 4 + lane } else { lane * 2 + second };
                let (col, (block, word)) = (tile * TILE as i32 + pair * 2 + side, word.div_rem(record.get() - 2));
                let quants = from.get(col * column.get() + block * record.get() + 2 + word);
                let moved =
                    |index: i32| ((quants >> (index * bits)) & ((1 << bits) - 1)) << place(bits, number.like(index));
                to.set(number, (1..32 / bits).map(moved).fold(moved(0), |word, quant| word | quant));
            },
        )?;
        for (field, values) in [&self.scales].into_iter().chain(&self.zeros).enumerate() {
            let (mut call, floats) = (Call::new(queue), records.reinterpret(DType::F32, records.layout().clone()));
            let [column, record] = strides(&mut call)?;
            let sizes = [column, record, call.int(records.sizes()[1])?, call.int(field)?];
            let kernel = (call.read(&floats)?, call.write(values)?, sizes);
            call.each("arrange_scales", values.numel(), kernel, |&(from, to, sizes), number| {
                let ([column, record, blocks, field], (line, col)) =
                    (sizes.map(Given::get), number.div_rem(TILE as i32));
                let (tile, block) = line.div_rem(blocks);
                to.set(number, from.get((tile * TILE as i32 + col) * column + block * record + field));
            })?;
        }
        Ok(())
    }
}

/// Divides columns into runs of whole tiles, as few and as even as can be with about `most_bytes` to each. Under a limit
/// on memory, each takes a quarter of what is left at most.
pub fn slabs(queue: &Queue, cols: usize, column_bytes: usize, most_bytes: usize) -> impl Iterator<Item = Range<usize>> {
    let most_bytes = queue.stream.gpu().room().map_or(most_bytes, |room| (room / 4).clamp(1, most_bytes));
    let count = (cols * column_bytes).div_ceil(most_bytes).max(1);
    let width = cols.div_ceil(count).max(1).next_multiple_of(TILE);
    (0..cols).step_by(width).map(move |start| start..cols.min(start + width))
}

/// [`Quantized`] as a tile kernel's argument.
#[derive(Hash)]
pub struct Reader {
    bits: i32,
    block: i32,
    quants: Memory,
    scales: Memory,
    zeros: Option<Memory>,
    /// The words and the scales of a tile.
    per_tile: [Given; 2],
}

impl Reader {
    pub fn new(call: &mut Call, Quantized { bits, block, quants, scales, zeros, .. }: &Quantized) -> Result<Reader> {
        Ok(Reader {
            bits: *bits as i32,
            block: *block as i32,
            quants: call.read(quants)?,
            scales: call.read(scales)?,
            zeros: zeros.as_ref().map(|zeros| call.read(zeros)).transpose()?,
            per_tile: [call.int(quants.sizes()[1])?, call.int(scales.sizes()[1] * TILE)?],
        })
    }

    pub fn get(&self, row: Value, col: Value) -> Value {
        let (word, index) = row.div_rem(32 / self.bits);
        self.weight(self.word(word, col), index, self.scale_and_zero(row, col))
    }

    /// The [`PIECE`] weights from `row` on, which must be a multiple of that.
    pub fn piece(&self, row: Value, col: Value) -> Vec<Value> {
        let (per_word, block) = (32 / self.bits, self.scale_and_zero(row, col));
        let words = (0..PIECE as i32 / per_word).map(|word| self.word(row / per_word + word, col));
        words.flat_map(|word| (0..per_word).map(move |index| self.weight(word, row.like(index), block))).collect()
    }

    /// A column's `word`-th word.
    fn word(&self, word: Value, col: Value) -> Value {
        let ((tile, col), (step, word)) = (col.div_rem(TILE as i32), word.div_rem(STEP_WORDS as i32));
        let (lane, second) = if self.bits == 4 { (word % 4, word / 4) } else { word.div_rem(2) };
        self.quants.get(tile * self.per_tile[0].get() + step * 128 + col / 2 * 16 + lane * 4 + col % 2 * 2 + second)
    }

    fn scale_and_zero(&self, row: Value, col: Value) -> [Value; 2] {
        let (tile, col) = col.div_rem(TILE as i32);
        let at = tile * self.per_tile[1].get() + row / self.block * TILE as i32 + col;
        let zero = self.zeros.map_or_else(|| row.like(1 << (self.bits - 1)), |zeros| zeros.get(at));
        [self.scales.get(at), zero].map(|value| value.cast(DType::F32))
    }

    fn weight(&self, word: Value, index: Value, [scale, zero]: [Value; 2]) -> Value {
        (((word >> place(self.bits, index)) & ((1 << self.bits) - 1)).cast(DType::F32) - zero) * scale
    }
}
