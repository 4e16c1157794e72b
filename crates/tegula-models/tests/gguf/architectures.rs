//! Each architecture as GGUF against the same model as safetensors, which other tests hold to `transformers`.

use serde_json::{Value, json};
use tegula_models::{Classifier, Embedder, GenerateOptions, LoadOptions, Task};

use crate::convert::Model;
use crate::writer::{Gguf, Tensor};
use crate::{assert_close, assert_fails, tiny};

/// GGUF has no key for the scale of Gemma's scores, which is that of the head's width in all but the largest models.
fn gemma(name: &str) -> Model {
    Model::named(name).with(json!({"query_pre_attn_scalar": 16}))
}

/// As deep as the largest.
fn deep_gemma(name: &str, layers: usize, run: usize) -> Model {
    let kinds = (1..=layers).map(|number| if number % run == 0 { "full_attention" } else { "sliding_attention" });
    let changes =
        json!({"num_hidden_layers": layers, "layer_types": Vec::from_iter(kinds), "query_pre_attn_scalar": 8});
    let mut shapes = json!({});
    for (name, shape) in tiny::REFERENCES[name]["shapes"].as_object().unwrap() {
        if name.contains("layers.0.") || !name.contains("layers.") {
            (0..layers)
                .for_each(|layer| shapes[name.replace("layers.0.", &format!("layers.{layer}."))] = shape.clone());
        }
    }
    Model { weights: tiny::weights_of(&shapes), ..Model::named(name).with(changes) }
}

fn long_phi(trained_length: usize, share: f64) -> Model {
    let pairs = (4.0 * share) as usize;
    let rope = json!({
        "rope_type": "longrope", "rope_theta": 100.0, "partial_rotary_factor": share,
        "short_factor": &[1.0, 1.5, 2.0, 2.5][..pairs], "long_factor": &[2.0, 3.0, 5.0, 8.0][..pairs],
    });
    let changes =
        json!({"rope_parameters": rope, "original_max_position_embeddings": trained_length, "sliding_window": null});
    Model::named("phi3").with(changes)
}

pub fn models() -> Vec<(&'static str, Model)> {
    let plain =
        ["gpt2", "llama", "llama-linear", "llama3", "mistral", "phi3", "qwen2", "qwen3", "qwen3-yarn", "qwen3_moe"];
    let stretched = json!({"rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
    }});
    let others = [
        ("gemma2", gemma("gemma2")),
        ("gemma3", gemma("gemma3_text")),
        ("gemma3-linear", gemma("gemma3_text").with(stretched)),
        ("phi3-short", long_phi(64, 1.0)),
        ("phi3-long-partial", long_phi(16, 0.75)),
    ];
    plain.into_iter().map(|name| (name, Model::named(name))).chain(others).collect()
}

#[track_caller]
fn assert_same(what: &str, gguf: &Gguf, model: &Model) {
    let (ours, theirs) = (gguf.load().unwrap(), model.original());
    assert_close(what, &ours, &theirs, 1e-5);
    assert_eq!(ours.context_length(), theirs.context_length(), "{what}");
}

#[test]
fn each_gives_the_logits_of_its_original() {
    models().iter().for_each(|(name, model)| assert_same(name, &model.gguf(), model));
}

#[test]
fn the_largest_gemmas_scale_scores_by_their_width() {
    for model in [deep_gemma("gemma2", 46, 2), deep_gemma("gemma3_text", 62, 6)] {
        assert_close(model.architecture(), &model.gguf().load().unwrap(), &model.original(), 1e-4);
    }
}

#[test]
fn a_file_may_say_which_layers_slide() {
    let kinds = ["sliding_attention", "sliding_attention", "full_attention"].repeat(2);
    let model = gemma("gemma3_text").with(json!({"layer_types": kinds}));
    for pattern in [json!(3), json!([true, true, false].repeat(2))] {
        assert_same(
            "a pattern",
            &model.gguf().with(json!({"gemma3.attention.sliding_window_pattern": pattern})),
            &model,
        );
    }
    let model = model.with(json!({"layer_types": vec!["full_attention"; 6]}));
    assert_same("no window", &model.gguf().with(json!({"gemma3.attention.sliding_window": null})), &model);
}

#[test]
fn projections_may_come_joined() {
    let model = Model::named("llama-linear");
    let mut gguf = model.gguf();
    for name in ["blk.1.attn_*.weight", "blk.1.attn_*.bias"] {
        let mut take =
            |part| gguf.tensors.extract_if(.., |tensor| tensor.name == name.replace('*', part)).next().unwrap();
        let [mut joined, keys, values] = ["q", "k", "v"].map(&mut take);
        joined.shape[0] += keys.shape[0] + values.shape[0];
        joined.bytes.extend([keys.bytes, values.bytes].concat());
        gguf.tensors.push(Tensor { name: name.replace('*', "qkv"), ..joined });
    }
    assert_same("joined", &gguf, &model);
}

#[test]
fn what_would_change_the_output_is_refused_by_name() {
    let changes: [(&str, &str, Value); 16] = [
        ("qwen3_moe", "qwen3moe.expert_count", json!(40_000)),
        ("llama", "general.architecture", json!("mamba")),
        ("llama", "general.type", json!("adapter")),
        ("llama", "general.sampling.mirostat", json!(2)),
        ("llama", "prism.hadamard.version", json!(1)),
        ("llama", "llama.expert_count", json!(8)),
        ("llama", "llama.logit_scale", json!(0.5)),
        ("llama", "llama.attention.causal", json!(false)),
        ("llama", "llama.attention.value_length", json!(4)),
        ("llama", "llama.attention.head_count_kv", json!([2, 1])),
        ("llama", "llama.rope.dimension_count", json!(4)),
        ("llama", "llama.rope.scaling.type", json!("spiral")),
        ("llama", "llama.rope.scaling.attn_factor", json!(2.0)),
        ("qwen3", "qwen3.attention.sliding_window", json!(4)),
        ("qwen3-yarn", "qwen3.rope.scaling.yarn_log_multiplier", json!(0.1)),
        ("gemma2", "gemma2.rope.freq_base_swa", json!(50.0)),
    ];
    for (model, key, value) in changes {
        assert_fails(Model::named(model).gguf().with(json!({key: value})).load(), key);
    }
    for name in ["blk.0.attn_q_norm.weight", "blk.0.attn_output.bias", "blk.2.attn_norm.weight", "output.bias"] {
        let mut gguf = Model::named("qwen2").gguf();
        gguf.tensors.push(Tensor::floats(name, &[32], &[1.0; 32]));
        assert_fails(gguf.load(), &format!("the tensor {name} is not supported"));
    }
}

#[test]
fn tensors_must_fit_the_metadata() {
    let mut gguf = Model::named("llama").gguf();
    assert_fails(
        gguf.clone().with(json!({"llama.attention.head_count_kv": 4})).load(),
        "blk.0.attn_k.weight is [16, 32]",
    );
    assert_fails(gguf.clone().with(json!({"llama.block_count": null})).load(), "it has no llama.block_count");
    gguf.tensors.retain(|tensor| tensor.name != "blk.1.ffn_up.weight");
    assert_fails(gguf.load(), "it has no tensor blk.1.ffn_up.weight");
}

#[test]
fn a_file_may_say_how_to_choose_tokens() {
    let text = |changes: Value, options: GenerateOptions| {
        let generator = Model::named("llama").gguf().with(changes).load().unwrap();
        let mut generation = generator.complete("Tiles", &options.max_tokens(12).seed(1)).unwrap();
        generation.by_ref().for_each(|piece| drop(piece.unwrap()));
        generation.token_ids().to_vec()
    };
    let (greedy, usual) = (text(json!({}), GenerateOptions::default()), GenerateOptions::default);
    let sampled = text(json!({"general.sampling.temp": 1.5, "general.sampling.top_k": 7}), usual());
    assert_ne!(sampled, greedy);
    assert_eq!(sampled, text(json!({}), usual().temperature(1.5).top_k(7)));
    assert!(!text(json!({"tokenizer.ggml.suppress_tokens": [greedy[0]]}), usual()).contains(&greedy[0]));
}

#[test]
fn other_tasks_say_that_it_is_for_generating() {
    let folder = tempfile::TempDir::new().unwrap();
    let file = folder.path().join("model.gguf");
    std::fs::write(&file, Model::named("llama").gguf().bytes()).unwrap();
    for path in [&file, folder.path()] {
        assert_eq!(Task::of(path).unwrap(), Task::Generate);
        assert_fails(Embedder::load(path, &LoadOptions::default()), "GGUF files are read only for generating");
        assert_fails(Classifier::load(path, &LoadOptions::default()), "GGUF files are read only for generating");
    }
}
