//! What would run a model that a task refuses. Every task loads its model through [`Task::load`].

use std::path::Path;

use tegula_core::{Error, Result, Status, bail};

use super::Task;
use crate::Source;
use crate::files::{Config, Folder, SAFETENSORS_FILES, Tokenizer};
use crate::image::Preprocessor;

const PYTORCH_FILES: [&str; 2] = ["pytorch_model.bin", "pytorch_model.bin.index.json"];
const SENTENCEPIECE_FILES: [&str; 4] = ["spiece.model", "spm.model", "sentencepiece.bpe.model", "tokenizer.model"];
/// Python that rewrites the `.bin` files of its working folder as one file. Tied weights must not share memory.
const CONVERT_WEIGHTS: &str = "import glob, torch, safetensors.torch as s; s.save_file({k: v.contiguous().clone() \
    for f in glob.glob('pytorch_model*.bin') for k, v in torch.load(f, 'cpu').items()}, 'model.safetensors')";
const CONVERT_TOKENIZER: &str = "import transformers as t; t.AutoTokenizer.from_pretrained('.').save_pretrained('.')";

impl Task {
    /// Opens a model, and gives it to `read`. If the fault is in the kind of model, the error says what would run it.
    pub(crate) fn load<T>(self, source: impl Into<Source>, read: impl FnOnce(Folder) -> Result<T>) -> Result<T> {
        let source = source.into();
        let folder = source.clone().open()?;
        if let Ok(config) = folder.model_config()
            && let Some(task) = self.rival(&config)
        {
            let key = if config.has("architectures") { "architectures" } else { "model_type" };
            bail!(Unsupported, "{}: {key} is {}, so {}", config.name(), config.raw(key), task.recommendation());
        }
        read(folder).map_err(|error| {
            let is_refusal = matches!(error.status(), Status::Unsupported | Status::NotFound | Status::InvalidData);
            // A failure to find advice must not hide the error itself.
            match is_refusal.then(|| self.advice(&source.open()?, &error)) {
                Some(Ok(Some(advice))) => Error::new(error.code(), format!("{error}; {advice}")),
                _ => error,
            }
        })
    }

    /// The model's own task, if its settings leave no doubt that it is another. A head for one task may have the names
    /// and shapes of another's, so loading it could succeed. Any encoder of texts or images can embed.
    fn rival(self, config: &Config) -> Option<Task> {
        let own = Task::stated(config).ok()??;
        let has_encoder = matches!(own, Task::Classify | Task::Rerank | Task::Tag | Task::Answer);
        (own.class() != self.class() && !(self == Task::Embed && has_encoder)).then_some(own)
    }

    fn advice(self, folder: &Folder, error: &Error) -> Result<Option<String>> {
        let own = Task::in_folder(folder).ok().filter(|own| own.class() != self.class());
        if folder.is_gguf() {
            return Ok(own.map(Task::recommendation));
        }
        let config = folder.model_config()?;
        let is_ours = self.architecture(&config).is_ok();
        let has_only_export = is_ours && !self.runs_exports(&config) && folder.prefers_export()?;
        let is_missing_file = has_only_export || is_ours && error.status() == Status::NotFound;
        Ok(if is_missing_file && let Some(conversion) = self.conversion(folder, &config)? {
            Some(conversion)
        } else if let Some(own) = own.filter(|own| !self.also_suits(*own, &config)) {
            Some(own.recommendation())
        } else if has_only_export {
            Some("load the model that it was exported from".into())
        } else if config.has("quantization_config") {
            Some("load the model that it was made from, which Tegula can quantize itself".into())
        } else if !(is_ours || self.runs_exports(&config) && folder.has_export()?) {
            Some(self.export(folder, &config))
        } else {
            None
        })
    }

    /// Whether a model that was made for `own` has all that this task needs too.
    fn also_suits(self, own: Task, config: &Config) -> bool {
        match self {
            Task::Embed => own != Task::Generate && (self.reads_texts(config) || self.architecture(config).is_ok()),
            Task::Classify => config.raw("model_type") == "clip",
            _ => false,
        }
    }

    /// The type that does the task, in Rust and in Python.
    fn class(self) -> &'static str {
        match self {
            Task::Generate => "Generator",
            Task::Embed => "Embedder",
            Task::Rerank | Task::Classify => "Classifier",
            Task::Transcribe => "Transcriber",
            Task::Detect => "Detector",
            Task::Depth => "DepthEstimator",
            Task::Tag => "Tagger",
            Task::Answer => "Answerer",
        }
    }

    fn recommendation(self) -> String {
        let does = match self {
            Task::Generate => "generates text",
            Task::Embed => "gives embeddings",
            Task::Rerank => "scores pairs of texts",
            Task::Classify => "classifies",
            Task::Transcribe => "transcribes speech",
            Task::Detect => "detects objects",
            Task::Depth => "estimates depth",
            Task::Tag => "tags entities",
            Task::Answer => "answers questions",
        };
        format!("this model {does}: use `tegula {}`, or `{}` in Rust and Python", self.name(), self.class())
    }

    /// How to export the model with Optimum, and to run the result.
    fn export(self, folder: &Folder, config: &Config) -> String {
        let task = match self {
            Task::Generate if config.raw("is_encoder_decoder") == true => "text2text-generation-with-past",
            Task::Generate => "text-generation-with-past",
            Task::Embed => "feature-extraction",
            Task::Classify if !self.reads_texts(config) => "image-classification",
            Task::Classify | Task::Rerank => "text-classification",
            Task::Transcribe => "automatic-speech-recognition",
            Task::Detect if self.reads_texts(config) => "zero-shot-object-detection",
            Task::Detect => "object-detection",
            Task::Depth => "depth-estimation",
            Task::Tag => "token-classification",
            Task::Answer => "question-answering",
        };
        let (model, output) = (quoted(&folder.origin()), quoted(&format!("{}-onnx", short_name(folder))));
        let reads_inputs = self.reads_texts(config) || Preprocessor::load(folder, config).is_ok();
        let then = match self.runs_exports(config) && reads_inputs {
            true => format!("then run `tegula {} --model {output}`", self.name()),
            false => format!("which `tegula run` and `InferenceSession` take, though `{}` does not", self.name()),
        };
        format!("export it to ONNX with `optimum-cli export onnx --model {model} --task {task} {output}`, {then}")
    }

    /// How to rewrite the files that the model has only in a form that is not read.
    fn conversion(self, folder: &Folder, config: &Config) -> Result<Option<String>> {
        let mut steps = vec![];
        if !folder.has_any(&SAFETENSORS_FILES)? && folder.has_any(&PYTORCH_FILES)? {
            steps.push(CONVERT_WEIGHTS);
        }
        if self.reads_texts(config) && Tokenizer::load(folder).is_err() && folder.has_any(&SENTENCEPIECE_FILES)? {
            steps.push(CONVERT_TOKENIZER);
        }
        if steps.is_empty() {
            return Ok(None);
        }
        let (origin, script) = (quoted(&folder.origin()), steps.join("; "));
        let (download, copy) = match folder.is_on_hub() {
            true => {
                let copy = quoted(&short_name(folder));
                (format!("hf download {origin} --local-dir {copy} && "), copy)
            }
            false => (String::new(), origin),
        };
        let command = format!("{download}(cd {copy} && python -c \"{script}\")");
        Ok(Some(format!("convert it with `{command}`, then run `tegula {} --model {copy}`", self.name())))
    }
}

/// The last part of the model's name or path.
fn short_name(folder: &Folder) -> String {
    Path::new(&folder.origin()).file_name().map_or("model".into(), |name| name.to_string_lossy().into_owned())
}

/// As one word for a shell.
fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}
