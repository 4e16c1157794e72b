//! The tokenizer that a file describes, its chat templates, and the tokens that end a generation.

use serde_json::{Value, json};
use tegula_models::{Conversation, Finish, GenerateOptions, Generator, Message};

use crate::assert_fails;
use crate::convert::{Model, byte_tokens};
use crate::writer::{Gguf, Tensor};

const NORMAL: i32 = 1;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;
const BYTE: i32 = 6;
const WIDTH: usize = 32;

pub struct Vocabulary {
    tokens: Vec<(String, i32)>,
    settings: Value,
}

impl Vocabulary {
    /// Byte-level BPE, with a token for each merge.
    fn of_bytes(pre: &str, merges: &[&str], added: &[(&str, i32)]) -> Vocabulary {
        let normal = byte_tokens().into_iter().chain(merges.iter().map(|merge| merge.replace(' ', "")));
        let added =
            [("<s>", CONTROL), ("<stop>", CONTROL)].iter().chain(added).map(|&(text, kind)| (text.into(), kind));
        let bos = 256 + merges.len();
        let settings =
            json!({"model": "gpt2", "pre": pre, "merges": merges, "bos_token_id": bos, "eos_token_id": bos + 1});
        Vocabulary { tokens: normal.map(|text| (text, NORMAL)).chain(added).collect(), settings }
    }

    /// SentencePiece, whose scores are not in the order of its tokens.
    pub fn of_pieces() -> Vocabulary {
        let special = [("<unk>", 2), ("<s>", CONTROL), ("</s>", CONTROL), ("<|user|>", CONTROL), ("<b>", USER_DEFINED)];
        let pieces = [("ab", -5.0), ("bc", -3.0), ("▁a", -4.0), ("▁abc", -6.0), ("▁▁", -1e9), ("▁▁▁", -1e9)];
        let pieces = pieces.into_iter().chain(["▁", "a", "b", "c"].map(|letter| (letter, -9.0)));
        let mut tokens = Vec::from_iter(special.map(|(text, kind)| (text.to_owned(), kind)));
        tokens.extend((0..=255).map(|byte| (format!("<0x{byte:02X}>"), BYTE)));
        let scores = Vec::from_iter(tokens.iter().map(|_| 0.0).chain(pieces.clone().map(|(_, score)| score)));
        tokens.extend(pieces.map(|(text, _)| (text.to_owned(), NORMAL)));
        Vocabulary { tokens, settings: json!({"model": "llama", "scores": scores}) }
    }

    fn with(mut self, key: &str, value: impl Into<Value>) -> Vocabulary {
        self.settings[key] = value.into();
        self
    }

    fn id(&self, token: &str) -> usize {
        self.tokens.iter().position(|(text, _)| text == token).unwrap()
    }

    /// A model that says each of these tokens after the one before it.
    pub fn saying(&self, script: &[&str]) -> Gguf {
        let mut gguf = Model::named("llama").gguf();
        gguf.metadata.retain(|(key, _)| !key.starts_with("tokenizer"));
        for tensor in &mut gguf.tensors {
            let offset = match tensor.name.as_str() {
                "token_embd.weight" => 0,
                "output.weight" => 1,
                _ => {
                    let value = f32::from(tensor.shape.len() == 1);
                    *tensor = Tensor::floats(&tensor.name, &tensor.shape, &vec![value; tensor.shape.iter().product()]);
                    continue;
                }
            };
            let mut table = vec![0.0; self.tokens.len() * WIDTH];
            script.iter().skip(offset).enumerate().for_each(|(step, token)| table[self.id(token) * WIDTH + step] = 1.0);
            *tensor = Tensor::floats(&tensor.name, &[self.tokens.len(), WIDTH], &table);
        }
        let (texts, kinds): (Vec<_>, Vec<_>) = self.tokens.iter().cloned().unzip();
        let settings = self.settings.as_object().unwrap().iter();
        let settings = settings.map(|(key, value)| (format!("tokenizer.ggml.{key}"), value.clone())).collect();
        gguf.with(Value::Object(settings))
            .with(json!({"tokenizer.ggml.tokens": texts, "tokenizer.ggml.token_type": kinds}))
    }

    /// The tokens of each text, with `/` between them.
    fn cut<const N: usize>(&self, texts: [&str; N]) -> [String; N] {
        self.cut_by(&self.saying(&[]).load().unwrap(), texts)
    }

    fn cut_by<const N: usize>(&self, generator: &Generator, texts: [&str; N]) -> [String; N] {
        let spell = |ids: Vec<u32>| Vec::from_iter(ids.iter().map(|&id| self.tokens[id as usize].0.as_str())).join("/");
        texts.map(|text| spell(generator.tokenize(text).unwrap()))
    }
}

fn continuation(gguf: &Gguf, prompt: &str) -> (String, Option<Finish>) {
    let generator = gguf.load().unwrap();
    let mut generation = generator.complete(prompt, &GenerateOptions::default().max_tokens(8)).unwrap();
    (generation.by_ref().map(Result::unwrap).collect(), generation.finish())
}

#[test]
fn the_name_of_the_pre_tokenizer_decides_where_words_end() {
    let merges = ["1 2", "12 3", "123 4", "a B", "' S", "( a", ". Ċ", "t '", "t' s", "= ="];
    let texts = ["1234", "aB", "'S", "(a", ".\n", "t's", "=="];
    for (pre, expected) in [
        ("default", "123/4 aB '/S (/a ./Ċ t/'/s =="),
        ("gpt-2", "1234 aB '/S (/a ./Ċ t/'/s =="),
        ("smollm", "1/2/3/4 aB '/S (/a ./Ċ t/'/s =="),
        ("llama-bpe", "123/4 aB 'S (a .Ċ t/'/s =="),
        ("qwen2", "1/2/3/4 aB 'S (a .Ċ t/'/s =="),
        ("tekken", "1/2/3/4 a/B 'S (a .Ċ t/'/s =="),
        ("gpt-4o", "123/4 a/B 'S (a .Ċ t's =="),
    ] {
        assert_eq!(Vocabulary::of_bytes(pre, &merges, &[]).with("add_bos_token", false).cut(texts).join(" "), expected);
    }
    assert_fails(Vocabulary::of_bytes("viking", &[], &[]).saying(&[]).load(), r#"tokenizer.ggml.pre is "viking""#);
}

#[test]
fn it_also_implies_what_the_file_leaves_out() {
    let of = |pre| Vocabulary::of_bytes(pre, &[], &[("ab", NORMAL)]);
    assert_eq!(of("llama-bpe").cut(["ab", "e\u{301}"]), ["<s>/ab", "<s>/e/Ì/ģ"]);
    assert_eq!(of("qwen2").cut(["ab", "e\u{301}"]), ["a/b", "Ã/©"]);
    let explicit = of("qwen2").with("add_bos_token", true).with("add_eos_token", true).with("normalizer.nfc", false);
    assert_eq!(explicit.cut(["e\u{301}"]), ["<s>/e/Ì/ģ/<stop>"]);
}

#[test]
fn pieces_join_by_their_scores() {
    let texts = ["abc", "cab", "ab", "c     a", "é", "", "a<|user|> b<b>c"];
    assert_eq!(
        Vocabulary::of_pieces().cut(texts).join(" "),
        "<s>/▁abc <s>/▁/c/ab <s>/▁a/b <s>/▁/c/▁▁▁/▁/▁a <s>/▁/<0xC3>/<0xA9> <s> <s>/▁a/<|user|>/▁▁/b/<b>/▁/c"
    );
}

#[test]
fn the_space_before_a_text_is_as_the_file_says() {
    let bare = || Vocabulary::of_pieces().with("add_bos_token", false);
    assert_eq!(bare().with("add_space_prefix", false).cut(["ab<|user|>a"]), ["ab/<|user|>/a"]);
    assert_eq!(bare().with("metaspace.prepend_scheme", "first").cut(["ab<|user|>a"]), ["▁a/b/<|user|>/a"]);
    let phi = bare().saying(&[]).with(json!({"general.name": "Phi-3 Mini"})).load().unwrap();
    assert_eq!(bare().cut_by(&phi, ["<|user|>\n a", "<s>\n"]), ["<|user|>/▁a", "<s>/▁/<0x0A>"]);
}

#[test]
fn tokens_become_text_again() {
    let script = ["c", "▁a", "<0xC3>", "<0xA9>", "<|user|>", "<b>", "▁▁", "</s>"];
    assert_eq!(continuation(&Vocabulary::of_pieces().saying(&script), "c"), (" aé<b>  ".into(), Some(Finish::Stop)));
    let vocabulary = Vocabulary::of_bytes("qwen2", &["Ġ a"], &[("<think>", USER_DEFINED), ("[PAD]", UNUSED)]);
    let script = ["c", "Ġa", "Ã", "©", "<s>", "<think>", "[PAD]", "<stop>"];
    assert_eq!(continuation(&vocabulary.saying(&script), "c"), (" aé<think>".into(), Some(Finish::Stop)));
}

#[test]
fn every_kind_of_end_token_ends_a_generation() {
    let text = |token: &str, kind: i32, role: Option<&str>| {
        let vocabulary = Vocabulary::of_bytes("gpt-2", &[], &[(token, kind)]);
        let vocabulary = role.into_iter().fold(vocabulary, |vocabulary, role| vocabulary.with(role, 258));
        continuation(&vocabulary.saying(&["a", "b", token, "c", "<stop>"]), "a").0
    };
    for role in ["eot_token_id", "eom_token_id"] {
        assert_eq!(text("<done>", CONTROL, Some(role)), "b");
    }
    for token in ["<|im_end|>", "<end_of_turn>", "<|eot_id|>", "<|end|>", "<|endoftext|>"] {
        assert_eq!([CONTROL, NORMAL].map(|kind| text(token, kind, None)), ["b", "b"], "{token}");
    }
    assert_eq!(text("<done>", CONTROL, None), "bc");
    assert_eq!([CONTROL, USER_DEFINED].map(|kind| text("</s>", kind, None)), ["b", "b</s>c"]);
}

#[test]
fn chat_templates_see_the_special_tokens() {
    let gguf = Vocabulary::of_pieces().saying(&[]);
    assert!(!gguf.load().unwrap().can_chat());
    let templates = json!({
        "tokenizer.chat_template": "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}",
        "tokenizer.chat_template.tool_use": "{{ tools | length }} tool",
    });
    let (generator, chat) = (gguf.with(templates).load().unwrap(), Conversation::new([Message::new("user", "Hi")]));
    assert_eq!(generator.render(&chat).unwrap(), "<s>Hi</s>");
    assert_eq!(generator.render(&chat.tools(&[json!({"name": "tile"})])).unwrap(), "1 tool");
}

#[test]
fn a_vocabulary_that_cannot_be_followed_is_refused() {
    let bytes = || Vocabulary::of_bytes("gpt-2", &["a b"], &[]);
    for (vocabulary, message) in [
        (bytes().with("model", "bert"), r#"tokenizer.ggml.model is "bert""#),
        (bytes().with("normalizer.lowercase", true), "tokenizer.ggml.normalizer.lowercase is true"),
        (bytes().with("merges", ["a c"]), "tokenizer.ggml.merges: Token `ac` out of vocabulary"),
        (bytes().with("merges", ["<stop> <stop>"]), "tokenizer.ggml.merges: number 0"),
        (bytes().with("bos_token_id", 999).with("add_bos_token", true), "add_bos_token: there is no such token"),
        (Vocabulary::of_bytes("gpt-2", &["a b", "a b"], &[]), "the tokens 256 and 257 are the same"),
        (Vocabulary::of_pieces().with("scores", [1.5]), "tokenizer.ggml.scores: it has 1 values, not 271"),
    ] {
        assert_fails(vocabulary.saying(&[]).load(), message);
    }
}
