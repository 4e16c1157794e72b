//! Process-wide choices: the default device, the number of threads, and the memory limit.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tegula_core::{Result, error};
use tegula_cpu::CpuBackend;
use tegula_device::{Device, pool};
use tegula_graph::Backend;
use tegula_simd::{Isa, ThreadPool};

static THREADS: LazyLock<AtomicUsize> = LazyLock::new(|| ThreadPool::default_threads().into());
static DEFAULT_DEVICE: LazyLock<Mutex<Result<Device>>> = LazyLock::new(|| {
    let named = std::env::var("TEGULA_DEVICE").ok().filter(|name| !name.is_empty());
    let device = named.map_or(Ok(Device::Cpu), |name| name.parse());
    Mutex::new(device.map_err(|error: tegula_core::Error| error.context("TEGULA_DEVICE")))
});
/// Spares each creation op the lock.
static DEFAULT_IS_CPU: AtomicBool = AtomicBool::new(false);

thread_local! {
    static SCOPED_THREADS: Cell<Option<usize>> = const { Cell::new(None) };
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
    device.check()?;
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
pub(crate) fn backend() -> &'static dyn Backend {
    CpuBackend::with_threads(threads())
}

/// Caps the bytes that a device's pool holds, in use and cached. An op that would pass the cap fails with
/// `Status::OutOfMemory`. `None` restores the default, which is all the memory of the device, or of the container.
pub fn set_memory_limit(device: Device, bytes: Option<usize>) -> Result<()> {
    device.check().map(|()| pool::set_limit(bytes))
}

/// Returns the memory that a device's pool has cached to the system.
pub fn trim(device: Device) -> Result<()> {
    device.check().map(|()| pool::trim())
}

/// What a device offers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its memory, in bytes.
    pub memory: u64,
    /// The instruction set in use, such as `avx2`.
    pub instruction_set: String,
    /// The threads that an op may use.
    pub threads: usize,
}

/// Each device with what it offers, or with the reason why it is unavailable.
pub fn devices() -> Vec<(Device, Result<DeviceInfo>)> {
    let describe = |device: Device| {
        device.check()?;
        let isa = Isa::from_env().map_err(|message| error!(Unavailable, "{message}"))?;
        Ok(DeviceInfo { memory: pool::total_memory() as u64, instruction_set: isa.name().into(), threads: threads() })
    };
    [Device::Cpu, Device::Cuda(0), Device::Vulkan(0), Device::Metal].map(|device| (device, describe(device))).into()
}
