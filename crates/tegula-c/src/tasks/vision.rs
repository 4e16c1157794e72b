//! Detecting objects, and estimating depth.

use std::ffi::c_void;

use tegula::models::{
    BoundingBox, DepthEstimator, DepthMap, DetectOptions, Detection, Detector, ImageFormat, draw_detections,
};
use tegula::{Result, Tensor};

use super::inputs::{self, choose, each, number, one, text, tuple};
use super::load::{TegulaTaskLoadOptions, load};
use super::options::{TegulaOptions, unknown};
use crate::argument::{Argument, TegulaArgument};
use crate::boundary::{CText, attempt, free, give, required};
use crate::error::TegulaError;
use crate::string::TegulaString;
use crate::tensor::TegulaTensor;

/// Finds the objects in an image.
pub struct TegulaDetector(Detector);

/// An object. Its box is in the pixels of the upright image, from the top left, and may reach a little past the edges.
#[repr(C)]
pub struct TegulaDetection<'a> {
    /// The image's position, from 0.
    pub input: usize,
    pub label: &'a TegulaString,
    /// How sure the model is, from 0 to 1.
    pub score: f32,
    pub xmin: f32,
    pub ymin: f32,
    pub xmax: f32,
    pub ymax: f32,
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_detector_load(
    model: CText,
    options: TegulaTaskLoadOptions,
    out: Option<&mut *mut TegulaDetector>,
) -> Option<Box<TegulaError>> {
    give(out, || load(model, options, Detector::load).map(TegulaDetector))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_detector_free(detector: Option<Box<TegulaDetector>>) {
    free(detector);
}

/// Whether the model has no labels of its own, and looks for those of the option `labels`. False for null.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_detector_needs_labels(detector: Option<&TegulaDetector>) -> bool {
    detector.is_some_and(|it| it.0.needs_labels())
}

/// Visits the objects of each image in turn, the best first. An image is the bytes of a JPEG, PNG or WebP file.
///
/// The options are `threshold` and `labels`.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_detector_detect(
    detector: Option<&TegulaDetector>,
    images: TegulaArgument,
    options: TegulaOptions,
    visit: Option<extern "C" fn(context: *mut c_void, detection: &TegulaDetection)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let (detector, visit) = (&required(detector, "detector")?.0, required(visit, "visit")?);
        let options = options.fold(DetectOptions::default(), |options, name, value| match name {
            "threshold" => Ok(options.threshold(number(value)?)),
            "labels" => Ok(options.labels(value.list(text)?)),
            _ => Err(unknown()),
        })?;
        let found = detector.detect(&each(&images, "images", inputs::image)?, &options)?;
        for (input, objects) in found.into_iter().enumerate() {
            for Detection { label, score, bounds: BoundingBox { xmin, ymin, xmax, ymax }, .. } in objects {
                visit(context, &TegulaDetection { input, label: &label.into(), score, xmin, ymin, xmax, ymax });
            }
        }
        Ok(())
    })
}

/// The image with a box and a caption for each object, as the `uint8` contents of a `png` or `jpeg` file.
///
/// An object is a list of its label, score, xmin, ymin, xmax and ymax.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_draw_detections(
    image: TegulaArgument,
    objects: TegulaArgument,
    format: CText,
    out: Option<&mut *mut TegulaTensor>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let format = choose(format.read("format")?, &[("png", ImageFormat::Png), ("jpeg", ImageFormat::Jpeg)])?;
        let (image, objects) = (one(&image, "image", inputs::image)?, each(&objects, "objects", detection)?);
        contents(&draw_detections(image, &objects, format)?)
    })
}

fn detection(argument: Argument) -> Result<Detection> {
    let [label, score, xmin, ymin, xmax, ymax] = tuple(argument)?;
    let bounds = BoundingBox { xmin: number(xmin)?, ymin: number(ymin)?, xmax: number(xmax)?, ymax: number(ymax)? };
    Ok(Detection::new(text(label)?, number(score)?, bounds))
}

fn contents(file: &[u8]) -> Result<TegulaTensor> {
    Tensor::from_slice(file, [file.len()]).map(TegulaTensor)
}

/// Estimates the depth of each pixel from one image.
pub struct TegulaDepthEstimator(DepthEstimator);

/// The depths of an image.
pub struct TegulaDepthMap(DepthMap);

/// What a `TegulaDepthMap` holds.
#[repr(C)]
pub struct TegulaDepthMapInfo<'a> {
    /// `float32[height, width]`, as large as the upright image.
    pub values: &'a TegulaTensor,
    pub min: f32,
    pub max: f32,
    /// Whether the values are distances in metres. If not, a greater value is nearer.
    pub is_metric: bool,
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_depth_estimator_load(
    model: CText,
    options: TegulaTaskLoadOptions,
    out: Option<&mut *mut TegulaDepthEstimator>,
) -> Option<Box<TegulaError>> {
    give(out, || load(model, options, DepthEstimator::load).map(TegulaDepthEstimator))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_depth_estimator_free(estimator: Option<Box<TegulaDepthEstimator>>) {
    free(estimator);
}

/// Whether the model gives distances in metres. False for null.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_depth_estimator_is_metric(estimator: Option<&TegulaDepthEstimator>) -> bool {
    estimator.is_some_and(|it| it.0.is_metric())
}

/// The image is the bytes of a JPEG, PNG or WebP file. It has no options yet.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_depth_estimator_estimate(
    estimator: Option<&TegulaDepthEstimator>,
    image: TegulaArgument,
    options: TegulaOptions,
    out: Option<&mut *mut TegulaDepthMap>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        options.refuse()?;
        required(estimator, "estimator")?.0.estimate(one(&image, "image", inputs::image)?).map(TegulaDepthMap)
    })
}

/// Visits what the map holds.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_depth_map_info(
    map: Option<&TegulaDepthMap>,
    visit: Option<extern "C" fn(context: *mut c_void, info: &TegulaDepthMapInfo)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let DepthMap { values, min, max, is_metric, .. } = required(map, "map")?.0.clone();
        required(visit, "visit")?(context, &TegulaDepthMapInfo { values: &TegulaTensor(values), min, max, is_metric });
        Ok(())
    })
}

/// The `uint8` contents of a PNG file, which is yellow for the nearest pixel and black for the farthest.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_depth_map_to_png(
    map: Option<&TegulaDepthMap>,
    out: Option<&mut *mut TegulaTensor>,
) -> Option<Box<TegulaError>> {
    give(out, || contents(&required(map, "map")?.0.to_png()?))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_depth_map_free(map: Option<Box<TegulaDepthMap>>) {
    free(map);
}
