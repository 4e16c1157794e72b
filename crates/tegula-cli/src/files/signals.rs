//! Delays terminating signals until temporary files have been removed.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::{io, mem, process, ptr, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

/// Returns the signal that has arrived, if any. From the first call on, a signal makes another thread call `tidy_up`.
///
/// The handler itself records the signal. Ctrl-C also kills the process that feeds our standard input, and that early
/// end of input must not be mistaken for success while the other thread is still waking up.
pub fn watch(tidy_up: fn()) -> Option<c_int> {
    static RECEIVED: OnceLock<Arc<AtomicUsize>> = OnceLock::new();
    let received = RECEIVED.get_or_init(|| {
        let received = Arc::default();
        // If no thread or pipe can be created, keep the default signal handling.
        let _ = listen(&received, tidy_up);
        received
    });
    Some(received.load(SeqCst) as c_int).filter(|&signal| signal != 0)
}

fn listen(received: &Arc<AtomicUsize>, tidy_up: fn()) -> io::Result<()> {
    let mut signals = Signals::new([0; 0])?;
    let handle = signals.handle();
    thread::Builder::new().name("tegula-signals".into()).spawn(move || signals.forever().for_each(|_| tidy_up()))?;
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal)) {
        signal_hook::flag::register_usize(signal, received.clone(), signal as usize)?;
        handle.add_signal(signal)?;
    }
    // With a handler, a write past `ulimit -f` fails like any other.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(())
}

/// As under `nohup`, or in a script's background job.
pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only writes the present one to it.
    unsafe {
        let mut present: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut present) == 0 && present.sa_sigaction == libc::SIG_IGN
    }
}

/// Ends the process by the signal itself. A shell stops its script only then, and not after a normal exit.
pub fn die_of(signal: c_int) -> ! {
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    process::exit(128 + signal)
}
