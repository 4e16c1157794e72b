//! Recording work once, to queue it again with one call.

use std::cell::RefCell;
use std::sync::Arc;

use tegula_core::{Result, ensure};
use tegula_device::counters::Count;

use super::api::Command;
use super::kernel::Compiled;
use super::stream::Touched;
use super::{Buffer, Stream};

/// A replay holds all that it writes, none of which is reused. Work that writes more is not bound by its launches anyway.
const MAX_WRITTEN_BYTES: usize = 256 << 20;

/// Launches and copies over fixed buffers, which it keeps alive. On CUDA it is one graph.
pub struct Replay {
    stream: Stream,
    commands: Vec<Command>,
    graph: Option<Command>,
    reads: Vec<Buffer>,
    writes: Vec<Buffer>,
    /// What the host wrote while recording, which must still be there at each replay.
    uploads: Vec<Buffer>,
    /// The kernels that may write to the stream's log.
    reporters: Vec<Arc<Compiled>>,
}

thread_local! {
    static RECORDING: RefCell<Option<Replay>> = const { RefCell::new(None) };
}

/// Notes work that cannot be replayed.
pub fn spoil() {
    RECORDING.take();
}

pub(super) fn note(stream: &Stream, command: Command, touched: Touched<'_>) {
    let Some(mut replay) = RECORDING.take().filter(|replay| replay.stream.same_as(stream)) else { return };
    replay.commands.push(command);
    for (known, buffers) in [(&mut replay.reads, touched.reads), (&mut replay.writes, touched.writes)] {
        for &buffer in buffers {
            if !known.iter().any(|other| other.same_as(buffer)) {
                known.push(buffer.clone());
            }
        }
    }
    let overwrites = replay.uploads.iter().any(|upload| touched.writes.iter().any(|buffer| buffer.same_as(upload)));
    let fits = replay.writes.iter().map(Buffer::len).sum::<usize>() <= MAX_WRITTEN_BYTES;
    RECORDING.set((fits && !overwrites).then_some(replay));
}

/// Runs an upload, which is not repeated.
pub(super) fn upload_once(to: &Buffer, upload: impl FnOnce() -> Result<()>) -> Result<()> {
    let is_new = |replay: &Replay| !replay.reads.iter().chain(&replay.writes).any(|known| known.same_as(to));
    let mut recording = RECORDING.take().filter(is_new);
    recording.iter_mut().for_each(|replay| replay.uploads.push(to.clone()));
    upload().map(|()| RECORDING.set(recording))
}

pub(super) fn note_reporter(kernel: &Arc<Compiled>) {
    RECORDING
        .with_borrow_mut(|recording| recording.iter_mut().for_each(|replay| replay.reporters.push(kernel.clone())));
}

impl Stream {
    /// Runs `work`, and records what it queues from this thread. There is no replay if it uses another stream, waits,
    /// copies to the host or from pinned memory, or changes what it uploaded.
    pub fn capture<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<(R, Option<Replay>)> {
        let (commands, reads, writes, uploads, reporters) = Default::default();
        RECORDING.set(Some(Replay { stream: self.clone(), commands, graph: None, reads, writes, uploads, reporters }));
        let result = work();
        let (mut recorded, result) = (RECORDING.take(), result?);
        if let Some(replay) = recorded.as_mut().filter(|replay| replay.commands.len() > 1) {
            replay.graph = self.gpu().driver.graph(&replay.commands)?.map(Command::Graph);
        }
        Ok((result, recorded))
    }

    /// Queues captured work again. It reads and writes the same buffers, as they are now.
    pub fn replay(&self, replay: &Replay) -> Result<()> {
        ensure!(replay.stream.same_as(self), InvalidArgument, "work is replayed on the stream that captured it");
        spoil();
        Count::KernelLaunch.record();
        let [reads, writes] = [&replay.reads, &replay.writes].map(Vec::from_iter);
        let commands = replay.graph.as_ref().map_or(&replay.commands[..], std::slice::from_ref);
        let submit = || {
            let touched = Touched { reads: &reads, writes: &writes };
            self.enqueue(touched, false, &mut |queue| commands.iter().try_for_each(|command| queue.submit(command)))
        };
        if replay.reporters.is_empty() { submit() } else { self.log().lend(&replay.reporters, |_| submit()) }
    }
}
