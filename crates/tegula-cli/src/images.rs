//! Where a task's images come from: its arguments, standard input, or a list of paths.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use tegula::models::MAX_IMAGE_BYTES;

use crate::lines::Lines;
use crate::reader::Reader;
use crate::texts::Origin;

/// Includes unsupported formats, so that such a file gets an error instead of being taken as a text.
const IMAGE_EXTENSIONS: [&str; 10] = ["jpg", "jpeg", "png", "webp", "avif", "bmp", "gif", "heic", "tif", "tiff"];

pub struct Image {
    /// The path as the user wrote it.
    pub name: String,
    pub contents: Vec<u8>,
    /// What messages call it, which includes the line of a list.
    place: String,
}

impl Image {
    pub fn read(mut file: Reader) -> Result<Image> {
        let fits = |len: u64| len <= MAX_IMAGE_BYTES as u64;
        let mut contents = vec![];
        if fits(file.size.unwrap_or(0)) {
            contents = file.read_at_most(MAX_IMAGE_BYTES + 1).with_context(|| file.failure())?;
        }
        let len = file.size.unwrap_or(0).max(contents.len() as u64);
        ensure!(fits(len), "{}: the image file is too large: the most is 1 GiB", file.name);
        Ok(Image { place: file.name.clone(), name: file.name, contents })
    }

    /// The error of a task that was given this image alone. It names the file if that was at fault.
    pub fn blame(&self, error: tegula::Error) -> anyhow::Error {
        blame([(0, self)], error)
    }

    /// Refuses an output file that is the image itself.
    pub fn keep_from(&self, output: &Path) -> Result<()> {
        let is_same = output.canonicalize().is_ok_and(|path| Path::new(&self.name).canonicalize().ok() == Some(path));
        ensure!(!is_same, "{}: the drawing would replace the image itself: give -o another name", self.name);
        Ok(())
    }

    /// The same image, named by the latest line of a list.
    pub fn listed_in(self, list: &Lines) -> Image {
        Image { place: format!("{}: {}", list.place(), self.name), ..self }
    }
}

/// The error of a task that was given these images, at these positions. It names the file that was at fault, if any.
pub fn blame<'a>(images: impl IntoIterator<Item = (usize, &'a Image)>, error: tegula::Error) -> anyhow::Error {
    let message = error.to_string();
    let named = |(index, image): (usize, &Image)| {
        message.strip_prefix(&format!("input {index}: ")).map(|cause| anyhow!("{}: {cause}", image.place))
    };
    images.into_iter().find_map(named).unwrap_or_else(|| error.into())
}

/// Reads one image at a time. An argument is an image's path, and an input file is an image or a list of paths.
pub struct Images {
    origins: std::vec::IntoIter<Origin>,
    list: Option<Lines>,
}

impl Images {
    pub fn new(origins: Vec<Origin>) -> Images {
        Images { origins: origins.into_iter(), list: None }
    }

    fn read_next(&mut self) -> Result<Option<Image>> {
        loop {
            if let Some(list) = &mut self.list
                && let Some(path) =
                    list.next_row().context("it is neither a JPEG, PNG or WebP image nor a list of paths")?
            {
                let image = open(path.as_ref()).with_context(|| list.place())?;
                return Ok(Some(image.listed_in(list)));
            }
            self.list = None;
            let mut file = match self.origins.next() {
                Some(Origin::Argument(path)) => return open(path.as_ref()).map(Some),
                Some(Origin::File(file)) => file,
                None => return Ok(None),
            };
            if is_image_name(&file.name) || is_image(&mut file) {
                return Image::read(file).map(Some);
            }
            self.list = Some(Lines::new(file));
        }
    }
}

impl Iterator for Images {
    type Item = Result<Image>;

    fn next(&mut self) -> Option<Result<Image>> {
        self.read_next().transpose()
    }
}

pub fn open(path: &Path) -> Result<Image> {
    Image::read(Reader::file(path).with_context(|| format!("cannot read the image {}", path.display()))?)
}

pub fn suggests_images(origin: &mut Origin) -> bool {
    match origin {
        Origin::Argument(input) if is_image_name(&*input) => true,
        // Only a regular file, since peeking into a pipe would consume its first bytes.
        Origin::Argument(input) => {
            Path::new(input).is_file() && Reader::file(input.as_ref()).is_ok_and(|mut file| is_image(&mut file))
        }
        Origin::File(file) => {
            let start = encoding_rs::UTF_8.decode(file.peek().unwrap_or_default()).0;
            let first_line = start.lines().next().unwrap_or_default();
            (is_image_name(first_line) && Path::new(first_line).is_file()) || is_image(file)
        }
    }
}

pub fn is_image_name(input: impl AsRef<Path>) -> bool {
    let extension = input.as_ref().extension().unwrap_or_default();
    IMAGE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// Checks the magic bytes. A read error is ignored here, since it recurs when the file is read.
pub fn is_image(file: &mut Reader) -> bool {
    let start = file.peek().unwrap_or_default();
    start.starts_with(b"\xff\xd8\xff") || start.starts_with(b"\x89PNG") || start.get(8..15) == Some(b"WEBPVP8")
}
