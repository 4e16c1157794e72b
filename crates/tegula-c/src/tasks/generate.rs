//! Language models, and what they are asked.

use std::sync::Arc;

use tegula::models::{GenerateOptions, Generator, ToolChoice};
use tegula::{Result, Tensor};

use super::conversation::{self, TegulaConversation};
use super::generation::TegulaGeneration;
use super::inputs::{self, choose, flag, json, number, one, tuple};
use super::load::{TegulaTaskLoadOptions, load};
use super::options::{TegulaOptions, unknown};
use crate::argument::{Argument, TegulaArgument};
use crate::boundary::{CText, free, give, required};
use crate::error::TegulaError;
use crate::string::TegulaString;
use crate::tensor::TegulaTensor;

/// A language model. The tokens of threads that use it at once are batched together.
pub struct TegulaGenerator(Arc<Generator>);

/// How to generate. What is not set comes from the model. docs/generation.md says what each does.
///
/// - Integers: `max_tokens`, `default_max_tokens`, `top_k`, `beams`, `seed`, `choice`, `logprobs`.
/// - Numbers: `temperature`, `top_p`, `min_p`, `frequency_penalty`, `presence_penalty`, `repetition_penalty`.
/// - Bools: `ignore_eos`, `parallel_tool_calls`.
/// - `stop`: a text, or a list of them.
/// - `logit_bias`: a list of lists, each of a token and its bias.
/// - `json_schema`: JSON, as a text.
/// - `tool_choice`: `none`, `auto` or `required`. In its place, `tool_name` asks for one call of that tool.
pub type TegulaGenerateOptions<'a> = TegulaOptions<'a>;

fn set(options: GenerateOptions, name: &str, value: Argument) -> Result<GenerateOptions> {
    let choices = [("none", ToolChoice::None), ("auto", ToolChoice::Auto), ("required", ToolChoice::Required)];
    Ok(match name {
        "max_tokens" => options.max_tokens(value.integer()?),
        "default_max_tokens" => options.default_max_tokens(value.integer()?),
        "top_k" => options.top_k(value.integer()?),
        "beams" => options.beams(value.integer()?),
        "seed" => options.seed(value.integer()?),
        "choice" => options.choice(value.integer()?),
        "logprobs" => options.logprobs(value.integer()?),
        "temperature" => options.temperature(number(value)?),
        "top_p" => options.top_p(number(value)?),
        "min_p" => options.min_p(number(value)?),
        "frequency_penalty" => options.frequency_penalty(number(value)?),
        "presence_penalty" => options.presence_penalty(number(value)?),
        "repetition_penalty" => options.repetition_penalty(number(value)?),
        "ignore_eos" => options.ignore_eos(flag(value)?),
        "parallel_tool_calls" => options.parallel_tool_calls(flag(value)?),
        "stop" => value.list(inputs::text)?.into_iter().fold(options, GenerateOptions::stop),
        "logit_bias" => value.list(tuple)?.into_iter().try_fold(options, |options, [token, bias]| -> Result<_> {
            Ok(options.logit_bias(token.integer()?, number(bias)?))
        })?,
        "json_schema" => options.json_schema(json(value)?),
        "tool_choice" => options.tool_choice(choose(inputs::text(value)?, &choices)?),
        "tool_name" => options.tool_choice(ToolChoice::Named(inputs::text(value)?.into())),
        _ => return Err(unknown()),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_generator_load(
    model: CText,
    options: TegulaTaskLoadOptions,
    out: Option<&mut *mut TegulaGenerator>,
) -> Option<Box<TegulaError>> {
    give(out, || load(model, options, Generator::load).map(Arc::new).map(TegulaGenerator))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_generator_free(generator: Option<Box<TegulaGenerator>>) {
    free(generator);
}

/// The most tokens that a prompt and its continuation may have. 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_generator_context_length(generator: Option<&TegulaGenerator>) -> usize {
    generator.map_or(0, |it| it.0.context_length())
}

/// Whether the model has a chat template. False for null.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_generator_can_chat(generator: Option<&TegulaGenerator>) -> bool {
    generator.is_some_and(|it| it.0.can_chat())
}

/// Whether an encoder reads the prompt, as in T5 and BART, so that the new text stands alone. False for null.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_generator_has_encoder(generator: Option<&TegulaGenerator>) -> bool {
    generator.is_some_and(|it| it.0.has_encoder())
}

/// Starts to answer a conversation.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_generator_reply(
    generator: Option<&TegulaGenerator>,
    conversation: TegulaConversation,
    options: TegulaGenerateOptions,
    out: Option<&mut *mut TegulaGeneration>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let (conversation, options) =
            (conversation::read(conversation)?, options.fold(GenerateOptions::default(), set)?);
        TegulaGeneration::start(&required(generator, "generator")?.0, |it| it.reply(&conversation, &options))
    })
}

/// The prompt that the model's chat template makes of a conversation.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_generator_render(
    generator: Option<&TegulaGenerator>,
    conversation: TegulaConversation,
    out: Option<&mut *mut TegulaString>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(required(generator, "generator")?.0.render(&conversation::read(conversation)?)?.into()))
}

/// Starts to continue a prompt, which is a text or a list of tokens.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_generator_complete(
    generator: Option<&TegulaGenerator>,
    prompt: TegulaArgument,
    options: TegulaGenerateOptions,
    out: Option<&mut *mut TegulaGeneration>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let (generator, options) =
            (&required(generator, "generator")?.0, options.fold(GenerateOptions::default(), set)?);
        let tokens = one(&prompt, "prompt", |prompt| match prompt {
            Argument::Text(text) => generator.tokenize(text),
            tokens => tokens.list(Argument::integer),
        })?;
        TegulaGeneration::start(generator, |it| it.complete_tokens(&tokens, &options))
    })
}

/// The `uint32` tokens of a text, as `tegula_generator_complete` gives them to the model.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_generator_tokenize(
    generator: Option<&TegulaGenerator>,
    text: TegulaArgument,
    out: Option<&mut *mut TegulaTensor>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let tokens = required(generator, "generator")?.0.tokenize(one(&text, "text", inputs::text)?)?;
        Tensor::from_slice(&tokens, [tokens.len()]).map(TegulaTensor)
    })
}

/// `float32[tokens, vocabulary]`: the logits of what follows each of a list of tokens.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_generator_logits(
    generator: Option<&TegulaGenerator>,
    tokens: TegulaArgument,
    out: Option<&mut *mut TegulaTensor>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let tokens = one(&tokens, "tokens", |tokens| tokens.list(Argument::integer))?;
        required(generator, "generator")?.0.logits(&tokens).map(TegulaTensor)
    })
}
