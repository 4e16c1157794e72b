//! `transcribe`, on a tiny random model.

use crate::tasks::{answer, tegula};
use crate::tiny_whisper::{babble, wav, whisper};

#[test]
fn text_json_and_subtitles_agree() {
    let (model, sound) = (whisper(), wav(&babble(3)));
    model.write("talk.wav", &sound);
    model.write("silence.wav", wav(&[0.0; 8000]));
    let all = answer(&model, &["transcribe", "talk.wav", "silence.wav", "-", "--language", "German"], &sound);
    assert!(all[0] == all[2] && all[0]["language"] == "de" && all[0]["duration"] == 3.0, "{all}");
    assert!(all[1]["text"] == "" && all[1]["segments"] == serde_json::json!([]));

    let texts = Vec::from_iter(all[0]["segments"].as_array().unwrap().iter().map(|it| it["text"].as_str().unwrap()));
    assert!(!texts.is_empty() && all[0]["text"] == texts.concat());
    let written = |name: &str| {
        let (status, stdout, stderr) = tegula(&model, &["transcribe", "--language", "de", "-o", name], &sound);
        assert_eq!((status, stdout, stderr), (0, texts.join("\n") + "\n", String::new()));
        std::fs::read_to_string(model.path().join(name)).unwrap()
    };
    assert_eq!(written("talk.txt"), texts.join("\n") + "\n");
    assert!(written("talk.SRT").starts_with("1\n00:00:00,") && written("talk.vtt").starts_with("WEBVTT\n\n00:00:00."));
}

#[test]
fn a_mistake_is_named_and_leaves_no_file() {
    let (model, sound) = (whisper(), wav(&babble(1)));
    model.write("talk.wav", &sound);
    model.write("cut.wav", &sound[..900]);
    let mistakes = [
        ("talk.wav cut.wav", "cut.wav: the sound is damaged: the file is cut short"),
        ("talk.wav none.mp3", "none.mp3: "),
        ("talk.wav config.json", "config.json: it is damaged, or not a WAV"),
        ("- -o out.srt", "standard input: the sound is damaged: the file is cut short"),
        ("- -", "only once"),
        ("talk.wav -o out.doc", ".txt, .srt or .vtt"),
        ("talk.wav talk.wav -o out.srt", "one recording"),
        ("talk.wav --language elvish -o out.srt", "it knows en, de, fr"),
    ];
    for (line, words) in mistakes {
        let arguments = Vec::from_iter(["transcribe"].into_iter().chain(line.split(' ')));
        let (status, stdout, stderr) = tegula(&model, &arguments, &sound[..900]);
        assert!(status == 1 && stdout.is_empty() && stderr.contains(words), "{line}: {stderr}");
    }
    assert!(!model.path().join("out.srt").exists());
}
