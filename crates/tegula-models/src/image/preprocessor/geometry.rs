//! How a picture is resized and cropped. Every size is a height and then a width.

use serde::Deserialize;
use tegula_core::{Result, ensure};

use super::dpt::DptSize;
use super::settings::{Class, Settings};
use crate::image::Axis;

/// From this size on, ConvNeXt's preprocessing, which ResNet uses, squeezes the picture and does not crop it.
const CONVNEXT_UNCROPPED: usize = 384;
pub const MAX_SIDE: usize = 4096;

pub struct Geometry {
    /// `None` leaves the picture as it is.
    resize: Option<Size>,
    /// One after another, each about the centre. One that is larger than the picture adds a black border.
    crops: Vec<[usize; 2]>,
    /// Whether an odd margin is halved as torchvision does it, and not rounded down.
    rounds_to_even: bool,
}

#[derive(Clone, Copy)]
enum Size {
    Exact([usize; 2]),
    /// In proportion, with a shortest edge of this length, unless the longest would then pass its own bound.
    Edges(usize, Option<usize>),
    /// In proportion, and as large as fits.
    Within([usize; 2]),
    Dpt(DptSize),
}

impl Size {
    fn read(settings: &Settings, key: &str, numbers_are_squares: bool) -> Result<Size> {
        #[derive(Deserialize)]
        #[serde(untagged, deny_unknown_fields)]
        enum Spelling {
            Number(usize),
            List([usize; 2]),
            Exact { height: usize, width: usize },
            Edges { shortest_edge: usize, longest_edge: Option<usize> },
            Within { max_height: usize, max_width: usize },
        }
        let size = match settings.need(key)? {
            Spelling::Number(side) if numbers_are_squares => Size::Exact([side; 2]),
            Spelling::Number(side) => Size::Edges(side, None),
            Spelling::List([height, width]) | Spelling::Exact { height, width } => Size::Exact([height, width]),
            Spelling::Edges { shortest_edge, longest_edge } => Size::Edges(shortest_edge, longest_edge),
            Spelling::Within { max_height, max_width } => Size::Within([max_height, max_width]),
        };
        let sides = match size {
            Size::Exact(sides) | Size::Within(sides) => sides,
            Size::Edges(shortest, longest) => [shortest, longest.map_or(1, |longest| longest.min(MAX_SIDE))],
            Size::Dpt(_) => return Ok(size),
        };
        if sides.iter().all(|side| (1..=MAX_SIDE).contains(side)) { Ok(size) } else { Err(settings.unsupported(key)) }
    }
}

pub fn exact_size(settings: &Settings, key: &str) -> Result<[usize; 2]> {
    match Size::read(settings, key, true)? {
        Size::Exact(size) => Ok(size),
        _ => Err(settings.unsupported(key)),
    }
}

impl Geometry {
    pub fn new(settings: &Settings) -> Result<Geometry> {
        let mut geometry = Geometry { resize: None, crops: vec![], rounds_to_even: settings.class == Class::Timm };
        if settings.is_on("do_resize")? {
            geometry.resize_as(settings)?;
        }
        if settings.is_on("do_center_crop")? {
            geometry.crops.push(exact_size(settings, "crop_size")?);
        }
        Ok(geometry)
    }

    /// Some classes resize to more than `size`, to leave a margin for a crop.
    fn resize_as(&mut self, settings: &Settings) -> Result<()> {
        let with_margin = |side: usize| match (side as f64 / settings.need::<f64>("crop_pct")?) as usize {
            side @ 1..=MAX_SIDE => Ok(side),
            _ => Err(settings.unsupported("crop_pct")),
        };
        let size = Size::read(settings, "size", settings.is_on("default_to_square")?)?;
        self.resize = Some(match (settings.class, size) {
            (Class::Dpt, _) => Size::Dpt(DptSize::read(settings)?),
            (Class::Detr, Size::Edges(side, None)) if settings.get::<usize>("size").is_ok() => {
                Size::Edges(side, Some(settings.need("max_size")?))
            }
            (Class::ConvNext, Size::Edges(side @ CONVNEXT_UNCROPPED.., _)) => Size::Exact([side; 2]),
            (Class::ConvNext, Size::Edges(side, _)) => {
                self.crops.push([side; 2]);
                Size::Edges(with_margin(side)?, None)
            }
            (Class::Levit, Size::Edges(side, _)) => Size::Edges((256.0 / 224.0 * side as f64) as usize, None),
            (Class::PoolFormer, _) if settings.get::<f64>("crop_pct")?.is_none() => size,
            (Class::PoolFormer, Size::Edges(side, _)) => Size::Edges(with_margin(side)?, None),
            (Class::PoolFormer, Size::Exact([height, width])) if height == width => {
                Size::Edges(with_margin(height)?, None)
            }
            (Class::PoolFormer, Size::Exact([height, width])) => {
                Size::Exact([with_margin(height)?, with_margin(width)?])
            }
            (Class::ConvNext | Class::PoolFormer, _)
            | (Class::Levit, Size::Within(_))
            | (Class::Detr | Class::RtDetr, Size::Edges(_, None)) => {
                return Err(settings.unsupported("size"));
            }
            _ => size,
        });
        Ok(())
    }

    /// The size of the result, if it is the same for every picture.
    pub fn fixed_size(&self) -> Option<[usize; 2]> {
        match (self.crops.last(), self.resize) {
            (Some(&size), _) | (None, Some(Size::Exact(size))) => Some(size),
            _ => None,
        }
    }

    /// What becomes of a picture of this size.
    pub fn axes(&self, size: [usize; 2]) -> Result<[Axis; 2]> {
        let resized = self.resize.map_or(size, |rule| resized(size, rule));
        ensure!(
            !resized.contains(&0),
            InvalidData,
            "the image is so thin that resizing leaves nothing of its {} by {} pixels",
            size[1],
            size[0]
        );
        let stages = [&[resized][..], &self.crops].concat();
        let [height, width] = stages[stages.len() - 1];
        ensure!(
            height.max(width) <= MAX_SIDE,
            Unsupported,
            "the image comes to {width} by {height} pixels, and the most that a model is given are {MAX_SIDE} a side"
        );
        Ok([(0, height), (1, width)].map(|(axis, len)| {
            let before_crop = |position: usize, crop: &[[usize; 2]]| {
                let (before, after) = (crop[0][axis], crop[1][axis]);
                let margin = match before as isize - after as isize {
                    excess if !self.rounds_to_even => excess.div_euclid(2),
                    excess @ ..0 => excess / 2,
                    excess => (excess as f64 / 2.0).round_ties_even() as isize,
                };
                position.checked_add_signed(margin).filter(|&position| position < before)
            };
            let kept = (0..len).map(|position| stages.windows(2).try_rfold(position, before_crop));
            Axis { resized: resized[axis], kept: kept.collect() }
        }))
    }
}

/// The arithmetic is that of `transformers`, step for step, since it decides sizes that fall on a whole number.
fn resized(size: [usize; 2], rule: Size) -> [usize; 2] {
    let [height, width] = size.map(|side| side as f64);
    let (short, long) = (height.min(width), height.max(width));
    let sides = match rule {
        Size::Exact(size) => return size,
        Size::Dpt(rule) => return rule.of(size),
        Size::Within([max_height, max_width]) => {
            let scale = (max_height as f64 / height).min(max_width as f64 / width);
            [height * scale, width * scale]
        }
        Size::Edges(shortest_edge, longest_edge) => {
            let most = longest_edge.map(|most| most as f64).filter(|&most| long / short * shortest_edge as f64 > most);
            let edge = most.map_or(shortest_edge as f64, |most| most * short / long);
            match (edge.round_ties_even(), edge * long / short) {
                (new_short, _) if new_short == short => [height, width],
                (new_short, new_long) if width < height => [new_long, new_short],
                (new_short, new_long) => [new_short, new_long],
            }
        }
    };
    sides.map(|side| side as usize)
}
