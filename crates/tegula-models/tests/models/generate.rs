use serde_json::json;
use tegula_models::{Finish, GenerateOptions, Generation, Generator, LoadOptions};
use tegula_runtime::Counters;

use crate::references::PROMPT;
use crate::tiny::{REFERENCES, Tiny};

fn load(tiny: &Tiny) -> Generator {
    Generator::load(tiny.path(), &LoadOptions::default()).unwrap()
}

fn finished(generation: tegula_core::Result<Generation>) -> (Vec<String>, Vec<u32>, Finish) {
    let mut generation = generation.unwrap();
    let pieces = generation.by_ref().map(Result::unwrap).collect();
    assert!(generation.next().is_none());
    (pieces, generation.token_ids().to_vec(), generation.finish().unwrap())
}

fn endless(name: &str) -> Tiny {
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
fn chat_templates_render_as_in_python() {
    let template = "{{ bos_token }}
{% for message in messages %}
    {% if message.role not in ['user', 'system'] %}{{ raise_exception('no such role') }}{% endif %}
    {%- generation %}{{ message['role'].upper() }}={{ message.content.strip() }};{% endgeneration %}
{% endfor %}
{% if tools is not none or tools is iterable or messages is not iterable %}tools{% endif %}
{% if add_generation_prompt and strftime_now('%Y') | int > 2000 %}>{% endif %}";
    let settings = |template| json!({"bos_token": {"content": "<s>"}, "chat_template": template});
    let in_own_file = Tiny::new("llama").with("tokenizer_config.json", settings(json!("outdated")));
    in_own_file.write("chat_template.jinja", template.replace('\n', "\r\n"));
    let named = json!([{"name": "tool_use", "template": "other"}, {"name": "default", "template": template}]);
    let inline =
        [json!(template), named].map(|template| Tiny::new("llama").with("tokenizer_config.json", settings(template)));

    let options = GenerateOptions::default();
    for generator in inline.iter().chain([&in_own_file]).map(load) {
        let generation = generator.chat(&[("system", " Be brief "), ("user", "{{ 1 }} <&>")], &options).unwrap();
        let wanted = generator.tokenize("<s>\nSYSTEM=Be brief;USER={{ 1 }} <&>;>").unwrap();
        assert_eq!(generation.prompt_token_ids(), wanted);
        assert!(generator.chat(&[("cook", "")], &options).unwrap_err().to_string().contains("no such role"));
    }
    assert!(load(&Tiny::new("llama")).chat(&[("user", "a")], &options).is_err());
}
