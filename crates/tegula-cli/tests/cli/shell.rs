//! A scratch folder to run the command in, and the behaviour that all verbs share.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

use crate::{models, npy};

pub struct Shell(TempDir);

impl Shell {
    pub fn with_model(model: Vec<u8>) -> Shell {
        let shell = Shell(TempDir::new().unwrap());
        shell.write("model.onnx", model);
        shell
    }

    /// [`models::product`], with `a.npy` and `b.npy` for it.
    pub fn with_product() -> Shell {
        let shell = Shell::with_model(models::product());
        shell.write("a.npy", npy::floats("(1, 2)", &[1.0, 2.0]));
        shell.write("b.npy", npy::floats("(2, 3)", &[1.0, 0.0, 0.5, 0.0, 1.0, 0.5]));
        shell
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), contents).unwrap();
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tegula"));
        command.args(line.split_whitespace()).current_dir(self.0.path()).env_remove("TEGULA_DEVICE");
        command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", self.path("hub"));
        command
    }

    fn exits_with(&self, status: i32, line: &str) -> (String, String) {
        let Output { status: actual, stdout, stderr } = self.command(line).output().unwrap();
        let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
        assert_eq!(actual.code(), Some(status), "tegula {line}\n{stdout}{stderr}");
        (stdout, stderr)
    }

    pub fn output(&self, line: &str) -> String {
        self.exits_with(0, line).0
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.output(&format!("{line} --json"))).unwrap()
    }

    /// The command must exit with 1, and print nothing but one message that has all the given words.
    #[track_caller]
    pub fn refuses(&self, line: &str, words: &[&str]) {
        let (stdout, stderr) = self.exits_with(1, line);
        assert_eq!((stdout.as_str(), stderr.lines().count()), ("", 1), "tegula {line}\n{stderr}");
        assert!(words.iter().all(|word| stderr.contains(word)), "tegula {line}\n{stderr} lacks one of {words:?}");
    }
}

#[test]
fn wrong_usage_exits_with_2() {
    let shell = Shell::with_product();
    let flags =
        ["-i a.npy", "--threads 0", "--device tpu", "--memory-limit lots", "--timeout -1", "--format pb", "-o -"];
    let lines = ["", "fly", "run", "bench . --runs 0", "bench . --dim rows"].map(String::from);
    for line in lines.into_iter().chain(flags.map(|flag| format!("run . {flag}"))) {
        assert_eq!(shell.exits_with(2, &line).0, "");
    }
    assert!(shell.output("--help").contains("inspect"));
}

#[test]
fn a_closed_pipe_is_no_fault() {
    let shell = Shell::with_product();
    for line in [
        "devices",
        "inspect . --dot",
        "bench . --profile",
        "run . -i a=a.npy -i b=b.npy -o out",
        "--help",
        "completions zsh",
    ] {
        let writer = std::io::pipe().unwrap().1;
        let status = shell.command(line).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(status.code(), Some(0), "tegula {line}");
    }
    assert!(shell.path("out/output_1.npy").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_a_failure() {
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(Shell::with_product().command("devices").stdout(full).output().unwrap().status.code(), Some(1));
}

#[test]
fn devices_tells_what_each_offers_or_lacks() {
    let listed = Shell::with_product().json("devices");
    let devices = listed["devices"].as_array().unwrap();
    assert_eq!((&devices[0]["name"], &devices[0]["available"]), (&"cpu".into(), &true.into()));
    for device in devices {
        let detail = if device["available"] == true { "instruction_set" } else { "reason" };
        assert!(!device[detail].as_str().unwrap().is_empty());
    }
}

#[test]
fn completions_know_the_verbs_and_their_flags() {
    let shell = Shell::with_product();
    for name in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = shell.output(&format!("completions {name}"));
        assert!(script.contains("inspect") && script.contains("memory-limit"), "{name}");
        assert_eq!(shell.json(&format!("completions {name}"))["script"], script);
    }
    assert!(shell.exits_with(2, "completions dos").1.contains("bash"));
}

#[test]
fn a_folder_stands_for_its_model() {
    let shell = Shell::with_product();
    for file in ["export/onnx/model.onnx", "single/net.onnx", "several/first.onnx", "several/second.onnx"] {
        shell.write(file, models::product());
    }
    for model in [".", "export", "single", "several --file second.onnx"] {
        assert_eq!(shell.output(&format!("inspect {model}")), shell.output("inspect model.onnx"));
    }
    shell.write("none/notes.txt", "");
    shell.refuses("inspect several", &["--file", "first.onnx, second.onnx"]);
    shell.refuses("inspect none", &["no .onnx file"]);
    shell.refuses("inspect model.onnx --file other.onnx", &["is a file"]);
}

#[test]
fn the_manuals_commands_run() {
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/command-line.md")).unwrap();
    let (shell, commands) = (Shell::with_product(), manual.lines().filter_map(|line| line.strip_prefix("tegula ")));
    assert!(commands.map(|line| shell.output(line)).filter(|output| !output.is_empty()).count() >= 4);
}
