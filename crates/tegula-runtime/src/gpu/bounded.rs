//! Extents that stay on a GPU.
//!
//! A tensor with such an extent is *padded*: its memory is sized by the extent's bound, and what lies past the true
//! extent is arbitrary. An op that treats each position on its own just runs on the padding too. One that would let the
//! padding count first masks it, by a kernel that reads the extent. Any other op has the extent read back, once.

use std::any::Any;
use std::sync::OnceLock;

use tegula_core::{Bindings, DType, Deferred, Dim, Result, Shape, Symbol, TensorType};
use tegula_device::counters::Count;
use tegula_graph::Op;
use tegula_graph::op::Reduction;

use super::ranges;
use crate::dispatch::apply_on;
use crate::stream::Pending;
use crate::tensor::Repr;
use crate::{Stream, Tensor, ops, shape};

/// A read-back costs less than making more elements than this, most of which may be padding.
const MAX_PADDED_ELEMENTS: i64 = 1 << 26;

pub struct BoundedExtent {
    /// One integer, from 0 to `bound`.
    count: Tensor,
    bound: i64,
    pub stream: Stream,
    value: OnceLock<Result<i64>>,
}

impl Deferred for BoundedExtent {
    fn wait(&self) -> Result<i64> {
        let read_back = || {
            Count::ReadBack.record();
            self.count.item()
        };
        self.value.get_or_init(read_back).clone()
    }
}

impl BoundedExtent {
    fn create(count: Tensor, bound: i64, stream: &Stream) -> Dim {
        Symbol::deferred(BoundedExtent { count, bound, stream: stream.clone(), value: OnceLock::new() }, false).into()
    }

    pub fn of(symbol: &Symbol) -> Option<&BoundedExtent> {
        (symbol.source()? as &dyn Any).downcast_ref()
    }

    fn of_dim(dim: &Dim) -> Option<&BoundedExtent> {
        BoundedExtent::of(dim.as_symbol()?)
    }

    fn count(&self) -> Result<Tensor> {
        ops::cast(&self.count, DType::I64)?.reshape(shape![])
    }
}

/// The value of a tensor of one element as an extent, if it is on a GPU and has a bound.
pub fn as_extent(x: &Tensor, pending: &Pending) -> Option<Dim> {
    pending.extent.clone().or_else(|| {
        let [low, high] = ranges::of_tensor(x).filter(|_| pending.stream.gpu.is_some())?;
        let is_bounded = low >= 0 && high <= MAX_PADDED_ELEMENTS.into();
        is_bounded.then(|| BoundedExtent::create(x.clone(), high as i64, &pending.stream))
    })
}

/// Runs the op with no read-back, if it makes or meets a bounded extent and can.
pub fn apply(stream: &Stream, op: &Op, inputs: &[&Tensor], result: &TensorType) -> Result<Option<Tensor>> {
    if let Op::NonZero = op {
        return Ok(nonzero(stream, inputs[0]));
    }
    let shapes: Vec<Shape> = inputs.iter().map(|x| x.shape()).collect();
    let Some(bounds) = bounds(op, inputs, &shapes, &result.shape) else { return Ok(None) };
    let padded_shape = result.shape.bind(&bounds)?;
    let mut padded = inputs.iter().map(|x| with_padding(x, &bounds)).collect::<Result<Vec<_>>>()?;
    let most = padded.iter().filter_map(|x| x.shape().numel().as_i64()).fold(MAX_PADDED_ELEMENTS, i64::max);
    if padded_shape.numel().as_i64().is_none_or(|count| count > most) {
        return Ok(None);
    }
    let is_number = |extent: &Dim| extent.as_i64().is_some();
    let long_axes = |shape: &Shape| shape.iter().filter(|&extent| *extent != 1).cloned().collect::<Vec<_>>();
    // Whether two different symbolic extents broadcast depends on their values.
    let lines_up =
        |shape: &Shape| shape.iter().rev().zip(result.shape.iter().rev()).all(|(own, all)| *own == 1 || own == all);
    let padded_op = match op {
        Op::Dims(dims, ty) if dims.len() == 1 && ty.dtype == DType::I64 => return size(&dims[0], ty),
        Op::Empty(_) | Op::Full(..) | Op::Iota(_) | Op::Random(..) if result.rank() == 1 => op.bind(&bounds)?,
        Op::Empty(_) | Op::Full(..) | Op::Permute(_) | Op::Contiguous | Op::Bitcast(_) => op.bind(&bounds)?,
        Op::Scan(..) => op.clone(),
        Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast(_) | Op::FullOf(_) | Op::Broadcast(_)
            if shapes.iter().all(lines_up) =>
        {
            op.bind(&bounds)?
        }
        Op::Reshape(_) if long_axes(&shapes[0]) == long_axes(&result.shape) => Op::Reshape(padded_shape),
        Op::Slice { axis, .. } if op.is_bound() && is_number(&shapes[0][*axis]) => op.clone(),
        Op::Gather(axis) if shapes[0][*axis].as_i64().is_some_and(|extent| extent > 0) => {
            padded[1] = masked(stream, &padded[1], &shapes[1], 0..shapes[1].len(), 0.0)?;
            op.clone()
        }
        Op::Reduce(Reduction::Mean, axes) => return mean(inputs[0], axes).map(Some),
        Op::Reduce(reduction, axes) => {
            let neutral = reduction.of_nothing(result.dtype).to();
            padded[0] = masked(stream, &padded[0], &shapes[0], axes.iter().copied(), neutral)?;
            op.clone()
        }
        _ => return Ok(None),
    };
    let computed = apply_on(Some(stream), padded_op, &padded.iter().collect::<Vec<_>>())?;
    Ok(Some(without_padding(computed, result.clone())))
}

/// The bound of each symbol, if there are some, and each extent is a number or one bounded symbol.
fn bounds(op: &Op, inputs: &[&Tensor], shapes: &[Shape], result: &Shape) -> Option<Bindings> {
    let (mut bounds, mut are_plain) = (Bindings::new(), true);
    let mut note = |dim: &Dim| match dim.as_symbol().zip(BoundedExtent::of_dim(dim)) {
        Some((symbol, extent)) => _ = bounds.insert(symbol.clone(), extent.bound),
        None => are_plain &= dim.as_i64().is_some(),
    };
    op.visit_dims(&mut note);
    shapes.iter().chain([result]).flat_map(|shape| shape.iter()).for_each(note);
    let has_room = |(x, shape): (&&Tensor, &Shape)| {
        shape.is_concrete() || matches!(&x.0, Repr::Pending(pending) if pending.is_padded)
    };
    (are_plain && !bounds.is_empty() && inputs.iter().zip(shapes).all(has_room)).then_some(bounds)
}

/// The whole of a tensor's memory, as an ordinary tensor.
fn with_padding(x: &Tensor, bounds: &Bindings) -> Result<Tensor> {
    let mut x = x.clone();
    if let Repr::Pending(pending) = &mut x.0
        && pending.is_padded
    {
        (pending.ty.shape, pending.is_padded) = (pending.ty.shape.bind(bounds)?, false);
    }
    Ok(x)
}

fn without_padding(mut x: Tensor, ty: TensorType) -> Tensor {
    if let Repr::Pending(pending) = &mut x.0 {
        (pending.is_padded, pending.ty) = (!ty.shape.is_concrete(), ty);
    }
    x
}

/// `padded`, with `neutral` past the true extents of some axes.
fn masked(
    stream: &Stream,
    padded: &Tensor,
    shape: &Shape,
    axes: impl Iterator<Item = usize>,
    neutral: f64,
) -> Result<Tensor> {
    let mut bounded = axes.filter_map(|axis| Some((axis, BoundedExtent::of_dim(&shape[axis])?)));
    bounded.try_fold(padded.clone(), |x, (axis, extent)| {
        let along = Shape::from(vec![Dim::ONE; shape.len() - axis]).with(0, extent.bound);
        let positions = apply_on(Some(stream), Op::Iota(extent.bound.into()), &[])?.reshape(along)?;
        ops::where_(&ops::lt(positions, extent.count()?)?, &x, ops::cast(&Tensor::scalar(neutral), x.dtype())?)
    })
}

/// An extent as a tensor, which remembers that it is that extent.
fn size(dim: &Dim, ty: &TensorType) -> Result<Option<Tensor>> {
    let Some(extent) = BoundedExtent::of_dim(dim) else { return Ok(None) };
    let mut size = extent.count()?.reshape(&ty.shape)?;
    if let Repr::Pending(pending) = &mut size.0 {
        (pending.extent, pending.range) = (Some(dim.clone()), Some([0, extent.bound.into()]));
    }
    Ok(Some(size))
}

fn mean(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let axes: Vec<i64> = axes.iter().map(|&axis| axis as i64).collect();
    let wide = ops::cast(x, if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 })?;
    let mean = axes.iter().try_fold(ops::sum(&wide, &axes, true)?, |sum, &axis| ops::div(sum, ops::size(x, axis)?))?;
    ops::cast(&mean, x.dtype())
}

fn nonzero(stream: &Stream, mask: &Tensor) -> Option<Tensor> {
    let (gpu, mask, shape) = (stream.gpu.clone()?, mask.clone(), mask.shape());
    let bound = shape.numel().as_i64()?;
    let types =
        vec![TensorType::new(DType::I64, [bound, shape.len() as i64]), TensorType::new(DType::I64, Shape::default())];
    let mut results =
        stream.compute_all(types, move || gpu.stream.padded_nonzero(&mask.into_array_on(gpu.device)?).map(Vec::from));
    let count = BoundedExtent::create(results.pop()?, bound, stream);
    Some(without_padding(results.pop()?, TensorType::new(DType::I64, [count, shape.len().into()])))
}
