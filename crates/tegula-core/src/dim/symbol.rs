use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// An integer that is not known until run time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(Kind);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Kind {
    Named(Arc<str>),
    Fresh { id: u64, signed: bool },
}

impl Symbol {
    /// A size that the user has named. It is never negative.
    pub fn named(name: &str) -> Self {
        Self(Kind::Named(name.into()))
    }

    /// A size unlike any other, such as a count of non-zeros. It is never negative.
    pub fn fresh_size() -> Self {
        Self::fresh(false)
    }

    /// A value unlike any other, of either sign, such as one read from a tensor.
    pub fn fresh_value() -> Self {
        Self::fresh(true)
    }

    fn fresh(signed: bool) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(Kind::Fresh { id: NEXT.fetch_add(1, Ordering::Relaxed), signed })
    }

    pub(super) fn may_be_negative(&self) -> bool {
        matches!(self.0, Kind::Fresh { signed: true, .. })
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

/// The values of symbols in one run.
pub type Bindings = BTreeMap<Symbol, i64>;
