//! Jinja as it runs in `transformers`. Templates are written for Python's values, and a prompt that differs by a space
//! gets another answer, so this is MiniJinja with Python's way wherever the two part.

mod filters;
mod methods;
mod operators;
mod print;
mod source;

use minijinja::machinery::{self, CodeGenerator};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, from_args};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};

type Result<T, E = Error> = std::result::Result<T, E>;

const NAME: &str = "chat_template";
/// Bounds the work that a template may do, so that a faulty one fails and does not hang.
const FUEL: u64 = 10_000_000;

pub fn render(source: &str, variables: Value) -> Result<String> {
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
    let source = source::respelled(source, &syntax)?;
    let mut generator = CodeGenerator::new(NAME, &source);
    generator.compile_stmt(&machinery::parse(&source, NAME, syntax)?);
    let (mut instructions, mut blocks) = generator.finish();
    blocks.values_mut().chain([&mut instructions]).for_each(operators::replace);

    let (environment, mut text) = (environment(), String::new());
    let mut output = machinery::make_string_output(&mut text);
    machinery::eval(&environment, &instructions, variables, &blocks, &mut output, AutoEscape::None)?;
    Ok(text)
}

fn environment<'a>() -> Environment<'a> {
    let mut environment = Environment::new();
    filters::add(&mut environment);
    operators::add(&mut environment);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(methods::call);
    environment.set_formatter(|output, state, value| {
        let escapes = !matches!(state.auto_escape(), AutoEscape::None);
        let value = if escapes { &filters::escape(state, value)? } else { value };
        Ok(output.write_str(&print::text(state, value)?)?)
    });
    environment.add_function("joiner", minijinja_contrib::globals::joiner);
    environment.add_function("raise_exception", |message: Value| Err::<Value, _>(failure(message)));
    environment.add_function("strftime_now", strftime_now);
    environment
}

/// The local time. Python's has microseconds, and no zone.
fn strftime_now(format: &str) -> Result<String> {
    let parts = format.split("%%").map(|part| part.replace("%f", "%6f").replace("%z", "").replace("%Z", ""));
    let format = Vec::from_iter(parts).join("%%");
    let mut text = String::new();
    let items = chrono::format::StrftimeItems::new_lenient(&format);
    chrono::Local::now().format_with_items(items).write_to(&mut text)?;
    Ok(text)
}

/// The arguments of a call, each given by position or by name. Python's `None` counts as not given.
fn arguments<const N: usize>(given: &[Value], names: [&str; N]) -> Result<[Option<Value>; N]> {
    let (positional, named): (&[Value], Kwargs) = from_args(given)?;
    if positional.len() > N {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let values = std::array::from_fn(|index| {
        let by_name = || named.get::<Option<Value>>(names[index]).ok().flatten();
        positional.get(index).cloned().or_else(by_name).filter(|value| !value.is_none())
    });
    named.assert_all_used().map(|()| values)
}

fn is_set(argument: &Option<Value>) -> bool {
    argument.as_ref().is_some_and(Value::is_true)
}

fn optional_text(argument: &Option<Value>) -> Result<Option<&str>> {
    let text = |value| Value::as_str(value).ok_or_else(|| failure(format_args!("{value:?} is not a string")));
    argument.as_ref().map(text).transpose()
}

fn needed_text(argument: &Option<Value>) -> Result<&str> {
    optional_text(argument)?.ok_or_else(|| ErrorKind::MissingArgument.into())
}

fn integer(argument: &Option<Value>, default: i64) -> Result<i64> {
    argument.clone().map_or(Ok(default), i64::try_from)
}

/// As many copies as a template can pay for.
fn repeated(state: &minijinja::State, text: &str, count: i64) -> Result<String> {
    let count = count.max(0) as usize;
    state.consume_fuel(text.len().saturating_mul(count) as u64).map(|()| text.repeat(count))
}

fn failure(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}
