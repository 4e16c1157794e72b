//! Finds objects in images.

mod drawing;
mod fixed_vocabulary;
mod open_vocabulary;
mod options;

use serde::Serialize;
use tegula_core::{Result, ensure};

pub use self::drawing::draw_detections;
use self::fixed_vocabulary::FixedVocabulary;
use self::open_vocabulary::OpenVocabulary;
pub use self::options::DetectOptions;
use crate::files::Folder;
use crate::image::{self, Picture};
use crate::{LoadOptions, Source, Task};

/// Finds the objects in an image, with a box and a label for each.
pub struct Detector {
    finder: Box<dyn Finder>,
}

/// An object in an image.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Detection {
    /// What it is.
    pub label: String,
    /// How sure the model is, from 0 to 1.
    pub score: f32,
    /// Where it is.
    #[serde(rename = "box")]
    pub bounds: BoundingBox,
}

impl Detection {
    /// An object of your own, to [draw](draw_detections).
    pub fn new(label: impl Into<String>, score: f32, bounds: BoundingBox) -> Detection {
        Detection { label: label.into(), score, bounds }
    }
}

/// A rectangle in the pixels of the upright image, from its top left corner. It may reach a little past the edges.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct BoundingBox {
    /// The left edge.
    pub xmin: f32,
    /// The top edge.
    pub ymin: f32,
    /// The right edge.
    pub xmax: f32,
    /// The bottom edge.
    pub ymax: f32,
}

impl BoundingBox {
    /// From a network's centre, width and height, which are fractions of an area of this height and width.
    fn from_center([x, y, width, height]: [f32; 4], area: [usize; 2]) -> BoundingBox {
        let [rows, columns] = area.map(|side| side as f32);
        BoundingBox {
            xmin: (x - 0.5 * width) * columns,
            ymin: (y - 0.5 * height) * rows,
            xmax: (x + 0.5 * width) * columns,
            ymax: (y + 0.5 * height) * rows,
        }
    }
}

/// A kind of detector.
trait Finder: Send + Sync {
    /// Whether it looks for labels that are given as text, and has none of its own.
    fn needs_labels(&self) -> bool;
    /// Does the work that the images of one call share.
    fn search<'a>(&'a self, options: &'a DetectOptions) -> Result<Search<'a>>;
}

/// Gives the objects in a picture that score over the threshold, in any order.
type Search<'a> = Box<dyn Fn(Picture) -> Result<Vec<Detection>> + 'a>;

impl Detector {
    /// Loads a model that was trained to detect objects.
    pub fn load(source: impl Into<Source>, options: &LoadOptions) -> Result<Detector> {
        Task::Detect.load(source, |folder| Detector::read(folder, options))
    }

    fn read(folder: Folder, options: &LoadOptions) -> Result<Detector> {
        let config = folder.model_config()?;
        let finder: Box<dyn Finder> = match config.text("model_type", "")? {
            "owlv2" | "owlvit" => Box::new(OpenVocabulary::load(&folder, &config, options)?),
            _ => Box::new(FixedVocabulary::load(&folder, &config, options)?),
        };
        Ok(Detector { finder })
    }

    /// Whether the model has no labels of its own, and looks for those of [`DetectOptions::labels`].
    pub fn needs_labels(&self) -> bool {
        self.finder.needs_labels()
    }

    /// The objects in each image, the best first. An image is the contents of a JPEG, PNG or WebP file.
    pub fn detect(&self, images: &[&[u8]], options: &DetectOptions) -> Result<Vec<Vec<Detection>>> {
        let DetectOptions { threshold, labels } = options;
        ensure!((0.0..=1.0).contains(threshold), InvalidArgument, "the threshold is {threshold}, not from 0 to 1");
        ensure!(
            !labels.is_empty() || !self.needs_labels(),
            InvalidArgument,
            "the model has no labels of its own: give it the labels to look for"
        );
        let search = self.finder.search(options)?;
        let objects = |(index, file): (usize, &&[u8])| {
            let mut found = image::decode(file).and_then(&search).map_err(|error| image::blame(index, error))?;
            found.sort_by(|a, b| b.score.total_cmp(&a.score));
            Ok(found)
        };
        images.iter().enumerate().map(objects).collect()
    }
}
