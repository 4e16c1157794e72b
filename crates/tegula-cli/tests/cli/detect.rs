//! `detect`, and what all verbs do with a bad image.

use std::fs::{self, File};

use crate::tasks::{answer, tegula};
use crate::tiny::Tiny;
use crate::tiny_detectors::{RECORDS, picture, recorded};

fn with_pictures(model: Tiny) -> Tiny {
    model.write("a.png", picture(70, 45));
    model.write("more/a.png", picture(30, 40));
    model
}

#[track_caller]
fn refuses(model: &Tiny, arguments: &[&str], lines: &[u8], words: &str) {
    let (status, stdout, stderr) = tegula(model, &[arguments, &["--json"]].concat(), lines);
    assert!(status != 0 && stdout.is_empty() && stderr.contains(words), "{arguments:?}: {stdout}{stderr}");
}

#[test]
fn detect_gives_the_objects_of_each_image() {
    let model = with_pictures(recorded("detr"));
    let found = answer(&model, &["detect", "a.png", "more/a.png", "--threshold", "0"], b"");
    let (best, wanted) = (&found[0][0], &RECORDS["detr"]["objects"][0]);
    assert!(found[0] != found[1] && best["label"] == wanted["label"]);
    assert!((best["box"]["xmax"].as_f64().unwrap() - wanted["box"][2].as_f64().unwrap()).abs() < 0.01);
    assert_eq!(answer(&model, &["detect", "--threshold", "0"], b"a.png\nmore/a.png\n"), found);
    assert_eq!(answer(&model, &["detect", "--threshold", "0"], &picture(70, 45))[0], found[0]);

    let table = tegula(&model, &["detect", "a.png", "--threshold", "0", "--labels", "cat, dog,roof"], b"").1;
    assert!(table.starts_with("a.png") && table.lines().count() == 6, "{table}");
    assert_eq!(tegula(&model, &["detect", "a.png", "--threshold", "1"], b"").1, "a.png  no objects\n");
    refuses(&model, &["detect", "a.png", "--threshold", "50"], b"", "from 0 to 1");
    refuses(&model, &["detect", "a.png", "--labels", "tile"], b"", "error: the model has no label \"tile\"");
}

#[test]
fn detect_draws_into_a_file_or_a_folder() {
    let model = with_pictures(recorded("detr"));
    let read = |file: &str| fs::read(model.path().join(file));
    for output in ["one.png", "one.JPG"] {
        answer(&model, &["detect", "a.png", "--threshold", "0", "-o", output], b"");
    }
    assert!(read("one.png").unwrap().starts_with(b"\x89PNG") && read("one.JPG").unwrap().starts_with(b"\xff\xd8"));
    answer(&model, &["detect", "a.png", "more/a.png", "--threshold", "0", "-o", "new/folder"], b"");
    assert_eq!(read("new/folder/a-boxes.png").unwrap(), read("one.png").unwrap());
    assert_ne!(read("new/folder/a-boxes-2.png").unwrap(), read("one.png").unwrap());

    refuses(&model, &["detect", "a.png", "more/a.png", "-o", "two.png"], b"", "name a folder");
    refuses(&model, &["detect", "-o", "two.png"], b"a.png\nmore/a.png\n", "name a folder");
    refuses(&model, &["detect", "a.png", "-o", "two.gif"], b"", ".png file");
    refuses(&model, &["detect", "a.png", "-o", "./a.png"], b"", "replace the image");
    assert!(read("two.png").is_err() && read("a.png").unwrap() == picture(70, 45));
}

#[test]
fn a_bad_image_among_many_is_named() {
    for (verb, model) in [("detect", recorded("detr")), ("classify", Tiny::new("resnet"))] {
        let model = with_pictures(model);
        model.write("empty.png", b"");
        model.write("cut.png", &picture(70, 45)[..500]);
        File::create(model.path().join("huge.png")).unwrap().set_len((1 << 30) + 1).unwrap();
        for (file, cause) in
            [("empty.png", "file is empty"), ("cut.png", "is damaged"), ("huge.png", "file is too large")]
        {
            refuses(&model, &[verb, "a.png", file], b"", &format!("error: {file}: the image {cause}"));
            let list = format!("a.png\n{file}\n");
            refuses(&model, &[verb], list.as_bytes(), &format!("line 2: {file}: the image {cause}"));
        }
    }
}
