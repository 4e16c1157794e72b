//! Computes small integer tensors as expressions while tracing, so that arithmetic on shapes leaves no ops behind.

use tegula_core::{DType, Dim, Layout, Result, TensorType};
use tegula_device::Array;
use tegula_graph::op::{Binary, Reduction, Unary};
use tegula_graph::{MAX_EXTENT_WEIGHT, Op};

use super::assumptions::is_zero;
use crate::Tensor;
use crate::settings::backend;
use crate::tensor::Repr;

/// Enough for two paddings on each axis of a tensor of the greatest rank.
const MAX_VALUES: i64 = 64;

/// The values and type of an op's result, if they follow from sizes alone.
pub fn evaluate(op: &Op, inputs: &[&Tensor]) -> Result<Option<(Vec<Dim>, TensorType)>> {
    let Some(values) = inputs.iter().map(|input| values_of(input)).collect::<Option<Vec<_>>>() else { return Ok(None) };
    if inputs.is_empty() || !op.is_bound() {
        return Ok(None);
    }
    let types: Vec<TensorType> = inputs.iter().map(|input| input.tensor_type()).collect();
    let ty = op.infer(&types)?;
    let result = match op {
        _ if !holds_sizes(&ty) => None,
        Op::Gather(_) | Op::GatherElements(_) | Op::Scatter(_, None) => moved(op, inputs, values, Some(1))?,
        Op::Concat(_) | Op::Pad(_) | Op::FullOf(_) | Op::Fill | Op::SliceAssign { .. } => {
            moved(op, inputs, values, None)?
        }
        Op::Reshape(_) | Op::Permute(_) | Op::Broadcast(_) | Op::Slice { .. } | Op::Contiguous => {
            moved(op, inputs, values, None)?
        }
        Op::Reduce(reduction, _) if ty.shape.numel() == 1 && ty.dtype == DType::I64 => reduced(*reduction, &values[0]),
        _ if op.is_elementwise() => elementwise(op, &types, &values, &ty),
        _ => None,
    };
    let is_tame = |value: &Dim| *value != Dim::UNDEFINED && value.weight() <= MAX_EXTENT_WEIGHT;
    Ok(result.filter(|values| values.iter().all(is_tame)).map(|values| (values, ty)))
}

fn holds_sizes(ty: &TensorType) -> bool {
    let is_small = ty.shape.is_concrete() && ty.shape.numel().as_i64().is_some_and(|count| count <= MAX_VALUES);
    matches!(ty.dtype, DType::I64 | DType::I32 | DType::Bool) && is_small
}

fn values_of(tensor: &Tensor) -> Option<Vec<Dim>> {
    match &tensor.0 {
        Repr::Traced(traced) => traced.values.as_deref().map(<[Dim]>::to_vec),
        Repr::Ready(_) if holds_sizes(&tensor.tensor_type()) => tensor.to_dims().ok(),
        _ => None,
    }
}

/// For an op that only moves elements: runs it on indices into a table of the `Dim`s, and looks the results up.
fn moved(op: &Op, inputs: &[&Tensor], values: Vec<Vec<Dim>>, indices: Option<usize>) -> Result<Option<Vec<Dim>>> {
    let (mut table, mut arrays) = (vec![], vec![]);
    for (position, (input, values)) in inputs.iter().zip(values).enumerate() {
        arrays.push(match &input.0 {
            Repr::Ready(array) if indices == Some(position) => array.clone(),
            _ if indices == Some(position) => return Ok(None),
            _ => Array::from_slice(&Vec::from_iter((table.len() as i64..).take(values.len())), &input.sizes()?)?,
        });
        table.extend(values);
    }
    let positions = tegula_graph::evaluate(backend(), op, &arrays.iter().collect::<Vec<_>>())?;
    Ok(Some(positions.scalars().map(|position| table[position.to::<u64>() as usize].clone()).collect()))
}

fn reduced(reduction: Reduction, values: &[Dim]) -> Option<Vec<Dim>> {
    let combine = match reduction {
        Reduction::Sum => Binary::Add,
        Reduction::Product => Binary::Mul,
        Reduction::Max => Binary::Maximum,
        Reduction::Min => Binary::Minimum,
        _ => return None,
    };
    let (first, rest) = values.split_first()?;
    Some(vec![rest.iter().try_fold(first.clone(), |all, value| binary(combine, &all, value, DType::I64))?])
}

fn elementwise(op: &Op, types: &[TensorType], values: &[Vec<Dim>], ty: &TensorType) -> Option<Vec<Dim>> {
    let sizes = ty.shape.sizes().ok()?;
    let spread = |ty: &TensorType| Some(Layout::contiguous(&ty.shape.sizes().ok()?).broadcast(&sizes));
    let layouts: Vec<Layout> = types.iter().map(spread).collect::<Option<_>>()?;
    let element = |index| {
        let operands: Vec<&Dim> =
            values.iter().zip(&layouts).map(|(values, layout)| &values[layout.offset_of(index)]).collect();
        let value = match (op, &operands[..]) {
            (Op::Binary(function), [a, b]) => binary(*function, a, b, types[0].dtype)?,
            (Op::Select, [condition, a, b]) => condition.choose(a, b),
            (Op::Cast(DType::Bool), [x]) => Dim::ONE - x.equals(&Dim::ZERO),
            (Op::Cast(_), [x]) => (*x).clone(),
            (Op::Unary(Unary::Not), [x]) if ty.dtype == DType::Bool => Dim::ONE - *x,
            (Op::Unary(Unary::Neg), [x]) => -*x,
            (Op::Unary(Unary::Abs), [x]) => x.maximum(-*x),
            (Op::Unary(Unary::Relu), [x]) => x.maximum(0),
            _ => return None,
        };
        // Picking one of several values, or dividing one, leaves it in range.
        let may_overflow = match op {
            Op::Binary(function) => matches!(function, Binary::Add | Binary::Sub | Binary::Mul),
            _ => matches!(op, Op::Cast(_) | Op::Unary(Unary::Neg | Unary::Abs)),
        };
        Some(if may_overflow && ty.dtype == DType::I32 { wrapped(value) } else { value })
    };
    (0..sizes.iter().product()).map(element).collect()
}

/// What an `i32` holds for a value.
fn wrapped(value: Dim) -> Dim {
    const RANGE: i64 = 1 << 32;
    if let Some(number) = value.as_i64() {
        return (number as i32).into();
    }
    let turns = (&value - i32::MIN) / RANGE;
    if is_zero(&turns, true) == Some(true) { value } else { value - turns * RANGE }
}

fn binary(function: Binary, a: &Dim, b: &Dim, dtype: DType) -> Option<Dim> {
    // `Dim` rounds down, and fails on a zero divisor where a tensor gives 0.
    let (floors, truncates) = (*b.bounds().start() > 0, *b.bounds().start() > 0 && *a.bounds().start() >= 0);
    Some(match function {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::FloorDiv if floors => a / b,
        Binary::Remainder if floors => a % b,
        Binary::Div if truncates => a / b,
        Binary::Rem if truncates => a % b,
        Binary::Maximum => a.maximum(b),
        Binary::Minimum => a.minimum(b),
        Binary::And if dtype == DType::Bool => a.minimum(b),
        Binary::Or if dtype == DType::Bool => a.maximum(b),
        Binary::Equal => a.equals(b),
        Binary::NotEqual => Dim::ONE - a.equals(b),
        Binary::Less => a.less_than(b),
        Binary::LessOrEqual => Dim::ONE - b.less_than(a),
        _ => return None,
    })
}
