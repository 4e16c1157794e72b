//! `tegula detect`.

mod drawings;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::ProgressBar;
use tegula::models::{BoundingBox, DetectOptions, Detection, Detector};

use self::drawings::Drawings;
use crate::hub::progress_bar;
use crate::images::Images;
use crate::print::{self, Align};
use crate::task::Task;
use crate::{files, texts};

const DEFAULT_MODEL: &str = "facebook/detr-resnet-50";

#[derive(Args)]
#[command(after_help = format!("The default model is {DEFAULT_MODEL}."))]
pub struct Detect {
    /// Image files (JPEG, PNG, WebP) [default: -, standard input]
    #[arg(value_name = "IMAGE")]
    images: Vec<OsString>,

    /// Take each line of this file as the path of an image; - is standard input
    #[arg(short, long, value_name = "FILE", conflicts_with = "images")]
    input: Option<PathBuf>,

    /// Keep the objects that score over this, from 0 to 1
    #[arg(long, value_name = "SCORE", default_value_t = 0.5, value_parser = fraction)]
    threshold: f32,

    /// What to look for, with commas between: any words for an open-vocabulary model, and its own labels for another
    #[arg(long, value_name = "LABELS", value_delimiter = ',', value_parser = label)]
    labels: Vec<String>,

    /// Draw the boxes: into this .png or .jpg file, or for several images into this folder
    #[arg(short, long, value_name = "PATH", value_parser = files::output_path())]
    output: Option<PathBuf>,

    #[command(flatten)]
    task: Task,
}

fn fraction(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|score| (0.0..=1.0).contains(score)).ok_or("it must be a number from 0 to 1")
}

fn label(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|label| !label.is_empty()).ok_or("a label is empty")
}

impl Detect {
    pub fn execute(self, json: bool) -> Result<()> {
        let origins = texts::origins(&self.images, self.input.as_deref())?;
        let mut drawings = self.output.map(|path| Drawings::new(path, origins.len())).transpose()?;
        let detector = self.task.load(DEFAULT_MODEL, Detector::load)?;
        ensure!(
            !self.labels.is_empty() || !detector.needs_labels(),
            "the model has no labels of its own: say what to look for, with --labels"
        );
        let options = DetectOptions::default().threshold(self.threshold).labels(self.labels);
        let progress = match self.images.len() {
            0 => progress_bar(None, "{pos} images in {elapsed}"),
            1 => ProgressBar::hidden(),
            count => progress_bar(Some(count as u64), "{pos} of {len} images {wide_bar} {eta} left"),
        };
        let mut results = vec![];
        for image in progress.wrap_iter(Images::new(origins)) {
            let image = image?;
            let objects = detector.detect(&[&image.contents], &options).map_err(|it| image.blame(it))?.remove(0);
            drawings.as_mut().map(|drawings| drawings.draw(&image, &objects)).transpose()?;
            if json {
                results.push(objects);
            } else {
                progress.suspend(|| print_objects(image.name, objects))?;
            }
        }
        drawings.map(Drawings::finish).transpose()?;
        if json {
            print::line(serde_json::to_string(&results)?)?;
        }
        Ok(())
    }
}

fn print_objects(name: String, objects: Vec<Detection>) -> io::Result<()> {
    if objects.is_empty() {
        return print::table([Align::Left; 2], [[name, "no objects".into()]]);
    }
    let names = [name].into_iter().chain(std::iter::repeat(String::new()));
    let rows = names.zip(objects).map(|(name, object)| {
        let BoundingBox { xmin, ymin, xmax, ymax } = object.bounds;
        let [left, top, right, bottom] = [xmin, ymin, xmax, ymax].map(|edge| edge.round() as i64);
        [name, format!("{:.4}", object.score), object.label, format!("({left}, {top}) to ({right}, {bottom})")]
    });
    print::table([Align::Left, Align::Right, Align::Left, Align::Left], rows)
}
