//! Reads arguments as what tasks take.

use serde_json::Value;
use tegula::bindings::error;
use tegula::models::Input;
use tegula::{Result, Scalar};

use crate::argument::{Argument, TegulaArgument};

/// Reads the argument called `name`.
pub fn one<'a, T>(argument: &'a TegulaArgument, name: &str, read: impl Fn(Argument<'a>) -> Result<T>) -> Result<T> {
    argument.read().and_then(read).map_err(|error| error.context(name))
}

/// Reads the list called `name`. A single item counts as a list of one.
pub fn each<'a, T>(list: &'a TegulaArgument, name: &str, read: fn(Argument<'a>) -> Result<T>) -> Result<Vec<T>> {
    let Argument::List(items) = one(list, name, Ok)? else { return Ok(vec![one(list, name, read)?]) };
    let item = |(index, item): (usize, &'a TegulaArgument)| {
        item.read().and_then(read).map_err(|error| error.context(format!("{name}[{index}]")))
    };
    items.iter().enumerate().map(item).collect()
}

/// The items of a list of exactly `N`.
pub fn tuple<const N: usize>(argument: Argument<'_>) -> Result<[Argument<'_>; N]> {
    argument.list(Ok)?.try_into().map_err(|_| argument.is_not(&format!("a list of {N} items")))
}

pub fn text(argument: Argument<'_>) -> Result<&str> {
    if let Argument::Text(text) = argument { Ok(text) } else { Err(argument.is_not("a text")) }
}

pub fn image(argument: Argument<'_>) -> Result<&[u8]> {
    if let Argument::Bytes(file) = argument { Ok(file) } else { Err(argument.is_not("the bytes of an image file")) }
}

pub fn input(argument: Argument<'_>) -> Result<Input<'_>> {
    match argument {
        Argument::Text(text) => Ok(Input::Text(text)),
        Argument::Bytes(file) => Ok(Input::Image(file)),
        Argument::List([first, second]) => Ok(Input::Pair(text(first.read()?)?, text(second.read()?)?)),
        _ => Err(argument.is_not("a text, a list of two texts, or the bytes of an image file")),
    }
}

pub fn flag(argument: Argument) -> Result<bool> {
    if let Argument::Scalar(Scalar::Bool(flag)) = argument { Ok(flag) } else { Err(argument.is_not("a bool")) }
}

pub fn number(argument: Argument) -> Result<f32> {
    Ok(argument.float()? as f32)
}

pub fn json(argument: Argument) -> Result<Value> {
    serde_json::from_str(text(argument)?).map_err(|cause| error!(InvalidArgument, "the text is not JSON: {cause}"))
}

/// The value that goes by this name.
pub fn choose<T: Clone>(name: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(known, _)| *known == name).map(|(_, value)| value.clone());
    found.ok_or_else(|| {
        let names = Vec::from_iter(choices.iter().map(|(known, _)| *known));
        error!(InvalidArgument, "{name:?} is not one of {}", names.join(", "))
    })
}
