//! Holds a text to a grammar, by banning each token that would break it. `llguidance` does the parsing.

mod numbers;
mod schema;

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use llguidance::api::TopLevelGrammar;
use llguidance::earley::SlicedBiasComputer;
use llguidance::toktrie::{ApproximateTokEnv, SimpleVob, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
pub use schema::Schemas;
use tegula_core::{Error, Result, error};

use super::spelling::Spelling;
use crate::files::Tokenizer;

/// The compiler recurses over a schema, and the stack of the caller may be small.
const COMPILER_STACK: usize = 64 << 20;
/// The trie cannot hold a token that is much longer.
const MAX_TOKEN_BYTES: usize = 1000;
/// A state takes 1 to 2 kB, so this bounds the memory of one generation.
const MAX_LEXER_STATES: usize = 50_000;

/// A model's vocabulary as a trie, which is built when it is first needed.
#[derive(Default)]
pub struct Grammars(OnceLock<Result<ParserFactory>>);

impl Grammars {
    /// `start` is an expression in Lark's syntax, and `rules` are those that it names.
    pub fn compile(&self, tokenizer: &Tokenizer, start: &str, rules: &str) -> Result<Grammar> {
        let factory = self.0.get_or_init(|| factory(tokenizer)).as_ref().map_err(Error::clone)?;
        // Such a model was trained to begin with a space.
        let space = if Spelling::of(tokenizer).drops_first_space() { r#"" "?"# } else { "" };
        let source = TopLevelGrammar::from_lark(format!("start: {space} ({start})\n{rules}"));
        let parser = std::thread::scope(|scope| {
            let compiler = std::thread::Builder::new().name("tegula-grammar".into()).stack_size(COMPILER_STACK);
            let compiled = compiler.spawn_scoped(scope, || factory.create_parser(source))?.join();
            compiled.map_err(|_| error!(Internal, "compiling the JSON schema panicked"))?.map_err(unenforceable)
        })?;
        let mut matcher = Matcher::new(Ok(parser));
        let allowed = matcher.compute_mask_or_eos().map_err(unenforceable)?;
        Ok(Grammar { matcher, allowed, end: factory.tok_env().eos_token() })
    }
}

fn factory(tokenizer: &Tokenizer) -> Result<ParserFactory> {
    let spelling = Spelling::of(tokenizer);
    // One more token stands for the end of the text, since a model may have any number of stop tokens.
    let end = tokenizer.inner().get_vocab(true).into_values().max().map_or(0, |last| last + 1);
    let word = |token| match spelling.bytes(token) {
        bytes if bytes.is_empty() => [&[TokTrie::SPECIAL_TOKEN_MARKER], format!("<[{token}]>").as_bytes()].concat(),
        bytes if bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER) || bytes.len() > MAX_TOKEN_BYTES => vec![],
        bytes => bytes,
    };
    let trie = TokTrie::from(&TokRxInfo::new(end + 1, end), &Vec::from_iter((0..=end).map(word)));
    let vocabulary: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
    let factory = ParserFactory::new(&vocabulary, Default::default(), &SlicedBiasComputer::json_slices());
    let mut factory = factory.map_err(|cause| error!(Unsupported, "the vocabulary cannot follow a schema: {cause}"))?;
    let limits = factory.quiet().limits_mut();
    // A verbose error quotes the generated text.
    (limits.verbose_errors, limits.max_lexer_states) = (false, MAX_LEXER_STATES);
    Ok(factory)
}

/// Where a text stands in its grammar.
pub struct Grammar {
    matcher: Matcher,
    allowed: SimpleVob,
    end: u32,
}

impl Grammar {
    /// Whether the text is valid as it is.
    pub fn may_end(&self) -> bool {
        self.allowed.is_allowed(self.end)
    }

    /// Whether nothing can follow.
    pub fn must_end(&self) -> bool {
        self.may_end() && self.allowed.first_bit_set() == Some(self.end as usize)
    }

    /// Bans each token that cannot come next. The `stop_tokens` can if the text may end.
    pub fn restrict(&self, logits: &mut [f32], stop_tokens: &[u32]) {
        let stops = stop_tokens.iter().filter_map(|&token| Some((token as usize, *logits.get(token as usize)?)));
        let stops = Vec::from_iter(stops.filter(|_| self.may_end()));
        let (known, unknown) = logits.split_at_mut(logits.len().min(self.end as usize));
        unknown.fill(f32::NEG_INFINITY);
        for (logits, &bits) in known.chunks_mut(32).zip(self.allowed.as_slice()) {
            match bits {
                0 => logits.fill(f32::NEG_INFINITY),
                u32::MAX => {}
                _ => logits
                    .iter_mut()
                    .zip(0..)
                    .filter(|it| bits >> it.1 & 1 == 0)
                    .for_each(|it| *it.0 = f32::NEG_INFINITY),
            }
        }
        stops.into_iter().for_each(|(token, logit)| logits[token] = logit);
    }

    pub fn advance(&mut self, token: u32) -> Result<()> {
        self.matcher.consume_token(token).map_err(unenforceable)?;
        self.allowed = self.matcher.compute_mask_or_eos().map_err(unenforceable)?;
        Ok(())
    }
}

/// The first line has the cause. The others quote the grammar, which the caller never wrote.
fn unenforceable(cause: impl Display) -> Error {
    let cause = cause.to_string();
    let line = cause.lines().next().unwrap_or_default();
    let line = line.split_once("failed to compile JSON schema: ").map_or(line, |(_, cause)| cause);
    let why = match line {
        "NoExtensionBias" => "nothing that the model can spell fits it",
        _ if line.starts_with("oneOf") => "the branches of a oneOf may overlap; use anyOf",
        _ => line,
    };
    error!(InvalidArgument, "the JSON schema cannot be enforced: {why}")
}
