//! A JSON object whose keys are taken one by one, so that each error names its parameter and none is overlooked.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Error, Result};

pub struct Fields {
    /// What goes before a key in a message, such as `messages[2].`.
    prefix: String,
    map: Map<String, Value>,
}

impl From<Map<String, Value>> for Fields {
    fn from(map: Map<String, Value>) -> Fields {
        Fields { prefix: String::new(), map }
    }
}

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Fields> {
        match serde_json::from_slice(body) {
            Ok(Value::Object(map)) => Ok(map.into()),
            Ok(_) => Err(Error::bad_request("the body must be a JSON object")),
            Err(cause) => Err(Error::bad_request(format_args!("the body is not valid JSON: {cause}"))),
        }
    }

    /// The object that is the value of the parameter `name`.
    pub fn of(name: &str, value: Value) -> Result<Fields> {
        let Value::Object(map) = value else { return Err(Error::invalid(name, "it must be an object")) };
        Ok(Fields { prefix: format!("{name}."), map })
    }

    pub fn name(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    pub fn invalid(&self, key: &str, why: impl Display) -> Error {
        Error::invalid(&self.name(key), why)
    }

    /// A null counts as no value, here and in every other method.
    pub fn value(&mut self, key: &str) -> Option<Value> {
        self.map.shift_remove(key).filter(|value| !value.is_null())
    }

    /// The length of a value as JSON. It is not taken.
    pub fn json_len(&self, key: &str) -> usize {
        self.map.get(key).map_or(0, |value| crate::http::to_json(value).len())
    }

    /// Takes a value with which clients mean that there is none.
    pub fn drop_if(&mut self, key: &str, none: impl Into<Value>) {
        if self.map.get(key) == Some(&none.into()) {
            self.map.shift_remove(key);
        }
    }

    /// Reads a text as the number or the truth value that it spells, since a form has only texts.
    pub fn unquote(&mut self, key: &str) {
        if let Some(value) = self.map.get_mut(key)
            && let Some(Ok(spelled)) = value.as_str().map(|text| serde_json::from_str(&text.to_ascii_lowercase()))
        {
            *value = spelled;
        }
    }

    pub fn get<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        self.value(key).map(|value| serde_json::from_value(value).map_err(|cause| self.invalid(key, cause))).transpose()
    }

    pub fn need<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.invalid(key, "it is required"))
    }

    pub fn flag(&mut self, key: &str) -> Result<bool> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    pub fn within<T>(&mut self, key: &str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: DeserializeOwned + PartialOrd + Display,
    {
        match self.get(key)? {
            Some(value) if !range.contains(&value) => {
                Err(self
                    .invalid(key, format_args!("it must be from {} to {}, not {value}", range.start(), range.end())))
            }
            value => Ok(value),
        }
    }

    pub fn object(&mut self, key: &str) -> Result<Option<Fields>> {
        self.value(key).map(|value| Fields::of(&self.name(key), value)).transpose()
    }

    pub fn need_object(&mut self, key: &str) -> Result<Fields> {
        self.object(key)?.ok_or_else(|| self.invalid(key, "it is required"))
    }

    /// A list of up to `most` entries, each of which `read` gets with its name. Any other value is a list of one.
    pub fn list<T>(&mut self, key: &str, most: usize, read: impl Fn(&str, Value) -> Result<T>) -> Result<Vec<T>> {
        let name = self.name(key);
        match self.value(key) {
            None => Ok(vec![]),
            Some(Value::Array(entries)) if entries.len() > most => {
                Err(Error::invalid(&name, format_args!("it has {} entries, and the limit is {most}", entries.len())))
            }
            Some(Value::Array(entries)) => {
                entries.into_iter().enumerate().map(|(index, entry)| read(&format!("{name}[{index}]"), entry)).collect()
            }
            Some(only) => Ok(vec![read(&name, only)?]),
        }
    }

    /// As [`list`](Self::list), but it must have an entry.
    pub fn need_list<T>(&mut self, key: &str, most: usize, read: impl Fn(&str, Value) -> Result<T>) -> Result<Vec<T>> {
        let list = self.list(key, most, read)?;
        if list.is_empty() { Err(self.invalid(key, "it is required, and must not be empty")) } else { Ok(list) }
    }

    /// Accepts parameters that cannot change the answer.
    pub fn ignore(&mut self, keys: &[&str]) {
        self.map.retain(|key, _| !keys.contains(&key.as_str()));
    }

    /// Accepts a parameter that is not implemented, if it has the value with which it does nothing.
    pub fn allow(&mut self, key: &str, neutral: impl Into<Value>) -> Result<()> {
        let neutral = neutral.into();
        match self.value(key) {
            Some(given) if given != neutral && (!given.is_number() || given.as_f64() != neutral.as_f64()) => {
                let mut error = Error::unsupported(&self.name(key));
                error.message += &format!(", other than as {neutral}");
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// Refuses any parameter that has not been taken, since nothing is known of what it would change.
    pub fn finish(self) -> Result<()> {
        let unknown = self.map.iter().find(|(_, value)| !value.is_null());
        unknown.map_or(Ok(()), |(key, _)| Err(Error::unsupported(&self.name(key))))
    }

    /// What has not been taken.
    pub fn rest(self) -> Map<String, Value> {
        self.map
    }
}

/// The text that is the value of the parameter `name`.
pub fn text(name: &str, value: Value) -> Result<String> {
    let Value::String(text) = value else { return Err(Error::invalid(name, "it must be a string")) };
    Ok(text)
}

/// As [`text`], with a limit on its size.
pub fn text_within(name: &str, value: Value, most_bytes: usize) -> Result<String> {
    let text = text(name, value)?;
    if text.len() > most_bytes {
        return Err(Error::invalid(name, format_args!("it is over the limit of {most_bytes} bytes")));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(json: &str) -> Fields {
        Fields::parse(json.as_bytes()).unwrap()
    }

    #[test]
    fn errors_name_the_whole_path() {
        let read = |name: &str, value| Fields::of(name, value)?.need::<bool>("b");
        let error = fields(r#"{"a": [{"b": true}, {"b": 1}]}"#).list("a", 2, read).unwrap_err();
        assert_eq!(error.openai_body()["error"]["param"], "a[1].b");
    }

    #[test]
    fn only_nulls_and_neutral_values_may_be_left_over() {
        let mut request = fields(r#"{"unknown": null, "penalty": 1.0, "beams": 2, "other": 0}"#);
        request.allow("penalty", 1).unwrap();
        assert_eq!(request.allow("beams", 1).unwrap_err().message, "beams is not supported, other than as 1");
        assert_eq!(request.finish().unwrap_err().message, "other is not supported");
    }

    #[test]
    fn a_huge_value_is_not_quoted_in_full() {
        let error = fields(&format!(r#"{{"n": "{}"}}"#, "é".repeat(9000))).get::<u8>("n").unwrap_err();
        assert!(error.message.len() < 3000 && error.message.ends_with("expected u8"), "{}", error.message);
    }
}
