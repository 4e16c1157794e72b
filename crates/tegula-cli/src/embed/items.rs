//! The inputs of a model that takes images, and perhaps texts among them.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use tegula::models::Input;

use crate::images::{self, Image, is_image, is_image_name};
use crate::lines::Lines;
use crate::reader::Reader;
use crate::texts::{Origin, PART_TEXTS};

/// The images in one part: a batch, so that few files are in memory at once.
const PART_IMAGES: usize = 8;
const PART_BYTES: usize = 1 << 26;

pub enum Item {
    Text(String),
    Image(Image),
}

impl Item {
    pub fn input(&self) -> Input<'_> {
        match self {
            Item::Text(text) => Input::Text(text),
            Item::Image(image) => Input::Image(&image.contents),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Item::Text(text) => text,
            Item::Image(image) => &image.name,
        }
    }
}

pub struct Items {
    origins: std::vec::IntoIter<Origin>,
    lines: Option<Lines>,
    /// If not, all are images.
    has_texts: bool,
}

impl Items {
    pub fn new(origins: Vec<Origin>, has_texts: bool) -> Items {
        Items { origins: origins.into_iter(), lines: None, has_texts }
    }

    /// Empty at the end.
    pub fn next_part(&mut self) -> Result<Vec<Item>> {
        let (mut part, mut images, mut bytes) = (vec![], 0, 0);
        while part.len() < PART_TEXTS
            && images < PART_IMAGES
            && bytes < PART_BYTES
            && let Some(item) = self.next()?
        {
            match &item {
                Item::Text(text) => bytes += text.len(),
                Item::Image(image) => (images, bytes) = (images + 1, bytes + image.contents.len()),
            }
            part.push(item);
        }
        Ok(part)
    }

    fn next(&mut self) -> Result<Option<Item>> {
        loop {
            if let Some(lines) = &mut self.lines
                && let Some(line) = lines.next_row().context("it is neither a JPEG, PNG or WebP image nor a list")?
            {
                return Ok(Some(match item(line.as_ref(), self.has_texts).with_context(|| lines.place())? {
                    Item::Image(image) => Item::Image(image.listed_in(lines)),
                    text => text,
                }));
            }
            self.lines = None;
            let mut file = match self.origins.next() {
                Some(Origin::Argument(argument)) => return item(&argument, self.has_texts).map(Some),
                Some(Origin::File(file)) => file,
                None => return Ok(None),
            };
            if is_image_name(&file.name) || is_image(&mut file) {
                return Image::read(file).map(Item::Image).map(Some);
            }
            self.lines = Some(Lines::new(file));
        }
    }
}

/// A name like an image's counts even if there is no such file, so that a mistyped path does not pass for a text.
fn item(input: &OsStr, may_be_text: bool) -> Result<Item> {
    if !may_be_text {
        images::open(input.as_ref()).map(Item::Image)
    } else if is_image_name(input) || is_image_file(input.as_ref()) {
        let remedy = |error| anyhow!("{error:#}; if it is a text, use --as texts");
        images::open(input.as_ref()).map(Item::Image).map_err(remedy)
    } else {
        Ok(Item::Text(input.to_str().with_context(|| format!("the text {input:?} is not UTF-8"))?.to_owned()))
    }
}

/// Only a regular file, since peeking into a pipe would consume its first bytes.
pub fn is_image_file(path: &Path) -> bool {
    path.is_file() && (is_image_name(path) || Reader::file(path).is_ok_and(|mut file| is_image(&mut file)))
}
