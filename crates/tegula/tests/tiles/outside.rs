//! Kernels in a crate outside the workspace, which depends on `tegula` alone: one that runs, and ones that must not
//! compile.

use std::fs;
use std::path::Path;
use std::process::Command;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tiles/outside");

/// The standard output and the diagnostics.
fn cargo(package: &Path, arguments: &[&str]) -> (String, String) {
    let output = Command::new(env!("CARGO"))
        .args(arguments)
        .args(["--offline", "--quiet", "--color=never"])
        .current_dir(package)
        .env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/outside"))
        .env("CARGO_INCREMENTAL", "0")
        .output()
        .unwrap();
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

/// Each line that ends in `//~ words` has an error with those words, and no error is about any other line. With
/// `//~ once: words`, that is the line's only error.
fn check_errors(name: &str, diagnostics: &str) {
    let source = fs::read_to_string(format!("{SOURCES}/{name}.rs")).unwrap();
    let marked = source
        .lines()
        .zip(1..)
        .filter_map(|(line, number)| Some((format!("{name}.rs:{number}:"), line.split_once("//~ ")?.1)));
    let marked: Vec<_> = marked.collect();
    let diagnostics = format!("\n{diagnostics}");
    let errors: Vec<_> = diagnostics.split("\nerror").filter(|error| error.contains("-->")).collect();
    for (place, words) in &marked {
        if words.starts_with("once: ") {
            assert_eq!(errors.iter().filter(|error| error.contains(place)).count(), 1, "at {place}\n{diagnostics}");
        }
        let words = words.trim_start_matches("once: ");
        let reported = errors.iter().any(|error| error.contains(place) && error.contains(words));
        assert!(reported, "no error at {place} says {words:?}:\n{diagnostics}");
    }
    for error in errors {
        assert!(marked.iter().any(|(place, _)| error.contains(place)), "an error is at no marked line:{error}");
    }
}

#[test]
fn kernels_run_and_mistakes_are_reported_at_their_lines() {
    let package = tempfile::tempdir().unwrap();
    let (facade, failing) = (env!("CARGO_MANIFEST_DIR"), ["unsupported", "types", "extents"]);
    let mut manifest = format!(
        "[package]\nname = 'outside'\nedition = '2021'\n[workspace]\n[profile.dev]\ndebug = false\n\
         [dependencies]\ntegula = {{ path = {facade:?}, default-features = false }}\n"
    );
    for name in failing.iter().chain(&["works"]) {
        manifest += &format!("[[bin]]\nname = '{name}'\npath = {:?}\n", format!("{SOURCES}/{name}.rs"));
    }
    fs::write(package.path().join("Cargo.toml"), manifest).unwrap();
    fs::copy(format!("{facade}/../../Cargo.lock"), package.path().join("Cargo.lock")).unwrap();

    let (printed, diagnostics) = cargo(package.path(), &["run", "--bin", "works"]);
    assert_eq!(printed, "[(1.0, 4), (1.0, 4)] weighs 2.0\n[2.0, 2.0, 3.0, 4.0]\n", "{diagnostics}");
    for name in failing {
        let diagnostics = cargo(package.path(), &["build", "--bin", name]).1;
        check_errors(name, &diagnostics);
        assert!(diagnostics.matches("see `broadcast`").count() <= 1, "only tiles' shapes call for it:\n{diagnostics}");
    }
}
