//! What a launch reports: failed checks and printed lines. See `lower::report` for the format.

use std::sync::Arc;

use tegula_core::{Error, Result, ensure};

use super::Gpu;
use super::api::{Command, Handle, Queue, Span};
use crate::lower::report::{Area, FAULTS, HEAD_WORDS, LOG_WORDS, PRINTS, Record, Site};

/// Each stream has its own, and lends it to one launch at a time.
pub(super) struct Log {
    queue: Arc<dyn Queue>,
    memory: Handle,
    /// Copied over the log's head to reset it.
    zeros: Handle,
}

const HEAD_BYTES: usize = 4 * HEAD_WORDS;

impl Log {
    #[allow(unsafe_code)]
    pub fn new(gpu: &Gpu, queue: Arc<dyn Queue>) -> Result<Self> {
        static ZEROS: [u8; HEAD_BYTES] = [0; HEAD_BYTES];
        let log = Self { queue, memory: gpu.driver.allocate(4 * LOG_WORDS)?, zeros: gpu.driver.allocate(HEAD_BYTES)? };
        for memory in [&log.memory, &log.zeros] {
            // SAFETY: `ZEROS` never changes.
            unsafe { log.queue.write(&head(memory), ZEROS.as_ptr()) }?;
        }
        Ok(log)
    }

    pub fn span(&self) -> Span {
        Span { memory: self.memory.clone(), offset: 0, len: 4 * LOG_WORDS }
    }

    /// Waits for the stream, hands over the lines that the kernel printed, and gives its first fault, if it had one.
    /// The log is then empty.
    pub fn drain(&self, sites: &[Site], print: &mut dyn FnMut(String)) -> Result<Option<Error>> {
        let used = self.read(0, 2)?;
        if used == [0, 0] {
            return Ok(None);
        }
        let area = |area: Area| self.read(area.start, area.words.min(used[area.cursor] as usize));
        let (faults, prints) = (area(FAULTS)?, area(PRINTS)?);
        self.queue.submit(&Command::Copy { to: head(&self.memory), from: head(&self.zeros) })?;

        Record::parse(&prints, sites).iter().for_each(|record| print(record.text()));
        if used[PRINTS.cursor] as usize > PRINTS.words {
            print("(the kernel printed more than a launch keeps)\n".into());
        }
        let faults = Record::parse(&faults, sites);
        let fault = Record::earliest(&faults);
        let is_lost = fault.is_none() && used[FAULTS.cursor] > 0;
        ensure!(!is_lost, InvalidArgument, "it failed, with a message too long to keep");
        Ok(fault.map(|fault| Error::new(fault.site.code, fault.text()).context(&fault.site.location)))
    }

    fn read(&self, start: usize, count: usize) -> Result<Vec<u32>> {
        let mut words = vec![0; count];
        if count > 0 {
            let span = Span { memory: self.memory.clone(), offset: 4 * start, len: 4 * count };
            self.queue.read_now(bytemuck::cast_slice_mut(&mut words), &span)?;
        }
        Ok(words)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // Work that writes here may still be queued.
        _ = self.queue.synchronize();
    }
}

fn head(memory: &Handle) -> Span {
    Span { memory: memory.clone(), offset: 0, len: HEAD_BYTES }
}
