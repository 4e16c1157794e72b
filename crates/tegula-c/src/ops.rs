//! Calls the ops of the table by name.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tegula::bindings::{self, Kind, Op, Parameter, Returns, Value, error};
use tegula::{Result, Scalar};

use crate::argument::{Argument, TegulaArgument};
use crate::boundary::{CText, attempt, give, required, slice};
use crate::error::TegulaError;
use crate::tensor::TegulaTensor;
use crate::tensor_list::TegulaTensorList;

/// Applies an op that gives one tensor. <tegula/ops.hpp> lists the ops, and their parameters in order.
///
/// Arguments that are absent, or left off the end, take their defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_apply(
    op: CText,
    arguments: *const TegulaArgument,
    count: usize,
    out: Option<&mut *mut TegulaTensor>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let op = find(op, "tegula_apply", |returns| returns == Returns::Exactly(1))?;
        // SAFETY: as the header asks of the caller.
        let values = read_values(op, op.parameters, unsafe { slice(arguments, count, "arguments") }?)?;
        Ok(TegulaTensor(op.call(values)?.remove(0)))
    })
}

/// As `tegula_apply`, for an op that may give several tensors, such as `topk` or `split`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_apply_many(
    op: CText,
    arguments: *const TegulaArgument,
    count: usize,
    out: Option<&mut *mut TegulaTensorList>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let op = find(op, "tegula_apply_many", |returns| returns != Returns::Exactly(0))?;
        // SAFETY: as the header asks of the caller.
        let values = read_values(op, op.parameters, unsafe { slice(arguments, count, "arguments") }?)?;
        Ok(op.call(values)?.into_iter().collect())
    })
}

/// As `tegula_apply`, for an op whose name ends in `_`, which writes into `target`. The arguments are its others.
///
/// No other handle sees the write, even one that is a clone or a view.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_apply_in_place(
    op: CText,
    target: *mut TegulaTensor,
    arguments: *const TegulaArgument,
    count: usize,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let op = find(op, "tegula_apply_in_place", |returns| returns == Returns::Exactly(0))?;
        // SAFETY: as the header asks of the caller.
        let arguments = unsafe { slice(arguments, count, "arguments") }?;
        let mut values: Vec<Value> = read_values(op, &op.parameters[1..], arguments)?;
        // SAFETY: the target may be among the arguments, but they have been cloned by now.
        values.insert(0, Value::Written(&mut required(unsafe { target.as_mut() }, "target")?.0));
        op.call(values).map(drop)
    })
}

fn find(name: CText, entry: &str, suits: fn(Returns) -> bool) -> Result<&'static Op> {
    static OPS: LazyLock<FxHashMap<&str, &Op>> = LazyLock::new(|| bindings::ops().map(|op| (op.name, op)).collect());
    let name = name.read("op")?;
    match OPS.get(name) {
        Some(op) if suits(op.returns) => Ok(op),
        Some(_) => Err(error!(InvalidArgument, "{name} does not give as many tensors as {entry} expects")),
        None => Err(error!(InvalidArgument, "there is no op {name:?}")),
    }
}

fn read_values(op: &Op, parameters: &[Parameter], arguments: &[TegulaArgument]) -> Result<Vec<Value<'static>>> {
    let (most, given) = (parameters.len(), arguments.len());
    if given > most {
        return Err(error!(InvalidArgument, "{} takes at most {most} arguments, not {given}", op.name));
    }
    let mut values = Vec::with_capacity(op.parameters.len());
    for (position, parameter) in parameters.iter().enumerate() {
        let argument = arguments.get(position).map_or(Ok(Argument::Absent), TegulaArgument::read);
        let value = argument.and_then(|argument| read_value(parameter, argument));
        values.push(value.map_err(|error| error.context(parameter.name).context(op.name))?);
    }
    Ok(values)
}

fn read_value(parameter: &Parameter, argument: Argument) -> Result<Value<'static>> {
    let argument = if let Argument::Absent = argument { default(parameter) } else { argument };
    Ok(match (parameter.kind, argument) {
        (_, Argument::Absent) if parameter.is_optional => Value::None,
        (Kind::Bool, Argument::Scalar(Scalar::Bool(flag))) => Value::Bool(flag),
        (Kind::Bool, _) => return Err(argument.is_not("a bool")),
        (Kind::Text | Kind::Choice(_), Argument::Text(text)) => Value::Text(text.into()),
        (Kind::Text | Kind::Choice(_), _) => return Err(argument.is_not("a string")),
        (Kind::DType, Argument::DType(dtype)) => Value::DType(dtype),
        (Kind::DType, _) => return Err(argument.is_not("an element type")),
        (Kind::Int, _) => Value::Int(argument.integer()?),
        (Kind::Ints, _) => Value::Ints(argument.list(Argument::integer)?),
        (Kind::Count, _) => Value::Count(argument.integer()?),
        (Kind::Counts, _) => Value::Counts(argument.list(Argument::integer)?),
        (Kind::Seed, _) => Value::Seed(argument.integer()?),
        (Kind::Float, _) => Value::Float(argument.float()?),
        (Kind::Floats, _) => Value::Floats(argument.list(Argument::float)?),
        (Kind::Target, _) => Value::Target(argument.target()?),
        (Kind::Dim, _) => Value::Dim(argument.dim()?),
        (Kind::Dims, _) => Value::Dims(argument.list(Argument::dim)?),
        (Kind::Extents, _) => Value::Extents(argument.extents()?),
        (Kind::Operand, _) => Value::Operand(argument.operand()?),
        (Kind::Tensor | Kind::Written, _) => Value::Tensor(argument.tensor()?),
        (Kind::Tensors | Kind::Variadic, _) => Value::Tensors(argument.list(Argument::tensor)?),
    })
}

/// Reads [`Parameter::default`], which is source text.
fn default(parameter: &Parameter) -> Argument<'static> {
    let Some(text) = parameter.default.filter(|&text| text != "None") else { return Argument::Absent };
    let name = text.trim_matches('"');
    match parameter.kind {
        Kind::Bool => Argument::Scalar((text == "true").into()),
        Kind::Choice(_) => Argument::Text(name),
        Kind::DType => {
            let named = bindings::DTYPES.iter().find(|(known, _)| *known == name);
            Argument::DType(named.expect("the table names a type").1)
        }
        _ => {
            let number = text.parse().map(Scalar::Int).or_else(|_| text.parse().map(Scalar::Float));
            Argument::Scalar(number.expect("any other default is a number"))
        }
    }
}
