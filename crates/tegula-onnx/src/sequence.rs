use std::fmt;
use std::sync::Arc;

use imbl::Vector;
use tegula_core::{Result, ensure};
use tegula_device::pool::{Charge, make_room};

use crate::Value;

/// The most that a value in a list takes beside the pool: its handle, its layout and, if it is small, its elements.
const ENTRY_BYTES: usize = 384;

/// The values of an ONNX sequence. Make one with `collect`, or from a `Vec`.
///
/// Clones share their values, so a loop that reads a sequence or changes it does not copy it each time round.
#[derive(Clone, Default)]
pub struct Sequence(Vector<Arc<Entry>>);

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
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value at `index`, if there is one.
    pub fn get(&self, index: usize) -> Option<&Value> {
        self.0.get(index).map(|entry| &entry.value)
    }

    /// The values in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Value> + ExactSizeIterator {
        self.0.iter().map(|entry| &entry.value)
    }

    pub(crate) fn with(&self, index: usize, value: Value) -> Result<Self> {
        check_length(self.len() + 1)?;
        make_room(ENTRY_BYTES)?;
        let mut values = self.0.clone();
        values.insert(index, entry(value));
        Ok(Self(values))
    }

    pub(crate) fn without(&self, index: usize) -> Self {
        let mut values = self.0.clone();
        values.remove(index);
        Self(values)
    }
}

impl std::ops::Index<usize> for Sequence {
    type Output = Value;

    fn index(&self, index: usize) -> &Value {
        &self.0[index].value
    }
}

impl FromIterator<Value> for Sequence {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        Self(values.into_iter().map(entry).collect())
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
    use tegula_runtime::Tensor;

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
