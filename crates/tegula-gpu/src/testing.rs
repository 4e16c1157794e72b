//! Choosing the devices that a test runs on.

use std::io::Write;

use crate::driver::Gpu;

/// The devices that `TEGULA_TEST_GPUS` lists, such as `vulkan,cuda:1`, or else all that work. If there are none, the
/// calling test says that it is skipped.
///
/// # Panics
///
/// If a listed device cannot be opened, so that a run which is meant to test one cannot pass without it.
pub fn gpus() -> Vec<&'static Gpu> {
    let gpus: Vec<_> = match std::env::var("TEGULA_TEST_GPUS") {
        Ok(list) => list.split(',').map(|name| name.parse().and_then(Gpu::open).expect("TEGULA_TEST_GPUS")).collect(),
        Err(_) => Gpu::list().iter().filter_map(|info| Gpu::open(info.device).ok()).collect(),
    };
    if gpus.is_empty() {
        skip("there is no GPU");
    }
    gpus
}

/// Says that the calling test is skipped, past the test harness's capture of output.
pub fn skip(reason: &str) {
    _ = writeln!(std::io::stderr(), "skipped {}: {reason}", std::thread::current().name().unwrap_or("a test"));
}
