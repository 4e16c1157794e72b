//! Installs the shared library. Nothing that it writes holds the prefix, so the whole tree can be moved.

mod files;
mod library;
mod onnxruntime;

use std::path::{self, Component, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::checkout;
use library::{Library, System};

#[derive(clap::Args)]
pub struct Options {
    /// The folder to install under
    #[arg(long, value_name = "DIR", default_value = cfg!(unix).then_some("/usr/local"), required = !cfg!(unix))]
    prefix: PathBuf,
    /// The folder of libraries, within the prefix
    #[arg(long, value_name = "DIR", default_value = "lib")]
    libdir: PathBuf,
    /// Stage the files under this folder, for a package [default: $DESTDIR]
    #[arg(long, value_name = "DIR")]
    destdir: Option<PathBuf>,
    /// Also install the library under ONNX Runtime's names, and move any real one into a folder beside it
    #[arg(long)]
    as_onnxruntime: bool,
    /// Cargo's profile
    #[arg(long, default_value = "release")]
    profile: String,
    /// Build nothing, and install this library, which may be for another system
    #[arg(long, value_name = "FILE", conflicts_with = "profile")]
    library: Option<PathBuf>,
}

impl Options {
    /// Where the prefix's files are written.
    fn root(&self) -> Result<PathBuf> {
        let prefix = path::absolute(&self.prefix)?;
        let destdir = self.destdir.clone().or_else(|| env::var_os("DESTDIR").map(PathBuf::from));
        let Some(mut root) = destdir.filter(|destdir| !destdir.as_os_str().is_empty()) else { return Ok(prefix) };
        root.extend(prefix.components().filter(|part| !matches!(part, Component::Prefix(_) | Component::RootDir)));
        Ok(root)
    }

    /// The folder of libraries, relative to the prefix.
    fn libdir(&self) -> Result<PathBuf> {
        let prefix = path::absolute(&self.prefix)?;
        let parts = self.libdir.strip_prefix(&prefix).unwrap_or(&self.libdir).components();
        let parts = parts.filter(|part| *part != Component::CurDir);
        ensure!(
            parts.clone().all(|part| matches!(part, Component::Normal(_))),
            "the libdir {} is not within the prefix {}",
            self.libdir.display(),
            prefix.display()
        );
        Ok(parts.collect())
    }
}

pub fn run(options: &Options) -> Result<()> {
    let (root, libdir) = (options.root()?, options.libdir()?);
    let library = match &options.library {
        Some(path) => Library::read(path)?,
        None => Library::build(&options.profile)?,
    };
    // Windows looks for libraries where it looks for programs.
    let folder = if library.system == System::Windows { root.join("bin") } else { root.join(&libdir) };
    let import_library = library.import_library()?;

    files::write_library(&folder.join(library.system.file_name()), &library.bytes)?;
    if let Some((source, name)) = &import_library {
        files::copy(source, &root.join(&libdir).join(name))?;
    }
    copy_folder(&checkout().join("crates/tegula-c/include"), &root.join("include"))?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        files::copy(&checkout().join(licence), &root.join("share/doc/tegula").join(licence))?;
    }

    let values = [
        ("@VERSION@", env!("CARGO_PKG_VERSION")),
        ("@LIBDIR_TO_PREFIX@", &"/..".repeat(libdir.components().count())),
        ("@LIBRARY@", library.system.file_name()),
        ("@IMPORT_LIBRARY@", import_library.map_or("", |(_, name)| name)),
    ];
    for (name, template) in [
        ("pkgconfig/tegula.pc", include_str!("../../templates/tegula.pc")),
        ("cmake/tegula/tegula-config.cmake", include_str!("../../templates/tegula-config.cmake")),
        ("cmake/tegula/tegula-config-version.cmake", include_str!("../../templates/tegula-config-version.cmake")),
    ] {
        let text = values.iter().fold(template.to_owned(), |text, (key, value)| text.replace(key, value));
        files::write(&root.join(&libdir).join(name), text.as_bytes())?;
    }

    if options.as_onnxruntime {
        onnxruntime::install(library, &folder)?;
    }
    Ok(())
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from).with_context(|| format!("cannot read {}", from.display()))? {
        let entry = entry?;
        let copy = if entry.path().is_dir() { copy_folder } else { files::copy };
        copy(&entry.path(), &to.join(entry.file_name()))?;
    }
    Ok(())
}
