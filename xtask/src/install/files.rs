//! Writes installed files. Each replaces the old one in one step, so a program that has that open keeps running.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    write(to, &read(from)?)
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with_mode(path, bytes, 0o644)
}

pub fn write_library(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with_mode(path, bytes, 0o755)
}

fn write_with_mode(path: &Path, bytes: &[u8], #[cfg_attr(not(unix), allow(unused))] mode: u32) -> Result<()> {
    replace(path, |new| {
        let mut file = fs::File::create_new(new)?;
        #[cfg(unix)]
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))?;
        file.write_all(bytes)
    })
}

/// Gives the file called `target`, in the same folder, a second name.
pub fn link(path: &Path, target: &str) -> Result<()> {
    #[cfg(unix)]
    let link = |new: &Path| std::os::unix::fs::symlink(target, new);
    #[cfg(not(unix))]
    let link = |new: &Path| fs::hard_link(path.with_file_name(target), new);
    replace(path, link)
}

fn replace(path: &Path, create: impl FnMut(&Path) -> io::Result<()>) -> Result<()> {
    let folder = path.parent().expect("an installed file is in a folder");
    fs::create_dir_all(folder)
        .and_then(|()| tempfile::Builder::new().make_in(folder, create))
        .and_then(|new| Ok(new.persist(path)?))
        .with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("   Installed {}", path.display());
    Ok(())
}
