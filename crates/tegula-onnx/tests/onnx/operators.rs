//! What ONNX's own cases leave out: they use each operator's newest opset, at fixed sizes.

use tegula_onnx::Value;

use crate::build::*;

/// Runs one node on `x`, declared with free sizes, and gives the shape and elements of `y`.
pub fn apply(opset: i64, main: impl FnOnce(&str) -> GraphProto, x: Value) -> (Vec<usize>, Vec<f32>) {
    let declaration = format!("x: float[{}]", vec!["_"; sizes(&x).len()].join(", "));
    let y = &main(&declaration).at_opset(opset).load().unwrap().run(&[x]).unwrap()[0];
    (sizes(y), elements(y))
}

pub fn apply_node(opset: i64, node: NodeProto, x: Value) -> (Vec<usize>, Vec<f32>) {
    apply(opset, |x| graph(&[x], [node], &["y"]), x)
}

pub fn counting(shape: &[usize]) -> Value {
    tensor(&(0..shape.iter().product()).map(|i: usize| i as f32).collect::<Vec<_>>(), shape)
}

#[test]
fn softmax_spans_the_trailing_axes_until_opset_13() {
    let at = |opset| apply_node(opset, node("y = Softmax(x)").with("axis", 1), tensor(&[0.0_f32; 8], &[1, 2, 4])).1;
    assert_eq!((at(12), at(13)), (vec![0.125; 8], vec![0.5; 8]));
}

#[test]
fn old_opsets_take_attributes_where_new_ones_take_inputs() {
    let cases = [
        (
            9,
            node("y = Slice(x)").with("starts", vec![1]).with("ends", vec![9]).with("axes", vec![1]),
            vec![1, 2],
            vec![1.0, 2.0],
        ),
        (10, node("y = Clip(x)").with("min", 0.5).with("max", 1.5), vec![1, 3], vec![0.5, 1.0, 1.5]),
        (10, node("y = Pad(x)").with("pads", vec![0, -2, 0, 1]).with("value", 7.0), vec![1, 2], vec![2.0, 7.0]),
        (12, node("y = ReduceSum(x)").with("axes", vec![1]), vec![1, 1], vec![3.0]),
        (17, node("y = ReduceMax(x)").with("axes", vec![1]).with("keepdims", 0), vec![1], vec![2.0]),
        (12, node("y = Squeeze(x)").with("axes", vec![0]), vec![3], vec![0.0, 1.0, 2.0]),
        (12, node("y = Unsqueeze(x)").with("axes", vec![-1, 0]), vec![1, 1, 3, 1], vec![0.0, 1.0, 2.0]),
        (12, node("a, y = Split(x)").with("axis", 1).with("split", vec![2, 1]), vec![1, 1], vec![2.0]),
        (9, node("y, i = TopK(x)").with("k", 2), vec![1, 2], vec![2.0, 1.0]),
    ];
    for (opset, node, shape, values) in cases {
        let name = node.op_type.clone();
        assert_eq!(apply_node(opset, node, counting(&[1, 3])), (shape, values), "{name}");
    }
}

#[test]
fn group_normalization_scales_each_group_in_opset_18() {
    let normalize = node("y = GroupNormalization(x, scale, bias)").with("num_groups", 2).with("epsilon", 0.0);
    let main = |x: &str| {
        graph(&[x], [normalize], &["y"]).weight("scale", &[1.0_f32, 2.0], &[2]).weight("bias", &[0.0_f32, 10.0], &[2])
    };
    assert_eq!(apply(18, main, counting(&[1, 4, 1])).1, [-1.0, 1.0, 8.0, 12.0]);
}

#[test]
fn squeezing_every_unit_axis_waits_for_the_sizes() {
    let model = graph(&["x: float[a, b]"], [node("s = Squeeze(x)"), node("y = Neg(s)")], &["y"]).load().unwrap();
    for (given, expected) in [([1, 3], &[3][..]), ([2, 3], &[2, 3]), ([1, 1], &[])] {
        assert_eq!(sizes(&model.run(&[counting(&given)]).unwrap()[0]), expected);
    }
}

#[test]
fn a_shape_that_comes_from_data_may_hold_0_and_minus_1() {
    let model = graph(&["x: float[a, b]", "shape: int64[2]"], [node("y = Reshape(x, shape)")], &["y"]).load().unwrap();
    for (shape, expected) in [([0_i64, -1], [2, 6]), ([-1, 3], [4, 3]), ([2, 0], [2, 6]), ([12, 1], [12, 1])] {
        assert_eq!(sizes(&model.run(&[counting(&[2, 6]), vector(&shape)]).unwrap()[0]), expected);
    }
}

#[test]
fn automatic_padding_follows_the_size() {
    for (mode, length, expected) in
        [("SAME_UPPER", 4, &[3.0, 5.0][..]), ("SAME_LOWER", 4, &[1.0, 6.0]), ("SAME_UPPER", 5, &[1.0, 6.0, 7.0])]
    {
        let conv = node("y = Conv(x, w)").with("auto_pad", mode).with("strides", vec![2]);
        let main = |x: &str| graph(&[x], [conv], &["y"]).weight("w", &[1.0_f32; 3], &[1, 1, 3]);
        assert_eq!(apply(11, main, counting(&[1, 1, length])).1, expected, "{mode} of {length}");
    }
}

#[test]
fn max_pool_indices_count_through_batches_and_channels() {
    let pool =
        node("m, i = MaxPool(x)").with("kernel_shape", vec![2]).with("strides", vec![2]).with("pads", vec![1, 0]);
    let model = graph(&["x: float[n, c, w]"], [pool], &["i"]).load().unwrap();
    let low = f32::NEG_INFINITY;
    let x = tensor(&[low, 1.0, 1.0, 0.0, 1.0, 2.0, 0.0, 5.0, 4.0, low, low, low], &[2, 2, 3]);
    assert_eq!(run::<i64>(&model, &[x]), [0, 1, 3, 5, 6, 7, 9, 10]);
}

/// ONNX's cases for these expect NumPy's very numbers, so they cannot pass.
#[test]
fn random_operators_have_the_right_distributions() {
    const COUNT: usize = 20_000;
    let dropout = node("y = Dropout(x, ratio, training)").with("seed", 1);
    let cases = [
        (node("y = RandomUniformLike(x)").with("low", 2.0).with("high", 8.0), 5.0, 3.0),
        (node("y = RandomNormalLike(x)").with("mean", -1.0).with("scale", 2.0), -1.0, 4.0),
        (node("y = Bernoulli(x)"), 0.25, 0.1875),
        (dropout, 0.25, 0.1875),
    ];
    for (node, mean, variance) in cases {
        let (name, node) = (node.op_type.clone(), node.with("seed", 1.0));
        let main =
            |x: &str| graph(&[x], [node], &["y"]).weight("ratio", &[0.75_f32], &[]).weight("training", &[true], &[]);
        let draws = apply(22, main, vector(&[0.25_f32; COUNT])).1;
        let measured = draws.iter().sum::<f32>() / COUNT as f32;
        let spread = draws.iter().map(|draw| (draw - measured).powi(2)).sum::<f32>() / COUNT as f32;
        assert!(
            (measured / mean - 1.0).abs() < 0.05 && (spread / variance - 1.0).abs() < 0.05,
            "{name}: {measured}, {spread}"
        );
    }
}

#[test]
fn multinomial_draws_by_the_logits() {
    let draw = node("y = Multinomial(x)").with("sample_size", 4000).with("seed", 1.0);
    let model = graph(&["x: float[1, 3]"], [draw], &["y"]).load().unwrap();
    let classes = run::<i32>(&model, &[tensor(&[0.0, f32::NEG_INFINITY, 3_f32.ln()], &[1, 3])]);
    let [first, second, third] = [0, 1, 2].map(|class| classes.iter().filter(|&&drawn| drawn == class).count());
    assert!(first.abs_diff(1000) < 100 && second == 0 && first + third == 4000, "{first}, {second}, {third}");
}

#[test]
fn unseeded_noise_is_not_folded() {
    let model = graph(&[], [node("y = RandomUniform()").with("shape", vec![8])], &["y"]).load().unwrap();
    assert_ne!(run::<f32>(&model, &[]), run::<f32>(&model, &[]));
}

#[test]
fn log_softmax_keeps_the_digits_of_a_near_certainty() {
    for to in [1, 11] {
        let nodes = [node("a = Cast(x)").with("to", to), node("b = LogSoftmax(a)"), node("y = Cast(b)").with("to", 1)];
        let y = apply(21, |x| graph(&[x], nodes, &["y"]), vector(&[0.0_f32, -40.0])).1;
        assert!((y[0] / -(-40_f32).exp() - 1.0).abs() < 1e-5 && y[1] == -40.0, "{y:?}");
    }
}

#[test]
fn a_backward_slice_starts_inside_the_axis() {
    for (start, expected) in [(-1, &[2.0, 1.0, 0.0][..]), (i64::MAX, &[2.0, 1.0, 0.0]), (-9, &[0.0])] {
        let main = |x: &str| {
            let main = graph(&[x], [node("y = Slice(x, start, end, back, back)")], &["y"]);
            main.weight("start", &[start], &[1]).weight("end", &[i64::MIN], &[1]).weight("back", &[-1_i64], &[1])
        };
        assert_eq!(apply(13, main, counting(&[3])).1, expected);
    }
}

#[test]
fn batch_norm_of_a_vector_is_by_channel_even_if_not_spatial() {
    let normalize = node("y = BatchNormalization(x, one, zero, mean, one)").with("spatial", 0).with("epsilon", 0.0);
    let main = |x: &str| {
        let main = graph(&[x], [normalize], &["y"]).weight("mean", &[0.0_f32, 10.0], &[2]);
        main.weight("one", &[1.0_f32; 2], &[2]).weight("zero", &[0.0_f32; 2], &[2])
    };
    assert_eq!(apply(7, main, counting(&[1, 2, 2])).1, [0.0, 1.0, -8.0, -7.0]);
}

#[test]
fn a_window_that_hangs_over_averages_what_it_covers_however_no_padding_is_spelled() {
    let pool = node("y = AveragePool(x)").with("kernel_shape", vec![2]).with("strides", vec![2]);
    let pool = pool.with("ceil_mode", 1).with("count_include_pad", 1);
    for pool in [pool.clone().with("pads", vec![0, 0]), pool.clone().with("auto_pad", "VALID"), pool] {
        assert_eq!(apply_node(19, pool, counting(&[1, 1, 3])).1, [0.5, 2.0]);
    }
}

#[test]
fn withdrawn_operators_still_run() {
    let crop = node("y = Crop(x)").with("border", vec![1, 0, 0, 1]);
    assert_eq!(apply_node(7, crop, counting(&[1, 1, 2, 3])), (vec![1, 1, 1, 2], vec![1.0, 2.0]));
    let biases = AttributeProto { kind: AttributeKind::Floats as i32, floats: vec![10.0, 20.0], ..Default::default() };
    let scale = node("y = ImageScaler(x)").with("scale", 2.0).with("bias", biases);
    assert_eq!(apply_node(7, scale, counting(&[1, 2, 1, 2])).1, [10.0, 12.0, 24.0, 26.0]);
}
