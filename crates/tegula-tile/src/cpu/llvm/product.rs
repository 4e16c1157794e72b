//! Products of tiles, in blocks of sums that stay in registers. With its sizes known, a small product needs none of the
//! calls and edge cases of the general routine. It adds in the same order, and so gives the same bits.

use tegula_core::DType;
use tegula_simd::{Isa, matmul};

use super::arithmetic::{cast, narrow, widen};
use super::printer::Printer;
use super::text::{Kind, Value, int};
use crate::cpu::file::Slot;

/// Beyond this, there is little to gain over the general routine for `f32`.
const DEEPEST: usize = 128;

/// For the operands of a product with so many rows.
pub fn is_printed(isa: Isa, tiles: &[Slot], rows: usize) -> bool {
    let &[c, a, b] = tiles else { unreachable!("the program was verified") };
    let is_apart = [a, b].iter().all(|operand| operand.start != c.start);
    let sizes @ [_, depth, _] = [rows, a.len / rows, c.len / rows];
    is_apart && (c.dtype == DType::F64 || depth <= DEEPEST && matmul::tile_adds_in_order(isa, sizes))
}

impl Printer<'_> {
    /// Adds `a·b` to `c`.
    pub fn product(&mut self, tiles @ [c, ..]: [Slot; 3], rows: usize) {
        let dtype = if c.dtype == DType::F64 { DType::F64 } else { DType::F32 };
        let wide @ [sums, a, _] = tiles.map(|tile| {
            let own = if tile.dtype == dtype { tile } else { self.room.allocate(dtype, tile.len) };
            self.convert(own, tile);
            own
        });
        let (lanes, sizes @ [_, columns]) =
            (self.isa.lanes() * size_of::<f32>() / dtype.size(), [a.len / rows, c.len / rows]);
        // The sums take up to three quarters of the registers, of which AVX2 has 16 and the others 32.
        let most = if self.isa.name() == "avx2" { 12 } else { 24 };
        // A block is at least six rows deep, for each load of `b` to pay.
        let across = (1..=most / 6).rfind(|&vectors| (columns / lanes).is_multiple_of(vectors)).unwrap_or(1);
        self.each_run(columns, across * lanes, |printer, left, width| {
            let widths = Vec::from_iter((0..width).step_by(lanes).map(|done| lanes.min(width - done)));
            let blocks = rows.div_ceil((most / widths.len()).min(8));
            let down = rows.div_ceil(blocks);
            printer.each_run(rows, down, |printer, top, down| printer.block(wide, sizes, [top, left], down, &widths));
        });
        self.convert(c, sums);
    }

    /// Between floats, of which a 16-bit one comes only from `f32`. Tiles of one type are taken to be the same.
    fn convert(&mut self, to: Slot, from: Slot) {
        if to.dtype != from.dtype {
            self.each_run(to.len, self.isa.lanes(), |printer, start, len| {
                let (given, code) = (printer.load_run(from, start, len), &mut printer.code);
                let [source, target] =
                    [from, to].map(|own| if own.dtype == DType::F64 { own.dtype } else { DType::F32 });
                let given = widen(code, &given, from.dtype);
                let converted = cast(code, &given, source, target);
                let converted = narrow(code, &converted, to.dtype);
                printer.store_run(to, start, &converted);
            });
        }
    }

    /// The address of an element of a matrix with so many columns.
    fn corner(&mut self, matrix: Slot, columns: usize, [row, column]: [&Value; 2]) -> Value {
        let above = self.code.binary("mul nuw nsw", row, &int(columns));
        let position = self.code.binary("add nuw nsw", &above, column);
        self.place(matrix, &position)
    }

    /// So many rows of the result, each of which is some vectors of these widths. As in the routines, `f32` sums start
    /// at zero and are fused with their products, and `f64` sums start at `c` and are not.
    fn block(
        &mut self,
        [c, a, b]: [Slot; 3],
        [depth, columns]: [usize; 2],
        [top, left]: [&Value; 2],
        down: usize,
        widths: &[usize],
    ) {
        let (kind, past) = (Kind::of(c.dtype), |elements: usize| int(elements * c.dtype.size()));
        let (is_fused, first) = (kind == Kind::Float, self.corner(c, columns, [top, left]));
        let sums = Vec::from_iter((0..down * widths.len()).map(|number| {
            let (i, j, code) = (number / widths.len(), number % widths.len(), &mut self.code);
            let (ty, place) = (kind.times(widths[j]), code.offset(&first, &past(i * columns + j * widths[0])));
            let (sum, start) = (code.variable(ty), if is_fused { ty.zero() } else { code.load(ty, &place) });
            code.store(&sum, &start);
            (sum, ty, place)
        }));
        self.count(&int(0), &int(depth), 1, |printer, step| {
            let (factors, row) = (printer.corner(a, depth, [top, step]), printer.corner(b, columns, [step, left]));
            let code = &mut printer.code;
            let terms = Vec::from_iter(widths.iter().enumerate().map(|(j, &width)| {
                let address = code.offset(&row, &past(j * widths[0]));
                code.load(kind.times(width), &address)
            }));
            for (i, sums) in sums.chunks(widths.len()).enumerate() {
                let address = code.offset(&factors, &past(i * depth));
                let factor = code.load(kind.times(1), &address);
                for ((sum, ty, _), term) in sums.iter().zip(&terms) {
                    let (factor, earlier) = (code.spread(&factor, ty.lanes), code.load(*ty, sum));
                    let later = if is_fused {
                        code.function("fma", &[&factor, term, &earlier])
                    } else {
                        let product = code.binary("fmul", &factor, term);
                        code.binary("fadd", &earlier, &product)
                    };
                    code.store(sum, &later);
                }
            }
        });
        for (sum, ty, place) in &sums {
            let mut total = self.code.load(*ty, sum);
            if is_fused {
                let earlier = self.code.load(*ty, place);
                total = self.code.binary("fadd", &total, &earlier);
            }
            self.code.store(place, &total);
        }
    }
}
