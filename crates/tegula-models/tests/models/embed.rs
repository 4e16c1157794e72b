use serde_json::{Value, json};
use tegula_models::{EmbedOptions, Embedder, Input, LoadOptions, Pooling, Source};

use crate::references::{TEXTS, expected, relative_error};
use crate::tiny::{self, Tiny};

fn load(source: impl Into<Source>) -> Embedder {
    Embedder::load(source, &LoadOptions::default()).unwrap()
}

fn vectors(embedder: &Embedder, texts: &[impl AsRef<str>]) -> Vec<f32> {
    embedder.embed(texts).unwrap().vectors.to_vec().unwrap()
}

fn with_modules(tiny: Tiny, pooling: Value, after: &[&str]) -> Tiny {
    let module = |kind: &&str| json!({"type": format!("sentence_transformers.models.{kind}"), "path": if *kind == "Transformer" { "" } else { kind }});
    tiny.write(
        "modules.json",
        ["Transformer", "Pooling"].iter().chain(after).map(module).collect::<Value>().to_string(),
    );
    tiny.with("Pooling/config.json", pooling)
}

/// An export whose state for a token is `[id]`.
pub fn export() -> Tiny {
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8][..], bytes].concat();
    let integers = [field(1, b"input_ids"), field(2, &field(1, &[8, 7]))].concat();
    let axes = [field(1, b"axes"), vec![0x40, 2, 0xa0, 1, 7]].concat();
    let node = [field(1, b"input_ids"), field(2, b"states"), field(4, b"Unsqueeze"), field(5, &axes)].concat();
    let graph = [field(1, &node), field(11, &integers), field(12, &field(1, b"states"))].concat();
    let tiny = Tiny::new("bert").with("config.json", json!({"model_type": "other"}));
    tiny.write("onnx/model.onnx", [vec![8, 7], field(7, &graph), field(8, &[16, 11])].concat());
    tiny
}

#[test]
fn a_text_has_the_same_vector_in_any_company() {
    let tiny = Tiny::new("bert");
    let mut embedder = load(tiny.path());
    let word = |level: u8| format!("{} ", char::from(b'a' + level % 26));
    let text = |(start, len): (usize, u8)| tiny::noise("words").skip(start).take(len as usize / 3).map(word).collect();
    let texts: Vec<String> = tiny::noise("lengths").take(100).enumerate().map(text).collect();
    for pooling in [Pooling::Mean, Pooling::Cls, Pooling::Max, Pooling::Last] {
        embedder.set_pooling(pooling);
        for (text, vector) in texts.iter().zip(vectors(&embedder, &texts).chunks(32)).step_by(7) {
            assert_eq!(vector, vectors(&embedder, &[text]), "{pooling:?} of {text:?}");
        }
    }
    assert_eq!(embedder.embed(&[""; 0]).unwrap().vectors.sizes().unwrap(), [0, 32]);
}

#[test]
fn each_pooling_takes_what_it_names_from_an_export() {
    // The tokens are [0, 9, 30, 7, 2] and [0, 6, 8, 2].
    for (settings, wanted) in [
        (json!({"pooling_mode_mean_tokens": true, "pooling_mode_cls_token": false}), [9.6, 4.0]),
        (json!({"pooling_mode_cls_token": true}), [0.0, 0.0]),
        (json!({"pooling_mode": "max"}), [30.0, 8.0]),
        (json!({"pooling_mode": "lasttoken"}), [2.0, 2.0]),
    ] {
        let tiny = with_modules(export(), settings, &[]);
        assert_eq!(vectors(&load(tiny.path()), &["e z c", "b d"]), wanted);
        assert_eq!(vectors(&load(tiny.path().join("onnx/model.onnx")), &["e z c", "b d"]), wanted);
    }
}

#[test]
fn large_weights_outlive_their_files() {
    let tiny = with_modules(Tiny::new("bert"), json!({}), &["Dense"]).with("Dense/config.json", json!({"bias": false}));
    let widen = |shape: &Value| {
        Value::from_iter(shape.as_array().unwrap().iter().map(|n| if n == 64 { json!(1024) } else { n.clone() }))
    };
    let shapes = tiny::REFERENCES["bert"]["shapes"].as_object().unwrap();
    let network = Value::from_iter(shapes.iter().map(|(name, shape)| (name.clone(), widen(shape))));
    let files = [("model.safetensors", network), ("Dense/model.safetensors", json!({"linear.weight": [1024, 32]}))];
    for (file, shapes) in &files {
        // Only large weights in a large file are read late.
        let mut weights = tiny::weights_of(shapes);
        weights.push(("unused".into(), vec![4 << 20], vec![0.0; 4 << 20]));
        tiny.write(file, tiny::safetensors(&weights, "F32", f32::to_le_bytes));
    }
    let (expected, embedder) = (vectors(&load(tiny.path()), &TEXTS), load(tiny.path()));
    files.iter().for_each(|(file, _)| tiny.write(file, ""));
    assert_eq!(vectors(&embedder, &TEXTS), expected);
}

#[test]
fn dense_layers_and_normalizing_follow_the_pooling() {
    let tiny = with_modules(Tiny::new("bert"), json!({}), &["Dense", "Normalize"]).with("Dense/config.json", json!({}));
    let first_two = (0..64).map(|index| f32::from(index % 33 == 0)).collect();
    let layer = [("linear.weight".into(), vec![2, 32], first_two), ("linear.bias".into(), vec![2], vec![0.5, 0.0])];
    tiny.write("Dense/model.safetensors", tiny::safetensors(&layer, "F32", f32::to_le_bytes));
    let pooled = expected("bert", "embeddings");
    let (x, y) = ((pooled[0] + 0.5).tanh(), pooled[1].tanh());
    assert!(relative_error(&vectors(&load(tiny.path()), &TEXTS[..1]), &[x / x.hypot(y), y / x.hypot(y)]) < 1e-4);
}

#[test]
fn long_texts_are_cut_and_reported() {
    let tiny = Tiny::new("bert").with("sentence_bert_config.json", json!({"max_seq_length": 5}));
    let mut embedder = load(tiny.path());
    let embeddings = embedder.embed(&["a b c", "a b c d"]).unwrap();
    let values = embeddings.vectors.to_vec::<f32>().unwrap();
    assert!(relative_error(&values[..32], &values[32..]) < 1e-6);
    assert_eq!(embeddings.truncated, [1]);

    embedder.set_max_length(24).unwrap();
    assert_eq!(embedder.embed(&["a ".repeat(22), "a ".repeat(23)]).unwrap().truncated, [1]);
    assert!(embedder.set_max_length(25).unwrap_err().to_string().contains("at most 24"));
    assert!(embedder.set_max_length(2).unwrap_err().to_string().contains("no room"));
}

#[test]
fn a_cut_is_reported_with_no_special_tokens_too() {
    let words = json!({"type": "WordLevel", "vocab": {"a": 5, "b": 8}, "unk_token": "a"});
    let tiny = export().with("tokenizer.json", json!({"pre_tokenizer": {"type": "Whitespace"}, "model": words}));
    let mut embedder = load(tiny.path());
    embedder.set_max_length(3).unwrap();
    let embeddings = embedder.embed(&["a a b", "a a b b", "a a b b b", ""]).unwrap();
    assert_eq!(embeddings.vectors.to_vec::<f32>().unwrap(), [6.0, 6.0, 6.0, 0.0]);
    assert_eq!(embeddings.truncated, [1, 2]);
}

#[test]
fn added_tokens_follow_a_list_of_word_pieces() {
    // The export's mean is that of the tokens' numbers.
    let tiny = export().with("added_tokens.json", json!({"roof": 31, "eaves": 32}));
    assert_eq!(vectors(&load(tiny.path()), &["Roof", "eaves eaves"]), [(31.0 + 2.0) / 3.0, (64.0 + 2.0) / 4.0]);
}

#[test]
fn a_prompt_of_the_callers_acts_as_the_models_default_would() {
    let with_default = |name: Value| {
        let prompts = json!({"prompts": {"query": "q u ", "passage": "p "}, "default_prompt_name": name});
        let tiny = with_modules(Tiny::new("bert"), json!({"include_prompt": false}), &[]);
        load(tiny.with("config_sentence_transformers.json", prompts).path())
    };
    let (embedder, inputs) = (with_default(json!("passage")), TEXTS.map(Input::Text));
    let with = |options| embedder.embed_with(&inputs, &options).map(|it| it.vectors.to_vec::<f32>().unwrap());
    let queries = vectors(&with_default(json!("query")), &TEXTS);
    assert_ne!(vectors(&embedder, &TEXTS), queries);
    assert_eq!(with(EmbedOptions::default().prompt_name("query")).unwrap(), queries);
    assert_eq!(with(EmbedOptions::default().prompt("q u ")).unwrap(), queries);
    assert!(relative_error(&with(EmbedOptions::default().prompt("")).unwrap(), &expected("bert", "embeddings")) < 1e-4);
    let message = with(EmbedOptions::default().prompt_name("title")).unwrap_err().to_string();
    assert!(message.contains(r#"no prompt named "title"; it has "query", "passage""#), "{message}");
}

#[test]
fn normalising_can_be_added_after_the_width_is_cut_or_left_out() {
    let tiny = with_modules(Tiny::new("bert"), json!({}), &["Normalize"]);
    let embedder = load(tiny.with("config_sentence_transformers.json", json!({"truncate_dim": 8})).path());
    let with = |options| embedder.embed_with(&[Input::Text(TEXTS[0])], &options).unwrap().vectors.to_vec().unwrap();
    let raw = &expected("bert", "embeddings")[..32];
    let over =
        |part: &[f32]| Vec::from_iter(raw[..8].iter().map(|x| x / part.iter().map(|x| x * x).sum::<f32>().sqrt()));
    assert!(relative_error(&with(EmbedOptions::default()), &over(raw)) < 1e-4);
    assert!(relative_error(&with(EmbedOptions::default().normalize(true)), &over(&raw[..8])) < 1e-4);
    assert!(relative_error(&with(EmbedOptions::default().normalize(false)), &raw[..8]) < 1e-4);
}
