//! Finding and loading a model, which is the same for all tasks.

use std::path::PathBuf;

use tegula::Result;
use tegula::bindings::error;
use tegula::models::{LoadOptions, Quantization, Source, Task};

use super::inputs::{choose, flag, text};
use super::options::{TegulaOptions, unknown};
use crate::argument::Argument;
use crate::boundary::{CText, give};
use crate::dtype::read_precision;
use crate::error::TegulaError;
use crate::string::TegulaString;

/// The options of every task's `_load` function, whose `model` is a folder, a file in one, or `owner/name` on the hub.
///
/// - `file`: the file of weights within the model.
/// - `revision`: the branch, tag or commit of a model on the hub.
/// - `offline`: whether to read only the hub's cache.
/// - `device`: a `tegula_arg_target` with a device.
/// - `threads`: how many a run may use on the CPU.
/// - `precision`: one of `TEGULA_PRECISION_*`.
/// - `quantize`: `int8` or `int4`.
/// - `cache_size`, `full_cache`: the most bytes of a language model's KV cache, and whether it is in `float32`.
pub type TegulaTaskLoadOptions<'a> = TegulaOptions<'a>;

pub fn load<T>(model: CText, options: TegulaOptions, load: fn(Source, &LoadOptions) -> Result<T>) -> Result<T> {
    let (mut file, mut revision, mut offline) = (None, None, false);
    let options = options.fold(LoadOptions::default(), |options, name, value| {
        match name {
            "file" => file = Some(text(value)?),
            "revision" => revision = Some(text(value)?),
            "offline" => offline = flag(value)?,
            _ => return set(options, name, value),
        }
        Ok(options)
    })?;
    let source = file.into_iter().fold(source(model.path("model")?, revision)?, Source::file);
    load(if offline { source.offline() } else { source }, &options)
}

fn set(options: LoadOptions, name: &str, value: Argument) -> Result<LoadOptions> {
    let formats = [("int8", Quantization::Int8), ("int4", Quantization::Int4)];
    Ok(match (name, value) {
        ("device", Argument::Target(target)) if target.stream.is_none() => options.device(target.device.read()?),
        ("device", _) => return Err(error!(InvalidArgument, "expected a target that is a device")),
        ("threads", _) => options.threads(value.integer()?),
        ("precision", _) => options.precision(read_precision(value.integer()?)?),
        ("quantize", _) => options.quantize(choose(text(value)?, &formats)?),
        ("cache_size", _) => options.cache_size(value.integer()?),
        ("full_cache", _) => options.full_cache(flag(value)?),
        _ => return Err(unknown()),
    })
}

fn source(model: PathBuf, revision: Option<&str>) -> Result<Source> {
    match (model.to_str(), revision) {
        (Some(name), None) => Ok(name.into()),
        (None, None) => Ok(model.into()),
        #[cfg(feature = "hub")]
        (Some(name), Some(revision)) if !model.exists() => {
            Ok(tegula::hub::Repository::new(name)?.revision(revision).into())
        }
        _ => Err(error!(InvalidArgument, "{} is a path, and has no revision", model.display())),
    }
}

/// What a model is for, as the verb of the `tegula` command, such as `embed`. No weights are read.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_task_of(
    model: CText,
    options: TegulaTaskLoadOptions,
    out: Option<&mut *mut TegulaString>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(load(model, options, |source, _| Task::of(source))?.name().into()))
}
