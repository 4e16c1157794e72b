//! `tegula fetch` and `tegula list`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use serde_json::json;
use tegula::Status;
use tegula::hub::{CachedModel, cached_models};
use tegula::models::{Source, Task};

use crate::hub::Hub;
use crate::print::{self, Align};

/// The verb for an ONNX file that is for none of the tasks.
const RUN: &str = "run";
const WEIGHT_ENDINGS: [&str; 3] = [".safetensors", ".onnx", ".gguf"];

#[derive(Args)]
pub struct Fetch {
    /// Hugging Face names (owner/name, or owner/name:Q4_K_M for a GGUF file)
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,

    /// The file of weights within the model [default: its safetensors, or else its ONNX or GGUF]
    #[arg(long)]
    file: Option<String>,

    #[command(flatten)]
    hub: Hub,
}

/// A verb, and the model that it runs.
type Row = (Option<&'static str>, CachedModel);

impl Fetch {
    pub fn execute(self, json: bool) -> Result<()> {
        ensure!(self.file.is_none() || self.models.len() == 1, "--file chooses a file of one model, not of several");
        show(&self.models.iter().map(|model| self.fetch(model)).collect::<Result<Vec<_>>>()?, json)
    }

    fn fetch(&self, model: &Path) -> Result<Row> {
        let refusal = || format!("{} is a path, and a name on the hub is owner/name", model.display());
        let repository = self.hub.repository(model)?.with_context(refusal)?;
        let source = self.file.iter().fold(Source::from(repository.clone()), Source::file);
        let task = Task::of(source.clone());
        let verb = match task.clone().and_then(|task| task.fetch(source).map(|()| task.name())) {
            Ok(verb) => verb,
            Err(error) => {
                // An ONNX file that no task takes is still of use, if it was asked for or is all that there is.
                let wants_onnx = self.file.as_ref().map_or(task.is_err(), |file| file.ends_with(".onnx"));
                let may_have_it = matches!(error.status(), Status::NotFound | Status::Unsupported)
                    || repository.cached().is_some_and(|model| has_file(&model, ".onnx"));
                ensure!(wants_onnx && may_have_it && repository.onnx_file(self.file.as_deref()).is_ok(), error);
                RUN
            }
        };
        Ok((Some(verb), repository.cached().with_context(|| format!("{repository} is no longer in the cache"))?))
    }
}

pub fn list(json: bool) -> Result<()> {
    let rows = Vec::from_iter(cached_models()?.into_iter().map(|model| (verb(&model), model)));
    if rows.is_empty() && !json {
        print::notice("note", "the cache holds no models; `tegula fetch owner/name` downloads one");
    }
    show(&rows, json)
}

/// The model is read as a plain folder, since the cache may not know which optional files it has.
fn verb(model: &CachedModel) -> Option<&'static str> {
    let by_ending = || match (has_file(model, ".gguf"), has_file(model, ".onnx")) {
        (true, _) => Some(Task::Generate.name()),
        (_, has_export) => has_export.then_some(RUN),
    };
    Task::of(&model.folder).map(Task::name).ok().or_else(by_ending)
}

fn has_file(model: &CachedModel, ending: &str) -> bool {
    model.files.iter().any(|file| file.ends_with(ending))
}

fn has_weights(model: &CachedModel) -> bool {
    WEIGHT_ENDINGS.iter().any(|ending| has_file(model, ending))
}

fn show(rows: &[Row], json: bool) -> Result<()> {
    if json {
        let described = rows.iter().map(|(verb, model)| {
            json!({
                "name": model.name,
                "task": verb,
                "bytes": model.bytes,
                "has_weights": has_weights(model),
                "path": model.folder.to_string_lossy(),
                "files": model.files,
            })
        });
        return Ok(print::line(json!({ "models": described.collect::<Vec<_>>() }))?);
    }
    let lines = rows.iter().map(|(verb, model)| {
        let note = if has_weights(model) { "" } else { "no weights that Tegula reads" };
        [model.name.clone(), ByteSize(model.bytes).display().si().to_string(), verb.unwrap_or("-").into(), note.into()]
    });
    Ok(print::table([Align::Left, Align::Right, Align::Left, Align::Left], lines)?)
}
