//! What the files of sentence-transformers say to do before and after the network.

use serde_json::{Value, json};
use tegula_core::Result;
use tegula_runtime::{Tensor, ops};

use super::Pooling;
use crate::files::{Folder, Weights};

pub const MODULES: &str = "modules.json";
const SMALLEST_NORM: f64 = 1e-12;

pub struct Pipeline {
    pub max_length: Option<usize>,
    pub pooling: Pooling,
    prompt: String,
    lowercase: bool,
    stages: Vec<Stage>,
}

/// A step after the pooling.
type Stage = Box<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

impl Pipeline {
    pub fn read(folder: &Folder) -> Result<Pipeline> {
        let network = folder.optional_config("sentence_bert_config.json")?;
        network.only("transformer_task", "feature-extraction")?;
        network.only("processing_kwargs", json!({}))?;
        network.section("modality_config").section("text").only("method_output_name", "last_hidden_state")?;
        let model = folder.optional_config("config_sentence_transformers.json")?;
        model.only("truncate_dim", Value::Null)?;
        let prompt = model.get::<String>("default_prompt_name")?.map(|name| model.section("prompts").need(&name));
        let mut pipeline = Pipeline {
            max_length: network.get("max_seq_length")?,
            pooling: Pooling::Mean,
            prompt: prompt.transpose()?.unwrap_or_default(),
            lowercase: network.or("do_lower_case", false)?,
            stages: vec![],
        };
        for module in folder.optional_config(MODULES)?.entries() {
            let path = module.text("path", "")?;
            match module.text("type", "")?.rsplit('.').next() {
                Some("Transformer") => module.only("path", "")?,
                Some("Pooling") => {
                    let config = folder.config(&format!("{path}/config.json"))?;
                    if !pipeline.prompt.is_empty() {
                        config.only("include_prompt", true)?;
                    }
                    pipeline.pooling = Pooling::read(&config)?;
                }
                Some("Dense") => pipeline.stages.push(dense(folder, path)?),
                Some("Normalize") => pipeline.stages.push(Box::new(normalize)),
                _ => return Err(module.unsupported("type")),
            }
        }
        Ok(pipeline)
    }

    pub fn prepare(&self, text: &str) -> String {
        let text = format!("{}{text}", self.prompt);
        if self.lowercase { text.trim().to_lowercase() } else { text.trim().to_owned() }
    }

    /// The embedding of each text, from the states of its tokens.
    pub fn finish(&self, states: &Tensor, mask: &Tensor) -> Result<Tensor> {
        self.stages.iter().try_fold(self.pooling.apply(states, mask)?, |x, stage| stage(&x))
    }
}

fn normalize(x: &Tensor) -> Result<Tensor> {
    x / ops::maximum((x * x)?.sum(-1, true)?.sqrt()?, SMALLEST_NORM)?
}

fn dense(folder: &Folder, path: &str) -> Result<Stage> {
    let config = folder.config(&format!("{path}/config.json"))?;
    config.only("use_residual", false)?;
    config.only("module_input_name", "sentence_embedding")?;
    let activation: fn(&Tensor) -> Result<Tensor> = match config.text("activation_function", "Tanh")?.rsplit('.').next()
    {
        Some("Tanh") => ops::tanh,
        Some("Identity") => |x| Ok(x.clone()),
        _ => return Err(config.unsupported("activation_function")),
    };
    let layer = Weights::map(&[folder.file(&format!("{path}/model.safetensors"))?], None)?.at("linear");
    let (weight, bias) = (layer.float("weight")?, layer.bias()?);
    Ok(Box::new(move |x| activation(&ops::linear(x, &weight, bias.as_ref())?)))
}
