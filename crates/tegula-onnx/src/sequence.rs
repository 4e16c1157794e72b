use std::fmt;
use std::sync::{Arc, OnceLock};

use imbl::Vector;
use tegula_core::{Result, ensure};
use tegula_device::pool::{Charge, make_room};
use tegula_runtime::{Tensor, ops};

use crate::{Map, Value};

/// The most that a value in a list takes beside the pool: its handle, its layout and, if it is small, its elements.
const ENTRY_BYTES: usize = 384;

/// The values of an ONNX sequence. Make one with `collect`, or from a `Vec`.
///
/// Clones share their values, so a loop that reads a sequence or changes it does not copy it each time round.
#[derive(Clone, Default)]
pub struct Sequence(Contents);

type List = Vector<Arc<Entry>>;

#[derive(Clone)]
enum Contents {
    List(List),
    Rows(Arc<Rows>),
}

impl Default for Contents {
    fn default() -> Self {
        Self::List(List::new())
    }
}

/// Maps that share their keys. Most callers read the table, and never need the list.
struct Rows {
    keys: Value,
    table: Tensor,
    /// The extents of the table, or zeros while it is traced.
    sizes: [usize; 2],
    list: OnceLock<List>,
}

impl Rows {
    fn list(&self) -> &List {
        let map = |row: usize| {
            let values = ops::select(&self.table, 0, row).expect("a table has each of its rows");
            entry(Map::unchecked(self.keys.clone(), values.into(), self.sizes[1]).into())
        };
        self.list.get_or_init(|| (0..self.sizes[0]).map(map).collect())
    }
}

struct Entry {
    value: Value,
    _charge: Charge,
}

fn entry(value: Value) -> Arc<Entry> {
    Arc::new(Entry { value, _charge: Charge::new(ENTRY_BYTES) })
}

impl Sequence {
    /// The number of values.
    pub fn len(&self) -> usize {
        match &self.0 {
            Contents::List(list) => list.len(),
            Contents::Rows(rows) => rows.sizes[0],
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The value at `index`, if there is one.
    pub fn get(&self, index: usize) -> Option<&Value> {
        self.list().get(index).map(|entry| &entry.value)
    }

    /// The values in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Value> + ExactSizeIterator {
        self.list().iter().map(|entry| &entry.value)
    }

    /// If these are the maps of [`Map::rows`], as the result of `ZipMap` is: their keys, and a matrix with the values
    /// of one map in each row. That is much quicker to read than the maps.
    pub fn as_rows(&self) -> Option<(&Value, &Tensor)> {
        if let Contents::Rows(rows) = &self.0 { Some((&rows.keys, &rows.table)) } else { None }
    }

    pub(crate) fn of_rows(keys: Value, table: Tensor) -> Result<Self> {
        let sizes = if table.is_traced() { vec![0, 0] } else { table.sizes()? };
        make_room(sizes[0].saturating_mul(ENTRY_BYTES))?;
        Ok(Self(Contents::Rows(Arc::new(Rows { keys, table, sizes: [sizes[0], sizes[1]], list: OnceLock::new() }))))
    }

    fn list(&self) -> &List {
        match &self.0 {
            Contents::List(list) => list,
            Contents::Rows(rows) => rows.list(),
        }
    }

    pub(crate) fn with(&self, index: usize, value: Value) -> Result<Self> {
        check_length(self.len() + 1)?;
        make_room(ENTRY_BYTES)?;
        let mut values = self.list().clone();
        values.insert(index, entry(value));
        Ok(Self(Contents::List(values)))
    }

    pub(crate) fn without(&self, index: usize) -> Self {
        let mut values = self.list().clone();
        values.remove(index);
        Self(Contents::List(values))
    }
}

impl std::ops::Index<usize> for Sequence {
    type Output = Value;

    fn index(&self, index: usize) -> &Value {
        &self.list()[index].value
    }
}

impl FromIterator<Value> for Sequence {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        Self(Contents::List(values.into_iter().map(entry).collect()))
    }
}

impl From<Vec<Value>> for Sequence {
    fn from(values: Vec<Value>) -> Self {
        values.into_iter().collect()
    }
}

impl IntoIterator for Sequence {
    type Item = Value;
    type IntoIter = std::vec::IntoIter<Value>;

    fn into_iter(self) -> Self::IntoIter {
        Vec::from_iter(self.iter().cloned()).into_iter()
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// Fails unless a new list of so many values is allowed, and fits under the memory limit.
pub fn check_sequence_length(length: usize) -> Result<()> {
    check_length(length)?;
    make_room(length * ENTRY_BYTES)
}

fn check_length(length: usize) -> Result<()> {
    const LIMIT: usize = 1 << 20;
    ensure!(length <= LIMIT, Unsupported, "a list of {length} values is over the limit of {LIMIT}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_changes_anywhere_as_a_vector_does() {
        let (mut rng, mut sequence, mut plain) = (fastrand::Rng::with_seed(1), Sequence::default(), Vec::new());
        for step in 0..20_000_i32 {
            let index = [0, rng.usize(..=plain.len()), plain.len() / 2, plain.len()][rng.usize(..4)];
            if index < plain.len() && rng.u8(..5) < 2 {
                sequence = sequence.without(index);
                plain.remove(index);
            } else {
                sequence = sequence.with(index, Tensor::scalar(step).into()).unwrap();
                plain.insert(index, step);
            }
        }
        let number = |value: &Value| value.tensor().unwrap().item::<i32>().unwrap();
        assert_eq!(sequence.iter().map(number).collect::<Vec<_>>(), plain);
        assert!((0..plain.len()).all(|index| number(&sequence[index]) == plain[index]));
    }
}
