//! The verb `devices`.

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
                "memory_bytes": info.memory,
                "instruction_set": info.instruction_set,
                "threads": info.threads,
            }),
            Err(reason) => json!({ "name": name, "available": false, "reason": reason.to_string() }),
        });
        return Ok(print::line(json!({ "devices": described.collect::<Vec<_>>() }))?);
    }
    let rows = devices.map(|(name, info)| match info {
        Ok(info) => [name, format!("{}, {}, {} threads", ByteSize(info.memory), info.instruction_set, info.threads)],
        Err(reason) => [name, reason.to_string()],
    });
    Ok(print::table([Align::Left; 2], rows)?)
}
