use std::sync::Arc;

use tegula_core::{Dim, Result, bail, ensure};
use tegula_runtime::{Tensor, ops};

use crate::{ElementType, Sequence, Value};

/// An ONNX map, as a vector of keys and a vector of values. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Map(Arc<Entries>);

#[derive(Debug)]
struct Entries {
    keys: Value,
    values: Value,
    len: usize,
}

impl Map {
    /// A map from two vectors of one length. The keys are integers or strings, and the values numbers or strings.
    pub fn new(keys: Value, values: Value) -> Result<Self> {
        let (len, stored) = (count_keys(&keys)?, values.storage()?.1);
        ensure!(!stored.is_traced(), NotConcrete, "a map cannot be traced");
        ensure!(stored.sizes()? == [len], ShapeMismatch, "a map of {len} keys cannot have {values} as its values");
        Ok(Self(Arc::new(Entries { keys, values, len })))
    }

    /// One map for each row of a matrix, all with the same keys: the result of `ZipMap`. The maps are only made if they
    /// are asked for, which [`Sequence::as_rows`] avoids.
    pub fn rows(keys: Value, table: &Tensor) -> Result<Sequence> {
        let (len, shape) = (count_keys(&keys)?, table.shape());
        let fits = shape.len() == 2 && shape[1].may_equal(&Dim::from(len));
        ensure!(fits, ShapeMismatch, "maps of {len} keys cannot be made from the rows of {shape}");
        // A width that is not known yet is checked when it is.
        Sequence::of_rows(keys, ops::reshape(table, [shape[0].clone(), len.into()])?)
    }

    /// For keys and values that have been checked.
    pub(crate) fn unchecked(keys: Value, values: Value, len: usize) -> Self {
        Self(Arc::new(Entries { keys, values, len }))
    }

    /// The keys: a [`Value::Tensor`] of integers, or [`Value::Strings`].
    pub fn keys(&self) -> &Value {
        &self.0.keys
    }

    /// The value of each key, as a vector.
    pub fn values(&self) -> &Value {
        &self.0.values
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

fn count_keys(keys: &Value) -> Result<usize> {
    let (element, stored) = keys.storage()?;
    let is_key = element == ElementType::String || element.dtype().is_some_and(|dtype| dtype.is_integer());
    ensure!(is_key, DTypeMismatch, "the keys of a map are integers or strings, not {element}");
    ensure!(!stored.is_traced(), NotConcrete, "a map cannot be traced");
    let [len] = stored.sizes()?[..] else { bail!(ShapeMismatch, "the keys of a map are a vector, not {keys}") };
    Ok(len)
}
