//! Resizes and crops in one go. It gives the very levels that Pillow does, since models were trained on those, and
//! computes only the pixels that the crop keeps.

use std::f64::consts::PI;
use std::ops::Range;

use tegula_core::Result;

use super::Picture;

/// The fraction of a weight, which leaves 8 bits for a level and 2 for a filter's overshoot.
const WEIGHT_BITS: u32 = 22;
/// A sum starts here, so that it is rounded to the nearest level.
const HALF: i32 = 1 << (WEIGHT_BITS - 1);

#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    Nearest,
    Lanczos,
    Bilinear,
    Bicubic,
    Box,
    Hamming,
}

impl Filter {
    /// In the order of Pillow's numbers for them.
    pub const ALL: [Filter; 6] =
        [Self::Nearest, Self::Lanczos, Self::Bilinear, Self::Bicubic, Self::Box, Self::Hamming];

    fn radius(self) -> f64 {
        match self {
            Self::Nearest | Self::Box => 0.5,
            Self::Bilinear | Self::Hamming => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, offset: f64) -> f64 {
        let (x, sinc) = (offset.abs(), |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) });
        match self {
            Self::Nearest | Self::Box => f64::from(-0.5 < offset && offset <= 0.5),
            _ if x >= self.radius() => 0.0,
            Self::Bilinear => 1.0 - x,
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            Self::Hamming => sinc(x) * (f64::from(0.54_f32) + f64::from(0.46_f32) * (x * PI).cos()),
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// What becomes of a picture's height, or of its width.
pub struct Axis {
    /// The length that it is resized to.
    pub resized: usize,
    /// Which of those pixels the result has, in rising order. `None` is a black one.
    pub kept: Vec<Option<usize>>,
}

/// One pixel of the result, as a weighted sum of neighbours in the source.
#[derive(Default)]
struct Taps {
    first: usize,
    weights: Vec<i32>,
}

pub fn resample(picture: Picture, axes: [Axis; 2], filter: Filter) -> Result<Picture> {
    let size = picture.size();
    let [mut rows, mut columns] = [0, 1].map(|axis| taps(size[axis], &axes[axis], filter));
    // Levels are rounded between the two passes, so their order shows. This is how Pillow chooses it.
    let [rows_lost, columns_lost] = [0, 1].map(|axis| size[axis] as i64 - axes[axis].resized as i64);
    if rows_lost > 0 && rows_lost > 2 * columns_lost {
        Ok(along_both(picture.transposed(), &mut columns, &rows)?.transposed())
    } else {
        along_both(picture, &mut rows, &columns)
    }
}

fn along_both(picture: Picture, rows: &mut [Taps], columns: &[Taps]) -> Result<Picture> {
    let needed = span(rows);
    rows.iter_mut().for_each(|taps| taps.first = taps.first.saturating_sub(needed.start));
    across_rows(along_rows(picture, needed, columns)?, rows)
}

fn along_rows(picture: Picture, rows: Range<usize>, columns: &[Taps]) -> Result<Picture> {
    tegula_runtime::make_room(picture.memory() + rows.len() * columns.len() * 3)?;
    let mut result = Picture::black([rows.len(), columns.len()], 3)?;
    let (needed, mut source) = (span(columns), vec![]);
    for (row, target) in rows.zip(result.bytes_mut().chunks_exact_mut((3 * columns.len()).max(1))) {
        source.clear();
        source.extend(picture.row(row, needed.clone()));
        for (taps, target) in columns.iter().zip(target.as_chunks_mut().0) {
            let mut sums = [HALF; 3];
            for (weight, pixel) in taps.weights.iter().zip(&source[taps.first.saturating_sub(needed.start)..]) {
                sums = std::array::from_fn(|channel| sums[channel] + weight * i32::from(pixel[channel]));
            }
            *target = sums.map(level);
        }
    }
    Ok(result)
}

/// Blends whole rows of what [`along_rows`] made, which is vector code.
fn across_rows(mut picture: Picture, rows: &[Taps]) -> Result<Picture> {
    let width = picture.size()[1];
    tegula_runtime::make_room(picture.memory() + rows.len() * width * 3)?;
    let (mut result, mut sums) = (Picture::black([rows.len(), width], 3)?, vec![0; 3 * width]);
    for (taps, target) in rows.iter().zip(result.bytes_mut().chunks_exact_mut((3 * width).max(1))) {
        sums.fill(HALF);
        for (weight, source) in taps.weights.iter().zip(picture.bytes_mut().chunks_exact(3 * width).skip(taps.first)) {
            sums.iter_mut().zip(source).for_each(|(sum, &level)| *sum += weight * i32::from(level));
        }
        target.iter_mut().zip(&sums).for_each(|(target, &sum)| *target = level(sum));
    }
    Ok(result)
}

fn level(sum: i32) -> u8 {
    (sum >> WEIGHT_BITS).clamp(0, 255) as u8
}

/// The pixels of the source that any of these read.
fn span(all: &[Taps]) -> Range<usize> {
    let spans = all.iter().map(|taps| taps.first..taps.first + taps.weights.len()).filter(|span| !span.is_empty());
    spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

fn taps(len: usize, axis: &Axis, filter: Filter) -> Vec<Taps> {
    let scale = len as f64 / axis.resized as f64;
    let blended = |position: usize| {
        // A filter widens as the picture shrinks, so that every pixel counts.
        let (center, width) = ((position as f64 + 0.5) * scale, scale.max(1.0));
        let [first, end] = [-1.0, 1.0].map(|side| ((center + side * filter.radius() * width + 0.5) as usize).min(len));
        let weights = (first..end).map(|pixel| filter.weight((pixel as f64 - center + 0.5) * width.recip()));
        let total: f64 = weights.clone().sum();
        Taps { first, weights: weights.map(|it| (it / total * f64::from(1 << WEIGHT_BITS)).round() as i32).collect() }
    };
    // Pillow adds the steps up, and their rounding decides for a centre that falls between two pixels.
    let mut centers = std::iter::successors(Some(scale * 0.5), |center| Some(center + scale)).enumerate();
    let mut nearest = |position: usize| {
        let (_, center) = centers.find(|&(index, _)| index == position)?;
        Some(Taps { first: (center as usize).min(len - 1), weights: vec![1 << WEIGHT_BITS] })
    };
    let mut of = |position| if filter == Filter::Nearest { nearest(position) } else { Some(blended(position)) };
    axis.kept.iter().map(|position| position.and_then(&mut of).unwrap_or_default()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resized(size: [usize; 2], filter: Filter) -> Vec<u8> {
        let mut grey = Picture::black([9, 7], 1).unwrap();
        (0..).zip(grey.bytes_mut()).for_each(|(index, level): (u32, _)| *level = (index * index * 37) as u8);
        let axes = size.map(|len| Axis { resized: len, kept: (0..len).map(Some).collect() });
        let result = resample(grey, axes, filter).unwrap();
        (0..size[0]).flat_map(|row| result.row(row, 0..size[1])).map(|[red, ..]| red).collect()
    }

    /// The levels are Pillow 13's. It resizes the width first for the one size, and the height first for the other.
    #[test]
    fn each_filter_gives_pillows_levels() {
        let wanted = [
            ([133, 197, 45, 61, 173, 69], [80, 141, 141, 20, 229, 0, 101, 101, 20]),
            ([99, 126, 122, 113, 163, 113], [81, 102, 124, 135, 147, 144, 133, 115, 103]),
            ([100, 126, 124, 114, 155, 115], [84, 105, 121, 133, 149, 140, 129, 116, 103]),
            ([99, 124, 124, 112, 162, 114], [82, 103, 123, 135, 148, 144, 131, 115, 103]),
            ([100, 110, 118, 88, 173, 113], [78, 110, 110, 132, 141, 140, 127, 127, 103]),
            ([102, 124, 128, 105, 169, 109], [88, 112, 121, 130, 152, 142, 127, 116, 105]),
        ];
        for (filter, (smaller, wider)) in Filter::ALL.into_iter().zip(wanted) {
            assert_eq!(resized([2, 3], filter), smaller);
            assert_eq!(resized([1, 9], filter), wider);
        }
    }
}
