//! Layers on 8-bit integers, against the same layers on the floats that those stand for.

use fastrand::Rng;
use tegula_onnx::Value;

use crate::build::*;
use crate::interface::summary;

/// A layer of `x` and the weights `w`, which are both dequantized, and perhaps of the bias `b`.
#[derive(Clone, Debug)]
struct Case {
    layer: NodeProto,
    x: Vec<usize>,
    w: Vec<i64>,
    /// The axis of the weights along which their scales differ.
    axis: Option<i64>,
    channels: i64,
    on_integers: bool,
}

impl Case {
    /// With `hidden`, a node between keeps the layer from seeing where its weights come from.
    fn graph(&self, signed: bool, has_zeros: bool, hidden: bool) -> GraphProto {
        let mut rng = Rng::with_seed(1);
        let count = self.axis.map_or(1, |axis| self.w[axis.rem_euclid(self.w.len() as i64) as usize]);
        let quantized: Vec<i8> = (0..self.w.iter().product()).map(|_| rng.i8(..)).collect();
        let zeros: Vec<i8> = (0..count).map(|_| rng.i8(-9..9)).collect();
        let [scales, bias] = [count, self.channels].map(|len| Vec::from_iter((0..len).map(|_| rng.f32() / 100.0)));
        let zero = |name| if has_zeros { name } else { "" };
        let nodes = [
            node("x_quantized = QuantizeLinear(floats, x_scale, x_zero)"),
            node(&format!("x = DequantizeLinear(x_quantized, x_scale, {})", zero("x_zero"))),
            node(&format!(
                "{} = DequantizeLinear(quantized, scales, {})",
                if hidden { "v" } else { "w" },
                zero("zeros")
            ))
            .with("axis", self.axis.unwrap_or(1)),
            node(if hidden { "w = Identity(v)" } else { "unused = Identity(w)" }),
            self.layer.clone(),
        ];
        let extents: Vec<String> = self.x[1..].iter().map(usize::to_string).collect();
        let main = graph(&[&format!("floats: float[n, {}]", extents.join(", "))], nodes, &["y", "x"])
            .weight("x_scale", &[0.01_f32], &[])
            .weight("quantized", &quantized, &self.w)
            .weight("scales", &scales, &[count])
            .weight("zeros", &zeros, &[count])
            .weight("b", &bias, &[self.channels]);
        if signed { main.weight("x_zero", &[-7_i8], &[]) } else { main.weight("x_zero", &[99_u8], &[]) }
    }
}

fn cases() -> Vec<Case> {
    let case = |layer, x: &[usize], w: &[i64], axis, channels, on_integers| Case {
        layer,
        x: x.to_vec(),
        w: w.to_vec(),
        axis,
        channels,
        on_integers,
    };
    let (conv, gemm, matmul) =
        (|| node("y = Conv(x, w, b)"), || node("y = Gemm(x, w, b)"), || node("y = MatMul(x, w)"));
    let padded = || conv().with("pads", vec![1, 0, 2, 1]).with("strides", vec![2, 1]);
    vec![
        case(conv(), &[2, 8, 5, 4], &[6, 8, 1, 1], Some(0), 6, true),
        case(padded(), &[2, 5, 6, 7], &[19, 5, 3, 2], Some(-4), 19, true),
        case(node("y = Conv(x, w)").with("dilations", vec![2]), &[1, 4, 9], &[3, 4, 3], None, 3, true),
        case(padded(), &[1, 6, 5, 4], &[6, 6, 3, 3], Some(1), 6, false),
        case(padded(), &[1, 3, 5, 4], &[6, 3, 3, 3], Some(0), 6, true),
        case(padded().with("group", 2), &[1, 32, 5, 4], &[6, 16, 3, 3], Some(0), 6, true),
        case(padded().with("group", 2), &[1, 8, 5, 4], &[6, 4, 3, 3], Some(0), 6, false),
        case(gemm().with("alpha", 0.5).with("beta", 3.0), &[3, 7], &[7, 5], Some(1), 5, true),
        case(gemm().with("transB", 1), &[3, 7], &[7, 7], Some(0), 7, true),
        case(gemm().with("transB", 1), &[3, 7], &[7, 7], Some(1), 7, false),
        case(gemm().with("transA", 1), &[7, 7], &[7, 5], None, 5, false),
        case(matmul(), &[2, 3, 9], &[9, 17], Some(-1), 17, true),
        case(matmul(), &[2, 3, 4, 9], &[3, 9, 5], None, 5, true),
        case(matmul(), &[2, 9], &[9, 9], Some(0), 9, false),
        case(matmul(), &[2, 9], &[9], None, 1, false),
        case(matmul(), &[1, 33_100], &[33_100, 1], None, 1, false),
    ]
}

#[test]
fn a_layer_takes_integers_where_its_scales_allow_and_gives_the_same() {
    let mut rng = Rng::with_seed(2);
    for case in cases() {
        let floats: Vec<f32> = (0..case.x.iter().product()).map(|_| rng.f32() * 3.0 - 1.5).collect();
        let inputs = [tensor(&floats, &case.x)];
        for (signed, has_zeros) in [(false, true), (true, true), (true, false)] {
            let [direct, hidden] = [false, true].map(|hidden| case.graph(signed, has_zeros, hidden));
            let takes_integers =
                |main: &GraphProto| summary(main.clone()).fused_operators.keys().any(|op| op.ends_with("_integer"));
            assert_eq!([takes_integers(&direct), takes_integers(&hidden)], [case.on_integers, false], "{case:?}");
            let [actual, expected] = [direct, hidden].map(|main| main.load().unwrap().run(&inputs).unwrap());
            actual.iter().zip(&expected).for_each(|(actual, expected)| assert_close(actual, expected, &case));
        }
    }
}

#[test]
fn a_dequantized_value_reaches_a_later_segment() {
    let nodes = [
        node("quantized = QuantizeLinear(x, scale)"),
        node("floats = DequantizeLinear(quantized, scale)"),
        node("squeezed = Squeeze(x)"),
        node("y = Add(squeezed, floats)"),
    ];
    let model = graph(&["x: float[n]"], nodes, &["y"]).weight("scale", &[2.0_f32], &[]).load().unwrap();
    assert_eq!(run::<f32>(&model, &[vector(&[0.5_f32, 3.5])]), [0.5, 7.5]);
}

#[track_caller]
fn assert_close(actual: &Value, expected: &Value, case: &Case) {
    assert_eq!(sizes(actual), sizes(expected), "{case:?}");
    for (a, b) in elements::<f32>(actual).into_iter().zip(elements::<f32>(expected)) {
        assert!((a - b).abs() <= 2e-5 * b.abs().max(1.0), "{a} is not {b} in {case:?}");
    }
}
