//! Finds where each element of a tensor is in a list of keys.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tegula_core::{DType, Result, bail, ensure};
use tegula_runtime::{Tensor, ops};

use super::lists::{length, vector};
use crate::Value;

/// The code of every NaN, and of no other float.
const NAN_CODE: i64 = -1;
/// Integers index a table directly if it would be no more than this many times as long as the list.
const MAX_SPARSENESS: u64 = 16;

/// Which position a key has if it is listed twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeats {
    First,
    Last,
}

/// A list of keys, prepared for searching. Numbers are searched for with ops, so that the search can be traced.
pub struct Lookup {
    index: Index,
    len: i64,
}

enum Index {
    Texts(HashMap<Arc<str>, i64>),
    Numbers { dtype: DType, search: Search },
}

enum Search {
    /// The position of each code from `least` to `most`, and after those that of a missing one.
    Direct { least: i64, most: i64, positions: Tensor },
    /// The codes in rising order, and the position of each.
    Binary { codes: Tensor, positions: Tensor, count: i64 },
}

impl Lookup {
    pub fn new(keys: &Value, repeats: Repeats) -> Result<Self> {
        let len = length(keys)? as i64;
        let index = match keys {
            Value::Strings(keys) => Index::Texts(positions(keys.to_vec()?, repeats)),
            _ => {
                let keys = keys.tensor()?;
                let search = Search::new(positions(codes_of(keys)?.to_vec()?, repeats), len)?;
                Index::Numbers { dtype: keys.dtype(), search }
            }
        };
        Ok(Self { index, len })
    }

    /// The length of the list, which is also the position of whatever is not in it.
    pub fn len(&self) -> i64 {
        self.len
    }

    /// The position of each element of `x`. A NaN equals any other.
    pub fn find(&self, x: &Value) -> Result<Tensor> {
        match (&self.index, x) {
            (Index::Texts(positions), Value::Strings(x)) => x.map(|text| *positions.get(text).unwrap_or(&self.len)),
            (Index::Texts(_), _) => bail!(DTypeMismatch, "its keys are strings, but it got {x}"),
            (Index::Numbers { dtype, search }, _) => {
                let suits = |x: &Tensor| x.dtype() == *dtype || (x.dtype().is_integer() && dtype.is_integer());
                ensure!(x.tensor().is_ok_and(suits), DTypeMismatch, "its keys are {dtype}, but it got {x}");
                search.find(&codes_of(x.tensor()?)?, self.len)
            }
        }
    }
}

fn positions<K, M: Extend<(K, i64)> + Default>(keys: Vec<K>, repeats: Repeats) -> M {
    let (mut map, pairs) = (M::default(), keys.into_iter().enumerate().map(|(position, key)| (key, position as i64)));
    // A later insertion replaces an earlier one.
    match repeats {
        Repeats::First => map.extend(pairs.rev()),
        Repeats::Last => map.extend(pairs),
    }
    map
}

/// An `i64` for each number, which equal numbers share.
fn codes_of(x: &Tensor) -> Result<Tensor> {
    let bits = match x.dtype() {
        DType::F64 => ops::bitcast(x, DType::I64)?,
        dtype if dtype.is_float() => ops::bitcast(&x.cast(DType::F32)?, DType::I32)?.cast(DType::I64)?,
        _ => return x.cast(DType::I64),
    };
    ops::where_(&ops::isnan(x)?, NAN_CODE, ops::where_(&ops::eq(x, 0)?, 0, bits)?)
}

impl Search {
    fn new(positions: BTreeMap<i64, i64>, missing: i64) -> Result<Self> {
        let end = |code: Option<&i64>| code.copied().unwrap_or(0);
        let (least, most) = (end(positions.keys().next()), end(positions.keys().next_back()));
        if most.abs_diff(least) / MAX_SPARSENESS <= positions.len() as u64 {
            let all = (least..=most).map(|code| *positions.get(&code).unwrap_or(&missing)).chain([missing]);
            return Ok(Self::Direct { least, most, positions: vector(&Vec::from_iter(all))? });
        }
        let (codes, positions): (Vec<_>, Vec<_>) = positions.into_iter().unzip();
        Ok(Self::Binary { codes: vector(&codes)?, positions: vector(&positions)?, count: codes.len() as i64 })
    }

    fn find(&self, x: &Tensor, missing: i64) -> Result<Tensor> {
        match self {
            Self::Direct { least, most, positions } => {
                let is_inside = ops::and(ops::ge(x, *least)?, ops::le(x, *most)?)?;
                ops::index_select(positions, 0, &ops::where_(&is_inside, ops::sub(x, *least)?, most - least + 1)?)
            }
            Self::Binary { codes, positions, count } => {
                // Every element takes the same number of steps, each of which halves the range that it may be in.
                let (mut start, mut count) = (Tensor::scalar(0_i64), *count);
                while count > 1 {
                    let middle = ops::add(&start, count / 2)?;
                    start = ops::where_(&ops::le(ops::index_select(codes, 0, &middle)?, x)?, &middle, &start)?;
                    count -= count / 2;
                }
                let is_found = ops::eq(ops::index_select(codes, 0, &start)?, x)?;
                ops::where_(&is_found, ops::index_select(positions, 0, &start)?, missing)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_scan_finds() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (count, step) in (0..40).flat_map(|count| [(count, 1), (count, 1000), (count, i64::MAX / 30)]) {
            let mut numbers = |count| Vec::from_iter((0..count).map(|_| rng.i64(-30..=30) * step));
            let (keys, x) = (numbers(count), [numbers(100), vec![i64::MIN, i64::MAX]].concat());
            for repeats in [Repeats::First, Repeats::Last] {
                let scan = |x: &i64| match repeats {
                    Repeats::First => keys.iter().position(|key| key == x),
                    Repeats::Last => keys.iter().rposition(|key| key == x),
                };
                let lookup = Lookup::new(&vector(&keys).unwrap().into(), repeats).unwrap();
                let found = lookup.find(&vector(&x).unwrap().into()).unwrap().to_vec::<i64>().unwrap();
                assert_eq!(found, Vec::from_iter(x.iter().map(|x| scan(x).unwrap_or(count) as i64)), "{keys:?}");
            }
        }
    }
}
