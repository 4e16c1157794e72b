//! Where `detect` writes the images with their boxes.

use std::collections::HashSet;
use std::path::{self, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use tegula::models::{Detection, ImageFormat, draw_detections};

use crate::files::{self, Draft, NewFolders, Staged};
use crate::images::Image;

const FOR_ONE: &str = "-o names one file, and there are several images: name a folder";

pub enum Drawings {
    /// It is written only once it is certain that no second image follows.
    File {
        path: PathBuf,
        format: ImageFormat,
        staged: Option<Staged>,
    },
    Folder {
        path: PathBuf,
        names: HashSet<String>,
        _made: NewFolders,
    },
}

impl Drawings {
    /// There are at least `count` images.
    pub fn new(path: PathBuf, count: usize) -> Result<Drawings> {
        let is_folder = path.is_dir() || path.to_string_lossy().ends_with(path::is_separator);
        let Some(extension) = path.extension().filter(|_| !is_folder) else {
            return Ok(Drawings::Folder { _made: NewFolders::up_to(&path)?, names: HashSet::new(), path });
        };
        let format = match extension.to_ascii_lowercase().to_str() {
            Some("png") => ImageFormat::Png,
            Some("jpg" | "jpeg") => ImageFormat::Jpeg,
            _ => bail!("{}: -o takes a .png file, a .jpg file or a folder", path.display()),
        };
        ensure!(count == 1, FOR_ONE);
        Ok(Drawings::File { path, format, staged: None })
    }

    pub fn draw(&mut self, image: &Image, objects: &[Detection]) -> Result<()> {
        let stage = |path: &Path, format| {
            image.keep_from(path)?;
            let mut draft = Draft::new(path)?;
            draft.write(&draw_detections(&image.contents, objects, format).map_err(|error| image.blame(error))?)?;
            draft.stage()
        };
        match self {
            Drawings::File { staged: Some(_), .. } => bail!(FOR_ONE),
            Drawings::File { path, format, staged } => *staged = Some(stage(path, *format)?),
            Drawings::Folder { path, names, .. } => {
                let is_jpeg = image.contents.starts_with(b"\xff\xd8");
                let (format, extension) = if is_jpeg { (ImageFormat::Jpeg, "jpg") } else { (ImageFormat::Png, "png") };
                let stem = Path::new(&image.name).file_stem().unwrap_or_default().to_string_lossy();
                let mut name = format!("{stem}-boxes.{extension}");
                // Images from different folders may share a name, and some file systems ignore case.
                if !names.insert(name.to_lowercase()) {
                    name = format!("{stem}-boxes-{}.{extension}", names.len() + 1);
                    names.insert(name.to_lowercase());
                }
                files::commit(vec![stage(&path.join(name), format)?])?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        match self {
            Drawings::File { staged, .. } => files::commit(staged.into_iter().collect()),
            Drawings::Folder { .. } => Ok(()),
        }
    }
}
