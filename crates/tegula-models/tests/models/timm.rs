use serde_json::{Value, json};
use tegula_models::{Classifier, Embedder, Input, Label, LoadOptions};

use crate::references::relative_error;
use crate::tiny::{Tiny, safetensors, weights_of};
use crate::tiny_detectors::{RECORDS, picture, recorded};

fn labels(tiny: &Tiny) -> Vec<Label> {
    let classifier = Classifier::load(tiny.path(), &LoadOptions::default()).unwrap();
    let mut labels = classifier.classify(&[Input::Image(&picture(70, 45))]).unwrap().remove(0).labels;
    labels.sort_by(|a, b| a.name.cmp(&b.name));
    labels
}

#[test]
fn timms_resnets_match_transformers() {
    for name in ["resnet18", "resnext50d", "wide_resnet50-dilated"] {
        let tiny = recorded(name);
        let logits = Vec::from_iter(labels(&tiny).iter().map(|label| label.logit));
        let embedder = Embedder::load(tiny.path(), &LoadOptions::default()).unwrap();
        let embedding = embedder.embed_images(&[&picture(70, 45)]).unwrap().vectors.to_vec().unwrap();
        for (output, ours) in [("logits", logits), ("embedding", embedding)] {
            let theirs: Vec<f32> = serde_json::from_value(RECORDS[name][output].clone()).unwrap();
            assert!(relative_error(&ours, &theirs) < 1e-4, "{name}: {ours:?} for {theirs:?}");
        }
    }
}

#[test]
fn timms_labels_are_the_configs_or_else_imagenets() {
    let names = |tiny: &Tiny| Vec::from_iter(labels(tiny).into_iter().map(|label| label.name));
    let own = ["ant", "bee", "cat", "dog", "eel"];
    assert_eq!(names(&recorded("resnet18").with("config.json", json!({"label_names": own}))), own);

    let tiny = recorded("resnet18").with("config.json", json!({"num_classes": 1000}));
    let mut shapes = RECORDS["resnet18"]["shapes"].clone();
    (shapes["fc.weight"][0], shapes["fc.bias"][0]) = (1000.into(), 1000.into());
    let mut weights = weights_of(&shapes);
    weights.iter_mut().filter(|(name, ..)| name == "fc.bias").for_each(|(_, _, bias)| bias[285] = 100.0);
    tiny.write("model.safetensors", safetensors(&weights, "F32", f32::to_le_bytes));
    assert_eq!(labels(&tiny).into_iter().find(|label| label.score > 0.9).unwrap().name, "Egyptian cat");
}

#[test]
fn other_networks_and_settings_of_timm_are_refused_by_name() {
    let cases: [(Value, &str); 7] = [
        (json!({"architecture": "seresnet50"}), "seresnet50"),
        (json!({"architecture": "resnet50_gn"}), "resnet50_gn"),
        (json!({"architecture": "resnetrs50"}), "resnetrs50"),
        (json!({"global_pool": "max"}), "global_pool"),
        (json!({"model_args": {"act_layer": "gelu"}}), "act_layer"),
        (json!({"pretrained_cfg": {"crop_mode": "border"}}), "crop_mode"),
        (json!({"pretrained_cfg": {"input_size": [1, 32, 32]}}), "input_size"),
    ];
    for (changes, name) in cases {
        let tiny = recorded("resnet18").with("config.json", changes);
        let error = Classifier::load(tiny.path(), &LoadOptions::default()).unwrap_err().to_string();
        assert!(error.contains(name), "{error}");
    }
}
