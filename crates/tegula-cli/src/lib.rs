//! The `tegula` command. It is a library so that the Python package can offer it too, and is not public API.

#[cfg(feature = "models")]
mod answer;
mod bench;
#[cfg(feature = "models")]
mod cache;
#[cfg(feature = "models")]
mod classify;
mod compute;
#[cfg(feature = "models")]
mod depth;
#[cfg(feature = "models")]
mod detect;
mod devices;
#[cfg(feature = "models")]
mod embed;
mod files;
#[cfg(feature = "models")]
mod generate;
#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "models")]
mod images;
mod inputs;
mod inspect;
#[cfg(feature = "models")]
mod lines;
mod npy;
mod print;
mod reader;
#[cfg(feature = "models")]
mod rerank;
mod run;
#[cfg(feature = "serve")]
mod serve;
mod source;
#[cfg(feature = "models")]
mod tag;
#[cfg(feature = "models")]
mod task;
#[cfg(feature = "models")]
mod texts;
#[cfg(feature = "models")]
mod transcribe;

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

/// Runs models for inference.
#[derive(Parser)]
#[command(name = "tegula", bin_name = "tegula", version)]
struct Command {
    #[command(subcommand)]
    verb: Verb,

    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Turn texts or images into embeddings, and show how similar they are
    #[cfg(feature = "models")]
    Embed(embed::Embed),
    /// Answer a prompt with a language model
    #[cfg(feature = "models")]
    Generate(generate::Generate),
    /// Turn speech into text or subtitles
    #[cfg(feature = "models")]
    Transcribe(transcribe::Transcribe),
    /// Label images or texts
    #[cfg(feature = "models")]
    Classify(classify::Classify),
    /// Put texts in the order of their relevance to a query
    #[cfg(feature = "models")]
    Rerank(rerank::Rerank),
    /// Find names, places and other entities in texts
    #[cfg(feature = "models")]
    Tag(tag::Tag),
    /// Find the answer to a question in a text
    #[cfg(feature = "models")]
    Answer(answer::Answer),
    /// Estimate how far away each pixel of an image is
    #[cfg(feature = "models")]
    Depth(depth::Depth),
    /// Find objects in images
    #[cfg(feature = "models")]
    Detect(detect::Detect),
    /// Serve models over HTTP, to OpenAI's and Triton's clients
    #[cfg(feature = "serve")]
    Serve(serve::Serve),
    /// Download what a model's task needs, so that it runs offline
    #[cfg(feature = "models")]
    Fetch(cache::Fetch),
    /// List the downloaded models, with their sizes and tasks
    #[cfg(feature = "models")]
    List,
    /// Run an ONNX model once and show its outputs
    Run(run::Run),
    /// Time an ONNX model
    Bench(bench::Bench),
    /// Show an ONNX model's inputs, outputs, weights and operators
    Inspect(inspect::Inspect),
    /// List the devices, and why any is unavailable
    Devices,
    /// Print a script that completes this command's arguments in a shell
    Completions { shell: Shell },
}

impl Command {
    fn execute(self) -> Result<()> {
        match self.verb {
            #[cfg(feature = "models")]
            Verb::Embed(verb) => verb.execute(self.json),
            #[cfg(feature = "models")]
            Verb::Generate(verb) => verb.execute(self.json),
            #[cfg(feature = "models")]
            Verb::Transcribe(verb) => verb.execute(self.json),
            #[cfg(feature = "models")]
            Verb::Classify(verb) => verb.execute(self.json),
            #[cfg(feature = "models")]
            Verb::Rerank(verb) => verb.execute(self.json),
            #[cfg(feature = "models")]
            Verb::Tag(verb) => verb.execute(self.json),
            #[cfg(feature = "models")]
            Verb::Answer(verb) => verb.execute(self.json),
            #[cfg(feature = "models")]
            Verb::Depth(verb) => verb.execute(self.json),
            #[cfg(feature = "models")]
            Verb::Detect(verb) => verb.execute(self.json),
            #[cfg(feature = "serve")]
            Verb::Serve(verb) => verb.execute(self.json),
            #[cfg(feature = "models")]
            Verb::Fetch(verb) => verb.execute(self.json),
            #[cfg(feature = "models")]
            Verb::List => cache::list(self.json),
            Verb::Run(verb) => verb.execute(self.json),
            Verb::Bench(verb) => verb.execute(self.json),
            Verb::Inspect(verb) => verb.execute(self.json),
            Verb::Devices => devices::execute(self.json),
            Verb::Completions { shell } => completions(shell, self.json),
        }?;
        tegula::cpu_fallbacks().iter().for_each(|fallback| print::notice("note", format_args!("{fallback}")));
        Ok(io::stdout().flush()?)
    }
}

fn completions(shell: Shell, json: bool) -> Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = vec![];
    clap_complete::generate(shell, &mut Command::command(), "tegula", &mut script);
    match json {
        true => print::line(serde_json::json!({ "script": String::from_utf8(script)? }))?,
        false => io::stdout().write_all(&script)?,
    }
    Ok(())
}

/// Runs the command, whose first argument is its own name. Returns the exit status: 0 for success, 1 for an error, and
/// 2 for wrong usage.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    match Command::try_parse_from(arguments).map(Command::execute) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) if print::reader_has_left(&error) => 0,
        Ok(Err(error)) => {
            print::notice("error", format_args!("{error:#}"));
            1
        }
        // A usage error quotes the arguments, which may be file names with control characters in them.
        Err(usage) if usage.use_stderr() => {
            let _ = write!(io::stderr(), "{}", print::defused(&usage.to_string()));
            2
        }
        Err(help) => {
            let _ = help.print();
            0
        }
    }
}
