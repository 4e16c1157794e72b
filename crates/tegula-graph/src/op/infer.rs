//! The shape rules. Each runs on symbolic sizes while tracing, where it refuses only what is wrong at every size, and
//! again on numbers before each kernel, where it refuses everything that is wrong.

use tegula_core::{DType, Dim, MAX_RANK, Result, Shape, TensorType, bail, ensure};

use super::{Blocks, Conv, Epilogue, Op, Packing, Padding, Patches, Reduction, Window, paged};

/// The tables of a longer transform would take gigabytes.
const MAX_FFT_POINTS: i64 = 1 << 24;

impl Op {
    /// The type of the result. A data-dependent extent is [`Dim::UNDEFINED`].
    #[inline]
    pub fn infer(&self, inputs: &[TensorType]) -> Result<TensorType> {
        self.rule(inputs).and_then(checked).map_err(|error| self.blame(inputs, error))
    }

    #[inline]
    fn rule(&self, inputs: &[TensorType]) -> Result<TensorType> {
        let like = |x: &TensorType, shape: Shape| TensorType { dtype: x.dtype, shape };
        let x = || &inputs[0];
        Ok(match self {
            Op::Input(_) | Op::Custom(_) | Op::Output(_) => bail!(Internal, "its type is given when it is added"),
            Op::Constant(constant) => constant.0.tensor_type(),
            Op::Empty(ty) | Op::Full(_, ty) | Op::Dims(_, ty) => ty.clone(),
            Op::Random(_, _, ty) => floats(ty)?.clone(),
            Op::Iota(len) => TensorType::new(DType::I64, [len]),
            Op::ProgressionLen => TensorType::new(DType::I64, Shape::default()),
            Op::FullOf(shape) => fill(checked(like(x(), shape.clone()))?, x())?,
            Op::Fill => fill(x().clone(), &inputs[1])?,
            Op::NameValues(_) | Op::Contiguous | Op::Scan(..) => x().clone(),
            Op::Pack(packing) => packed(packing, x(), &inputs[1..])?,
            Op::NameExtents(names) => {
                like(x(), names.iter().fold(x().shape.clone(), |shape, (axis, name)| shape.with(*axis, name.clone())))
            }

            Op::Unary(unary) => TensorType::new(unary.result_type(x().dtype)?, &x().shape),
            Op::Binary(binary) => {
                let (a, b) = (x(), &inputs[1]);
                TensorType::new(binary.result_type(same_dtype(a, b)?)?, a.shape.broadcast(&b.shape)?)
            }
            Op::Select => {
                of_dtype(x(), DType::Bool, "the condition")?;
                TensorType::new(same_dtype(&inputs[1], &inputs[2])?, broadcast_all(inputs)?)
            }
            Op::Cast(dtype) | Op::Progression(dtype) => TensorType::new(*dtype, &x().shape),
            Op::Quantize(_) | Op::DynamicQuantize => {
                TensorType::new(DType::U8, &of_dtype(x(), DType::F32, "the input")?.shape)
            }
            Op::Dequantize(_) => TensorType::new(DType::F32, &of_dtype(x(), DType::U8, "the input")?.shape),
            Op::Map(program) => TensorType::new(program[program.len() - 1].dtype, broadcast_all(inputs)?),

            Op::Reshape(shape) => like(x(), reshape(&x().shape, shape)?),
            Op::Permute(order) => {
                let complete = order.len() == x().rank() && (0..x().rank()).all(|axis| order.contains(&axis));
                ensure!(complete, InvalidArgument, "{order:?} does not name each axis once");
                like(x(), order.iter().map(|&axis| &x().shape[axis]).collect())
            }
            Op::Broadcast(shape) => {
                ensure!(x().shape.may_broadcast_to(shape), ShapeMismatch, "it does not broadcast to {shape}");
                like(x(), shape.clone())
            }
            Op::Slice { axis, start, len, step } => {
                within(&x().shape[*axis], start, len, *step)?;
                like(x(), x().shape.with(*axis, len))
            }
            Op::Bitcast(dtype) => {
                ensure!(dtype.size() == x().dtype.size(), DTypeMismatch, "{dtype} has another size");
                TensorType::new(*dtype, &x().shape)
            }

            Op::Concat(axis) => inputs[1..].iter().try_fold(x().clone(), |a, b| concat(a, b, *axis))?,
            Op::Pad(padding) => {
                ensure!(inputs[1].rank() == 0, ShapeMismatch, "the padding value must be a scalar");
                TensorType::new(same_dtype(x(), &inputs[1])?, padded(&x().shape, padding)?)
            }
            Op::Gather(axis) => {
                like(x(), x().shape.splice(*axis..axis + 1, &of_dtype(&inputs[1], DType::I64, "indices")?.shape))
            }
            Op::GatherElements(axis) => like(x(), element_indices(x(), &inputs[1], *axis)?.clone()),
            Op::Scatter(axis, reduction) => {
                same_dtype(x(), &inputs[2])?;
                agree(element_indices(x(), &inputs[1], *axis)?, &inputs[2].shape, "indices and values")?;
                ensure!(*reduction != Some(Reduction::Mean), Unsupported, "it cannot take a mean");
                x().clone()
            }
            Op::SliceAssign { starts, steps } => {
                let (target, values) = (x(), &inputs[1]);
                same_dtype(target, values)?;
                ensure!(values.rank() == target.rank(), ShapeMismatch, "the ranks differ");
                for axis in 0..target.rank() {
                    within(&target.shape[axis], &starts[axis], &values.shape[axis], steps[axis])?;
                }
                target.clone()
            }
            Op::WritePages => paged::written_type(inputs)?,

            Op::Reduce(reduction, axes) => {
                let x = if *reduction == Reduction::Mean { floats(x())? } else { x() };
                like(x, axes.iter().fold(x.shape.clone(), |shape, &axis| shape.with(axis, 1)))
            }
            Op::ArgReduce { axis, .. } => {
                ensure!(x().shape[*axis] != 0, ShapeMismatch, "axis {axis} is empty");
                TensorType::new(DType::I64, x().shape.with(*axis, 1))
            }
            Op::ArgSort { axis, count, .. } => {
                within(&x().shape[*axis], &Dim::ZERO, count, 1)?;
                TensorType::new(DType::I64, x().shape.with(*axis, count))
            }
            Op::NonZero => TensorType::new(DType::I64, [Dim::UNDEFINED, x().rank().into()]),

            Op::MatMul(epilogue) => {
                let (a, b) = (x(), &inputs[1]);
                let dtype =
                    if is_f32_beside_half(a, b) || is_f32_beside_half(b, a) { a.dtype } else { same_dtype(a, b)? };
                ensure!(dtype != DType::Bool, DTypeMismatch, "it takes numbers, not bool");
                finished(TensorType::new(dtype, matmul(&a.shape, &b.shape)?), -1, epilogue, inputs)?
            }
            Op::GroupedMatMul => super::grouped::result_type(inputs)?,
            Op::MatMulInteger(epilogue) | Op::ConvInteger(_, epilogue) => {
                let rows =
                    if let Op::ConvInteger(patches, _) = self { &patches.shape(&x().shape)? } else { &x().shape };
                let shape = matmul(rows, &inputs[1].shape)?;
                for per_column in inputs.get(4).into_iter().chain([&inputs[3]]) {
                    let fits = per_column.shape.may_broadcast_to(&shape[shape.len() - 1..].into());
                    ensure!(fits, ShapeMismatch, "{per_column} is neither one value nor one per column");
                }
                match epilogue {
                    Some(epilogue) => finished(TensorType::new(DType::F32, shape), -1, epilogue, inputs)?,
                    None => TensorType::new(DType::I32, shape),
                }
            }
            Op::Conv(conv, epilogue) => {
                let shape = conv.0.result_shape(&x().shape, &inputs[1].shape, &conv.1)?;
                let dtype = if epilogue.requantize.is_some() { inputs[1].dtype } else { same_dtype(x(), &inputs[1])? };
                finished(TensorType::new(dtype, shape), 1, epilogue, inputs)?
            }
            Op::Pool(pool) => {
                like(x(), pool.0.window.result_shape(&x().shape, &Shape::from(&pool.0.kernel[..]), &pool.1, false)?)
            }

            Op::Softmax { .. } => floats(x())?.clone(),
            Op::Norm(_) => {
                for parameter in &inputs[1..] {
                    same_dtype(x(), parameter)?;
                    agree(&x().shape[x().rank() - 1..], &parameter.shape, "the normalised axes and their parameters")?;
                }
                floats(x())?.clone()
            }
            Op::Attention(op) => {
                let (masks, starts) = inputs[3..].split_at(inputs.len() - 3 - usize::from(op.is_packed));
                let result = attention(x(), &inputs[1], &inputs[2], masks)?;
                for starts in starts {
                    ensure!(
                        of_dtype(starts, DType::I64, "the starts")?.rank() == 1,
                        ShapeMismatch,
                        "the starts must be a vector"
                    );
                    agree(&x().shape[2..3], &inputs[1].shape[2..3], "the lengths of packed queries and keys")?;
                }
                result
            }
            Op::DynamicQuantParams => like(of_dtype(x(), DType::F32, "the input")?, [2].into()),

            Op::Recurrent(recurrent) => recurrent.result_type(inputs)?,
            Op::Fft { .. } => fft(x(), inputs.get(1))?,
            Op::PagedAttention(attention) => attention.result_type(inputs)?,
            Op::Determinant => match &floats(x())?.shape[..] {
                [batch @ .., rows, columns] if rows.may_equal(columns) => like(x(), batch.into()),
                _ => bail!(ShapeMismatch, "it takes square matrices"),
            },
            Op::Nms(nms) => nms.result_type(x(), &inputs[1])?,
            Op::RoiPooling(pooling) => pooling.result_type(x(), &inputs[1])?,
            Op::Resample { axes, .. } => resampled(x(), axes, &inputs[1..])?,
        })
    }
}

#[inline]
fn checked(ty: TensorType) -> Result<TensorType> {
    let negative = ty.shape.iter().any(|extent| *extent.bounds().end() < 0);
    ensure!(!negative, NegativeExtent, "the shape {} has a negative extent", ty.shape);
    ensure!(ty.rank() <= MAX_RANK, Unsupported, "a rank of {} is over the limit of {MAX_RANK}", ty.rank());
    Ok(ty)
}

#[inline]
fn same_dtype(a: &TensorType, b: &TensorType) -> Result<DType> {
    ensure!(a.dtype == b.dtype, DTypeMismatch, "the types {} and {} differ", a.dtype, b.dtype);
    Ok(a.dtype)
}

fn is_f32_beside_half(wide: &TensorType, half: &TensorType) -> bool {
    wide.dtype == DType::F32 && matches!(half.dtype, DType::F16 | DType::BF16)
}

pub(super) fn of_dtype<'a>(x: &'a TensorType, dtype: DType, role: &str) -> Result<&'a TensorType> {
    ensure!(x.dtype == dtype, DTypeMismatch, "{role} must be {dtype}, not {}", x.dtype);
    Ok(x)
}

fn floats(x: &TensorType) -> Result<&TensorType> {
    ensure!(x.dtype.is_float(), DTypeMismatch, "it takes floats, not {}", x.dtype);
    Ok(x)
}

pub(super) fn agree(a: &[Dim], b: &[Dim], what: &str) -> Result<()> {
    let may_agree = a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.may_equal(b));
    ensure!(may_agree, ShapeMismatch, "{what} differ: {a:?} and {b:?}");
    Ok(())
}

fn broadcast_all(inputs: &[TensorType]) -> Result<Shape> {
    inputs.iter().try_fold(Shape::default(), |shape, input| input.shape.broadcast(&shape))
}

fn fill(target: TensorType, value: &TensorType) -> Result<TensorType> {
    same_dtype(&target, value)?;
    let fits = value.shape.may_broadcast_to(&target.shape);
    ensure!(fits, FillNotBroadcastable, "the fill {} does not broadcast to {}", value.shape, target.shape);
    Ok(target)
}

fn reshape(from: &Shape, to: &Shape) -> Result<Shape> {
    if to.iter().any(|extent| extent.as_i64().is_none() && extent.may_equal(&Dim::from(-1))) {
        // Which extent is -1, if any, is not known until run time.
        return Ok(to
            .iter()
            .map(|extent| if *extent.bounds().start() < 0 { &Dim::UNDEFINED } else { extent })
            .collect());
    }
    let mut shape = to.clone();
    if let Some(free) = to.iter().position(|extent| *extent == -1) {
        let others = to.with(free, 1);
        ensure!(!others.contains(&Dim::from(-1)), InvalidArgument, "{to} has more than one -1");
        ensure!(others.numel() != 0, ShapeMismatch, "the -1 in {to} could be anything");
        shape[free] = from.numel() / others.numel();
    }
    let addressable =
        !shape.is_concrete() || shape.iter().map(|extent| extent.maximum(1)).product::<Dim>() != Dim::UNDEFINED;
    ensure!(addressable, SizeOverflow, "the size of {to} overflows");
    ensure!(shape.numel().may_equal(&from.numel()), ShapeMismatch, "its elements do not fill the shape {to}");
    Ok(shape)
}

/// Checks that `len` positions, `step` apart from `start` on, lie on an axis.
fn within(extent: &Dim, start: &Dim, len: &Dim, step: usize) -> Result<()> {
    if let (Some(extent), Some(start), Some(len)) = (extent.as_i64(), start.as_i64(), len.as_i64()) {
        let end = i128::from(start) + if len > 0 { i128::from(len - 1) * step as i128 + 1 } else { 0 };
        let inside = start >= 0 && end <= extent.into();
        ensure!(inside, IndexOutOfRange, "positions {start}..{end} lie outside an axis of {extent}");
    }
    Ok(())
}

fn concat(mut joined: TensorType, next: &TensorType, axis: usize) -> Result<TensorType> {
    same_dtype(&joined, next)?;
    ensure!(joined.rank() == next.rank(), ShapeMismatch, "the ranks differ");
    for (index, (extent, other)) in joined.shape.iter_mut().zip(next.shape.iter()).enumerate() {
        if index == axis {
            *extent = &*extent + other;
        } else {
            ensure!(extent.may_equal(other), ShapeMismatch, "axis {index} is {extent} in one and {other} in another");
            if other.as_i64().is_some() {
                *extent = other.clone();
            }
        }
    }
    Ok(joined)
}

fn padded(extents: &[Dim], padding: &Padding) -> Result<Shape> {
    let complete = padding.before.len() == extents.len() && padding.after.len() == extents.len();
    ensure!(complete, InvalidArgument, "the padding must be given for {} axes", extents.len());
    Ok((0..extents.len()).map(|axis| &extents[axis] + &padding.before[axis] + &padding.after[axis]).collect())
}

fn element_indices<'a>(x: &TensorType, indices: &'a TensorType, axis: usize) -> Result<&'a Shape> {
    ensure!(of_dtype(indices, DType::I64, "indices")?.rank() == x.rank(), ShapeMismatch, "the ranks differ");
    for other in (0..x.rank()).filter(|&other| other != axis) {
        within(&x.shape[other], &Dim::ZERO, &indices.shape[other], 1)?;
    }
    Ok(&indices.shape)
}

fn matmul(a: &Shape, b: &Shape) -> Result<Shape> {
    let ([a_batch @ .., rows, inner], [b_batch @ .., b_inner, cols]) = (&a[..], &b[..]) else {
        bail!(ShapeMismatch, "it takes matrices, not scalars");
    };
    ensure!(inner.may_equal(b_inner), ShapeMismatch, "the inner sizes {inner} and {b_inner} differ");
    let mut shape = Shape::from(a_batch).broadcast(&b_batch.into())?;
    shape.push(rows);
    shape.push(cols);
    Ok(shape)
}

fn packed(packing: &Packing, x: &TensorType, per_block: &[TensorType]) -> Result<TensorType> {
    let Blocks { bits, len, .. } = match *packing {
        Packing::Quantize(blocks) | Packing::Prequantized(blocks, _) => blocks,
        Packing::Levels => return Ok(TensorType::new(DType::F32, &floats(x)?.shape)),
        Packing::Gguf(format) => {
            let shape = &of_dtype(x, DType::U8, "blocks")?.shape;
            let inner = &shape[1] / format.block_bytes() * format.block_len();
            return Ok(TensorType::new(DType::F32, [inner, shape[0].clone()]));
        }
        _ => return Ok(x.clone()),
    };
    ensure!(bits == 4 || bits == 8, Unsupported, "weights can have 4 or 8 bits, not {bits}");
    let valid = len.is_multiple_of(8) && (8..=1 << 16).contains(&len);
    ensure!(valid, Unsupported, "a block must be a multiple of 8 weights, up to 65536, not {len}");
    let Packing::Prequantized(_, inner) = *packing else { return Ok(TensorType::new(DType::F32, &floats(x)?.shape)) };
    let blocks = [of_dtype(x, DType::U8, "quants")?.shape[0].clone(), inner.div_ceil(len).into()];
    for shape in per_block.iter().map(|other| &other.shape[..]).chain([&x.shape[..2]]) {
        agree(shape, &blocks, "the blocks given and those needed")?;
    }
    Ok(TensorType::new(DType::F32, [inner.into(), blocks[0].clone()]))
}

/// Checks an epilogue's inputs against the product.
fn finished(product: TensorType, channels: i64, epilogue: &Epilogue, inputs: &[TensorType]) -> Result<TensorType> {
    let (bias, residual) = epilogue.operands(inputs);
    if let Some(bias) = bias {
        same_dtype(&product, bias)?;
        let channels = product.shape.axis(channels)?;
        agree(&product.shape[channels..=channels], &bias.shape, "the output channels and the bias")?;
    }
    if let Some(TensorType { shape, .. }) = residual {
        ensure!(
            shape.may_broadcast_to(&product.shape),
            ShapeMismatch,
            "{} and {shape} do not broadcast",
            product.shape
        );
    }
    Ok(if epilogue.requantize.is_some() { TensorType { dtype: DType::U8, ..product } } else { product })
}

impl Window {
    /// The shape `[batch, channels, ..]` with each spatial extent replaced by the number of window positions.
    pub fn result_shape(&self, x: &Shape, kernel: &[Dim], padding: &Padding, transposed: bool) -> Result<Shape> {
        let axes = kernel.len();
        ensure!(axes > 0 && x.len() == axes + 2, ShapeMismatch, "a window on {axes} axes needs a rank of {}", axes + 2);
        for (what, values) in [("stride", &self.stride), ("dilation", &self.dilation)] {
            let valid = values.len() == axes && values.iter().all(|value| (1..=i32::MAX as usize).contains(value));
            ensure!(valid, InvalidArgument, "the {what} {values:?} must be {axes} positive numbers");
        }
        ensure!(!kernel.contains(&Dim::ZERO), ShapeMismatch, "the window {kernel:?} is empty");
        let mut shape = x.splice(2..x.len(), &padded(&x[2..], padding)?);
        for axis in 0..axes {
            let (input, with_padding) = (&x[axis + 2], shape[axis + 2].clone());
            let reach = (&kernel[axis] - 1) * self.dilation[axis] + 1;
            shape[axis + 2] = if transposed {
                (input - 1) * self.stride[axis] + reach - (with_padding - input)
            } else {
                let too_short = *(&with_padding - &reach).bounds().end() < 0;
                ensure!(
                    !too_short,
                    ShapeMismatch,
                    "a window of {reach} is larger than a padded axis of {with_padding}"
                );
                (with_padding - reach) / self.stride[axis] + 1
            };
        }
        Ok(shape)
    }
}

impl Patches {
    /// `[batch, .., taps * channels]`, for an input of `[batch, .., channels]`.
    pub fn shape(&self, x: &Shape) -> Result<Shape> {
        let [batch, pixels @ .., channels] = &x[..] else { bail!(ShapeMismatch, "it needs a batch and channels") };
        let (channels_first, kernel) =
            ([batch, channels].into_iter().chain(pixels).collect(), Shape::from(&self.kernel[..]));
        let mut shape = self.window.result_shape(&channels_first, &kernel, &self.padding, false)?.splice(1..2, &[]);
        shape.push(kernel.numel() * channels);
        Ok(shape)
    }
}

impl Conv {
    pub fn result_shape(&self, x: &Shape, weights: &Shape, padding: &Padding) -> Result<Shape> {
        let (groups, [whole, per_group, kernel @ ..]) = (self.groups, &weights[..]) else {
            bail!(ShapeMismatch, "the weights need two axes of channels");
        };
        let shape = self.window.result_shape(x, kernel, padding, self.transposed)?;
        let divides = groups > 0 && (whole % groups).may_equal(&Dim::ZERO);
        ensure!(divides, ShapeMismatch, "{whole} channels do not make {groups} groups");
        let (grouped, whole) = (per_group * groups, whole.clone());
        let (taken, given) = if self.transposed { (whole, grouped) } else { (grouped, whole) };
        ensure!(x[1].may_equal(&taken), ShapeMismatch, "the weights take {taken} channels, and the input has {}", x[1]);
        Ok(shape.with(1, given))
    }
}

fn attention(query: &TensorType, key: &TensorType, value: &TensorType, masks: &[TensorType]) -> Result<TensorType> {
    let ([batch, heads, queries, width], [_, key_heads, keys, key_width], [_, value_heads, values, value_width]) =
        (&query.shape[..], &key.shape[..], &value.shape[..])
    else {
        bail!(ShapeMismatch, "query, key and value must be [batch, heads, positions, width]");
    };
    for other in [key, value].into_iter().chain(masks.iter().filter(|mask| !is_f32_beside_half(mask, query))) {
        same_dtype(floats(query)?, other)?;
    }
    ensure!(width.may_equal(key_width), ShapeMismatch, "the widths of query and key differ");
    ensure!(keys.may_equal(values), ShapeMismatch, "the lengths of key and value differ");
    for shared in [key_heads, value_heads] {
        let divides = heads == shared || (*shared != 0 && (heads % shared).may_equal(&Dim::ZERO));
        ensure!(divides, ShapeMismatch, "{heads} query heads cannot share {shared}");
    }
    let batch = [key, value].iter().try_fold(Shape::from([batch]), |all, x| all.broadcast(&x.shape[..1].into()))?;
    let scores = Shape::from([&batch[0], heads, queries, keys]);
    let mask_fits = masks.iter().all(|mask| mask.shape.may_broadcast_to(&scores));
    ensure!(mask_fits, ShapeMismatch, "the mask does not broadcast to {scores}");
    Ok(TensorType::new(query.dtype, scores.with(3, value_width)))
}

fn fft(x: &TensorType, window: Option<&TensorType>) -> Result<TensorType> {
    let points = match &floats(x)?.shape[..] {
        [.., points, parts] if parts.may_equal(&Dim::ONE) || parts.may_equal(&2.into()) => points,
        _ => bail!(ShapeMismatch, "the last axis must hold the 1 or 2 parts of a real or a complex number"),
    };
    let fits = *points.bounds().start() <= MAX_FFT_POINTS;
    ensure!(fits, Unsupported, "a transform of {points} points is over the limit of {MAX_FFT_POINTS}");
    if let Some(window) = window {
        same_dtype(x, window)?;
        agree(&window.shape, std::slice::from_ref(points), "the window and a frame")?;
    }
    Ok(TensorType::new(x.dtype, x.shape.with(x.rank() - 1, 2)))
}

fn resampled(x: &TensorType, axes: &[usize], tables: &[TensorType]) -> Result<TensorType> {
    let mut result = of_dtype(x, DType::F32, "the input")?.clone();
    for (&axis, indices) in axes.iter().zip(tables.iter().step_by(2)) {
        let new = &indices.shape[0];
        let has_source = x.shape[axis] != 0 || new.may_equal(&Dim::ZERO);
        ensure!(has_source, ShapeMismatch, "axis {axis} is empty, and so cannot be resized to {new}");
        result.shape[axis] = new.clone();
    }
    Ok(result)
}
