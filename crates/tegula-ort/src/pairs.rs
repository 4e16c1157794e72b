//! `OrtKeyValuePairs`: texts by key.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};

use crate::ffi::{Array, Len, Out, Pointer};
use crate::status::{Result, c_string, ensure};

#[derive(Default)]
pub struct Pairs {
    entries: BTreeMap<CString, CString>,
    /// The arrays that `GetKeyValuePairs` lends. They point into `entries`.
    keys: Vec<Pointer<c_char>>,
    values: Vec<Pointer<c_char>>,
}

impl Pairs {
    /// From the two arrays in which the header passes options.
    pub fn read(keys: Array<&CStr>, values: Array<&CStr>, count: Len) -> Result<Self> {
        let mut pairs = Self::default();
        for (key, value) in keys.read(count)?.into_iter().zip(values.read(count)?) {
            pairs.insert(key, value)?;
        }
        Ok(pairs)
    }

    pub fn insert(&mut self, key: &CStr, value: &CStr) -> Result<()> {
        ensure!(!key.is_empty(), "a key is empty");
        self.change(|entries| entries.insert(key.into(), value.into()));
        Ok(())
    }

    pub fn extend(&mut self, other: &Self) {
        self.change(|entries| entries.extend(other.entries.clone()));
    }

    pub fn remove(&mut self, key: &CStr) {
        self.change(|entries| entries.remove(key));
    }

    pub fn get(&self, key: &CStr) -> Option<&CStr> {
        self.entries.get(key).map(CString::as_c_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&CString, &CString)> {
        self.entries.iter()
    }

    fn change<R>(&mut self, change: impl FnOnce(&mut BTreeMap<CString, CString>) -> R) {
        change(&mut self.entries);
        (self.keys, self.values) =
            self.iter().map(|(key, value)| (Pointer(key.as_ptr()), Pointer(value.as_ptr()))).unzip();
    }
}

impl Clone for Pairs {
    fn clone(&self) -> Self {
        let mut copy = Self::default();
        copy.extend(self);
        copy
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Pairs {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let texts = pairs.into_iter().map(|(key, value)| (c_string(key.as_ref()), c_string(value.as_ref())));
        let mut pairs = Self::default();
        pairs.change(|entries| entries.extend(texts));
        pairs
    }
}

pub fn create(out: Out<Pairs>) -> Result<()> {
    out.set(Pairs::default())
}

pub fn list<'a>(
    pairs: &'a Pairs,
    keys: Out<&'a [Pointer<c_char>]>,
    values: Out<&'a [Pointer<c_char>]>,
    count: Out<usize>,
) -> Result<()> {
    keys.set(&pairs.keys)?;
    values.set(&pairs.values)?;
    count.set(pairs.entries.len())
}
