//! A text as it is generated.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{iter, ptr};

use tegula::Result;
use tegula::models::{Finish, Generation, Generator, Logprob, Stopper, ToolCall};

use crate::boundary::{attempt, free, required};
use crate::error::TegulaError;
use crate::string::TegulaString;

/// A text whose pieces are generated as they are asked for. It may outlive its generator, and freeing it ends it.
pub struct TegulaGeneration {
    started: Mutex<Started>,
    /// Outside the lock, which is held while a piece is made.
    stopper: Stopper,
}

self_cell::self_cell! {
    struct Started {
        owner: Arc<Generator>,
        #[not_covariant]
        dependent: Generation,
    }
}

impl TegulaGeneration {
    pub fn start(generator: &Arc<Generator>, start: impl FnOnce(&Generator) -> Result<Generation>) -> Result<Self> {
        let started = Started::try_new(Arc::clone(generator), |generator| start(generator))?;
        Ok(Self { stopper: started.with_dependent(|_, pieces| pieces.stopper()), started: Mutex::new(started) })
    }
}

/// No callback runs under this lock, since it may use the generation too.
fn lock(generation: Option<&TegulaGeneration>) -> Result<MutexGuard<'_, Started>> {
    Ok(required(generation, "generation")?.started.lock().unwrap_or_else(PoisonError::into_inner))
}

/// Why a text ended: one of `TEGULA_FINISH_*`. Later releases may add more.
pub type TegulaFinish = u32;

/// It has not ended, or it has failed.
pub const TEGULA_FINISH_NONE: TegulaFinish = 0;
/// The model gave a stop token or a stop string, or completed its JSON.
pub const TEGULA_FINISH_STOP: TegulaFinish = 1;
/// It reached `max_tokens`, or the model's own limit.
pub const TEGULA_FINISH_MAX_TOKENS: TegulaFinish = 2;
/// It filled the model's context.
pub const TEGULA_FINISH_CONTEXT_LIMIT: TegulaFinish = 3;
/// It took longer than the `max_time` in the model's settings.
pub const TEGULA_FINISH_MAX_TIME: TegulaFinish = 4;
/// It stopped after calling tools.
pub const TEGULA_FINISH_TOOL_CALLS: TegulaFinish = 5;

/// The state of a `TegulaGeneration`.
#[repr(C)]
pub struct TegulaGenerationInfo {
    pub finish: TegulaFinish,
    /// The tokens of the prompt, with any chat template.
    pub prompt_token_ids: *const u32,
    pub prompt_token_count: usize,
    /// The new tokens so far. Those of a stop token or a stop string are among them, but are not part of the text.
    pub token_ids: *const u32,
    pub token_count: usize,
    /// How many of the prompt's tokens were found in the cache, once there is a new token.
    pub cached_tokens: usize,
    /// The seconds that it took to read the prompt and choose the first token.
    pub prefill_time: f64,
    /// The seconds that it took to choose the others.
    pub decode_time: f64,
}

/// A token, and how likely the model found it at some position of the new text.
#[repr(C)]
pub struct TegulaLogprob<'a> {
    pub position: usize,
    /// 0 for the token that was generated. The likeliest tokens follow it, from 1 on.
    pub rank: usize,
    pub id: u32,
    /// Its text, with U+FFFD for part of a character. For a special token, its name.
    pub token: &'a TegulaString,
    /// What it adds to the text, which may be part of a character.
    pub bytes: *const u8,
    pub byte_count: usize,
    pub logprob: f32,
}

/// A call that the model has made.
#[repr(C)]
pub struct TegulaToolCall<'a> {
    /// For the `tool_call_id` of the result.
    pub id: &'a TegulaString,
    pub name: &'a TegulaString,
    /// A JSON object, as the model wrote it.
    pub arguments: &'a TegulaString,
}

/// Gives the next piece, which is of whole characters and never empty, or null once the text has ended or failed.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_generation_next(
    generation: Option<&TegulaGeneration>,
    out: Option<&mut *mut TegulaString>,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let out = required(out, "out")?;
        *out = ptr::null_mut();
        if let Some(piece) = lock(generation)?.with_dependent_mut(|_, pieces| pieces.next()) {
            *out = Box::into_raw(Box::new(piece?.into()));
        }
        Ok(())
    })
}

/// Ends the text from any thread. `tegula_generation_next` then fails with `TEGULA_STATUS_INTERRUPTED`.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_generation_stop(generation: Option<&TegulaGeneration>) -> Option<Box<TegulaError>> {
    attempt(|| required(generation, "generation").map(|it| it.stopper.stop()))
}

/// Visits the state of the generation.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_generation_info(
    generation: Option<&TegulaGeneration>,
    visit: Option<extern "C" fn(context: *mut c_void, info: &TegulaGenerationInfo)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let (mut prompt, mut tokens) = (vec![], vec![]);
        let info = lock(generation)?.with_dependent(|_, it| {
            (prompt, tokens) = (it.prompt_token_ids().to_vec(), it.token_ids().to_vec());
            TegulaGenerationInfo {
                finish: it.finish().map_or(TEGULA_FINISH_NONE, finish_number),
                prompt_token_ids: prompt.as_ptr(),
                prompt_token_count: prompt.len(),
                token_ids: tokens.as_ptr(),
                token_count: tokens.len(),
                cached_tokens: it.cached_tokens(),
                prefill_time: it.prefill_time().as_secs_f64(),
                decode_time: it.decode_time().as_secs_f64(),
            }
        });
        required(visit, "visit")?(context, &info);
        Ok(())
    })
}

fn finish_number(finish: Finish) -> TegulaFinish {
    match finish {
        Finish::MaxTokens => TEGULA_FINISH_MAX_TOKENS,
        Finish::ContextLimit => TEGULA_FINISH_CONTEXT_LIMIT,
        Finish::MaxTime => TEGULA_FINISH_MAX_TIME,
        Finish::ToolCalls => TEGULA_FINISH_TOOL_CALLS,
        _ => TEGULA_FINISH_STOP,
    }
}

/// If the option `logprobs` asked for them, visits those of each position so far, from `first` on. A stop token has
/// none.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_generation_logprobs(
    generation: Option<&TegulaGeneration>,
    first: usize,
    visit: Option<extern "C" fn(context: *mut c_void, logprob: &TegulaLogprob)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let visit = required(visit, "visit")?;
        let positions = lock(generation)?.with_dependent(|_, it| it.logprobs().get(first..).unwrap_or(&[]).to_vec());
        for (it, position) in positions.into_iter().zip(first..) {
            for (rank, Logprob { id, token, bytes, logprob, .. }) in iter::once(it.chosen).chain(it.top).enumerate() {
                let (token, byte_count, bytes) = (&token.into(), bytes.len(), bytes.as_ptr());
                visit(context, &TegulaLogprob { position, rank, id, token, bytes, byte_count, logprob });
            }
        }
        Ok(())
    })
}

/// If the option `tool_choice` or `tool_name` was set, visits the calls that are complete.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_generation_tool_calls(
    generation: Option<&TegulaGeneration>,
    visit: Option<extern "C" fn(context: *mut c_void, call: &TegulaToolCall)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let visit = required(visit, "visit")?;
        let calls = lock(generation)?.with_dependent(|_, it| it.tool_calls().to_vec());
        for ToolCall { id, name, arguments, .. } in calls {
            visit(context, &TegulaToolCall { id: &id.into(), name: &name.into(), arguments: &arguments.into() });
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_generation_free(generation: Option<Box<TegulaGeneration>>) {
    free(generation);
}
