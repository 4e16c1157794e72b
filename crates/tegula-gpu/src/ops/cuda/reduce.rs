//! Sums, extremes and their positions, of floats.

use tegula_core::{DType, Layout, Result};
use tegula_device::Array;
use tegula_tile::ir::Binary;

use super::launch::{Launch, is_f32_or_half};
use super::walk::{AXES, LANES, Walk};
use crate::ops::Queue;
use crate::ops::pieces::{Cut, WARP, for_pieces, piece_len};

const SOURCE: &str = concat!(include_str!("walk.cu"), include_str!("reduce.cu"));

/// The order must match the enum in the kernel's source.
#[derive(Clone, Copy)]
enum Function {
    Sum,
    Max,
    Min,
    ArgMax,
    ArgMin,
}

/// Folds each piece of each line along the last axis. `x` and `out` are of type `own`, or else partial results in `f32`.
pub fn fold_pieces(
    queue: &Queue,
    x: &Array,
    piece_len: usize,
    (op, own): (Binary, DType),
    divisor: usize,
    out: &Array,
) -> Result<bool> {
    let function = match op {
        Binary::Add => Function::Sum,
        Binary::Maximum => Function::Max,
        Binary::Minimum => Function::Min,
        _ => return Ok(false),
    };
    let pass = Pass { function, own, piece_len, divisor, is_last: out.dtype() == own };
    if suits(queue, x, own) { pass.run(queue, x, out).map(|()| true) } else { Ok(false) }
}

/// Along the last axis.
pub fn arg_reduce(queue: &Queue, x: &Array, greatest: bool, out: &Array) -> Result<bool> {
    let (function, own) = (if greatest { Function::ArgMax } else { Function::ArgMin }, x.dtype());
    if !suits(queue, x, own) {
        return Ok(false);
    }
    let mut x = x.clone();
    loop {
        let pass = Pass { function, own, piece_len: piece_len(&x), divisor: 1, is_last: false };
        let keys = for_pieces(queue, &x, pass.piece_len, DType::U64)?;
        if keys.numel() == out.numel() {
            let out = out.view(Layout::contiguous(keys.sizes()));
            return Pass { is_last: true, ..pass }.run(queue, &x, &out).map(|()| true);
        }
        pass.run(queue, &x, &keys)?;
        x = keys;
    }
}

fn suits(queue: &Queue, x: &Array, own: DType) -> bool {
    queue.stream.gpu().runs_handwritten() && is_f32_or_half(own) && x.sizes().len() <= AXES
}

struct Pass {
    function: Function,
    own: DType,
    piece_len: usize,
    divisor: usize,
    is_last: bool,
}

impl Pass {
    fn run(self, queue: &Queue, x: &Array, out: &Array) -> Result<()> {
        let Cut { layouts: [starts, positions, results], len, stride, by_warps } =
            Cut::new(x.layout(), self.piece_len, out.layout());
        let walk = Walk::new(&[positions, results, starts]).expect("it has few enough axes");
        let mut launch = Launch::new(queue, "reduce", SOURCE);
        launch.element("T", self.own).constant("FUNCTION", self.function as usize).read(x)?.write(out)?;
        launch.ints([len, self.piece_len, stride])?.ints([by_warps, x.dtype() == self.own, self.is_last])?;
        walk.pass(launch.float(self.divisor as f32))?;
        launch.run(out.numel().div_ceil(if by_warps { LANES / WARP } else { LANES }), LANES, 0)
    }
}
