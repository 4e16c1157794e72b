//! ViT, DINOv2, CLIP, OWL and Depth Anything against `transformers`.

use std::fmt::Debug;
use std::fs;

use serde_json::{Value, json};
use tegula_core::Result;
use tegula_models::{
    BoundingBox, Classifier, DepthEstimator, DetectOptions, Detector, EmbedOptions, Embedder, Embeddings, Input,
    LoadOptions, Pooling, Quantization, Source, ZeroShot,
};

use crate::classify::scores;
use crate::references::relative_error;
use crate::tiny::Tiny;
use crate::tiny_vit::{LABELS, RECORDS, SIZES, model, picture};

const TEXTS: [&str; 4] = ["The cat's  TILE, 42!", "a", "one <|endoftext|> two", "café roof"];

fn load<T>(tiny: &Tiny, load: impl Fn(Source, &LoadOptions) -> Result<T>) -> T {
    load(tiny.path().into(), &LoadOptions::default()).unwrap()
}

fn values(embeddings: Result<Embeddings>) -> Vec<f32> {
    embeddings.unwrap().vectors.to_vec().unwrap()
}

fn floats(list: &Value) -> Vec<f32> {
    serde_json::from_value(list.clone()).unwrap()
}

#[track_caller]
fn assert_close(name: &str, ours: &[f32], theirs: &[f32]) {
    let error = relative_error(ours, theirs);
    println!("{name}: relative error {error:.1e}");
    assert!(error < 1e-4, "{name}: relative error {error}");
}

#[track_caller]
fn assert_fails(result: Result<impl Debug>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn embeddings_of_images_agree() {
    let files = SIZES.map(picture);
    for name in ["vit-pooled", "vit-renamed", "dinov2", "dinov2-renamed", "dinov2-registers", "clip", "clip-old"] {
        let embedder = load(&model(name), Embedder::load);
        let ours = values(embedder.embed_images(&files.each_ref().map(Vec::as_slice)));
        assert_close(name, &ours, &floats(&RECORDS[name]["images"]));
        assert_eq!(values(embedder.embed_images(&[&files[1]])), ours[32..64], "{name}");
        assert_eq!(embedder.embed_images(&[]).unwrap().vectors.sizes().unwrap(), [0, 32]);
    }
}

#[test]
fn classifiers_agree() {
    for name in ["vit-renamed", "dinov2-renamed", "dinov2-registers"] {
        let classifier = load(&model(name), Classifier::load);
        let ours = SIZES.map(|size| scores(&classifier, Input::Image(&picture(size)))).concat();
        assert_close(name, &ours, &floats(&RECORDS[name]["scores"]));
    }
}

#[test]
fn clip_embeds_texts_and_images_in_any_order() {
    for name in ["clip", "clip-old"] {
        let embedder = load(&model(name), Embedder::load);
        let texts = values(embedder.embed(&TEXTS));
        assert_close(name, &texts, &floats(&RECORDS[name]["texts"]));

        let (file, long) = (picture(SIZES[0]), "a ".repeat(40));
        let inputs = [Input::Text(TEXTS[1]), Input::Image(&file), Input::Text(&long), Input::Text(TEXTS[0])];
        let mixed = embedder.embed_with(&inputs, &EmbedOptions::default()).unwrap();
        assert_eq!((&mixed.truncated[..], &mixed.token_counts[..3]), (&[2][..], &[3, 0, 32][..]));
        let (image, cut) = (values(embedder.embed_images(&[&file])), values(embedder.embed(&[&long[..60]])));
        assert_eq!(values(Ok(mixed)), [&texts[32..64], &image, &cut, &texts[..32]].concat());
    }
}

#[test]
fn clip_is_found_in_the_subfolder_that_sentence_transformers_names() {
    let (tiny, file) = (model("clip"), picture(SIZES[0]));
    let names = Vec::from_iter(fs::read_dir(tiny.path()).unwrap().map(|entry| entry.unwrap().file_name()));
    let inner = tiny.path().join("0_CLIPModel");
    fs::create_dir(&inner).unwrap();
    names.iter().for_each(|name| fs::rename(tiny.path().join(name), inner.join(name)).unwrap());
    let modules = |path| json!([{"path": path, "type": "sentence_transformers.models.CLIPModel"}]).to_string();
    tiny.write("modules.json", modules("0_CLIPModel"));
    let tiny = tiny.with("config_sentence_transformers.json", json!({"truncate_dim": 8}));

    let inputs = [Input::Image(&file), Input::Text(TEXTS[0])];
    let theirs = ["images", "texts"].map(|kind| floats(&RECORDS["clip"][kind])[..8].to_vec()).concat();
    assert_close("clip", &values(load(&tiny, Embedder::load).embed_with(&inputs, &Default::default())), &theirs);
    assert!(load(&tiny, Classifier::load).needs_labels());
    tiny.write("modules.json", modules("../0_CLIPModel"));
    assert_fails(Embedder::load(tiny.path(), &Default::default()), "stay in the model's folder");
}

#[test]
fn clip_chooses_among_labels_as_the_pipeline_does() {
    let (classifier, files) = (load(&model("clip"), Classifier::load), SIZES.map(picture));
    let images = files.each_ref().map(|file| Input::Image(file));
    let first = |choice: ZeroShot| classifier.classify_among(&images[..1], &choice).map(|it| it[0].labels[0].logit);
    // Other labels come first, whose vectors must not be taken for the next ones.
    let other = first(ZeroShot::new(LABELS).template("{}")).unwrap();
    let answers = classifier.classify_among(&images, &ZeroShot::new(LABELS)).unwrap();
    assert_ne!(other, answers[0].labels[0].logit);
    let theirs = RECORDS["clip"]["ranked"].as_array().unwrap().iter().flat_map(|labels| labels.as_array().unwrap());
    assert_eq!(answers.len(), 3);
    for (ours, theirs) in answers.iter().flat_map(|answer| &answer.labels).zip(theirs) {
        assert_eq!(ours.name, theirs["label"]);
        assert!((f64::from(ours.score) - theirs["score"].as_f64().unwrap()).abs() < 1e-6, "{ours:?}, {theirs}");
    }
    assert!(classifier.needs_labels() && classifier.takes_images());
    assert_fails(classifier.classify(&images), "no labels of its own");
    assert_fails(first(ZeroShot::new(["a", &"b ".repeat(30)])), "label 2 is too long");
    assert_fails(first(ZeroShot::new(LABELS).multi_label(true)), "against each other");
}

#[test]
fn owl_finds_what_the_pipeline_does() {
    let (files, options) = (SIZES.map(picture), DetectOptions::default().labels(LABELS));
    for name in ["owlv2", "owlvit"] {
        let found = load(&model(name), Detector::load).detect(&files.each_ref().map(Vec::as_slice), &options).unwrap();
        for (ours, theirs) in found.iter().zip(RECORDS[name]["objects"].as_array().unwrap()) {
            let theirs: Vec<(String, f32, [f32; 4])> = serde_json::from_value(theirs.clone()).unwrap();
            assert!(!ours.is_empty() && ours.iter().map(|it| &it.label).eq(theirs.iter().map(|it| &it.0)), "{name}");
            let edges = |BoundingBox { xmin, ymin, xmax, ymax }| [xmin, ymin, xmax, ymax];
            let ours: (Vec<_>, Vec<_>) = ours.iter().map(|it| (it.score, edges(it.bounds))).unzip();
            let theirs: (Vec<_>, Vec<_>) = theirs.iter().map(|it| (it.1, it.2)).unzip();
            assert_close(name, &ours.0, &theirs.0);
            assert_close(name, ours.1.as_flattened(), theirs.1.as_flattened());
        }
    }
}

#[test]
fn depths_agree() {
    for name in ["depth", "depth-metric"] {
        let estimator = load(&model(name), DepthEstimator::load);
        assert_eq!(estimator.is_metric(), name == "depth-metric");
        for (size, theirs) in SIZES.into_iter().zip(RECORDS[name]["depths"].as_array().unwrap()) {
            let (map, theirs) = (estimator.estimate(&picture(size)).unwrap(), floats(theirs));
            let all = map.values.to_vec::<f32>().unwrap();
            assert_eq!(map.values.sizes().unwrap(), size);
            assert_eq!([map.min, map.max], [f32::min, f32::max].map(|pick| all.iter().copied().reduce(pick).unwrap()));
            // Without what all pixels share, which would hide an error in the rest.
            let mean = theirs.iter().sum::<f32>() / theirs.len() as f32;
            let ours = Vec::from_iter(all.iter().step_by(53).map(|depth| depth - mean));
            assert_close(name, &ours, &Vec::from_iter(theirs.iter().map(|depth| depth - mean)));
        }
    }
}

#[test]
fn a_drawn_depth_map_is_brightest_where_it_is_nearest() {
    for name in ["depth", "depth-metric"] {
        let map = load(&model(name), DepthEstimator::load).estimate(&picture(SIZES[0])).unwrap();
        let (drawn, all) =
            (image::load_from_memory(&map.to_png().unwrap()).unwrap(), map.values.to_vec::<f32>().unwrap());
        assert_eq!([drawn.height(), drawn.width()], [45, 70]);
        let at = |depth: f32| drawn.to_luma8().as_raw()[all.iter().position(|&it| it == depth).unwrap()];
        let (near, far) = if map.is_metric { (map.min, map.max) } else { (map.max, map.min) };
        assert!(at(near) > 240 && at(far) < 5, "{name}: {}, {}", at(near), at(far));
    }
}

#[test]
fn quantized_models_stay_close() {
    let (options, file) = (LoadOptions::default().quantize(Quantization::Int8), picture(SIZES[0]));
    let embedder = Embedder::load(model("clip").path(), &options).unwrap();
    let images = relative_error(&values(embedder.embed_images(&[&file])), &floats(&RECORDS["clip"]["images"])[..32]);
    let texts = relative_error(&values(embedder.embed(&TEXTS)), &floats(&RECORDS["clip"]["texts"]));
    assert!([images, texts].iter().all(|error| (1e-4..0.05).contains(error)), "{images}, {texts}");
    assert!(DepthEstimator::load(model("depth").path(), &options).unwrap().estimate(&file).is_ok());
    let detector = Detector::load(model("owlv2").path(), &options).unwrap();
    assert!(!detector.detect(&[&file], &DetectOptions::default().labels(LABELS)).unwrap()[0].is_empty());
}

#[test]
fn what_a_model_cannot_take_is_named() {
    let (mut embedder, file) = (load(&model("dinov2"), Embedder::load), picture(SIZES[0]));
    assert_fails(embedder.embed(&["a"]), "embeds images, not texts");
    assert_fails(embedder.embed_with(&[], &EmbedOptions::default().prompt("a")), "a prompt goes before a text");
    assert_fails(embedder.embed_images(&[[&file[..]; 9].as_slice(), &[&file[..99]]].concat()), "input 9: ");
    embedder.set_pooling(Pooling::Mean);
    assert_fails(embedder.embed_images(&[&file]), "its own pooling");
    assert_fails(load(&Tiny::new("bert"), Embedder::load).embed_images(&[&file]), "embeds texts, not images");

    let larger = model("vit-pooled").with("preprocessor_config.json", json!({"size": 40}));
    assert_fails(Embedder::load(larger.path(), &Default::default()), "gives 25 patches, and the model takes 16");
    let estimator = load(&model("depth"), DepthEstimator::load);
    assert_fails(estimator.estimate(&picture([35, 5000])), "4998 by 35 pixels");
    assert_fails(estimator.estimate(&picture([1, 35])), "so thin");
    for (key, value) in
        [("head_in_index", json!(4)), ("reassemble_factors", json!([4, 2, 1, 0])), ("patch_size", json!(5))]
    {
        let tiny = model("depth").with("config.json", json!({key: value}));
        assert_fails(DepthEstimator::load(tiny.path(), &Default::default()), key);
    }
}
