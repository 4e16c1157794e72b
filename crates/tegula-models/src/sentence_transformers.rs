//! The settings that sentence-transformers keeps beside a model, for embedders and cross-encoders alike.

use serde_json::{Value, json};
use tegula_core::{Result, error};
use tegula_runtime::{Tensor, ops};

use crate::files::{Config, Folder};

pub const MODULES: &str = "modules.json";
const MODEL: &str = "config_sentence_transformers.json";
/// The network's file is `sentence_*_config.json`. Older versions named it after the architecture.
const NETWORK_FILES: [&str; 7] = ["bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"];

/// The older and the newer key for what is passed on to the model, its `config.json` and its tokenizer.
const MODEL_ARGUMENTS: [&str; 2] = ["model_args", "model_kwargs"];
const CONFIG_ARGUMENTS: [&str; 2] = ["config_args", "config_kwargs"];
const TOKENIZER_ARGUMENTS: [&str; 2] = ["tokenizer_args", "processor_kwargs"];

/// The other keys of the network's file that are applied or checked below.
const READ: [&str; 6] = [
    "max_seq_length",
    "do_lower_case",
    "transformer_task",
    "modality_config",
    "module_output_name",
    "processing_kwargs",
];
/// The keys that change only the speed, or only what `encode_query` and `encode_document` give.
const HARMLESS: [&str; 6] =
    ["backend", "cache_dir", "unpad_inputs", "query_length", "document_length", "query_expansion"];
/// The model's arguments that change only its speed, its rounding or parts that are not used.
const HARMLESS_ARGUMENTS: [&str; 7] = [
    "add_pooling_layer",
    "attn_implementation",
    "device_map",
    "dtype",
    "low_cpu_mem_usage",
    "torch_dtype",
    "trust_remote_code",
];

pub struct Settings {
    /// `config_sentence_transformers.json`.
    pub model: Config,
    /// The entries of `modules.json` that follow the network, if there is such a file.
    pub modules: Option<Vec<Config>>,
    network: Config,
}

impl Settings {
    pub fn none() -> Settings {
        Settings { model: Config::empty(String::new()), modules: None, network: Config::empty(String::new()) }
    }

    pub fn for_embedder(folder: &Folder) -> Result<Settings> {
        let model = folder.optional_config(MODEL)?;
        model.only("model_type", "SentenceTransformer")?;
        Settings::read(folder, model, "feature-extraction", ["forward", "last_hidden_state", "token_embeddings"])
    }

    /// For a model that pools by itself, as CLIP's towers do.
    pub fn for_towers(folder: &Folder) -> Result<Settings> {
        let model = folder.optional_config(MODEL)?;
        model.only("model_type", "SentenceTransformer")?;
        let texts = ["get_text_features", "pooler_output", "sentence_embedding"];
        let settings = Settings::read(folder, model, "feature-extraction", texts)?;
        settings.network.section("modality_config").section("image").only("method_output_name", "pooler_output")?;
        settings.network.section("processing_kwargs").only("image", json!({}))?;
        settings.arguments(CONFIG_ARGUMENTS).only_keys(&[])?;
        settings.prompt().map(|_| settings)
    }

    /// No settings, unless the model was saved as a cross-encoder.
    pub fn for_cross_encoder(folder: &Folder) -> Result<Settings> {
        let model = folder.optional_config(MODEL)?;
        if model.raw("model_type") != "CrossEncoder" {
            return Ok(Settings::none());
        }
        let settings = Settings::read(folder, model, "sequence-classification", ["forward", "logits", "scores"])?;
        match settings.modules.iter().flatten().next() {
            Some(module) => Err(module.unsupported("type")),
            None => Ok(settings),
        }
    }

    /// The network must do `task`, and the `output` of its `method` must be passed on as `passed_on`.
    fn read(folder: &Folder, model: Config, task: &str, [method, output, passed_on]: [&str; 3]) -> Result<Settings> {
        let mut files = network_files().map(|file| folder.optional_config(&file));
        let network = files.find(|file| !matches!(file, Ok(file) if file.keys().next().is_none())).transpose()?;
        let network = network.unwrap_or_else(|| Config::empty(String::new()));
        network
            .only_keys(&[&READ[..], &HARMLESS, &MODEL_ARGUMENTS, &CONFIG_ARGUMENTS, &TOKENIZER_ARGUMENTS].concat())?;
        network.only("transformer_task", task)?;
        network.only("module_output_name", passed_on)?;
        let (processing, modalities) = (network.section("processing_kwargs"), network.section("modality_config"));
        ["common", "text"].into_iter().try_for_each(|key| processing.only(key, json!({})))?;
        // With this, every text goes through the chat template.
        modalities.only("message", Value::Null)?;
        modalities.section("text").only("method", method)?;
        modalities.section("text").only("method_output_name", output)?;

        let modules = folder.find(MODULES)?.map(|_| folder.config(MODULES)).transpose()?;
        let modules = modules.map(|file| {
            let entries = file.entries();
            let (first, rest) = entries.split_first().ok_or_else(|| file.invalid("it lists no modules"))?;
            if !matches!(module_kind(first)?, "Transformer" | "CLIPModel") {
                return Err(first.unsupported("type"));
            }
            first.only("path", folder.network_path()).map(|()| rest.to_vec())
        });
        let settings = Settings { model, modules: modules.transpose()?, network };
        settings.arguments(MODEL_ARGUMENTS).only_keys(&HARMLESS_ARGUMENTS)?;
        Ok(settings)
    }

    fn arguments(&self, [older, newer]: [&str; 2]) -> Config {
        self.network.section(if self.network.has(older) { older } else { newer })
    }

    /// A model's `config.json`, as these settings change it.
    pub fn apply_to(&self, config: Config) -> Config {
        config.overridden_by(&self.arguments(CONFIG_ARGUMENTS))
    }

    /// The settings that override `tokenizer_config.json`.
    pub fn tokenizer_overrides(&self) -> Result<Config> {
        let mut overrides = self.arguments(TOKENIZER_ARGUMENTS);
        if let Some(length) = self.network.get::<usize>("max_seq_length")?
            && !overrides.has("model_max_length")
        {
            overrides.set("model_max_length", length.into());
        }
        Ok(overrides)
    }

    pub fn lowers_case(&self) -> Result<bool> {
        self.network.or("do_lower_case", false)
    }

    /// What goes before each text, or before the first of a pair.
    pub fn prompt(&self) -> Result<String> {
        let Some(name) = self.model.get::<String>("default_prompt_name")? else { return Ok(String::new()) };
        let unknown =
            || self.model.invalid(format_args!("default_prompt_name is {name:?}, which is not among prompts"));
        self.find_prompt(&name)?.ok_or_else(unknown)
    }

    /// A prompt that a user asks for.
    pub fn named_prompt(&self, name: &str) -> Result<String> {
        self.find_prompt(name)?.ok_or_else(|| {
            let names = Vec::from_iter(self.model.section("prompts").keys().map(|name| format!("{name:?}")));
            let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            error!(InvalidArgument, "the model has no prompt named {name:?}; it has {names}")
        })
    }

    /// Every model has a `query` and a `document` prompt, which are empty unless it says otherwise.
    fn find_prompt(&self, name: &str) -> Result<Option<String>> {
        let prompts = self.model.section("prompts");
        let is_known = prompts.keys().chain(["query", "document"]).any(|known| known == name);
        is_known.then(|| prompts.or(name, String::new())).transpose()
    }
}

/// All the files that these settings may be in.
pub fn files() -> impl Iterator<Item = String> {
    [MODULES, MODEL].map(str::to_owned).into_iter().chain(network_files())
}

fn network_files() -> impl Iterator<Item = String> {
    NETWORK_FILES.iter().map(|name| format!("sentence_{name}_config.json"))
}

/// The class of an entry in `modules.json`, such as `Pooling`. One from another package may do anything.
pub fn module_kind(module: &Config) -> Result<&str> {
    class_in(module, "type", "sentence_transformers.")
}

fn class_in<'a>(config: &'a Config, key: &str, package: &str) -> Result<&'a str> {
    let path = config.text(key, "")?.strip_prefix(package);
    path.and_then(|path| path.rsplit('.').next()).ok_or_else(|| config.unsupported(key))
}

pub type Activation = fn(&Tensor) -> Result<Tensor>;

/// The function of the PyTorch class that a key names.
pub fn activation(config: &Config, key: &str) -> Result<Activation> {
    Ok(match class_in(config, key, "torch.nn.")? {
        "Identity" => identity,
        "GELU" => ops::gelu,
        "ReLU" => ops::relu,
        "SiLU" => ops::silu,
        "Sigmoid" => ops::sigmoid,
        "Softmax" => |x| ops::softmax(x, 1),
        "Tanh" => ops::tanh,
        _ => return Err(config.unsupported(key)),
    })
}

pub fn identity(x: &Tensor) -> Result<Tensor> {
    Ok(x.clone())
}
