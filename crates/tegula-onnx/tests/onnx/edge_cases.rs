//! Ties, empty tensors and values out of range, by the standard or, where it is silent, as in ONNX Runtime.

use tegula_onnx::{Model, Value};

use crate::build::*;
use crate::operators::{apply, apply_node, counting};

fn shape_from(model: &Model, inputs: &[&[usize]]) -> Vec<usize> {
    sizes(&model.run(&Vec::from_iter(inputs.iter().copied().map(counting))).unwrap()[0])
}

#[test]
fn resizing_keeps_nan_within_its_windows() {
    let resize = || node("y = Resize(x, , , size)").with("mode", "linear").with("antialias", 1);
    for width in [1, 3] {
        let model = graph(&["x: float[n, w]", "size: int64[2]"], [resize()], &["y"]).load().unwrap();
        let x = Vec::from_iter((0..8 * width).map(|at| if at / width == 2 { f32::NAN } else { 1.0 }));
        let y = run::<f32>(&model, &[tensor(&x, &[8, width]), vector(&[5, width as i64])]);
        assert_eq!(Vec::from_iter(y.iter().step_by(width).map(|y| y.is_nan())), [false, true, true, false, false]);
    }
}

#[test]
fn nearest_resize_takes_the_element_that_exact_arithmetic_does() {
    // Whether element `j` is at or before the pick for a position of `n / d`.
    type Reaches = fn(i64, i64, i64) -> bool;
    let roundings: [(_, Reaches); 4] = [
        ("floor", |j, n, d| j * d <= n),
        ("ceil", |j, n, d| (j - 1) * d < n),
        ("round_prefer_floor", |j, n, d| (2 * j - 1) * d < 2 * n),
        ("round_prefer_ceil", |j, n, d| (2 * j - 1) * d <= 2 * n),
    ];
    for (rounding, reaches) in roundings {
        for mapping in ["half_pixel", "half_pixel_symmetric", "asymmetric"] {
            let resize = node("y = Resize(x, , , size)").with("nearest_mode", rounding);
            let resize = resize.with("coordinate_transformation_mode", mapping);
            let model = graph(&["x: float[n]", "size: int64[1]"], [resize], &["y"]).load().unwrap();
            for (old, new) in [7, 14, 20, 28, 36].into_iter().flat_map(|old| (1..40).map(move |new| (old, new))) {
                let shift = if mapping == "asymmetric" { 0 } else { old - new };
                let pick = |i| (1..old).filter(|&j| reaches(j, 2 * i * old + shift, 2 * new)).count() as f32;
                let picks = run::<f32>(&model, &[counting(&[old as usize]), vector(&[new])]);
                assert_eq!(picks, Vec::from_iter((0..new).map(pick)), "{old} to {new}, {mapping}, {rounding}");
            }
        }
    }
}

#[test]
fn a_rounded_scale_still_finds_its_ties() {
    let resize = node("y = Resize(x, , scale)").with("nearest_mode", "round_prefer_ceil");
    let main = |x: &str| graph(&[x], [resize], &["y"]).weight("scale", &[0.3_f32], &[1]);
    assert_eq!(apply(19, main, counting(&[20])).1, [1.0, 5.0, 8.0, 11.0, 15.0, 18.0]);
}

#[test]
fn resizing_keeps_apart_the_rows_of_an_axis_that_stays() {
    for to in [1, 11] {
        let resize = node("b = Resize(a, , , size)").with("mode", "linear");
        let nodes = [node("a = Cast(x)").with("to", to), resize, node("y = Cast(b)").with("to", 1)];
        let model = graph(&["x: float[n, w]", "size: int64[2]"], nodes, &["y"]).load().unwrap();
        let y = run::<f32>(&model, &[tensor(&[0.0, 4.0, f32::NAN, 0.0], &[2, 2]), vector(&[2_i64, 4])]);
        assert_eq!(y[..4], [0.0, 1.0, 3.0, 4.0]);
    }
}

#[test]
fn a_computed_0_in_a_reshape_copies_the_extent() {
    let nodes = [node("shape = Shape(like)"), node("y = Reshape(x, shape)")];
    let model = graph(&["x: float[a, b]", "like: float[c, d]"], nodes, &["y"]).load().unwrap();
    for (x, like, expected) in [([4, 5], [5, 4], [5, 4]), ([4, 5], [4, 0], [4, 5]), ([0, 7], [0, 0], [0, 7])].repeat(2)
    {
        assert_eq!(shape_from(&model, &[&x, &like]), expected);
    }

    let nodes = [node("found = NonZero(mask)"), node("shape = Shape(found)"), node("y = Reshape(x, shape)")];
    let model = graph(&["x: float[a, b]", "mask: float[n]"], nodes, &["y"]).load().unwrap();
    assert_eq!([shape_from(&model, &[&[3, 1], &[4]]), shape_from(&model, &[&[1, 5], &[1]])], [[1, 3], [1, 5]]);
}

#[test]
fn an_empty_batch_is_flattened_like_any_other() {
    let flatten = || node("y = Reshape(x, shape)").with("allowzero", 1);
    let computed = [node("batch = Shape(x)").with("end", 1), node("shape = Concat(batch, rest)").with("axis", 0)];
    for declared in ["x: float[n, 3, 4]", "x: float[n, h, w]", "x: float[0, 3, 4]"] {
        let main = graph(&[declared], computed.clone().into_iter().chain([flatten()]), &["y"]);
        assert_eq!(shape_from(&main.weight("rest", &[-1_i64], &[1]).load().unwrap(), &[&[0, 3, 4]]), [0, 12]);
    }
    let model = graph(&["x: float[n, h, w]", "shape: int64[2]"], [flatten()], &["y"]).load().unwrap();
    assert_eq!(sizes(&model.run(&[counting(&[0, 3, 4]), vector(&[0_i64, -1])]).unwrap()[0]), [0, 12]);
    assert_refused(model.run(&[counting(&[2, 3, 4]), vector(&[0_i64, -1])]), &["do not fill"]);
}

#[test]
fn a_size_wraps_in_int32() {
    let casts = [node("narrow = Cast(shape)").with("to", 6), node("y = Cast(narrow)").with("to", 7)];
    let model = graph(&["x: float[a, b]"], [node("shape = Shape(x)")].into_iter().chain(casts), &["y"]).load().unwrap();
    for (size, expected) in [(7, 7), ((1 << 32) + 5, 5), (1 << 31, -(1 << 31)), (9, 9)] {
        assert_eq!(run::<i64>(&model, &[tensor::<f32>(&[], &[0, size])]), [0, expected]);
    }
}

#[test]
fn a_seed_starts_a_series_that_goes_on_across_runs_compilations_and_turns() {
    let draw = || node("y = RandomUniformLike(x)").with("seed", 4.0);
    let series = |shapes: [&[usize]; 3]| {
        let model = graph(&["x: float"], [draw()], &["y"]).load().unwrap();
        shapes.map(|shape| run::<f32>(&model, &[counting(shape)]))
    };
    let runs = series([&[2]; 3]);
    assert!(runs[0] != runs[1] && runs[1] != runs[2], "{runs:?}");
    assert_eq!(series([&[2], &[1, 2], &[2, 1, 1]]), runs);

    let repeat = node("all = Loop(n, )").with("body", graph(&["i", "go"], [draw()], &["go", "y"]));
    let model = graph(&["n: int64[]", "x: float[2]"], [repeat], &["all"]).load().unwrap();
    assert_eq!(run::<f32>(&model, &[scalar(3_i64), counting(&[2])]), runs.concat());
}

#[test]
fn a_window_may_be_larger_than_the_input_by_less_than_a_stride() {
    let pool = |name: &str, size: i64| {
        node(&format!("y = {name}(x)")).with("kernel_shape", vec![size]).with("strides", vec![2])
    };
    let x = || signal(&[3.0, 4.0]);
    for (name, expected) in [("MaxPool", 4.0), ("AveragePool", 3.5), ("LpPool", 5.0)] {
        assert_eq!(apply_node(19, pool(name, 3), x()).1, [expected], "{name}");
        assert_eq!(apply_node(19, pool(name, 4), x()).0, [1, 1, 0], "{name}");
        assert_refused(graph(&["x: float[1, 1, 2]"], [pool(name, 6)], &["y"]).load(), &["larger than axis 2"]);
    }
    let padded = pool("AveragePool", 5).with("pads", vec![1, 1]).with("count_include_pad", 1);
    assert_eq!([11, 19].map(|opset| apply_node(opset, padded.clone(), x()).1), [[1.4], [1.75]]);
}

/// One image with one channel.
fn signal(values: &[f32]) -> Value {
    tensor(values, &[1, 1, values.len()])
}

#[test]
fn a_pooling_with_gaps_between_its_windows_is_centred() {
    let pool = node("y = MaxPool(x)").with("kernel_shape", vec![1]).with("strides", vec![3]);
    let picks = |mode| apply_node(19, pool.clone().with("auto_pad", mode), counting(&[1, 1, 6])).1;
    assert_eq!(["SAME_UPPER", "SAME_LOWER"].map(picks), [[1.0, 4.0], [0.0, 3.0]]);
}

#[test]
fn a_sample_outside_the_image_is_0_whatever_is_at_its_edge() {
    for mode in ["nearest", "linear", "cubic"] {
        let sample = node("y = GridSample(x, grid)").with("mode", mode);
        let main = |x: &str| graph(&[x], [sample], &["y"]).weight("grid", &[-9.0_f32, 0.0, 9.0, 0.0], &[1, 1, 2, 2]);
        assert_eq!(apply(20, main, tensor(&[f32::INFINITY, f32::NAN], &[1, 1, 1, 2])).1, [0.0; 2], "{mode}");
    }
}

#[test]
fn empty_axes_have_results() {
    assert_eq!(apply_node(17, node("y = ReduceMean(x)").with("axes", vec![1]), counting(&[2, 0])).1, [0.0; 2]);
    assert_eq!(apply_node(17, node("y = Hardmax(x)"), counting(&[2, 0])).0, [2, 0]);

    let join = node("y = Concat(past, x)").with("axis", 1);
    let model = graph(&["past: float[_, _]", "x: float[_, _]"], [join], &["y"]).load().unwrap();
    assert_eq!([shape_from(&model, &[&[1, 0], &[2, 3]]), shape_from(&model, &[&[2, 1], &[2, 3]])], [[2, 3], [2, 4]]);
}

#[test]
fn an_axis_may_be_named_twice() {
    assert_eq!(apply_node(11, node("y = ReduceSum(x)").with("axes", vec![1, -1]), counting(&[2, 2])).1, [1.0, 5.0]);
    assert_eq!(apply_node(11, node("y = Squeeze(x)").with("axes", vec![0, 0]), counting(&[1, 1])).0, [1]);
}

#[test]
fn values_out_of_range() {
    let infinities = vector(&[f32::NEG_INFINITY, f32::INFINITY]);
    assert_eq!(apply_node(13, node("y = Clip(x)"), infinities).1, [f32::MIN, f32::MAX]);

    let casts = [node("byte = Cast(x)").with("to", 2), node("y = Cast(byte)").with("to", 1)];
    assert_eq!(apply(13, |x| graph(&[x], casts, &["y"]), vector(&[-1.5_f32, 255.9, 300.0])).1, [255.0, 255.0, 44.0]);

    let main = graph(&["x: float[n]"], [node("y = Slice(x, one, far, zero, far)")], &["y"]);
    let main = main.weight("one", &[1_i64], &[1]).weight("zero", &[0_i64], &[1]).weight("far", &[i64::MAX], &[1]);
    assert_eq!(run::<f32>(&main.load().unwrap(), &[counting(&[4])]), [1.0]);
}

#[test]
fn sizes_that_do_not_broadcast_are_not_expanded() {
    let nodes = [node("shape = Shape(like)"), node("y = Expand(x, shape)")];
    let model = graph(&["x: float[a]", "like: float[b]"], nodes, &["y"]).load().unwrap();
    for (x, like) in [(2, 3), (3, 2)] {
        assert_refused(model.run(&[counting(&[x]), counting(&[like])]), &["broadcast"]);
    }
    assert_eq!([shape_from(&model, &[&[3], &[1]]), shape_from(&model, &[&[1], &[3]])], [[3]; 2]);
}
