//! Each command is held up in the middle of its writing, by a pipe, and gets a signal there.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::shell::Shell;
use crate::tiny::Tiny;

fn send(signal: i32, child: &Child) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap().success());
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(entries);
    names.sort();
    names
}

/// The first output waits under a temporary name, since nobody opens the pipe that takes the second.
fn run_held_up(shell: &Shell, trap: &str) -> Child {
    shell.write("out/output_0.npy", "old");
    let script = format!("{trap} mkfifo out/output_1.npy && exec \"$0\" run . -i a=a.npy -i b=b.npy -o out");
    let mut command = Command::new("sh");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_tegula")]).current_dir(shell.path("")).stdout(Stdio::null());
    let mut child = command.spawn().unwrap();
    while names(&shell.path("out")).len() < 3 {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::yield_now();
    }
    child
}

#[test]
fn a_signal_removes_temporary_files_and_still_ends_the_command() {
    let shell = Shell::with_product();
    let mut child = run_held_up(&shell, "");
    send(libc::SIGTERM, &child);
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_eq!(names(&shell.path("out")), ["output_0.npy", "output_1.npy"]);
    assert_eq!(shell.read("out/output_0.npy"), b"old");
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let shell = Shell::with_product();
    let mut child = run_held_up(&shell, "trap '' HUP;");
    send(libc::SIGHUP, &child);
    // Opened for writing too, it does not wait for the command.
    let _pipe = File::options().read(true).write(true).open(shell.path("out/output_1.npy")).unwrap();
    assert!(child.wait().unwrap().success());
    assert!(shell.read("out/output_0.npy").starts_with(b"\x93NUMPY"));
}

#[test]
fn an_input_that_ends_with_the_signal_is_not_taken_for_whole() {
    let (shell, model) = (Shell::with_product(), Tiny::new("bert"));
    shell.write("out/vectors.npy", "old");
    let mut command = shell.command("embed -o out/vectors.npy --model");
    let mut child = command.arg(model.path()).stdin(Stdio::piped()).spawn().unwrap();
    // It is more than a pipe holds, so the command has begun to read.
    child.stdin.as_ref().unwrap().write_all(&b"a ".repeat(1 << 16)).unwrap();
    send(libc::SIGTERM, &child);
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_eq!(names(&shell.path("out")), ["vectors.npy"]);
    assert_eq!(shell.read("out/vectors.npy"), b"old");
}
