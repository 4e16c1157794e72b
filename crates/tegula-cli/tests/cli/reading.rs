//! Standard input, lists of lines, and files that are too large.

use std::fs::File;

use serde_json::{Value, json};

use crate::models::{self, FLOAT};
use crate::npy;
use crate::shell::Shell;
use crate::tasks::{answer, tegula};
use crate::tiny::Tiny;

fn grey_png(side: u32) -> Vec<u8> {
    let mut file = vec![];
    let mut writer = png::Encoder::new(&mut file, side, side).write_header().unwrap();
    writer.write_image_data(&vec![90; (side * side) as usize]).unwrap();
    writer.finish().unwrap();
    file
}

#[test]
fn a_dash_is_standard_input_for_a_model_or_a_tensor() {
    let shell = Shell::with_product();
    shell.write("a.pb", models::tensor(&[1, 2], &[1.0, 2.0]));
    let run = "run model.onnx -i a=a.npy -i b=b.npy";
    for (line, file, plain) in [
        ("run - -i a=a.npy -i b=b.npy", "model.onnx", run),
        ("run . -i a=- -i b=b.npy", "a.npy", run),
        ("run . -i a=- -i b=b.npy", "a.pb", run),
        ("inspect -", "model.onnx", "inspect ."),
    ] {
        let output = shell.command(line).stdin(File::open(shell.path(file)).unwrap()).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), shell.output(plain), "{line}");
    }
}

#[test]
fn a_dash_is_standard_input_for_each_task() {
    let (texts, images, language) = (Tiny::new("bert"), Tiny::new("vit"), Tiny::new("gpt2"));
    for verb in ["embed", "classify"] {
        let wanted = answer(&texts, &[verb, "a", "b c", "d"], b"");
        assert_eq!(answer(&texts, &[verb, "a", "-"], b"b c\nd\n"), wanted);
        assert_eq!(answer(&texts, &[verb, "--input", "lines.txt"], b"a\r\nb c\r\nd"), wanted);
        assert!(tegula(&texts, &[verb, "-", "-"], b"a").2.contains("only once"));
    }
    images.write("grey.png", grey_png(8));
    let wanted = answer(&images, &["classify", "grey.png"], b"");
    assert_eq!(answer(&images, &["classify", "-"], &grey_png(8)), wanted);
    assert_eq!(answer(&images, &["classify", "-i", "-"], b"grey.png\n"), wanted);
    let tokens =
        |prompt, input| answer(&language, &["generate", prompt, "--max-tokens", "4"], input)["token_ids"].take();
    assert_eq!(tokens("-", b"Tiles\r\nkeep\n"), tokens("Tiles\nkeep", b""));
}

#[test]
fn a_files_name_for_a_text_gets_a_warning() {
    for (model, verb, remedy) in
        [("bert", "embed", "--input"), ("bert", "classify", "--input"), ("gpt2", "generate", "use -")]
    {
        let (status, _, warning) = tegula(&Tiny::new(model), &[verb, "lines.txt"], b"a");
        assert!(status == 0 && warning.contains("lines.txt") && warning.contains(remedy), "{warning}");
    }
}

#[test]
fn json_is_one_line_however_many_the_texts() {
    let model = Tiny::new("bert");
    for (verb, rows, count) in [("embed", "/embeddings", 1030), ("classify", "", 1030), ("classify", "", 0)] {
        let (_, text, _) = tegula(&model, &[verb, "--json"], &b"a\n".repeat(count));
        let value: Value = serde_json::from_str(&text).unwrap();
        assert_eq!((text.lines().count(), value.pointer(rows).unwrap().as_array().unwrap().len()), (1, count));
    }
}

#[test]
fn utf16_is_read_whole_or_refused_at_the_damaged_line() {
    let model = Tiny::new("bert");
    // Some piece of the file ends within a character.
    let text = format!("{}\n\u{fffd}\n", "a\u{1f600}".repeat(5000));
    let whole: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    assert_eq!(answer(&model, &["embed"], &whole), answer(&model, &["embed"], text.as_bytes()));
    for damage in [&[0][..], &[0xd8, 0x3d], &[0xde, 0, 0, b'\n']] {
        let (status, _, message) = tegula(&model, &["embed"], &[&whole, damage].concat());
        assert!(status == 1 && message.contains("line 3: the UTF-16 text is damaged"), "{message}");
    }
}

#[test]
fn no_file_takes_memory_past_the_limit() {
    let large = vec![b'a'; 3_000_000];
    for (model, arguments, file, cause) in [
        ("bert", ["embed", "-"], &large, "line 1: it is too long"),
        ("gpt2", ["generate", "-"], &large[..100_000].to_vec(), "standard input is too long"),
        ("vit", ["classify", "lines.txt"], &large, "cannot read lines.txt"),
        ("vit", ["classify", "lines.txt"], &grey_png(1500), "1500 by 1500 pixels"),
    ] {
        let (status, _, message) =
            tegula(&Tiny::new(model), &[&arguments[..], &["--memory-limit", "2MB"]].concat(), file);
        assert!(status == 1 && message.contains(cause) && message.contains("out of memory"), "{message}");
    }
    let shell = Shell::with_model(models::identity(FLOAT));
    shell.write("x.npy", npy::file(1, "<f4", false, "(750000,)", &large));
    shell.write("x.pb", &large);
    for file in ["x.npy", "x.pb"] {
        shell.refuses(&format!("run . -i x={file} --memory-limit 2MB"), &[file, "out of memory"]);
    }
    assert_eq!(shell.json("run . -i x=x.npy --memory-limit 4MB")["outputs"][0]["shape"], json!([750_000]));
}
