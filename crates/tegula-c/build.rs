//! Tells the linker the library's name, and keeps the library loaded once it has been.

use std::env;

fn main() {
    let variable = |name| env::var(name).expect("Cargo sets this for build scripts");
    let link_with = |argument: &str| println!("cargo::rustc-cdylib-link-arg={argument}");

    println!("cargo::rerun-if-changed=build.rs");
    if variable("CARGO_CFG_TARGET_VENDOR") == "apple" {
        // The loader never unloads a library that has thread-local variables, as this one does.
        link_with("-Wl,-install_name,@rpath/libtegula.dylib");
    } else if variable("CARGO_CFG_TARGET_ENV") == "msvc" {
        // `tegula.exe` has the same stem. So keep the two files of symbols apart, and do not rely on `tegula.d`, the
        // list of sources that both write.
        link_with(&format!("/PDB:{}/libtegula.pdb", variable("OUT_DIR")));
        println!("cargo::rerun-if-changed=src");
    } else if env::var_os("CARGO_CFG_UNIX").is_some() {
        // The name has no version, so that programs can run against the file where Cargo leaves it.
        link_with("-Wl,-soname,libtegula.so");
        // Rust also exports the C functions of dependencies, which would clash with a program's own copy of them.
        link_with("-Wl,--exclude-libs,ALL");
        // The worker threads live as long as the process, so `dlclose` must not unmap their code.
        link_with("-Wl,-z,nodelete");
    }
}
