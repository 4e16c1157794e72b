//! A model's ONNX export: which of its inputs and outputs are which, and the sizes that it is fixed to.

use std::path::Path;

use tegula_core::{DType, Result, bail, ensure};
use tegula_onnx::{DeclaredDim, Model, Value, ValueInfo, ValueType};
use tegula_runtime::{Tensor, ops};

use crate::LoadOptions;
use crate::network::Output;

pub struct Export {
    model: Model,
    /// For each input of the model, its position among those that the task gives.
    inputs: Vec<usize>,
}

impl Export {
    /// `given` names the inputs that the task has.
    pub fn load(path: &Path, given: &[&str], options: &LoadOptions) -> Result<Export> {
        let model = Model::load(path, &options.for_onnx()?)?;
        let position = |ValueInfo { name, .. }: &ValueInfo| match given.iter().position(|given| given == name) {
            Some(position) => Ok(position),
            None => bail!(Unsupported, "the export takes an input {name:?}, and there are only {}", given.join(", ")),
        };
        let inputs = model.inputs().iter().map(position).collect::<Result<_>>()?;
        Ok(Export { model, inputs })
    }

    pub fn takes(&self, name: &str) -> bool {
        self.model.inputs().iter().any(|input| input.name == name)
    }

    /// The size that the inputs must have along an axis, if the export was made for just one.
    pub fn fixed_size(&self, axis: usize) -> Option<usize> {
        self.model.inputs().iter().find_map(|input| match &input.value_type {
            ValueType::Tensor { shape: Some(shape), .. } => match shape.get(axis) {
                Some(&DeclaredDim::Fixed(size)) if size > 0 => Some(size),
                _ => None,
            },
            _ => None,
        })
    }

    /// Whether it quantizes as it runs, with one scale for a whole batch.
    pub fn shares_scales(&self) -> bool {
        self.model.operators().iter().any(|name| name.contains("DynamicQuantize"))
    }

    /// The position of an output. The first stands in for one that is not named, unless it is known to be another.
    pub fn find(&self, wanted: Output) -> Result<usize> {
        let names: Vec<&str> = self.model.outputs().iter().map(|output| output.name.as_str()).collect();
        if let Some(position) = names.iter().position(|name| wanted.names().contains(name)) {
            return Ok(position);
        }
        let kinds = [Output::TokenStates, Output::Embedding, Output::Logits, Output::SpanLogits, Output::Depth];
        let is_known = |name: &&str| kinds.iter().any(|kind| kind.names().contains(name));
        let task = match wanted {
            Output::Logits => "classification",
            Output::TokenLogits => "token-classification",
            Output::SpanLogits => "question-answering",
            Output::Depth => "depth-estimation",
            _ => "feature-extraction",
        };
        ensure!(
            wanted != Output::Embedding && !names.is_empty() && !names.iter().any(is_known),
            Unsupported,
            "the export gives {}, and no {}; export the model for the task {task}",
            names.join(", "),
            wanted.names()[0]
        );
        Ok(0)
    }

    /// Runs on those of the task's inputs that the export takes, in the types that it takes.
    pub fn run(&self, given: &[Tensor], output: Output) -> Result<Tensor> {
        let value = |(input, &position): (&ValueInfo, &usize)| {
            let dtype = match &input.value_type {
                ValueType::Tensor { element, .. } => element.dtype(),
                _ => None,
            };
            given[position].cast(dtype.unwrap_or(given[position].dtype())).map(Value::from)
        };
        let values = self.model.inputs().iter().zip(&self.inputs).map(value).collect::<Result<Vec<_>>>()?;
        let position = self.find(output)?;
        let results = self.model.run(&values)?;
        let result = |position: usize| results[position].tensor()?.cast(DType::F32);
        if output != Output::SpanLogits {
            return result(position);
        }
        let ends = self.model.outputs().iter().position(|output| output.name == "end_logits").unwrap_or(position + 1);
        ensure!(ends < results.len(), Unsupported, "the export gives no end_logits");
        ops::stack(&[result(position)?, result(ends)?], -1)
    }
}
