//! Texts that share the steps and the cache of one model.

use std::sync::Barrier;

use serde_json::json;
use tegula_core::Status;
use tegula_models::{Finish, GenerateOptions, Generator, LoadOptions, Quantization};

use crate::generate::{endless, finished, load};
use crate::references::{PROMPT, relative_error};
use crate::tiny::{self, Tiny};

fn sampled(count: usize) -> GenerateOptions {
    GenerateOptions::default().temperature(1.0).seed(7).max_tokens(count)
}

/// They differ in length, and some begin alike.
pub fn prompts() -> Vec<String> {
    (0..8).map(|index| format!("{}{index}{}", PROMPT.repeat(index % 3), "la".repeat(3 * index))).collect()
}

pub fn with_pages(tiny: &Tiny, pages: usize, options: LoadOptions) -> Generator {
    let too_small = Generator::load(tiny.path(), &options.clone().cache_size(1)).unwrap_err().to_string();
    let page_bytes: usize = too_small.split(' ').find_map(|word| word.parse().ok()).unwrap();
    Generator::load(tiny.path(), &options.cache_size(pages * page_bytes)).unwrap()
}

pub fn all_at_once(generator: &Generator, prompts: &[String], options: &GenerateOptions) -> Vec<Vec<u32>> {
    let barrier = Barrier::new(prompts.len());
    let generate = |prompt: &str| {
        let generation = generator.complete(prompt, options);
        barrier.wait();
        finished(generation).1
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(prompts.iter().map(|prompt| scope.spawn(|| generate(prompt))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn a_text_does_not_depend_on_the_others_or_on_the_room_in_the_cache() {
    let stretched = json!({"max_position_embeddings": 70, "rope_scaling": {"rope_type": "dynamic", "factor": 4.0}});
    for (changes, options) in [
        (json!({}), LoadOptions::default()),
        (json!({}), LoadOptions::default().quantize(Quantization::Int8)),
        (json!({"sliding_window": 50}), LoadOptions::default()),
        (stretched, LoadOptions::default()),
    ] {
        let (tiny, prompts) = (endless("llama").with("config.json", changes.clone()), prompts());
        let alone = |prompt: &String| {
            finished(Generator::load(tiny.path(), &options).unwrap().complete(prompt, &sampled(40))).1
        };
        let alone = Vec::from_iter(prompts.iter().map(alone));
        for pages in [100, 6] {
            let generator = with_pages(&tiny, pages, options.clone());
            assert_eq!(all_at_once(&generator, &prompts, &sampled(40)), alone, "{changes} in {pages} pages");
            let usage = generator.usage();
            assert_eq!((usage.running, usage.waiting, usage.pages_in_use, usage.decoded_tokens), (0, 0, 0, 8 * 40));
            assert!(usage.pages <= pages);
        }
    }
}

#[test]
fn a_prompt_reuses_the_whole_pages_of_an_earlier_text() {
    let (tiny, text) = (endless("llama"), PROMPT.repeat(4));
    let generator = load(&tiny);
    let cached = |prompt: &str| {
        let mut generation = generator.complete(prompt, &sampled(5)).unwrap();
        generation.by_ref().for_each(|piece| drop(piece.unwrap()));
        assert_eq!(generation.token_ids(), finished(load(&tiny).complete(prompt, &sampled(5))).1);
        generation.cached_tokens()
    };
    let changed = format!("{}#{}", &text[..40], &text[41..100]);
    let counts = [&text[..100], &text[..100], &text[..96], &text[..70], &changed, &text[1..100]].map(cached);
    assert_eq!(counts, [0, 96, 64, 64, 32, 0]);
    assert_eq!(generator.usage().cached_tokens, 256);
}

#[test]
fn a_text_that_is_not_read_gives_up_its_pages_and_goes_on_later() {
    let tiny = endless("llama");
    let (generator, prompts) = (with_pages(&tiny, 3, LoadOptions::default()), ["a".repeat(70), "b".repeat(70)]);
    let mut idle = generator.complete(&prompts[0], &sampled(20)).unwrap();
    idle.next().unwrap().unwrap();
    for (generation, prompt) in [(generator.complete(&prompts[1], &sampled(20)), &prompts[1]), (Ok(idle), &prompts[0])]
    {
        assert_eq!(finished(generation).1, finished(load(&tiny).complete(prompt, &sampled(20))).1);
    }
    assert_eq!(generator.usage().preemptions, 1);
}

#[test]
fn a_small_cache_shortens_the_context() {
    let generator = with_pages(&endless("llama"), 2, LoadOptions::default());
    let (_, tokens, finish) = finished(generator.complete("abcd", &sampled(100)));
    assert_eq!((generator.context_length(), tokens.len(), finish), (64, 60, Finish::ContextLimit));
}

#[test]
fn a_text_that_is_stopped_or_dropped_frees_its_pages() {
    let generator = load(&endless("llama"));
    let [mut stopped, mut dropped] = ["a", "b"].map(|prompt| generator.complete(prompt, &sampled(500)).unwrap());
    [&mut stopped, &mut dropped].into_iter().for_each(|generation| drop(generation.next()));
    assert_eq!((generator.usage().running, generator.usage().pages_in_use), (2, 2));
    drop(dropped);
    let stopper = stopped.stopper();
    std::thread::spawn(move || stopper.stop()).join().unwrap();
    assert_eq!((generator.usage().running, generator.usage().pages_in_use), (0, 0));
    assert_eq!(stopped.find_map(Result::err).unwrap().status(), Status::Interrupted);
}

#[test]
fn a_text_that_fails_a_step_harms_no_other() {
    // The table of positions is shorter than the settings say, so a long text fails within the model.
    let tiny = endless("gpt2").with("config.json", json!({"n_positions": 128}));
    let (generator, short) = (load(&tiny), ["Tiles".to_owned(), "Slates".to_owned()]);
    let alone = all_at_once(&generator, &short, &sampled(50));
    std::thread::scope(|scope| {
        let others = scope.spawn(|| all_at_once(&generator, &short, &sampled(50)));
        for _ in 0..5 {
            let error = generator.complete(&"x".repeat(100), &sampled(1)).unwrap().find_map(Result::err);
            assert_eq!(error.unwrap().code_name(), "INDEX_OUT_OF_RANGE");
        }
        assert_eq!(others.join().unwrap(), alone);
    });
}

#[test]
fn narrow_weights_get_a_narrow_cache_unless_the_user_wants_it_full() {
    let (tiny, tokens) = (Tiny::new("llama"), Vec::from_iter(PROMPT.bytes().map(u32::from)));
    let logits = |options| Generator::load(tiny.path(), &options).unwrap().logits(&tokens).unwrap().to_vec().unwrap();
    let halves = |x: f32| tegula_core::f16::from_f32(x).to_le_bytes();
    tiny.write("model.safetensors", tiny::safetensors(&tiny::weights("llama"), "F16", halves));
    let error = relative_error(&logits(LoadOptions::default()), &logits(LoadOptions::default().full_cache(true)));
    assert!(1e-5 < error && error < 3e-3, "{error}");
}
