//! What the kernels of a stream report: failed checks and printed lines. See `lower::report` for the format.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tegula_core::{Error, Result};

use super::Gpu;
use super::api::{Command, Handle, Queue, Span};
use super::kernel::Compiled;
use crate::lower::report::{Area, FAULTS, HEAD_WORDS, LOG_WORDS, PRINTS, Record};

pub(super) struct Log {
    gpu: &'static Gpu,
    queue: Arc<dyn Queue>,
    state: Mutex<State>,
    written: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The log, and a buffer of zeros that is copied over its head to reset it.
    memory: Option<[Handle; 2]>,
    /// The kernels that may have written since it was last read.
    kernels: FxHashMap<u32, Arc<Compiled>>,
}

const HEAD_BYTES: usize = 4 * HEAD_WORDS;

impl Log {
    pub fn new(gpu: &'static Gpu, queue: Arc<dyn Queue>) -> Self {
        Self { gpu, queue, state: Mutex::default(), written: AtomicBool::new(false) }
    }

    pub fn may_hold_records(&self) -> bool {
        self.written.load(SeqCst)
    }

    /// Calls `launch` with the log's memory, to queue `kernels`.
    pub fn lend(&self, kernels: &[Arc<Compiled>], launch: impl FnOnce(Span) -> Result<()>) -> Result<()> {
        let mut state = self.state.lock();
        let [log, _] = match &state.memory {
            Some(memory) => memory.clone(),
            None => state.memory.insert(self.allocate()?).clone(),
        };
        state.kernels.extend(kernels.iter().map(|kernel| (kernel.id, kernel.clone())));
        self.written.store(true, SeqCst);
        launch(Span { memory: log, offset: 0, len: 4 * LOG_WORDS })
    }

    #[allow(unsafe_code)]
    fn allocate(&self) -> Result<[Handle; 2]> {
        static ZEROS: [u8; HEAD_BYTES] = [0; HEAD_BYTES];
        let memory = [self.gpu.driver.allocate(4 * LOG_WORDS)?, self.gpu.driver.allocate(HEAD_BYTES)?];
        // SAFETY: `ZEROS` never changes.
        memory.iter().try_for_each(|memory| unsafe { self.queue.write(&head(memory), ZEROS.as_ptr()) })?;
        Ok(memory)
    }

    /// Waits for the stream, hands over the printed lines, and fails with the first fault. The log is then empty.
    pub fn drain(&self, print: &mut dyn FnMut(String)) -> Result<()> {
        let mut state = self.state.lock();
        let Some([log, zeros]) = state.memory.clone().filter(|_| !state.kernels.is_empty()) else { return Ok(()) };
        let kernels = std::mem::take(&mut state.kernels);
        let used = self.read(&log, 0, 2)?;
        self.written.store(false, SeqCst);
        if used == [0, 0] {
            return Ok(());
        }
        let area = |area: Area| self.read(&log, area.start, area.words.min(used[area.cursor] as usize));
        let (faults, prints) = (area(FAULTS)?, area(PRINTS)?);
        self.queue.submit(&Command::Copy { to: head(&log), from: head(&zeros) })?;

        let sites = |id| kernels.get(&id).map(|kernel| &kernel.plan.sites[..]);
        Record::parse(&prints, &sites).iter().for_each(|record| print(record.text()));
        if used[PRINTS.cursor] as usize > PRINTS.words {
            print("(kernels printed more than a stream keeps between two waits)".into());
        }
        let faults = Record::parse(&faults, &sites);
        let Some(fault) = Record::earliest(&faults) else {
            tegula_core::ensure!(
                used[FAULTS.cursor] == 0,
                InvalidArgument,
                "a kernel failed, with a message too long to keep"
            );
            return Ok(());
        };
        let error = Error::new(fault.site.code, fault.text()).context(&fault.site.location);
        Err(error.context(format_args!("kernel `{}`", kernels[&fault.kernel].plan.name)))
    }

    fn read(&self, log: &Handle, start: usize, count: usize) -> Result<Vec<u32>> {
        let mut words = vec![0; count];
        if count > 0 {
            let span = Span { memory: log.clone(), offset: 4 * start, len: 4 * count };
            self.queue.read_now(bytemuck::cast_slice_mut(&mut words), &span)?;
        }
        Ok(words)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // Queued kernels may still write here, so wait for them. There is no caller left to report their faults to.
        _ = self.drain(&mut |line| println!("{line}"));
        if self.state.get_mut().memory.is_some() {
            _ = self.queue.synchronize();
        }
    }
}

fn head(memory: &Handle) -> Span {
    Span { memory: memory.clone(), offset: 0, len: HEAD_BYTES }
}
