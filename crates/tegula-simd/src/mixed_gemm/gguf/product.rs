//! Chooses the kernels of a product, and takes them through its panels.

use super::form::{Gguf, MAX_LEN, with_format};
use super::kernels::{Tiles, few, tiles, unpack};
use super::packing::Panels;
use super::rows::round;
use crate::int8::dot::{ByteDot, dispatch_bytes};
use crate::matrix::{blocks, even_block};
use crate::mixed_gemm::Packed;
use crate::mixed_gemm::rounded::Rounding;
use crate::mixed_gemm::streams::STREAMS;
use crate::window::Window;
use crate::{Cpu, Epilogue, Matrix, scratch};

/// So many weights are unpacked at a time. With their scales and a tile's rows, they fit the first-level cache.
const UNPACKED_WEIGHTS: usize = 16 << 10;

type Few = fn(Matrix<f32>, &[u8], &mut [f32], Window);

/// The kernels of one format, for one instruction set.
struct Kernels {
    round: fn(i32, &[f32], &mut [f32]),
    /// For one row, and for two.
    few: [Few; 2],
    unpack: fn(&[u8], &mut [f32], &mut [f32]),
    tiles: fn(Tiles, Window),
}

impl Kernels {
    fn new<D: ByteDot>(format: Gguf) -> Kernels {
        macro_rules! like {
            ($format:ident) => {
                (round::<D, { Gguf::$format as usize }> as _, tiles::<D, { Gguf::$format as usize }> as _)
            };
        }
        // Once they are unpacked, these differ in nothing but their center.
        let (round, tiles) = match format {
            Gguf::Q4_0 | Gguf::Q5_0 => like!(Q4_0),
            Gguf::Q4_1 | Gguf::Q4_K => like!(Q4_1),
            Gguf::Q5_1 | Gguf::Q5_K => like!(Q5_1),
            Gguf::Q8_0 | Gguf::IQ4_NL => like!(Q8_0),
            Gguf::Q3_K | Gguf::Q6_K | Gguf::Levels => like!(Q6_K),
            Gguf::Q2_K => like!(Q2_K),
        };
        with_format!(format, F => Kernels { round, few: [few::<D, F, 1>, few::<D, F, 2>], unpack: unpack::<D, F>, tiles })
    }
}

pub(in crate::mixed_gemm) fn matmul(
    cpu: Cpu,
    a: Matrix<f32>,
    format: Gguf,
    b: Packed,
    epilogue: Epilogue,
    out: &mut [f32],
) {
    let (panels, form) = (Panels::new(cpu.isa, format, b.rows), format.form());
    let (kernels, data) = (dispatch_bytes!(cpu.isa, D => Kernels::new::<D>(format)), &b.data[..panels.len(b.cols)]);
    let round = |values: &[f32], out: &mut [f32]| (kernels.round)(form.center(), values, out);
    let rounding = Rounding { len: b.rows, words: b.rows / form.group * form.record(), round: &round };
    rounding.multiply(cpu, a, (panels.width, data.len()), epilogue, out, &|a, cols, out| {
        let data = &data[panels.len(cols.start)..];
        if let Some(few) = kernels.few.get(a.rows - 1) {
            let scales = STREAMS * form.factor_count() * panels.width;
            scratch::with([scales], |[scales]| few(a, data, scales, out));
        } else {
            multiply_unpacked(&kernels, panels, a, data, out);
        }
    });
}

/// `data` starts at the first panel of `out`.
fn multiply_unpacked(kernels: &Kernels, panels: Panels, a: Matrix<f32>, mut data: &[u8], mut out: Window) {
    let (Panels { count, width, .. }, form) = (panels, panels.format.form());
    let step = even_block(count, (UNPACKED_WEIGHTS / width).max(MAX_LEN) / form.len);
    let [row_words, unpacked_words] = [form.record(), form.unpacked() * width].map(|words| words * form.groups());
    scratch::with([step * unpacked_words, form.factor_count() * width], |[unpacked, scales]| {
        for cols in blocks(0..out.cols(), width) {
            for part in blocks(0..count, step) {
                let packed = data.split_off(..part.len() * width * form.bytes()).expect("the panel exists");
                let b = &mut unpacked[..part.len() * unpacked_words];
                (kernels.unpack)(packed, scales, b);
                let a = a.part(0..a.rows, part.start * row_words..part.end * row_words);
                let upcoming = &data[..packed.len().min(data.len())];
                (kernels.tiles)(Tiles { a, b, goes_on: part.start > 0, upcoming }, out.part(0..a.rows, cols.clone()));
            }
        }
    });
}
