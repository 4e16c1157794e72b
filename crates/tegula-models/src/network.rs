//! A network that runs once for each input: one of our architectures, traced, or an ONNX export.

use tegula_core::{DType, Error, Result, ensure, error};
use tegula_onnx::{Value, ValueType};
use tegula_runtime::{Model, Tensor, TensorSpec, shape, trace};

use crate::LoadOptions;
use crate::architectures::{self, Encoder};
use crate::batch::Tokens;
use crate::files::{Config, Folder, Tokenizer, WeightFiles, Weights};

pub const PIXELS: &str = "pixel_values";

pub enum Network {
    Traced(Model),
    Onnx { model: Box<tegula_onnx::Model>, output: usize },
}

/// What a network is to give.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// `f32[batch, length, width]`.
    TokenStates,
    /// `f32[batch, labels]`.
    Logits,
}

impl Network {
    pub fn for_text(folder: &Folder, config: &Config, output: Output, options: &LoadOptions) -> Result<Network> {
        let inputs = Tokens::NAMES.map(|name| TensorSpec::new(name, DType::I64, shape!["batch", "length"]));
        let forward = |encoder: &(dyn Encoder + 'static), weights: &Weights, inputs: &[Tensor]| {
            let tokens = Tokens { ids: inputs[0].clone(), mask: inputs[1].clone(), types: inputs[2].clone() };
            let states = encoder.states(weights, &tokens)?;
            if output == Output::Logits { encoder.classify(weights, &states) } else { Ok(states) }
        };
        Network::load(folder, architectures::encoder(config), &inputs, forward, output, options)
    }

    pub fn for_images(folder: &Folder, config: &Config, size: [u32; 2], options: &LoadOptions) -> Result<Network> {
        let inputs = [TensorSpec::new(PIXELS, DType::F32, shape!["batch", 3, size[0], size[1]])];
        let architecture = architectures::vision(config);
        Network::load(folder, architecture, &inputs, |net, w, x| net.logits(w, &x[0]), Output::Logits, options)
    }

    /// An architecture that is not ours can still run if the model comes with an export.
    fn load<A: ?Sized>(
        folder: &Folder,
        architecture: Result<Box<A>>,
        inputs: &[TensorSpec],
        forward: impl Fn(&A, &Weights, &[Tensor]) -> Result<Tensor>,
        output: Output,
        options: &LoadOptions,
    ) -> Result<Network> {
        let files = match &architecture {
            Ok(_) => folder.weights()?,
            Err(error) => folder
                .onnx()?
                .ok_or_else(|| Error::new(error.code(), format!("{error}; nor has the model an ONNX export")))?,
        };
        match files {
            WeightFiles::Safetensors(paths) => {
                let (architecture, weights) = (architecture?, Weights::map(&paths, options.quantization)?);
                let graph = trace(inputs, |inputs| Ok(vec![forward(&architecture, &weights, inputs)?]));
                graph.map_err(|error| error.context(folder))?.compile(options.for_graph()?).map(Network::Traced)
            }
            WeightFiles::Onnx(path) => {
                ensure!(
                    options.quantization.is_none(),
                    Unsupported,
                    "{folder}: only safetensors can be quantised, and this is an ONNX export"
                );
                let model = Box::new(tegula_onnx::Model::load(path, &options.for_onnx()?)?);
                let names: &[&str] = match output {
                    Output::TokenStates => &["last_hidden_state", "token_embeddings"],
                    Output::Logits => &["logits"],
                };
                let named = model.outputs().iter().position(|output| names.contains(&output.name.as_str()));
                let is_other_kind = model.outputs().iter().any(|output| output.name == "logits");
                let output = named.or((!is_other_kind && !model.outputs().is_empty()).then_some(0));
                let output = output.ok_or_else(|| error!(Unsupported, "{folder}: the export has no {}", names[0]))?;
                Ok(Network::Onnx { model, output })
            }
        }
    }

    /// Runs on those of the inputs that the network takes.
    pub fn run(&self, inputs: &[(&str, &Tensor)]) -> Result<Tensor> {
        match self {
            Network::Traced(model) => {
                let inputs: Vec<Tensor> = inputs.iter().map(|(_, tensor)| (*tensor).clone()).collect();
                Ok(model.run(&inputs)?.remove(0))
            }
            Network::Onnx { model, output } => {
                let value = |wanted: &tegula_onnx::ValueInfo| {
                    let given = inputs.iter().find(|(name, _)| *name == wanted.name);
                    let (_, tensor) =
                        given.ok_or_else(|| error!(Unsupported, "the export takes an input {:?}", wanted.name))?;
                    let dtype = match &wanted.value_type {
                        ValueType::Tensor { element, .. } => element.dtype(),
                        _ => None,
                    };
                    tensor.cast(dtype.unwrap_or(tensor.dtype())).map(Value::from)
                };
                let values = model.inputs().iter().map(value).collect::<Result<Vec<_>>>()?;
                model.run(&values)?[*output].tensor()?.cast(DType::F32)
            }
        }
    }
}

/// The most tokens that a text model has positions for, if it says.
pub fn position_limit(config: &Config) -> Result<Option<usize>> {
    let positions = config.get::<usize>("max_position_embeddings")?;
    // These count their positions from just past the padding token's number.
    let offset = ["roberta", "xlm-roberta", "camembert", "mpnet"].contains(&config.text("model_type", "")?);
    let unused = if offset { config.or::<u32>("pad_token_id", 1)? as usize + 1 } else { 0 };
    Ok(positions.map(|positions| positions.saturating_sub(unused)))
}

/// The length to cut texts to when nothing else is asked for.
pub fn default_length(config: &Config, tokenizer: &Tokenizer) -> Result<usize> {
    const IF_UNSTATED: usize = 512;
    Ok(position_limit(config)?.into_iter().chain(tokenizer.stated_limit()?).min().unwrap_or(IF_UNSTATED))
}
