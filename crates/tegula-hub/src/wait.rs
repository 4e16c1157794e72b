//! Waits that Ctrl-C can interrupt: sleeps, blocking calls, and the backoff between retries.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use tegula_core::{Error, Result, bail, ensure};
use tegula_graph::IS_INTERRUPTED;

/// How often a wait looks for an interrupt.
pub const TICK: Duration = Duration::from_millis(25);
/// The pause before each further try, as in `huggingface_hub`.
const BACKOFF_SECONDS: [u64; 6] = [0, 1, 2, 4, 8, 8];
/// Twice the window of the hub's rate limits. If a server asks for a longer wait, the request fails instead.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// How many items a [`Background`] thread may be ahead.
const QUEUE_LENGTH: usize = 16;

pub fn check_interrupt() -> Result<()> {
    ensure!(!IS_INTERRUPTED.get().is_some_and(|asks| asks()), Cancelled, "the download was interrupted");
    Ok(())
}

pub fn pause(duration: Duration) -> Result<()> {
    let start = Instant::now();
    while let Some(left) = duration.checked_sub(start.elapsed()) {
        check_interrupt()?;
        thread::sleep(left.min(TICK));
    }
    Ok(())
}

/// Receives the results of blocking work that runs on another thread. A blocked read or DNS lookup cannot be cancelled,
/// so an interrupt abandons the thread, which ends when its call returns.
pub struct Background<T>(Receiver<T>);

impl<T: Send + 'static> Background<T> {
    pub fn spawn(work: impl FnOnce(SyncSender<T>) + Send + 'static) -> Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(QUEUE_LENGTH);
        thread::Builder::new().name("tegula-hub".into()).spawn(|| work(sender))?;
        Ok(Self(receiver))
    }

    pub fn next(&self) -> Result<T> {
        loop {
            check_interrupt()?;
            match self.0.recv_timeout(TICK) {
                Ok(item) => return Ok(item),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!(Internal, "a request ended without an answer"),
            }
        }
    }
}

/// Why one try failed.
pub enum Failure {
    Lasting(Error),
    /// A transient failure, with the delay that the server asked for, if any.
    Passing(Error, Option<Duration>),
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Failure::Lasting(error.into())
    }
}

/// The tries that are left.
pub struct Retries(&'static [u64]);

impl Retries {
    pub const ALL: Retries = Retries(&BACKOFF_SECONDS);
    pub const NONE: Retries = Retries(&[]);

    /// Waits until it is time for another try, or gives the error if there is to be none.
    pub fn after(&mut self, failure: Failure) -> Result<()> {
        match (failure, self.0) {
            (Failure::Passing(_, asked), [seconds, rest @ ..]) if asked <= Some(LONGEST_PAUSE) => {
                self.0 = rest;
                pause(asked.unwrap_or(Duration::from_secs(*seconds)))
            }
            (Failure::Passing(error, _) | Failure::Lasting(error), _) => Err(error),
        }
    }

    pub fn run<T>(&mut self, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
        loop {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(failure) => self.after(failure)?,
            }
        }
    }
}
