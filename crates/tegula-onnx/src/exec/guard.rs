//! What a segment assumed about its inputs when it was traced.
//!
//! Shapes from declarations and earlier traces are only hints. Each run checks the assumptions against the real sizes,
//! and one that fails is traced again without the assumption, so a wrong hint costs one compilation and no more.
//! Unusual sizes, such as a 0 that has a special meaning in `Reshape`, get a compilation of their own beside the usual
//! one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tegula_core::{Bindings, Dim, Result, Shape, Symbol};
use tegula_runtime::{Tensor, assumptions};

use super::{Frame, Slot};
use crate::graph::ValueId;
use crate::{ElementType, Value};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Axis {
    Fixed(usize),
    /// Any size, but the same for all axes of this class.
    Free(usize),
}

#[derive(Default)]
pub struct Guards {
    constants: Vec<(ValueId, Arc<Value>)>,
    /// The inputs of the compiled model, in order.
    tensors: Vec<(ValueId, ElementType, Vec<Axis>)>,
    /// The symbol that each class of axes was traced with.
    classes: Vec<Symbol>,
    /// Expressions of those symbols, and whether each was taken to be 0.
    zeros: Vec<(Dim, bool)>,
}

/// How the sizes of a run compare with what was assumed.
pub enum Fit {
    Exact,
    /// An extent that was taken as fixed, or as equal to another, is not.
    OtherShapes,
    /// The shapes fit, but an operator means something else at these sizes.
    OtherCase,
}

impl Guards {
    pub fn tensors(&self) -> impl Iterator<Item = ValueId> {
        self.tensors.iter().map(|(value, ..)| *value)
    }

    pub fn constants(&self) -> impl Iterator<Item = ValueId> {
        self.constants.iter().map(|(value, _)| *value)
    }

    pub fn values(&self) -> impl Iterator<Item = ValueId> {
        self.tensors().chain(self.constants())
    }

    /// Whether these inputs of the compiled model are as assumed in every way.
    pub fn admit(&self, inputs: &[Tensor]) -> Result<bool> {
        let mut pairs = self.tensors.iter().zip(inputs);
        let have_types =
            pairs.all(|((_, element, axes), x)| element.dtype() == Some(x.dtype()) && x.rank() == axes.len());
        Ok(have_types && matches!(self.fit_sizes(inputs.iter().map(Ok))?, Fit::Exact))
    }

    /// Whether the constants, element types and ranks are as assumed.
    pub fn admit_types(&self, frame: &Frame) -> bool {
        let same_constant = |(value, constant): &(ValueId, Arc<Value>)| matches!(&frame.slots[value], Slot::Constant(given) if Arc::ptr_eq(given, constant));
        let same_type = |(value, element, axes): &(ValueId, ElementType, Vec<Axis>)| match frame.slots[value].value() {
            Value::Tensor(tensor) => element.dtype() == Some(tensor.dtype()) && tensor.rank() == axes.len(),
            Value::Codes(given, codes) => given == element && codes.rank() == axes.len(),
            _ => false,
        };
        self.constants.iter().all(same_constant) && self.tensors.iter().all(same_type)
    }

    /// Compares the sizes, given that the types are as assumed.
    pub fn fit(&self, frame: &Frame) -> Result<Fit> {
        self.fit_sizes(self.tensors().map(|value| Ok(frame.slots[&value].value().storage()?.1)))
    }

    fn fit_sizes<'a>(&self, inputs: impl Iterator<Item = Result<&'a Tensor>>) -> Result<Fit> {
        let mut classes = SmallVec::<[_; 8]>::from_elem(None, self.classes.len());
        for ((.., axes), input) in self.tensors.iter().zip(inputs) {
            let sizes = input?.borrowed_sizes()?;
            let fits = axes.iter().zip(sizes.iter()).all(|(axis, &size)| match *axis {
                Axis::Fixed(fixed) => size == fixed,
                Axis::Free(class) => size == *classes[class].get_or_insert(size),
            });
            if !fits {
                return Ok(Fit::OtherShapes);
            }
        }
        if self.zeros.is_empty() {
            return Ok(Fit::Exact);
        }
        let sizes: Bindings =
            self.classes.iter().cloned().zip(classes.into_iter().flatten().map(|size| size as i64)).collect();
        let holds = |(value, is_zero): &(Dim, bool)| value.evaluate(&sizes).is_ok_and(|value| value == 0) == *is_zero;
        Ok(if self.zeros.iter().all(holds) { Fit::Exact } else { Fit::OtherCase })
    }
}

/// Axes share a class if they agree in their hint, their present size, and what the failed guards assumed of them.
type ClassKey = (Dim, Option<usize>, Option<Axis>);

/// Chooses the shapes that a trace assumes, as it meets each input.
#[derive(Default)]
pub struct GuardBuilder<'a> {
    guards: Guards,
    /// The assumptions that have just failed. The new ones are weaker, so retracing comes to an end.
    failed: FxHashMap<ValueId, &'a [Axis]>,
    classes: HashMap<ClassKey, usize>,
    names: HashSet<String>,
}

impl<'a> GuardBuilder<'a> {
    pub fn weaker_than(failed: Option<&'a Guards>) -> Self {
        let tensors = failed.iter().flat_map(|guards| &guards.tensors);
        Self { failed: tensors.map(|(value, _, axes)| (*value, &axes[..])).collect(), ..Self::default() }
    }

    /// Must be called before the trace ends.
    pub fn finish(self) -> Guards {
        Guards { zeros: assumptions::take_assumptions(), ..self.guards }
    }

    pub fn assume_constant(&mut self, value: ValueId, constant: &Arc<Value>) {
        self.guards.constants.push((value, constant.clone()));
    }

    /// The shape to trace a tensor with. `sizes` is absent ahead of the first run.
    pub fn assume_tensor(
        &mut self,
        value: ValueId,
        element: ElementType,
        hint: Option<&Shape>,
        sizes: Option<&[usize]>,
    ) -> Shape {
        let rank = sizes.map(<[_]>::len).or(hint.map(|hint| hint.len())).unwrap_or(0);
        let hint = hint.filter(|hint| hint.len() == rank);
        let failed = self.failed.get(&value).copied();
        let (axes, dims): (Vec<Axis>, Vec<Dim>) = (0..rank)
            .map(|axis| {
                let hint = hint.map_or_else(|| Symbol::fresh_size().into(), |hint| hint[axis].clone());
                self.assume_axis(hint, sizes.map(|sizes| sizes[axis]), failed.map(|failed| failed[axis]))
            })
            .unzip();
        self.guards.tensors.push((value, element, axes));
        dims.into_iter().collect()
    }

    fn assume_axis(&mut self, hint: Dim, size: Option<usize>, failed: Option<Axis>) -> (Axis, Dim) {
        if let Some(fixed) = hint.as_i64().map(|fixed| fixed as usize)
            && size.is_none_or(|size| size == fixed)
            && failed.is_none_or(|failed| failed == Axis::Fixed(fixed))
        {
            return (Axis::Fixed(fixed), hint);
        }
        let class = *self.classes.entry((hint.clone(), size, failed)).or_insert_with(|| {
            // Errors read better with the model's own name for the size, as long as it means one thing.
            let name = hint.as_symbol().map(Symbol::to_string).filter(|name| self.names.insert(name.clone()));
            let symbol = name.map_or_else(Symbol::fresh_size, |name| Symbol::named(&name));
            assumptions::watch_size(&symbol, size);
            self.guards.classes.push(symbol);
            self.guards.classes.len() - 1
        });
        (Axis::Free(class), self.guards.classes[class].clone().into())
    }
}
