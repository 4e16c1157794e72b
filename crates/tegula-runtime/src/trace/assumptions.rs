//! Lets a trace assume that sizes are ordinary (not 0, say, or 2³¹), provided that its caller checks this before each
//! run.
//!
//! An expression that covers those sizes too is seldom provably equal to another, and fusions need such proofs.

use std::collections::BTreeMap;

use tegula_core::{Bindings, Dim, Symbol};

use super::Trace;

#[derive(Default)]
pub(super) struct Assumptions {
    /// The sizes that are known before a run, with their values in the run at hand, if there is one.
    watched: BTreeMap<Symbol, Option<usize>>,
    /// Expressions of those sizes, and whether each was taken to be 0.
    made: BTreeMap<Dim, bool>,
}

impl Assumptions {
    fn is_zero(&mut self, value: &Dim, usually: bool) -> Option<bool> {
        let mut is_watched = *value != Dim::UNDEFINED;
        value.visit_symbols(&mut |symbol| is_watched &= self.watched.contains_key(symbol));
        is_watched.then(|| {
            *self.made.entry(value.clone()).or_insert_with(|| {
                let sizes = self.watched.iter().filter_map(|(symbol, size)| Some((symbol.clone(), (*size)? as i64)));
                let sizes: Bindings = sizes.collect();
                if sizes.is_empty() { usually } else { value.evaluate(&sizes).is_ok_and(|value| value == 0) }
            })
        })
    }
}

fn in_current_trace<R>(f: impl FnOnce(&mut Assumptions) -> R) -> Option<R> {
    Trace::current()?.0.lock().as_mut().map(|recording| f(&mut recording.assumptions))
}

/// Lets the trace in progress make assumptions about an input's size, whose value in the run at hand is `size`.
pub fn watch_size(symbol: &Symbol, size: Option<usize>) {
    in_current_trace(|assumptions| assumptions.watched.insert(symbol.clone(), size));
}

/// Whether `value` is 0, or `None` if that depends on data. When compiling ahead of any run, the answer is `usually`.
pub fn is_zero(value: &Dim, usually: bool) -> Option<bool> {
    match value.as_i64() {
        Some(number) => Some(number == 0),
        None if !value.may_equal(&Dim::ZERO) => Some(false),
        None => in_current_trace(|assumptions| assumptions.is_zero(value, usually))?,
    }
}

/// What must hold before each run of the trace in progress: expressions of the watched sizes, and whether each is 0.
pub fn take_assumptions() -> Vec<(Dim, bool)> {
    in_current_trace(|assumptions| std::mem::take(&mut assumptions.made)).into_iter().flatten().collect()
}
