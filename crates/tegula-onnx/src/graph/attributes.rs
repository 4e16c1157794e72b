use tegula_core::{Result, bail, error};

use crate::Value;

/// The value of one of a node's attributes.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Tensor(Value),
}

/// A node's attributes. A getter gives `None` for one that is absent, and an error for one of another kind.
#[derive(Clone, Debug, Default)]
pub struct Attributes(pub(crate) Vec<(String, Attribute)>);

macro_rules! getters {
    ($($name:ident -> $type:ty, $kind:literal, $pattern:pat => $value:expr;)*) => {$(
        #[doc = concat!("The attribute `name`, which must be ", $kind, ".")]
        pub fn $name(&self, name: &str) -> Result<Option<$type>> {
            match self.get(name) {
                None => Ok(None),
                Some($pattern) => Ok(Some($value)),
                Some(_) => bail!(InvalidData, "the attribute {name:?} must be {}", $kind),
            }
        }
    )*};
}

impl Attributes {
    /// The attribute `name`, of whatever kind.
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.iter().find_map(|(key, value)| (key == name).then_some(value))
    }

    /// Every attribute, with its name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    getters! {
        int -> i64, "an integer", Attribute::Int(value) => *value;
        float -> f32, "a float", Attribute::Float(value) => *value;
        text -> &str, "a string", Attribute::Text(value) => value;
        ints -> &[i64], "a list of integers", Attribute::Ints(values) => values;
        floats -> &[f32], "a list of floats", Attribute::Floats(values) => values;
        texts -> &[String], "a list of strings", Attribute::Texts(values) => values;
        tensor -> &Value, "a tensor", Attribute::Tensor(value) => value;
    }

    /// An attribute that has no default: `attributes.required("to", Attributes::int)`.
    pub fn required<'a, T>(&'a self, name: &str, getter: fn(&'a Self, &str) -> Result<Option<T>>) -> Result<T> {
        getter(self, name)?.ok_or_else(|| error!(InvalidData, "the attribute {name:?} is missing"))
    }
}
