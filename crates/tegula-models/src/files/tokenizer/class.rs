//! Which of its tokenizer classes `transformers` takes for a model.

use tegula_core::{Error, Result, error};

use crate::files::Config;

/// But for `Plain`, a class keeps only the vocabulary of `tokenizer.json`, and has steps of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Plain,
    Albert,
    Bert,
    BigBird,
    Camembert,
    Clip,
    CodeLlama,
    Deberta,
    DebertaV2,
    DistilBert,
    Funnel,
    Gemma,
    Gpt2,
    GptNeoX,
    Herbert,
    Llama,
    MpNet,
    Qwen2,
    Qwen3_5,
    RemBert,
    Roberta,
    T5,
    Whisper,
    XlmRoberta,
    XlNet,
}

/// Each class, what comes before `Tokenizer` in its names, and the text models that take it unless they name another.
const CLASSES: &[(Class, &str, &str)] = &[
    (
        Class::Plain,
        "TokenizersBackend PreTrained Bloom Ernie MT5 Realm RetriBert",
        "bigbird_pegasus glm glm4 gpt_bigcode granite internlm2 jamba minicpm3 ministral ministral3 mistral mixtral \
         modernbert modernbert-decoder nemotron nystromformer olmo2 olmo3 persimmon phi3 phimoe stablelm umt5 \
         xlm-roberta-xl",
    ),
    (Class::Albert, "Albert", "albert yoso"),
    (
        Class::Bert,
        "Bert ConvBert DPRContextEncoder DPRQuestionEncoder Electra LayoutLM Lxmert MobileBert SqueezeBert",
        "bert convbert distilbert dpr electra ernie layoutlm megatron-bert mobilebert nomic_bert squeezebert",
    ),
    (Class::BigBird, "BigBird", "big_bird"),
    (Class::Camembert, "Camembert", "camembert"),
    (Class::Clip, "CLIP", "clip clip_text_model owlv2 owlvit"),
    (Class::CodeLlama, "CodeLlama", ""),
    (Class::Deberta, "Deberta", "deberta"),
    (Class::DebertaV2, "DebertaV2", "deberta-v2"),
    (Class::DistilBert, "DistilBert", ""),
    (Class::Funnel, "Funnel", "funnel"),
    (Class::Gemma, "Gemma", "gemma gemma2 gemma3 gemma3_text gemma3n_text t5gemma"),
    (Class::Gpt2, "GPT2", "codegen gpt2 gpt_neo gptj opt phi starcoder2"),
    (Class::GptNeoX, "GPTNeoX", "gpt_neox mamba mamba2 mpt olmo olmoe"),
    (Class::Herbert, "Herbert", ""),
    (Class::Llama, "Llama", ""),
    (Class::MpNet, "MPNet", "mpnet"),
    (Class::Qwen2, "Qwen2", "qwen2 qwen2_moe qwen3 qwen3_moe qwen3_next"),
    (Class::Qwen3_5, "Qwen3_5", "qwen3_5 qwen3_5_moe qwen3_5_text qwen4 qwen4_text"),
    (Class::RemBert, "RemBert", "rembert"),
    (
        Class::Roberta,
        "Roberta Bart LED Longformer Mvp",
        "bart data2vec-text ibert led lilt longformer mra mvp roberta roberta-prelayernorm",
    ),
    (Class::T5, "T5", "mt5 t5"),
    (Class::Whisper, "Whisper", "whisper"),
    (Class::XlmRoberta, "XLMRoberta", "gte jina_embeddings_v3 xlm-roberta xmod"),
    (Class::XlNet, "XLNet", "xlnet"),
];

/// The text models whose own class is none of the above.
const OTHER_MODELS: &str = "biogpt canine cohere cohere2 ctrl esm esmc flaubert fnet gpt-sw3 layoutlmv2 layoutlmv3 \
    luke m2m_100 markuplm mbart openai-gpt perceiver plbart reformer roc_bert roformer siglip siglip2 tapas xlm";

/// These so often name the wrong class that the name does not count. Nor does it for a model whose own is `Plain`.
const MISNAMING_MODELS: &str = "qwen2 qwen3_5 qwen3_5_moe";

const KEY: &str = "tokenizer_class";

impl Class {
    /// The class for a model's `tokenizer.json`, of which `file` is the text.
    pub fn for_file(settings: &Config, model: &Config, file: &str) -> Result<Class> {
        let model_type = model.text("model_type", "")?;
        match (Class::of_model(model_type), naming(settings, model)) {
            (Some(own), _) if own == Class::Plain || lists(MISNAMING_MODELS, model_type) => Ok(own),
            (_, Some(config)) => match Class::named_in(config)? {
                Class::Llama if file.contains("\"ByteLevel\"") => Ok(Class::Plain),
                class => Ok(class),
            },
            _ if lists(OTHER_MODELS, model_type) => Err(refusal(model, "model_type")),
            (own, None) => Ok(own.unwrap_or(Class::Plain)),
        }
    }

    /// The class for a model that has only `vocab.txt`, which is a list of word pieces.
    pub fn for_word_pieces(settings: &Config, model: &Config) -> Result<Class> {
        let model_type = model.text("model_type", "")?;
        let fits = |class: &Class| matches!(class, Class::Bert | Class::DistilBert | Class::Funnel | Class::MpNet);
        match naming(settings, model) {
            Some(config) => {
                let class = Class::named_in(config).ok().filter(fits);
                class.ok_or_else(|| config.unsupported(KEY).context("there is no tokenizer.json"))
            }
            None if lists(OTHER_MODELS, model_type) => Err(model.unsupported("model_type")),
            None => Ok(Class::of_model(model_type).filter(fits).unwrap_or(Class::Bert)),
        }
    }

    fn of_model(model_type: &str) -> Option<Class> {
        CLASSES.iter().find(|(.., models)| lists(models, model_type)).map(|&(class, ..)| class)
    }

    fn named_in(config: &Config) -> Result<Class> {
        let name = config.text(KEY, "")?.trim_end_matches("Fast").trim_end_matches("Tokenizer");
        let class = CLASSES.iter().find(|(_, names, _)| lists(names, name));
        class.map(|&(class, ..)| class).ok_or_else(|| refusal(config, KEY))
    }

    /// Whether the model is told which text of a pair a token is from, unless `model_input_names` says otherwise.
    pub fn gives_token_types(self) -> bool {
        matches!(self, Class::Bert | Class::Deberta | Class::DebertaV2)
    }
}

/// The file that names a class, if one does.
fn naming<'a>(settings: &'a Config, model: &'a Config) -> Option<&'a Config> {
    [settings, model].into_iter().find(|config| config.has(KEY))
}

fn lists(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|listed| listed == word)
}

fn refusal(config: &Config, key: &str) -> Error {
    let remedy = "to take tokenizer.json as it stands, set tokenizer_class to \"TokenizersBackend\"";
    error!(Unsupported, "{} by the tokenizer; {remedy}", config.unsupported(key))
}
