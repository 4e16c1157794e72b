//! What the host knows of the integers that a GPU has yet to compute.

use tegula_core::{DType, Scalar};
use tegula_graph::Op;
use tegula_graph::op::{Binary, Reduction, Unary};

use crate::Tensor;
use crate::tensor::Repr;

/// The least and the greatest value that any element can have.
pub type Range = [i128; 2];

fn integer(value: Scalar) -> i128 {
    if let Scalar::UInt(value) = value { value.into() } else { value.to::<i64>().into() }
}

fn of_dtype(dtype: DType) -> Option<Range> {
    match dtype {
        DType::Bool => Some([0, 1]),
        _ if dtype.is_float() => None,
        _ => Some([f64::NEG_INFINITY, f64::INFINITY].map(|end| integer(Scalar::Float(end).cast(dtype)))),
    }
}

/// `None` for floats.
pub fn of_tensor(x: &Tensor) -> Option<Range> {
    let widest = of_dtype(x.dtype())?;
    Some(match &x.0 {
        Repr::Ready(array) if array.numel() == 1 && array.file_part().is_none() => {
            [integer(array.scalar_at(array.layout().offset)); 2]
        }
        Repr::Pending(pending) => pending.range.unwrap_or(widest),
        _ => widest,
    })
}

/// `None` if nothing is known beyond the type.
pub fn of_result(op: &Op, inputs: &[&Tensor], dtype: DType) -> Option<Range> {
    let [lowest, highest] = of_dtype(dtype).filter(|_| dtype != DType::Bool)?;
    let range = |index: usize| of_tensor(inputs[index]);
    let [low, high] = match op {
        Op::Bitcast(_) => return None,
        _ if op.is_view() => range(0)?,
        Op::Cast(_) | Op::FullOf(_) | Op::Gather(_) | Op::GatherElements(_) => range(0)?,
        Op::Unary(Unary::Relu) => range(0)?.map(|end| end.max(0)),
        Op::Binary(function) => binary(*function, range(0)?, range(1)?)?,
        Op::Select => range(1).zip(range(2)).map(|(a, b)| [a[0].min(b[0]), a[1].max(b[1])])?,
        Op::ArgReduce { axis, .. } => [0, i128::from(inputs[0].shape()[*axis].as_i64()?) - 1],
        Op::Reduce(Reduction::Sum, axes) => {
            let shape = inputs[0].shape();
            let terms = axes.iter().try_fold(1_i128, |terms, &axis| terms.checked_mul(shape[axis].as_i64()?.into()))?;
            binary(Binary::Mul, range(0)?, [terms; 2])?
        }
        _ => return None,
    };
    // Anything else may have wrapped.
    (lowest <= low && high <= highest).then_some([low, high])
}

fn binary(function: Binary, a: Range, b: Range) -> Option<Range> {
    Some(match function {
        Binary::Add => [a[0] + b[0], a[1] + b[1]],
        Binary::Sub => [a[0] - b[1], a[1] - b[0]],
        Binary::Maximum => [a[0].max(b[0]), a[1].max(b[1])],
        Binary::Minimum => [a[0].min(b[0]), a[1].min(b[1])],
        Binary::Mul => {
            let corners = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(i, j)| a[i].saturating_mul(b[j]));
            [*corners.iter().min()?, *corners.iter().max()?]
        }
        _ => return None,
    })
}
