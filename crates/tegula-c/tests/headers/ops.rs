//! Makes `ops.hpp` from the table of ops.

use tegula::bindings::{self, Kind, Op, Parameter, Returns};

const WIDTH: usize = 120;

const START: &str = r#"// Do not edit: `cargo test --test headers` writes this from crates/tegula/src/bindings.
// clang-format off

// The ops. Each runs at once on real tensors, is queued for tensors on a stream, and is recorded for traced ones.
// Names and meanings follow PyTorch's, and parameters are those of Tegula's Python package, in the same order.
// Operands broadcast by NumPy's rules, and meet in one type by PyTorch's. `{}` skips a parameter with that default.
// In a reduction, it stands for all axes, and `keepdim` keeps them with extent 1.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apply.hpp"

namespace tegula::ops {

"#;

/// Some platforms have macros of these names. Parentheses keep those from expanding.
const MACROS: [&str; 5] = ["min", "max", "isfinite", "isinf", "isnan"];

pub fn header() -> String {
    let functions = Vec::from_iter(bindings::ops().map(function));
    format!("{START}{}\n}} // namespace tegula::ops\n", functions.join("\n"))
}

fn function(op: &Op) -> String {
    let (result, call) = match op.returns {
        Returns::Exactly(0) => ("void", "detail::apply_in_place"),
        Returns::Exactly(1) => ("Tensor", "return detail::apply"),
        Returns::Exactly(n) => (&*format!("std::array<Tensor, {n}>"), &*format!("return detail::apply_exactly<{n}>")),
        Returns::List => ("std::vector<Tensor>", "return detail::apply_many"),
    };
    let name = if MACROS.contains(&op.name) { &format!("({})", op.name) } else { op.name };
    let declarations = Vec::from_iter(op.parameters.iter().map(declaration));
    let (written, read) = op.parameters.split_at(usize::from(op.returns == Returns::Exactly(0)));
    let target = String::from_iter(written.iter().map(|parameter| format!("{}, ", parameter.name)));
    let arguments = Vec::from_iter(read.iter().map(argument));
    [
        comment(op),
        enclosed("", &format!("inline {result} {name}("), &declarations, ") {"),
        enclosed("    ", &format!("{call}({:?}, {target}{{", op.name), &arguments, "});"),
        "}\n".into(),
    ]
    .concat()
}

fn comment(op: &Op) -> String {
    let mut lines = Vec::from_iter(op.doc.iter().map(|line| line.to_string()));
    for parameter in op.parameters {
        if let Kind::Choice(names) = parameter.kind {
            let names = Vec::from_iter(names.iter().map(|name| format!("{name:?}")));
            lines.extend([String::new(), format!(" `{}` is one of {}.", parameter.name, names.join(", "))]);
        }
    }
    lines.iter().map(|line| format!("///{line}\n")).collect()
}

fn declaration(parameter: &Parameter) -> String {
    // The type, whether it is cheap to copy, and whether `{}` already makes it absent.
    let (name, is_small, may_be_absent) = match parameter.kind {
        Kind::Written => return format!("Tensor& {}", parameter.name),
        Kind::Bool => ("bool", true, false),
        Kind::Int | Kind::Count => ("std::int64_t", true, false),
        Kind::Seed => ("std::uint64_t", true, false),
        Kind::Float => ("double", true, false),
        Kind::DType => ("DataType", true, false),
        Kind::Ints | Kind::Counts => ("Ints", false, true),
        Kind::Floats => ("std::vector<double>", false, false),
        Kind::Text | Kind::Choice(_) => ("std::string", false, false),
        Kind::Target => ("Target", false, true),
        Kind::Dim => ("Dim", false, false),
        Kind::Dims | Kind::Extents => ("Extents", false, false),
        Kind::Operand => ("ScalarOrTensor", false, true),
        Kind::Tensor => ("Tensor", false, true),
        Kind::Tensors | Kind::Variadic => ("std::vector<Tensor>", false, false),
    };
    let name = if parameter.is_optional && !may_be_absent { &format!("std::optional<{name}>") } else { name };
    let name = if is_small { name } else { &format!("const {name}&") };
    let default = match parameter.default {
        None => "",
        Some("None") => " = {}",
        Some(dtype) if parameter.kind == Kind::DType => &format!(" = DataType::{}", enumerator(dtype)),
        Some(literal) => &format!(" = {literal}"),
    };
    format!("{name} {}{default}", parameter.name)
}

/// `Float32` for `"float32"`.
fn enumerator(dtype: &str) -> String {
    let name = dtype.trim_matches('"');
    let capitals = if name.starts_with("uint") || name == "bfloat16" { 2 } else { 1 };
    name[..capitals].to_uppercase() + &name[capitals..]
}

fn argument(parameter: &Parameter) -> String {
    let is_optional_list = parameter.is_optional && matches!(parameter.kind, Kind::Ints | Kind::Counts);
    if is_optional_list { format!("{}.optional_argument()", parameter.name) } else { parameter.name.into() }
}

/// The items between `open` and `close`, on one line if they fit, and otherwise on indented lines of their own.
fn enclosed(indent: &str, open: &str, items: &[String], close: &str) -> String {
    let line = format!("{indent}{open}{}{close}", items.join(", "));
    if line.len() <= WIDTH {
        return line + "\n";
    }
    let mut lines: Vec<String> = vec![];
    for item in items {
        match lines.last_mut() {
            Some(line) if line.len() + item.len() + 3 <= WIDTH => *line += &format!(", {item}"),
            _ => lines.push(format!("{indent}    {item}")),
        }
    }
    format!("{indent}{open}\n{}\n{indent}{close}\n", lines.join(",\n"))
}
