use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageEncoder, ImageFormat, Rgb, RgbImage, Rgba, RgbaImage, imageops};
use serde_json::json;
use tegula_models::{Classifier, Input, LoadOptions};

use crate::references::{TEXTS, expected, relative_error};
use crate::tiny::Tiny;

fn encoded(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(vec![]);
    image.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

pub fn png(image: impl Into<DynamicImage>) -> Vec<u8> {
    encoded(image, ImageFormat::Png)
}

/// In the order of the labels' names.
pub fn scores(classifier: &Classifier, input: Input) -> Vec<f32> {
    let mut labels = classifier.classify(&[input]).unwrap().remove(0).labels;
    assert!(labels.is_sorted_by(|a, b| a.score >= b.score));
    labels.sort_by(|a, b| a.name.cmp(&b.name));
    labels.iter().map(|label| label.score).collect()
}

fn load(tiny: &Tiny) -> Classifier {
    Classifier::load(tiny.path(), &LoadOptions::default()).unwrap()
}

fn picture(width: u32, height: u32) -> RgbImage {
    RgbImage::from_fn(width, height, |x, y| Rgb([(x * 255 / width) as u8, (y * 255 / height) as u8, 40]))
}

#[test]
fn a_picture_is_the_same_however_it_was_saved() {
    let classifier = load(&Tiny::new("vit"));
    let of = |file: &[u8]| scores(&classifier, Input::Image(file));
    let plain = DynamicImage::from(picture(48, 40));
    for file in [png(plain.to_rgba8()), png(plain.to_rgb16()), encoded(plain.clone(), ImageFormat::WebP)] {
        assert_eq!(of(&file), of(&png(plain.clone())));
    }
    assert_eq!(of(&png(plain.to_luma8())), of(&png(DynamicImage::from(plain.to_luma8()).to_rgb8())));
    let invisible = RgbaImage::from_pixel(8, 8, Rgba([200, 0, 0, 0]));
    assert_eq!(of(&png(invisible)), of(&png(RgbImage::from_pixel(8, 8, Rgb([200, 0, 0])))));

    let sideways = |orientation: u8| {
        let mut file = vec![];
        let mut encoder = JpegEncoder::new_with_quality(&mut file, 100);
        let exif = [b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0", &[orientation, 0, 0, 0, 0, 0, 0, 0][..]].concat();
        encoder.set_exif_metadata(exif).unwrap();
        encoder.encode_image(&imageops::rotate270(&plain.to_rgb8())).unwrap();
        relative_error(&of(&file), &of(&png(plain.clone())))
    };
    assert!(sideways(6) < 0.01 && sideways(1) > 0.05, "{} {}", sideways(6), sideways(1));
}

#[test]
fn a_resnet_sees_only_the_middle_of_a_picture() {
    let settings =
        json!({"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 32}, "crop_pct": 0.8});
    let cropping = load(&Tiny::new("resnet").with("preprocessor_config.json", settings));
    let (whole, plain) = (picture(60, 40), load(&Tiny::new("resnet")));
    let middle = png(imageops::crop_imm(&whole, 14, 4, 32, 32).to_image());
    assert_eq!(scores(&cropping, Input::Image(&png(whole))), scores(&plain, Input::Image(&middle)));
    assert_eq!(scores(&cropping, Input::Image(&png(picture(1, 100_000)))).len(), 5);
}

#[test]
fn a_wrong_kind_of_input_is_refused() {
    let (images, texts, file) = (load(&Tiny::new("vit")), load(&Tiny::new("bert")), png(picture(32, 32)));
    let jpeg = encoded(picture(64, 64), ImageFormat::Jpeg);
    assert!(images.classify(&[Input::Image(&[&jpeg[..], b"a phone's video"].concat())]).is_ok());
    let thumbnail = [0xff, 0xe1, 0, 6, 0xff, 0xd8, 0xff, 0xd9];
    let cut_jpeg = [&jpeg[..2], &thumbnail, &jpeg[2..jpeg.len() - 40]].concat();
    for (classifier, input, message) in [
        (&images, Input::Image(&cut_jpeg), "cut short"),
        (&images, Input::Image(&file[..file.len() / 2]), "damaged"),
        (&images, Input::Image(b"GIF89a"), "JPEG, PNG and WebP"),
        (&images, Input::Image(b""), "the image file is empty"),
        (&images, Input::Text("a"), "classifies images"),
        (&texts, Input::Image(&file), "classifies texts"),
    ] {
        let error = classifier.classify(&[input]).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn scores_follow_the_kind_of_problem() {
    let of = |problem: &str| {
        let tiny = Tiny::new("bert").with("config.json", json!({"problem_type": problem}));
        scores(&load(&tiny), Input::Pair(TEXTS[0], TEXTS[1]))
    };
    let powers: Vec<f32> = of("regression").into_iter().map(f32::exp).collect();
    let softmax: Vec<f32> = powers.iter().map(|power| power / powers.iter().sum::<f32>()).collect();
    let sigmoid: Vec<f32> = powers.iter().map(|power| power / (1.0 + power)).collect();
    assert!(relative_error(&softmax, &expected("bert", "scores")) < 1e-4);
    assert!(relative_error(&of("multi_label_classification"), &sigmoid) < 1e-5);
}

#[test]
fn long_texts_and_pairs_are_cut_to_the_positions_there_are() {
    let long = "a ".repeat(100);
    for name in ["bert", "roberta"] {
        let inputs = [Input::Text(&long), Input::Text("a"), Input::Pair("b", &long), Input::Pair(&long, &long)];
        let answers = load(&Tiny::new(name)).classify(&inputs).unwrap();
        assert_eq!(answers.iter().map(|answer| answer.truncated).collect::<Vec<_>>(), [true, false, true, true]);
    }
}

#[test]
fn a_text_has_the_same_logits_in_any_company() {
    for name in ["bert", "roberta", "distilbert"] {
        let classifier = load(&Tiny::new(name));
        let texts = Vec::from_iter((0..40).map(|count| "a bc ".repeat(count * 7 % 11)));
        let inputs = Vec::from_iter(texts.iter().map(|text| Input::Text(text)));
        let logits =
            |answer: &tegula_models::Classification| Vec::from_iter(answer.labels.iter().map(|label| label.logit));
        for (input, answer) in inputs.iter().zip(classifier.classify(&inputs).unwrap()) {
            assert_eq!(logits(&answer), logits(&classifier.classify(&[*input]).unwrap()[0]), "{input:?} by {name}");
        }
    }
}
