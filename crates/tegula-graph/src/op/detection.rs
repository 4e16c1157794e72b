//! The attributes and the shape rules of the ops that object detectors use. All floats are `f32`.

use tegula_core::{DType, Dim, Result, TensorType, bail, ensure};

use super::Exact;
use super::infer::{agree, of_dtype};

/// Non-maximum suppression, for each class of each image.
///
/// It takes boxes `[batch, count, 4]`, scores `[batch, classes, count]`, and 0-D thresholds for the intersection over
/// union and for the score, of which NaN lets all pass. It gives `i64[batch, classes, limit]`: the boxes that are kept,
/// best first, and then [`Nms::NONE`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Nms {
    pub limit: Dim,
    /// Whether a box is a centre and a size, and not two opposite corners.
    pub centered: bool,
}

impl Nms {
    pub const NONE: i64 = -1;

    pub fn check_threshold(iou: f32) -> Result<()> {
        ensure!((0.0..=1.0).contains(&iou), InvalidArgument, "the iou_threshold {iou} is not from 0 to 1");
        Ok(())
    }

    pub(super) fn result_type(&self, boxes: &TensorType, scores: &TensorType) -> Result<TensorType> {
        let [batch, classes, count] = &of_dtype(scores, DType::F32, "the scores")?.shape[..] else {
            bail!(ShapeMismatch, "the scores must be [batch, classes, boxes]");
        };
        let needed = [batch.clone(), count.clone(), 4.into()];
        agree(&of_dtype(boxes, DType::F32, "the boxes")?.shape, &needed, "the boxes given and those scored")?;
        Ok(TensorType::new(DType::I64, [batch, classes, &self.limit]))
    }
}

/// Pools each region of interest to a grid of bins.
///
/// It takes images `[batch, channels, height, width]`, and regions `[count, 5]`, each the number of an image and then
/// its left, top, right and bottom. It gives `[count, channels, bins down, bins across]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RoiPooling {
    pub bins: [usize; 2],
    /// Takes the regions' coordinates to the image's.
    pub scale: Exact<f32>,
    /// `None` for RoI max pooling, in which a bin is the maximum of the pixels that it touches.
    pub sampling: Option<RoiSampling>,
}

/// How RoI align takes bilinear samples from a bin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RoiSampling {
    /// Whether the centre of the first pixel is at 0.5, and not at 0.
    pub aligned: bool,
    /// The samples along each axis, or 0 for about one to a pixel.
    pub ratio: usize,
    /// Whether a bin is the greatest weighted neighbour of any sample, as in ONNX, and not the mean of the samples.
    pub max: bool,
}

impl RoiSampling {
    /// Bounds the work for one bin. No detector takes more than a few samples along an axis by choice.
    const MAX_RATIO: usize = 64;
    /// The most pixels along one axis of a region whose size sets the number of samples.
    pub const MAX_ADAPTIVE_EXTENT: usize = 1 << 20;
}

impl RoiPooling {
    pub(super) fn result_type(&self, x: &TensorType, regions: &TensorType) -> Result<TensorType> {
        let (x, regions) = (of_dtype(x, DType::F32, "the images")?, of_dtype(regions, DType::F32, "the regions")?);
        let ([batch, channels, height, width], [count, columns]) = (&x.shape[..], &regions.shape[..]) else {
            bail!(ShapeMismatch, "it takes images [batch, channels, height, width] and regions [count, 5]");
        };
        ensure!(columns.may_equal(&5.into()), ShapeMismatch, "a region must have 5 numbers, not {columns}");
        let is_empty = [batch, height, width].contains(&&Dim::ZERO);
        ensure!(!is_empty || count.may_equal(&Dim::ZERO), ShapeMismatch, "the images are empty");
        let (ratio, most) = (self.sampling.map_or(0, |sampling| sampling.ratio), RoiSampling::MAX_RATIO);
        ensure!(ratio <= most, Unsupported, "the sampling_ratio {ratio} is over {most}");
        Ok(TensorType::new(DType::F32, [count.clone(), channels.clone(), self.bins[0].into(), self.bins[1].into()]))
    }
}
