//! `OrtMemoryInfo`, which says where memory lies, and the entries for allocators.

use std::borrow::Cow;
use std::ffi::{CStr, c_int};

use ort_sys::OrtAllocatorType::{self, *};
use ort_sys::OrtDeviceMemoryType::{self, *};
use ort_sys::OrtMemType::{self, *};
use ort_sys::OrtMemoryInfoDeviceType::{self, *};
use tegula::Device;

use crate::devices::{EpDevice, NVIDIA};
use crate::env::Env;
use crate::ffi::{Allocator, Array, Len, Out};
use crate::pairs::Pairs;
use crate::session::Session;
use crate::status::{Result, ensure, status};

#[derive(Clone, PartialEq)]
pub struct MemoryInfo {
    name: Cow<'static, CStr>,
    allocator_type: OrtAllocatorType,
    mem_type: OrtMemType,
    device_type: OrtMemoryInfoDeviceType,
    device_memory: OrtDeviceMemoryType,
    vendor: u32,
    id: c_int,
}

pub static CPU: MemoryInfo = MemoryInfo::cpu(OrtDeviceAllocator, OrtMemTypeDefault);

impl MemoryInfo {
    pub const fn cpu(allocator_type: OrtAllocatorType, mem_type: OrtMemType) -> Self {
        let (device_type, device_memory) = (OrtMemoryInfoDeviceType_CPU, OrtDeviceMemoryType_DEFAULT);
        Self { name: Cow::Borrowed(c"Cpu"), allocator_type, mem_type, device_type, device_memory, vendor: 0, id: 0 }
    }

    /// A device's own memory.
    pub fn of(device: Device) -> Self {
        let (name, vendor, id) = match device {
            Device::Cuda(id) => (c"Cuda", NVIDIA, id),
            Device::Vulkan(id) => (c"Vulkan", 0, id),
            Device::Metal => (c"Metal", 0, 0),
            _ => return CPU.clone(),
        };
        Self { name: name.into(), device_type: OrtMemoryInfoDeviceType_GPU, vendor, id: id as c_int, ..CPU.clone() }
    }

    #[inline]
    pub fn is_on_host(&self) -> bool {
        self.device_type == OrtMemoryInfoDeviceType_CPU || self.device_memory == OrtDeviceMemoryType_HOST_ACCESSIBLE
    }

    /// Fails for a GPU's memory, of which the runtime neither takes nor gives addresses.
    #[inline]
    pub fn check_host(&self) -> Result<()> {
        if self.is_on_host() {
            return Ok(());
        }
        let advice = "use the CPU's memory, which a run copies to and from the device";
        Err(status!(ORT_NOT_IMPLEMENTED, "Tegula does not share addresses in {:?} memory: {advice}", self.name))
    }

    /// The device that holds this memory.
    pub fn device(&self) -> Result<Device> {
        let id = usize::try_from(self.id).unwrap_or(usize::MAX);
        match self.name.to_bytes() {
            _ if self.is_on_host() => Ok(Device::Cpu),
            b"Vulkan" => Ok(Device::Vulkan(id)),
            b"Metal" => Ok(Device::Metal),
            _ if self.vendor == NVIDIA => Ok(Device::Cuda(id)),
            _ => Err(status!(ORT_INVALID_ARGUMENT, "Tegula has no device with {:?} memory", self.name)),
        }
    }

    pub fn name(&self) -> &CStr {
        &self.name
    }

    pub fn id(&self) -> c_int {
        self.id
    }

    pub fn mem_type(&self) -> OrtMemType {
        self.mem_type
    }

    pub fn allocator_type(&self) -> OrtAllocatorType {
        self.allocator_type
    }

    pub fn device_memory(&self) -> OrtDeviceMemoryType {
        self.device_memory
    }

    pub fn vendor(&self) -> u32 {
        self.vendor
    }

    pub fn compare(&self, other: &Self) -> c_int {
        -c_int::from(self != other)
    }
}

pub fn device_type(info: &MemoryInfo, out: Out<OrtMemoryInfoDeviceType>) -> Result<()> {
    out.set(info.device_type)
}

pub fn create(name: &CStr, allocator_type: OrtAllocatorType, id: c_int, mem_type: OrtMemType) -> Result<MemoryInfo> {
    let (device, device_memory) = match name.to_bytes() {
        b"Cpu" => return Ok(MemoryInfo::cpu(allocator_type, mem_type)),
        b"Cuda" => (Device::Cuda(0), OrtDeviceMemoryType_DEFAULT),
        b"CudaPinned" => (Device::Cuda(0), OrtDeviceMemoryType_HOST_ACCESSIBLE),
        b"Vulkan" => (Device::Vulkan(0), OrtDeviceMemoryType_DEFAULT),
        b"Metal" => (Device::Metal, OrtDeviceMemoryType_DEFAULT),
        // Bindings describe the memory of each provider that they were built with, before they know which is used.
        b"DML" | b"Hip" | b"OpenVINO_GPU" | b"WebGPU_Buffer" | b"WebGPU_Buf" => {
            (Device::Vulkan(0), OrtDeviceMemoryType_DEFAULT)
        }
        _ => return Err(status!(ORT_INVALID_ARGUMENT, "there is no device with {name:?} memory")),
    };
    Ok(MemoryInfo {
        name: name.to_owned().into(),
        allocator_type,
        mem_type,
        device_memory,
        id,
        ..MemoryInfo::of(device)
    })
}

pub fn create_v2(
    name: &CStr,
    device_type: OrtMemoryInfoDeviceType,
    vendor: u32,
    id: i32,
    device_memory: OrtDeviceMemoryType,
    _alignment: usize,
    allocator_type: OrtAllocatorType,
) -> MemoryInfo {
    let name = name.to_owned().into();
    let mem_type = if device_memory == OrtDeviceMemoryType_DEFAULT { OrtMemTypeDefault } else { OrtMemTypeCPUOutput };
    MemoryInfo { name, allocator_type, mem_type, device_type, device_memory, vendor, id }
}

/// `OrtArenaCfg`. The runtime's pool needs no tuning, so it keeps nothing.
pub struct ArenaConfig;

pub fn create_arena_config(_limit: usize, _growth: c_int, _first_chunk: c_int, _waste: c_int) -> ArenaConfig {
    ArenaConfig
}

pub fn create_arena_config_v2(keys: Array<&CStr>, _values: Array<usize>, count: Len) -> Result<ArenaConfig> {
    keys.read(count).map(|_| ArenaConfig)
}

pub fn allocator_for(_: &Session, info: &MemoryInfo) -> Result<Allocator> {
    info.check_host().map(|()| Allocator::host())
}

/// Every allocator that we give out is the one static one.
pub fn release_allocator(_: Option<Allocator>) {}

pub fn register(env: &Env, allocator: Allocator) -> Result<()> {
    allocator.info()?.check_host()?;
    *env.allocator.lock() = Some(allocator);
    Ok(())
}

/// A GPU's pool is shared already.
pub fn register_arena(env: &Env, info: &MemoryInfo, _: Option<&ArenaConfig>) -> Result<()> {
    if info.is_on_host() {
        register(env, Allocator::host())
    } else {
        Ok(tegula::bindings::check_device(info.device()?)?)
    }
}

pub fn register_arena_v2(
    env: &Env,
    _provider: &CStr,
    info: &MemoryInfo,
    config: Option<&ArenaConfig>,
    _keys: Array<&CStr>,
    _values: Array<&CStr>,
    _count: Len,
) -> Result<()> {
    register_arena(env, info, config)
}

pub fn unregister(env: &Env, info: &MemoryInfo) -> Result<()> {
    ensure!(!info.is_on_host() || env.allocator.lock().take().is_some(), "no allocator is registered for this memory");
    Ok(())
}

pub fn shared_allocator(env: &Env, info: &MemoryInfo) -> Option<Allocator> {
    info.is_on_host().then(|| env.allocator.lock().unwrap_or_else(Allocator::host))
}

pub fn create_shared_allocator(
    _: &Env,
    device: &EpDevice,
    memory: OrtDeviceMemoryType,
    _: OrtAllocatorType,
    _options: Option<&Pairs>,
    out: Option<Out<Allocator>>,
) -> Result<()> {
    device.memory_info(memory).map_or(Ok(()), MemoryInfo::check_host)?;
    out.map_or(Ok(()), |out| out.set(Allocator::host()))
}
