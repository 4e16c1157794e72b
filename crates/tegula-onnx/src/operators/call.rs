use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use tegula_core::{DType, Dim, Element, Result, bail, ensure, error};
use tegula_runtime::{RunOptions, Tensor, ops};

use crate::graph::Node;
use crate::sequence::check_sequence_length;
use crate::{Attributes, ElementType, Strings, Value};

/// One node applied to its inputs, which may be concrete or traced. It derefs to the node's [`Attributes`].
///
/// Reading what a trace does not know fails with `NotConcrete`. An operator just passes that error on, and is then
/// called again on every run, with concrete inputs.
pub struct Call<'a> {
    pub(super) node: &'a Node,
    pub(super) inputs: Vec<Option<Value>>,
    pub(super) options: &'a RunOptions,
}

impl Call<'_> {
    /// The version of the operator's domain that the node was written for.
    pub fn opset(&self) -> i64 {
        self.node.opset
    }

    /// How many outputs the node lists, used or not.
    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    /// Whether anything reads this output or a later one. If not, the operator may stop before it.
    pub fn wants_outputs_from(&self, index: usize) -> bool {
        self.node.outputs.iter().skip(index).any(Option::is_some)
    }

    /// Whether any input is traced.
    pub fn is_traced(&self) -> bool {
        self.inputs.iter().flatten().any(|input| input.storage().is_ok_and(|(_, tensor)| tensor.is_traced()))
    }

    /// Fails if the run was cancelled or has passed its deadline. An operator that loops calls this each time round.
    pub fn check_interruption(&self) -> Result<()> {
        self.options.check()
    }

    /// What `prepare` makes of the node's attributes. It is called once for the node, whichever traces and runs follow,
    /// so it must not read an input. A node keeps one value of each type.
    pub fn prepared<T: Any + Send + Sync>(&self, prepare: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        self.node.prepared.get_or_make(prepare)
    }

    pub fn optional_value(&self, index: usize) -> Option<&Value> {
        self.inputs.get(index)?.as_ref()
    }

    pub fn value(&self, index: usize) -> Result<&Value> {
        self.optional_value(index).ok_or_else(|| error!(InvalidData, "input {index} is missing"))
    }

    /// Every input of an operator that takes one or more.
    pub fn values(&self) -> Result<Vec<&Value>> {
        (0..self.inputs.len().max(1)).map(|index| self.value(index)).collect()
    }

    pub fn input(&self, index: usize) -> Result<&Tensor> {
        self.value(index)?.tensor()
    }

    pub fn strings(&self, index: usize) -> Result<&Strings> {
        self.value(index)?.strings()
    }

    pub fn optional(&self, index: usize) -> Result<Option<&Tensor>> {
        self.optional_value(index).map(Value::tensor).transpose()
    }

    /// An input of integers, as the `i64` that `ops` index with.
    pub fn indices(&self, index: usize) -> Result<Tensor> {
        let indices = self.input(index)?;
        ensure!(
            indices.dtype().is_integer(),
            DTypeMismatch,
            "input {index} must hold integers, not {}",
            indices.dtype()
        );
        ops::cast(indices, DType::I64)
    }

    /// The values of a small input of integers, such as a shape. They may be symbolic, so this never ends a trace.
    pub fn dims(&self, index: usize) -> Result<Vec<Dim>> {
        let values = self.input(index)?;
        ensure!(values.dtype().is_integer(), DTypeMismatch, "input {index} must hold integers, not {}", values.dtype());
        check_sequence_length(values.shape().numel().as_i64().map_or(0, |count| count as usize))?;
        values.to_dims()
    }

    /// As [`Call::dims`], for an input with one element.
    pub fn dim(&self, index: usize) -> Result<Dim> {
        only(index, self.dims(index)?)
    }

    /// The values of an input as numbers. Prefer [`Call::dims`]: this ends a trace unless the input is constant.
    pub fn numbers<T: Element>(&self, index: usize) -> Result<Option<Vec<T>>> {
        self.optional(index)?.map(|input| ops::cast(input, T::DTYPE)?.to_vec()).transpose()
    }

    /// As [`Call::numbers`], for an input with one element.
    pub fn number<T: Element>(&self, index: usize) -> Result<Option<T>> {
        self.numbers(index)?.map(|numbers| only(index, numbers)).transpose()
    }

    /// A list that was the attribute `name` until opset `since` made it an input.
    pub fn moved_ints(&self, name: &str, since: i64, index: usize) -> Result<Option<Vec<i64>>> {
        if self.opset() < since { Ok(self.ints(name)?.map(<[_]>::to_vec)) } else { self.numbers(index) }
    }

    /// As [`Call::moved_ints`], for a list that may be symbolic.
    pub fn moved_dims(&self, name: &str, since: i64, index: usize) -> Result<Option<Vec<Dim>>> {
        if self.opset() < since {
            return Ok(self.ints(name)?.map(|values| values.iter().copied().map(Dim::from).collect()));
        }
        self.optional_value(index).map(|_| self.dims(index)).transpose()
    }

    pub fn int_or(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.int(name)?.unwrap_or(default))
    }

    pub fn flag_or(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    pub fn float_or(&self, name: &str, default: f32) -> Result<f32> {
        Ok(self.float(name)?.unwrap_or(default))
    }

    /// An integer attribute that must be at least 1. Without a default it is required.
    pub fn positive(&self, name: &str, default: Option<usize>) -> Result<usize> {
        if let (None, Some(default)) = (self.get(name), default) {
            return Ok(default);
        }
        let value = self.required(name, Attributes::int)?;
        ensure!(value > 0, InvalidData, "the attribute {name:?} must be positive, not {value}");
        Ok(value as usize)
    }

    /// What a string attribute selects from `choices`, the first of which is its default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.text(name)?.unwrap_or(choices[0].0);
        let Some((_, chosen)) = choices.iter().find(|(text, _)| *text == given) else {
            let known: Vec<&str> = choices.iter().map(|(text, _)| *text).collect();
            bail!(Unsupported, "the attribute {name:?} is {given:?}, and not one of {known:?}")
        };
        Ok(*chosen)
    }

    /// An attribute that names an element type.
    pub fn element_type(&self, name: &str) -> Result<Option<ElementType>> {
        self.int(name)?.filter(|&code| code != 0).map(ElementType::from_code).transpose()
    }

    /// An attribute that names an element type, which must be a [`DType`].
    pub fn dtype_or(&self, name: &str, default: DType) -> Result<DType> {
        self.element_type(name)?.map_or(Ok(default), |element| {
            element.dtype().ok_or_else(|| error!(Unsupported, "{element} is not supported as its {name:?}"))
        })
    }
}

impl Deref for Call<'_> {
    type Target = Attributes;

    fn deref(&self) -> &Attributes {
        &self.node.attributes
    }
}

fn only<T>(index: usize, mut values: Vec<T>) -> Result<T> {
    ensure!(values.len() == 1, ShapeMismatch, "input {index} must have one element, not {}", values.len());
    Ok(values.remove(0))
}
