use image::{ImageEncoder, RgbImage, imageops};
use serde_json::json;
use tegula_models::{
    BoundingBox, DetectOptions, Detection, Detector, ImageFormat, LoadOptions, Quantization, draw_detections,
};

use crate::tiny::{Tiny, safetensors, weights_of};
use crate::tiny_detectors::{RECORDS, picture, recorded};

fn load(tiny: &Tiny) -> Detector {
    Detector::load(tiny.path(), &LoadOptions::default()).unwrap()
}

fn everything(detector: &Detector, image: &[u8]) -> Vec<Detection> {
    detector.detect(&[image], &DetectOptions::default().threshold(0.0)).unwrap().remove(0)
}

fn matches_transformers(names: &[&str]) {
    for &name in names {
        let ours = everything(&load(&recorded(name)), &picture(70, 45));
        let theirs = RECORDS[name]["objects"].as_array().unwrap();
        assert_eq!(ours.len(), theirs.len(), "{name}");
        for (ours, theirs) in ours.iter().zip(theirs) {
            let BoundingBox { xmin, ymin, xmax, ymax } = ours.bounds;
            let edges: [f32; 4] = serde_json::from_value(theirs["box"].clone()).unwrap();
            let is_same = ours.label == theirs["label"]
                && (f64::from(ours.score) - theirs["score"].as_f64().unwrap()).abs() < 2e-5
                && [xmin, ymin, xmax, ymax].iter().zip(edges).all(|(ours, theirs)| (ours - theirs).abs() < 2e-3);
            assert!(is_same, "{name}: {ours:?} for {theirs}");
        }
    }
}

#[test]
fn detr_matches_transformers() {
    matches_transformers(&["detr", "detr-timm-dilated", "detr-padded"]);
}

#[test]
fn rt_detr_matches_transformers() {
    matches_transformers(&["rt_detr", "rt_detr_v2", "rt_detr_v2-discrete"]);
}

#[test]
fn d_fine_matches_transformers() {
    matches_transformers(&["d_fine", "d_fine-narrow-decoder"]);
}

#[test]
fn a_timm_backbone_is_read_as_each_release_wrote_it() {
    let wanted = everything(&load(&recorded("detr-timm-dilated")), &picture(70, 45));
    let arguments = json!({"in_chans": 3, "out_indices": [1, 2, 3, 4], "output_stride": 16});
    for mut older in [json!({}), json!({"use_timm_backbone": true, "backbone_kwargs": arguments})] {
        (older["backbone_config"], older["backbone"]) = (json!(null), json!("test_resnet"));
        assert_eq!(
            everything(&load(&recorded("detr-timm-dilated").with("config.json", older)), &picture(70, 45)),
            wanted
        );
    }
}

#[test]
fn the_decoders_heads_are_found_under_either_name() {
    let tiny = recorded("d_fine");
    let found = |prefix: &str| {
        let mut weights = weights_of(&RECORDS["d_fine"]["shapes"]);
        for (name, ..) in weights.iter_mut().filter(|(name, ..)| name.contains("_embed.")) {
            *name = name.replace("model.decoder.", prefix);
        }
        tiny.write("model.safetensors", safetensors(&weights, "F32", f32::to_le_bytes));
        everything(&load(&tiny), &picture(70, 45))
    };
    assert_eq!(found(""), found("model.decoder."));
}

#[test]
fn the_threshold_and_the_labels_choose_among_the_objects() {
    let (detector, image) = (load(&recorded("rt_detr")), picture(70, 45));
    let (all, detect) = (everything(&detector, &image), |options| detector.detect(&[&image], &options));
    assert_eq!(detect(DetectOptions::default().threshold(all[3].score)).unwrap()[0], all[..3]);
    let mut count = 0;
    for label in ["Cat", "dog", "roof"] {
        let found = detect(DetectOptions::default().threshold(0.0).labels([label])).unwrap().remove(0);
        assert!(found.iter().all(|object| object.label.eq_ignore_ascii_case(label)));
        count += found.len();
    }
    assert_eq!(count, all.len());
    let error = detect(DetectOptions::default().labels(["cat", "tile"])).unwrap_err().to_string();
    assert!(error.contains("\"tile\"") && error.contains("cat, dog, roof"), "{error}");
    assert!(detect(DetectOptions::default().threshold(f32::NAN)).unwrap_err().to_string().contains("threshold"));
}

#[test]
fn boxes_are_in_the_pixels_of_the_upright_image() {
    let (detector, upright) = (load(&recorded("detr")), picture(70, 45));
    let stored = imageops::rotate270(&image::load_from_memory(&upright).unwrap().to_rgb8());
    let mut file = vec![];
    let mut encoder = image::codecs::png::PngEncoder::new(&mut file);
    encoder.set_exif_metadata(b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".into()).unwrap();
    stored.write_with_encoder(encoder).unwrap();
    let objects = everything(&detector, &upright);
    assert_eq!(everything(&detector, &file), objects);
    let drawn = |file| draw_detections(file, &objects, ImageFormat::Png).unwrap();
    assert_eq!(drawn(&file), drawn(&upright));
}

#[test]
fn a_bad_image_is_named_by_its_position() {
    let (detector, good) = (load(&recorded("detr")), picture(70, 45));
    for (bad, cause) in [(&[][..], "empty"), (&good[..good.len() / 2], "damaged"), (&picture(1, 400), "so thin")] {
        let error = detector.detect(&[&good, bad], &DetectOptions::default()).unwrap_err().to_string();
        assert!(error.starts_with("input 1: ") && error.contains(cause), "{error}");
    }
    for (width, height) in [(1, 1), (100, 1), (2, 120)] {
        assert_eq!(everything(&detector, &picture(width, height)).len(), 6);
    }
    let unresized = load(&recorded("detr").with("preprocessor_config.json", json!({"do_resize": false})));
    let error = unresized.detect(&[&picture(4097, 1)], &DetectOptions::default()).unwrap_err().to_string();
    assert!(error.contains("4097 by 1") && error.contains("4096 a side"), "{error}");
}

#[test]
fn a_quantized_detector_finds_much_the_same() {
    for name in ["detr", "d_fine"] {
        let tiny = recorded(name);
        let quantized = Detector::load(tiny.path(), &LoadOptions::default().quantize(Quantization::Int8)).unwrap();
        let [exact, rough] = [load(&tiny), quantized].map(|it| everything(&it, &picture(70, 45))[0].score);
        assert!(exact != rough && (exact - rough).abs() < 0.05, "{name}: {rough} for {exact}");
    }
}

#[test]
fn a_detectors_setting_that_is_not_applied_is_refused_by_name() {
    for (model, changes, name) in [
        ("detr", json!({"model_type": "yolos"}), "yolos"),
        ("detr", json!({"architectures": ["DetrForSegmentation"]}), "DetrForSegmentation"),
        ("detr", json!({"backbone_config": {"model_type": "swin"}}), "swin"),
        ("detr", json!({"backbone_config": null, "backbone": "convnext_tiny"}), "convnext_tiny"),
        ("detr", json!({"backbone_config": {"model_type": "resnet", "out_indices": [9]}}), "out_indices"),
        ("detr", json!({"position_embedding_type": "rotary"}), "position_embedding_type"),
        ("rt_detr", json!({"learn_initial_query": true}), "learn_initial_query"),
        ("d_fine", json!({"decoder_n_points": [3]}), "decoder_n_points"),
        ("d_fine", json!({"eval_idx": 0}), "eval_idx"),
    ] {
        let tiny = recorded(model).with("config.json", changes);
        let error = Detector::load(tiny.path(), &LoadOptions::default()).unwrap_err().to_string();
        assert!(error.contains(name), "{error}");
    }
}

#[test]
fn a_drawing_has_a_frame_and_a_caption_and_leaves_the_rest() {
    let image = picture(200, 100);
    let draw = |label: &str, [xmin, ymin, xmax, ymax]: [f32; 4], format| -> RgbImage {
        let objects = [Detection::new(label, 0.9, BoundingBox { xmin, ymin, xmax, ymax })];
        image::load_from_memory(&draw_detections(&image, &objects, format).unwrap()).unwrap().to_rgb8()
    };
    let (plain, bounds) = (image::load_from_memory(&image).unwrap().to_rgb8(), [20.0, 40.0, 150.0, 90.0]);
    let drawn = draw("cat", bounds, ImageFormat::Png);
    assert!([(149, 60), (80, 40), (80, 89)].iter().all(|&edge| drawn[edge] == drawn[(20, 60)]));
    assert!([(19, 60), (22, 60), (150, 60), (80, 90), (80, 23)].iter().all(|&near| drawn[near] == plain[near]));
    assert_ne!(drawn, draw("cät", bounds, ImageFormat::Png));
    for wild in [[-50.0, -50.0, 1e9, f32::INFINITY], [f32::NAN; 4], [300.0, 200.0, 10.0, 10.0]] {
        assert_eq!(draw(&"猫".repeat(500), wild, ImageFormat::Jpeg).dimensions(), (200, 100));
    }
}
