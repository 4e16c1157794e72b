//! Chat templates. `checks/chat_templates.py` records what `transformers` renders.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tegula_models::{Conversation, GenerateOptions, Generator, Message};

use crate::generate::load;
use crate::tiny::Tiny;

fn with_template(template: &str) -> Generator {
    let tiny = Tiny::new("llama");
    tiny.write("chat_template.jinja", template);
    load(&tiny)
}

fn question() -> Conversation {
    Conversation::new([Message::new("user", "Dry?")])
}

#[test]
fn templates_render_as_in_transformers() {
    let records: Value = serde_json::from_str(include_str!("templates.json")).unwrap();
    // Parsed straight into the engine's own values, whose keys keep their order.
    let inputs: minijinja::Value = serde_json::from_str(records["inputs"].as_str().unwrap()).unwrap();
    let [messages, tools] = ["messages", "tools"].map(|name| inputs.get_attr(name).unwrap().try_iter().unwrap());
    let conversation = Conversation::new(messages).tools(tools).variable("text", inputs.get_attr("text").unwrap());
    for case in records["cases"].as_array().unwrap() {
        let rendered = with_template(case[0].as_str().unwrap()).render(&conversation);
        assert_eq!(rendered.as_deref().ok(), case[1].as_str(), "{}: {rendered:?}", case[0]);
    }
}

#[test]
fn messages_carry_names_calls_results_and_reasoning() {
    let conversation = Conversation::new([
        Message::new("user", "Dry?").field("name", "Ann"),
        Message::new("assistant", ())
            .field("reasoning", "Look.")
            .tool_call("gauge", BTreeMap::from([("mm", true)]))
            .tool_call("sky", ()),
        Message::new("tool", 0.5).field("tool_call_id", "7"),
    ]);
    let wanted = [
        "{'role': 'user', 'content': 'Dry?', 'name': 'Ann'}",
        "{'thinking': 'Look.', 'role': 'assistant', 'reasoning': 'Look.', 'tool_calls': [\
         {'type': 'function', 'function': {'name': 'gauge', 'arguments': {'mm': True}}}, \
         {'type': 'function', 'function': {'name': 'sky', 'arguments': None}}], 'reasoning_content': 'Look.'}",
        "{'role': 'tool', 'content': 0.5, 'tool_call_id': '7'}",
    ];
    let generator = with_template("{{ messages | join(';') }}");
    let reply = generator.reply(&conversation, &GenerateOptions::default()).unwrap();
    assert_eq!(generator.render(&conversation).unwrap(), wanted.join(";"));
    assert_eq!(reply.prompt_token_ids(), generator.tokenize(&wanted.join(";")).unwrap());

    for (messages, message) in [(vec![], "no messages"), (vec![json!("a")], "not a map"), (vec![json!({})], "role")] {
        assert!(generator.render(&Conversation::new(messages)).unwrap_err().to_string().contains(message));
    }
}

#[test]
fn a_final_message_can_be_continued() {
    for (content, wanted) in [("m.content", "<Dry?><It is "), ("m.content | trim", "<Dry?><It is")] {
        let template = "{% for m in messages %}<{{ CONTENT }}>{% endfor %}{{ 'next' if add_generation_prompt }}";
        let begun = Conversation::new([Message::new("user", "Dry?"), Message::new("assistant", "It is ")]);
        let generator = with_template(&template.replace("CONTENT", content));
        assert!(generator.render(&begun).unwrap().ends_with(">next"));
        assert_eq!(generator.render(&begun.continue_final_message()).unwrap(), wanted);
    }
    assert!(with_template("nothing").render(&question().continue_final_message()).is_err());
}

#[test]
fn tools_choose_their_own_template_wherever_it_is_kept() {
    let named = json!([{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]);
    let inline = Tiny::new("llama").with("tokenizer_config.json", json!({"chat_template": named}));
    let files = Tiny::new("llama").with("tokenizer_config.json", json!({"chat_template": "outdated"}));
    files.write("chat_template.jinja", "plain");
    files.write("additional_chat_templates/tool_use.jinja", "tools");
    for generator in [&inline, &files].map(load) {
        assert_eq!(generator.render(&question()).unwrap(), "plain");
        assert_eq!(generator.render(&question().tools([json!({})])).unwrap(), "tools");
    }
}

#[test]
fn a_template_that_runs_away_is_an_error() {
    let doubling = |start, double| {
        format!(
            "{{% set n = namespace(x={start}) %}}{{% for _ in range(60) %}}{{% set n.x = {double} %}}{{% endfor %}}{{{{ n.x }}}}"
        )
    };
    let plain = [
        "{{ 'a'.center(10 ** 15) }}",
        "{{ [[1]] | tojson(indent=10 ** 15) }}",
        "{% set n = namespace() %}{% set n.n = n %}{{ n }}",
    ];
    for template in plain.map(String::from).into_iter().chain([doubling("'a'", "n.x + n.x")]) {
        assert!(with_template(&template).render(&question()).is_err(), "{template}");
    }
}

#[test]
fn pairs_of_role_and_text_go_through_the_template_in_any_of_its_files() {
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
