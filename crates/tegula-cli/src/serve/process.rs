//! What a server needs of its process, and no other verb does.
#![allow(unsafe_code)]

use std::{io, panic};

use crate::print;

/// For the models' files, and for connections that are being refused.
const SPARE_DESCRIPTORS: u64 = 512;

pub fn prepare(connections: u16) {
    // Many systems let a process open only 256 or 1,024 files until it asks for more.
    let _ = rlimit::increase_nofile_limit(u64::from(connections) + SPARE_DESCRIPTORS);
    // The message of a panic may quote a prompt.
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        print::notice("error", format_args!("a request ran into a bug at {place}"));
    }));
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    give_back_large_blocks();
}

/// Once glibc has seen a large block freed, it keeps up to 64 MiB of such blocks in each of its many arenas. With a
/// thread for each request, memory would then creep up for a long time. A row of logits stays below this threshold.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn give_back_large_blocks() {
    const THRESHOLD: libc::c_int = 2 << 20;
    // SAFETY: these calls take no pointer, and set two numbers under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, THRESHOLD);
        libc::mallopt(libc::M_TRIM_THRESHOLD, THRESHOLD);
    }
}

/// Gives a function that waits for the first SIGTERM or Ctrl-C. The second ends the process as usual.
#[cfg(unix)]
pub fn catch_signals() -> io::Result<impl FnOnce()> {
    use std::sync::Arc;
    use std::sync::atomic::AtomicBool;

    use signal_hook::consts::{SIGINT, SIGTERM};
    use signal_hook::flag;
    use signal_hook::iterator::Signals;

    use crate::files::signals::is_ignored;

    let caught = Vec::from_iter([SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal)));
    let has_had_one = Arc::new(AtomicBool::new(false));
    for &signal in &caught {
        flag::register_conditional_default(signal, has_had_one.clone())?;
        flag::register(signal, has_had_one.clone())?;
    }
    let mut signals = Signals::new(caught)?;
    Ok(move || _ = signals.forever().next())
}

/// Ctrl-C ends the process at once.
#[cfg(not(unix))]
pub fn catch_signals() -> io::Result<impl FnOnce()> {
    Ok(|| {
        loop {
            std::thread::park();
        }
    })
}
