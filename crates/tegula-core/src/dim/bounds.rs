//! Interval arithmetic: the least and greatest value that an expression can take.

use std::ops::RangeInclusive;

use super::polynomial::{Atom, Term};
use super::{Dim, Repr, floor_divide};

/// Every defined `Dim` fits in an `i64`, so bounds that saturate at its limits are still valid.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Bounds {
    low: i64,
    high: i64,
}

/// Bounds of a single term, which may exceed 64 bits. Saturating at 128 bits is safe: no other term could cancel so
/// much.
type Wide = (i128, i128);
const WIDE_LIMIT: i128 = 1 << 100;

impl Bounds {
    const ANY: Bounds = Bounds { low: i64::MIN, high: i64::MAX };

    pub fn only_value(self) -> Option<i64> {
        (self.low == self.high && self.low != i64::MIN && self.high != i64::MAX).then_some(self.low)
    }

    pub fn of_terms(terms: &[Term]) -> Bounds {
        let (mut low, mut high) = (0_i128, 0_i128);
        for term in terms {
            let start = (term.coefficient.into(), term.coefficient.into());
            let (term_low, term_high) = term.factors.iter().map(Bounds::of_atom).fold(start, multiply);
            (low, high) = (low + term_low, high + term_high);
        }
        let narrow = |value: i128| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        Bounds { low: narrow(low), high: narrow(high) }
    }

    fn of_atom(atom: &Atom) -> Bounds {
        let combine = |low: fn(i64, i64) -> i64, high: fn(i64, i64) -> i64| {
            let each = atom.operands().iter().map(Bounds::of);
            each.reduce(|a, b| Bounds { low: low(a.low, b.low), high: high(a.high, b.high) }).unwrap_or(Bounds::ANY)
        };
        match atom {
            Atom::Symbol(symbol) if symbol.may_be_negative() => Bounds::ANY,
            Atom::Symbol(_) => Bounds { low: 0, high: i64::MAX },
            Atom::Quotient([a, b]) => Bounds::of_quotient(Bounds::of(a), Bounds::of(b)),
            Atom::Min(_) => combine(i64::min, i64::min),
            Atom::Max(_) => combine(i64::max, i64::max),
            Atom::Broadcast(_) | Atom::Group(_) => combine(i64::min, i64::max),
        }
    }

    fn of_quotient(a: Bounds, b: Bounds) -> Bounds {
        if b.low < 0 || b.high == 0 {
            return Bounds::ANY;
        }
        let divisors = [b.low.max(1), b.high];
        let over = |value| divisors.map(|divisor| floor_divide(value, divisor).unwrap_or(value));
        let ([low_a, low_b], [high_a, high_b]) = (over(a.low), over(a.high));
        Bounds { low: low_a.min(low_b), high: high_a.max(high_b) }
    }

    #[inline]
    fn of(dim: &Dim) -> Bounds {
        match &dim.0 {
            Repr::Number(number) => Bounds { low: *number, high: *number },
            Repr::Expression(polynomial) => polynomial.bounds,
            Repr::Undefined => Bounds::ANY,
        }
    }
}

fn multiply((low, high): Wide, factor: Bounds) -> Wide {
    let times = |a: i128, b: i64| a.saturating_mul(b.into()).clamp(-WIDE_LIMIT, WIDE_LIMIT);
    let corners = [times(low, factor.low), times(low, factor.high), times(high, factor.low), times(high, factor.high)];
    corners.into_iter().fold((i128::MAX, i128::MIN), |(low, high), corner| (low.min(corner), high.max(corner)))
}

impl Dim {
    /// A range that holds the value at every size.
    #[inline]
    #[doc(hidden)]
    pub fn bounds(&self) -> RangeInclusive<i64> {
        let Bounds { low, high } = Bounds::of(self);
        low..=high
    }

    /// Whether `self <= other` is proved for every size.
    #[doc(hidden)]
    pub fn is_at_most(&self, other: &Dim) -> bool {
        self.bounds().end() <= other.bounds().start()
            || *(other - self).bounds().start() >= 0
            || matches!(self.as_atom(), Some(Atom::Min(operands)) if operands.iter().any(|x| x.is_at_most(other)))
            || matches!(other.as_atom(), Some(Atom::Max(operands)) if operands.contains(self))
    }
}
