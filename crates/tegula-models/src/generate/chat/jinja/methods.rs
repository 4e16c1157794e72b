//! The methods of Python's strings, lists and dicts. `minijinja_contrib` has those that are not here.

use minijinja::value::{Tuple, ValueKind};
use minijinja::{ErrorKind, State, Value};
use minijinja_contrib::pycompat::unknown_method_callback;

use super::{Result, arguments, failure, integer, is_set, needed_text, optional_text, repeated};

pub fn call(state: &mut State, value: &Value, method: &str, given: &[Value]) -> Result<Value> {
    let own = match (value.as_str(), value.kind(), method) {
        (Some(text), ..) => of_string(state, text, method, given),
        (_, ValueKind::Seq | ValueKind::Iterable | ValueKind::Map, "copy") => Ok(value.clone()),
        (_, ValueKind::Seq | ValueKind::Iterable, "index" | "count") => of_list(value, method, given),
        (_, ValueKind::Map, "get") if given.len() == 2 => {
            value.get_item(&given[0]).map(|item| if item.is_undefined() { given[1].clone() } else { item })
        }
        _ => Err(ErrorKind::UnknownMethod.into()),
    };
    match own {
        Err(error) if error.kind() == ErrorKind::UnknownMethod => unknown_method_callback(state, value, method, given),
        own => own,
    }
}

fn of_list(list: &Value, method: &str, given: &[Value]) -> Result<Value> {
    let [wanted] = given else { return Err(failure(format_args!("{method} takes one argument"))) };
    let mut places = list.try_iter()?.enumerate().filter(|(_, item)| item == wanted).map(|(place, _)| place);
    let answer = if method == "count" { Some(places.count()) } else { places.next() };
    answer.map(Value::from).ok_or_else(|| failure(format_args!("{wanted:?} is not in the list")))
}

fn of_string(state: &mut State, text: &str, method: &str, given: &[Value]) -> Result<Value> {
    Ok(match method {
        "find" | "rfind" | "index" | "rindex" | "count" | "startswith" | "endswith" => search(text, method, given)?,
        "split" | "rsplit" => split(text, method == "rsplit", given)?,
        "splitlines" => lines(text, is_set(&arguments(given, ["keepends"])?[0])).into_iter().collect(),
        "partition" | "rpartition" => {
            let [separator] = arguments(given, ["sep"])?;
            let separator = needed_text(&separator)?;
            let around = |(before, after)| [before, separator, after];
            let parts = match method {
                "partition" => text.split_once(separator).map_or([text, "", ""], around),
                _ => text.rsplit_once(separator).map_or(["", "", text], around),
            };
            Tuple::from(parts.map(Value::from)).into()
        }
        "strip" | "lstrip" | "rstrip" => {
            let [characters] = arguments(given, ["chars"])?;
            let is_cut = among(optional_text(&characters)?);
            let text = if method == "rstrip" { text } else { text.trim_start_matches(&is_cut) };
            if method == "lstrip" { text } else { text.trim_end_matches(&is_cut) }.into()
        }
        "removeprefix" => text.strip_prefix(needed_text(&arguments(given, ["prefix"])?[0])?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(needed_text(&arguments(given, ["suffix"])?[0])?).unwrap_or(text).into(),
        "ljust" | "rjust" | "center" | "zfill" => pad(state, text, method, given)?.into(),
        "title" => title(text).into(),
        "istitle" => (text.contains(is_cased) && title(text) == text).into(),
        "swapcase" => {
            let swap =
                |c: char| if c.is_lowercase() { c.to_uppercase().to_string() } else { c.to_lowercase().to_string() };
            String::from_iter(text.chars().map(swap)).into()
        }
        "casefold" => String::from_iter(text.to_lowercase().to_uppercase().chars().flat_map(char::to_lowercase)).into(),
        "isdecimal" => unknown_method_callback(state, &text.into(), "isdigit", given)?,
        "isspace" => (!text.is_empty() && text.chars().all(is_space)).into(),
        _ => return Err(ErrorKind::UnknownMethod.into()),
    })
}

/// Python also counts the four separators of ASCII.
fn is_space(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\x1c'..='\x1f')
}

fn is_cased(c: char) -> bool {
    c.is_lowercase() || c.is_uppercase()
}

/// Whether a character is one of these, or by default white space.
pub fn among(characters: Option<&str>) -> impl Fn(char) -> bool {
    move |c| characters.map_or_else(|| is_space(c), |characters| characters.contains(c))
}

/// The methods that look between a start and an end, which count characters.
fn search(text: &str, method: &str, given: &[Value]) -> Result<Value> {
    let [wanted, start, end] = arguments(given, ["sub", "start", "end"])?;
    let length = text.chars().count() as i64;
    let [start, end] = [integer(&start, 0)?, integer(&end, length)?.min(length)]
        .map(|place| if place < 0 { (place + length).max(0) } else { place } as usize);
    let part = (start <= end).then(|| String::from_iter(text.chars().take(end).skip(start)));
    if method.ends_with("swith") {
        let choices = match wanted {
            Some(tuple) if tuple.is_tuple() => tuple.try_iter()?.map(Some).collect(),
            single => vec![single],
        };
        let has =
            |part: &str, affix| if method == "startswith" { part.starts_with(affix) } else { part.ends_with(affix) };
        let affixes = choices.iter().map(needed_text).collect::<Result<Vec<_>>>()?;
        return Ok(part.is_some_and(|part| affixes.into_iter().any(|affix| has(&part, affix))).into());
    }
    let wanted = needed_text(&wanted)?;
    if method == "count" {
        return Ok(part.map_or(0, |part| part.matches(wanted).count()).into());
    }
    let place = part.and_then(|part| {
        let byte = if method.starts_with('r') { part.rfind(wanted) } else { part.find(wanted) }?;
        Some(start + part[..byte].chars().count())
    });
    match place {
        None if method.ends_with("index") => Err(failure(format_args!("{wanted:?} is not in the string"))),
        place => Ok(place.map_or(-1, |place| place as i64).into()),
    }
}

fn split(text: &str, from_end: bool, given: &[Value]) -> Result<Value> {
    let [separator, most] = arguments(given, ["sep", "maxsplit"])?;
    let most = usize::try_from(integer(&most, -1)?).unwrap_or(text.len());
    let mut parts: Vec<&str> = match optional_text(&separator)? {
        Some("") => return Err(failure("the separator is empty")),
        Some(separator) if from_end => text.rsplitn(most.saturating_add(1), separator).collect(),
        Some(separator) => text.splitn(most.saturating_add(1), separator).collect(),
        None => {
            let (mut words, mut rest) = (vec![], text);
            loop {
                rest = if from_end { rest.trim_end_matches(is_space) } else { rest.trim_start_matches(is_space) };
                let cut =
                    if from_end { rest.rsplit_once(is_space).map(|(a, b)| (b, a)) } else { rest.split_once(is_space) };
                let Some((word, others)) = cut.filter(|_| words.len() < most) else { break };
                words.push(word);
                rest = others;
            }
            words.extend(Some(rest).filter(|rest| !rest.is_empty()));
            words
        }
    };
    if from_end {
        parts.reverse();
    }
    Ok(parts.into_iter().collect())
}

pub fn lines(mut text: &str, with_ends: bool) -> Vec<&str> {
    let is_end = |c| matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    let mut lines = vec![];
    while !text.is_empty() {
        let (place, end) = text.match_indices(is_end).next().unwrap_or((text.len(), ""));
        let next = place + if text[place..].starts_with("\r\n") { 2 } else { end.len() };
        lines.push(&text[..if with_ends { next } else { place }]);
        text = &text[next..];
    }
    lines
}

fn pad(state: &State, text: &str, method: &str, given: &[Value]) -> Result<String> {
    let [width, fill] = arguments(given, ["width", "fillchar"])?;
    let width = integer(&width, 0)?.max(0);
    let room = (width - text.chars().count() as i64).max(0);
    let (before, fill) = match (method, optional_text(&fill)?.unwrap_or(" ")) {
        ("ljust", fill) => (0, fill),
        ("center", fill) => (room / 2 + (room & width & 1), fill),
        ("zfill", _) => (room, "0"),
        (_, fill) => (room, fill),
    };
    let (sign, text) = text.split_at(usize::from(method == "zfill" && text.starts_with(['+', '-'])));
    Ok([sign, &repeated(state, fill, before)?, text, &repeated(state, fill, room - before)?].concat())
}

/// Unlike for Jinja's filter, a word starts after anything that has no case.
fn title(text: &str) -> String {
    let word = |word: &str| {
        let (first, rest) = word.split_at(word.ceil_char_boundary(1));
        if first.starts_with(is_cased) { first.to_uppercase() + &rest.to_lowercase() } else { word.to_owned() }
    };
    text.split_inclusive(|c| !is_cased(c)).map(word).collect()
}
