//! Checks a plan's inputs, and reads the values of symbols from their extents.

use rustc_hash::FxHashMap;
use tegula_core::{Bindings, Result, Symbol, TensorType, ensure};
use tegula_device::Array;

/// An axis of an input.
#[derive(Clone, Copy)]
struct Place {
    input: usize,
    axis: usize,
}

/// What one extent must be.
enum Rule {
    Fixed(usize),
    SameAs(Place),
    /// The value of an expression.
    Computed,
}

pub struct Signature {
    inputs: Vec<(String, TensorType)>,
    /// Where each symbol first appears.
    symbols: Vec<(Symbol, Place)>,
    /// For each axis of each input in turn.
    rules: Vec<Rule>,
}

impl Signature {
    pub fn new(inputs: Vec<(String, TensorType)>) -> Signature {
        let (mut symbols, mut rules) = (FxHashMap::default(), Vec::new());
        for (input, (_, ty)) in inputs.iter().enumerate() {
            rules.extend(ty.shape.iter().enumerate().map(|(axis, extent)| match extent.as_symbol() {
                Some(symbol) => Rule::SameAs(*symbols.entry(symbol.clone()).or_insert(Place { input, axis })),
                None => extent.as_i64().and_then(|size| size.try_into().ok()).map_or(Rule::Computed, Rule::Fixed),
            }));
        }
        Signature { inputs, symbols: symbols.into_iter().collect(), rules }
    }

    pub fn len(&self) -> usize {
        self.inputs.len()
    }

    /// Whether the inputs can be seen to be right without evaluating an expression.
    pub fn plainly_takes(&self, given: &[Array]) -> bool {
        let has_type =
            |((_, ty), x): (&(String, TensorType), &Array)| ty.dtype == x.dtype() && ty.rank() == x.sizes().len();
        let keeps = |(&size, rule): (&usize, &Rule)| match *rule {
            Rule::Fixed(fixed) => size == fixed,
            Rule::SameAs(Place { input, axis }) => size == given[input].sizes()[axis],
            Rule::Computed => false,
        };
        given.len() == self.len()
            && self.inputs.iter().zip(given).all(has_type)
            && given.iter().flat_map(Array::sizes).zip(&self.rules).all(keeps)
    }

    /// The values that inputs of the right ranks give to the symbols.
    pub fn values(&self, given: &[Array]) -> Bindings {
        let mut bindings = Bindings::new();
        for (symbol, Place { input, axis }) in &self.symbols {
            bindings.insert(symbol.clone(), given[*input].sizes()[*axis] as i64);
        }
        bindings
    }

    /// As [`Signature::values`], or an error that says which input is wrong.
    pub fn bind(&self, given: &[Array]) -> Result<Bindings> {
        let (count, names) = (self.len(), || Vec::from_iter(self.inputs.iter().map(|(name, _)| name)));
        ensure!(
            given.len() == count,
            WrongInputs,
            "the model takes {count} inputs, {:?}, not {}",
            names(),
            given.len()
        );
        for ((name, ty), array) in self.inputs.iter().zip(given) {
            ensure!(array.dtype() == ty.dtype, DTypeMismatch, "the input {name:?} must be {ty}, not {array:?}");
            ensure!(array.sizes().len() == ty.rank(), ShapeMismatch, "the input {name:?} must be {ty}, not {array:?}");
        }
        let bindings = self.values(given);
        for ((name, ty), array) in self.inputs.iter().zip(given) {
            for (extent, &size) in ty.shape.iter().zip(array.sizes()) {
                let wanted = extent.evaluate(&bindings)?;
                let because = || extent.as_i64().map_or(format!(", since {extent} is {wanted}"), |_| String::new());
                ensure!(
                    wanted == size as i64,
                    ShapeMismatch,
                    "the input {name:?} must be {ty}, not {array:?}{}",
                    because()
                );
            }
        }
        Ok(bindings)
    }
}
