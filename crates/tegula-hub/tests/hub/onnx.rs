//! An ONNX file comes with the external data that it names.

use crate::assert_fails;
use crate::mock::Hub;

/// `contents` inside the protobuf fields with these numbers, the outermost first.
fn nested(fields: &[u8], contents: &[u8]) -> Vec<u8> {
    fields.iter().rfold(contents.to_vec(), |inner, number| {
        let tag = if *number < 16 { vec![number << 3 | 2] } else { vec![number << 3 | 2 | 0x80, 1] };
        [tag, vec![u8::try_from(inner.len()).unwrap()], inner].concat()
    })
}

/// A tensor with its data in `location`, at that place in a model.
fn tensor(fields: &[u8], location: &str) -> Vec<u8> {
    let entry = |key: &str, value: &str| {
        nested(&[13], &[nested(&[1], key.as_bytes()), nested(&[2], value.as_bytes())].concat())
    };
    nested(fields, &[entry("offset", "0"), entry("location", location), vec![14 << 3, 1]].concat())
}

#[test]
fn the_data_of_weights_constants_subgraphs_and_functions_is_fetched() {
    let model = [
        nested(&[7, 5, 9], b"weights within"),
        tensor(&[7, 5], "weights.pb"),
        tensor(&[7, 1, 5, 5], "./deep//constant"),
        tensor(&[7, 1, 5, 6, 15, 1], "sparse"),
        tensor(&[25, 7, 5, 5], "function"),
    ];
    let (model, data) = (model.concat(), ["onnx/weights.pb", "onnx/deep/constant", "onnx/sparse", "onnx/function"]);
    let others = [("onnx/model.onnx", &model[..]), ("onnx/model.onnx_data", b"unused")];
    let hub = Hub::new(&[&data.map(|file| (file, file.as_bytes()))[..], &others].concat());
    assert_eq!(hub.model().onnx_file(None).unwrap(), hub.path("snapshots/COMMIT/onnx/model.onnx"));
    assert!(data.iter().all(|file| hub.path(&format!("snapshots/COMMIT/{file}")).is_file()));
    assert!(!hub.path("snapshots/COMMIT/onnx/model.onnx_data").exists());
    hub.model().offline(true).onnx_file(None).unwrap();
}

#[test]
fn data_that_is_absent_or_outside_is_an_error() {
    for (location, message) in [("b", "there is no onnx/b"), ("../a", "not a path within"), ("/a", "not a path within")]
    {
        let hub = Hub::new(&[("onnx/model.onnx", &tensor(&[7, 5], location)), ("a", b"1"), ("onnx/a", b"1")]);
        assert_fails(hub.model().onnx_file(None), message);
    }
}

#[test]
fn a_damaged_model_is_left_to_the_loader() {
    let hub = Hub::new(&[("model.onnx", &tensor(&[7, 5], "b")[..20])]);
    hub.model().onnx_file(None).unwrap();
}
