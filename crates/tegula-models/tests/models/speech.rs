//! Transcribing, with a tiny random Whisper.

use serde_json::{Value, from_value, json};
use tegula_models::{Audio, LoadOptions, Segment, Subtitles, TranscribeOptions, Transcriber};

use crate::tiny::Tiny;
use crate::tiny_whisper::{SPEECH, babble, wav, whisper, whisper_with};

fn load(model: &Tiny) -> Transcriber {
    Transcriber::load(model.path(), &LoadOptions::default()).unwrap()
}

fn audio(samples: Vec<f32>) -> Audio {
    Audio::from_samples(samples, 16_000).unwrap()
}

fn segments(transcriber: &Transcriber, samples: Vec<f32>, options: &TranscribeOptions) -> Vec<Segment> {
    transcriber.transcribe(audio(samples), options).unwrap().map(Result::unwrap).collect()
}

fn greedy() -> TranscribeOptions {
    TranscribeOptions::default().fallback(false)
}

/// A model whose logits are always 0, but for these.
fn fixed(logits: &[(usize, f32)]) -> Tiny {
    whisper_with("80", |name, values| match name {
        "model.decoder.layer_norm.weight" => values.fill(0.0),
        "model.decoder.layer_norm.bias" => values.fill(1.0),
        "proj_out.weight" => {
            values.fill(0.0);
            logits.iter().for_each(|&(token, logit)| values[token * 32] = logit);
        }
        _ => {}
    })
}

#[test]
fn logits_are_those_of_transformers() {
    for bins in ["80", "128"] {
        let tokens = Vec::from_iter([257, 258, 262, 267].into_iter().chain("tile".chars().map(u32::from)));
        let logits = load(&whisper_with(bins, |_, _| {})).logits(audio(babble(3)), &tokens).unwrap();
        let ours = Vec::from_iter(logits.to_vec::<f32>().unwrap().chunks(1768).flat_map(|row| row[..4].to_vec()));
        let theirs: Vec<f32> = from_value(SPEECH[bins]["logits"].clone()).unwrap();
        let length = |values: &mut dyn Iterator<Item = f32>| values.map(|value| value * value).sum::<f32>().sqrt();
        let error = length(&mut ours.iter().zip(&theirs).map(|(a, b)| a - b)) / length(&mut theirs.iter().copied());
        assert!(ours.len() == theirs.len() && error < 1e-4, "{bins}: {error}");
    }
}

#[test]
fn segments_are_those_of_transformers() {
    let (transcriber, sound) = (load(&whisper()), babble(45));
    let cases = [
        ("detected", "fr", greedy()),
        ("translated", "de", greedy().language("German").translate(true).context(false)),
        ("prompted", "fr", greedy().language("fr-CA").prompt("Tegula")),
    ];
    for (name, language, options) in cases {
        let mut transcription = transcriber.transcribe(audio(sound.clone()), &options).unwrap();
        let ours = Vec::from_iter(transcription.by_ref().map(Result::unwrap).map(|it| (it.start, it.end, it.text)));
        // Ours end with the recording.
        let theirs: Vec<(f64, f64, String)> = from_value(SPEECH["80"][name].clone()).unwrap();
        let within = theirs.into_iter().filter(|it| it.0 < 45.0).map(|(start, end, text)| (start, end.min(45.0), text));
        assert_eq!(ours, Vec::from_iter(within), "{name}");
        assert_eq!((transcription.language(), transcription.progress()), (language, 45.0));
    }
}

#[test]
fn beams_find_what_a_plain_search_does() {
    let transcriber = load(&whisper());
    for (index, beams) in [1, 3].into_iter().enumerate() {
        let found = segments(&transcriber, babble(30), &greedy().language("de").beams(beams));
        let tokens = Vec::from_iter(found.iter().take(4).flat_map(|segment| &segment.tokens));
        let wanted = &SPEECH["80"]["beams"][index].as_array().unwrap()[..tokens.len()];
        assert!(tokens.len() == 12 && json!(tokens) == json!(wanted), "{tokens:?}");
    }
}

#[test]
fn silence_hiss_and_hum_give_no_text() {
    let (transcriber, mut random) = (load(&whisper()), fastrand::Rng::with_seed(3));
    let hiss = Vec::from_iter((0..16_000 * 33).map(|_| (random.f32() - 0.5) / 200.0));
    let hum =
        hiss.iter().take(80_000).zip(0..).map(|(hiss, index)| hiss + (index as f32 / 51.0).sin() / 20.0).collect();
    let between_zeros = [&[0.0; 1600][..], &hiss[..40_000], &[0.0; 3200]].concat();
    let mut clicks = hiss[..100_000].to_vec();
    clicks.iter_mut().step_by(23_456).for_each(|sample| *sample = 1.0);
    for silence in [vec![0.0; 1], vec![0.0; 16_000 * 61], hiss[..8000].to_vec(), between_zeros, clicks, hum, hiss] {
        let seconds = silence.len() as f64 / 16_000.0;
        let mut transcription = transcriber.transcribe(audio(silence), &TranscribeOptions::default()).unwrap();
        assert!(transcription.next().is_none(), "{seconds}");
        assert_eq!((transcription.language(), transcription.progress()), ("en", seconds));
    }
}

#[test]
fn a_gap_has_no_text_and_faint_sound_after_it_has() {
    let faint = babble(4).into_iter().map(|sample| sample / 300.0).collect();
    let found = segments(&load(&whisper()), [babble(4), vec![0.0; 16_000 * 66], faint].concat(), &greedy());
    let starts = Vec::from_iter(found.iter().map(|segment| segment.start));
    assert!(starts[0] < 4.0 && starts[starts.len() - 1] > 69.0, "{starts:?}");
    assert!(starts.iter().all(|start| !(4.5..69.0).contains(start)), "{starts:?}");
}

#[test]
fn a_loop_that_no_temperature_ends_is_cut() {
    let found = segments(&load(&fixed(&[(b'a'.into(), 40.0), (267, 9.0)])), babble(3), &TranscribeOptions::default());
    assert!(found.len() == 1 && found[0].text == "a" && found[0].compression_ratio > 2.4, "{found:?}");
}

#[test]
fn a_loop_is_left_at_a_higher_temperature_and_alike_each_time() {
    let letters = Vec::from_iter((b'a'..=b'z').map(|letter| (letter.into(), if letter == b'a' { 41.0 } else { 40.0 })));
    let model = fixed(&[&letters[..], &[(267, 9.0)]].concat());
    let transcriber = load(&model.with("generation_config.json", json!({"logprob_threshold": -9})));
    for options in [1, 3].map(|beams| TranscribeOptions::default().beams(beams)) {
        let found = segments(&transcriber, babble(3), &options);
        assert!(found[0].temperature > 0.0 && found[0].compression_ratio <= 2.4 && found[0].text.len() > 80);
        assert_eq!(found, segments(&transcriber, babble(3), &options));
    }
}

#[test]
fn a_window_that_the_model_takes_for_silence_is_skipped_unless_its_text_is_likely() {
    let letters = |logit| Vec::from_iter((33..127).map(|token| (token, logit)).chain([(265, 60.0), (267, 9.0)]));
    assert_eq!(segments(&load(&fixed(&letters(20.0))), babble(5), &greedy()), []);
    let sure = segments(&load(&fixed(&[letters(20.0), vec![(b'a'.into(), 40.0)]].concat())), babble(5), &greedy());
    assert!(sure[0].no_speech_prob > 0.99 && sure[0].avg_logprob > -0.1, "{sure:?}");
}

#[test]
fn the_settings_of_a_model_choose_its_languages() {
    let with = |settings: Value| load(&whisper().with("generation_config.json", settings));
    let english = with(json!({"is_multilingual": false}));
    assert_eq!(english.languages(), ["en"]);
    assert!(!segments(&english, babble(2), &greedy().language("english")).is_empty());
    let refusal = english.transcribe(audio(babble(1)), &greedy().language("de")).unwrap_err();
    assert_eq!(refusal.to_string(), "the model does not know the language \"de\"; it knows en");
    for tuned in [json!({"language": "german"}), json!({"forced_decoder_ids": [[1, 259], [2, null]]})] {
        assert_eq!(with(tuned).transcribe(audio(babble(1)), &greedy()).unwrap().language_name(), "german");
    }
}

#[test]
fn what_cannot_be_done_is_refused_by_name() {
    let transcriber = load(&whisper());
    for (options, word) in [(greedy().beams(0), "beams"), (greedy().temperature(f32::NAN), "temperature")] {
        assert!(transcriber.transcribe(audio(babble(1)), &options).unwrap_err().to_string().contains(word));
    }
    let other_rate = whisper().with("preprocessor_config.json", json!({"sampling_rate": 8000}));
    for (model, word) in [(other_rate, "sampling_rate"), (Tiny::new("gpt2"), "only Whisper")] {
        assert!(Transcriber::load(model.path(), &LoadOptions::default()).unwrap_err().to_string().contains(word));
    }
}

#[test]
fn late_damage_names_the_file_and_ends_the_segments() {
    let model = whisper();
    model.write("late.wav", wav(&[babble(33), vec![f32::INFINITY]].concat()));
    let (transcriber, late) = (load(&model), Audio::open(model.path().join("late.wav")).unwrap());
    let mut results = Vec::from_iter(transcriber.transcribe(late, &greedy()).unwrap());
    assert!(results.pop().unwrap().unwrap_err().to_string().contains("late.wav: the sound is damaged"));
    assert!(!results.is_empty() && results.iter().all(Result::is_ok));
}

#[test]
fn subtitles_keep_text_as_text() {
    let segments = [(0.0, 1.5, " R&D <b>\n\n--> x"), (2.0, 3.0, " "), (3599.9996, 3723.04, "Bye")];
    let segments = segments.map(|(start, end, text)| Segment::new(start, end, text));
    let srt =
        "1\n00:00:00,000 --> 00:00:01,500\nR&D <\u{2060}b> --\u{2060}> x\n\n2\n01:00:00,000 --> 01:02:03,040\nBye\n\n";
    let vtt = "00:00:00.000 --> 00:00:01.500\nR&amp;D &lt;b&gt; --&gt; x\n\n01:00:00.000 --> 01:02:03.040\nBye\n\n";
    assert_eq!(Subtitles::Srt.write(&segments), srt);
    assert_eq!(Subtitles::Vtt.write(&segments), format!("WEBVTT\n\n{vtt}"));
}
