//! Devices, as plain values, and what they offer.

use std::ffi::c_void;

use tegula::bindings::error;
use tegula::{Device, DeviceInfo, Result};

use crate::boundary::{CText, attempt, give, put, required};
use crate::error::TegulaError;
use crate::string::TegulaString;

/// One of `TEGULA_DEVICE_*`.
pub type TegulaDeviceKind = u32;

/// Whichever device is the default: the CPU, until `tegula_set_default_device` or `TEGULA_DEVICE` says otherwise.
pub const TEGULA_DEVICE_DEFAULT: TegulaDeviceKind = 0;
pub const TEGULA_DEVICE_CPU: TegulaDeviceKind = 1;
pub const TEGULA_DEVICE_CUDA: TegulaDeviceKind = 2;
pub const TEGULA_DEVICE_VULKAN: TegulaDeviceKind = 3;
pub const TEGULA_DEVICE_METAL: TegulaDeviceKind = 4;

/// A processor with its memory.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct TegulaDevice {
    pub kind: TegulaDeviceKind,
    /// Which of the CUDA or Vulkan devices it is. It is 0 for other kinds.
    pub ordinal: usize,
}

impl TegulaDevice {
    /// `None` stands for the default device.
    pub fn named(self) -> Result<Option<Device>> {
        Ok(Some(match (self.kind, self.ordinal) {
            (TEGULA_DEVICE_DEFAULT, 0) => return Ok(None),
            (TEGULA_DEVICE_CPU, 0) => Device::Cpu,
            (TEGULA_DEVICE_CUDA, ordinal) => Device::Cuda(ordinal),
            (TEGULA_DEVICE_VULKAN, ordinal) => Device::Vulkan(ordinal),
            (TEGULA_DEVICE_METAL, 0) => Device::Metal,
            (kind, ordinal) => return Err(error!(InvalidArgument, "no device has kind {kind} and ordinal {ordinal}")),
        }))
    }

    pub fn read(self) -> Result<Device> {
        self.named()?.map_or_else(tegula::default_device, Ok)
    }
}

impl From<Device> for TegulaDevice {
    fn from(device: Device) -> Self {
        let (kind, ordinal) = match device {
            Device::Cpu => (TEGULA_DEVICE_CPU, 0),
            Device::Cuda(ordinal) => (TEGULA_DEVICE_CUDA, ordinal),
            Device::Vulkan(ordinal) => (TEGULA_DEVICE_VULKAN, ordinal),
            Device::Metal => (TEGULA_DEVICE_METAL, 0),
            _ => unreachable!("{device} has no number in C"),
        };
        Self { kind, ordinal }
    }
}

/// Reads `cpu`, `cuda[:N]`, `vulkan[:N]` or `metal`. The device need not be present.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_device_parse(name: CText, out: Option<&mut TegulaDevice>) -> Option<Box<TegulaError>> {
    put(out, || name.read("name")?.parse::<Device>().map(TegulaDevice::from))
}

/// The name that `tegula_device_parse` reads.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_device_to_string(
    device: TegulaDevice,
    out: Option<&mut *mut TegulaString>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(device.read()?.to_string().into()))
}

/// Where tensors are made unless a call says otherwise.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_default_device(out: Option<&mut TegulaDevice>) -> Option<Box<TegulaError>> {
    put(out, || tegula::default_device().map(TegulaDevice::from))
}

/// Fails if the device is absent.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_set_default_device(device: TegulaDevice) -> Option<Box<TegulaError>> {
    attempt(|| tegula::set_default_device(device.read()?))
}

/// What a device offers.
#[repr(C)]
pub struct TegulaDeviceInfo<'a> {
    pub device: TegulaDevice,
    /// What its driver calls it, or `cpu`.
    pub name: &'a TegulaString,
    /// Its memory in bytes, or 0 if its driver does not tell.
    pub memory: u64,
    /// The instruction set in use, such as `avx2`, or a GPU's driver.
    pub instruction_set: &'a TegulaString,
    /// Whether it is a driver that imitates a GPU on the CPU, far more slowly than the CPU itself.
    pub is_software: bool,
}

/// Calls `visit` with each device that is present. What it is given lasts until it returns.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_devices(
    visit: Option<extern "C" fn(context: *mut c_void, info: &TegulaDeviceInfo)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let visit = required(visit, "visit")?;
        for (device, info) in tegula::devices() {
            let Ok(DeviceInfo { name, memory, instruction_set, is_software, .. }) = info else { continue };
            let (name, instruction_set) = (&name.into(), &instruction_set.into());
            visit(context, &TegulaDeviceInfo { device: device.into(), name, memory, instruction_set, is_software });
        }
        Ok(())
    })
}
