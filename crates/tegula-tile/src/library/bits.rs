//! `to_bits` and `from_bits`. The CPU copy of a kernel calls the floats' own.

use tegula_core::{bf16, f16};

use super::prelude::*;
use crate::builder;
use crate::stage::staged::Staged;

fn bitcast<T, U: Primitive>(value: Staged<T>) -> Staged<U> {
    Staged::holding(vec![builder::scalar(ir::Op::Bitcast, &[value.register()], U::DTYPE)])
}

macro_rules! floats {
    ($($float:ty: $bits:ty),*) => {$(
        impl Staged<$float> {
            pub fn to_bits(self) -> Staged<$bits> {
                bitcast(self)
            }

            pub fn from_bits(bits: Staged<$bits>) -> Self {
                bitcast(bits)
            }
        }

        #[library]
        impl<S: TileShape> Tile<$float, S> {
            /// The bits of each element.
            pub fn to_bits(&self) -> Tile<$bits, S> {
                self.map(|x| x.to_bits())
            }
        }
    )*};
}

floats!(f16: u16, bf16: u16, f32: u32, f64: u64);
