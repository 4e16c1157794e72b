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
    /// Whether the tokens of the prompt count in the pooling.
    pub pools_prompt: bool,
    stages: Vec<Stage>,
    /// Whether the stages are followed by normalising.
    normalizes: bool,
    /// How many leading values of a vector are kept.
    width: Option<usize>,
}

/// A step after the pooling.
type Stage = Box<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

impl Pipeline {
    pub fn for_encoder(folder: &Folder, config: &Config, settings: &Settings, model: &TextModel) -> Result<Pipeline> {
        let mut pipeline = Pipeline::empty(settings)?;
        if model.network().output == Output::Embedding {
            // The export has run the modules. Some leave out the normalising, and doing that twice does no harm.
            let last = settings.modules.iter().flatten().last();
            pipeline.normalizes = last.map(module_kind).transpose()? == Some("Normalize");
            return Ok(pipeline);
        }
        pipeline.add_modules(folder, settings, false)?;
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

    /// For a model that pools by itself.
    pub fn for_towers(folder: &Folder, settings: &Settings) -> Result<Pipeline> {
        let mut pipeline = Pipeline::empty(settings)?;
        pipeline.add_modules(folder, settings, true).map(|()| pipeline)
    }

    fn empty(settings: &Settings) -> Result<Pipeline> {
        let width = settings.model.has("truncate_dim").then(|| settings.model.size("truncate_dim")).transpose()?;
        Ok(Pipeline { poolings: vec![], pools_prompt: true, stages: vec![], normalizes: false, width })
    }

    fn add_modules(&mut self, folder: &Folder, settings: &Settings, mut is_pooled: bool) -> Result<()> {
        for module in settings.modules.iter().flatten() {
            let path = module.text("path", "")?;
            let file = if path.is_empty() { "config.json".to_owned() } else { format!("{path}/config.json") };
            match module_kind(module)? {
                "Dropout" => {}
                "Pooling" if !is_pooled => {
                    let config = folder.config(&file)?;
                    (self.poolings, self.pools_prompt) = (Pooling::read(&config)?, config.or("include_prompt", true)?);
                    is_pooled = true;
                }
                "Dense" if is_pooled => self.add_stage(dense(&folder.config(&file)?, &weights(folder, path)?)?),
                "LayerNorm" if is_pooled => self.add_stage(layer_norm(&weights(folder, path)?)?),
                "Normalize" if is_pooled => {
                    only_on_embeddings(&folder.optional_config(&file)?)?;
                    self.normalizes = true;
                }
                _ if is_pooled => return Err(module.unsupported("type").context("after pooling")),
                _ => return Err(module.unsupported("type").context("before pooling")),
            }
        }
        Ok(())
    }

    fn add_stage(&mut self, stage: Stage) {
        if std::mem::take(&mut self.normalizes) {
            self.stages.push(Box::new(normalize));
        }
        self.stages.push(stage);
    }

    /// A vector for each text, from the states of its tokens but the first `skipped`, or from what an export has pooled.
    pub fn pool(&self, output: Tensor, mask: &Tensor, skipped: usize) -> Result<Tensor> {
        if output.rank() != 3 {
            return Ok(output);
        }
        let counts = ops::ge(&ops::arange(0, mask.dim(1)?, 1, DType::I64)?, skipped as i64)?;
        Pooling::apply(&self.poolings, &output, &ops::where_(&counts, mask, 0)?)
    }

    /// The embeddings, from pooled vectors. The model normalises before the width is cut, and a user after it.
    pub fn finish(&self, pooled: Tensor, normalizes: Option<bool>) -> Result<Tensor> {
        let mut x = self.stages.iter().try_fold(pooled, |x, stage| stage(&x))?;
        if normalizes.is_none() && self.normalizes {
            x = normalize(&x)?;
        }
        if let Some(width) = self.width {
            x = ops::slice(&x, 1, 0, width, 1)?;
        }
        if normalizes == Some(true) { normalize(&x) } else { Ok(x) }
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
