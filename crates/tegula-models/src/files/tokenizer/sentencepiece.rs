//! SentencePiece's own file, which some models have in place of `tokenizer.json`.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::{DecodeError, Message};
use serde_json::{Value, json};

/// The fields of `sentencepiece_model.proto` that a unigram model needs.
#[derive(Message)]
struct Model {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<Piece>,
    #[prost(message, optional, tag = "3")]
    normalizer: Option<Normalizer>,
}

#[derive(Message)]
struct Piece {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(float, tag = "2")]
    score: f32,
}

#[derive(Message)]
struct Normalizer {
    #[prost(bytes = "vec", tag = "2")]
    character_map: Vec<u8>,
}

/// The vocabulary and the table of characters, as `tokenizer.json` would have them.
pub fn read(file: &[u8]) -> Result<Value, DecodeError> {
    let Model { pieces, normalizer } = Model::decode(file)?;
    let map = normalizer.map(|it| it.character_map).filter(|map| !map.is_empty());
    Ok(json!({
        "model": {"vocab": Value::from_iter(pieces.into_iter().map(|piece| json!([piece.text, piece.score])))},
        "normalizer": map.map(|map| json!({"type": "Precompiled", "precompiled_charsmap": BASE64_STANDARD.encode(map)})),
    }))
}
