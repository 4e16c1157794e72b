use std::fmt;

use rpds::VectorSync;
use tegula_core::{Result, ensure};

use crate::Value;

/// The values of an ONNX sequence. Make one with `collect`, or from a `Vec`.
///
/// Clones share their values, so a loop that reads a sequence or appends to it does not copy it each time round.
#[derive(Clone, Default)]
pub struct Sequence(VectorSync<Value>);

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
        self.0.get(index)
    }

    /// The values in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Value> + ExactSizeIterator {
        self.0.iter()
    }

    /// The sequence with `removed` values from `start` on replaced by `inserted`. It copies only those after them.
    pub(crate) fn spliced(&self, start: usize, removed: usize, inserted: Option<Value>) -> Result<Self> {
        let mut values = self.0.clone();
        (start..self.len()).for_each(|_| _ = values.drop_last_mut());
        values.extend(inserted.into_iter().chain((start + removed..self.len()).map(|index| self[index].clone())));
        check_sequence_length(values.len())?;
        Ok(Self(values))
    }
}

impl std::ops::Index<usize> for Sequence {
    type Output = Value;

    fn index(&self, index: usize) -> &Value {
        &self.0[index]
    }
}

impl FromIterator<Value> for Sequence {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        Self(values.into_iter().collect())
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

/// Small tensors lie outside the pool, so the memory limit alone would not bound a long list of them.
pub fn check_sequence_length(length: usize) -> Result<()> {
    const LIMIT: usize = 1 << 20;
    ensure!(length <= LIMIT, Unsupported, "a list of {length} values is over the limit of {LIMIT}");
    Ok(())
}
