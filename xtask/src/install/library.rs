//! Builds or reads the shared library, and tells which system it is for.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use object::{BinaryFormat, Object};
use serde_json::Value;

use super::files;
use crate::builder;

#[derive(Clone, Copy, PartialEq)]
pub enum System {
    /// Linux, Android and the BSDs.
    Elf,
    Apple,
    Windows,
}

impl System {
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Elf => "libtegula.so",
            Self::Apple => "libtegula.dylib",
            Self::Windows => "tegula.dll",
        }
    }
}

pub struct Library {
    path: PathBuf,
    pub bytes: Vec<u8>,
    pub system: System,
}

impl Library {
    pub fn build(profile: &str) -> Result<Self> {
        // With `--package`, the dependencies would get other features than in `cargo build`, and be compiled again.
        let output = builder(env::var_os("CARGO").unwrap_or("cargo".into()))
            .args(["build", "--lib", "--profile", profile, "--message-format", "json-render-diagnostics"])
            .stderr(Stdio::inherit())
            .output()
            .context("cannot run cargo")?;
        ensure!(output.status.success(), "the library could not be built");

        let mut messages = str::from_utf8(&output.stdout)?.lines().flat_map(serde_json::from_str::<Value>);
        let artifact = messages.find(|message| {
            let target = &message["target"];
            message["reason"] == "compiler-artifact" && target["name"] == "tegula" && target["kind"][0] == "cdylib"
        });
        let path = artifact.as_ref().and_then(|artifact| artifact["filenames"][0].as_str());
        Self::read(Path::new(path.context("cargo did not say where the library is")?))
    }

    pub fn read(path: &Path) -> Result<Self> {
        let bytes = files::read(path)?;
        ensure!(is_tegula(&bytes), "{} is not Tegula's shared library", path.display());
        let system = match object::File::parse(&*bytes)?.format() {
            BinaryFormat::MachO => System::Apple,
            BinaryFormat::Pe => System::Windows,
            _ => System::Elf,
        };
        Ok(Self { path: path.to_owned(), bytes, system })
    }

    /// What programs link against on Windows: its path, and the name under which `-ltegula` finds it.
    pub fn import_library(&self) -> Result<Option<(PathBuf, &'static str)>> {
        if self.system != System::Windows {
            return Ok(None);
        }
        let msvc = (self.path.with_file_name("tegula.dll.lib"), "tegula.lib");
        let mingw = (self.path.with_file_name("libtegula.dll.a"), "libtegula.dll.a");
        let found = [msvc, mingw].into_iter().find(|(path, _)| path.exists());
        found.map(Some).with_context(|| format!("{} has no import library beside it", self.path.display()))
    }
}

/// Whether these are the bytes of a library that exports our C API.
pub fn is_tegula(bytes: &[u8]) -> bool {
    let exports = object::File::parse(bytes).and_then(|file| file.exports()).unwrap_or_default();
    // Mach-O puts an underscore before each name.
    exports.iter().any(|export| export.name().starts_with(b"tegula_") || export.name().starts_with(b"_tegula_"))
}
