//! The metadata of a GGUF model, by key.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tegula_core::{Error, Result};

use super::header::List;
use crate::files::Config;

pub struct Metadata {
    /// Every key. Of a list, it says only that it is one.
    pub values: Config,
    lists: BTreeMap<String, List>,
}

impl Metadata {
    pub fn new(name: String, mut values: Map<String, Value>, lists: BTreeMap<String, List>) -> Metadata {
        values.extend(lists.keys().map(|key| (key.clone(), json!(["..."]))));
        Metadata { values: Config::new(name, values.into()), lists }
    }

    pub fn texts(&self, key: &str) -> Result<&[String]> {
        match self.lists.get(key) {
            Some(List::Texts(texts)) => Ok(texts),
            _ => Err(self.values.invalid(format_args!("it has no list of texts named {key}"))),
        }
    }

    /// A list of numbers or flags, if the key is there. It must have `len` of them, if that is given.
    pub fn numbers<T: DeserializeOwned>(&self, key: &str, len: Option<usize>) -> Result<Option<Vec<T>>> {
        let invalid = |why: &dyn std::fmt::Display| self.values.invalid(format_args!("{key}: {why}"));
        let values = match self.lists.get(key) {
            Some(List::Numbers(kind, bytes)) => bytes.chunks(kind.bytes()).map(|bytes| kind.value(bytes)),
            _ if self.values.has(key) => return Err(invalid(&"it is not a list of numbers")),
            _ => return Ok(None),
        };
        match len {
            Some(len) if len != values.len() => {
                Err(invalid(&format_args!("it has {} values, not {len}", values.len())))
            }
            _ => values
                .map(|value| T::deserialize(value).map_err(|cause| invalid(&cause)))
                .collect::<Result<_>>()
                .map(Some),
        }
    }

    /// The keys that start with this name and a dot.
    pub fn under(&self, name: &str) -> Keys<'_> {
        Keys { metadata: self, prefix: format!("{name}."), known: RefCell::default() }
    }
}

/// A group of keys, which remembers those that were asked for. So any other can be refused, and is never just ignored.
pub struct Keys<'a> {
    pub metadata: &'a Metadata,
    prefix: String,
    known: RefCell<BTreeSet<String>>,
}

impl Keys<'_> {
    /// The whole name of a key, which from now on counts as known.
    pub fn key(&self, name: &str) -> String {
        let key = format!("{}{name}", self.prefix);
        self.known.borrow_mut().insert(key.clone());
        key
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.metadata.values.get(&self.key(name))
    }

    pub fn or<T: DeserializeOwned>(&self, name: &str, default: T) -> Result<T> {
        self.metadata.values.or(&self.key(name), default)
    }

    pub fn need<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.metadata.values.need(&self.key(name))
    }

    pub fn size(&self, name: &str) -> Result<usize> {
        self.metadata.values.size(&self.key(name))
    }

    pub fn size_or(&self, name: &str, default: usize) -> Result<usize> {
        self.metadata.values.size_or(&self.key(name), default)
    }

    pub fn size_up_to(&self, name: &str, limit: usize) -> Result<usize> {
        Some(self.size(name)?).filter(|&size| size <= limit).ok_or_else(|| self.unsupported(name))
    }

    /// Fails if the key is set to anything but the one value that is implemented.
    pub fn only(&self, name: &str, supported: impl Into<Value>) -> Result<()> {
        self.metadata.values.only(&self.key(name), supported)
    }

    /// For keys that do not change what a model computes.
    pub fn ignore(&self, names: &[&str]) {
        names.iter().for_each(|name| drop(self.key(name)));
    }

    pub fn unsupported(&self, name: &str) -> Error {
        self.metadata.values.unsupported(&self.key(name))
    }

    pub fn refuse_unknown(&self) -> Result<()> {
        let (values, known) = (&self.metadata.values, self.known.borrow());
        let unknown = values.keys().find(|&key| key.starts_with(&self.prefix) && !known.contains(key));
        unknown.map_or(Ok(()), |key| Err(values.unsupported(key)))
    }
}
