//! How each kind of BPE tokenizer cuts a text into words. A GGUF file has only a name for that, `tokenizer.ggml.pre`.

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const CONTRACTION: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)";
/// What may go with the word after it, such as a space or a bracket.
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
const SPACE: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";
const UPPER: &str = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
const LOWER: &str = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
const DIGIT: &str = r"\p{N}";
const THREE_DIGITS: &str = r"\p{N}{1,3}";

#[derive(Default)]
pub struct Words {
    /// Each cuts up the pieces that the one before it has left.
    pub patterns: Vec<String>,
    /// Whether a word that is in the vocabulary is one token, whatever the merges would make of it.
    pub ignores_merges: bool,
    /// These two are for files that do not say.
    pub adds_bos: bool,
    pub composes_accents: bool,
}

impl Words {
    pub fn named(name: &str) -> Option<Words> {
        let by =
            |patterns: &[&str]| Words { patterns: patterns.iter().map(|&it| it.into()).collect(), ..Words::default() };
        let whole = |words: Words| Words { ignores_merges: true, adds_bos: true, ..words };
        let by_letters =
            |digits| by(&[&format!(r"{CONTRACTION}|{LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACE}")]);
        let by_case = |ending: &str, digits: &str| {
            let word = format!("{LEAD}{UPPER}*{LOWER}+{ending}|{LEAD}{UPPER}+{LOWER}*{ending}");
            by(&[&format!(r"{word}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACE}")])
        };
        Some(match name {
            "default" => by(&[r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9]{3}"]),
            "falcon" => by(&[r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"]),
            "gpt-2" | "phi-2" | "mpt" | "olmo" | "jais" | "trillion" | "gigachat" | "a.x-4.0" | "mellum" => by(&[GPT2]),
            "smollm" | "starcoder" | "refact" | "command-r" | "codeshell" | "exaone" | "minerva-7b" => {
                by(&[DIGIT, GPT2])
            }
            "llama-bpe" | "llama3" | "llama-v3" | "falcon3" | "midm-2.0" => whole(by_letters(THREE_DIGITS)),
            "dbrx" | "smaug-bpe" => by_letters(THREE_DIGITS),
            "qwen2" | "deepseek-r1-qwen" => Words { composes_accents: true, ..by_letters(DIGIT) },
            "stablelm2" | "megrez" | "kormo" => by_letters(DIGIT),
            "tekken" | "pixtral" => whole(by_case("", DIGIT)),
            "gpt-4o" | "llama4" => by_case(&format!("{CONTRACTION}?"), THREE_DIGITS),
            "deepseek-coder" => {
                by(&[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", r"[\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+", DIGIT])
            }
            _ => return None,
        })
    }
}
