//! What each fused op means, in simpler ops.
//!
//! A back end runs these graphs for the cases that it has no kernel for, and its kernels are tested against them.

use std::cell::RefCell;

use tegula_core::{DType, Dim, Result, Shape, TensorType};
use tegula_device::Array;

use super::Binary::{Add, And, Div, Equal, Less, LessOrEqual, Maximum, Minimum, Mul, NotEqual, Or, Sub};
use super::Unary::{Abs, Clamp, Exp, IsNan, Log1p, Neg, RoundTiesEven, Sqrt};
use super::{Attention, Binary, Epilogue, Exact, NanPolicy, Norm, Padding, Patches, Reduction, Unary};
use crate::{Builder, Graph, NodeId, Op, family};

const INFINITY: f64 = f64::INFINITY;

impl Op {
    /// A graph of simpler ops with the same result, for fixed sizes that pass the shape rule. A primitive has none.
    pub fn decomposition(&self, types: &[TensorType]) -> Result<Option<Graph>> {
        let builder = RefCell::new(Builder::default());
        let input = |ty: &TensorType| Value { id: builder.borrow_mut().input("", ty.clone()), builder: &builder };
        let inputs = &Vec::from_iter(types.iter().map(input))[..];
        let result = match self {
            Op::Softmax { log } => softmax(inputs[0].widened()?, *log)?.cast(types[0].dtype)?,
            Op::Norm(norm) => normalize(norm, inputs)?.cast(types[0].dtype)?,
            Op::Attention(op) => attention(op, inputs)?.cast(types[0].dtype)?,

            Op::MatMul(epilogue) if *epilogue != epilogue.bare() => {
                apply_epilogue(inputs[0].apply(Op::MatMul(epilogue.bare()), &inputs[1..2])?, -1, epilogue, inputs, 2)?
            }
            Op::Conv(conv, epilogue) if *epilogue != epilogue.bare() => {
                let dequantizer = epilogue.requantize.and_then(|requantize| requantize.input);
                let x = dequantizer.map_or(Ok(inputs[0]), |from| inputs[0].apply(Op::Dequantize(from), &[]))?;
                apply_epilogue(
                    x.apply(Op::Conv(conv.clone(), epilogue.bare()), &inputs[1..2])?,
                    1,
                    epilogue,
                    inputs,
                    2,
                )?
            }
            Op::MatMulInteger(Some(epilogue)) => {
                let sums = inputs[0].apply(Op::MatMulInteger(None), &inputs[1..4])?;
                apply_epilogue(sums.cast(DType::F32)?.binary(Mul, inputs[4])?, -1, epilogue, inputs, 5)?
            }
            Op::ConvInteger(patches, epilogue) => {
                im2col(patches, inputs[0], inputs[2])?.apply(Op::MatMulInteger(*epilogue), &inputs[1..])?
            }
            Op::MatMulInteger(None) => {
                let centered = |at: usize| inputs[at].cast(DType::I32)?.binary(Sub, inputs[at + 2].cast(DType::I32)?);
                centered(0)?.matmul(centered(1)?)?
            }

            Op::Quantize(to) => {
                let rounded = inputs[0].with(Div, to.scale.0)?.unary(RoundTiesEven)?.with(Add, to.zero)?;
                rounded.cast(to.dtype)?.cast(DType::I32)?.with(Sub, to.lowest())?.cast(DType::U8)?
            }
            Op::Dequantize(from) => inputs[0].cast(DType::F32)?.with(Sub, from.zero.0)?.with(Mul, from.scale.0)?,
            Op::DynamicQuantParams => dynamic_quant_params(inputs[0])?,
            Op::DynamicQuantize => {
                let parameter = |at: i64| Op::Slice { axis: 0, start: at.into(), len: Dim::ONE, step: 1 };
                let [scale, zero] = [0, 1].map(|at| inputs[1].apply(parameter(at), &[])?.reshape(Shape::default()));
                inputs[0].binary(Div, scale?)?.unary(RoundTiesEven)?.binary(Add, zero?)?.cast(DType::U8)?
            }
            Op::Map(program) => {
                let mut values = inputs.to_vec();
                for instruction in program.iter() {
                    let operands = Vec::from_iter(instruction.operands.iter().map(|&operand| values[operand]));
                    values.push(operands[0].apply(instruction.op.clone(), &operands[1..])?);
                }
                values[values.len() - 1]
            }

            family!(structure | view | in_place | movement) => return Ok(None),
            Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast(_) => return Ok(None),
            Op::Reduce(..) | Op::ArgReduce { .. } | Op::Scan(..) | Op::ArgSort { .. } => return Ok(None),
            Op::MatMul(_) | Op::Conv(..) | Op::Pool(_) | Op::Recurrent(_) | Op::Resample { .. } => return Ok(None),
            Op::Progression(_) | Op::ProgressionLen | Op::Fft { .. } | Op::Determinant => return Ok(None),
            Op::PagedAttention(_) | Op::GroupedMatMul => return Ok(None),
            Op::Nms(_) | Op::RoiPooling(_) => return Ok(None),
        };
        Ok(Some(builder.take().finish(vec![result.id])))
    }
}

fn softmax(x: Value, log: bool) -> Result<Value> {
    let shifted = x.binary(Sub, x.reduce(Reduction::Max)?)?;
    let powers = shifted.unary(Exp)?;
    if !log {
        return powers.binary(Div, powers.reduce(Reduction::Sum)?);
    }
    // The maximum contributes exp(0) = 1, which is left to `log1p`: in the sum it would round the small terms away.
    let is_max = shifted.with(Equal, 0)?;
    let ties = is_max.cast(x.ty().dtype)?.reduce(Reduction::Sum)?.with(Sub, 1)?;
    let others = is_max.select(x.like(0), powers)?.reduce(Reduction::Sum)?;
    shifted.binary(Sub, others.binary(Add, ties)?.unary(Log1p)?)
}

fn normalize<'a>(norm: &Norm, inputs: &[Value<'a>]) -> Result<Value<'a>> {
    let x = inputs[0].widened()?;
    let deviation = if norm.centered { x.binary(Sub, x.reduce(Reduction::Mean)?)? } else { x };
    let variance = deviation.binary(Mul, deviation)?.reduce(Reduction::Mean)?;
    let normalized = deviation.binary(Div, variance.with(Add, norm.epsilon.0)?.unary(Sqrt)?)?;
    let steps = norm.scale.then_some(Mul).into_iter().chain(norm.bias.then_some(Add));
    steps.zip(&inputs[1..]).try_fold(normalized, |y, (function, parameter)| y.binary(function, parameter.widened()?))
}

fn attention<'a>(op: &Attention, inputs: &[Value<'a>]) -> Result<Value<'a>> {
    let starts = inputs.last().filter(|_| op.is_packed);
    let inputs = inputs.iter().map(|x| x.widened()).collect::<Result<Vec<_>>>()?;
    let (query, (mask, replacements)) = (inputs[0], op.operands(&inputs));
    let [heads, queries, keys] = [(0, 1), (0, 2), (1, 2)].map(|(input, axis)| inputs[input].ty().shape[axis].clone());
    let [key, value] = [inputs[1], inputs[2]].map(|x| {
        let shape = x.ty().shape;
        let repeated = shape.splice(2..2, &[&heads / shape[1].maximum(1)]);
        x.reshape(repeated.with(2, 1))?.apply(Op::Broadcast(repeated), &[])?.reshape(shape.with(1, &heads))
    });
    let (key, value) = (key?.apply(Op::Permute([0, 1, 3, 2].into()), &[])?, value?);
    let mut scores = query.matmul(key)?.with(Mul, op.scale.0)?;
    if let Some(&mask) = mask {
        scores = scores.binary(Add, mask)?;
    }
    if let Some(&replacements) = replacements {
        scores = replacements.with(Less, INFINITY)?.select(replacements, scores)?;
    }
    let (zero, softmax) = (query.like(0), |scores: Value<'a>| scores.apply(Op::Softmax { log: false }, &[]));
    match op.nan_policy {
        NanPolicy::Propagate => return softmax(scores)?.matmul(value),
        NanPolicy::ZeroWeights => return softmax(scores).and_then(|w| w.unary(IsNan)?.select(zero, w))?.matmul(value),
        NanPolicy::SkipMasked => {}
    }

    let past = op.causal.as_ref().unwrap_or(&keys).minimum(&keys).maximum(-&queries);
    let positions = |len: &Dim| query.add(Op::Iota(len.clone()), &[]);
    let ahead = positions(&keys)?.binary(Sub, positions(&queries)?.reshape([&queries, &Dim::ONE].into())?)?;
    let mut seen = ahead.with(LessOrEqual, past.evaluate(&Default::default())? as f64)?;
    if let Some(mask) = mask {
        seen = seen.binary(And, mask.with(NotEqual, -INFINITY)?)?;
    }
    if let Some(&starts) = starts {
        let column = positions(&keys)?.reshape([&keys, &Dim::ONE].into())?;
        let sequences = starts.binary(LessOrEqual, column)?.cast(DType::I32)?.reduce(Reduction::Sum)?;
        seen = seen.binary(And, sequences.binary(Equal, sequences.reshape([&keys].into())?)?)?;
    }
    let scores = seen.select(scores, query.like(-INFINITY))?;
    let weights = scores.reduce(Reduction::Max)?.with(Equal, -INFINITY)?.select(zero, softmax(scores)?)?;
    // 0 times a masked infinity or NaN would be NaN. So the product takes only finite values, and each infinity is added
    // afterwards for the queries that see it. A NaN counts as both infinities, whose sum is NaN.
    let mut result = weights.matmul(value.unary(Abs)?.with(Less, INFINITY)?.select(value, zero)?)?;
    for infinity in [INFINITY, -INFINITY] {
        let places = value.with(Equal, infinity)?.binary(Or, value.unary(IsNan)?)?;
        let counts = seen.cast(DType::F32)?.matmul(places.cast(DType::F32)?)?;
        result = counts.with(Equal, 0)?.select(result, result.with(Add, infinity)?)?;
    }
    Ok(result)
}

/// Gathers the patches of `x`, which has its channels last.
fn im2col<'a>(patches: &Patches, x: Value<'a>, zero: Value<'a>) -> Result<Value<'a>> {
    let (Patches { kernel, window, padding }, result) = (patches, patches.shape(&x.ty().shape)?);
    let (axes, none) = (kernel.len(), [Dim::ZERO]);
    let [before, after] =
        [&padding.before, &padding.after].map(|pads| pads.splice(axes..axes, &none).splice(0..0, &none));
    let padded = x.apply(Op::Pad(Box::new(Padding { before, after })), &[zero])?;
    let multiples = |count: Dim, step: usize, later_axes: usize| {
        let shape = Shape::from(vec![Dim::ONE; 1 + later_axes]).with(0, &count);
        x.add(Op::Iota(count), &[])?.with(Mul, step as f64)?.reshape(shape)
    };
    let (mut places, sizes) = (multiples(Dim::ONE, 0, 0)?, padded.ty().shape);
    for (axis, later) in (0..axes).zip((0..axes).rev()) {
        let corners = multiples(result[axis + 1].clone(), window.stride[axis], axes + later)?;
        let within = multiples(kernel[axis].into(), window.dilation[axis], later)?;
        places = places
            .with(Mul, Shape::from(&sizes[1..=axes]).sizes()?[axis] as f64)?
            .binary(Add, corners.binary(Add, within)?)?;
    }
    let pixels = padded.reshape(sizes.splice(1..axes + 1, &[sizes[1..=axes].iter().product()]))?;
    pixels.apply(Op::Gather(1), &[places.reshape([places.ty().shape.numel()].into())?])?.reshape(result)
}

/// The product has its output channels along `channel_axis`, and the epilogue's own inputs start at `inputs[first]`.
fn apply_epilogue<'a>(
    mut y: Value<'a>,
    channel_axis: i64,
    epilogue: &Epilogue,
    inputs: &[Value<'a>],
    first: usize,
) -> Result<Value<'a>> {
    let ((bias, residual), shape) = (epilogue.operands(inputs), y.ty().shape);
    let column = Shape::from(vec![Dim::ONE; shape.len() - shape.axis(channel_axis)?]).with(0, -1);
    if let Some(bias) = bias {
        y = y.binary(Add, bias.reshape(column.clone())?)?;
    }
    if let Some(&residual) = residual {
        y = y.binary(Add, residual)?;
    }
    if let Some(activation) = epilogue.activation {
        y = y.unary(activation)?;
    }
    let Some(requantize) = epilogue.requantize else { return Ok(y) };
    y.binary(Mul, inputs[first].reshape(column)?)?.apply(Op::Quantize(requantize.output), &[])
}

/// As in ONNX's `DynamicQuantizeLinear`. NaN is ignored.
fn dynamic_quant_params(x: Value) -> Result<Value> {
    let x = x.unary(IsNan)?.select(x.like(0), x)?.reshape([x.ty().shape.numel()].into())?;
    let (low, high) = (x.reduce(Reduction::Min)?.with(Minimum, 0)?, x.reduce(Reduction::Max)?.with(Maximum, 0)?);
    let scale = high.binary(Equal, low)?.select(x.like(1), high.binary(Sub, low)?.with(Div, 255)?)?;
    let zero = low.unary(Neg)?.binary(Div, scale)?.unary(Clamp(Exact(0.0), Exact(255.0)))?.unary(RoundTiesEven)?;
    scale.apply(Op::Concat(0), &[zero])
}

/// A node of the graph that is being built. Its methods add nodes.
#[derive(Clone, Copy)]
struct Value<'a> {
    builder: &'a RefCell<Builder>,
    id: NodeId,
}

impl Value<'_> {
    fn ty(self) -> TensorType {
        self.builder.borrow()[self.id].ty.clone()
    }

    /// Adds any op to the same graph.
    fn add(self, op: Op, inputs: &[NodeId]) -> Result<Self> {
        Ok(Value { id: self.builder.borrow_mut().add(op, inputs)?, ..self })
    }

    /// Adds an op whose first input is `self`.
    fn apply(self, op: Op, rest: &[Self]) -> Result<Self> {
        self.add(op, &Vec::from_iter([self].iter().chain(rest).map(|value| value.id)))
    }

    /// A scalar of the same type.
    fn like(self, number: impl Into<f64>) -> Self {
        let scalar = Array::scalar(number.into().into(), self.ty().dtype);
        Value { id: self.builder.borrow_mut().constant(scalar), ..self }
    }

    fn unary(self, function: Unary) -> Result<Self> {
        self.apply(Op::Unary(function), &[])
    }

    fn binary(self, function: Binary, other: Self) -> Result<Self> {
        self.apply(Op::Binary(function), &[other])
    }

    /// A binary function with a number on the right.
    fn with(self, function: Binary, number: impl Into<f64>) -> Result<Self> {
        self.binary(function, self.like(number))
    }

    fn select(self, if_true: Self, if_false: Self) -> Result<Self> {
        self.apply(Op::Select, &[if_true, if_false])
    }

    fn cast(self, dtype: DType) -> Result<Self> {
        if self.ty().dtype == dtype { Ok(self) } else { self.apply(Op::Cast(dtype), &[]) }
    }

    /// Fused ops compute on half precision in `f32`.
    fn widened(self) -> Result<Self> {
        if self.ty().dtype == DType::F64 { Ok(self) } else { self.cast(DType::F32) }
    }

    fn reshape(self, shape: Shape) -> Result<Self> {
        self.apply(Op::Reshape(shape), &[])
    }

    /// Over the last axis.
    fn reduce(self, reduction: Reduction) -> Result<Self> {
        self.apply(Op::Reduce(reduction, [self.ty().rank() - 1][..].into()), &[])
    }

    fn matmul(self, other: Self) -> Result<Self> {
        self.apply(Op::MatMul(Epilogue::default()), &[other])
    }
}
