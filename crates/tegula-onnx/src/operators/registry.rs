use std::collections::HashMap;
use std::sync::LazyLock;

use tegula_core::{Result, ensure};
use tegula_runtime::{RunOptions, Tensor};

use super::ml::ML;
use super::{ARITHMETIC_FAMILIES, Call, FAMILIES, StringUse};
use crate::exec::Control;
use crate::graph::Node;
use crate::{ElementType, Value};

/// The newest version of a domain whose rules are known, if its versions change them.
pub fn newest_opset(domain: &str) -> Option<i64> {
    match domain {
        "" => Some(29),
        ML => Some(5),
        _ => None,
    }
}

/// One row of a family's table.
pub struct Operator {
    pub domain: &'static str,
    pub name: &'static str,
    /// The oldest opset whose rules `body` follows.
    pub since: i64,
    pub body: Body,
    pub moves_elements: bool,
    /// How `body`, which was written for numbers, can work on strings.
    string_use: Option<StringUse>,
    /// What a user should know about it, for the table in the manual.
    #[cfg_attr(not(test), expect(dead_code))]
    note: &'static str,
}

#[derive(Clone, Copy)]
pub enum Body {
    One(fn(&Call) -> Result<Tensor>),
    Many(fn(&Call) -> Result<Vec<Tensor>>),
    Values(fn(&Call) -> Result<Vec<Value>>),
    Control(Control),
}

/// An operator that gives one tensor.
pub const fn one(name: &'static str, since: i64, body: fn(&Call) -> Result<Tensor>) -> Operator {
    Operator::new(name, since, Body::One(body))
}

/// An operator that gives several tensors.
pub const fn many(name: &'static str, since: i64, body: fn(&Call) -> Result<Vec<Tensor>>) -> Operator {
    Operator::new(name, since, Body::Many(body))
}

/// An operator that may give strings, sequences, maps, optionals or tensors of low-bit types.
pub const fn values(name: &'static str, since: i64, body: fn(&Call) -> Result<Vec<Value>>) -> Operator {
    Operator::new(name, since, Body::Values(body))
}

impl Operator {
    pub const fn new(name: &'static str, since: i64, body: Body) -> Self {
        Self { domain: "", name, since, body, moves_elements: false, string_use: None, note: "" }
    }

    pub const fn in_domain(self, domain: &'static str) -> Self {
        Self { domain, ..self }
    }

    /// Marks an operator that only rearranges its first input's elements, and so can work on a low-bit type's bits,
    /// or on strings.
    pub const fn moving_elements(self) -> Self {
        Self { moves_elements: true, ..self }.on_strings(StringUse::Moves(&[0]))
    }

    pub const fn on_strings(self, string_use: StringUse) -> Self {
        Self { string_use: Some(string_use), ..self }
    }

    pub const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }

    /// Whether it computes with floats of any type, and gives its first result in that same type, or as no float at all.
    pub fn is_arithmetic(&self) -> bool {
        let is_this = |other: &Operator| other.name == self.name && other.domain == self.domain;
        ARITHMETIC_FAMILIES.iter().copied().flatten().any(is_this)
    }

    pub fn apply(&self, node: &Node, mut inputs: Vec<Option<Value>>, options: &RunOptions) -> Result<Vec<Value>> {
        if let Some(string_use) = self.string_use
            && let Some(table) = string_use.expose(&mut inputs, &node.attributes)?
        {
            let mut outputs = self.apply(node, inputs, options)?;
            string_use.restore(&table, &mut outputs);
            return Ok(outputs);
        }
        let low_bit = if self.moves_elements { expose_bits(&mut inputs)? } else { None };
        let wrap = |tensor| match low_bit {
            Some(element) => Value::Codes(element, tensor),
            None => Value::Tensor(tensor),
        };
        let call = &Call { node, inputs, options };
        match self.body {
            Body::One(body) => Ok(vec![wrap(body(call)?)]),
            Body::Many(body) => Ok(body(call)?.into_iter().map(wrap).collect()),
            Body::Values(body) => body(call),
            Body::Control(_) => unreachable!("the executor runs control flow itself"),
        }
    }
}

/// If the first input is of a low-bit type, gives that type and replaces each such input with its bits.
fn expose_bits(inputs: &mut [Option<Value>]) -> Result<Option<ElementType>> {
    let Some(&Some(Value::Codes(low_bit, _))) = inputs.first() else { return Ok(None) };
    for input in inputs.iter_mut().flatten() {
        if let Value::Codes(element, codes) = input {
            ensure!(*element == low_bit, DTypeMismatch, "the types {low_bit} and {element} differ");
            *input = codes.clone().into();
        }
    }
    Ok(Some(low_bit))
}

fn all() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().copied().flatten()
}

pub fn find(domain: &str, name: &str) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<(&str, &str), &Operator>> =
        LazyLock::new(|| all().map(|operator| ((operator.domain, operator.name), operator)).collect());
    BY_NAME.get(&(domain, name)).copied()
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use super::*;

    const PREAMBLE: &str = "# ONNX operators\n\n\
        Each is supported from the opset shown, by the rules of whichever opset the model imports. This page is\n\
        generated: `TEGULA_BLESS=1 cargo test -p tegula-onnx --lib` rewrites it.\n";

    #[test]
    fn no_operator_is_listed_twice() {
        for operator in all() {
            assert!(std::ptr::eq(find(operator.domain, operator.name).unwrap(), operator), "{}", operator.name);
        }
    }

    #[test]
    fn the_manual_lists_every_operator() {
        let mut operators: Vec<_> = all().collect();
        operators.sort_by_key(|operator| (operator.domain, operator.name));
        let mut page = PREAMBLE.to_owned();
        for domain in operators.chunk_by(|a, b| a.domain == b.domain) {
            let mut title = match domain[0].domain {
                "" => "The default domain".to_owned(),
                other => format!("`{other}`"),
            };
            title.extend(newest_opset(domain[0].domain).map(|newest| format!(", up to opset {newest}")));
            write!(page, "\n## {title}\n\n| Operator | From | Notes |\n|---|---|---|\n").unwrap();
            domain.iter().for_each(|op| writeln!(page, "| {} | {} | {} |", op.name, op.since, op.note).unwrap());
        }
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/onnx-operators.md");
        if std::env::var_os("TEGULA_BLESS").is_some() {
            std::fs::write(path, &page).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == page, "{path} is out of date: rerun with TEGULA_BLESS=1");
    }
}
