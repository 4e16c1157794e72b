use std::fmt;

use tegula_core::{DType, Scalar};
use tegula_device::Array;

use super::Tensor;

/// A tensor with more elements than this shows only the ends of each axis.
const MAX_IN_FULL: usize = 1000;
const SHOWN_AT_EACH_END: usize = 3;
const DEFAULT_DECIMALS: usize = 4;

/// The type alone. Never waits.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({})", self.tensor_type())
    }
}

/// The values in aligned rows, then the type. `{:.2}` sets the decimals. Waits for a stream.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let array = match self.array() {
            Ok(array) => array,
            Err(_) if self.is_traced() => return write!(f, "traced {}", self.tensor_type()),
            Err(error) => return write!(f, "failed {}: {error}", self.tensor_type()),
        };
        if array.numel() == 0 {
            return write!(f, "[] {array:?}");
        }
        let mut pieces = vec![];
        lay_out(&array, 0, array.layout().offset, &mut pieces);
        let values = || pieces.iter().filter_map(|piece| piece.as_ref().ok().copied());
        let style = Style::of(values(), array.dtype(), f.precision());
        let width = values().map(|value| style.show(value).len()).max().unwrap_or(0);
        for piece in &pieces {
            match piece {
                Ok(value) => write!(f, "{:>width$}", style.show(*value))?,
                Err(punctuation) => f.write_str(punctuation)?,
            }
        }
        write!(f, " {array:?}")
    }
}

/// Lists the values to show, and the punctuation around them.
fn lay_out(array: &Array, axis: usize, offset: usize, pieces: &mut Vec<Result<Scalar, String>>) {
    let Some((size, stride)) = array.layout().axes().nth(axis) else { return pieces.push(Ok(array.scalar_at(offset))) };
    let separator = match array.sizes().len() - axis - 1 {
        0 => ", ".to_owned(),
        inner => format!(",{}{}", "\n".repeat(inner.min(2)), " ".repeat(axis + 1)),
    };
    let elided = array.numel() > MAX_IN_FULL && size > 2 * SHOWN_AT_EACH_END;
    let (head, tail) = if elided { (SHOWN_AT_EACH_END, size - SHOWN_AT_EACH_END) } else { (size, size) };
    for index in (0..head).chain(tail..size) {
        pieces.push(Err(match index {
            0 => "[".to_owned(),
            _ if index == tail => format!("{separator}...{separator}"),
            _ => separator.clone(),
        }));
        lay_out(array, axis + 1, offset + index * stride, pieces);
    }
    pieces.push(Err("]".to_owned()));
}

/// One notation for all the floats shown.
struct Style {
    decimals: usize,
    scientific: bool,
}

impl Style {
    fn of(values: impl Iterator<Item = Scalar>, dtype: DType, decimals: Option<usize>) -> Style {
        let sizes: Vec<f64> = values.map(|value| value.to::<f64>().abs()).filter(|size| size.is_normal()).collect();
        let largest = sizes.iter().copied().fold(0.0, f64::max);
        let scientific = dtype.is_float() && (largest >= 1e8 || (largest > 0.0 && largest < 1e-3));
        let whole = !scientific && sizes.iter().all(|size| size.fract() == 0.0);
        Style { decimals: decimals.unwrap_or(if whole { 1 } else { DEFAULT_DECIMALS }), scientific }
    }

    fn show(&self, value: Scalar) -> String {
        let decimals = self.decimals;
        match value {
            Scalar::Float(value) if self.scientific => format!("{value:.decimals$e}"),
            Scalar::Float(value) => format!("{value:.decimals$}"),
            other => other.to_string(),
        }
    }
}
