//! The options that a caller gives for one generation.

use serde_json::json;
use tegula_models::{Finish, GenerateOptions, Generator};

use crate::generate::{finished, load};
use crate::references::PROMPT;
use crate::tiny::Tiny;

fn endless() -> Generator {
    load(&Tiny::new("llama").with("config.json", json!({"eos_token_id": null})))
}

fn last_logits(generator: &Generator, tokens: &[u32]) -> Vec<f32> {
    let logits: Vec<f32> = generator.logits(tokens).unwrap().to_vec().unwrap();
    logits[logits.len() - logits.len() / tokens.len()..].to_vec()
}

#[test]
fn penalties_and_biases_change_the_logits_as_documented() {
    let generator = endless();
    let options = GenerateOptions::default().max_tokens(24).logit_bias(7, 1.5).logit_bias(b'e'.into(), 2.0);
    let prompt = generator.tokenize(PROMPT).unwrap();
    let mut texts = vec![];
    for (frequency, presence, repetition) in [(0.0, 0.0, 1.0), (0.2, 0.0, 1.0), (0.0, 0.7, 1.0), (-0.1, 1.0, 1.6)] {
        let options = options.clone().frequency_penalty(frequency).presence_penalty(presence);
        let (_, new, _) = finished(generator.complete_tokens(&prompt, &options.repetition_penalty(repetition)));
        for len in 0..new.len() {
            let text = [&prompt, &new[..len]].concat();
            let score = |(logit, token): (f32, u32)| {
                let logit =
                    logit + [(7, 1.5), (b'e'.into(), 2.0)].iter().find(|it| it.0 == token).map_or(0.0, |it| it.1);
                let factor = if text.contains(&token) { repetition } else { 1.0 };
                let count = new[..len].iter().filter(|&&it| it == token).count() as f32;
                (logit / factor).min(logit * factor) - frequency * count - presence * count.min(1.0)
            };
            let scores = Vec::from_iter(last_logits(&generator, &text).into_iter().zip(0..).map(score));
            assert!(scores.iter().all(|&other| other <= scores[new[len] as usize] + 1e-4), "token {len}");
        }
        assert!(!texts.contains(&new));
        texts.push(new);
    }
}

#[test]
fn logprobs_are_the_models_own_and_come_with_the_text() {
    let generator = endless();
    let options = GenerateOptions::default().max_tokens(20).temperature(3.0).top_k(0).seed(1).logit_bias(256, 13.0);
    let mut generation = generator.complete(PROMPT, &options.clone().logprobs(3)).unwrap();
    let mut text = String::new();
    while let Some(piece) = generation.next() {
        text += &piece.unwrap();
        let bytes = Vec::from_iter(generation.logprobs().iter().flat_map(|it| it.chosen.bytes.clone()));
        assert_eq!(String::from_utf8_lossy(&bytes), text);
    }
    assert_eq!(generation.token_ids(), finished(generator.complete(PROMPT, &options)).1);
    assert_eq!(generation.logprobs().len(), 20);
    assert!(generation.logprobs().iter().any(|it| it.chosen.token == "<s>" && it.chosen.bytes.is_empty()));
    for (len, entry) in generation.logprobs().iter().enumerate() {
        let logits = last_logits(&generator, &[generation.prompt_token_ids(), &generation.token_ids()[..len]].concat());
        let total = logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
        let mut ranked = Vec::from_iter(0..logits.len() as u32);
        ranked.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
        assert_eq!(Vec::from_iter(entry.top.iter().map(|it| it.id)), ranked[..3]);
        for it in entry.top.iter().chain([&entry.chosen]) {
            assert!((it.logprob - (logits[it.id as usize] - total)).abs() < 1e-4, "{it:?}");
        }
    }
}

#[test]
fn each_byte_is_spelled_as_itself() {
    let generator = endless();
    for token in 0..=255_u8 {
        let options = GenerateOptions::default().max_tokens(1).logprobs(0).logit_bias(token.into(), 100.0);
        let mut generation = generator.complete("a", &options).unwrap();
        generation.by_ref().for_each(drop);
        assert_eq!(generation.logprobs()[0].chosen.bytes, [token]);
    }
}

#[test]
fn each_choice_has_random_numbers_of_its_own() {
    let generator = endless();
    let tokens = |options: GenerateOptions| finished(generator.complete(PROMPT, &options.min_p(0.01).max_tokens(8))).1;
    let seeded = |seed| GenerateOptions::default().seed(seed);
    assert_eq!(tokens(seeded(4).choice(0)), tokens(seeded(4)));
    assert_eq!(tokens(seeded(4).choice(2)), tokens(GenerateOptions::default().choice(2).seed(4)));
    let all = [(4, 0), (4, 1), (5, 0), (5, 1)].map(|(seed, index)| tokens(seeded(seed).choice(index)));
    assert_eq!(std::collections::BTreeSet::from(all).len(), 4);
}

#[test]
fn ignore_eos_goes_on_past_a_stop_token() {
    let generator = load(&Tiny::new("llama").with("generation_config.json", json!({"eos_token_id": 257})));
    let options = GenerateOptions::default().max_tokens(3).logit_bias(257, 100.0);
    assert_eq!(finished(generator.complete("a", &options)), (vec![], vec![257], Finish::Stop));
    assert_eq!(finished(generator.complete("a", &options.ignore_eos(true))), (vec![], vec![257; 3], Finish::MaxTokens));
}

#[test]
fn an_option_out_of_range_is_named() {
    let (generator, plain) = (endless(), GenerateOptions::default);
    for (options, name) in [
        (plain().frequency_penalty(2.5), "frequency_penalty"),
        (plain().presence_penalty(f32::NAN), "presence_penalty"),
        (plain().repetition_penalty(0.0), "repetition_penalty"),
        (plain().min_p(1.5), "min-p"),
        (plain().logit_bias(1, 101.0), "logit_bias"),
        (plain().logit_bias(1 << 30, 1.0), "logit_bias: the token 1073741824"),
        (plain().logprobs(101), "logprobs"),
    ] {
        let error = generator.complete("a", &options).unwrap_err().to_string();
        assert!(error.contains(name), "{error}");
    }
    assert!(generator.complete_tokens(&[1, 9999], &plain()).unwrap_err().to_string().contains("9999"));
}
