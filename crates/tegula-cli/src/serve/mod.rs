//! `tegula serve`.

mod process;

use std::env::{self, VarError};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use serde_json::json;
use tegula::models::{Answerer, Classifier, DepthEstimator, Detector, Embedder, Generator, Tagger, Task, Transcriber};
use tegula::onnx;
use tegula_serve::{Limits, Model, Server, Settings};

use crate::print;
use crate::task::{CacheFlags, Loading};

const KEY_VARIABLE: &str = "TEGULA_API_KEY";

#[derive(Args)]
pub struct Serve {
    /// A Hugging Face name (owner/name), a folder, or a .gguf or .onnx file. NAME=MODEL serves it under another name
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<String>,

    /// The address to listen on. Any but loopback needs a key
    #[arg(long, default_value = "127.0.0.1")]
    host: String,

    /// The port to listen on; 0 takes any that is free
    #[arg(long, default_value_t = 8000)]
    port: u16,

    /// The key that requests must have [default: $TEGULA_API_KEY]
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,

    /// Let the web pages of this origin call the server, or all for *; may be given several times
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,

    /// On loopback, also answer to this name in the Host header, as behind a proxy; may be given several times
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,

    #[command(flatten)]
    limits: LimitFlags,

    #[command(flatten)]
    loading: Loading,

    #[command(flatten)]
    cache: CacheFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
struct LimitFlags {
    /// The largest body of a request. One with a sound file may be twice this, and all together eight times
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(Limits::DEFAULT.body_bytes as u64))]
    max_body: ByteSize,

    /// The longest sound that a request may have transcribed
    #[arg(long, value_name = "SECONDS", default_value_t = Limits::DEFAULT.sound.as_secs(), value_parser = clap::value_parser!(u64).range(1..))]
    max_audio: u64,

    /// For each model, the most requests that run or wait
    #[arg(long, value_name = "N", default_value_t = Limits::DEFAULT.queue as u16, value_parser = positive())]
    max_queue: u16,

    /// The most open connections
    #[arg(long, value_name = "N", default_value_t = Limits::DEFAULT.connections as u16, value_parser = positive())]
    max_connections: u16,

    /// How long a client may be idle, or keep the server waiting
    #[arg(long, value_name = "SECONDS", default_value_t = Limits::DEFAULT.patience.as_secs() as u16, value_parser = positive())]
    client_timeout: u16,
}

fn positive() -> impl clap::builder::TypedValueParser<Value = u16> {
    clap::value_parser!(u16).range(1..)
}

fn bytes(size: ByteSize) -> usize {
    size.0.try_into().unwrap_or(usize::MAX)
}

impl LimitFlags {
    fn limits(&self) -> Limits {
        Limits {
            body_bytes: bytes(self.max_body),
            queue: self.max_queue.into(),
            connections: self.max_connections.into(),
            patience: Duration::from_secs(self.client_timeout.into()),
            sound: Duration::from_secs(self.max_audio),
        }
    }
}

impl Serve {
    pub fn execute(self, json: bool) -> Result<()> {
        let named = Vec::from_iter(self.models.iter().map(|argument| name_and_model(argument)));
        for (index, (name, _)) in named.iter().enumerate() {
            ensure!(named[..index].iter().all(|(other, _)| other != name), "two models have the name {name:?}");
        }
        // A port that is taken shows before any model is fetched.
        let server = Server::start(self.settings()?);
        let server = server.with_context(|| format!("cannot listen on {}:{}", self.host, self.port))?;
        let models = named.iter().map(|&(name, model)| Ok((name.to_owned(), self.load(model)?)));
        let models = models.collect::<Result<Vec<_>>>()?;
        let tasks = Vec::from_iter(models.iter().map(|(name, loaded)| (name.clone(), loaded[0].task())));

        process::prepare(self.limits.max_connections);
        let wait_for_signal = process::catch_signals()?;
        server.offer(models)?;
        announce(&format!("http://{}", server.address()), &tasks, json)?;
        wait_for_signal();
        print::notice("note", "letting running requests finish; another signal ends them at once");
        server.shut_down();
        Ok(())
    }

    fn settings(&self) -> Result<Settings> {
        let api_key = match (&self.api_key, env::var(KEY_VARIABLE)) {
            (Some(key), _) => Some(key.clone()),
            (None, Ok(key)) => Some(key).filter(|key| !key.is_empty()),
            (None, Err(VarError::NotPresent)) => None,
            (None, Err(VarError::NotUnicode(_))) => bail!("{KEY_VARIABLE} is not valid text"),
        };
        let (origins, host_names) = (self.allow_origin.clone(), self.allow_host.clone());
        Ok(Settings {
            host: self.host.clone(),
            port: self.port,
            api_key,
            origins,
            host_names,
            limits: self.limits.limits(),
        })
    }

    /// Loads a model for its task, and for any other that it can do.
    fn load(&self, model: &Path) -> Result<Vec<Model>> {
        if model.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) && !model.is_dir() {
            return Ok(vec![Model::Tensors(onnx::Model::load(model, &self.loading.onnx_options()?)?.into())]);
        }
        let options = self.cache.apply(&self.loading.options()?);
        let source = self.loading.source(model)?;
        let source = || source.clone();
        let loaded = match Task::of(source())? {
            Task::Generate => Model::Generate(Generator::load(source(), &options)?.into()),
            Task::Transcribe => Model::Transcribe(Transcriber::load(source(), &options)?.into()),
            Task::Embed => Model::Embed(Embedder::load(source(), &options)?.into()),
            Task::Rerank => Model::Rerank(Classifier::load(source(), &options)?.into()),
            Task::Classify => Model::Classify(Classifier::load(source(), &options)?.into()),
            Task::Detect => Model::Detect(Detector::load(source(), &options)?.into()),
            Task::Depth => Model::Depth(DepthEstimator::load(source(), &options)?.into()),
            Task::Tag => Model::Tag(Tagger::load(source(), &options)?.into()),
            Task::Answer => Model::Answer(Answerer::load(source(), &options)?.into()),
            task => bail!("{}: the task {task:?} is not served", model.display()),
        };
        Ok(match &loaded {
            // It can score labels for an image.
            Model::Embed(embedder) if embedder.takes_texts() && embedder.takes_images() => {
                vec![loaded, Model::Classify(Classifier::load(source(), &options)?.into())]
            }
            _ => vec![loaded],
        })
    }
}

/// A path that has `=` in it is still a path.
fn name_and_model(argument: &str) -> (&str, &Path) {
    let renamed = argument.split_once('=').filter(|(name, _)| !name.is_empty() && !Path::new(argument).exists());
    let (name, model) = renamed.unwrap_or((argument, argument));
    (name, Path::new(model))
}

fn announce(url: &str, tasks: &[(String, &str)], json: bool) -> io::Result<()> {
    if json {
        let models = Vec::from_iter(tasks.iter().map(|(name, task)| json!({"name": name, "task": task})));
        print::line(json!({"url": url, "models": models}))?;
    } else {
        print::table([print::Align::Left; 2], tasks.iter().map(|(name, task)| [task.to_string(), name.clone()]))?;
        print::line(format_args!("Serving at {url}"))?;
    }
    io::stdout().flush()
}
