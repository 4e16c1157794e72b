//! A JSON file of settings. Its errors name the file, the key and the value.

use std::fmt::Display;
use std::num::NonZeroU32;
use std::path::Path;

use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tegula_core::{Error, Result, error};

#[derive(Clone)]
pub struct Config {
    name: String,
    value: Value,
}

impl Config {
    pub fn read(path: &Path, name: String) -> Result<Config> {
        match serde_json::from_str(&with_finite_numbers(read_text(path).map_err(|error| error.context(&name))?)) {
            Ok(value) => Ok(Config { name, value }),
            Err(cause) => Err(error!(InvalidData, "{name} is not valid JSON: {cause}")),
        }
    }

    pub fn new(name: String, value: Value) -> Config {
        Config { name, value }
    }

    /// What errors call the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn empty(name: String) -> Config {
        Config { name, value: Value::Null }
    }

    /// The settings under a key.
    pub fn section(&self, key: &str) -> Config {
        Config { name: format!("{}: {key}", self.name), value: self.value[key].clone() }
    }

    /// The entries, if the file is a list.
    pub fn entries(&self) -> Vec<Config> {
        let entries = self.value.as_array().into_iter().flatten();
        entries.map(|value| Config { name: self.name.clone(), value: value.clone() }).collect()
    }

    /// The keys, those set to null included.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.value.as_object().into_iter().flat_map(|keys| keys.keys()).map(String::as_str)
    }

    /// These settings, with each key of `other` in place of their own.
    pub fn overridden_by(mut self, other: &Config) -> Config {
        if other.keys().next().is_some() {
            self.name = format!("{} (with {})", self.name, other.name);
            other.keys().for_each(|key| self.set(key, other.raw(key).clone()));
        }
        self
    }

    pub fn set(&mut self, key: &str, value: Value) {
        if !self.value.is_object() {
            self.value = Value::Object(Default::default());
        }
        self.value[key] = value;
    }

    /// The value as it is written, which is null for an absent key.
    pub fn raw(&self, key: &str) -> &Value {
        &self.value[key]
    }

    pub fn has(&self, key: &str) -> bool {
        !self.value[key].is_null()
    }

    /// Whether the key is there and set to null, which for some means "none" and not "the default".
    pub fn is_null(&self, key: &str) -> bool {
        self.value.get(key).is_some_and(Value::is_null)
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        serde::Deserialize::deserialize(&self.value[key]).map_err(|cause| self.invalid(format_args!("{key}: {cause}")))
    }

    /// The whole file as one value, if there is a file.
    pub fn whole<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        serde::Deserialize::deserialize(&self.value).map_err(|cause| self.invalid(cause))
    }

    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    pub fn need<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.invalid(format_args!("it has no {key}")))
    }

    pub fn text<'a>(&'a self, key: &str, default: &'a str) -> Result<&'a str> {
        self.get::<String>(key)?;
        Ok(self.value[key].as_str().unwrap_or(default))
    }

    /// A count above zero, and small enough for any arithmetic on sizes.
    pub fn size(&self, key: &str) -> Result<usize> {
        Ok(self.need::<NonZeroU32>(key)?.get() as usize)
    }

    pub fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        if self.has(key) { self.size(key) } else { Ok(default) }
    }

    /// Fails if an option is set to anything but the one value that is implemented.
    pub fn only(&self, key: &str, supported: impl Into<Value>) -> Result<()> {
        let (given, supported) = (&self.value[key], supported.into());
        let same_number = given.is_number() && given.as_f64() == supported.as_f64();
        if given.is_null() || *given == supported || same_number { Ok(()) } else { Err(self.unsupported(key)) }
    }

    /// Fails if any key but these is set, since nothing is known of what it would change.
    pub fn only_keys(&self, known: &[&str]) -> Result<()> {
        self.keys().filter(|key| !known.contains(key)).try_for_each(|key| self.only(key, Value::Null))
    }

    pub fn unsupported(&self, key: &str) -> Error {
        error!(Unsupported, "{}: {key} is {}, which is not supported", self.name, self.value[key])
    }

    pub fn invalid(&self, why: impl Display) -> Error {
        error!(InvalidData, "{}: {why}", self.name)
    }
}

/// A UTF-8 file, without the byte-order mark that some editors put first.
pub fn read_text(path: &Path) -> Result<String> {
    Ok(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}').to_owned())
}

/// Python writes `Infinity`, which JSON lacks. The largest number stands in for it.
fn with_finite_numbers(text: String) -> String {
    if !text.contains("Infinity") {
        return text;
    }
    let string_or_infinity = Regex::new(r#""(?:[^"\\]|\\.)*"|Infinity"#).expect("the pattern is valid");
    let finite = |found: &Captures| if &found[0] == "Infinity" { "1e308" } else { &found[0] }.to_owned();
    string_or_infinity.replace_all(&text, finite).into_owned()
}
