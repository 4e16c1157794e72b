//! Transcribes the sound of one request, on a thread of its own. The engine below batches the tokens of all threads.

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

/// A file that ends where it is once its client has left. That also stops a search through silence, which gives no
/// segment at which to check.
struct Upload(Bytes, Weak<()>);

impl AsRef<[u8]> for Upload {
    fn as_ref(&self) -> &[u8] {
        if self.1.strong_count() > 0 { &self.0 } else { &[] }
    }
}

impl Job {
    fn transcribe(self, runtime: &Handle, client: Weak<()>, send: impl Fn(Segment)) -> Result<End> {
        let Job { served: Served { metrics, .. }, transcribing, options, file, longest, arrival } = self;
        let audio = Audio::from_bytes(Upload(file, client.clone()));
        let audio = audio.map_err(|error| Error::from(error).caused_by("file"))?;
        check_length(audio.duration().unwrap_or(0.0), longest)?;
        let take_turn = || {
            let turn = runtime.block_on(transcribing.turns.acquire());
            if client.strong_count() == 0 {
                return Err(Error::bad_request("the client has left"));
            }
            metrics.requests_running.inc();
            Ok((OnDrop(|| _ = metrics.requests_running.dec()), turn))
        };
        let mut turn = take_turn()?;
        let mut transcription = transcribing.transcriber.transcribe(audio, &options)?;
        let (mut seconds, mut is_first) = (0.0, true);
        loop {
            let segment = transcription.next().transpose().map_err(|error| Error::from(error).caused_by("file"))?;
            let gained = transcription.position() - seconds;
            seconds = transcription.position();
            metrics.audio_seconds.inc_by(gained.max(0.0));
            // The length that a file states may be wrong.
            check_length(seconds, longest)?;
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

fn check_length(seconds: f64, longest: Duration) -> Result<()> {
    let why = format_args!("the sound is over the limit of {} seconds; --max-audio raises it", longest.as_secs());
    if seconds <= longest.as_secs_f64() { Ok(()) } else { Err(Error::invalid("file", why).code("audio_too_long")) }
}
