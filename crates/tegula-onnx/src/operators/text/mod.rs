//! Operators on strings. Those that give new texts run eagerly, unless their inputs are constant.

mod indirect;
mod ngrams;
mod normalizer;
mod numbers;
mod re2;
mod splitting;

use tegula_core::{DType, Result, ensure};
use tegula_runtime::{Tensor, make_room, ops};

use super::microsoft::MICROSOFT;
use super::{Call, Operator, one, values};
use crate::strings::TableBuilder;
use crate::{Attributes, Strings, Value};
pub use indirect::{StringUse, join_values};
pub use numbers::{parsed, spelled};

pub const OPERATORS: &[Operator] = &[
    one("MurmurHash3", 1, murmur_hash).in_domain(MICROSOFT),
    one("RegexFullMatch", 20, full_match).note("Without `\\C`"),
    values("StringConcat", 20, concat),
    values("StringNormalizer", 10, normalizer::normalize),
    values("StringSplit", 20, splitting::split),
    one("TfIdfVectorizer", 9, ngrams::count),
    values("Tokenizer", 1, splitting::tokenize).in_domain(MICROSOFT),
];

fn concat(call: &Call) -> Result<Vec<Value>> {
    let shape = call.strings(0)?.indices().shape().broadcast(&call.strings(1)?.indices().shape())?;
    let widened = |input| call.value(input)?.rearranged(|indices| ops::broadcast_to(indices, shape.clone()));
    let (heads, tails, mut table) = (widened(0)?, widened(1)?, TableBuilder::default());
    for (head, tail) in heads.strings()?.texts()?.into_iter().zip(tails.strings()?.texts()?) {
        // A loop can double a text each time round.
        make_room(2 * (head.len() + tail.len()))?;
        table.push([&**head, &**tail].concat())?;
    }
    Ok(vec![Strings::of_table(&shape.sizes()?, table.finish())?.into()])
}

fn full_match(call: &Call) -> Result<Tensor> {
    let pattern = call.prepared(|| re2::Whole::new(call.required("pattern", Attributes::text)?))?;
    call.strings(0)?.map(|text| pattern.matches(text))
}

/// The 32-bit hash of each text's UTF-8, or of each number's bytes.
fn murmur_hash(call: &Call) -> Result<Tensor> {
    let seed = call.int_or("seed", 0)? as u32;
    let hash = |bytes: &[u8]| murmur3::murmur3_32_of_slice(bytes, seed);
    let hashes = match call.value(0)? {
        Value::Strings(strings) => strings.map(|text| hash(text.as_bytes()))?,
        numbers => {
            let (x, width) = (numbers.tensor()?, numbers.tensor()?.dtype().size());
            ensure!(width >= 4, DTypeMismatch, "it hashes strings and numbers of 32 or 64 bits, not {numbers}");
            Tensor::from_slice(&Vec::from_iter(x.to_bytes()?.chunks_exact(width).map(hash)), &x.sizes()?[..])?
        }
    };
    if call.flag_or("positive", true)? { Ok(hashes) } else { ops::bitcast(&hashes, DType::I32) }
}
