//! Tensors of text.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use tegula_core::{Element, Result, ensure, error};
use tegula_device::pool::{Charge, make_room};
use tegula_runtime::{Device, Tensor, ops};

/// What a text takes beside its bytes: its place in a list, and its counts.
const TEXT_BYTES: usize = 32;
/// The memory limit is looked at each time a table has grown by this much.
const CHECKED_BYTES: usize = 64 << 10;

/// A tensor of strings. It is cheap to clone.
///
/// ```
/// # use tegula_onnx::Strings;
/// let words = Strings::new(&[2, 1], ["red", "green"])?;
/// assert_eq!(&*words.to_vec()?[1], "green");
/// # Ok::<(), tegula_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Strings {
    table: Table,
    /// Where each element is in the table. Whatever only moves elements works on these, so they may be traced.
    indices: Tensor,
}

/// The texts that some tensors of strings are made of, in any order and perhaps with repeats.
#[derive(Clone, Default)]
pub struct Table {
    texts: Arc<[Arc<str>]>,
    _charge: Option<Arc<Charge>>,
}

impl Table {
    /// Fails as soon as the texts pass the memory limit.
    pub fn new(texts: impl IntoIterator<Item = impl Into<Arc<str>>>) -> Result<Self> {
        let mut builder = TableBuilder::default();
        texts.into_iter().try_for_each(|text| builder.push(text).map(drop))?;
        Ok(builder.finish())
    }

    /// The strings that `indices`, of type `i64`, name.
    pub fn at(&self, indices: Tensor) -> Strings {
        Strings { table: self.clone(), indices }
    }
}

#[derive(Default)]
pub struct TableBuilder {
    texts: Vec<Arc<str>>,
    bytes: usize,
}

impl TableBuilder {
    /// Adds a text, and gives its index.
    pub fn push(&mut self, text: impl Into<Arc<str>>) -> Result<i64> {
        let (text, before) = (text.into(), self.bytes);
        self.bytes += text.len() + TEXT_BYTES;
        if self.bytes / CHECKED_BYTES > before / CHECKED_BYTES {
            make_room(self.bytes)?;
        }
        self.texts.push(text);
        Ok(self.texts.len() as i64 - 1)
    }

    pub fn len(&self) -> usize {
        self.texts.len()
    }

    pub fn finish(self) -> Table {
        Table { texts: self.texts.into(), _charge: Some(Arc::new(Charge::new(self.bytes))) }
    }
}

impl Strings {
    /// A tensor of the given shape, from its texts in row-major order.
    pub fn new(shape: &[usize], texts: impl IntoIterator<Item = impl Into<Arc<str>>>) -> Result<Self> {
        Self::of_table(shape, Table::new(texts)?)
    }

    /// All of the table, in order.
    pub(crate) fn of_table(shape: &[usize], table: Table) -> Result<Self> {
        let (given, wanted) = (table.texts.len(), shape.iter().try_fold(1_usize, |all, &size| all.checked_mul(size)));
        ensure!(wanted == Some(given), ShapeMismatch, "{given} strings do not fill the shape {shape:?}");
        Ok(table.at(Tensor::from_slice(&Vec::from_iter(0..given as i64), shape)?))
    }

    /// The extents.
    pub fn sizes(&self) -> Result<Vec<usize>> {
        self.indices.sizes()
    }

    /// The texts in row-major order.
    pub fn to_vec(&self) -> Result<Vec<Arc<str>>> {
        Ok(self.texts()?.into_iter().cloned().collect())
    }

    pub(crate) fn table(&self) -> &Arc<[Arc<str>]> {
        &self.table.texts
    }

    pub(crate) fn indices(&self) -> &Tensor {
        &self.indices
    }

    pub(crate) fn into_parts(self) -> (Table, Tensor) {
        (self.table, self.indices)
    }

    /// As [`Strings::to_vec`], but borrowed. This ends a trace unless the indices are constant.
    pub(crate) fn texts(&self) -> Result<Vec<&Arc<str>>> {
        let text = |index: i64| {
            let found = usize::try_from(index).ok().and_then(|index| self.table().get(index));
            found.ok_or_else(|| error!(IndexOutOfRange, "there is no string {index} among {}", self.table().len()))
        };
        let indices = self.indices.to_vec::<i64>()?;
        // The result of `Expand` may have taken no memory so far.
        make_room(indices.len() * TEXT_BYTES)?;
        indices.into_iter().map(text).collect()
    }

    /// A number for each element, in a tensor of the same shape. It never ends a trace. `number` may also be called on
    /// texts that are in the table but not in the tensor.
    pub(crate) fn map<T: Element>(&self, mut number: impl FnMut(&Arc<str>) -> T) -> Result<Tensor> {
        if !self.is_table_shorter() {
            return Tensor::from_slice(&Vec::from_iter(self.texts()?.into_iter().map(number)), &self.sizes()?[..]);
        }
        let numbers = Vec::from_iter(self.table().iter().map(&mut number));
        ops::embedding(&self.indices, &Tensor::from_slice(&numbers, [numbers.len()])?)
    }

    /// Whether to go through the table and not the elements, which are more, or not known yet.
    fn is_table_shorter(&self) -> bool {
        let elements = self.indices.shape().numel().as_i64();
        self.indices.is_traced() || elements.is_some_and(|elements| elements as usize > self.table().len())
    }

    /// One table for several tensors, and the indices of each into it. It has no more texts than they have elements,
    /// unless they share a table already, so a loop's state does not drag along all that it ever held.
    pub(crate) fn merged(all: &[&Self]) -> Result<(Table, Vec<Tensor>)> {
        if let Some(first) = all.first().filter(|first| all.iter().all(|it| Arc::ptr_eq(it.table(), first.table()))) {
            return Ok((first.table.clone(), all.iter().map(|it| it.indices.clone()).collect()));
        }
        let mut texts = Vec::new();
        let indices = all.iter().map(|strings| {
            strings.map(|text| {
                texts.push(text.clone());
                texts.len() as i64 - 1
            })
        });
        let indices = indices.collect::<Result<_>>()?;
        Ok((Table::new(texts)?, indices))
    }

    /// As [`Strings::merged`], with indices that compare as their texts do.
    pub(crate) fn ranked(all: &[&Self]) -> Result<(Table, Vec<Tensor>)> {
        let mut ids = HashMap::new();
        let mut id = |text: &Arc<str>| {
            let next = ids.len();
            *ids.entry(text.clone()).or_insert(next) as i64
        };
        let unsorted = all.iter().map(|strings| strings.map(&mut id)).collect::<Result<Vec<_>>>()?;
        let mut distinct = Vec::from_iter(ids);
        distinct.sort_unstable();
        let mut ranks = vec![0_i64; distinct.len()];
        distinct.iter().zip(0..).for_each(|((_, id), rank)| ranks[*id] = rank);
        let ranks = Tensor::from_slice(&ranks, [ranks.len()])?;
        let indices = unsorted.iter().map(|ids| ops::embedding(ids, &ranks)).collect::<Result<_>>()?;
        Ok((Table::new(distinct.into_iter().map(|(text, _)| text))?, indices))
    }

    /// Text is read on the CPU, wherever the model runs.
    pub(crate) fn on_cpu(&self) -> Result<Self> {
        Ok(self.table.at(self.indices.to(Device::Cpu)?))
    }
}

impl fmt::Debug for Strings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_SHOWN: i64 = 64;
        let shape = self.indices.shape();
        write!(f, "string{shape}")?;
        let is_short = shape.numel().as_i64().is_some_and(|count| count <= MAX_SHOWN);
        is_short.then(|| self.texts().ok()).flatten().map_or(Ok(()), |texts| write!(f, " {texts:?}"))
    }
}
