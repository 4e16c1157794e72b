//! Ops that read or write the positions that other tensors name. An index out of range is an error.

use tegula_core::{DType, Dim, Result, Shape, ensure};
use tegula_graph::Op;

use super::axes::{names_a_scalar, position};
use super::shaping::from_start;
use super::{
    Reduction, add, broadcast_to, cast, eq, flatten, full, ge, iota, le, lt, minimum, mul, reshape, squeeze, sub,
    unsqueeze, where_,
};
use crate::dispatch::{apply, apply_in_place};
use crate::{Device, Extents, ScalarOrTensor, Tensor, shape};

fn as_indices(op: &str, indices: &Tensor) -> Result<Tensor> {
    ensure!(indices.dtype().is_integer(), DTypeMismatch, "{op}: indices must be integers, not {}", indices.dtype());
    match indices.dtype() {
        // Past `i64::MAX` it would wrap, and count from the end.
        DType::U64 => cast(&minimum(indices, i64::MAX)?, DType::I64),
        _ => cast(indices, DType::I64),
    }
}

/// Picks whole positions of an axis. The axes of `indices` take its place.
pub fn index_select(x: &Tensor, axis: i64, indices: &Tensor) -> Result<Tensor> {
    if names_a_scalar(x.rank(), axis) {
        let count = indices.shape().numel();
        ensure!(count.may_equal(&Dim::ONE), ShapeMismatch, "index_select: a scalar takes one index, not {count}");
        return reshape(&index_select(&unsqueeze(x, 0)?, 0, indices)?, shape![]);
    }
    apply(Op::Gather(position("index_select", x, axis)?), &[x, &as_indices("index_select", indices)?])
}

/// The rows of `table` that `indices` name.
pub fn embedding(indices: &Tensor, table: &Tensor) -> Result<Tensor> {
    index_select(table, 0, indices)
}

/// An `i64` tensor with a new last axis of `classes` positions, which is 1 at each index and 0 elsewhere.
pub fn one_hot(indices: &Tensor, classes: impl Into<Dim>) -> Result<Tensor> {
    let all = iota(classes)?;
    // Looking each index up checks its range.
    let chosen = index_select(&all, 0, &as_indices("one_hot", indices)?)?;
    cast(&eq(unsqueeze(&chosen, -1)?, all)?, DType::I64)
}

/// Picks single elements: for axis 1, `result[i, j, k] = x[i, indices[i, j, k], k]`.
pub fn gather(x: &Tensor, axis: i64, indices: &Tensor) -> Result<Tensor> {
    if x.rank().max(indices.rank()) <= 1 && x.rank().min(indices.rank()) == 0 {
        return reshape(&gather(&flatten(x, 0, -1)?, axis, &flatten(indices, 0, -1)?)?, indices.shape());
    }
    apply(Op::GatherElements(position("gather", x, axis)?), &[x, &as_indices("gather", indices)?])
}

/// The reverse of [`gather`]: writes `values`, which broadcast to the shape of `indices`, into `target`.
/// With a reduction they are combined with what is there; without, the last to reach a position stays.
pub fn scatter_<'a>(
    target: &mut Tensor,
    axis: i64,
    indices: &Tensor,
    values: impl Into<ScalarOrTensor<'a>>,
    reduction: Option<Reduction>,
) -> Result<()> {
    let values = broadcast_to(&*values.into().to_tensor(target.dtype())?, indices.shape())?;
    if target.rank().max(indices.rank()) <= 1 && target.rank().min(indices.rank()) == 0 {
        let (indices, values) = (flatten(indices, 0, -1)?, flatten(&values, 0, -1)?);
        return write_flattened(target, -1, |row| scatter_(row, axis, &indices, values, reduction));
    }
    let op = Op::Scatter(position("scatter_", target, axis)?, reduction);
    apply_in_place(op, target, &[&as_indices("scatter_", indices)?, &values])
}

/// Writes to `target` with its axes up to `last` merged into one.
fn write_flattened(target: &mut Tensor, last: i64, write: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<()> {
    let shape = target.shape();
    // The view takes the target's place, or the write would find the elements shared, and copy them.
    *target = flatten(target, 0, last)?;
    let outcome = write(target);
    *target = reshape(target, shape)?;
    outcome
}

/// One index into the leading axes, flattened, for each combination of `indices`.
fn flat_indices(op: &str, shape: &Shape, indices: &[&Tensor]) -> Result<Tensor> {
    let fits = (1..=shape.len()).contains(&indices.len());
    ensure!(fits, ShapeMismatch, "{op}: {} index tensors do not suit the shape {shape}", indices.len());
    if let [only] = indices {
        return as_indices(op, only);
    }
    shape.iter().zip(indices).try_fold(Tensor::scalar(0_i64), |flat, (extent, indices)| {
        // Looking each index up checks its range. The table is one repeated value, whatever the extent.
        let (table, indices) =
            (broadcast_to(&full(shape![], extent, DType::I64.on(Device::Cpu))?, [extent])?, as_indices(op, indices)?);
        let extents = index_select(&table, 0, &indices)?;
        add(mul(add(flat, lt(&indices, 0)?)?, extents)?, indices)
    })
}

/// NumPy's `x[a, b, ..]`: the index tensors broadcast together, and their shape replaces the leading axes.
pub fn index(x: &Tensor, indices: &[&Tensor]) -> Result<Tensor> {
    let flat = flat_indices("index", &x.shape(), indices)?;
    index_select(&flatten(x, 0, indices.len() as i64 - 1)?, 0, &flat)
}

/// NumPy's `target[a, b, ..] = values`: the reverse of [`index`]. The reduction is as in [`scatter_`].
pub fn index_put_<'a>(
    target: &mut Tensor,
    indices: &[&Tensor],
    values: impl Into<ScalarOrTensor<'a>>,
    reduction: Option<Reduction>,
) -> Result<()> {
    let shape = target.shape();
    let flat = flat_indices("index_put_", &shape, indices)?;
    let (row, count) = (Shape::from(&shape[indices.len()..]), flat.shape().numel());
    let rows = row.splice(0..0, std::slice::from_ref(&count));
    let values = broadcast_to(&*values.into().to_tensor(target.dtype())?, row.splice(0..0, &flat.shape()))?;
    let column = Shape::from(vec![Dim::ONE; rows.len()]).with(0, count);
    let (flat, values) = (broadcast_to(&reshape(&flat, column)?, &rows)?, reshape(&values, &rows)?);
    if indices.len() == 1 {
        return scatter_(target, 0, &flat, values, reduction);
    }
    write_flattened(target, indices.len() as i64 - 1, |rows| scatter_(rows, 0, &flat, values, reduction))
}

/// Writes `values`, of the same rank, into the box of `target` that starts at `starts` and has their shape.
pub fn slice_assign_(target: &mut Tensor, starts: impl Into<Extents>, values: &Tensor) -> Result<()> {
    let (starts, shape) = (starts.into().resolve("slice_assign_")?, target.shape());
    let fits = starts.len() == shape.len();
    ensure!(fits, ShapeMismatch, "slice_assign_: {starts} is not one start for each axis of {shape}");
    let starts = starts.iter().zip(shape.iter()).map(|(start, extent)| from_start(start, extent)).collect();
    let op = Op::SliceAssign { starts, steps: shape.iter().map(|_| 1).collect() };
    apply_in_place(op, target, &[&cast(values, target.dtype())?])
}

/// The coordinates of the non-zero elements in row-major order, as `i64[count, rank]`.
pub fn nonzero(x: &Tensor) -> Result<Tensor> {
    apply(Op::NonZero, &[&cast(x, DType::Bool)?])
}

/// The elements where the mask, which broadcasts to `x`, is true, in one row.
pub fn masked_select(x: &Tensor, mask: &Tensor) -> Result<Tensor> {
    let chosen = nonzero(&flatten(&broadcast_to(mask, x.shape())?, 0, -1)?)?;
    index_select(&flatten(x, 0, -1)?, 0, &squeeze(&chosen, 1)?)
}

/// `x`, with `value` where the mask is true.
pub fn masked_fill<'a>(x: &Tensor, mask: &Tensor, value: impl Into<ScalarOrTensor<'a>>) -> Result<Tensor> {
    where_(mask, &*value.into().to_tensor(x.dtype())?, x)
}

/// Column minus row, for the last two axes.
fn diagonals(op: &str, x: &Tensor) -> Result<Tensor> {
    ensure!(x.rank() >= 2, ShapeMismatch, "{op}: it takes matrices, not {}", x.tensor_type());
    sub(iota(x.dim(-1)?)?, unsqueeze(&iota(x.dim(-2)?)?, 1)?)
}

/// Zeroes each matrix above the given diagonal, 0 being the main one.
pub fn tril(x: &Tensor, diagonal: impl Into<Dim>) -> Result<Tensor> {
    where_(&le(diagonals("tril", x)?, diagonal.into())?, x, false)
}

/// Zeroes each matrix below the given diagonal, 0 being the main one.
pub fn triu(x: &Tensor, diagonal: impl Into<Dim>) -> Result<Tensor> {
    where_(&ge(diagonals("triu", x)?, diagonal.into())?, x, false)
}
