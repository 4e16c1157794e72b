//! Transcribing speech.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tegula::Result;
use tegula::models::{Audio, Segment, Subtitles, TranscribeOptions, Transcriber, Transcription};

use super::inputs::{choose, each, flag, number, one, text, tuple};
use super::load::{TegulaTaskLoadOptions, load};
use super::options::{TegulaOptions, unknown};
use crate::argument::{Argument, TegulaArgument};
use crate::boundary::{CText, attempt, free, give, required};
use crate::error::TegulaError;
use crate::string::TegulaString;

/// Turns speech into text. The tokens of threads that use it at once are batched together.
pub struct TegulaTranscriber(Arc<Transcriber>);

/// The segments of a recording, which are made as they are asked for. It may outlive its transcriber.
pub struct TegulaTranscription(Mutex<Started>);

self_cell::self_cell! {
    struct Started {
        owner: Arc<Transcriber>,
        #[not_covariant]
        dependent: Transcription,
    }
}

/// A stretch of speech, of about a sentence. The four figures at the end are those of its window of 30 seconds.
#[repr(C)]
pub struct TegulaSegment<'a> {
    /// In seconds from the start of the recording.
    pub start: f64,
    pub end: f64,
    /// It begins with a space where the language has them, so the segments add up to the whole text.
    pub text: &'a TegulaString,
    /// The tokens of the text, and the timestamps around them.
    pub tokens: *const u32,
    pub token_count: usize,
    pub temperature: f32,
    pub avg_logprob: f32,
    pub compression_ratio: f32,
    pub no_speech_prob: f32,
}

/// The state of a `TegulaTranscription`.
#[repr(C)]
pub struct TegulaTranscriptionInfo<'a> {
    /// The code of the language that is spoken, such as `de`.
    pub language: &'a TegulaString,
    /// Its English name, in lower case.
    pub language_name: &'a TegulaString,
    /// How many seconds have been transcribed.
    pub progress: f64,
    /// The length of the recording in seconds, or -1 while that is not known.
    pub duration: f64,
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_transcriber_load(
    model: CText,
    options: TegulaTaskLoadOptions,
    out: Option<&mut *mut TegulaTranscriber>,
) -> Option<Box<TegulaError>> {
    give(out, || load(model, options, Transcriber::load).map(Arc::new).map(TegulaTranscriber))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_transcriber_free(transcriber: Option<Box<TegulaTranscriber>>) {
    free(transcriber);
}

/// Visits the code of each language that the model knows, such as `en`.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_transcriber_languages(
    transcriber: Option<&TegulaTranscriber>,
    visit: Option<extern "C" fn(context: *mut c_void, code: &TegulaString)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let (transcriber, visit) = (&required(transcriber, "transcriber")?.0, required(visit, "visit")?);
        transcriber.languages().into_iter().for_each(|code| visit(context, &code.into()));
        Ok(())
    })
}

/// Starts to transcribe. The audio is the path of a sound file as a text, or its bytes. With the option `rate`, the
/// bytes are the `float` samples of one channel, from -1 to 1, with that many in a second.
///
/// The other options are `language`, `translate`, `prompt`, `temperature`, `beams`, `fallback` and `context`.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_transcriber_transcribe(
    transcriber: Option<&TegulaTranscriber>,
    audio: TegulaArgument,
    options: TegulaOptions,
    out: Option<&mut *mut TegulaTranscription>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let transcriber = Arc::clone(&required(transcriber, "transcriber")?.0);
        let (options, rate) = options.fold((TranscribeOptions::default(), None), |(options, rate), name, value| {
            Ok(if name == "rate" { (options, Some(value.integer()?)) } else { (set(options, name, value)?, rate) })
        })?;
        let audio = one(&audio, "audio", |audio| open(audio, rate))?;
        let started = Started::try_new(transcriber, |transcriber| transcriber.transcribe(audio, &options))?;
        Ok(TegulaTranscription(Mutex::new(started)))
    })
}

fn set(options: TranscribeOptions, name: &str, value: Argument) -> Result<TranscribeOptions> {
    Ok(match name {
        "language" => options.language(text(value)?),
        "translate" => options.translate(flag(value)?),
        "prompt" => options.prompt(text(value)?),
        "temperature" => options.temperature(number(value)?),
        "beams" => options.beams(value.integer()?),
        "fallback" => options.fallback(flag(value)?),
        "context" => options.context(flag(value)?),
        _ => return Err(unknown()),
    })
}

fn open(audio: Argument, rate: Option<u32>) -> Result<Audio> {
    match (audio, rate) {
        (Argument::Text(path), None) => Audio::open(path),
        (Argument::Bytes(file), None) => Audio::from_bytes(file.to_vec()),
        (Argument::Bytes(bytes), Some(rate)) if bytes.len().is_multiple_of(size_of::<f32>()) => {
            Audio::from_samples(bytes.as_chunks().0.iter().map(|&sample| f32::from_ne_bytes(sample)).collect(), rate)
        }
        (_, None) => Err(audio.is_not("the path or the bytes of a sound file")),
        (_, Some(_)) => Err(audio.is_not("the bytes of float samples")),
    }
}

fn lock(transcription: Option<&TegulaTranscription>) -> Result<MutexGuard<'_, Started>> {
    Ok(required(transcription, "transcription")?.0.lock().unwrap_or_else(PoisonError::into_inner))
}

/// Visits the next segment, or nothing once the recording has ended or failed.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_transcription_next(
    transcription: Option<&TegulaTranscription>,
    visit: Option<extern "C" fn(context: *mut c_void, segment: &TegulaSegment)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let visit = required(visit, "visit")?;
        let next = lock(transcription)?.with_dependent_mut(|_, segments| segments.next());
        let Some(it) = next.transpose()? else { return Ok(()) };
        let segment = TegulaSegment {
            start: it.start,
            end: it.end,
            text: &it.text.into(),
            tokens: it.tokens.as_ptr(),
            token_count: it.tokens.len(),
            temperature: it.temperature,
            avg_logprob: it.avg_logprob,
            compression_ratio: it.compression_ratio,
            no_speech_prob: it.no_speech_prob,
        };
        visit(context, &segment);
        Ok(())
    })
}

/// Visits the state of the transcription.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_transcription_info(
    transcription: Option<&TegulaTranscription>,
    visit: Option<extern "C" fn(context: *mut c_void, info: &TegulaTranscriptionInfo)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let (ref language, ref language_name, progress, duration) = lock(transcription)?.with_dependent(|_, it| {
            (it.language().into(), it.language_name().into(), it.progress(), it.duration().unwrap_or(-1.0))
        });
        required(visit, "visit")?(context, &TegulaTranscriptionInfo { language, language_name, progress, duration });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_transcription_free(transcription: Option<Box<TegulaTranscription>>) {
    free(transcription);
}

/// The contents of an `srt` or `vtt` file. A segment is a list of its start, end and text.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_write_subtitles(
    segments: TegulaArgument,
    format: CText,
    out: Option<&mut *mut TegulaString>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let format = choose(format.read("format")?, &[("srt", Subtitles::Srt), ("vtt", Subtitles::Vtt)])?;
        let segments = each(&segments, "segments", |segment| {
            let [start, end, words] = tuple(segment)?;
            Ok(Segment::new(start.float()?, end.float()?, text(words)?))
        })?;
        Ok(format.write(&segments).into())
    })
}
