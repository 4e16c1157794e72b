//! Operators that make a tensor from attributes, sizes or random numbers.

use tegula_core::{DType, Result, Shape, bail, ensure};
use tegula_graph::op::Distribution::{self, Normal, Uniform};
use tegula_graph::op::{Draws, Seed};
use tegula_runtime::{Device, ScalarOrTensor, Tensor, ops};

use super::{Call, Operator, StringUse, as_scalar, many, one, positions_along, values, working_type};
use crate::{Attribute, Attributes, Strings, Value};

pub const OPERATORS: &[Operator] = &[
    one("Bernoulli", 15, bernoulli),
    values("Constant", 1, constant),
    values("ConstantOfShape", 9, constant_of_shape),
    many("Dropout", 7, dropout),
    one("EyeLike", 9, eye_like),
    one("Multinomial", 7, multinomial),
    one("OneHot", 9, one_hot).on_strings(StringUse::Moves(&[2])),
    one("RandomNormal", 1, |call| random(call, None, normal)),
    one("RandomNormalLike", 1, |call| random(call, Some(call.input(0)?), normal)),
    one("RandomUniform", 1, |call| random(call, None, uniform)),
    one("RandomUniformLike", 1, |call| random(call, Some(call.input(0)?), uniform)),
    one("Range", 11, range),
];

fn constant(call: &Call) -> Result<Vec<Value>> {
    let Some((_, attribute)) = call.iter().next() else { bail!(InvalidData, "it has no value") };
    Ok(vec![match attribute {
        Attribute::Tensor(value) => value.clone(),
        Attribute::Int(number) => Tensor::scalar(*number).into(),
        Attribute::Float(number) => Tensor::scalar(*number).into(),
        Attribute::Ints(numbers) => Tensor::from_slice(numbers, [numbers.len()])?.into(),
        Attribute::Floats(numbers) => Tensor::from_slice(numbers, [numbers.len()])?.into(),
        Attribute::Text(text) => Strings::new(&[], [&**text])?.into(),
        Attribute::Texts(texts) => Strings::new(&[texts.len()], texts.iter().map(String::as_str))?.into(),
    }])
}

fn constant_of_shape(call: &Call) -> Result<Vec<Value>> {
    let zero = Tensor::scalar(0_f32).into();
    let fill = call.tensor("value")?.unwrap_or(&zero);
    Ok(vec![fill.rearranged(|fill| ops::full(call.dims(0)?, as_scalar(fill)?, fill.dtype()))?])
}

fn range(call: &Call) -> Result<Tensor> {
    // As literals, a start of 0 and a step of 1 cost no arithmetic.
    let operand = |index| -> Result<ScalarOrTensor> {
        let input = call.input(index)?;
        Ok(match (input.is_traced(), input.dtype().is_float()) {
            (true, _) => input.into(),
            (false, true) => input.to(Device::Cpu)?.cast(DType::F64)?.item::<f64>()?.into(),
            (false, false) => ops::cast(input, DType::I64)?.item::<i64>()?.into(),
        })
    };
    ops::arange(operand(0)?, operand(1)?, operand(2)?, call.input(0)?.dtype())
}

fn eye_like(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let [rows, columns] = x.dims()?;
    let diagonals = ops::sub(positions_along(1, &columns, 2)?, positions_along(0, &rows, 2)?)?;
    ops::cast(&ops::eq(diagonals, call.int_or("k", 0)?)?, call.dtype_or("dtype", x.dtype())?)
}

fn one_hot(call: &Call) -> Result<Tensor> {
    let axis = call.int_or("axis", -1)?;
    let indices = ops::unsqueeze(&ops::cast(call.input(0)?, DType::I64)?, axis)?;
    let depth = as_scalar(&ops::cast(call.input(1)?, DType::I64)?)?.to_dims()?.remove(0);
    ensure!(*depth.bounds().end() > 0, InvalidArgument, "the depth {depth} is not positive");
    let classes = positions_along(indices.shape().axis(axis)?, &depth, indices.rank())?;
    let hot = ops::or(ops::eq(&indices, &classes)?, ops::eq(&indices, ops::sub(&classes, depth)?)?)?;
    let off_and_on = ops::reshape(call.input(2)?, [2])?;
    ops::where_(&hot, ops::select(&off_and_on, 0, 1)?, ops::select(&off_and_on, 0, 0)?)
}

/// The node's next values. A `seed` starts a generator, which goes on from run to run, and from turn to turn of a loop.
fn draw(call: &Call, distribution: Distribution, shape: Shape, dtype: DType) -> Result<Tensor> {
    let start = match call.get("seed") {
        Some(Attribute::Int(seed)) => Some(*seed as u64),
        _ => call.float("seed")?.map(|seed| seed.to_bits().into()),
    };
    let counted = |start| Seed::Counted(start, call.node.draws.get_or_init(Draws::default).clone());
    ops::random(distribution, shape, start.map_or(Seed::Fresh, counted), dtype)
}

fn random(call: &Call, like: Option<&Tensor>, values: fn(&Call, Shape, DType) -> Result<Tensor>) -> Result<Tensor> {
    let shape = match like {
        Some(like) => like.shape(),
        None => call.required("shape", Attributes::ints)?.into(),
    };
    let dtype = call.dtype_or("dtype", like.map_or(DType::F32, Tensor::dtype))?;
    ops::cast(&values(call, shape, working_type(dtype))?, dtype)
}

fn normal(call: &Call, shape: Shape, dtype: DType) -> Result<Tensor> {
    let (mean, scale) = (call.float_or("mean", 0.0)?, call.float_or("scale", 1.0)?);
    ops::add(ops::mul(draw(call, Normal, shape, dtype)?, scale)?, mean)
}

fn uniform(call: &Call, shape: Shape, dtype: DType) -> Result<Tensor> {
    let (low, high) = (call.float_or("low", 0.0)?, call.float_or("high", 1.0)?);
    ops::add(ops::mul(draw(call, Uniform, shape, dtype)?, high - low)?, low)
}

fn bernoulli(call: &Call) -> Result<Tensor> {
    let chances = call.input(0)?;
    let draws = draw(call, Uniform, chances.shape(), working_type(chances.dtype()))?;
    ops::cast(&ops::lt(draws, chances)?, call.dtype_or("dtype", chances.dtype())?)
}

fn multinomial(call: &Call) -> Result<Tensor> {
    let logits = ops::cast(call.input(0)?, DType::F32)?;
    let [batch, _] = logits.dims()?;
    let draws = draw(call, Uniform, [batch, call.positive("sample_size", Some(1))?.into()].into(), DType::F32)?;
    ops::inverse_cdf(&ops::softmax(&logits, 1)?, &draws)?.cast(call.dtype_or("dtype", DType::I32)?)
}

fn dropout(call: &Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    if call.number(2)? != Some(true) {
        let mask_type = if call.opset() < 10 { x.dtype() } else { DType::Bool };
        return Ok(vec![x.clone(), ops::ones(x.shape(), mask_type)?]);
    }
    let ratio = call.optional(1)?.map_or(Ok(Tensor::scalar(0.5_f32)), as_scalar)?;
    let kept = ops::ge(draw(call, Uniform, x.shape(), DType::F32)?, &ratio)?;
    let scaled = ops::cast(&ops::div(x, ops::sub(1, &ratio)?)?, x.dtype())?;
    Ok(vec![ops::where_(&kept, scaled, 0)?, kept])
}
