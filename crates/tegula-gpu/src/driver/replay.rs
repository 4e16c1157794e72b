//! Recording work once, to queue it again with one call.

use std::cell::RefCell;
use std::collections::BTreeMap;

use tegula_core::{Result, ensure};
use tegula_device::counters::Count;

use super::api::Command;
use super::pool::WeakBuffer;
use super::stream::Touched;
use super::{Buffer, Stream};

/// A replay keeps all the memory that it writes allocated. Work that needs more is not limited by launch overhead
/// anyway.
const MAX_HELD_BYTES: usize = 256 << 20;

/// Launches and copies over fixed buffers, which it keeps alive unless they are lent. On CUDA it is one graph.
pub struct Replay {
    stream: Stream,
    commands: Vec<Command>,
    /// The buffers that the commands use, by id.
    buffers: BTreeMap<u64, (Buffer, Role)>,
    /// After recording, the [`Role::Lent`] buffers move here, so that the replay does not keep them alive.
    lent: Vec<WeakBuffer>,
    /// The total size of the [`Role::Written`] buffers.
    bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Read,
    /// Uploaded once while recording, so its contents must be unchanged at each replay.
    Uploaded,
    Written,
    /// Owned by the caller and updated in place, as a KV cache is.
    Lent,
}

thread_local! {
    static RECORDING: RefCell<Option<Replay>> = const { RefCell::new(None) };
}

/// Discards the current recording. Called for work that cannot be replayed.
pub fn spoil() {
    RECORDING.take();
}

/// Gives up the recording, and with it the memory that it holds. Says whether there was one.
pub(super) fn abandon() -> bool {
    RECORDING.take().is_some()
}

pub(super) fn note(stream: &Stream, command: Command, touched: Touched<'_>) {
    let Some(mut replay) = RECORDING.take().filter(|replay| replay.stream.same_as(stream)) else { return };
    replay.commands.push(command);
    for (buffers, is_written) in [(touched.reads, false), (touched.writes, true)] {
        for &buffer in buffers {
            let (_, role) = replay.buffers.entry(buffer.id()).or_insert_with(|| (buffer.clone(), Role::Read));
            match *role {
                Role::Uploaded if is_written => return,
                Role::Read if is_written => (*role, replay.bytes) = (Role::Written, replay.bytes + buffer.len()),
                _ => {}
            }
        }
    }
    RECORDING.set((replay.bytes <= MAX_HELD_BYTES).then_some(replay));
}

/// Runs an upload now, without recording it: replays reuse the uploaded bytes.
pub(super) fn upload_once(to: &Buffer, upload: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut recording = RECORDING.take();
    recording.take_if(|replay| replay.buffers.insert(to.id(), (to.clone(), Role::Uploaded)).is_some());
    upload().map(|()| RECORDING.set(recording))
}

/// A buffer of this length that the work being recorded has written, and that nothing else holds any more.
pub(super) fn idle_buffer(stream: &Stream, len: usize) -> Option<Buffer> {
    RECORDING.with_borrow(|recording| {
        let mut buffers = recording.as_ref().filter(|replay| replay.stream.same_as(stream))?.buffers.values();
        let is_idle = |(buffer, role): &&(Buffer, Role)| *role == Role::Written && !buffer.is_shared();
        buffers.find(|entry| entry.0.len() == len && is_idle(entry)).map(|(buffer, _)| buffer.clone())
    })
}

impl Replay {
    /// The memory that it holds for what it writes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the caller has dropped a buffer that it lent.
    pub fn is_orphaned(&self) -> bool {
        self.lent.iter().any(|buffer| buffer.upgrade().is_none())
    }

    /// Queues commands, and records them as uses of `lent` and of the replay's own buffers that pass `test`.
    fn enqueue(&self, commands: &[Command], lent: &[Buffer], test: fn(&Buffer) -> bool) -> Result<()> {
        let (mut reads, mut writes) = (vec![], Vec::from_iter(lent));
        for (buffer, role) in self.buffers.values().filter(|(buffer, _)| test(buffer)) {
            if let Role::Read | Role::Uploaded = role { &mut reads } else { &mut writes }.push(buffer);
        }
        let touched = Touched { reads: &reads, writes: &writes };
        self.stream.enqueue(touched, false, &mut |queue| commands.iter().try_for_each(|command| queue.submit(command)))
    }
}

impl Drop for Replay {
    /// Replays skip the use tracking for buffers that only they hold. Record a use now, so that the next owners wait
    /// for it.
    fn drop(&mut self) {
        _ = self.enqueue(&[], &[], |buffer| !buffer.is_shared());
    }
}

impl Stream {
    /// Runs `work`, which may update the `lent` buffers, and records what it queues from this thread. There is no replay
    /// if it uses another stream, waits, copies to the host or from pinned memory, or changes what it uploaded.
    pub fn capture<R>(&self, lent: &[Buffer], work: impl FnOnce() -> Result<R>) -> Result<(R, Option<Replay>)> {
        let buffers = lent.iter().map(|buffer| (buffer.id(), (buffer.clone(), Role::Lent))).collect();
        let (stream, lent) = (self.clone(), lent.iter().map(Buffer::downgrade).collect());
        RECORDING.set(Some(Replay { stream, commands: vec![], buffers, lent, bytes: 0 }));
        let result = work();
        let (mut recorded, result) = (RECORDING.take(), result?);
        if let Some(replay) = &mut recorded {
            replay.buffers.retain(|_, (_, role)| *role != Role::Lent);
            // The work has run, and without a graph its commands are replayed one by one.
            if replay.commands.len() > 1
                && let Ok(graph) = self.gpu().driver.graph(&replay.commands)
            {
                replay.commands = vec![Command::Graph(graph)];
            }
        }
        Ok((result, recorded))
    }

    /// Queues captured work again. It reads and writes the same buffers, as they are now.
    pub fn replay(&self, replay: &Replay) -> Result<()> {
        ensure!(replay.stream.same_as(self), InvalidArgument, "work is replayed on the stream that captured it");
        spoil();
        let lent = Vec::from_iter(replay.lent.iter().filter_map(WeakBuffer::upgrade));
        ensure!(lent.len() == replay.lent.len(), InvalidArgument, "a buffer that the work updates has been dropped");
        Count::KernelLaunch.record();
        replay.enqueue(&replay.commands, &lent, Buffer::is_shared)
    }
}
