use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use tegula::{Device, Precision};

/// The flags of every subcommand that runs a model.
#[derive(Args)]
#[command(next_help_heading = "Computing")]
pub struct Compute {
    /// cpu, cuda[:N], vulkan[:N] or metal [default: $TEGULA_DEVICE, or else cpu]
    #[arg(long)]
    device: Option<Device>,

    /// The precision to compute in: f32 or the faster bf16, and on a GPU also tf32 or f16
    #[arg(long, value_name = "TYPE", default_value_t)]
    pub precision: Precision,

    /// CPU threads [default: as many as the CPU affinity and the container's quota allow]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// Fail if tensors would need more memory than this, such as 500MB or 2GiB
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,

    /// Run ops that the GPU does not support on the CPU, and list them
    #[arg(long)]
    cpu_fallback: bool,
}

impl Compute {
    /// Makes these the settings of the process, and gives the device.
    pub fn apply(&self) -> Result<Device> {
        let device = self.device.map_or_else(tegula::default_device, Ok)?;
        tegula::set_default_device(device)?;
        tegula::set_threads(self.threads.unwrap_or(0).into());
        tegula::set_memory_limit(device, self.memory_limit.map(|size| size.0.try_into().unwrap_or(usize::MAX)))?;
        if self.cpu_fallback {
            tegula::set_cpu_fallback(true);
        }
        Ok(device)
    }
}
