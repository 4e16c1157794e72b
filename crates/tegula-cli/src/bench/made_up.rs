//! Generates the inputs that were not given.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use tegula::onnx::{DeclaredDim, ElementType, Strings, Value, ValueInfo, ValueType};
use tegula::{DType, ops};

use crate::inputs::Feed;
use crate::print;

/// Adds a value for each required input that `feed` lacks. A named dimension takes its size from `chosen`, or else
/// from an input that was given.
pub fn complete<'a>(feed: &mut Feed<'a>, inputs: &'a [ValueInfo], chosen: &[(String, usize)]) -> Result<()> {
    let (mut sizes, mut missing) = (BTreeMap::new(), vec![]);
    for input in inputs {
        let given = match feed.iter().find(|(name, _)| *name == input.name) {
            Some((_, Value::Tensor(given))) => given.sizes()?,
            Some((_, Value::Strings(given))) => given.sizes()?,
            None if !matches!(input.value_type, ValueType::Optional(_)) => {
                missing.push(input);
                continue;
            }
            _ => continue,
        };
        sizes.extend(declared_shape(input).iter().zip(given).filter_map(|(dim, size)| Some((name_of(dim)?, size))));
    }
    let free: BTreeSet<&str> = missing.iter().flat_map(|input| declared_shape(input)).filter_map(name_of).collect();
    for (name, size) in chosen {
        let known = if free.is_empty() { "none".to_owned() } else { Vec::from_iter(free.clone()).join(", ") };
        ensure!(free.contains(name.as_str()), "no made-up input has the dimension {name:?}; they have {known}");
        sizes.insert(name, *size);
    }
    let unset: Vec<&str> = free.into_iter().filter(|name| !sizes.contains_key(name)).collect();
    if !unset.is_empty() {
        print::notice("warning", format_args!("taking 1 for {}; choose sizes with --dim NAME=N", unset.join(", ")));
    }
    for ValueInfo { name, .. } in missing.iter().filter(|input| declared_shape(input).contains(&DeclaredDim::Unknown)) {
        print::notice(
            "warning",
            format_args!("taking 1 for the unnamed dimensions of {name:?}; give the input with -i"),
        );
    }
    for (seed, ValueInfo { name, value_type, .. }) in (0..).zip(missing) {
        let value = make_up(value_type, &sizes, seed).with_context(|| format!("cannot make up the input {name:?}"))?;
        feed.push((name, value));
    }
    Ok(())
}

/// Floats are uniform in [0, 1). Integers, bools and strings are all 1, which is valid as an index, a mask and a length.
fn make_up(declared: &ValueType, sizes: &BTreeMap<&str, usize>, seed: u64) -> Result<Value> {
    let (dtype, shape) = match declared {
        ValueType::Tensor { element, shape: Some(shape) }
            if element.dtype().is_some() || *element == ElementType::String =>
        {
            (element.dtype(), shape)
        }
        _ => bail!("it is {declared}, so give it with -i"),
    };
    let size = |dim: &DeclaredDim| match dim {
        DeclaredDim::Fixed(size) => *size,
        _ => name_of(dim).and_then(|name| sizes.get(name).copied()).unwrap_or(1),
    };
    let shape: Vec<usize> = shape.iter().map(size).collect();
    let Some(dtype) = dtype else {
        let count = shape.iter().fold(1_usize, |count, &size| count.saturating_mul(size));
        return Ok(Strings::new(&shape, std::iter::repeat_n("1", count))?.into());
    };
    let floats = |shape| ops::cast(&ops::rand(shape, Some(seed), DType::F32)?, dtype);
    Ok(if dtype.is_float() { floats(shape) } else { ops::ones(shape, dtype) }?.into())
}

fn declared_shape(input: &ValueInfo) -> &[DeclaredDim] {
    if let ValueType::Tensor { shape: Some(shape), .. } = &input.value_type { shape } else { &[] }
}

fn name_of(dim: &DeclaredDim) -> Option<&str> {
    if let DeclaredDim::Named(name) = dim { Some(name) } else { None }
}
