//! T5 and BART, and beam search. `generation_settings.rs` holds their tokens to those of `transformers`.

use serde_json::json;
use tegula_core::Status;
use tegula_models::{Finish, GenerateOptions, Generator, LoadOptions};
use tegula_runtime::ops;

use crate::engine::{all_at_once, prompts, with_pages};
use crate::generate::{endless, finished, load};
use crate::references::{PROMPT, assert_agrees};
use crate::tiny::{self, Tiny};

fn logits(generator: &Generator) -> Vec<f32> {
    let prompt = generator.tokenize(PROMPT).unwrap();
    let logits = generator.logits_given(&prompt, &Vec::from_iter(prompt.iter().rev().copied())).unwrap();
    ops::narrow(&logits, 1, 0, 2).unwrap().to_vec().unwrap()
}

fn searched(beams: usize) -> GenerateOptions {
    GenerateOptions::default().beams(beams).max_tokens(36).repetition_penalty(2.0)
}

#[test]
fn logits_agree() {
    for name in ["t5", "t5-gated", "bart"] {
        assert_agrees(name, "decoder_logits", &logits(&load(&Tiny::new(name))));
    }
}

#[test]
fn the_shared_table_may_be_stored_under_any_of_its_names() {
    for other in ["model.decoder.embed_tokens.weight", "model.encoder.embed_tokens.weight"] {
        let (tiny, mut weights) = (Tiny::new("bart"), tiny::weights("bart"));
        weights.iter_mut().find(|(name, ..)| name == "model.shared.weight").unwrap().0 = other.into();
        tiny.write("model.safetensors", tiny::safetensors(&weights, "F32", f32::to_le_bytes));
        assert_agrees("bart", "decoder_logits", &logits(&load(&tiny)));
    }
}

#[test]
fn a_search_does_not_depend_on_the_others_or_on_the_room_in_the_cache() {
    for (name, beams, pages) in [("t5", 1, 7), ("t5", 3, 30), ("bart", 3, 30), ("llama", 3, 30)] {
        let (tiny, prompts, options) = (endless(name), &prompts()[..5], searched(beams));
        let generator = load(&tiny);
        let alone = Vec::from_iter(prompts.iter().map(|prompt| finished(generator.complete(prompt, &options)).1));
        let generator = with_pages(&tiny, pages, LoadOptions::default());
        assert_eq!(all_at_once(&generator, prompts, &options), alone, "{name}");
        assert_eq!(generator.usage().pages_in_use, 0);
    }
}

#[test]
fn beams_share_the_pages_of_their_source() {
    let generator = load(&endless("t5"));
    let (_, tokens, finish) = finished(generator.complete(&"a".repeat(640), &searched(8).max_tokens(20)));
    let usage = generator.usage();
    assert_eq!((tokens.len(), finish, usage.prompt_tokens), (20, Finish::MaxTokens, 641));
    assert!(usage.pages <= 40 && usage.pages_cached == 0, "{usage:?}");
}

#[test]
fn a_search_gives_logprobs_and_can_be_stopped() {
    let generator = load(&endless("bart"));
    let mut generation = generator.complete(PROMPT, &searched(3).max_tokens(5).logprobs(0)).unwrap();
    generation.by_ref().for_each(|piece| drop(piece.unwrap()));
    let read = [&[2], generation.token_ids()].concat();
    let all = ops::log_softmax(&generator.logits_given(generation.prompt_token_ids(), &read).unwrap(), 1).unwrap();
    assert_eq!(generation.logprobs().len(), 5);
    for (entry, row) in generation.logprobs().iter().zip(all.to_vec::<f32>().unwrap().chunks(258)) {
        assert!((entry.chosen.logprob - row[entry.chosen.id as usize]).abs() < 1e-5);
    }

    let mut generation = generator.complete(PROMPT, &searched(3)).unwrap();
    generation.stopper().stop();
    assert_eq!(generation.next().unwrap().unwrap_err().status(), Status::Interrupted);
    assert_eq!(generator.usage().pages_in_use, 0);
}

#[test]
fn sampling_turns_off_the_models_beams_but_not_the_callers() {
    let with = |settings| load(&Tiny::new("llama").with("generation_config.json", settings));
    let (searching, plain) = (with(json!({"num_beams": 3})), with(json!({})));
    let sampled = GenerateOptions::default().temperature(1.0).seed(1).max_tokens(9);
    assert_eq!(finished(searching.complete(PROMPT, &sampled)), finished(plain.complete(PROMPT, &sampled)));
    let sampling = with(json!({"do_sample": true}));
    assert_eq!(finished(sampling.complete(PROMPT, &searched(2))), finished(plain.complete(PROMPT, &searched(2))));
    for options in [sampled.beams(2), searched(2).json_object(), searched(0), searched(65)] {
        assert!(plain.complete(PROMPT, &options).unwrap_err().to_string().contains("beam"));
    }
    let both = Tiny::new("llama").with("generation_config.json", json!({"num_beams": 3, "do_sample": true}));
    assert!(Generator::load(both.path(), &LoadOptions::default()).unwrap_err().to_string().contains("do_sample"));
}

#[test]
fn the_prompt_and_the_text_each_have_the_whole_context() {
    let generator = load(&endless("bart"));
    assert_eq!(finished(generator.complete(&"a".repeat(640), &searched(1))).1.len(), 36);
    assert_eq!(generator.complete(&"a".repeat(641), &searched(1)).unwrap_err().code_name(), "CONTEXT_EXCEEDED");
}

#[test]
fn a_small_cache_holds_the_prompt_and_the_text_together() {
    let generator = with_pages(&endless("t5"), 3, LoadOptions::default());
    let (_, tokens, finish) = finished(generator.complete(PROMPT, &searched(2)));
    assert_eq!((tokens.len(), finish), (31, Finish::ContextLimit));
    assert_eq!(generator.complete(&"a".repeat(65), &searched(1)).unwrap_err().code_name(), "CONTEXT_EXCEEDED");
}

#[test]
fn an_encoder_reads_a_chat_as_paragraphs() {
    let generator = load(&Tiny::new("t5"));
    let generation = generator.chat(&[("system", "Be brief."), ("user", "Why?")], &searched(1)).unwrap();
    assert_eq!(generation.prompt_token_ids(), generator.tokenize("Be brief.\n\nWhy?").unwrap());
}
