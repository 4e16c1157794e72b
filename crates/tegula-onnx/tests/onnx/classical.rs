//! `ai.onnx.ml`. `conformance/peer/ml_cases.py` compares its operators with ONNX Runtime.

use tegula_core::Result;
use tegula_onnx::{Map, Model, Value};

use crate::build::*;

fn ml(text: &str) -> NodeProto {
    node(&text.replacen(" = ", " = ai.onnx.ml.", 1))
}

fn load(input: &str, nodes: impl IntoIterator<Item = NodeProto>, outputs: &[&str]) -> Result<Model> {
    let mut model = graph(&[input], nodes, outputs).at_opset(21);
    model.opset_import.push(OpsetProto { domain: "ai.onnx.ml".into(), version: 5 });
    model.load()
}

fn apply(node: &NodeProto, x: Value) -> Result<Vec<Value>> {
    load("x", [node.clone()], &Vec::from_iter(node.output.iter().map(String::as_str)))?.run(&[x])
}

fn map(keys: Value, values: Value) -> Value {
    Map::new(keys, values).unwrap().into()
}

fn linear_classifier() -> NodeProto {
    let node = ml("label, scores = LinearClassifier(x)").with("classlabels_strings", texts(&["b", "a"]));
    node.with("coefficients", floats(&[1.0, 0.0, 0.0, 1.0])).with("intercepts", floats(&[0.0, 0.5]))
}

fn svm(text: &str) -> NodeProto {
    let node = ml(text).with("kernel_type", "RBF").with("kernel_params", floats(&[1.0, 0.0, 3.0]));
    node.with("support_vectors", floats(&[1.0, 0.0, 0.0, 1.0])).with("coefficients", floats(&[1.0, -1.0]))
}

/// A tree that asks whether the second feature is at most 1.5. Its leaves have `weights`, for the first target.
fn stump(text: &str, prefix: &str, weights: [f32; 2]) -> NodeProto {
    let nodes = [("treeids", [0, 0, 0]), ("nodeids", [0, 1, 2]), ("featureids", [1, 0, 0])];
    let nodes = nodes.into_iter().chain([("truenodeids", [1, 0, 0]), ("falsenodeids", [2, 0, 0])]);
    let votes = [("treeids", [0, 0]), ("nodeids", [1, 2]), ("ids", [0, 0])];
    let node = nodes.fold(ml(text), |node, (name, list)| node.with(&format!("nodes_{name}"), list.to_vec()));
    let node = votes.iter().fold(node, |node, (name, list)| node.with(&format!("{prefix}_{name}"), list.to_vec()));
    node.with("nodes_modes", texts(&["BRANCH_LEQ", "LEAF", "LEAF"]))
        .with("nodes_values", floats(&[1.5, 0.0, 0.0]))
        .with(&format!("{prefix}_weights"), floats(&weights))
}

fn tree_classifier(weights: [f32; 2]) -> NodeProto {
    stump("label, scores = TreeEnsembleClassifier(x)", "class", weights).with("classlabels_int64s", vec![5, 9])
}

/// The same tree in the newer form, with its leaves voting for different targets.
fn compact_stump() -> NodeProto {
    let lists = [("featureids", 1), ("truenodeids", 0), ("trueleafs", 1), ("falsenodeids", 1), ("falseleafs", 1)];
    let node = ml("y = TreeEnsemble(x)").with("n_targets", 2).with("tree_roots", vec![0]);
    let node = lists.iter().fold(node, |node, (name, entry)| node.with(&format!("nodes_{name}"), vec![*entry]));
    node.with("nodes_modes", weight("", &[0_u8], &[1]))
        .with("nodes_splits", weight("", &[1.5_f32], &[1]))
        .with("leaf_targetids", vec![0, 1])
        .with("leaf_weights", weight("", &[1.0_f32, 3.0_f32.ln()], &[2]))
}

/// A sound node of each operator that has attributes to spoil, and an input for it.
fn sound_nodes() -> Vec<(NodeProto, Value)> {
    let (x, pair) = (|| tensor(&[1.0_f32, 2.0], &[1, 2]), || floats(&[1.0, 2.0]));
    let dict = || map(vector(&[1_i64]), vector(&[2.0_f32]));
    let classifier = svm("label, scores = SVMClassifier(x)").with("vectors_per_class", vec![1, 1]);
    let classifier = classifier.with("classlabels_ints", vec![0, 1]).with("rho", floats(&[0.0]));
    vec![
        (linear_classifier(), x()),
        (
            ml("y = LinearRegressor(x)")
                .with("coefficients", pair())
                .with("intercepts", floats(&[1.0]))
                .with("targets", 1),
            x(),
        ),
        (classifier.with("prob_a", floats(&[-1.0])).with("prob_b", floats(&[0.0])), x()),
        (svm("y = SVMRegressor(x)").with("n_supports", 2).with("rho", floats(&[0.0])), x()),
        (tree_classifier([0.25, 0.75]).with("base_values", floats(&[0.0])), x()),
        (stump("y = TreeEnsembleRegressor(x)", "target", [1.0, 2.0]).with("n_targets", 1), x()),
        (compact_stump().with("aggregate_function", 1).with("post_transform", 0), x()),
        (ml("y = Scaler(x)").with("offset", pair()).with("scale", pair()), x()),
        (ml("y = Imputer(x)").with("imputed_value_floats", pair()), x()),
        (ml("y = FeatureVectorizer(x)").with("inputdimensions", vec![2]), x()),
        (ml("y = OneHotEncoder(x)").with("cats_int64s", vec![1, 2]).with("zeros", 0), x()),
        (ml("y = LabelEncoder(x)").with("keys_floats", pair()).with("values_int64s", vec![1, 2]), x()),
        (ml("y = CategoryMapper(x)").with("cats_strings", texts(&["a"])).with("cats_int64s", vec![1]), words(&["a"])),
        (ml("y = ZipMap(x)").with("classlabels_int64s", vec![2, 1]), x()),
        (ml("y = DictVectorizer(x)").with("int64_vocabulary", vec![2, 1]), dict()),
        (ml("y = CastMap(x)").with("map_form", "SPARSE").with("max_map", 3), dict()),
    ]
}

fn sound(operator: &str) -> (NodeProto, Value) {
    sound_nodes().into_iter().find(|(node, _)| node.op_type == operator).unwrap()
}

fn changed(node: &NodeProto, name: &str, value: Option<AttributeProto>) -> NodeProto {
    let mut node = node.clone();
    node.attribute.retain(|attribute| attribute.name != name);
    value.into_iter().fold(node, |node, value| node.with(name, value))
}

#[test]
fn a_classifier_gives_labels_and_one_table_for_all_its_maps() {
    let nodes = [linear_classifier(), ml("maps = ZipMap(scores)").with("classlabels_strings", texts(&["b", "a"]))];
    let model = load("x: float[n, 2]", nodes, &["label", "maps"]).unwrap();
    let outputs = model.run(&[tensor(&[2.0_f32, 1.0, 0.0, 0.0], &[2, 2])]).unwrap();
    assert_eq!(outputs[0].strings().unwrap().to_vec().unwrap(), ["b".into(), "a".into()]);
    let Value::Sequence(maps) = &outputs[1] else { panic!("got {}", outputs[1]) };
    let (keys, table) = maps.as_rows().unwrap();
    assert_eq!(keys.strings().unwrap().to_vec().unwrap(), ["a".into(), "b".into()]);
    assert_eq!(table.to_vec::<f32>().unwrap(), [1.5, 2.0, 0.5, 0.0]);
}

#[test]
fn the_label_of_trees_is_the_class_with_the_best_score() {
    let labels = |node| elements::<i64>(&apply(&node, tensor(&[0.0_f32, 1.0, 0.0, 2.0], &[2, 2])).unwrap()[0]);
    assert_eq!(labels(tree_classifier([0.5, 0.75])), [5, 9]);
    assert_eq!(labels(tree_classifier([0.25, -0.25])), [9, 5]);
    assert_eq!(labels(tree_classifier([0.25, 0.0]).with("post_transform", "LOGISTIC")), [9, 5]);
    assert_eq!(labels(changed(&tree_classifier([1.0, 1.0]), "class_ids", Some(vec![0, 1].into()))), [5, 9]);
}

#[test]
fn transforms_are_numbered_as_the_standard_says() {
    for (number, expected) in [(1, [0.25, 0.75]), (2, [0.5, 0.75])] {
        let scores = apply(&compact_stump().with("post_transform", number), vector(&[0.0_f32, 2.0])).unwrap();
        assert_eq!(sizes(&scores[0]), [1, 2]);
        let scores = elements::<f32>(&scores[0]);
        assert!(scores.iter().zip(expected).all(|(score, expected)| (score - expected).abs() < 1e-6), "{scores:?}");
    }
}

#[test]
fn maps_become_rows() {
    let row =
        |node: NodeProto| apply(&node, map(vector(&[3_i64, 9, 1]), words(&["30", "90", " 10"]))).unwrap().remove(0);
    assert_eq!(elements::<f32>(&row(ml("y = CastMap(x)"))), [10.0, 30.0, 90.0]);
    let sparse = ml("y = CastMap(x)").with("map_form", "SPARSE").with("max_map", 5).with("cast_to", "TO_INT64");
    assert_eq!(elements::<i64>(&row(sparse)), [0, 10, 0, 30, 0]);
    let vectorized = row(ml("y = DictVectorizer(x)").with("int64_vocabulary", vec![9, 2, 3, 9]));
    assert_eq!(vectorized.strings().unwrap().to_vec().unwrap(), ["90", "", "30", "90"].map(Into::into));
}

#[test]
fn attributes_that_disagree_are_explained() {
    let cases: [(&str, &str, AttributeProto, &str); 19] = [
        ("TreeEnsembleRegressor", "nodes_truenodeids", vec![0, 0, 0].into(), "cycle"),
        ("TreeEnsembleRegressor", "nodes_truenodeids", vec![7, 0, 0].into(), "tree 0 has no node 7"),
        ("TreeEnsembleRegressor", "nodes_nodeids", vec![0, 1, 1].into(), "the same number"),
        ("TreeEnsembleRegressor", "nodes_featureids", vec![2, 0, 0].into(), "read 3 features, but a row has 2"),
        ("TreeEnsembleRegressor", "nodes_values", floats(&[1.0]), "has 1 entries, and not 3"),
        ("TreeEnsembleClassifier", "class_ids", vec![0, 2].into(), "target 2 of 2"),
        ("TreeEnsembleClassifier", "base_values", floats(&[0.0; 3]), "3 base_values for 2 scores"),
        ("TreeEnsemble", "nodes_falsenodeids", vec![2].into(), "no leaf 2"),
        ("LinearClassifier", "coefficients", floats(&[1.0; 3]), "do not make 2 equal rows"),
        ("LinearClassifier", "classlabels_strings", texts(&["a", "b", "c"]), "3 class labels, but 2 intercepts"),
        ("LinearClassifier", "classlabels_ints", vec![1, 2].into(), "only one of"),
        ("LinearRegressor", "post_transform", "TANH".into(), "\"TANH\""),
        ("SVMClassifier", "vectors_per_class", vec![3, -1].into(), "out of range"),
        ("SVMClassifier", "prob_b", floats(&[0.0; 2]), "\"prob_b\" needs 1 values, not 2"),
        ("SVMRegressor", "kernel_params", floats(&[1.0]), "\"kernel_params\" needs 3"),
        ("LabelEncoder", "values_int64s", vec![1].into(), "2 keys, but 1 values"),
        ("FeatureVectorizer", "inputdimensions", vec![-1].into(), "\"inputdimensions\""),
        ("OneHotEncoder", "cats_int64s", vec![1].into(), "2 is none of its categories"),
        ("CastMap", "max_map", 0.into(), "must be positive"),
    ];
    for (operator, name, value, phrase) in cases {
        let (node, x) = sound(operator);
        assert_refused(apply(&changed(&node, name, Some(value)), x), &[operator, phrase]);
    }
}

#[test]
fn another_number_of_features_is_refused() {
    for operator in ["LinearClassifier", "SVMClassifier", "SVMRegressor", "Scaler", "Imputer", "ZipMap"] {
        for width in [1, 3] {
            assert_refused(apply(&sound(operator).0, tensor(&vec![1.0_f32; 2 * width], &[2, width])), &[operator]);
        }
    }
}

#[test]
fn a_row_that_is_infinitely_far_away_is_like_no_support_vector() {
    let node = changed(&sound("SVMRegressor").0, "rho", Some(floats(&[0.5])));
    let x = [f32::INFINITY, 0.0, 1.0, f32::NEG_INFINITY, f32::MAX, f32::MIN, f32::NAN, f32::INFINITY];
    let y = elements::<f32>(&apply(&node, tensor(&x, &[4, 2])).unwrap()[0]);
    assert!(y[..3] == [0.5; 3] && y[3].is_nan(), "{y:?}");
}

#[test]
fn an_unknown_class_does_not_count_from_the_end() {
    let nodes = [node("names = Constant()").with("value_ints", vec![5, 6]), ml("y = ArrayFeatureExtractor(names, x)")];
    let outcome = load("x: int64[n]", nodes, &["y"]).unwrap().run(&[vector(&[-1_i64])]);
    assert_eq!(outcome.unwrap_err().code_name(), "INDEX_OUT_OF_RANGE");
}

#[test]
fn no_attribute_or_input_causes_a_panic() {
    let spoilt: [Option<AttributeProto>; 10] = [
        None,
        Some(floats(&[])),
        Some(floats(&[f32::NAN; 3])),
        Some(texts(&["a"])),
        Some(vec![].into()),
        Some(vec![0, 2].into()),
        Some(vec![i64::MAX; 2].into()),
        Some(vec![i64::MAX].into()),
        Some(i64::MAX.into()),
        Some(i64::MIN.into()),
    ];
    let odd = [scalar(1.0_f32), tensor::<f32>(&[], &[0, 2]), vector(&[true]), words(&[]), map(words(&[]), words(&[]))];
    for (node, x) in sound_nodes() {
        apply(&node, x.clone()).unwrap();
        let variants =
            node.attribute.iter().flat_map(|it| spoilt.iter().map(|value| changed(&node, &it.name, value.clone())));
        let outcomes =
            variants.map(|variant| apply(&variant, x.clone())).chain(odd.iter().map(|x| apply(&node, x.clone())));
        for error in outcomes.filter_map(Result::err) {
            assert!(error.to_string().contains(&node.op_type), "{error}");
        }
    }
}
