//! `tegula devices`.

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::json;

use crate::print::{self, Align};

pub fn execute(json: bool) -> Result<()> {
    let devices = tegula::devices().into_iter().map(|(device, info)| (device.to_string(), info));
    if json {
        let described = devices.map(|(name, info)| match info {
            Ok(info) => json!({
                "name": name,
                "available": true,
                "description": info.name,
                "memory_bytes": info.memory,
                "instruction_set": info.instruction_set,
                "threads": info.threads,
            }),
            Err(reason) => json!({ "name": name, "available": false, "reason": reason.to_string() }),
        });
        return Ok(print::line(json!({ "devices": described.collect::<Vec<_>>() }))?);
    }
    let rows = devices.map(|(name, info)| match info {
        Ok(info) => {
            let kind = if name == "cpu" { format!("{} threads", info.threads) } else { info.name };
            // Vulkan and Metal do not say how much memory there is.
            let memory = if info.memory > 0 { format!(", {}", ByteSize(info.memory)) } else { String::new() };
            [name, format!("{kind}{memory}, {}", info.instruction_set)]
        }
        Err(reason) => [name, reason.to_string()],
    });
    Ok(print::table([Align::Left; 2], rows)?)
}
