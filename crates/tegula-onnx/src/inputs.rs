//! A model's inputs: matches what a caller gives with what the graph declares.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;
use tegula_core::{DType, Dim, Result, Shape, Symbol, bail, ensure};

use crate::exec::Slot;
use crate::file::proto::GraphProto;
use crate::graph::Graph;
use crate::{DeclaredDim, ElementType, Value, ValueInfo, ValueType};

/// What a caller gave for each of the graph's inputs, once it has been checked.
pub type Given<'a> = SmallVec<[Option<&'a Value>; 8]>;

pub struct Inputs {
    /// Those that have no default.
    pub required: Vec<ValueInfo>,
    all: Vec<Input>,
    by_name: HashMap<String, usize>,
}

struct Input {
    info: ValueInfo,
    hint: Option<Shape>,
    /// The initializer of the same name.
    default: Option<Arc<Value>>,
}

impl Inputs {
    pub fn new(proto: &GraphProto, graph: &Graph) -> Self {
        let inputs = proto.input.iter().map(ValueInfo::from_proto).zip(&graph.inputs);
        let all: Vec<Input> = inputs
            .map(|(info, id)| Input { hint: hint(&info.value_type), info, default: graph.constants.get(id).cloned() })
            .collect();
        Self {
            required: all.iter().filter(|input| input.default.is_none()).map(|input| input.info.clone()).collect(),
            by_name: all.iter().enumerate().map(|(index, input)| (input.info.name.clone(), index)).collect(),
            all,
        }
    }

    pub fn with_defaults(&self) -> impl Iterator<Item = &ValueInfo> {
        self.all.iter().filter(|input| input.default.is_some()).map(|input| &input.info)
    }

    /// Stand-ins to compile with before any run. An input of unknown rank stops the trace where it is first read.
    pub fn declared(&self) -> Vec<Slot> {
        let stand_in = |input: &Input| match (&input.default, &input.info.value_type, &input.hint) {
            (Some(default), ..) => Slot::Constant(default.clone()),
            (None, ValueType::Tensor { element, .. }, Some(shape)) => Slot::Declared(*element, shape.clone()),
            _ => Value::None.into(),
        };
        self.all.iter().map(stand_in).collect()
    }

    /// Whether [`Inputs::declared`] says all that a trace needs.
    pub fn are_declared(&self) -> bool {
        self.all.iter().all(|input| match input.info.value_type {
            _ if input.default.is_some() => true,
            // No trace reads these, so a run would know no more.
            ValueType::Tensor { element: ElementType::String, .. } | ValueType::Map { .. } => true,
            ValueType::Tensor { .. } => input.hint.is_some(),
            _ => false,
        })
    }

    pub fn by_position<'a>(&self, values: &'a [Value]) -> Result<Given<'a>> {
        let (count, given) = (self.required.len(), values.len());
        ensure!(count == given, WrongInputs, "the model takes {count} inputs ({}), but got {given}", self.names());
        let mut values = values.iter();
        let given =
            Given::from_iter(self.all.iter().map(|input| input.default.is_none().then(|| values.next()).flatten()));
        self.all.iter().zip(&given).try_for_each(|(input, value)| input.check(*value)).map(|()| given)
    }

    /// `can_be_spared` tells, by its position, whether a required input may be left out.
    pub fn by_name<'a>(&self, values: &'a [(&str, Value)], can_be_spared: impl Fn(usize) -> bool) -> Result<Given<'a>> {
        let mut given = Given::from_elem(None, self.all.len());
        for (place, (name, value)) in values.iter().enumerate() {
            // Most callers keep the model's order, which spares a hash.
            let is_in_place = self.all.get(place).is_some_and(|input| input.info.name == *name);
            let Some(index) = is_in_place.then_some(place).or_else(|| self.by_name.get(*name).copied()) else {
                bail!(WrongInputs, "the model has no input {name:?}; it takes {}", self.names())
            };
            ensure!(given[index].replace(value).is_none(), WrongInputs, "the input {name:?} is given twice");
        }
        for (index, (input, &value)) in self.all.iter().zip(&given).enumerate() {
            if value.is_some() || !can_be_spared(index) {
                input.check(value)?;
            }
        }
        Ok(given)
    }

    pub fn slots(&self, given: &Given) -> Vec<Slot> {
        let slot = |(input, value): (&Input, &Option<&Value>)| match (*value, &input.default) {
            (Some(value), _) => Slot::Variable(value.clone(), input.hint.clone()),
            (None, Some(default)) => Slot::Constant(default.clone()),
            (None, None) => Value::None.into(),
        };
        self.all.iter().zip(given).map(slot).collect()
    }

    fn names(&self) -> String {
        let names: Vec<String> = self.required.iter().map(|input| format!("{:?}", input.name)).collect();
        if names.is_empty() { "none".to_owned() } else { names.join(", ") }
    }
}

impl Input {
    fn check(&self, value: Option<&Value>) -> Result<()> {
        let ValueInfo { name, value_type, .. } = &self.info;
        match value {
            Some(value) => check(value, value_type).map_err(|error| error.context(format_args!("input {name:?}"))),
            None if self.default.is_some() || matches!(value_type, ValueType::Optional(_)) => Ok(()),
            None => bail!(WrongInputs, "the input {name:?} ({value_type}) is missing"),
        }
    }
}

fn hint(value_type: &ValueType) -> Option<Shape> {
    let dim = |dim: &DeclaredDim| match dim {
        DeclaredDim::Fixed(size) => Dim::from(*size),
        DeclaredDim::Named(name) if name != "?" => Dim::from(name.as_str()),
        _ => Symbol::fresh_size().into(),
    };
    match value_type {
        ValueType::Tensor { shape, .. } => Some(shape.as_ref()?.iter().map(dim).collect()),
        ValueType::Optional(content) => hint(content),
        _ => None,
    }
}

fn check(value: &Value, declared: &ValueType) -> Result<()> {
    match (value, declared) {
        (_, ValueType::Unknown) | (Value::None, ValueType::Optional(_)) => Ok(()),
        (_, ValueType::Optional(content)) => check(value, content),
        // The tensors of one sequence differ in shape, whatever it declares.
        (Value::Sequence(values), ValueType::Sequence(content)) => {
            values.iter().try_for_each(|value| match **content {
                ValueType::Tensor { element, .. } => check(value, &ValueType::Tensor { element, shape: None }),
                _ => check(value, content),
            })
        }
        (Value::Map(map), ValueType::Map { key, value }) => {
            let vector = |element| ValueType::Tensor { element, shape: None };
            check(map.keys(), &vector(*key)).map_err(|error| error.context("its keys"))?;
            let ValueType::Tensor { element, .. } = **value else { return Ok(()) };
            check(map.values(), &vector(element)).map_err(|error| error.context("its values"))
        }
        (Value::Tensor(_) | Value::Codes(..) | Value::Strings(_), ValueType::Tensor { element, shape }) => {
            let (given, tensor) = value.storage()?;
            let is_text = matches!(value, Value::Strings(_));
            ensure!(
                is_text == (*element == ElementType::String),
                DTypeMismatch,
                "the model takes {declared}, but got {value}"
            );
            if !is_text && (given != *element || tensor.dtype() != element.storage()?) {
                let (given, wanted) = (numpy_name(given), numpy_name(*element));
                bail!(
                    DTypeMismatch,
                    "the model takes {wanted}, but got {given}: convert it, as with `.astype(\"{wanted}\")`"
                );
            }
            let sizes = tensor.borrowed_sizes()?;
            let fits = |(dim, size): (&DeclaredDim, &usize)| !matches!(dim, DeclaredDim::Fixed(fixed) if fixed != size);
            let agrees = |shape: &Vec<_>| match shape.len() {
                // Callers of such models give `[rate]` as often as `rate`.
                0 => sizes.iter().all(|&size| size == 1),
                rank => rank == sizes.len() && shape.iter().zip(sizes.iter()).all(fits),
            };
            ensure!(shape.as_ref().is_none_or(agrees), ShapeMismatch, "the model takes {declared}, but got {value}");
            Ok(())
        }
        _ => bail!(WrongInputs, "the model takes {declared}, but got {value}"),
    }
}

fn numpy_name(element: ElementType) -> &'static str {
    match element.dtype() {
        Some(DType::F32) => "float32",
        Some(DType::F64) => "float64",
        _ => element.onnx_name(),
    }
}
