use serde_json::{Value, json};
use tegula_models::{Finish, GenerateOptions, Generation, Generator, LoadOptions, Quantization};
use tegula_runtime::Counters;

use crate::references::{PROMPT, relative_error};
use crate::tiny::{self, REFERENCES, Tiny};

pub fn load(tiny: &Tiny) -> Generator {
    Generator::load(tiny.path(), &LoadOptions::default()).unwrap()
}

pub fn finished(generation: tegula_core::Result<Generation>) -> (Vec<String>, Vec<u32>, Finish) {
    let mut generation = generation.unwrap();
    let pieces = generation.by_ref().map(Result::unwrap).collect();
    assert!(generation.next().is_none());
    (pieces, generation.token_ids().to_vec(), generation.finish().unwrap())
}

pub fn endless(name: &str) -> Tiny {
    Tiny::new(name).with("config.json", json!({"eos_token_id": null}))
}

#[test]
fn a_cache_that_grows_in_place_changes_no_token() {
    let generator = load(&endless("llama"));
    let copies = Counters::read().copies_on_write;
    // The first outgrows its cache, and the second is read in two parts.
    for (prompt, count) in [(PROMPT.to_owned(), 230), (PROMPT.repeat(14), 4)] {
        let (_, new, _) = finished(generator.complete(&prompt, &GenerateOptions::default().max_tokens(count)));
        let all = [generator.tokenize(&prompt).unwrap(), new.clone()].concat();
        let best = generator.logits(&all).unwrap().argmax(1, false).unwrap().to_vec::<i64>().unwrap();
        assert_eq!(best[prompt.len() - 1..][..count], new.into_iter().map(i64::from).collect::<Vec<_>>());
    }
    assert_eq!(Counters::read().copies_on_write, copies);
}

#[test]
fn pieces_are_whole_characters_and_add_up_to_the_text() {
    let generator = load(&endless("llama"));
    let mut wide_characters = 0;
    for seed in 0..6 {
        let options = GenerateOptions::default().temperature(5.0).seed(seed).max_tokens(60);
        let (pieces, tokens, _) = finished(generator.complete("né", &options));
        let bytes: Vec<u8> = tokens.iter().filter_map(|&token| token.try_into().ok()).collect();
        assert_eq!(pieces.concat(), String::from_utf8_lossy(&bytes));
        assert!(pieces.len() > 10);
        wide_characters += pieces.concat().chars().filter(|&c| !c.is_ascii() && c != '\u{fffd}').count();
    }
    assert!(wide_characters > 0);
}

#[test]
fn sampling_repeats_for_a_seed_and_follows_the_model_unless_told_otherwise() {
    let generator = load(&Tiny::new("llama").with("generation_config.json", json!({"do_sample": true})));
    let tokens = |options: GenerateOptions| finished(generator.complete(PROMPT, &options.max_tokens(12))).1;
    let seeded = |seed| GenerateOptions::default().seed(seed);
    assert_eq!(tokens(seeded(1)), tokens(seeded(1)));
    assert_ne!(tokens(seeded(1)), tokens(seeded(2)));
    assert_eq!(json!(tokens(seeded(1).temperature(0.0))), REFERENCES["llama"]["greedy"]);
    for wrong in [seeded(1).temperature(-1.0), seeded(1).temperature(f32::NAN), seeded(1).top_p(1.5)] {
        assert!(generator.complete(PROMPT, &wrong).is_err());
    }
}

#[test]
fn a_text_ends_at_a_stop_token_a_count_or_the_end_of_the_context() {
    let (options, first) = (GenerateOptions::default(), REFERENCES["gpt2"]["greedy"][0].as_u64().unwrap() as u32);
    let stopping = load(&Tiny::new("gpt2").with("generation_config.json", json!({"eos_token_id": [257, first]})));
    assert_eq!(finished(stopping.complete(PROMPT, &options)), (vec![], vec![first], Finish::Stop));

    let nested = load(&endless("gpt2").with("config.json", json!({"text_config": {"eos_token_id": first}})));
    assert_eq!(finished(nested.complete(PROMPT, &options)).2, Finish::Stop);

    let generator = load(&endless("gpt2"));
    let (_, tokens, finish) = finished(generator.complete(PROMPT, &options));
    assert_eq!((tokens.len(), finish), (64 - PROMPT.len(), Finish::ContextLimit));
    assert_eq!(
        finished(generator.complete(PROMPT, &options.clone().max_tokens(0))),
        (vec![], vec![], Finish::MaxTokens)
    );
    for (prompt, message) in [("a".repeat(64), "64 tokens, which leaves no room"), (String::new(), "empty")] {
        assert!(generator.complete(&prompt, &options).unwrap_err().to_string().contains(message));
    }
}

#[test]
fn threads_generate_from_one_model_at_once() {
    let (generator, options) = (load(&Tiny::new("qwen3")), GenerateOptions::default().max_tokens(12));
    let check = || assert_eq!(json!(finished(generator.complete(PROMPT, &options)).1), REFERENCES["qwen3"]["greedy"]);
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(check))));
}

#[test]
fn a_stop_string_ends_the_text_and_is_not_in_it() {
    let spelled = |text: &[u32]| {
        let steps = text.windows(2).map(|pair| json!([pair, 100.0]));
        json!({"sequence_bias": Vec::from_iter(steps), "max_new_tokens": text.len() - 1})
    };
    let text = [b'a'.into(), b'b'.into(), b'c'.into(), 256, b'd'.into(), b'e'.into(), b'f'.into()];
    let tiny = Tiny::new("llama").with("generation_config.json", spelled(&text));
    let outcome = |tiny: &Tiny, stops: &[&str]| {
        let options = stops.iter().copied().fold(GenerateOptions::default(), GenerateOptions::stop);
        let (pieces, tokens, finish) = finished(load(tiny).complete("a", &options));
        (pieces.join("|"), tokens.len(), finish)
    };
    assert_eq!(outcome(&tiny, &["a", "cdx", "fx"]), ("b|cde|f".into(), 6, Finish::MaxTokens));
    assert_eq!(outcome(&tiny, &["ef", "cde"]), ("b".into(), 5, Finish::Stop));
    assert_eq!(outcome(&tiny, &["<s>"]), ("b|c".into(), 3, Finish::Stop));
    assert!(load(&tiny).complete("a", &GenerateOptions::default().stop("")).is_err());
    let tiny = tiny.with("generation_config.json", json!({"stop_strings": "de"}));
    assert_eq!(outcome(&tiny, &[]), ("b|c".into(), 5, Finish::Stop));
}

pub fn special(id: u32, content: &str) -> Value {
    let plain = ["single_word", "lstrip", "rstrip", "normalized"].map(|flag| (flag, json!(false)));
    [("id", json!(id)), ("content", json!(content)), ("special", json!(true))].into_iter().chain(plain).collect()
}

/// What a model that is made to say some tokens after a prompt streams, with a tokenizer of these pieces.
fn streamed(mut tokenizer: Value, settings: Value, prompt: &str, said: &[&str]) -> Vec<String> {
    let pieces = ["<unk>", "<s>", "▁", "x", "▁x", "▁y", "<0xC3>", "<0xA9>", "<0xFF>", "do", "n't", "n", "."];
    let id = |piece: &str| pieces.iter().position(|&own| own == piece).unwrap();
    tokenizer["model"]["vocab"] = pieces.iter().map(|&piece| (piece, id(piece))).collect();
    let plain = json!({"tokenizer_class": "PreTrainedTokenizerFast"});
    let tiny = Tiny::new("llama").with("tokenizer_config.json", plain).with("tokenizer_config.json", settings);
    tiny.write("tokenizer.json", tokenizer.to_string());
    let mut text = Vec::from_iter(load(&tiny).tokenize(prompt).unwrap().into_iter().map(|token| token as usize));
    let steps = Vec::from_iter(said.iter().map(|piece| {
        text.push(id(piece));
        json!([text, 100 * text.len()])
    }));
    let tiny = tiny.with("generation_config.json", json!({"sequence_bias": steps, "max_new_tokens": said.len()}));
    finished(load(&tiny).complete(prompt, &GenerateOptions::default())).0
}

#[test]
fn pieces_keep_the_spaces_that_the_whole_text_has() {
    let tokenizer = json!({
        "added_tokens": [special(1, "<s>")],
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
        "model": {"type": "BPE", "merges": ["▁ x"], "byte_fallback": true},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]},
    });
    let cases: [(&str, &[&str], &[&str]); 6] = [
        ("x", &["▁y"], &[" y"]),
        ("x<s><s><s><s><s>", &["▁y"], &[" y"]),
        ("<s>", &["▁y"], &["y"]),
        ("x", &["▁", "<s>", "▁y"], &[" ", " y"]),
        ("xé", &["<0xC3>", "<0xA9>", "<0xC3>"], &["é", "\u{fffd}"]),
        ("xé", &["<0xFF>", "x", "▁y"], &["\u{fffd}x", " y"]),
    ];
    for (prompt, said, pieces) in cases {
        assert_eq!(streamed(tokenizer.clone(), json!({}), prompt, said), pieces, "{prompt} {said:?}");
    }
}

#[test]
fn spaces_are_cleaned_up_across_pieces_if_the_tokenizer_says_so() {
    let words = json!({"model": {"type": "WordLevel", "unk_token": "<unk>"}});
    for (cleans, text) in [(true, " don't x. n"), (false, " do n't x . n")] {
        let settings = json!({"clean_up_tokenization_spaces": cleans});
        assert_eq!(streamed(words.clone(), settings, "x", &["do", "n't", "x", ".", "n"]).concat(), text);
    }
}

#[test]
fn no_logit_depends_on_a_later_token_or_on_a_slot_of_the_cache_that_is_not_its_own() {
    let sliding = json!({"use_sliding_window": true, "sliding_window": 3, "max_window_layers": 1, "layer_types": null});
    let (tiny, mut weights) = (Tiny::new("qwen3").with("config.json", sliding), tiny::weights("qwen3"));
    let (_, shape, table) = weights.iter_mut().find(|(name, ..)| name.contains("embed_tokens")).unwrap();
    table[..shape[1]].fill(f32::NAN);
    tiny.write("model.safetensors", tiny::safetensors(&weights, "F32", f32::to_le_bytes));
    let generator = load(&tiny);
    let prompt = generator.tokenize(PROMPT).unwrap();
    for len in [1, 2, 7, 17, prompt.len()] {
        // Token 0 leaves NaN in the memory that the next run's cache takes.
        assert!(generator.logits(&[0; 256]).unwrap().to_vec::<f32>().unwrap()[0].is_nan());
        let alone: Vec<f32> = generator.logits(&prompt[..len]).unwrap().to_vec().unwrap();
        let followed: Vec<f32> = generator.logits(&[&prompt[..len], &[0; 5]].concat()).unwrap().to_vec().unwrap();
        assert!(relative_error(&followed[..alone.len()], &alone) < 1e-5, "{len}");
    }
}

#[test]
fn logits_have_the_same_bits_however_a_text_is_cut() {
    for (name, quantization) in [("llama", None), ("llama", Some(Quantization::Int4)), ("gpt2", None)] {
        let (tiny, options) = (endless(name), LoadOptions::default());
        let options = quantization.map_or(options.clone(), |quantization| options.quantize(quantization));
        let [one, three] =
            [1, 3].map(|threads| Generator::load(tiny.path(), &options.clone().threads(threads)).unwrap());
        let mut tokens = one.tokenize(&PROMPT.repeat(14)).unwrap();
        tokens.truncate(one.context_length());
        let whole = three.logits(&tokens).unwrap().to_vec::<f32>().unwrap();
        // Texts of just over 512 tokens end in a chunk as short as a step of decoding.
        for len in [1, 2, 9, 130, 513, 515].into_iter().filter(|&len| len <= tokens.len()) {
            let own = one.logits(&tokens[..len]).unwrap().to_vec::<f32>().unwrap();
            assert!(own == whole[..own.len()], "{len} tokens of {name} with {quantization:?}");
        }
    }
}
