//! The filters and tests that MiniJinja lacks, or that answer otherwise in Python.

use std::sync::{Arc, Mutex, PoisonError};

use minijinja::value::{Enumerator, Kwargs, Object, ObjectRepr, Rest, ValueKind, ValueOrKwargs, from_args};
use minijinja::{Environment, ErrorKind, State, Value, filters};
use minijinja_contrib::filters as contrib;

use super::{Result, arguments, failure, integer, is_set, methods, optional_text, print, repeated};

type Filter = fn(&mut State, &Value, &[Value]) -> Result<Value>;

pub fn add(environment: &mut Environment) {
    add_own(environment);
    add_adapted(environment);
    add_lazy(environment);
    // These give something else in Python, and an error is better than that.
    ["attr", "pprint"].into_iter().for_each(|name| environment.remove_filter(name));

    environment.add_test("callable", |value: &Value| matches!(value.kind(), ValueKind::Plain | ValueKind::Undefined));
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        value.is_undefined() || value.len().is_some() && value.downcast_object_ref::<Generator>().is_none()
    });
}

fn add_own(environment: &mut Environment) {
    let own: [(&str, Filter); 13] = [
        ("center", center),
        ("d", default),
        ("default", default),
        ("e", |state, value, _| escape(state, value)),
        ("escape", |state, value, _| escape(state, value)),
        ("float", float),
        ("indent", indent),
        ("int", int),
        ("join", join),
        ("safe", |state, value, _| Ok(Value::from_safe_string(print::text(state, value)?.into()))),
        ("string", |state, value, _| Ok(like(value, &print::text(state, value)?))),
        ("tojson", |state, value, given| print::json(state, value, given).map(Value::from)),
        ("trim", trim),
    ];
    for (name, filter) in own {
        environment.add_filter(name, move |state: &mut State, value: &Value, given: Rest<ValueOrKwargs>| {
            filter(state, value, &given.into_values())
        });
    }
}

/// MiniJinja's own, which take their options only by name, and would print a value in their own way.
fn add_adapted(environment: &mut Environment) {
    let (of_text, of_items) = (true, false);
    for (name, filter, takes_text, parameters) in [
        ("capitalize", Value::from_function(filters::capitalize), of_text, &[][..]),
        ("lower", Value::from_function(filters::lower), of_text, &[]),
        ("striptags", Value::from_function(contrib::striptags), of_text, &[]),
        ("title", Value::from_function(filters::title), of_text, &[]),
        ("truncate", Value::from_function(contrib::truncate), of_text, &["length", "killwords", "end", "leeway"]),
        ("upper", Value::from_function(filters::upper), of_text, &[]),
        ("wordcount", Value::from_function(contrib::wordcount), of_text, &[]),
        ("dictsort", Value::from_function(filters::dictsort), of_items, &["case_sensitive", "by", "reverse"]),
        ("max", Value::from_function(filters::max), of_items, &["case_sensitive", "attribute"]),
        ("min", Value::from_function(filters::min), of_items, &["case_sensitive", "attribute"]),
        ("sort", Value::from_function(filters::sort), of_items, &["reverse", "case_sensitive", "attribute"]),
    ] {
        environment.add_filter(name, move |state: &mut State, value: Value, given: Rest<ValueOrKwargs>| {
            let value = if takes_text { like(&value, &print::text(state, &value)?) } else { value };
            let options = (!given.is_empty()).then(|| by_name(&given.into_values(), parameters)).transpose()?;
            filter.call(state, &Vec::from_iter([value].into_iter().chain(options)))
        });
    }
}

fn add_lazy(environment: &mut Environment) {
    for (name, filter) in [
        ("items", Value::from_function(filters::items)),
        ("map", Value::from_function(filters::map)),
        ("reject", Value::from_function(filters::reject)),
        ("rejectattr", Value::from_function(filters::rejectattr)),
        ("select", Value::from_function(filters::select)),
        ("selectattr", Value::from_function(filters::selectattr)),
        ("unique", Value::from_function(filters::unique)),
    ] {
        environment.add_filter(name, move |state: &mut State, given: Rest<ValueOrKwargs>| -> Result<Value> {
            let items = Vec::from_iter(filter.call(state, &given.into_values())?.try_iter()?);
            Ok(Value::from_object(Generator(Mutex::new(items.into_iter()))))
        });
    }
}

/// What the filters that are lazy in Python give. It gives each item only once, and is true even if it is empty.
#[derive(Debug)]
struct Generator(Mutex<std::vec::IntoIter<Value>>);

impl Object for Generator {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Iterable
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let (this, left) = (Arc::clone(self), self.0.lock().unwrap_or_else(PoisonError::into_inner).len());
        let next = move |_| this.0.lock().unwrap_or_else(PoisonError::into_inner).next().unwrap_or_default();
        // Its length is known, so that a loop can tell its last turn.
        Enumerator::Iter(Box::new((0..left).map(next)))
    }

    fn is_true(self: &Arc<Self>) -> bool {
        true
    }
}

fn by_name(given: &[Value], parameters: &[&'static str]) -> Result<Value> {
    let (positional, named): (&[Value], Kwargs) = from_args(given)?;
    if positional.len() > parameters.len() {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let named = named.args().map(|name| Ok((name, named.peek::<Value>(name)?)));
    let all = parameters.iter().zip(positional).map(|(&name, value)| Ok((name, value.clone()))).chain(named);
    all.collect::<Result<Kwargs>>().map(Value::from)
}

/// A text that is marked `safe` if the value that it was made from is.
fn like(original: &Value, text: &str) -> Value {
    if original.is_safe() { Value::from_safe_string(text.to_owned()) } else { text.into() }
}

pub fn escape(state: &State, value: &Value) -> Result<Value> {
    if value.is_safe() {
        return Ok(value.clone());
    }
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('\'', "&#39;"), ('"', "&#34;")];
    let text = print::text(state, value)?.into_owned();
    Ok(Value::from_safe_string(entities.iter().fold(text, |text, &(plain, entity)| text.replace(plain, entity))))
}

fn default(_: &mut State, value: &Value, given: &[Value]) -> Result<Value> {
    let (positional, named): (&[Value], Kwargs) = from_args(given)?;
    let [_, boolean] = arguments(given, ["default_value", "boolean"])?;
    let is_missing = value.is_undefined() || is_set(&boolean) && !value.is_true();
    // Here `None` is a value like any other.
    let other = positional.first().cloned().or_else(|| named.peek("default_value").ok());
    Ok(if is_missing { other.unwrap_or_else(|| "".into()) } else { value.clone() })
}

fn center(state: &mut State, value: &Value, given: &[Value]) -> Result<Value> {
    let [width] = arguments(given, ["width"])?;
    let text = Value::from(print::text(state, value)?);
    methods::call(state, &text, "center", &[integer(&width, 80)?.into()])
}

fn trim(state: &mut State, value: &Value, given: &[Value]) -> Result<Value> {
    let [characters] = arguments(given, ["chars"])?;
    Ok(like(value, print::text(state, value)?.trim_matches(methods::among(optional_text(&characters)?))))
}

fn join(state: &mut State, value: &Value, given: &[Value]) -> Result<Value> {
    let [separator, attribute] = arguments(given, ["d", "attribute"])?;
    let items = match attribute {
        Some(path) => state.apply_filter("map", &[value.clone(), Kwargs::from_iter([("attribute", path)]).into()])?,
        None => value.clone(),
    };
    let texts: Vec<Value> =
        items.try_iter()?.map(|item| print::text(state, &item).map(Value::from)).collect::<Result<_>>()?;
    methods::call(state, &Value::from(print::text(state, &separator.unwrap_or_default())?), "join", &[texts.into()])
}

fn indent(state: &mut State, value: &Value, given: &[Value]) -> Result<Value> {
    let [width, first, blank] = arguments(given, ["width", "first", "blank"])?;
    let margin = match width.as_ref().and_then(Value::as_str) {
        Some(margin) => margin.to_owned(),
        None => repeated(state, " ", integer(&width, 4)?)?,
    };
    let text = print::text(state, value)? + "\n";
    let indented = |(index, line): (usize, &str)| {
        let is_indented = if index == 0 { is_set(&first) } else { !line.is_empty() || is_set(&blank) };
        Ok(repeated(state, &margin, is_indented.into())? + line)
    };
    let lines = methods::lines(&text, false).into_iter().enumerate().map(indented);
    Ok(like(value, &lines.collect::<Result<Vec<_>>>()?.join("\n")))
}

fn int(state: &mut State, value: &Value, given: &[Value]) -> Result<Value> {
    let [default, base] = arguments(given, ["default", "base"])?;
    let base = u32::try_from(integer(&base, 10)?).map_err(failure)?;
    filters::int(state, &numeral(value), Some(default.unwrap_or(0.into())), Some(base), no_names())
}

fn float(state: &mut State, value: &Value, given: &[Value]) -> Result<Value> {
    let [default] = arguments(given, ["default"])?;
    filters::float(state, &numeral(value), Some(default.unwrap_or(0.0.into())), no_names())
}

/// Python allows space around a number, and underscores in it.
fn numeral(value: &Value) -> Value {
    value.as_str().map_or(value.clone(), |text| text.trim().replace('_', "").into())
}

fn no_names() -> Kwargs {
    Kwargs::from_iter(None::<(&str, Value)>)
}
