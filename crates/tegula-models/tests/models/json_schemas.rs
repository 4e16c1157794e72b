//! Output under a JSON schema. Random weights know nothing of JSON, so whatever is valid is the grammar's doing.

use serde_json::{Value, json};
use tegula_core::Status;
use tegula_models::{Finish, GenerateOptions, Generator};

use crate::generate::{finished, load, special};
use crate::tiny::Tiny;

fn record() -> Value {
    json!({
        "$defs": {"size": {"type": "integer", "minimum": -3, "maximum": 12}},
        "type": "object",
        "properties": {
            "name": {"type": "string", "minLength": 1, "maxLength": 4},
            "kind": {"enum": ["é .", null]},
            "sizes": {"type": "array", "items": {"$ref": "#/$defs/size"}, "minItems": 1, "maxItems": 3},
            "code": {"type": "string", "pattern": "^[A-F]{2}$"},
        },
        "required": ["name", "kind", "sizes"],
        "additionalProperties": false,
    })
}

fn assert_is_record(text: &str) {
    let value: Value = serde_json::from_str(text).unwrap_or_else(|cause| panic!("{text}: {cause}"));
    let (sizes, code) = (value["sizes"].as_array().unwrap(), value.get("code").map(|code| code.as_str().unwrap()));
    assert!(text.starts_with(r#"{"name":"#), "{text}");
    assert!((1..=4).contains(&value["name"].as_str().unwrap().chars().count()), "{text}");
    assert!([json!("é ."), json!(null)].contains(value.get("kind").unwrap()), "{text}");
    assert!((1..=3).contains(&sizes.len()), "{text}");
    assert!(sizes.iter().all(|size| (-3.0..=12.0).contains(&size.as_f64().unwrap())), "{text}");
    assert!(code.is_none_or(|code| code.len() == 2 && code.chars().all(|it| ('A'..='F').contains(&it))), "{text}");
    assert_eq!(value.as_object().unwrap().len(), 3 + usize::from(code.is_some()), "{text}");
}

pub fn sampled(seed: u64) -> GenerateOptions {
    GenerateOptions::default().temperature(seed.min(3) as f32).top_k(seed as usize % 2 * 50).seed(seed)
}

fn answer(generator: &Generator, options: &GenerateOptions) -> String {
    let (pieces, _, finish) = finished(generator.chat(&[("user", "x")], options));
    assert_eq!(finish, Finish::Stop, "{pieces:?}");
    pieces.concat()
}

fn chatty() -> Tiny {
    Tiny::new("llama").with("tokenizer_config.json", json!({"chat_template": "{{ messages[0].content }}"}))
}

#[test]
fn whatever_is_sampled_fits_the_schema() {
    // None of these may cut the JSON short.
    let settings = json!({"eos_token_id": [257, b'"'], "stop_strings": "na", "suppress_tokens": [b'{']});
    let generator = load(&chatty().with("generation_config.json", settings));
    for seed in 0..12 {
        let options = sampled(seed).json_schema(record()).stop(",").stop("<s>").logit_bias(257, 100.0);
        assert_is_record(&answer(&generator, &options));
    }
}

#[test]
fn sentencepiece_tokens_and_their_bytes_follow_a_schema() {
    let words = ["<unk>", "<s>", "▁", "x", "▁{", "{\"", "\":", "▁\"", "\",", "name", "]}", "▁.", "é", "▁[", "10"];
    let bytes = (0x20..0xf0).map(|byte| format!("<0x{byte:02X}>"));
    let pieces = words.map(String::from).into_iter().chain(bytes);
    let tokenizer = json!({
        "added_tokens": [special(0, "<unk>"), special(1, "<s>")],
        "model": {"type": "BPE", "merges": [], "byte_fallback": true, "vocab": Value::from_iter(pieces.zip(0..))},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]},
    });
    let tiny = chatty().with("tokenizer_config.json", json!({"tokenizer_class": "PreTrainedTokenizerFast"}));
    tiny.write("tokenizer.json", tokenizer.to_string());
    let (generator, mut first_tokens) = (load(&tiny), vec![]);
    for seed in 0..12 {
        let mut reply = generator.chat(&[("user", "x")], &sampled(seed).json_schema(record()).logprobs(0)).unwrap();
        let text: String = reply.by_ref().map(Result::unwrap).collect();
        assert_is_record(&text);
        assert_eq!(Vec::from_iter(reply.logprobs().iter().flat_map(|it| it.chosen.bytes.clone())), text.as_bytes());
        first_tokens.push(words.get(reply.token_ids()[0] as usize).copied());
    }
    assert!(first_tokens.contains(&Some("▁{")));
}

#[test]
fn any_object_and_a_bare_number_end_where_they_are_valid() {
    let generator = load(&chatty().with("generation_config.json", json!({"eos_token_id": 257})));
    for seed in 1..6 {
        let options = sampled(seed).temperature(1.0).logit_bias(b'"'.into(), 4.0).logit_bias(b'}'.into(), 3.0);
        let text = answer(&generator, &options.json_object());
        assert!(serde_json::from_str::<Value>(&text).unwrap().is_object(), "{text}");
        let number = sampled(seed).json_schema(json!({"type": "integer", "minimum": 100})).logit_bias(257, 100.0);
        assert!((100..1000).contains(&answer(&generator, &number).parse::<u32>().unwrap()));
    }
    let cut = finished(generator.complete("x", &GenerateOptions::default().json_schema(record()).max_tokens(3)));
    assert_eq!((cut.0.concat().as_str(), cut.2), (r#"{"n"#, Finish::MaxTokens));
}

#[test]
fn other_keys_come_only_if_the_schema_asks_and_are_never_a_listed_one_in_another_spelling() {
    let generator = load(&chatty());
    let text = |schema| {
        let options = GenerateOptions::default().json_schema(schema).max_tokens(30).logit_bias(b' '.into(), -100.0);
        let wish = [(b',', 20.0), (b'\\', 90.0), (b'u', 80.0)];
        let options = wish.into_iter().fold(options, |options, (byte, bias)| options.logit_bias(byte.into(), bias));
        finished(generator.complete("x", &options)).0.concat()
    };
    let with = |key: &str| json!({"type": "object", "properties": {key: {"const": 1}}, "required": [key]});
    let nested = json!({"$defs": {"a": with("a")}, "type": "array", "items": {"$ref": "#/$defs/a"}, "minItems": 2, "maxItems": 2});
    assert_eq!(text(nested), r#"[{"a":1},{"a":1}]"#);
    assert!(text(json!({"allOf": [with("a"), with("b")]})).starts_with(r#"{"a":1,"b":1"#));
    let mut open = with("a");
    open["additionalProperties"] = true.into();
    let text = text(open);
    assert!(text.starts_with(r#"{"a":1,"\"#) && !text.contains(r"\u"), "{text}");
}

#[test]
fn a_number_keeps_within_its_bounds_though_the_model_would_rather_stop() {
    let generator = load(&chatty().with("generation_config.json", json!({"eos_token_id": 257})));
    let draft_4 = "http://json-schema.org/draft-04/schema#";
    for (mut schema, low, high) in [
        (json!({"exclusiveMinimum": 0, "exclusiveMaximum": 0.5}), 0.0, 0.5),
        (json!({"exclusiveMinimum": -0.5, "exclusiveMaximum": 0}), -0.5, 0.0),
        (json!({"exclusiveMinimum": -3.5, "exclusiveMaximum": -3, "multipleOf": 0.25}), -3.5, -3.0),
        (json!({"$schema": draft_4, "minimum": 2, "exclusiveMinimum": true, "maximum": 2.5}), 2.0, 2.6),
        (json!({"exclusiveMinimum": 0, "maximum": f64::MAX, "multipleOf": 1}), 0.0, f64::MAX),
        (json!({"minimum": i64::MIN, "exclusiveMaximum": 0}), f64::MIN, 0.0),
    ] {
        schema["type"] = "number".into();
        for seed in 0..3 {
            let text = answer(&generator, &sampled(seed).json_schema(&schema).logit_bias(257, 100.0));
            assert!(text.parse::<f64>().is_ok_and(|number| low < number && number < high), "{text} for {schema}");
        }
    }
}

#[test]
fn what_cannot_be_enforced_is_refused_by_name() {
    let links = |count: usize, link: fn(Value) -> Value| {
        let links = (0..count).map(|index| link(json!(format!("#/$defs/all/{}", index + 1))));
        json!({"$defs": {"all": Value::from_iter(links.chain([json!({})]))}, "$ref": "#/$defs/all/0"})
    };
    let doubling =
        |next| json!({"properties": {"a": {"type": "object", "$ref": next}, "b": {"type": "object", "$ref": next}}});
    let generator = load(&chatty());
    for (schema, cause) in [
        (json!({"type": "array", "uniqueItems": true}), "uniqueItems"),
        (json!({"properties": {"a": {"not": {}}}, "x-guidance": {"lenient": true}}), "\"not\""),
        (json!({"if": {}, "then": {}}), "\"if\""),
        (json!({"oneOf": [{"type": "integer"}, {"type": "number"}]}), "oneOf"),
        (json!({"type": "object", "minProperties": 2}), "minProperties"),
        (json!({"type": "string", "format": "colour"}), "colour"),
        (json!({"type": "string", "pattern": "(?=a)"}), "cannot be enforced"),
        (json!({"type": "integer", "minimum": 2, "maximum": 1}), "minimum"),
        (json!({"type": "é".repeat(80), "minimum": "é".repeat(80)}), "Invalid type"),
        (json!({"enum": [[9007199254740993_u64]]}), "enum has 9007199254740993"),
        (json!({"maximum": -1e30}), "maximum has"),
        (
            json!({"minProperties": 1, "properties": Value::from_iter((0..101).map(|key| (key.to_string(), true)))}),
            "100 properties",
        ),
        (json!({"$ref": "other.json"}), "$ref"),
        (json!({"$ref": "#"}), "cannot be enforced"),
        (json!(false), "cannot be enforced"),
        (json!("object"), "not a string"),
        (json!({"description": "a".repeat(1 << 20)}), "1048576 bytes"),
        (json!({"properties": Value::from_iter((0..501).map(|key| (key.to_string(), true)))}), "500 keys"),
        (links(5000, |next| json!({"$ref": next})), "100 levels"),
        (links(25, doubling), "100000 values"),
    ] {
        let error = generator.complete("x", &GenerateOptions::default().json_schema(schema)).unwrap_err();
        assert!(error.to_string().contains(cause) && error.status() == Status::InvalidArgument, "{cause}: {error}");
    }
    let widest = json!({"properties": Value::from_iter((0..500).map(|key| (key.to_string(), true)))});
    for schema in [links(95, |next| json!({"$ref": next})), widest, json!({"items": {"$ref": "#"}})] {
        finished(generator.complete("x", &GenerateOptions::default().json_schema(schema).max_tokens(3)));
    }
}
