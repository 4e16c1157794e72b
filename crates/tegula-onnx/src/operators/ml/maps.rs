//! Operators that take or give maps.

use std::collections::BTreeMap;
use std::str::FromStr;

use tegula_core::{DType, Element, Result, bail, error};
use tegula_runtime::{Tensor, ops};

use super::lists::{joined, length, list, take, vector};
use super::lookup::{Lookup, Repeats};
use super::{Call, ML, as_rows, of_width};
use crate::operators::{Operator, values};
use crate::{ElementType, Map, Strings, Value};

pub const OPERATORS: &[Operator] = &[
    values("CastMap", 1, cast_map).in_domain(ML),
    values("DictVectorizer", 1, dict_vectorizer).in_domain(ML),
    values("ZipMap", 1, zip_map).in_domain(ML),
];

fn map_input<'a>(call: &'a Call) -> Result<&'a Map> {
    match call.value(0)? {
        Value::Map(map) => Ok(map),
        other => bail!(DTypeMismatch, "expected a map, but got {other}"),
    }
}

/// The positions of the keys in sorted order, which is that of ONNX Runtime's maps. Of equal keys, the last counts.
fn sorted_positions(keys: &Value) -> Result<Vec<i64>> {
    fn sort<K: Ord>(keys: Vec<K>) -> Vec<i64> {
        let mut sorted = BTreeMap::new();
        sorted.extend(keys.into_iter().zip(0..));
        sorted.into_values().collect()
    }
    Ok(match keys {
        Value::Strings(keys) => sort(keys.texts()?),
        _ => sort(keys.tensor()?.cast(DType::I64)?.to_vec::<i64>()?),
    })
}

/// A row of `width` elements, with each of `values` at its place, and `padding` elsewhere. Places beyond it are ignored.
fn spread(values: &Value, places: &Tensor, width: i64, padding: &Value) -> Result<Value> {
    let count = places.dim(0)?;
    let mut sources = ops::full([width.saturating_add(1)], &count, DType::I64)?;
    ops::scatter_(&mut sources, 0, &ops::minimum(places, width)?, ops::arange(0, &count, 1, DType::I64)?, None)?;
    take(&joined(values, padding)?, &ops::unsqueeze(&ops::narrow(&sources, 0, 0, width)?, 0)?)
}

fn padding_for(values: &Value, text: &str) -> Result<Value> {
    Ok(if matches!(values, Value::Strings(_)) { Strings::new(&[1], [text])?.into() } else { vector(&[0_i64])?.into() })
}

fn cast_map(call: &Call) -> Result<Vec<Value>> {
    let types = [("TO_FLOAT", ElementType::F32), ("TO_STRING", ElementType::String), ("TO_INT64", ElementType::I64)];
    let map = map_input(call)?;
    let values = converted(map.values(), call.choice("cast_to", &types)?)?;
    if call.choice("map_form", &[("DENSE", true), ("SPARSE", false)])? {
        return Ok(vec![take(&values, &ops::unsqueeze(&vector(&sorted_positions(map.keys())?)?, 0)?)?]);
    }
    let keys = map.keys().tensor()?.cast(DType::I64)?;
    if let Some(key) = keys.to_vec::<i64>()?.into_iter().find(|&key| key < 0) {
        bail!(InvalidArgument, "the key {key} is negative, and so has no place in a row");
    }
    // This odd spelling of zero is ONNX Runtime's.
    Ok(vec![spread(&values, &keys, call.positive("max_map", Some(1))? as i64, &padding_for(&values, "0.f")?)?])
}

fn converted(values: &Value, to: ElementType) -> Result<Value> {
    Ok(match (values, to.dtype()) {
        (Value::Strings(_), None) => values.clone(),
        (Value::Strings(texts), Some(DType::I64)) => parsed::<i64>(texts)?.into(),
        (Value::Strings(texts), Some(_)) => parsed::<f32>(texts)?.into(),
        (_, Some(dtype)) => values.tensor()?.cast(dtype)?.into(),
        (_, None) => {
            let numbers = values.tensor()?.cast(DType::F64)?.to_vec::<f64>()?;
            Strings::new(&[numbers.len()], numbers.iter().map(|number| format!("{number:.6}").to_lowercase()))?.into()
        }
    })
}

fn parsed<T: Element + FromStr>(texts: &Strings) -> Result<Tensor> {
    let parse = |text: &str| text.trim().parse().map_err(|_| error!(InvalidArgument, "{text:?} is no {}", T::DTYPE));
    vector::<T>(&texts.texts()?.into_iter().map(|text| parse(text)).collect::<Result<Vec<_>>>()?)
}

struct Vocabulary {
    words: Lookup,
    /// For each word, the position at which it is first listed.
    firsts: Tensor,
}

fn dict_vectorizer(call: &Call) -> Result<Vec<Value>> {
    let vocabulary = call.prepared(|| {
        let listed = list(call, &["string_vocabulary", "int64_vocabulary"])?;
        let words = Lookup::new(&listed, Repeats::First)?;
        Ok(Vocabulary { firsts: words.find(&listed)?, words })
    })?;
    let (map, words) = (map_input(call)?, &vocabulary.words);
    let row = spread(map.values(), &words.find(map.keys())?, words.len(), &padding_for(map.values(), "")?)?;
    Ok(vec![row.rearranged(|row| ops::index_select(row, 1, &vocabulary.firsts))?])
}

struct Columns {
    keys: Value,
    /// The column of each key, unless they are in order already.
    order: Option<Tensor>,
    count: usize,
}

fn zip_map(call: &Call) -> Result<Vec<Value>> {
    let columns = call.prepared(|| {
        let labels = list(call, &["classlabels_int64s", "classlabels_strings"])?;
        let (positions, count) = (sorted_positions(&labels)?, length(&labels)?);
        let (order, is_sorted) = (vector(&positions)?, positions.iter().copied().eq(0..count as i64));
        Ok(Columns { keys: take(&labels, &order)?, order: (!is_sorted).then_some(order), count })
    })?;
    let table = of_width(&as_rows(call.input(0)?)?, columns.count, "classes")?;
    let table = columns.order.as_ref().map_or(Ok(table.clone()), |order| ops::index_select(&table, 1, order))?;
    Ok(vec![Value::Sequence(Map::rows(columns.keys.clone(), &table)?)])
}
