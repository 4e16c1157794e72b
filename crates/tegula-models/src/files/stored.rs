//! One tensor in a file of weights, whichever kind of file that is.

use std::ops::Range;

use tegula_core::{DType, Result, bail};
use tegula_runtime::quantization::gguf::Format;
use tegula_runtime::{Tensor, WatchedFile, ops, shape};

#[derive(Clone)]
pub struct Stored {
    pub file: WatchedFile,
    pub range: Range<usize>,
    pub encoding: Encoding,
    /// As it lies in the file, and in weights, not bytes.
    pub shape: Vec<usize>,
    pub conversion: Conversion,
}

#[derive(Clone)]
pub enum Encoding {
    Float(DType),
    Blocks(&'static Format),
    /// A type that is an error only if the tensor is used.
    Other(String),
}

/// What a converter did to a weight, and is undone as it is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Conversion {
    None,
    Transposed,
    OneAdded,
    /// In each head, the two rows that RoPE turns together were made neighbours. They had been half a head apart.
    Paired {
        head_width: usize,
    },
}

impl Encoding {
    /// By its name in safetensors or in ggml, which agree on the floats.
    pub fn named(name: &str) -> Encoding {
        match name {
            "F32" => Encoding::Float(DType::F32),
            "F16" => Encoding::Float(DType::F16),
            "BF16" => Encoding::Float(DType::BF16),
            _ => Format::named(&name.to_lowercase()).map_or_else(|| Encoding::Other(name.into()), Encoding::Blocks),
        }
    }

    pub fn format(&self) -> Option<&'static Format> {
        if let Encoding::Blocks(format) = self { Some(format) } else { None }
    }

    pub fn is_same(&self, other: &Encoding) -> bool {
        match (self, other) {
            (Encoding::Float(a), Encoding::Float(b)) => a == b,
            (Encoding::Blocks(a), Encoding::Blocks(b)) => std::ptr::eq(*a, *b),
            _ => false,
        }
    }
}

impl Stored {
    pub fn new(file: WatchedFile, range: Range<usize>, encoding: Encoding, shape: Vec<usize>) -> Stored {
        Stored { file, range, encoding, shape, conversion: Conversion::None }
    }

    /// A part of it, along its first axis.
    pub fn rows(&self, first: usize, count: usize) -> Stored {
        let place = |row: usize| self.range.start + self.range.len() / self.shape[0] * row;
        let shape = [&[count], &self.shape[1..]].concat();
        Stored { range: place(first)..place(first + count), shape, ..self.clone() }
    }

    /// The weight in its own type, or as `f32` if it is in blocks. A large one may stay in the file until it is packed.
    pub fn floats(&self) -> Result<Tensor> {
        let read = |dtype, shape: &[usize]| Tensor::from_file(&self.file, self.range.clone(), dtype, shape);
        let floats = match &self.encoding {
            Encoding::Float(dtype) => read(*dtype, &self.shape)?,
            Encoding::Blocks(format) => {
                format.dequantize(&read(DType::U8, &[self.range.len()])?, &self.shape.iter().copied().collect())?
            }
            Encoding::Other(name) => bail!(Unsupported, "it is {name}, not F32, F16 or BF16"),
        };
        match self.conversion {
            Conversion::Transposed => floats.transpose(0, 1),
            Conversion::OneAdded => floats.cast(DType::F32)? - 1.0,
            Conversion::None | Conversion::Paired { .. } => self.in_order(floats),
        }
    }

    /// The blocks of a quantized matrix, as `u8[outputs, bytes of a row]`. Its rows are its outputs, even in an
    /// architecture that would have it transposed.
    pub fn blocks(&self) -> Result<Tensor> {
        let shape = [self.shape[0], self.range.len() / self.shape[0]];
        self.in_order(Tensor::from_file(&self.file, self.range.clone(), DType::U8, &shape)?)
    }

    fn in_order(&self, rows: Tensor) -> Result<Tensor> {
        let Conversion::Paired { head_width } = self.conversion else { return Ok(rows) };
        let row_len = rows.sizes()?[1..].iter().product::<usize>();
        let pairs = rows.reshape(shape![self.shape[0] / head_width, head_width / 2, 2, row_len])?;
        ops::transpose(&pairs, 1, 2)?.reshape(rows.shape())
    }
}
