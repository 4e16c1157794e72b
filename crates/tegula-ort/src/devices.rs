//! `OrtEpDevice` and `OrtHardwareDevice`: the machine's devices, each with the provider that runs on it.

use std::ffi::{CStr, CString};
use std::sync::LazyLock;

use ort_sys::OrtDeviceMemoryType;
use ort_sys::OrtHardwareDeviceType::{self, *};
use tegula::{Device, DeviceInfo};

use crate::env::Env;
use crate::ffi::{Len, Out, OutArray};
use crate::memory::MemoryInfo;
use crate::pairs::Pairs;
use crate::providers;
use crate::status::{Result, c_string, ensure};

/// Its number as a PCI vendor.
pub const NVIDIA: u32 = 0x10DE;

pub struct EpDevice {
    pub device: Device,
    provider: CString,
    metadata: Pairs,
    options: Pairs,
    hardware: HardwareDevice,
}

pub struct HardwareDevice {
    memory: MemoryInfo,
    metadata: Pairs,
}

/// The CPU, and then the real GPUs. A software GPU driver is hundreds of times slower, so it is used only by name.
pub fn all() -> &'static [&'static EpDevice] {
    static DEVICES: LazyLock<Vec<EpDevice>> = LazyLock::new(|| {
        let present = tegula::devices().into_iter().filter_map(|(device, info)| Some((device, info.ok()?)));
        present.filter(|(_, info)| !info.is_software).map(|(device, info)| EpDevice::new(device, &info)).collect()
    });
    static POINTERS: LazyLock<Vec<&EpDevice>> = LazyLock::new(|| DEVICES.iter().collect());
    &POINTERS
}

pub fn find(device: Device) -> Option<&'static EpDevice> {
    all().iter().copied().find(|known| known.device == device)
}

pub fn list(_: &Env, out: Out<&[&EpDevice]>) -> Result<usize> {
    out.set(all()).map(|()| all().len())
}

pub fn count_hardware(_: &Env) -> usize {
    all().len()
}

pub fn list_hardware(_: &Env, out: OutArray<&HardwareDevice>, len: Len) -> Result<()> {
    ensure!(len.get() >= all().len(), "there are {} devices, but room for {}", all().len(), len.get());
    out.fill(len, all().iter().map(|device| &device.hardware))
}

impl EpDevice {
    fn new(device: Device, info: &DeviceInfo) -> Self {
        let memory = MemoryInfo::of(device);
        Self {
            device,
            provider: c_string(&format!("{}ExecutionProvider", providers::name_of(device))),
            metadata: Pairs::from_iter([("version", env!("CARGO_PKG_VERSION"))]),
            options: (device != Device::Cpu).then(|| ("device_id", memory.id().to_string())).into_iter().collect(),
            hardware: HardwareDevice { memory, metadata: Pairs::from_iter([("Description", &info.name)]) },
        }
    }

    pub fn provider(&self) -> &CStr {
        &self.provider
    }

    pub fn vendor(&self) -> &CStr {
        c"Tegula"
    }

    pub fn metadata(&self) -> &Pairs {
        &self.metadata
    }

    pub fn options(&self) -> &Pairs {
        &self.options
    }

    pub fn hardware(&self) -> &HardwareDevice {
        &self.hardware
    }

    pub fn memory_info(&self, memory: OrtDeviceMemoryType) -> Option<&MemoryInfo> {
        (memory == OrtDeviceMemoryType::OrtDeviceMemoryType_DEFAULT).then_some(&self.hardware.memory)
    }
}

impl HardwareDevice {
    pub fn kind(&self) -> OrtHardwareDeviceType {
        if self.memory.is_on_host() { OrtHardwareDeviceType_CPU } else { OrtHardwareDeviceType_GPU }
    }

    pub fn vendor_id(&self) -> u32 {
        self.memory.vendor()
    }

    pub fn vendor(&self) -> &CStr {
        if self.vendor_id() == NVIDIA { c"NVIDIA" } else { c"" }
    }

    /// The number that a provider's option `device_id` takes.
    pub fn id(&self) -> u32 {
        self.memory.id() as u32
    }

    pub fn metadata(&self) -> &Pairs {
        &self.metadata
    }
}
