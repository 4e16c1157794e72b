//! Transcribes the sound of one request, on a thread of its own. The engine below batches the tokens of all threads.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use tegula::models::{Audio, Segment, TranscribeOptions};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::Transcribing;
use crate::error::{Error, Result};
use crate::http::Reservation;
use crate::models::Served;
use crate::work::{self, OnDrop};

/// The lengths of a sound's pieces do not add up exactly.
const ROUNDING_SECONDS: f64 = 1e-3;

pub struct Job {
    pub served: &'static Served,
    pub transcribing: &'static Transcribing,
    pub options: TranscribeOptions,
    pub file: Bytes,
    pub longest: Duration,
    pub arrival: Instant,
}

pub enum Event {
    Segment(Segment),
    End(End),
}

pub struct End {
    /// Its English name.
    pub language: String,
    pub seconds: f64,
}

/// A transcription that is under way. Dropping this stops it.
pub struct Run {
    /// The thread never waits for a slow reader. The limit on a sound's length bounds what piles up.
    events: UnboundedReceiver<Result<Event>>,
    _client: Arc<()>,
}

impl Run {
    /// `held` covers the file.
    pub fn start(job: Job, held: Reservation) -> Result<Run> {
        let (place, runtime) = (job.served.queue.enter(1)?, Handle::current());
        let ((sender, events), client) = (mpsc::unbounded_channel(), Arc::new(()));
        let presence = Arc::downgrade(&client);
        work::spawn(move || {
            let send = |segment| _ = sender.send(Ok(Event::Segment(segment)));
            let end = work::contained(|| job.transcribe(&runtime, presence, send));
            drop((place, held));
            let _ = sender.send(end.map(Event::End));
        })?;
        Ok(Run { events, _client: client })
    }

    /// None follows the end or an error.
    pub async fn next(&mut self) -> Result<Event> {
        self.events.recv().await.ok_or_else(Error::panicked)?
    }
}

impl Job {
    fn transcribe(self, runtime: &Handle, client: Weak<()>, send: impl Fn(Segment)) -> Result<End> {
        let Job { served: Served { metrics, .. }, transcribing, options, file, longest, arrival } = self;
        let audio = Audio::from_bytes(file).map_err(|error| Error::from(error).caused_by("file"))?;
        let (limit, is_too_long) = (longest.as_secs_f64() + ROUNDING_SECONDS, Arc::new(AtomicBool::new(false)));
        if audio.duration() > Some(limit) {
            return Err(too_long(longest));
        }
        // The length that a file states may be wrong.
        let (flag, presence) = (Arc::clone(&is_too_long), client.clone());
        let audio = audio.watched(move |seconds| {
            flag.store(seconds > limit, Relaxed);
            let goes_on = seconds <= limit && presence.strong_count() > 0;
            goes_on.then_some(()).ok_or_else(|| tegula::Error::invalid_argument("the transcription was stopped"))
        });
        let explain = |error: Error| if is_too_long.load(Relaxed) { too_long(longest) } else { error };
        let take_turn = || {
            let turn = runtime.block_on(transcribing.turns.acquire());
            if client.strong_count() == 0 {
                return Err(Error::bad_request("the client has left"));
            }
            metrics.requests_running.inc();
            Ok((OnDrop(|| _ = metrics.requests_running.dec()), turn))
        };
        let mut turn = take_turn()?;
        let mut transcription =
            transcribing.transcriber.transcribe(audio, &options).map_err(|error| explain(error.into()))?;
        let (mut seconds, mut is_first) = (0.0, true);
        loop {
            let segment =
                transcription.next().transpose().map_err(|error| explain(Error::from(error).caused_by("file")))?;
            let gained = transcription.progress() - seconds;
            seconds = transcription.progress();
            metrics.audio_seconds.inc_by(gained.max(0.0));
            let Some(segment) = segment else { break };
            if std::mem::take(&mut is_first) {
                metrics.time_to_first_token_seconds.observe(arrival.elapsed().as_secs_f64());
            }
            send(segment);
            // A window's other segments are already there.
            if gained > 0.0 || client.strong_count() == 0 {
                drop(turn);
                turn = take_turn()?;
            }
        }
        metrics.inputs.inc();
        metrics.request_seconds.observe(arrival.elapsed().as_secs_f64());
        Ok(End { language: transcription.language_name().to_owned(), seconds })
    }
}

fn too_long(longest: Duration) -> Error {
    let why = format_args!("the sound is over the limit of {} seconds; --max-audio raises it", longest.as_secs());
    Error::invalid("file", why).code("audio_too_long")
}
