//! Process-wide choices: the default device, the number of threads, the memory limit, and falling back to the CPU.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tegula_core::{Error, Result, bail, error};
use tegula_cpu::CpuBackend;
use tegula_device::counters::Count;
use tegula_device::{Device, pool};
use tegula_simd::{Isa, ThreadPool};

use crate::gpu;

static THREADS: LazyLock<AtomicUsize> = LazyLock::new(|| ThreadPool::default_threads().into());
static DEFAULT_DEVICE: LazyLock<Mutex<Result<Device>>> = LazyLock::new(|| {
    let named = std::env::var("TEGULA_DEVICE").ok().filter(|name| !name.is_empty());
    let device = named.map_or(Ok(Device::Cpu), |name| name.parse());
    Mutex::new(device.map_err(|error: Error| error.context("TEGULA_DEVICE")))
});
/// Lets creation ops skip the lock.
static DEFAULT_IS_CPU: AtomicBool = AtomicBool::new(false);
static CPU_FALLBACK: LazyLock<AtomicBool> =
    LazyLock::new(|| std::env::var_os("TEGULA_CPU_FALLBACK").is_some_and(|value| value == "1").into());
static FALLBACKS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

thread_local! {
    static SCOPED_THREADS: Cell<Option<usize>> = const { Cell::new(None) };
    static SCOPED_CPU_FALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Where tensors are made unless told otherwise: the CPU, until [`set_default_device`] or `TEGULA_DEVICE` says else.
#[inline]
pub fn default_device() -> Result<Device> {
    if DEFAULT_IS_CPU.load(Relaxed) {
        return Ok(Device::Cpu);
    }
    let device = DEFAULT_DEVICE.lock();
    DEFAULT_IS_CPU.store(matches!(*device, Ok(Device::Cpu)), Relaxed);
    device.clone()
}

/// Changes the [`default_device`]. Fails if the device is absent.
pub fn set_default_device(device: Device) -> Result<()> {
    check_device(device)?;
    let mut default = DEFAULT_DEVICE.lock();
    *default = Ok(device);
    DEFAULT_IS_CPU.store(device == Device::Cpu, Relaxed);
    Ok(())
}

/// How many threads an op on the CPU may use: by default, as many as the affinity and the container's quota allow.
#[inline]
pub fn threads() -> usize {
    SCOPED_THREADS.get().unwrap_or_else(|| THREADS.load(Relaxed))
}

/// Sets [`threads`] for eager ops, and for models compiled from now on. 0 restores the default.
pub fn set_threads(threads: usize) {
    THREADS.store(if threads == 0 { ThreadPool::default_threads() } else { threads }, Relaxed);
}

/// Runs `f` with [`threads`] changed on this thread alone. 0 changes nothing.
pub fn with_threads<R>(threads: usize, f: impl FnOnce() -> R) -> R {
    struct Restore(Option<usize>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SCOPED_THREADS.set(self.0);
        }
    }
    let outer = Restore(SCOPED_THREADS.get());
    SCOPED_THREADS.set(Some(threads).filter(|&threads| threads > 0).or(outer.0));
    f()
}

#[inline]
pub(crate) fn backend() -> &'static CpuBackend {
    CpuBackend::with_threads(threads())
}

/// Caps the bytes that a device's pool holds, in use and cached. An op that would pass the cap fails with
/// `Status::OutOfMemory`. `None` restores the default, which is the memory of the device. For the CPU it is
/// that of the machine or control group, less a reserve for the rest of the process.
pub fn set_memory_limit(device: Device, bytes: Option<usize>) -> Result<()> {
    match gpu::open(device)? {
        Some(gpu) => {
            *gpu.memory_limit.lock() = bytes;
            gpu.driver.set_memory_limit(bytes);
        }
        None => pool::set_limit(bytes),
    }
    Ok(())
}

/// How many more bytes of tensors fit under a device's limit.
pub fn spare_memory(device: Device) -> Result<usize> {
    let Some(gpu) = gpu::open(device)? else { return Ok(pool::limit().saturating_sub(pool::bytes_in_use())) };
    let limit = gpu.memory_limit.lock().or(gpu.driver.memory().map(|bytes| bytes as usize));
    Ok(limit.unwrap_or_else(pool::limit).saturating_sub(gpu.driver.pool_bytes()[0]))
}

/// Fails with `Status::OutOfMemory` unless this many bytes fit under the CPU's limit, beside its tensors. Ask before
/// allocating anything else whose size a file decides. Cached memory is given up if it is in the way.
pub fn make_room(bytes: usize) -> Result<()> {
    pool::make_room(bytes)
}

/// Returns the memory that a device's pool has cached to the system.
pub fn trim(device: Device) -> Result<()> {
    gpu::open(device).map(|gpu| gpu.map_or_else(pool::trim, |gpu| gpu.driver.trim()))
}

/// Fails, saying what is missing, unless work can run on the device.
pub fn check_device(device: Device) -> Result<()> {
    gpu::open(device).map(drop)
}

/// As [`Stream::synchronize`](crate::Stream::synchronize), for a device's default stream.
pub fn synchronize(device: Device) -> Result<()> {
    gpu::open(device)?.map_or(Ok(()), |gpu| gpu.default_stream.synchronize())
}

/// Lets an op that a GPU lacks run on the CPU instead of failing, as `TEGULA_CPU_FALLBACK=1` does.
/// [`cpu_fallbacks`] lists those that did.
pub fn set_cpu_fallback(allowed: bool) {
    CPU_FALLBACK.store(allowed, Relaxed);
}

pub(crate) fn cpu_fallback() -> bool {
    SCOPED_CPU_FALLBACK.get() || CPU_FALLBACK.load(Relaxed)
}

/// Runs `f` as if [`set_cpu_fallback`] were on, if `allowed`, for the ops that it queues and no others.
pub fn with_cpu_fallback<R>(allowed: bool, f: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            SCOPED_CPU_FALLBACK.set(self.0);
        }
    }
    let outer = Restore(SCOPED_CPU_FALLBACK.get());
    SCOPED_CPU_FALLBACK.set(allowed || outer.0);
    f()
}

/// Takes this thread's [`with_cpu_fallback`] along to the stream that runs `job`.
pub(crate) fn keeping_cpu_fallback<R>(job: impl FnOnce() -> R) -> impl FnOnce() -> R {
    let allowed = SCOPED_CPU_FALLBACK.get();
    move || with_cpu_fallback(allowed, job)
}

/// Each op that has run on the CPU in a GPU's place, with the reason.
pub fn cpu_fallbacks() -> Vec<String> {
    FALLBACKS.lock().iter().cloned().collect()
}

/// Notes that an op is to run on the CPU, or else fails with what the GPU lacks.
pub(crate) fn allow_cpu_fallback(op: &str, device: Device, lack: Error) -> Result<()> {
    if !cpu_fallback() {
        bail!(Unsupported, "{device} cannot run it: {lack}. TEGULA_CPU_FALLBACK=1 lets the CPU run this part");
    }
    Count::CpuFallback.record();
    FALLBACKS.lock().insert(format!("{op} ran on the CPU instead of {device}: {lack}"));
    Ok(())
}

/// What a device offers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What its driver calls it, or `cpu`.
    pub name: String,
    /// Its memory in bytes, or 0 if its driver does not tell.
    pub memory: u64,
    /// The instruction set in use, such as `avx2`, or a GPU's driver.
    pub instruction_set: String,
    /// The threads of the host that an op may use.
    pub threads: usize,
    /// Whether it is a driver that imitates a GPU on the CPU, as Mesa's lavapipe does, far slower than the CPU itself.
    pub is_software: bool,
}

/// Each device with what it offers. A kind of which there is none comes once, with the reason.
pub fn devices() -> Vec<(Device, Result<DeviceInfo>)> {
    let describe = |device: Device| {
        let Some(&gpu::Gpu { driver, .. }) = gpu::open(device)? else {
            let isa = Isa::from_env().map_err(|message| error!(Unavailable, "{message}"))?;
            let memory = pool::total_memory() as u64;
            return Ok(DeviceInfo {
                name: "cpu".into(),
                memory,
                instruction_set: isa.name().into(),
                threads: threads(),
                is_software: false,
            });
        };
        let (memory, is_software) = (driver.memory().unwrap_or(0), driver.is_software());
        Ok(DeviceInfo { name: driver.name(), memory, instruction_set: driver.driver(), threads: 1, is_software })
    };
    let numbered = |kind: fn(usize) -> Device| {
        (0..).map(kind).take_while(move |&device| device == kind(0) || check_device(device).is_ok())
    };
    let all = [Device::Cpu].into_iter().chain(numbered(Device::Cuda)).chain(numbered(Device::Vulkan));
    all.chain([Device::Metal]).map(|device| (device, describe(device))).collect()
}
