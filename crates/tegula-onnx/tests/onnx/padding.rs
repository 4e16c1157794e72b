//! No result depends on what lies behind a mask, in padding, or in a cache's unwritten slots.

use tegula_onnx::Value;

use crate::build::*;
use crate::specialised_operators::{apply, assert_close, wavy, wavy_tensor};

const WILD: [f32; 5] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, -1e30];
const KEYS: usize = 5;
/// How many keys are real in each of two sequences.
const LENGTHS: [usize; 2] = [2, 4];

/// Two sequences of [`KEYS`] positions, with `fill` after their real ones.
fn padded(shape: &[usize], fill: f32) -> Value {
    let (mut values, width) = (wavy(shape.iter().product()), shape[shape.len() - 1]);
    let sequence = values.len() / 2;
    for (at, value) in values.iter_mut().enumerate() {
        if at / width % KEYS >= LENGTHS[at / sequence] {
            *value = fill;
        }
    }
    tensor(&values, shape)
}

/// `real` or `padding`, for each key of each sequence.
fn per_key<T: tegula_core::Element>(real: T, padding: T, shape: &[usize]) -> Value {
    let sequence = |length| (0..KEYS).map(move |key| if key < length { real } else { padding });
    tensor(&Vec::from_iter(LENGTHS.into_iter().flat_map(sequence)), shape)
}

/// Checks that the results are the same whatever fills the padding.
#[track_caller]
fn assert_hidden(results: impl Fn(f32) -> Vec<f32>) {
    let expected = results(0.5);
    assert!(expected.iter().all(|x| x.is_finite()) && expected.iter().any(|&x| x != 0.0));
    WILD.into_iter().for_each(|fill| assert_eq!(results(fill), expected, "with {fill}"));
}

fn all_of(node: &NodeProto, inputs: &[Value]) -> Vec<f32> {
    apply(node.clone(), inputs).unwrap().iter().flat_map(elements::<f32>).collect()
}

#[test]
fn the_standard_attention_hides_keys_and_values() {
    let short_mask = tensor(&[0.0_f32; 2], &[1, 2]);
    let masks = [per_key(true, false, &[2, 1, 1, KEYS]), per_key(0.3, f32::NEG_INFINITY, &[2, 1, 1, KEYS]), short_mask];
    let mut cases = Vec::from_iter(masks.map(|mask| (node("y = Attention(q, k, v, extra)"), Some(mask))));
    cases.push((node("y = Attention(q, k, v, , , , extra)"), Some(vector(&LENGTHS.map(|length| length as i64)))));
    cases.push((node("y = Attention(q, k, v)").with("is_causal", 1), None));
    cases.push((node("y = Attention(q, k, v)").with("right_window_size", 0), None));
    for (attention, extra) in cases {
        for attention in [attention.clone(), attention.with("softcap", 2.0)] {
            assert_hidden(|fill| {
                let cache = padded(&[2, 2, KEYS, 4], fill);
                let inputs = [wavy_tensor(&[2, 4, 2, 4]), cache.clone(), cache];
                all_of(&attention, &Vec::from_iter(inputs.into_iter().chain(extra.clone())))
            });
        }
    }
}

#[test]
fn key_padding_hides_keys_and_values() {
    for mask in [vector(&LENGTHS.map(|length| length as i32)), per_key(1, 0, &[2, KEYS])] {
        let across = node("y = com.microsoft.MultiHeadAttention(q, k, v, , mask)").with("num_heads", 2);
        assert_hidden(|fill| {
            let keys = padded(&[2, KEYS, 8], fill);
            all_of(&across, &[wavy_tensor(&[2, 3, 8]), keys.clone(), keys, mask.clone()])
        });
        for causal in [0, 1] {
            let within = node("y = com.microsoft.Attention(x, w, b, mask)").with("num_heads", 2);
            let within = within.with("unidirectional", causal);
            assert_hidden(|fill| {
                let inputs = [padded(&[2, KEYS, 4], fill), wavy_tensor(&[4, 12]), wavy_tensor(&[12]), mask.clone()];
                let results = all_of(&within, &inputs);
                results.chunks(KEYS * 4).zip(LENGTHS).flat_map(|(all, length)| all[..length * 4].to_vec()).collect()
            });
        }
    }
}

#[test]
fn a_mild_penalty_hides_nothing_and_nor_does_one_on_every_key() {
    let attention = node("y = com.microsoft.MultiHeadAttention(q, k, v, , mask)").with("num_heads", 1);
    let result = |attention: &NodeProto, mask: [i32; 2]| {
        let [query, key] = [&[0.0_f32][..], &[0.0; 2]].map(|x| tensor(x, &[1, x.len(), 1]));
        all_of(attention, &[query, key, tensor(&[0.0_f32, 6.0], &[1, 2, 1]), tensor(&mask, &[1, 2])])
    };
    assert_close(&result(&attention, [0, 0]), &[3.0]);
    assert_close(&result(&attention.with("mask_filter_value", -std::f32::consts::LN_2), [1, 0]), &[2.0]);
}

#[test]
fn unwritten_slots_reach_neither_the_result_nor_the_next_cache() {
    let plain = node("y, keys, values = com.microsoft.GroupQueryAttention(x, , , k, v, last, total)");
    let plain = plain.with("num_heads", 2).with("kv_num_heads", 1);
    let variants = [
        plain.clone().with("softcap", 2.0),
        plain.clone().with("smooth_softmax", 1),
        plain.clone().with("local_window_size", 2),
        plain,
    ];
    for attention in variants {
        assert_hidden(|fill| {
            let (cache, last) = (padded(&[2, 1, KEYS, 4], fill), vector(&LENGTHS.map(|length| length as i32)));
            all_of(&attention, &[wavy_tensor(&[2, 1, 16]), cache.clone(), cache, last, scalar(KEYS as i32)])
        });
        for total in [3, KEYS as i32] {
            assert_hidden(|fill| {
                let cache = tensor(&elements::<f32>(&padded(&[2, 1, KEYS, 4], fill))[..KEYS * 4], &[1, 1, KEYS, 4]);
                all_of(&attention, &[wavy_tensor(&[1, 1, 16]), cache.clone(), cache, vector(&[2]), scalar(total)])
            });
        }
    }
}

#[test]
fn a_recurrent_net_stops_at_each_length() {
    for (outputs, name, gates) in [("y, h", "RNN", 1), ("y, h", "GRU", 3), ("y, h, c", "LSTM", 4)] {
        let net = node(&format!("{outputs} = {name}(x, w, r, , lengths, first)"));
        let net = net.with("direction", "bidirectional").with("layout", 1);
        let results = |fill, lengths: [usize; 2]| {
            let (w, r) = (wavy_tensor(&[2, gates * 3, 4]), wavy_tensor(&[2, gates * 3, 3]));
            let lengths = vector(&lengths.map(|length| length as i32));
            all_of(&net, &[padded(&[2, KEYS, 4], fill), w, r, lengths, wavy_tensor(&[2, 2, 3])])
        };
        assert_hidden(|fill| results(fill, LENGTHS));
        assert!(results(f32::NAN, [0, 0]).iter().all(|&x| x == 0.0));
    }
}
