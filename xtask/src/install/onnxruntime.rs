//! Installs the library under ONNX Runtime's file names.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use object::Endianness;
use object::elf::{DT_SONAME, Dyn64, FileHeader64, PT_DYNAMIC};
use object::read::elf::{FileHeader, ProgramHeader};

use super::files;
use super::library::{Library, System, is_tegula};

pub fn install(mut library: Library, folder: &Path) -> Result<()> {
    let (file, links): (_, &[_]) = match library.system {
        System::Elf => ("libonnxruntime.so.1", &["libonnxruntime.so"]),
        System::Apple => ("libonnxruntime.1.dylib", &["libonnxruntime.dylib"]),
        System::Windows => ("onnxruntime.dll", &[]),
    };
    if library.system == System::Elf {
        remove_soname(&mut library.bytes)?;
    }

    // A program may ask for a name with a whole version in it, so each name that is there must lead to us afterwards.
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| is_onnxruntime(name, library.system)));
    }
    keep_originals(folder, &names)?;

    files::write_library(&folder.join(file), &library.bytes)?;
    names.extend(links.iter().map(|&name| name.to_owned()));
    names.sort();
    names.dedup();
    names.iter().filter(|name| *name != file).try_for_each(|name| files::link(&folder.join(name), file))
}

/// Whether this is a name of the main library, with or without a version. Those of its providers are not.
fn is_onnxruntime(name: &str, system: System) -> bool {
    let version = match system {
        System::Elf => name.strip_prefix("libonnxruntime.so"),
        System::Apple => name.strip_prefix("libonnxruntime").and_then(|rest| rest.strip_suffix(".dylib")),
        System::Windows => return name.eq_ignore_ascii_case("onnxruntime.dll"),
    };
    version.is_some_and(|version| version.bytes().all(|byte| byte == b'.' || byte.is_ascii_digit()))
}

/// Moves the files and links that are not ours into a new folder. Under other names in this one, `ldconfig` would link
/// to them again.
fn keep_originals(folder: &Path, names: &[String]) -> Result<()> {
    let is_ours = |name: &&String| fs::read(folder.join(name)).is_ok_and(|bytes| is_tegula(&bytes));
    let originals = Vec::from_iter(names.iter().filter(|name| !is_ours(name)));
    if originals.is_empty() {
        return Ok(());
    }
    let kept = unused_path(folder, "onnxruntime-original");
    fs::create_dir(&kept).with_context(|| format!("cannot create {}", kept.display()))?;
    for name in originals {
        let (from, to) = (folder.join(name), kept.join(name));
        fs::rename(&from, &to).with_context(|| format!("cannot move {}", from.display()))?;
        eprintln!("        Kept {}", to.display());
    }
    Ok(())
}

fn unused_path(folder: &Path, name: &str) -> PathBuf {
    let paths = (1..).map(|number| folder.join(if number == 1 { name.to_owned() } else { format!("{name}-{number}") }));
    paths.into_iter().find(|path| path.symlink_metadata().is_err()).expect("the numbers do not run out")
}

/// `ldconfig` and linkers know a library by its soname, and only one that has none by the name of its file.
fn remove_soname(library: &mut [u8]) -> Result<()> {
    let header = FileHeader64::<Endianness>::parse(&*library).context("the library is not for a 64-bit system")?;
    let endian = header.endian()?;
    let segments = header.program_headers(endian, &*library)?;
    let dynamic = segments.iter().find(|segment| segment.p_type(endian) == PT_DYNAMIC);
    let (start, size) = dynamic.context("the library has no dynamic section")?.file_range(endian);
    let entries = library.get_mut(start as usize..(start + size) as usize);
    let entries = entries.and_then(|bytes| object::pod::slice_from_all_bytes_mut::<Dyn64<Endianness>>(bytes).ok());
    let entries = entries.context("the library's dynamic section is damaged")?;
    if let Some(index) = entries.iter().position(|entry| entry.d_tag.get(endian) == u64::from(DT_SONAME)) {
        // The table ends in a null entry, and now in two.
        entries.copy_within(index + 1.., index);
    }
    Ok(())
}
