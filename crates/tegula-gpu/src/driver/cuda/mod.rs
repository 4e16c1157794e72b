//! NVIDIA GPUs, through the driver API. The libraries are loaded when they are first needed.
#![allow(unsafe_code)]

mod blas;
mod compiler;
mod libraries;
mod queue;

use std::ffi::{CStr, CString, c_int};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use tegula_core::{Result, bail, ensure, error};
use tegula_device::Device;

use super::Info;
use super::api::{Command, Driver, Handle, Queue};
use super::gemm::Product;
use crate::lower::{Block, Target};
use compiler::Compiler;
use queue::CudaQueue;

/// Calls a function of the driver, and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        $crate::driver::cuda::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
use call;

fn check(function: &str, result: CUresult) -> Result<()> {
    use CUresult::*;
    match result {
        CUDA_SUCCESS => Ok(()),
        CUDA_ERROR_OUT_OF_MEMORY => bail!(OutOfMemory, "the device is out of memory"),
        CUDA_ERROR_NO_DEVICE => bail!(Unavailable, "the NVIDIA driver finds no GPU"),
        CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_LAUNCH_FAILED
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_ECC_UNCORRECTABLE => {
            bail!(Unavailable, "the CUDA device was lost until the process restarts: {result:?}")
        }
        _ => bail!(Unavailable, "the NVIDIA driver refused `{function}`: {result:?}"),
    }
}

/// A handle of the driver's.
#[derive(Clone, Copy)]
struct Raw<T>(T);

// SAFETY: the driver's handles, and cuBLASLt's, may be used from any thread.
unsafe impl<T: Copy> Send for Raw<T> {}
// SAFETY: as above. The libraries lock what they change.
unsafe impl<T: Copy> Sync for Raw<T> {}

/// A device's primary context, which other CUDA libraries in the process share. It is never released.
#[derive(Clone, Copy)]
struct Context(Raw<sys::CUcontext>);

impl Context {
    /// Makes the context current on this thread, as nearly every call requires.
    fn enter(self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxSetCurrent(self.0.0)) }
    }
}

/// A driver object, with the function that frees it.
struct Owned<T: Copy> {
    context: Context,
    raw: Raw<T>,
    free: unsafe fn(T) -> CUresult,
}

impl<T: Copy> Owned<T> {
    fn new(
        context: Context,
        free: unsafe fn(T) -> CUresult,
        create: impl FnOnce(*mut T) -> Result<()>,
    ) -> Result<Self> {
        context.enter()?;
        let mut raw = std::mem::MaybeUninit::zeroed();
        create(raw.as_mut_ptr())?;
        // SAFETY: `T` is a pointer or an integer, so even zero is valid.
        Ok(Self { context, raw: Raw(unsafe { raw.assume_init() }), free })
    }

    fn get(&self) -> T {
        self.raw.0
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.context.enter().is_ok() {
            // SAFETY: this is the only owner, and `free` matches what made it.
            unsafe { (self.free)(self.get()) };
        }
    }
}

type Memory = Owned<sys::CUdeviceptr>;

/// A loaded kernel. It is never unloaded, since a launch may outlive its kernel's handle.
struct Module {
    function: Raw<sys::CUfunction>,
    lanes: u32,
    shared_bytes: u32,
    /// Whether it uses programmatic dependent launch: it may start before the previous kernel ends, and waits for it
    /// itself.
    starts_early: bool,
}

struct Cuda {
    info: Info,
    target: Target,
    context: Context,
    compiler: Compiler,
    blas: blas::Blas,
    overlaps_kernels: bool,
}

/// The properties of a device that can be queried without a context.
struct Found {
    info: Info,
    device: sys::CUdevice,
    /// The compute capability, such as 90.
    architecture: c_int,
    /// The newest version of CUDA that the driver runs, such as 12030 for 12.3.
    version: c_int,
}

fn count() -> Result<usize> {
    // SAFETY: loading the vendor's library runs only its own initialisers.
    ensure!(unsafe { sys::is_culib_present() }, Unavailable, "the NVIDIA driver (libcuda) is not installed");
    let mut count = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuInit(0)).and_then(|()| call!(cuDeviceGetCount(&mut count))) }?;
    Ok(count as usize)
}

fn find(ordinal: usize) -> Result<Found> {
    let (mut device, mut name, mut memory, mut version) = (0, [0_u8; 256], 0, 0);
    // SAFETY: the pointers are to locals, and the name's length is given.
    unsafe {
        call!(cuDeviceGet(&mut device, ordinal as c_int))?;
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device))?;
        call!(cuDeviceTotalMem_v2(&mut memory, device))?;
        call!(cuDriverGetVersion(&mut version))?;
    }
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value)
    };
    let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let architecture = 10 * major + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let info = Info {
        device: Device::Cuda(ordinal),
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
        driver: format!("CUDA {}.{}", version / 1000, version % 1000 / 10),
        memory: Some(memory as u64),
        is_software: false,
        shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
        max_lanes: Target::CUDA.max_lanes,
        multiprocessors: Some(attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize),
    };
    Ok(Found { info, device, architecture, version })
}

pub fn list() -> Vec<Info> {
    (0..count().unwrap_or(0)).filter_map(|ordinal| Some(find(ordinal).ok()?.info)).collect()
}

pub fn open(ordinal: usize) -> Result<Box<dyn Driver>> {
    let count = count()?;
    ensure!(ordinal < count, Unavailable, "the NVIDIA driver finds {count} GPUs, numbered from 0");
    let Found { info, device, architecture, version } = find(ordinal)?;
    let (oldest, newest) = (libraries::OLDEST, version / 1000);
    ensure!(newest >= oldest, Unavailable, "the NVIDIA driver is for {}, and CUDA {oldest} is needed", info.driver);
    let compiler = Compiler::new(architecture, newest)?;
    let mut context = std::ptr::null_mut();
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, device)) }?;
    let target = Target { shared_bytes: info.shared_bytes, tensor_cores: architecture >= 80, ..Target::CUDA };
    // Programmatic dependent launch needs Hopper, and works in graphs from CUDA 12.3 on.
    let overlaps_kernels = compiler.architecture() >= 90 && version >= 12_030;
    let (context, blas) = (Context(Raw(context)), blas::Blas::new(newest));
    Ok(Box::new(Cuda { info, target, context, compiler, blas, overlaps_kernels }))
}

impl Cuda {
    fn load(&self, image: &[u8]) -> Result<sys::CUfunction> {
        let (mut module, mut function) = (std::ptr::null_mut(), std::ptr::null_mut());
        let entry = CString::new(crate::print::CUDA_ENTRY).map_err(|cause| error!(Internal, "{cause}"))?;
        self.context.enter()?;
        // SAFETY: `image` is all of what NVRTC made, and the other pointers are to locals.
        unsafe {
            call!(cuModuleLoadData(&mut module, image.as_ptr().cast())).map_err(|error| {
                error.context(format_args!("loading code from {} into {}", self.compiler, self.info.driver))
            })?;
            call!(cuModuleGetFunction(&mut function, module, entry.as_ptr()))?;
        }
        Ok(function)
    }
}

impl Driver for Cuda {
    fn info(&self) -> &Info {
        &self.info
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn locks_pages(&self) -> bool {
        true
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        // SAFETY: the pointer is to a local.
        Memory::new(self.context, sys::cuMemFree_v2, |memory| unsafe { call!(cuMemAlloc_v2(memory, bytes)) })
            .map(Handle::new)
    }

    fn allocate_host(&self, bytes: usize) -> Result<(Handle, usize)> {
        // Not write-combined, which the host would be slow to read.
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE;
        // SAFETY: the pointer is to a local.
        let memory = Owned::new(self.context, sys::cuMemFreeHost, |memory| unsafe {
            call!(cuMemHostAlloc(memory, bytes, flags))
        })?;
        let address = memory.get().expose_provenance();
        Ok((Handle::new(memory), address))
    }

    fn print(&self, block: &Block) -> String {
        crate::print::cuda(block)
    }

    fn compile(&self, block: &Block) -> Result<Handle> {
        self.compile_source(&self.print(block), block.plan.lanes, block.plan.shared_bytes)
    }

    fn compile_source(&self, source: &str, lanes: usize, shared_bytes: usize) -> Result<Handle> {
        let function = self.load(&self.compiler.compile(source)?)?;
        let (lanes, shared_bytes) = (lanes as u32, shared_bytes as u32);
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function was just loaded. A kernel must opt in to more than 48 KiB of shared memory.
        unsafe { call!(cuFuncSetAttribute(function, limit, shared_bytes.max(48 << 10) as c_int)) }?;
        Ok(Handle::new(Module { function: Raw(function), lanes, shared_bytes, starts_early: self.overlaps_kernels }))
    }

    fn queue(&self) -> Result<Arc<dyn Queue>> {
        Ok(Arc::new(CudaQueue::new(self.context)?))
    }

    fn libraries(&self) -> Vec<String> {
        let blas = self.context.enter().and_then(|()| self.blas.library().map(ToString::to_string));
        vec![self.compiler.to_string(), blas.unwrap_or_else(|error| format!("slower products, since {error}"))]
    }

    fn has_library(&self) -> bool {
        self.context.enter().is_ok() && self.blas.library().is_ok()
    }

    fn plan_product(&self, product: &Product) -> Result<Option<Handle>> {
        self.context.enter()?;
        self.blas.plan(product)
    }

    fn graph(&self, commands: &[Command]) -> Result<Handle> {
        CudaQueue::new(self.context)?.capture(commands)
    }
}
