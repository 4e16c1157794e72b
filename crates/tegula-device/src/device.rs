use std::fmt;
use std::str::FromStr;

use tegula_core::{Error, Result, error};

/// A processor with its memory. Written `cpu`, `cuda[:N]`, `vulkan[:N]` or `metal`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The host's cores.
    #[default]
    Cpu,
    /// An NVIDIA GPU, by its ordinal.
    Cuda(usize),
    /// A Vulkan adapter, by its ordinal.
    Vulkan(usize),
    /// The GPU of a Mac.
    Metal,
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Device> {
        let (kind, ordinal) = text.split_once(':').unwrap_or((text, "0"));
        match (kind, ordinal.parse()) {
            ("cpu", Ok(0)) => Ok(Device::Cpu),
            ("cuda", Ok(ordinal)) => Ok(Device::Cuda(ordinal)),
            ("vulkan", Ok(ordinal)) => Ok(Device::Vulkan(ordinal)),
            ("metal", Ok(0)) => Ok(Device::Metal),
            _ => Err(error!(InvalidArgument, "{text:?} is not a device: choose cpu, cuda[:N], vulkan[:N] or metal")),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Device::Cpu => f.write_str("cpu"),
            Device::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Device::Vulkan(ordinal) => write!(f, "vulkan:{ordinal}"),
            Device::Metal => f.write_str("metal"),
        }
    }
}
