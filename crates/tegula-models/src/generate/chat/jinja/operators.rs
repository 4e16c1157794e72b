//! The operators that mean something else in Python. MiniJinja has no hook for them, so their instructions are
//! replaced by calls of filters, under names that no template can spell.

use minijinja::formatting::{FormatStyle, format};
use minijinja::machinery::{Instruction, Instructions};
use minijinja::value::{Rest, ValueKind};
use minijinja::{Environment, State, Value, context};

use super::filters::escape;
use super::{Result, print};

/// What MiniJinja keeps a `dict` in.
type Dict = indexmap::IndexMap<Value, Value>;

/// On a `dict`, these are its methods even if it has such a key, as a JSON schema has `items`.
const METHODS: [&str; 5] = [".copy", ".get", ".items", ".keys", ".values"];
/// Tells MiniJinja to look a filter up by its name.
const UNCACHED: u8 = u8::MAX;

pub fn replace(instructions: &mut Instructions) {
    for place in 0.. {
        let Some(instruction) = instructions.get_mut(place) else { return };
        let call = match instruction {
            Instruction::Add => Some(("+", 2)),
            Instruction::Rem => Some(("%", 2)),
            Instruction::StringConcat => Some(("~", 2)),
            Instruction::GetAttr(name) => METHODS.iter().find(|method| method[1..] == **name).map(|&name| (name, 1)),
            _ => None,
        };
        if let Some((filter, operands)) = call {
            *instruction = Instruction::ApplyFilter(filter, Some(operands), UNCACHED);
        }
    }
}

pub fn add(environment: &mut Environment) {
    environment.add_filter("+", plus);
    environment.add_filter("%", percent);
    environment.add_filter("~", |state: &State, left: &Value, right: &Value| -> Result<String> {
        Ok([print::text(state, left)?, print::text(state, right)?].concat())
    });
    for method in METHODS {
        environment.add_filter(method, move |value: Value| attribute(value, &method[1..]));
    }
}

/// Adding to a string that is marked `safe` escapes the other one.
fn plus(state: &State, left: &Value, right: &Value) -> Result<Value> {
    match (left.as_str(), right.as_str()) {
        (Some(_), Some(_)) if left.is_safe() || right.is_safe() => {
            Ok(Value::from_safe_string(format!("{}{}", escape(state, left)?, escape(state, right)?)))
        }
        (Some(left), Some(right)) => Ok([left, right].concat().into()),
        _ => built_in(state, "left + right", left, right),
    }
}

/// After a string, it formats.
fn percent(state: &State, left: &Value, right: &Value) -> Result<Value> {
    let Some(pattern) = left.as_str() else { return built_in(state, "left % right", left, right) };
    let values = if right.is_tuple() { right.try_iter()?.collect() } else { vec![right.clone()] };
    format(FormatStyle::Printf, pattern, &values).map(Value::from)
}

fn built_in(state: &State, expression: &'static str, left: &Value, right: &Value) -> Result<Value> {
    // A list that is doubled again and again must run out of fuel, and not of memory.
    state.consume_fuel([left, right].iter().filter_map(|value| value.len()).map(|len| len as u64).sum())?;
    let result =
        state.env().compile_expression(expression)?.eval(context! { left => left.clone(), right => right.clone() })?;
    Ok(if result.kind() == ValueKind::Iterable { result.try_iter()?.collect() } else { result })
}

fn attribute(value: Value, name: &'static str) -> Result<Value> {
    // A namespace is a map here too, but has no methods in Python, and templates keep lists of `items` in one.
    if value.downcast_object_ref::<Dict>().is_none() {
        return value.get_attr(name);
    }
    Ok(Value::from_function(move |state: &mut State, given: Rest<Value>| value.call_method(state, name, &given)))
}
