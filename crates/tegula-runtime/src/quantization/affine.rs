//! Affine quantization, in which an integer `q` stands for `(q - zero point) * scale`.

use tegula_core::{DType, Dim, Result, Scalar, ensure};
use tegula_graph::Op;

use crate::dispatch::apply;
use crate::ops::{
    add, div, floor_divide, index_select, iota, mul, round, select, sub, with_trailing_axes, working_float,
};
use crate::{ScalarOrTensor, Tensor, shape};

/// Which elements share a scale and a zero point. Either of these may also be one value, for the whole tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Granularity {
    /// All of them.
    PerTensor,
    /// Those at one position of this axis. The scales are a vector.
    PerAxis(i64),
    /// Each run of `size` elements along `axis`. The scales have the tensor's shape, but for one position for each run.
    PerBlock {
        /// The axis that is cut into blocks.
        axis: i64,
        /// The length of each block but the last.
        size: usize,
    },
}

impl Granularity {
    /// Lays scales or zero points out so that they broadcast to `x`.
    #[doc(hidden)]
    pub fn spread(self, parameter: &Tensor, x: &Tensor) -> Result<Tensor> {
        let (given, shape) = (parameter.shape(), x.shape());
        let count = given.numel();
        match self {
            _ if count == 1 => parameter.reshape(shape![]),
            Self::PerTensor => parameter.reshape(shape![]),
            // Where there is no such axis, a vector of unknown length can only be right as one value.
            Self::PerAxis(axis) if count.as_i64().is_none() && shape.axis(axis).is_err() => parameter.reshape(shape![]),
            Self::PerAxis(axis) => {
                let axis = shape.axis(axis)?;
                let fits = count.may_equal(&shape[axis]) || count.may_equal(&Dim::ONE);
                ensure!(fits, ShapeMismatch, "{given} is not one value for each position along axis {axis} of {shape}");
                with_trailing_axes(&parameter.reshape([count])?, shape.len() - 1 - axis)
            }
            Self::PerBlock { axis, size } => {
                ensure!(size > 0, InvalidArgument, "the size of a block is 0");
                let axis = shape.axis(axis)?;
                let fits = given.len() == shape.len() && given[axis].may_equal(&shape[axis].div_ceil(size));
                ensure!(
                    fits,
                    ShapeMismatch,
                    "{given} is not one value for each block of {size} along axis {axis} of {shape}"
                );
                index_select(parameter, axis as i64, &floor_divide(iota(&shape[axis])?, Dim::from(size))?)
            }
        }
    }

    /// `None` for a zero point that is absent or a literal 0.
    fn zero_point(self, zero: &ScalarOrTensor, x: &Tensor) -> Result<Option<Tensor>> {
        if matches!(zero, ScalarOrTensor::Absent | ScalarOrTensor::Scalar(Scalar::Int(0))) {
            return Ok(None);
        }
        self.spread(&*zero.to_tensor(x.dtype())?, x).map(Some)
    }
}

/// `round(x / scale) + zero_point`, as the integer type `dtype`. Ties go to even, and what is out of range saturates.
pub fn quantize<'a, 'b>(
    x: &Tensor,
    scale: impl Into<ScalarOrTensor<'a>>,
    zero_point: impl Into<ScalarOrTensor<'b>>,
    granularity: Granularity,
    dtype: DType,
) -> Result<Tensor> {
    ensure!(dtype.is_integer(), DTypeMismatch, "quantize: it gives integers, not {dtype}");
    let compose = |scale: ScalarOrTensor, zero_point: ScalarOrTensor| {
        // A literal must not be rounded to the type of a half-precision `x`.
        let own = if let ScalarOrTensor::Tensor(scale) = &scale { scale.dtype() } else { working_float(x.dtype()) };
        let steps = div(x, granularity.spread(&*scale.to_tensor(own)?, x)?)?;
        let whole = round(&steps.cast(working_float(steps.dtype()))?)?;
        granularity.zero_point(&zero_point, &whole)?.map_or(Ok(whole.clone()), |zero| add(&whole, zero))?.cast(dtype)
    };
    compose(scale.into(), zero_point.into()).map_err(|error| error.context("quantize"))
}

/// `(x - zero_point) * scale`: the reverse of [`quantize`]. The result has the type of a float `scale`, or else `f32`.
pub fn dequantize<'a, 'b>(
    x: &Tensor,
    scale: impl Into<ScalarOrTensor<'a>>,
    zero_point: impl Into<ScalarOrTensor<'b>>,
    granularity: Granularity,
) -> Result<Tensor> {
    let compose = |scale: ScalarOrTensor, zero_point: ScalarOrTensor| {
        let dtype = Some(scale.dtype()?).filter(|dtype| dtype.is_float()).unwrap_or(DType::F32);
        let x = x.cast(working_float(dtype))?;
        let steps = granularity.zero_point(&zero_point, &x)?.map_or(Ok(x.clone()), |zero| sub(&x, zero))?;
        mul(steps, granularity.spread(&*scale.to_tensor(x.dtype())?, &x)?)?.cast(dtype)
    };
    compose(scale.into(), zero_point.into()).map_err(|error| error.context("dequantize"))
}

/// ONNX's `DynamicQuantizeLinear`: maps the range of `x`, with 0, onto `u8`. Gives that, the scale and the zero point.
#[doc(hidden)]
pub fn dynamic_quantize(x: &Tensor) -> Result<(Tensor, Tensor, Tensor)> {
    let both = apply(Op::DynamicQuantParams, &[x])?;
    Ok((apply(Op::DynamicQuantize, &[x, &both])?, select(&both, 0, 0)?, select(&both, 0, 1)?.cast(DType::U8)?))
}
