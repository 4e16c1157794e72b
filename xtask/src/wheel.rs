//! Builds the wheel for an older glibc than the machine's.
//!
//! Only the last link needs that glibc. `maturin build --zig` would also compile every crate anew, in another folder.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};

use crate::{builder, checkout};

const NEEDS: &str = "this needs maturin and Zig: pip install maturin ziglang";

#[derive(clap::Args)]
pub struct Options {
    /// Cargo's profile
    #[arg(long, default_value = "release")]
    profile: String,
    /// More arguments for `maturin build`
    #[arg(last = true)]
    maturin: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "this is for Linux: elsewhere, run `maturin build --release`");
    let has_zig = builder("python3").args(["-m", "ziglang", "version"]).output().is_ok_and(|zig| zig.status.success());
    ensure!(has_zig, NEEDS);

    let mut linker = OsString::from("-Clinker=");
    linker.push(checkout().join("xtask/manylinux-linker"));
    let status = builder("maturin")
        .args(["build", "--profile", &options.profile, "--compatibility", "manylinux_2_28", "--auditwheel", "check"])
        .args(&options.maturin)
        .arg("--")
        .arg(linker)
        .status()
        .context(NEEDS)?;
    ensure!(status.success(), "the wheel could not be built");
    Ok(())
}
