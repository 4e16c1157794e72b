use std::fmt;
use std::str::FromStr;

use tegula_core::{DType, Error, Result, ensure, error};
use tegula_device::Device;

/// How precisely a device computes the `f32` parts of a model. The model's inputs and outputs keep their types, and
/// products are always summed in `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// As the model is written.
    #[default]
    F32,
    /// The operands of matrix products and convolutions may be rounded to 10 bits of mantissa. Only CUDA gains by it.
    Tf32,
    /// Weights and activations are `f16`, which overflows past 65,504.
    F16,
    /// Weights and activations are `bf16`, which has the range of `f32` and 7 bits of mantissa. A CPU rounds only the
    /// operands of products, and only where it has instructions that make those quicker.
    Bf16,
}

const NAMES: [(&str, Precision); 4] =
    [("f32", Precision::F32), ("tf32", Precision::Tf32), ("f16", Precision::F16), ("bf16", Precision::Bf16)];

impl Precision {
    /// The type in which a GPU stores activations.
    pub fn dtype(self) -> DType {
        match self {
            Precision::F32 | Precision::Tf32 => DType::F32,
            Precision::F16 => DType::F16,
            Precision::Bf16 => DType::BF16,
        }
    }

    /// Fails unless `device` offers it.
    #[doc(hidden)]
    pub fn check(self, device: Device) -> Result<()> {
        let is_offered = matches!(self, Precision::F32 | Precision::Bf16) || device != Device::Cpu;
        ensure!(is_offered, Unsupported, "the precision {self} needs a GPU: the CPU computes in f32 or bf16");
        Ok(())
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        NAMES.iter().filter(|(_, precision)| precision == self).try_for_each(|(name, _)| f.write_str(name))
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Precision> {
        let found = NAMES.iter().find(|(name, _)| *name == text).map(|&(_, precision)| precision);
        found.ok_or_else(|| error!(InvalidArgument, "{text:?} is not a precision: choose f32, tf32, f16 or bf16"))
    }
}
