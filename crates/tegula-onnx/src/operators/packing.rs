//! Small integers packed into words, lowest bits first.

use tegula_core::{DType, Result, bail, ensure, error};
use tegula_runtime::ops::PadMode;
use tegula_runtime::{Tensor, ops};

use super::{Call, Operator, one};

pub const OPERATORS: &[Operator] = &[one("Pack", 29, pack), one("Unpack", 29, unpack)];

/// A number written as `count` digits in base `radix`, the lowest first.
#[derive(Clone, Copy)]
struct Numeral {
    radix: i64,
    count: usize,
}

impl Numeral {
    fn binary(count: usize) -> Self {
        Self { radix: 2, count }
    }

    /// The node's groups of integers, and the bits that each is stored as.
    fn of_node(call: &Call) -> Result<(Self, Self)> {
        let (radix, count) = match (call.int("bits")?, call.int("radix")?, call.int("group_size")?) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(count @ 1..64)) => (radix, count as u32),
            _ => bail!(InvalidData, "it needs either bits from 1 to 8, or a radix from 2 to 256 and a group_size"),
        };
        let values = radix.checked_pow(count).ok_or_else(|| error!(InvalidData, "a group does not fit in 63 bits"))?;
        Ok((Self { radix, count: count as usize }, Self::binary((values - 1).ilog2() as usize + 1)))
    }

    fn powers(self) -> Result<Tensor> {
        Tensor::from_slice(&Vec::from_iter((0..self.count as u32).map(|digit| self.radix.pow(digit))), [self.count])
    }

    /// Joins each run of digits on the last axis, which is filled up with zeros.
    fn read(self, digits: &Tensor) -> Result<Tensor> {
        let (shape, len) = (digits.shape(), digits.dim(-1)?);
        let numbers = len.div_ceil(self.count);
        let digits = ops::pad(digits, [0], [&numbers * self.count - len], PadMode::Constant(0.into()))?;
        let digits = digits.reshape(shape.splice(shape.len() - 1..shape.len(), &[numbers, self.count.into()]))?;
        let terms = ops::mul(digits, self.powers()?)?;
        terms.sum(-1, false)?.cast(terms.dtype())
    }

    /// The reverse of [`Numeral::read`].
    fn write(self, numbers: &Tensor) -> Result<Tensor> {
        ops::remainder(ops::floor_divide(numbers.unsqueeze(-1)?, self.powers()?)?, self.radix)?.flatten(-2, -1)
    }
}

fn word(dtype: DType) -> Result<Numeral> {
    ensure!(matches!(dtype, DType::U8 | DType::U32), DTypeMismatch, "words must be u8 or u32, not {dtype}");
    Ok(Numeral::binary(8 * dtype.size()))
}

fn pack(call: &Call) -> Result<Tensor> {
    let ((group, bits), axis) = (Numeral::of_node(call)?, call.int_or("axis", -1)?);
    let (integers, dtype) = (call.indices(0)?.transpose(axis, -1)?, call.dtype_or("output_type", DType::U8)?);
    word(dtype)?.read(&bits.write(&group.read(&integers)?)?)?.cast(dtype)?.transpose(axis, -1)
}

fn unpack(call: &Call) -> Result<Tensor> {
    let ((group, bits), axis) = (Numeral::of_node(call)?, call.int_or("axis", -1)?);
    let (word, words, count) = (word(call.input(0)?.dtype())?, call.indices(0)?.transpose(axis, -1)?, call.dim(1)?);
    let needed = (count.div_ceil(group.count) * bits.count).div_ceil(word.count);
    let words = ops::shaped("the words", &words, words.shape().with(words.shape().axis(-1)?, needed))?;
    let integers = group.write(&bits.read(&word.write(&words)?)?)?;
    ops::narrow(&integers, -1, 0, count)?.cast(DType::U8)?.transpose(axis, -1)
}
