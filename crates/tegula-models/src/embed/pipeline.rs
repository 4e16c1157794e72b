//! The modules of sentence-transformers that follow the network.

use tegula_core::{DType, Result, ensure};
use tegula_runtime::{Tensor, ops};

use super::Pooling;
use crate::files::{Config, Folder, Weights};
use crate::network::Output;
use crate::sentence_transformers::{Activation, Settings, activation, module_kind};
use crate::text_model::TextModel;

/// PyTorch's default.
const LAYER_NORM_EPSILON: f64 = 1e-5;

pub struct Pipeline {
    /// Their results are put side by side.
    pub poolings: Vec<Pooling>,
    /// The tokens at the start of each text that are left out of the pooling.
    unpooled: usize,
    stages: Vec<Stage>,
    /// How many leading values of a vector are kept.
    width: Option<usize>,
}

/// A step after the pooling.
type Stage = Box<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

impl Pipeline {
    pub fn read(folder: &Folder, config: &Config, settings: &Settings, model: &TextModel) -> Result<Pipeline> {
        let width = settings.model.has("truncate_dim").then(|| settings.model.size("truncate_dim")).transpose()?;
        let mut pipeline = Pipeline { poolings: vec![], unpooled: 0, stages: vec![], width };
        let modules = settings.modules.as_deref().unwrap_or_default();
        if model.network().output == Output::Embedding {
            // The export has run the modules. Some leave out the normalising, and doing that twice does no harm.
            if modules.last().map(module_kind).transpose()? == Some("Normalize") {
                pipeline.stages.push(Box::new(normalize));
            }
            return Ok(pipeline);
        }
        for module in modules {
            let path = module.text("path", "")?;
            let file = if path.is_empty() { "config.json".to_owned() } else { format!("{path}/config.json") };
            let (kind, is_pooled) = (module_kind(module)?, !pipeline.poolings.is_empty());
            match kind {
                "Dropout" => {}
                "Pooling" if !is_pooled => {
                    let config = folder.config(&file)?;
                    pipeline.poolings = Pooling::read(&config)?;
                    pipeline.unpooled = if config.or("include_prompt", true)? { 0 } else { model.prompt_length()? };
                }
                "Dense" if is_pooled => pipeline.stages.push(dense(&folder.config(&file)?, &weights(folder, path)?)?),
                "LayerNorm" if is_pooled => pipeline.stages.push(layer_norm(&weights(folder, path)?)?),
                "Normalize" if is_pooled => {
                    only_on_embeddings(&folder.optional_config(&file)?)?;
                    pipeline.stages.push(Box::new(normalize));
                }
                _ => {
                    return Err(module.unsupported("type").context(if is_pooled {
                        "after pooling"
                    } else {
                        "before pooling"
                    }));
                }
            }
        }
        ensure!(
            !model.would_use_chat_template(),
            Unsupported,
            "{folder}: a chat_template is not supported for embedding; add a modules.json to embed texts as they stand"
        );
        if pipeline.poolings.is_empty() {
            pipeline.poolings.push(if is_causal(config)? { Pooling::Last } else { Pooling::Mean });
        }
        Ok(pipeline)
    }

    /// The embedding of each text, from the states of its tokens or from what an export has pooled.
    pub fn finish(&self, output: Tensor, mask: &Tensor) -> Result<Tensor> {
        let pool = |states: &Tensor| {
            let counts = ops::ge(&ops::arange(0, mask.dim(1)?, 1, DType::I64)?, self.unpooled as i64)?;
            Pooling::apply(&self.poolings, states, &ops::where_(&counts, mask, 0)?)
        };
        let pooled = if output.rank() == 3 { pool(&output)? } else { output };
        let vectors = self.stages.iter().try_fold(pooled, |x, stage| stage(&x))?;
        self.width.map_or(Ok(vectors.clone()), |width| ops::slice(&vectors, 1, 0, width, 1))
    }
}

/// Only the last token of such a model has seen the whole text.
fn is_causal(config: &Config) -> Result<bool> {
    let classes = config.or("architectures", Vec::<String>::new())?;
    Ok(classes.first().is_some_and(|class| class.ends_with("ForCausalLM")) && config.or("is_causal", true)?)
}

fn only_on_embeddings(config: &Config) -> Result<()> {
    ["module_input_name", "module_output_name"].into_iter().try_for_each(|key| config.only(key, "sentence_embedding"))
}

fn weights(folder: &Folder, path: &str) -> Result<Weights> {
    Weights::open(&[folder.file(&format!("{path}/model.safetensors"))?], None)
}

fn normalize(x: &Tensor) -> Result<Tensor> {
    ops::normalize(x, -1)
}

fn dense(config: &Config, weights: &Weights) -> Result<Stage> {
    only_on_embeddings(config)?;
    let key = "activation_function";
    let activation: Activation = if config.has(key) { activation(config, key)? } else { ops::tanh };
    let weight = weights.at("linear").in_memory("weight")?;
    let bias = config.or("bias", true)?.then(|| weights.at("linear").in_memory("bias")).transpose()?;
    let has_residual = config.or("use_residual", false)?;
    let changes_width = weight.dim(0)? != weight.dim(1)?;
    let projection = (has_residual && changes_width).then(|| weights.at("residual").in_memory("weight")).transpose()?;
    Ok(Box::new(move |x| {
        let y = activation(&ops::linear(x, &weight, bias.as_ref())?)?;
        match &projection {
            Some(projection) => y + ops::linear(x, projection, None)?,
            None if has_residual => y + x,
            None => Ok(y),
        }
    }))
}

fn layer_norm(weights: &Weights) -> Result<Stage> {
    let (weight, bias) = (weights.at("norm").in_memory("weight")?, weights.at("norm").in_memory("bias")?);
    Ok(Box::new(move |x| ops::layer_norm(x, -1, Some(&weight), Some(&bias), LAYER_NORM_EPSILON)))
}
