//! Which task a model is for, and what is said of one that a task cannot load.

use serde_json::{Value, json};
use tegula_core::Result;
use tegula_models::*;
use tempfile::TempDir;

use crate::tiny::Tiny;

fn task_of(config: Value) -> Result<Task> {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    Task::of(folder.path())
}

#[test]
fn the_class_and_the_kind_tell_the_task() {
    for (class, kind, task) in [
        ("WhisperForConditionalGeneration", "whisper", Task::Transcribe),
        ("WhisperModel", "whisper", Task::Transcribe),
        ("Wav2Vec2ForCTC", "wav2vec2", Task::Transcribe),
        ("T5ForConditionalGeneration", "t5", Task::Generate),
        ("T5WithLMHeadModel", "t5", Task::Generate),
        ("T5EncoderModel", "t5", Task::Embed),
        ("BartModel", "bart", Task::Generate),
        ("BartForSequenceClassification", "bart", Task::Classify),
        ("DetrForObjectDetection", "detr", Task::Detect),
        ("RTDetrV2ForObjectDetection", "rt_detr_v2", Task::Detect),
        ("Owlv2ForObjectDetection", "owlv2", Task::Detect),
        ("DepthAnythingForDepthEstimation", "depth_anything", Task::Depth),
        ("CLIPModel", "clip", Task::Embed),
        ("CLIPVisionModelWithProjection", "clip_vision_model", Task::Embed),
        ("Dinov2Model", "dinov2", Task::Embed),
        ("Dinov2ForImageClassification", "dinov2", Task::Classify),
        ("ModernBertForMaskedLM", "modernbert", Task::Embed),
        ("BertForTokenClassification", "bert", Task::Tag),
        ("DistilBertForQuestionAnswering", "distilbert", Task::Answer),
    ] {
        let has_two_parts = ["whisper", "t5", "bart", "detr"].contains(&kind);
        let config = json!({"architectures": [class], "model_type": kind, "is_encoder_decoder": has_two_parts});
        assert_eq!(task_of(config).unwrap(), task, "{class}");
    }
}

#[test]
fn a_model_may_name_no_class() {
    let timm = |classes: usize| json!({"architecture": "resnet18", "num_classes": classes, "pretrained_cfg": {}});
    assert_eq!(task_of(timm(1000)).unwrap(), Task::Classify);
    assert_eq!(task_of(timm(0)).unwrap(), Task::Embed);
    assert_eq!(task_of(json!({"model_type": "whisper", "vocab_size": 9})).unwrap(), Task::Transcribe);
    assert_eq!(task_of(json!({"model_type": "t5", "is_encoder_decoder": true})).unwrap(), Task::Generate);
}

#[test]
fn a_head_that_no_task_reads_is_named() {
    let config = json!({"architectures": ["WhisperForAudioClassification"], "model_type": "whisper"});
    assert!(task_of(config).unwrap_err().to_string().contains("WhisperForAudioClassification"));
}

fn refusal<T: std::fmt::Debug>(load: fn(Source, &LoadOptions) -> Result<T>, tiny: &Tiny) -> String {
    load(tiny.path().into(), &LoadOptions::default()).unwrap_err().to_string()
}

#[track_caller]
fn assert_ends_with(message: String, ending: &str) {
    assert!(message.ends_with(ending), "{message}");
}

#[test]
fn a_model_for_another_task_is_sent_there() {
    let of_class = |class: &str| Tiny::new("bert").with("config.json", json!({"architectures": [class]}));
    let speech = Tiny::new("bert").with("config.json", json!({"model_type": "whisper", "architectures": null}));
    let advice = "this model transcribes speech: use `tegula transcribe`, or `Transcriber` in Rust and Python";
    assert_ends_with(refusal(Generator::load, &speech), advice);
    // Its head has the name and the shape of a tagger's.
    assert!(refusal(Tagger::load, &of_class("BertForSequenceClassification")).contains("`tegula classify`"));
    assert!(refusal(Generator::load, &of_class("BertModel")).contains("`tegula embed`"));
    assert!(refusal(Answerer::load, &Tiny::new("llama")).contains("`tegula generate`"));
    Embedder::load(of_class("BertForTokenClassification").path(), &LoadOptions::default()).unwrap();
}

#[test]
fn a_network_that_we_lack_is_to_be_exported() {
    let tagger = json!({"model_type": "albert", "architectures": ["AlbertForTokenClassification"]});
    let (tiny, parent) = (Tiny::new("bert").with("config.json", tagger), TempDir::new().unwrap());
    let folder = parent.path().join("my model");
    std::fs::rename(tiny.path(), &folder).unwrap();
    let error = Tagger::load(&folder, &LoadOptions::default()).unwrap_err().to_string();
    let export = format!("--model '{}' --task token-classification 'my model-onnx'`", folder.display());
    assert_ends_with(error, &format!("{export}, then run `tegula tag --model 'my model-onnx'`"));

    let changed = |changes| refusal(Generator::load, &Tiny::new("llama").with("config.json", changes));
    assert!(changed(json!({"model_type": "falcon"})).contains("--task text-generation-with-past"));
    assert_ends_with(changed(json!({"quantization_config": {"bits": 4}})), "which Tegula can quantize itself");
}

#[test]
fn a_damaged_model_gets_no_advice() {
    let tiny = Tiny::new("llama");
    tiny.write("model.safetensors", "cut");
    tiny.write("pytorch_model.bin", "");
    assert!(!refusal(Generator::load, &tiny).contains("`tegula"));
}
