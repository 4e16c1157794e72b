//! `cargo xtask`: the steps of shipping that Cargo has no command for. `docs/installing.md` is the guide.

mod install;
mod wheel;

use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, ExitCode};

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Build and install libtegula, its headers, a pkg-config file and a CMake package
    Install(install::Options),
    /// Build a Python wheel for every Linux with glibc 2.28 or later
    Wheel(wheel::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Install(options) => install::run(&options),
        Task::Wheel(options) => wheel::run(&options),
    };
    outcome.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this package is a folder of the checkout")
}

/// A command that builds in the checkout, as it would from the user's shell.
fn builder(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(checkout());
    // `cargo run` describes this package in these. `ring` watches them, and would be rebuilt with all that uses it.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}
