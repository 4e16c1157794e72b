//! Downloads a model without loading it.

use tegula_core::{Result, ensure};

use super::Task;
use crate::Source;
use crate::files::{Config, Folder, Tokenizer, WeightFiles};
use crate::sentence_transformers::{self, MODULES};

/// The optional files of settings, of all tasks. They are small, and a model may serve more than one task.
const SETTINGS: [&str; 6] = [
    "generation_config.json",
    "chat_template.jinja",
    "additional_chat_templates/default.jinja",
    "additional_chat_templates/tool_use.jinja",
    "preprocessor_config.json",
    "processor_config.json",
];

impl Task {
    /// Downloads the files that the task would read, so that the model then loads offline. The weights are not loaded,
    /// nor downloaded if the settings show that they could not be.
    pub fn fetch(self, source: impl Into<Source>) -> Result<()> {
        self.load(source, |folder| {
            if self == Task::Generate && folder.is_gguf() {
                return folder.for_generating().map(drop);
            }
            let config = folder.model_config()?;
            SETTINGS.iter().try_for_each(|file| folder.find(file).map(drop))?;
            fetch_modules(&folder)?;
            let weights = self.fetch_network(&folder, &config)?;
            let borrows = self == Task::Embed && matches!(weights, WeightFiles::Onnx(_));
            if borrows && folder.find(MODULES)?.is_none() {
                folder.original(&config)?.iter().try_for_each(fetch_modules)?;
            }
            Ok(())
        })
    }

    fn fetch_network(self, folder: &Folder, config: &Config) -> Result<WeightFiles> {
        let export = match self.architecture(config) {
            Ok(()) => None,
            Err(error) if self.runs_exports(config) => Some(folder.onnx()?.ok_or(error)?),
            Err(error) => return Err(error),
        };
        let is_readable = self.runs_exports(config) || !folder.prefers_export()?;
        ensure!(is_readable, Unsupported, "{folder}: `{}` needs safetensors, not an ONNX export", self.name());
        if self.reads_texts(config) {
            Tokenizer::load(folder)?;
        }
        export.map_or_else(|| folder.weights(), Ok)
    }
}

/// The files that sentence-transformers keeps beside a model.
fn fetch_modules(folder: &Folder) -> Result<()> {
    sentence_transformers::files().try_for_each(|file| folder.find(&file).map(drop))?;
    // The first is the network itself.
    for module in folder.optional_config(MODULES)?.entries().iter().skip(1) {
        let path = module.text("path", "")?;
        if !path.is_empty() {
            folder.find(&format!("{path}/config.json"))?;
            folder.find(&format!("{path}/model.safetensors"))?;
        }
    }
    Ok(())
}
