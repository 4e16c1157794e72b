//! The variables in symbolic sizes, and their values in a run.

use std::any::Any;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{Result, bail};

/// An integer that is not known until run time.
#[derive(Clone)]
pub struct Symbol(Kind);

#[derive(Clone)]
enum Kind {
    Named(Arc<str>),
    Fresh { id: u64, signed: bool, source: Option<Arc<dyn Deferred>> },
}

/// An integer that queued work has yet to produce.
pub trait Deferred: Any + Send + Sync {
    /// Blocks until the work is done.
    fn wait(&self) -> Result<i64>;
}

/// The values of symbols in one run.
pub type Bindings = BTreeMap<Symbol, i64>;

impl Symbol {
    /// A size that the user has named. It is never negative.
    pub fn named(name: &str) -> Self {
        Self(Kind::Named(name.into()))
    }

    /// A new anonymous size, such as a count of non-zeros. It is never negative.
    pub fn fresh_size() -> Self {
        Self::fresh(false, None)
    }

    /// A new anonymous value of either sign, such as one read from a tensor.
    pub fn fresh_value() -> Self {
        Self::fresh(true, None)
    }

    /// A value that needs no binding: evaluating it waits for `source`.
    pub fn deferred(source: impl Deferred, signed: bool) -> Self {
        Self::fresh(signed, Some(Arc::new(source)))
    }

    fn fresh(signed: bool, source: Option<Arc<dyn Deferred>>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(Kind::Fresh { id: NEXT.fetch_add(1, Relaxed), signed, source })
    }

    /// What a [deferred](Symbol::deferred) symbol waits for.
    pub fn source(&self) -> Option<&dyn Deferred> {
        match &self.0 {
            Kind::Fresh { source, .. } => source.as_deref(),
            Kind::Named(_) => None,
        }
    }

    pub(super) fn value(&self, bindings: &Bindings) -> Result<i64> {
        match (bindings.get(self), self.source()) {
            (Some(&value), _) => Ok(value),
            (None, Some(source)) => source.wait(),
            (None, None) => bail!(UnboundSymbol, "the size \"{self}\" is not an extent of any input"),
        }
    }

    pub(super) fn may_be_negative(&self) -> bool {
        matches!(self.0, Kind::Fresh { signed: true, .. })
    }

    fn identity(&self) -> (Option<u64>, &str) {
        match &self.0 {
            Kind::Named(name) => (None, name),
            Kind::Fresh { id, .. } => (Some(*id), ""),
        }
    }
}

impl PartialEq for Symbol {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Symbol {}

impl PartialOrd for Symbol {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Symbol {
    fn cmp(&self, other: &Self) -> Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl Hash for Symbol {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Named(name) => f.write_str(name),
            Kind::Fresh { id, .. } => write!(f, "?{id}"),
        }
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
