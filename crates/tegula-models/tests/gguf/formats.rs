//! Each type of tensor against the same weights as `f32`.

use serde_json::json;
use tegula_core::{bf16, f16};
use tegula_models::{Generator, LoadOptions, Quantization};
use tegula_runtime::quantization::gguf::Format;

use crate::convert::{Model, transposed};
use crate::writer::{Gguf, Tensor};
use crate::{assert_close, assert_fails, tiny};

/// What rounding the inputs of products to 8 bits costs.
const INPUT_ROUNDING: f32 = 0.03;
/// What a cache of 16 bits costs.
const CACHE_ROUNDING: f32 = 2e-3;

/// A format's name and number, where its scale is in a block, and the multiple of that which follows it, if one does.
type Layout = (&'static str, u32, usize, Option<f32>);

const FORMATS: [Layout; 11] = [
    ("q8_0", 8, 0, None),
    ("q4_0", 2, 0, None),
    ("q4_1", 3, 0, Some(-7.5)),
    ("q5_0", 6, 0, None),
    ("q5_1", 7, 0, Some(-15.5)),
    ("iq4_nl", 20, 0, None),
    ("q2_k", 10, 80, Some(1.5)),
    ("q3_k", 11, 108, None),
    ("q4_k", 12, 0, Some(7.5)),
    ("q5_k", 13, 0, Some(15.5)),
    ("q6_k", 14, 208, None),
];

fn layout(name: &str) -> Layout {
    FORMATS.into_iter().find(|layout| layout.0 == name).unwrap()
}

/// Random blocks for a layer of this shape, and the weights that they stand for.
fn random_blocks((name, _, place, offset): Layout, [rows, inputs]: [usize; 2], seed: u64) -> (Vec<u8>, Vec<f32>) {
    let (format, mut rng) = (Format::named(name).unwrap(), fastrand::Rng::with_seed(seed));
    let mut bytes = vec![0; rows * inputs / format.block_len() * format.block_bytes()];
    rng.fill(&mut bytes);
    let mut scaled = |scale: f32, rows: usize| {
        let fields = [scale].into_iter().chain(offset.map(|times| times * scale));
        let fields = Vec::from_iter(fields.flat_map(|field| f16::from_f32(field).to_le_bytes()));
        bytes
            .chunks_mut(format.block_bytes())
            .for_each(|block| block[place..][..fields.len()].copy_from_slice(&fields));
        let used = &bytes[..rows * inputs / format.block_len() * format.block_bytes()];
        let blocks = tegula_runtime::Tensor::from_slice(used, [used.len()]).unwrap();
        format.dequantize(&blocks, &[rows, inputs].into()).unwrap().to_vec::<f32>().unwrap()
    };
    let length = scaled(1.0, 1).iter().map(|weight| weight * weight).sum::<f32>().sqrt();
    let weights = scaled(length.recip(), rows);
    (bytes, weights)
}

/// A tiny model with one layer, which is eight times as wide so that a row is a whole block of any format.
fn widened(name: &str) -> Model {
    let (mut model, mut shapes) = (Model::named(name), json!({}));
    for (name, shape, _) in
        model.weights.iter().filter(|(name, ..)| !name.contains("layers.1") && !name.contains("h.1"))
    {
        let is_count =
            |axis| axis == 0 && ["embed", "wte", "wpe", "lm_head", "mlp.gate."].iter().any(|it| name.contains(it));
        shapes[name] =
            shape.iter().enumerate().map(|(axis, size)| if is_count(axis) { *size } else { 8 * size }).collect();
    }
    for (key, value) in model.config.as_object_mut().unwrap() {
        match key.as_str() {
            "hidden_size" | "intermediate_size" | "moe_intermediate_size" | "head_dim" | "n_embd" => {
                *value = json!(8 * value.as_u64().unwrap());
            }
            "num_hidden_layers" | "n_layer" => *value = json!(1),
            "layer_types" => *value = json!([value[0]]),
            _ => {}
        }
    }
    Model { weights: tiny::weights_of(&shapes), ..model }
}

/// A model whose matrices are in the formats that `choose` gives for their names, and its twin in `f32`.
pub fn quantized(name: &str, choose: impl Fn(&str) -> Option<&'static str>) -> (Gguf, Model) {
    let (model, mut tensors) = (widened(name), vec![]);
    let mut twin = model.clone();
    for (seed, (name, shape, values)) in twin.weights.iter_mut().enumerate() {
        // The router's rounding would change which experts run, so no quantizer touches it.
        let Some(format) = choose(name).filter(|_| shape.len() == 2 && !name.contains("mlp.gate.")).map(layout) else {
            values.iter_mut().filter(|_| shape.len() == 2).for_each(|value| *value /= 2.0);
            tensors.push(model.tensor(name, shape, values));
            continue;
        };
        let stored = if model.is_transposed(name) { [shape[1], shape[0]] } else { [shape[0], shape[1]] };
        let (bytes, weights) = random_blocks(format, stored, seed as u64);
        *values = if model.is_transposed(name) { transposed(&weights, stored[0]) } else { weights };
        let rows = Vec::from_iter(bytes.chunks(bytes.len() / stored[0]));
        let bytes = model.row_order(name, stored[0]).into_iter().flat_map(|row| rows[row]).copied().collect();
        tensors.push(Tensor { name: name.clone(), shape: stored.into(), type_code: format.1, bytes, offset: None });
    }
    (model.gguf_of(tensors), twin)
}

#[test]
fn each_block_format_matches_its_twin() {
    for (format, ..) in FORMATS {
        let (gguf, twin) = quantized("llama", |_| Some(format));
        assert_close(format, &gguf.load().unwrap(), &twin.original(), INPUT_ROUNDING);
    }
}

#[test]
fn formats_may_be_mixed_in_any_architecture() {
    let mixture = |name: &str| match name {
        _ if name.contains("v_proj") || name.contains("down_proj") || name.contains("embed") => Some("q6_k"),
        _ if name.contains("up_proj") => Some("q5_0"),
        _ if name.contains("o_proj") => None,
        _ => Some("q4_k"),
    };
    for name in ["gpt2", "llama-linear", "phi3", "qwen2", "qwen3_moe"] {
        let (gguf, twin) = quantized(name, mixture);
        // With all experts in use, a rounding cannot change which they are.
        let experts = twin.config.get("num_local_experts").cloned();
        let gguf = gguf.with(json!({"qwen3moe.expert_used_count": experts}));
        let twin = twin.with(json!({"num_experts_per_tok": experts}));
        assert_close(name, &gguf.load().unwrap(), &twin.original(), INPUT_ROUNDING);
    }
    let (gguf, twin) =
        quantized("llama", |name| (!name.contains("k_proj") && !name.contains("gate")).then_some("q8_0"));
    assert_close("floats between blocks", &gguf.load().unwrap(), &twin.original(), INPUT_ROUNDING);
}

#[test]
fn both_kinds_of_half_float_are_read() {
    let encoders: [fn(f32) -> [u8; 2]; 2] = [|x| f16::from_f32(x).to_le_bytes(), |x| bf16::from_f32(x).to_le_bytes()];
    for name in ["gpt2", "llama-linear", "qwen3_moe"] {
        let model = Model::named(name);
        for (type_code, encode) in [1, 30].into_iter().zip(encoders) {
            let mut gguf = model.gguf();
            for tensor in gguf.tensors.iter_mut().filter(|tensor| tensor.shape.len() > 1) {
                let bytes = tensor.bytes.as_chunks().0.iter().flat_map(|&float| encode(f32::from_le_bytes(float)));
                (tensor.type_code, tensor.bytes) = (type_code, bytes.collect());
            }
            assert_close(name, &gguf.load().unwrap(), &model.original(), CACHE_ROUNDING);
        }
    }
}

#[test]
fn only_floats_are_quantized_at_load() {
    let (folder, options) = (tempfile::TempDir::new().unwrap(), LoadOptions::default().quantize(Quantization::Int8));
    let load = |gguf: Gguf| {
        std::fs::write(folder.path().join("model.gguf"), gguf.bytes()).unwrap();
        Generator::load(folder.path(), &options)
    };
    let model = Model::named("llama");
    assert_close("int8", &load(model.gguf()).unwrap(), &model.original(), INPUT_ROUNDING);
    assert_fails(load(quantized("llama", |_| Some("q8_0")).0), "is quantized already");
}

#[test]
fn another_type_is_refused_with_its_tensor() {
    for (code, name) in [(23, "IQ4_XS"), (16, "IQ2_XXS"), (26, "I32"), (4, "number 4")] {
        let gguf = Model::named("llama").gguf().with_tensor("blk.1.ffn_up.weight", |tensor| tensor.type_code = code);
        assert_fails(
            gguf.load(),
            &format!("the tensor blk.1.ffn_up.weight: its type is {name}, which is not supported"),
        );
    }
}
