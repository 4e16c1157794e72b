//! Converting a slice to another element type, as [`Element::from_scalar`] converts one value.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use tegula_core::{DType, Element, bf16, f16, with_element};
use tegula_simd::{Isa, math};

pub fn cast(isa: Isa, from: DType, to: DType, x: &[u8], out: &mut [u8]) {
    macro_rules! vectorized {
        (|$x:ident: $T:ty| $value:expr) => {
            isa.vectorize_into(
                out,
                #[inline(always)]
                |out| {
                    map(
                        x,
                        out,
                        #[inline(always)]
                        |$x: $T| $value,
                    )
                },
            )
        };
    }
    match (from, to) {
        (DType::F16, DType::F32) => cast_slice::<u8, f16>(x).convert_to_f32_slice(cast_slice_mut(out)),
        (DType::F32, DType::F16) => cast_slice_mut::<u8, f16>(out).convert_from_f32_slice(cast_slice(x)),
        (DType::BF16, DType::F32) => vectorized!(|bits: u16| u32::from(bits) << 16),
        (DType::F32, DType::BF16) => map(x, out, bf16::from_f32),
        // Quantized models cast at every layer.
        (DType::U8, DType::F32) => vectorized!(|x: u8| f32::from(x)),
        (DType::I8, DType::F32) => vectorized!(|x: i8| f32::from(x)),
        (DType::I32, DType::F32) => vectorized!(|x: i32| x as f32),
        (DType::F32, DType::U8) => vectorized!(|x: f32| math::to_i32(x).clamp(0, 255) as u8),
        (DType::F32, DType::I8) => vectorized!(|x: f32| math::to_i32(x).clamp(-128, 127) as i8),
        (DType::F32, DType::I32) => vectorized!(|x: f32| math::to_i32(x)),
        (DType::I32, DType::U8 | DType::I8) => vectorized!(|x: i32| x as u8),
        _ => {
            with_element!(from, From => with_element!(to, To => map(x, out, |x| From::load(x).to_scalar().to::<To>().store())))
        }
    }
}

#[inline(always)]
fn map<X: Pod, Y: Pod>(x: &[u8], out: &mut [u8], f: impl Fn(X) -> Y) {
    for (out, &x) in cast_slice_mut(out).iter_mut().zip(cast_slice(x)) {
        *out = f(x);
    }
}
