//! Models by name: the flags that choose a version, and a progress bar for each download.

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tegula::hub::{Download, Repository};

use crate::print;

/// Settings and other small files come too quickly for a bar.
const SMALLEST_SHOWN_BYTES: u64 = 1 << 18;

#[derive(Args)]
pub struct Hub {
    /// The branch, tag or commit of a model on the hub [default: main, as it was first downloaded]
    #[arg(long)]
    revision: Option<String>,

    /// Use only the models that have been downloaded before
    #[arg(long)]
    offline: bool,
}

impl Hub {
    /// Where a task's model is.
    #[cfg(feature = "models")]
    pub fn source(&self, model: &Path) -> Result<tegula::models::Source> {
        let source: tegula::models::Source = self.repository(model)?.map_or_else(|| model.into(), Into::into);
        Ok(if self.offline { source.offline() } else { source })
    }

    /// The hub repository that `model` names, or `None` if it is an existing path or can only be a path.
    pub fn repository(&self, model: &Path) -> Result<Option<Repository>> {
        let has_extension = model.extension().is_some_and(|it| it == "onnx" || it == "safetensors" || it == "gguf");
        // The tag after a name may be a file's name.
        let name = model.to_str().filter(|name| name.contains('/') && (!has_extension || name.contains(':')));
        let name = name.filter(|_| !model.exists());
        let Some(mut repository) = name.and_then(|name| Repository::new(name).ok()) else {
            ensure!(self.revision.is_none(), "--revision is for a model on the hub, and {} is a path", model.display());
            return Ok(None);
        };
        if let Some(revision) = &self.revision {
            repository = repository.revision(revision);
        }
        if self.offline {
            repository = repository.offline(true);
        }
        if tegula::hub::hides_progress() {
            return Ok(Some(repository));
        }
        let bar = Mutex::new(None);
        let report = move |download: Download| bar.lock().iter_mut().for_each(|bar| show(bar, download));
        Ok(Some(repository.on_progress(report)))
    }
}

fn show(bar: &mut Option<ProgressBar>, Download { file, done, total, .. }: Download) {
    if total == Some(done) || total.unwrap_or(done) < SMALLEST_SHOWN_BYTES {
        *bar = None;
        return;
    }
    let start = || {
        let template = "Downloading {msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left";
        progress_bar(total, template).with_message(print::printable(file)).with_position(done)
    };
    bar.get_or_insert_with(start).set_position(done);
}

/// A bar on standard error, which is drawn only on a terminal, and wiped when it is dropped.
pub fn progress_bar(total: Option<u64>, template: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style).with_finish(ProgressFinish::AndClear)
}
