//! `tegula transcribe`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::Serialize;
use tegula::models::{Audio, Segment, Subtitles, TranscribeOptions, Transcriber, Transcription};

use crate::files::{self, Draft};
use crate::reader::STANDARD_INPUT;
use crate::task::Task;
use crate::{hub, print};

const DEFAULT_MODEL: &str = "openai/whisper-base";

#[derive(Args)]
#[command(after_help = format!(
    "The default model is {DEFAULT_MODEL}. openai/whisper-small and openai/whisper-large-v3-turbo\n\
     are slower, and make fewer mistakes."
))]
pub struct Transcribe {
    /// Sound files (WAV, MP3, FLAC, Ogg Vorbis, M4A) or MP4 videos [default: -, standard input]
    #[arg(value_name = "AUDIO")]
    inputs: Vec<PathBuf>,

    /// Write the text to a .txt file, or subtitles to an .srt or a .vtt file
    #[arg(short, long, value_name = "FILE", value_parser = files::output_path())]
    output: Option<PathBuf>,

    /// The language that is spoken, such as de or German [default: detected]
    #[arg(long)]
    language: Option<String>,

    /// Give the text in English, whatever is spoken
    #[arg(long)]
    translate: bool,

    /// Show when each line starts and ends
    #[arg(long)]
    timestamps: bool,

    /// A text whose spelling and style the model follows, such as a sentence with the names that occur
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,

    /// The beams of the search, from 1 to 32 [default: 1]
    #[arg(long, value_name = "N")]
    beams: Option<usize>,

    /// The temperature of the first try at each 30 seconds
    #[arg(long, value_name = "T", default_value_t = 0.0)]
    temperature: f32,

    /// Do not try again at higher temperatures where the text is repetitive or unlikely
    #[arg(long)]
    no_fallback: bool,

    /// Do not let the model read the text so far before each 30 seconds
    #[arg(long)]
    no_context: bool,

    #[command(flatten)]
    task: Task,
}

#[derive(Serialize)]
struct Transcript {
    text: String,
    language: String,
    duration: f64,
    segments: Vec<Segment>,
}

impl Transcribe {
    pub fn execute(mut self, json: bool) -> Result<()> {
        self.check_inputs()?;
        let output = self.output.as_deref().map(|path| Output::new(path, self.inputs.len())).transpose()?;
        let (transcriber, options) = (self.task.load(DEFAULT_MODEL, Transcriber::load)?, self.options());
        let mut transcripts = vec![];
        for (index, path) in self.inputs.iter().enumerate() {
            if self.inputs.len() > 1 && !json {
                let gap = if index == 0 { "" } else { "\n" };
                print::line(format_args!("{gap}==> {} <==", print::printable(&path.display().to_string())))?;
            }
            let transcription = transcriber.transcribe(open(path)?, &options)?;
            transcripts.push(self.follow(transcription, path, !json)?);
        }
        output.map_or(Ok(()), |output| output.write(&transcripts[0].segments))?;
        if json {
            print::line(serde_json::to_string(&transcripts)?)?;
        }
        Ok(())
    }

    /// Finds a wrong name or header before any work is done. A pipe can be opened only once.
    fn check_inputs(&mut self) -> Result<()> {
        if self.inputs.is_empty() {
            ensure!(!io::stdin().is_terminal(), "there is no input: name a sound file, or give one on standard input");
            self.inputs.push(STANDARD_INPUT.into());
        }
        let (piped, named): (Vec<_>, Vec<_>) = self.inputs.iter().partition(|path| *path == STANDARD_INPUT);
        ensure!(piped.len() <= 1, "- is standard input, which can be read only once");
        let mut files = named.into_iter().filter(|path| path.is_file() || path.is_dir() || !path.exists());
        files.try_for_each(|path| open(path).map(drop))
    }

    fn options(&self) -> TranscribeOptions {
        let mut options = TranscribeOptions::default().temperature(self.temperature);
        options = self.language.iter().fold(options, TranscribeOptions::language);
        options = self.prompt.iter().fold(options, TranscribeOptions::prompt);
        options = self.beams.into_iter().fold(options, TranscribeOptions::beams);
        options = if self.translate { options.translate(true) } else { options };
        options.fallback(!self.no_fallback).context(!self.no_context)
    }

    /// Shows the progress, and perhaps the text as it comes.
    fn follow(&self, mut transcription: Transcription, path: &Path, shows_text: bool) -> Result<Transcript> {
        let total = transcription.duration().map(|seconds| seconds.ceil() as u64);
        let template = if total.is_some() { "{msg} {wide_bar} {percent}%, {eta} left" } else { "{msg}: {pos} seconds" };
        let name = print::printable(&path.file_name().unwrap_or_default().to_string_lossy());
        let bar = hub::progress_bar(total, template).with_message(format!("Transcribing {name}"));
        bar.tick();
        let mut segments = vec![];
        while let Some(segment) = transcription.next().transpose()? {
            bar.set_position(transcription.progress() as u64);
            if shows_text {
                let printed = bar.suspend(|| print::line(self.line(&segment)));
                // A reader who leaves early does not cost the file.
                printed.or_else(|error| if self.output.is_some() { Ok(()) } else { Err(error) })?;
            }
            segments.push(segment);
        }
        let text = String::from_iter(segments.iter().map(|segment| segment.text.as_str())).trim().to_owned();
        Ok(Transcript { text, language: transcription.language().into(), duration: transcription.progress(), segments })
    }

    fn line(&self, Segment { start, end, text, .. }: &Segment) -> String {
        let text = print::printable(text.trim());
        if self.timestamps { format!("{} {}  {text}", clock(*start), clock(*end)) } else { text }
    }
}

fn open(path: &Path) -> Result<Audio> {
    match path == STANDARD_INPUT {
        true => Ok(Audio::from_reader(io::stdin()).context("standard input")?.named("standard input")),
        false => Ok(Audio::open(path)?),
    }
}

fn clock(seconds: f64) -> String {
    let hundredths = (seconds * 100.0).round() as u64;
    let (hours, minutes, seconds) = (hundredths / 360_000, hundredths / 6000 % 60, hundredths / 100 % 60);
    format!("{hours}:{minutes:02}:{seconds:02}.{:02}", hundredths % 100)
}

/// The file of `-o`, which is begun first, so that no work is done for one that cannot be written.
struct Output {
    draft: Draft,
    subtitles: Option<Subtitles>,
}

impl Output {
    fn new(path: &Path, inputs: usize) -> Result<Output> {
        ensure!(inputs == 1, "-o is for one recording, and there are {inputs}; --json gives all their results");
        let subtitles = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("txt") => None,
            Some("srt") => Some(Subtitles::Srt),
            Some("vtt") => Some(Subtitles::Vtt),
            _ => bail!("the name of the output {} must end in .txt, .srt or .vtt", path.display()),
        };
        Ok(Output { draft: Draft::new(path)?, subtitles })
    }

    fn write(mut self, segments: &[Segment]) -> Result<()> {
        let lines = || segments.iter().flat_map(|segment| [segment.text.trim(), "\n"]).collect();
        self.draft.write(self.subtitles.map_or_else(lines, |format| format.write(segments)).as_bytes())?;
        files::commit(vec![self.draft.stage()?])
    }
}
