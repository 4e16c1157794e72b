//! Tool calls. A tiny model is made to say a text by biases, or left to its random weights under the grammar.

use std::fs;

use serde_json::{Value, json};
use tegula_models::{Conversation, Finish, GenerateOptions, Generator, Message, ToolChoice};

use crate::generate::{load, special};
use crate::json_schemas::sampled;
use crate::tiny::Tiny;

/// What shows each format in a chat template, and the markers that the family has as tokens.
const HERMES: Family = ("tools <tool_call>", &[]);
const HERMES_TOKENS: Family = ("tools <tool_call>", &["<tool_call>", "</tool_call>"]);
const LLAMA: Family = ("tools <|start_header_id|> parameters", &["<|python_tag|>"]);
const MISTRAL: Family = ("tools [TOOL_CALLS]", &["[TOOL_CALLS]"]);
const MISTRAL_ARGS: Family = ("tools [TOOL_CALLS] [ARGS]", &["[TOOL_CALLS]", "[ARGS]"]);
const MISTRAL_IDS: Family = ("tools [TOOL_CALLS] [CALL_ID] [ARGS]", &["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"]);
const PHI: Family = ("tools <|/tool|>", &["<|tool_call|>", "<|/tool_call|>"]);
const NO_TOOLS: Family = ("", &[]);
const FAMILIES: [Family; 8] = [HERMES, HERMES_TOKENS, LLAMA, MISTRAL, MISTRAL_ARGS, MISTRAL_IDS, PHI, NO_TOOLS];
const END: u32 = 257;

type Family = (&'static str, &'static [&'static str]);

/// Its prompt is always `?`. The markers take the place of the first bytes.
fn model((signs, markers): Family) -> Tiny {
    let tiny = Tiny::new("llama").with("generation_config.json", json!({"eos_token_id": END}));
    tiny.write("chat_template.jinja", format!("{{# {signs} #}}?"));
    let mut file: Value = serde_json::from_slice(&fs::read(tiny.path().join("tokenizer.json")).unwrap()).unwrap();
    for (&marker, id) in markers.iter().zip(0..) {
        file["model"]["vocab"].as_object_mut().unwrap().retain(|_, own| own != id);
        file["model"]["vocab"][marker] = id.into();
        file["added_tokens"].as_array_mut().unwrap().insert(id as usize, special(id, marker));
    }
    file["model"]["vocab"]["<s>"] = 256.into();
    file["model"]["vocab"]["</s>"] = END.into();
    tiny.write("tokenizer.json", file.to_string());
    tiny
}

/// A `~` says nothing, and keeps the letters around it from making a marker.
fn saying(family: Family, text: &str) -> Generator {
    let tiny = model(family);
    let plain = load(&tiny);
    let tokens = Vec::from_iter(format!("?{text}</s>").split('~').flat_map(|part| plain.tokenize(part).unwrap()));
    let steps = Vec::from_iter((2..=tokens.len()).map(|len| json!([tokens[..len], 1000])));
    load(&tiny.with("generation_config.json", json!({"sequence_bias": steps})))
}

fn tools(strict: bool) -> [Value; 2] {
    let size = json!({"$defs": {"n": {"enum": [1, 2]}}, "properties": {"n": {"$ref": "#/$defs/n"}}, "required": ["n"]});
    [
        json!({"type": "function", "function": {"name": "f", "parameters": size, "strict": strict}}),
        json!({"name": "fg"}),
    ]
}

fn outcome(generator: &Generator, strict: bool, options: &GenerateOptions) -> (String, Vec<String>, Finish) {
    let conversation = Conversation::new([Message::new("user", "")]).tools(tools(strict));
    let mut reply = generator.reply(&conversation, options).unwrap();
    let text = reply.by_ref().map(Result::unwrap).collect();
    assert!(reply.tool_calls().iter().all(|call| call.id.len() == 9));
    let calls = reply.tool_calls().iter().map(|call| format!("{}{}", call.name, call.arguments));
    (text, calls.collect(), reply.finish().unwrap())
}

fn choosing(choice: ToolChoice) -> GenerateOptions {
    GenerateOptions::default().tool_choice(choice)
}

#[test]
fn each_familys_calls_are_taken_out_of_the_text() {
    let (f, fg) = (r#"{"name": "f", "arguments": {"n": 1}}"#, r#"{"name": "fg", "arguments": {}}"#);
    let tagged = format!("Yes.\n<tool_call>\n{f}\n</tool_call>\n<tool_call>\n{fg}\n</tool_call>");
    for (family, said, text) in [
        (HERMES, tagged.clone(), "Yes."),
        (HERMES_TOKENS, tagged, "Yes."),
        (MISTRAL, format!("[TOOL_CALLS] [{f}, {fg}]"), ""),
        (MISTRAL_ARGS, r#"Yes.[TOOL_CALLS]f[ARGS]{"n": 1}[TOOL_CALLS]fg[ARGS]{}"#.into(), "Yes."),
        (
            MISTRAL_IDS,
            r#"[TOOL_CALLS]f[CALL_ID]abcdefgh1[ARGS]{"n": 1}[TOOL_CALLS]fg[CALL_ID]abcdefgh2[ARGS]{}"#.into(),
            "",
        ),
        (PHI, format!("<|tool_call|>[{f},{fg}]<|/tool_call|>"), ""),
    ] {
        let (generator, calls) = (saying(family, &said), vec![r#"f{"n": 1}"#.to_owned(), "fg{}".to_owned()]);
        // A stop string does not cut a call.
        let auto = choosing(ToolChoice::Auto).stop("\"n");
        for strict in [false, true] {
            assert_eq!(outcome(&generator, strict, &auto), (text.into(), calls.clone(), Finish::ToolCalls), "{said}");
        }
        assert_eq!(outcome(&generator, false, &auto.parallel_tool_calls(false)).1, calls[..1], "{said}");
        for unparsed in [GenerateOptions::default(), choosing(ToolChoice::None)] {
            let plain = family.1.iter().fold(said.clone(), |text, marker| text.replace(marker, ""));
            assert_eq!(outcome(&generator, false, &unparsed), (plain, vec![], Finish::Stop));
        }
    }
}

#[test]
fn calls_may_be_written_loosely() {
    for (family, said, text, call) in [
        (LLAMA, r#"{"name": "f", "parameters": {"n": -1.5e+3}}"#, "", r#"f{"n": -1.5e+3}"#),
        (LLAMA, r#"<|python_tag|>{"type": "function", "name": "f", "parameters": {}}"#, "", "f{}"),
        (PHI, r#"functools[{"name": "fg"}]"#, "", "fg{}"),
        (NO_TOOLS, r#"<tool_call>{"name": "fg"}</tool_call> And more."#, "", "fg{}"),
        (HERMES, r#"<tool_call>{"arguments": {"é": "</tool_call>"}, "name": "f"}"#, "", r#"f{"é": "</tool_call>"}"#),
        (HERMES, "<tool_call>a <tool_call>{\"name\": \"f\"}</tool_call>\nb", "<tool_call>a \nb", "f{}"),
        (HERMES, r#"<think>a</think><tool_call>{"name": "f"}</tool_call>"#, "<think>a</think>", "f{}"),
    ] {
        let wanted = (text.into(), vec![call.into()], Finish::ToolCalls);
        assert_eq!(outcome(&saying(family, said), false, &choosing(ToolChoice::Auto)), wanted);
    }
}

#[test]
fn what_only_looks_like_a_call_stays_text() {
    for (family, said) in [
        (HERMES, " a <tool_ca b <tool_call> c\n"),
        (HERMES, r#"<tool_call>{"name": "other", "arguments": {}}</tool_call>"#),
        (HERMES, r#"<tool_call>{"name": "f", "arguments": [1]}</tool_call>"#),
        (HERMES, r#"<tool_call>["f", {}]</tool_call>"#),
        (HERMES, r#"<tool_call>{"name": "f", "arguments": {"n": "#),
        (HERMES, r#"<tool_call>{"name": "f", "arguments": {}} is how"#),
        (HERMES, r#"<think><tool_call>{"name": "f"}</tool_call></think>"#),
        (HERMES_TOKENS, r#"<tool_~call>{"name": "f", "arguments": {}}"#),
        (LLAMA, r#"Say {"name": "f", "parameters": {}}"#),
        (LLAMA, r#"{"name": "f"}"#),
        (MISTRAL, "[TOOL_CALLS][]"),
    ] {
        let text = family.1.iter().fold(said.to_owned(), |text, marker| text.replace(marker, "")).replace('~', "");
        assert_eq!(outcome(&saying(family, said), false, &choosing(ToolChoice::Auto)), (text, vec![], Finish::Stop));
    }
}

#[test]
fn any_model_can_be_made_to_call() {
    let valid = [r#"f{"n":1}"#, r#"f{"n":2}"#, "fg{}"];
    for family in FAMILIES {
        let generator = load(&model(family));
        for (seed, name) in [(0, None), (1, Some("f")), (2, None), (3, Some("fg")), (4, None)] {
            let choice = name.map_or(ToolChoice::Required, |name| ToolChoice::Named(name.into()));
            let options = sampled(seed).tool_choice(choice).logit_bias(END, 3.0).logit_bias(b']'.into(), 3.0);
            let (text, calls, finish) = outcome(&generator, false, &options);
            assert_eq!((text.as_str(), finish), ("", Finish::ToolCalls), "{family:?}");
            assert!(calls.iter().all(|call| valid.contains(&call.replace(' ', "").as_str())), "{calls:?}");
            assert!(name.is_none_or(|name| calls.len() == 1 && calls[0].starts_with(&format!("{name}{{"))));
        }
    }
}

#[test]
fn a_strict_tool_gets_valid_arguments_and_a_schema_leaves_room_for_calls() {
    for (family, opening) in [(HERMES, "Yes.<tool_call>"), (MISTRAL_ARGS, "Yes.[TOOL_CALLS]"), (LLAMA, "{")] {
        let generator = saying(family, opening);
        let auto = choosing(ToolChoice::Auto).parallel_tool_calls(false).logit_bias(b'g'.into(), -100.0);
        let (_, calls, _) = outcome(&generator, true, &auto);
        assert!([r#"f{"n":1}"#, r#"f{"n":2}"#].contains(&calls[0].replace(' ', "").as_str()), "{calls:?}");
        assert_eq!(outcome(&saying(family, "No."), true, &auto), ("No.".into(), vec![], Finish::Stop));

        let either = auto.json_schema(json!({"type": "boolean"}));
        assert_eq!(outcome(&saying(family, "t"), true, &either), ("true".into(), vec![], Finish::Stop));
        assert_eq!(outcome(&saying(family, opening.trim_start_matches("Yes.")), true, &either).2, Finish::ToolCalls);
    }
}

#[test]
fn a_template_with_no_place_for_tools_gets_them_as_text() {
    let call = json!({"id": "1", "type": "function", "function": {"name": "fg", "arguments": "{\"a\": 1}"}});
    let result = |text| Message::new("tool", text);
    let messages = [Message::new("user", "Q"), Message::new("assistant", ()).field("tool_calls", [call])];
    let conversation =
        Conversation::new(messages.into_iter().chain([result("1"), result("2")])).tools(&tools(false)[1..]);
    let prompt = |template: &str, choice| {
        let tiny = Tiny::new("llama");
        tiny.write("chat_template.jinja", format!("{{% for it in messages %}}{template}|{{% endfor %}}"));
        let generator = load(&tiny);
        let reply = generator.reply(&conversation, &choosing(choice)).unwrap();
        String::from_iter(reply.prompt_token_ids().iter().map(|&token| char::from(token as u8)))
    };
    let history = "Q|assistant:<tool_call>\n{\"name\":\"fg\",\"arguments\":{\"a\":1}}\n</tool_call>|\
                   user:<tool_response>\n1\n</tool_response>\n<tool_response>\n2\n</tool_response>|";
    let briefed = prompt("{{ it.role }}:{{ it.content }}", ToolChoice::Auto);
    assert!(
        briefed.starts_with("user:You can call these functions:\n{\"name\":\"fg\"}\n") && briefed.ends_with(history)
    );
    assert_eq!(prompt("{{ it.role }}:{{ it.content }}", ToolChoice::None), format!("user:{history}"));
    assert_eq!(
        prompt("{{ it.role }}:{{ it.content }}{{ it.tools }}{# <|/tool|> #}", ToolChoice::Auto),
        "system:[{\"name\":\"fg\"}]|user:Q|assistant:<|tool_call|>[{\"name\":\"fg\",\"arguments\":{\"a\":1}}]<|/tool_call|>|\
         tool_response:1|tool_response:2|"
    );
    let own = "{% for call in it.tool_calls %}{{ call.function.arguments.a }}{{ tools[0].name }}{% endfor %}{# <tool_call> #}";
    assert_eq!(prompt(own, ToolChoice::Auto), "|1fg|||");
}

#[test]
fn a_choice_that_cannot_be_met_is_refused() {
    let generator = load(&model(HERMES));
    for (tools, choice, cause) in [
        (json!([]), ToolChoice::Required, "needs tools"),
        (json!([{"name": "f"}]), ToolChoice::Named("g".into()), "\"g\""),
        (json!([{"type": "web_search"}]), ToolChoice::Auto, "tool 0"),
        (json!([{"name": "f", "parameters": {"type": "array"}}]), ToolChoice::Required, "\"f\""),
        (json!([{"name": "f", "parameters": {"propertyNames": {}}}]), ToolChoice::Required, "propertyNames"),
    ] {
        let conversation = Conversation::new([Message::new("user", "")]).tools(tools.as_array().unwrap());
        let error = generator.reply(&conversation, &choosing(choice)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
