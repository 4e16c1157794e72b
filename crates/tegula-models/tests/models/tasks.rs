//! Which task a model is for.

use serde_json::{Value, json};
use tegula_core::Result;
use tegula_models::Task;
use tempfile::TempDir;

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
