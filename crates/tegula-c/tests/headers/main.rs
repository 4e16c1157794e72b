//! Writes the generated headers, and fails if that changed them.

mod ops;

use std::fs;
use std::path::Path;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

fn update(name: &str, source: &str) {
    let path = Path::new(CRATE).join("include/tegula").join(name);
    if !fs::read_to_string(&path).is_ok_and(|old| old.lines().eq(source.lines())) {
        fs::write(path, source).unwrap();
        panic!("include/tegula/{name} was out of date, and has been written again: commit it");
    }
}

#[test]
fn the_c_header_declares_the_entries() {
    let config = cbindgen::Config::from_file(format!("{CRATE}/cbindgen.toml")).unwrap();
    let header = cbindgen::Builder::new().with_config(config).with_src(format!("{CRATE}/src/lib.rs")).generate();
    let mut source = vec![];
    header.unwrap().write(&mut source);
    // cbindgen puts a space after every type's name, and so after the one that stands for `CText`.
    update("tegula.h", &String::from_utf8(source).unwrap().replace("const char* ", "const char *"));
}

#[test]
fn the_cpp_ops_are_those_of_the_table() {
    update("ops.hpp", &ops::header());
}
