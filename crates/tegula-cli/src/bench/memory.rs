//! The most memory that this process has had resident, where the system tells.

/// `getrusage` will not do on Linux: its figure survives `exec`, and so may be the parent's.
#[cfg(not(target_os = "macos"))]
pub fn peak_resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let figure = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(figure.trim().parse::<u64>().ok()? * 1024)
}

#[cfg(target_os = "macos")]
pub fn peak_resident_bytes() -> Option<u64> {
    use nix::sys::resource::{UsageWho, getrusage};
    getrusage(UsageWho::RUSAGE_SELF).ok()?.max_rss().try_into().ok()
}
