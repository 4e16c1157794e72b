//! A fork-join pool for steps that last microseconds.
//!
//! Each thread owns a queue, which is just a range of task numbers. The caller hands out the tasks in contiguous
//! ranges, so a thread gets the same data from one step to the next. A thread takes tasks from the front of its own
//! range, and then steals from the back of the others'. The caller waits for tasks, never for threads, so other threads
//! do whatever a sleeping or preempted worker has not started.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Tile kernels keep their tiles on the stack.
const STACK_BYTES: usize = 8 << 20;
/// How long a waiting thread spins before it starts to yield its core between polls.
const SPIN: Duration = Duration::from_micros(50);
/// How long it waits before it sleeps: longer than the serial gaps within a model, since waking takes tens of
/// microseconds.
const AWAKE: Duration = Duration::from_millis(1);

type Task<'a> = &'a (dyn Fn(usize) + Sync);

/// A fixed number of threads, of which the caller of [`run`](ThreadPool::run) is one.
pub struct ThreadPool {
    shared: Arc<Shared>,
    workers: OnceLock<Vec<JoinHandle<()>>>,
    busy: CacheLine<AtomicBool>,
}

struct Shared {
    queues: Box<[CacheLine<Queue>]>,
    unfinished: CacheLine<AtomicUsize>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    stop: AtomicBool,
}

/// Padding against false sharing. It is two cache lines, since processors prefetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct CacheLine<T>(T);

#[derive(Default)]
struct Queue {
    /// The first task in the low half, and the end in the high half.
    range: AtomicU64,
    /// Points to a `Task` on the caller's stack, for as long as a task from `range` is unfinished.
    task: AtomicPtr<()>,
    asleep: AtomicBool,
}

impl ThreadPool {
    /// A pool of `threads` threads, at least one. Workers are spawned on first use, and any that fail to spawn are left
    /// out.
    pub fn new(threads: usize) -> ThreadPool {
        let shared = Shared {
            queues: (0..threads.max(1)).map(|_| CacheLine::default()).collect(),
            unfinished: CacheLine::default(),
            panic: Mutex::new(None),
            stop: AtomicBool::new(false),
        };
        ThreadPool { shared: Arc::new(shared), workers: OnceLock::new(), busy: CacheLine::default() }
    }

    /// How many threads can run at once, given the process's affinity and its container's quota.
    pub fn default_threads() -> usize {
        thread::available_parallelism().map_or(1, usize::from)
    }

    pub fn threads(&self) -> usize {
        self.shared.queues.len()
    }

    /// Calls `f` once for each number below `tasks`, and returns when all calls have. A panic in `f` resumes here.
    ///
    /// If the pool is already at work, for another caller or an enclosing `run`, this thread makes all the calls.
    pub fn run(&self, tasks: usize, f: impl Fn(usize) + Sync) {
        self.run_erased(tasks, &f);
    }

    /// Calls `f` with the index and contents of each chunk of `data`. The last chunk may be short.
    ///
    /// # Panics
    /// If `chunk_len` is zero and `data` is not empty.
    pub fn for_each_chunk<T: Send>(&self, data: &mut [T], chunk_len: usize, f: impl Fn(usize, &mut [T]) + Sync) {
        if data.is_empty() {
            return;
        }
        let (start, len) = (Disjoint::new(data), data.len());
        self.run(len.div_ceil(chunk_len), |index| {
            let offset = index * chunk_len;
            // SAFETY: each index comes once, and the chunks are disjoint parts of `data`, which we hold exclusively.
            f(index, unsafe { start.slice(offset, chunk_len.min(len - offset)) });
        });
    }

    fn run_erased(&self, tasks: usize, task: Task) {
        let threads = self.threads().min(tasks);
        if threads <= 1 || tasks > u32::MAX as usize || self.busy.0.swap(true, Acquire) {
            return (0..tasks).for_each(task);
        }
        let (shared, workers) = (&*self.shared, self.workers.get_or_init(|| self.spawn()));
        let queues = &shared.queues[..threads];
        shared.unfinished.0.store(tasks, Relaxed);
        for (index, CacheLine(queue)) in queues.iter().enumerate() {
            let [start, end] = [index, index + 1].map(|i| (i as u64 * tasks as u64).div_ceil(threads as u64));
            queue.task.store((&raw const task).cast_mut().cast(), Relaxed);
            queue.range.store(start | end << 32, Release);
        }
        // Pairs with the fence in `work`: either we see that a worker is asleep, or it sees its range.
        fence(SeqCst);
        for (CacheLine(queue), worker) in queues[1..].iter().zip(workers) {
            if queue.asleep.load(Relaxed) {
                worker.thread().unpark();
            }
        }
        shared.drain(0);
        let finished = || shared.unfinished.0.load(Acquire) == 0;
        if !stay_awake_until(finished) {
            while !finished() {
                thread::sleep(SPIN);
            }
        }
        let panic = shared.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.busy.0.store(false, Release);
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    fn spawn(&self) -> Vec<JoinHandle<()>> {
        let spawn_one = |index| {
            let shared = Arc::clone(&self.shared);
            let builder = thread::Builder::new().name(format!("tegula-{index}")).stack_size(STACK_BYTES);
            builder.spawn(move || shared.work(index)).ok()
        };
        (1..self.threads()).map_while(spawn_one).collect()
    }
}

impl Shared {
    fn work(&self, index: usize) {
        let queue = &self.queues[index].0;
        let wanted = || !is_empty(queue.range.load(Relaxed)) || self.stop.load(Relaxed);
        while !self.stop.load(Relaxed) {
            self.drain(index);
            if !stay_awake_until(wanted) {
                queue.asleep.store(true, Relaxed);
                fence(SeqCst);
                if !wanted() {
                    thread::park();
                }
                queue.asleep.store(false, Relaxed);
            }
        }
    }

    /// Runs tasks until no queue has any, starting with queue `own`.
    fn drain(&self, own: usize) {
        for index in (own..self.queues.len()).chain(0..own) {
            let queue = &self.queues[index].0;
            let mut finished = 0;
            while let Some(number) = queue.take(index == own) {
                // SAFETY: the task was stored before the range that we took from, and the caller neither returns nor
                // stores another until we have reported this one as finished.
                let task = unsafe { *queue.task.load(Relaxed).cast::<Task>() };
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| task(number))) {
                    self.keep_first(panic);
                }
                finished += 1;
            }
            if finished > 0 {
                self.unfinished.0.fetch_sub(finished, Release);
            }
        }
    }

    #[cold]
    fn keep_first(&self, panic: Box<dyn Any + Send>) {
        match &mut *self.panic.lock().unwrap_or_else(PoisonError::into_inner) {
            // Dropping it could panic in turn, and unwind past tasks that still borrow the caller's stack.
            Some(_) => std::mem::forget(panic),
            first => *first = Some(panic),
        }
    }
}

impl Queue {
    fn take(&self, from_front: bool) -> Option<usize> {
        let shrink = |range| (!is_empty(range)).then(|| if from_front { range + 1 } else { range - (1 << 32) });
        let range = self.range.fetch_update(Acquire, Relaxed, shrink).ok()?;
        Some(if from_front { range as u32 as usize } else { (range >> 32) as usize - 1 })
    }
}

fn is_empty(range: u64) -> bool {
    range as u32 == (range >> 32) as u32
}

/// Spins, then yields, until `ready`. Returns false when it is time to sleep instead.
fn stay_awake_until(ready: impl Fn() -> bool) -> bool {
    let mut since = None;
    loop {
        for _ in 0..64 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        match since.get_or_insert_with(Instant::now).elapsed() {
            waited if waited < SPIN => {}
            waited if waited < AWAKE => thread::yield_now(),
            _ => return false,
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
        for worker in self.workers.get().into_iter().flatten() {
            worker.thread().unpark();
        }
    }
}

impl std::fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("ThreadPool").field("threads", &self.threads()).finish()
    }
}

/// The start of a slice whose disjoint parts are written by several tasks.
pub(crate) struct Disjoint<T>(*mut T);

// SAFETY: the pointer gives access only through `unsafe`, whose callers keep to parts that no other thread touches.
unsafe impl<T: Send> Sync for Disjoint<T> {}

impl<T> Disjoint<T> {
    pub fn new(data: &mut [T]) -> Self {
        Disjoint(data.as_mut_ptr())
    }

    /// # Safety
    /// The part must lie within the slice, and nothing else may touch it while the result lives.
    pub unsafe fn slice<'a>(&self, offset: usize, len: usize) -> &'a mut [T] {
        // SAFETY: by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.0.add(offset), len) }
    }
}
