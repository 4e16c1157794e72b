use serde_json::json;

use crate::models::{self, BOOL, FLOAT, STRING};
use crate::shell::Shell;

/// A file as `numpy.save` lays it out.
pub fn file(version: u8, descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}");
    let width = if version == 1 { 2 } else { 4 };
    let header = format!("{header:0$}\n", 128 - 8 - width - 1);
    [b"\x93NUMPY", &[version, 0][..], &header.len().to_le_bytes()[..width], header.as_bytes(), data].concat()
}

pub fn floats(shape: &str, values: &[f32]) -> Vec<u8> {
    file(1, "<f4", false, shape, &values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())
}

fn passed_through(element: u8, file: Vec<u8>) -> serde_json::Value {
    let shell = Shell::with_model(models::identity(element));
    shell.write("x.npy", file);
    let shown = shell.json("run . -i x=x.npy -o out")["outputs"][0].clone();
    assert_eq!(shell.json("run . -i x=out/output_0.npy")["outputs"][0], shown);
    json!([shown["shape"], shown["first_values"]])
}

#[test]
fn every_order_and_version_gives_the_same_values() {
    for (version, big_endian, fortran) in [(1, false, true), (2, true, false), (3, true, true), (3, false, false)] {
        let values = if fortran { [1.0, 4.0, 2.0, 5.0, 3.0, 6.0] } else { [1.0, 2.0, 3.0, 4.0, 5.0, 6.0] };
        let data = values.map(if big_endian { f32::to_be_bytes } else { f32::to_le_bytes }).concat();
        let file = file(version, if big_endian { ">f4" } else { "<f4" }, fortran, "(2, 1, 3)", &data);
        assert_eq!(passed_through(FLOAT, file), json!([[2, 1, 3], [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]]));
    }
}

#[test]
fn scalars_empty_arrays_and_bools_pass() {
    assert_eq!(passed_through(FLOAT, floats("()", &[0.1])), json!([[], [0.1]]));
    assert_eq!(passed_through(FLOAT, floats("(3, 0, 2)", &[])), json!([[3, 0, 2], []]));
    assert_eq!(passed_through(BOOL, file(1, "|b1", false, "(2,)", &[1, 0])), json!([[2], [true, false]]));
}

pub fn texts(shape: &str, width: usize, padded: &str) -> Vec<u8> {
    let units = padded.chars().flat_map(|character| u32::from(character).to_le_bytes());
    file(1, &format!("<U{width}"), false, shape, &units.collect::<Vec<_>>())
}

#[test]
fn text_is_read_in_each_of_numpys_forms() {
    assert_eq!(passed_through(STRING, texts("(3,)", 2, "é\0\0\0東1")), json!([[3], ["é", "", "東1"]]));
    assert_eq!(passed_through(STRING, texts("(0, 2)", 1, "")), json!([[0, 2], []]));
    assert_eq!(passed_through(STRING, file(1, ">U1", false, "()", &[0, 0, 0, b'7'])), json!([[], ["7"]]));
    let by_column = file(1, "|S2", true, "(2, 2)", "a\0écdb\0".as_bytes());
    assert_eq!(passed_through(STRING, by_column), json!([[2, 2], ["a", "cd", "é", "b"]]));
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let shell = Shell::with_model(models::identity(FLOAT));
    let good = floats("(2,)", &[1.0, 2.0]);
    let cases = [
        (good[..good.len() - 1].to_vec(), "cut short"),
        (good[..20].to_vec(), "ends within its header"),
        (good.repeat(2), "one array a file"),
        (floats("(2,", &[1.0, 2.0]), "header is damaged"),
        (floats(&format!("{}1{}", "{".repeat(40), "}".repeat(40)), &[]), "header is damaged"),
        (floats("(4294967296, 4294967296)", &[]), "too large"),
        (file(1, "|O", false, "(1,)", &[]), "Python objects"),
        (file(1, "<c8", false, "(1,)", &[0; 8]), "'<c8'"),
        (file(1, "|S1", false, "(1,)", &[0xe9]), "not valid Unicode"),
        (b"1.0, 2.0\n".to_vec(), "numpy.save"),
    ];
    for (contents, cause) in cases {
        shell.write("x.npy", contents);
        shell.refuses("run . -i x=x.npy", &["x.npy", cause]);
    }
    shell.write("x.pb", "");
    shell.refuses("run . -i x=x.pb", &["x.pb", "empty"]);
    shell.write("x.npz", "PK\x03\x04");
    shell.refuses("run . -i x=x.npz", &["archive"]);
}

#[test]
fn a_header_may_be_spelled_in_any_way_that_numpy_reads() {
    let data = [1_f32, 2.0].map(f32::to_ne_bytes).concat();
    let wanted = json!([[1, 2], [1.0, 2.0]]);
    for descr in ["=f4", "|f4", "f4", "f", "float32"] {
        assert_eq!(passed_through(FLOAT, file(1, descr, false, "(1L, 2L)", &data)), wanted);
    }
    let header = "{u'shape' :(1,2,),\n\t\"fortran_order\":False , u'descr': u'=f4'}";
    let unpadded = [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes(), &data].concat();
    assert_eq!(passed_through(FLOAT, unpadded), wanted);
    assert_eq!(passed_through(BOOL, file(1, "?", false, "(1,)", &[1])), json!([[1], [true]]));
}

#[test]
fn a_large_output_is_written_as_numpy_would() {
    let shell = Shell::with_model(models::identity(FLOAT));
    let large = floats("(1, 2, 3, 100000)", &Vec::from_iter((0..600_000).map(|index| index as f32)));
    shell.write("x.npy", &large);
    shell.output("run . -i x=x.npy -o out");
    assert!(shell.read("out/output_0.npy") == large);
}
