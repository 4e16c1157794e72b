//! Each test prepares a picture by hand, and gives it to a model that has nothing left to do.

use image::codecs::webp::WebPEncoder;
use image::metadata::Orientation;
use image::{DynamicImage, ExtendedColorType, ImageEncoder, Rgb, RgbImage, imageops};
use serde_json::{Value, json};
use tegula_models::{Classifier, Input, LoadOptions};

use crate::classify::{png, scores};
use crate::tiny::{Tiny, noise};

fn picture(width: u32, height: u32) -> RgbImage {
    RgbImage::from_vec(width, height, noise("picture").take((3 * width * height) as usize).map(|it| it * 4).collect())
        .unwrap()
}

fn resnet(file: &str, settings: Value) -> tegula_core::Result<Classifier> {
    let tiny = Tiny::new("resnet");
    tiny.write(file, settings.to_string());
    Classifier::load(tiny.path(), &LoadOptions::default())
}

fn with_settings(settings: Value, picture: RgbImage) -> Vec<f32> {
    scores(&resnet("preprocessor_config.json", settings).unwrap(), Input::Image(&png(picture)))
}

fn as_it_is(picture: RgbImage) -> Vec<f32> {
    let size = [picture.height(), picture.width()];
    with_settings(json!({"image_processor_type": "ViTImageProcessor", "size": size}), picture)
}

fn placed(picture: &RgbImage, [left, top]: [i64; 2], [width, height]: [u32; 2], ground: u8) -> RgbImage {
    let mut canvas = RgbImage::from_pixel(width, height, Rgb([ground; 3]));
    imageops::replace(&mut canvas, picture, left, top);
    canvas
}

#[test]
fn crops_follow_one_another_and_a_large_one_adds_black() {
    let convnext =
        json!({"size": 32, "crop_pct": 0.8, "do_center_crop": true, "crop_size": {"height": 37, "width": 21}});
    let middle = placed(&picture(61, 40), [-14, -4], [32, 32], 0);
    assert_eq!(with_settings(convnext, picture(61, 40)), as_it_is(placed(&middle, [-5, 3], [21, 37], 0)));

    let unresized = json!({"feature_extractor_type": "DeiTFeatureExtractor", "do_resize": false, "crop_size": 32});
    assert_eq!(with_settings(unresized, picture(9, 50)), as_it_is(placed(&picture(9, 50), [12, -9], [32, 32], 0)));
}

#[test]
fn padding_is_zeros_after_normalising() {
    let settings = |mut more: Value| {
        more["image_processor_type"] = "ViTImageProcessorFast".into();
        (more["rescale_factor"], more["image_mean"]) = ((1.0 / 256.0).into(), 0.25.into());
        more
    };
    let padded = settings(json!({"size": {"max_height": 32, "max_width": 32}, "do_pad": true, "pad_size": 32}));
    let by_hand = placed(&picture(32, 20), [0, 0], [32, 32], 64);
    assert_eq!(with_settings(padded, picture(32, 20)), with_settings(settings(json!({"size": 32})), by_hand));
}

#[test]
fn the_processors_own_file_comes_first() {
    let nested = json!({"image_processor": {"image_processor_type": "ViTImageProcessor", "size": [20, 40]}});
    let classifier = resnet("processor_config.json", nested).unwrap();
    assert_eq!(scores(&classifier, Input::Image(&png(picture(40, 20)))), as_it_is(picture(40, 20)));
}

#[test]
fn clips_square_size_takes_the_place_of_its_size() {
    let picture = || RgbImage::from_fn(40, 90, |x, y| Rgb([x as u8 * 6, y as u8 * 2, 7]));
    let clip = |key: &str, value| json!({"image_processor_type": "CLIPImageProcessor", "crop_size": 32, key: value});
    let square = with_settings(clip("size", json!([224, 224])), picture());
    assert_eq!(with_settings(clip("use_square_size", json!(true)), picture()), square);
    assert_ne!(with_settings(clip("use_square_size", json!(false)), picture()), square);
}

#[test]
fn a_setting_that_is_not_applied_is_refused_by_name() {
    for (settings, name) in [
        (json!({"image_processor_type": "DonutImageProcessor"}), "image_processor_type"),
        (json!({"auto_map": {"AutoImageProcessor": "own.Processor"}}), "auto_map"),
        (json!({"size": {"height": 32, "width": 32}}), "size"),
        (json!({"size": {"shortest_edge": 1_000_000}}), "size"),
        (json!({"do_resize": false}), "do_resize"),
        (json!({"do_center_crop": true}), "crop_size"),
        (json!({"size": 32, "crop_pct": 0}), "crop_pct"),
        (json!({"resample": 6}), "resample"),
        (json!({"image_std": [1, 0, 1]}), "image_std"),
    ] {
        let error = resnet("preprocessor_config.json", settings).unwrap_err().to_string();
        assert!(error.contains("preprocessor_config.json") && error.contains(name), "{error}");
    }
}

/// Big-endian, with the value in 16 bits or in 32.
fn exif(orientation: u8, is_wide: bool) -> Vec<u8> {
    let (kind, value) = if is_wide { (4, [0, 0, 0, orientation]) } else { (3, [0, orientation, 0, 0]) };
    [b"MM\0*\0\0\0\x08\0\x01\x01\x12\0", &[kind, 0, 0, 0, 1][..], &value, &[0; 4]].concat()
}

fn png_ending_with(picture: &RgbImage, kind: &[u8; 4], contents: &[u8]) -> Vec<u8> {
    let mut file = vec![];
    let mut encoder = ::png::Encoder::new(&mut file, picture.width(), picture.height());
    encoder.set_color(::png::ColorType::Rgb);
    let mut writer = encoder.write_header().unwrap();
    writer.write_image_data(picture).unwrap();
    writer.write_chunk(::png::chunk::ChunkType(*kind), contents).unwrap();
    writer.finish().unwrap();
    file
}

#[test]
fn the_orientation_is_found_wherever_it_is_kept() {
    let (classifier, stored) = (resnet("preprocessor_config.json", json!({"size": 32})).unwrap(), picture(45, 38));
    for value in 1..=8 {
        let mut webp = vec![];
        let mut encoder = WebPEncoder::new_lossless(&mut webp);
        encoder.set_exif_metadata([b"Exif\0\0", &exif(value, false)[..]].concat()).unwrap();
        encoder.write_image(&stored, 45, 38, ExtendedColorType::Rgb8).unwrap();
        let digits: String = exif(value, false).iter().map(|byte| format!("{byte:02x}")).collect();
        let files = [
            webp,
            png_ending_with(&stored, b"eXIf", &exif(value, true)),
            png_ending_with(&stored, b"tEXt", format!("Raw profile type exif\0\nexif\n26\n{digits}\n").as_bytes()),
            png_ending_with(&stored, b"tEXt", format!("XML:com.adobe.xmp\0<tiff:Orientation>{value}<").as_bytes()),
        ];
        let mut upright = DynamicImage::from(stored.clone());
        upright.apply_orientation(Orientation::from_exif(value).unwrap());
        let wanted = scores(&classifier, Input::Image(&png(upright)));
        files.iter().for_each(|file| assert_eq!(scores(&classifier, Input::Image(file)), wanted, "{value}"));
    }
}

#[test]
fn an_image_is_refused_by_its_header_if_it_is_too_large() {
    let classifier = resnet("preprocessor_config.json", json!({"size": 32})).unwrap();
    for (width, height) in [(20_000, 20_000), (1, 2_000_000)] {
        let mut file = vec![];
        drop(::png::Encoder::new(&mut file, width, height).write_header().unwrap());
        let error = classifier.classify(&[Input::Image(&file)]).unwrap_err().to_string();
        assert!(error.contains(&format!("too large: it has {width} by {height}")), "{error}");
    }
}
