//! What users are told of a sound file that cannot be read.

use std::fmt::Display;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};

use symphonia::core::errors::Error as Cause;
use tegula_core::{Error, Result, error};

pub fn damaged(cause: impl Display) -> Error {
    error!(InvalidData, "the sound is damaged: {cause}")
}

pub fn cut_short() -> Error {
    damaged("the file is cut short")
}

pub fn needs_converting(why: impl Display) -> Error {
    error!(Unsupported, "{why}; convert it first, with `ffmpeg -i FILE -ac 1 -ar 16000 sound.flac`")
}

pub fn unknown_format() -> Error {
    needs_converting("it is damaged, or not a WAV, MP3, FLAC, Ogg Vorbis, M4A or AIFF file")
}

pub fn explain(cause: impl Into<Cause>) -> Error {
    match cause.into() {
        Cause::IoError(cause) if cause.kind() == ErrorKind::UnexpectedEof => cut_short(),
        Cause::IoError(cause) if cause.raw_os_error().is_some() => cause.into(),
        // A recorder writes the index last.
        Cause::Unsupported("isomp4: missing moov atom") => damaged("the file is cut short, and has no index"),
        Cause::Unsupported(what) if what.starts_with("core (probe)") => unknown_format(),
        Cause::Unsupported(what) => needs_converting(format_args!("the sound is damaged, or of a rare kind ({what})")),
        Cause::DecodeError(what) => damaged(what),
        cause => damaged(cause),
    }
}

/// Symphonia panics on some damaged files.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(damaged("the decoder cannot make sense of it")))
}
