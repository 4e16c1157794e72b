//! Operations whose result is not a polynomial, such as division and minimum. Each simplifies what it can, and wraps
//! the rest in an atom.

use super::polynomial::{Atom, Term, from_terms, terms_of};
use super::{Dim, Repr};

pub(super) fn divide(a: &Dim, b: &Dim) -> Dim {
    let divisor = terms_of(b);
    match (&divisor[..], b.as_i64()) {
        ([], _) => Dim::UNDEFINED,
        (_, Some(number)) if number > 0 => divide_by_number(a, number),
        _ => exact_quotient(a, b, &divisor).unwrap_or_else(|| Atom::Quotient([a.clone(), b.clone()]).into()),
    }
}

/// Pulls whole multiples of the divisor out of the quotient: `(4n + m + 5) / 2` is `2n + 2 + (m + 1) / 2`.
fn divide_by_number(a: &Dim, divisor: i64) -> Dim {
    let (mut whole, mut rest) = (vec![], vec![]);
    for term in terms_of(a) {
        let exact = term.factors.is_empty() || term.coefficient % divisor == 0;
        let leaves = if exact { term.coefficient.div_euclid(divisor) } else { 0 };
        let stays = if exact { term.coefficient.rem_euclid(divisor) } else { term.coefficient };
        whole.push(Term { coefficient: leaves, factors: term.factors.clone() });
        rest.push(Term { coefficient: stays, ..term });
    }
    let common = rest.iter().fold(divisor, |common, term| gcd(common, term.coefficient));
    rest.iter_mut().for_each(|term| term.coefficient /= common);
    let (rest, divisor) = (from_terms(rest), Dim::from(divisor / common));
    let fraction = match rest.as_atom() {
        _ if rest.as_i64().is_some() => rest / divisor,
        Some(Atom::Quotient([inner, first])) if first.as_i64().is_some_and(|first| first > 0) => {
            inner / (first * divisor)
        }
        _ => Atom::Quotient([rest, divisor]).into(),
    };
    from_terms(whole) + fraction
}

fn gcd(positive: i64, other: i64) -> i64 {
    match other.rem_euclid(positive) {
        0 => positive,
        remainder => gcd(remainder, positive),
    }
}

fn divide_term(term: &Term, divisor: &Term) -> Option<Term> {
    let mut factors = term.factors.clone();
    for factor in &divisor.factors {
        factors.remove(factors.iter().position(|own| own == factor)?);
    }
    (term.coefficient.checked_rem(divisor.coefficient)? == 0)
        .then(|| Term { factors, coefficient: term.coefficient / divisor.coefficient })
}

/// Polynomial long division. It resolves the `-1` of a reshape whose other dimensions are sums.
fn exact_quotient(a: &Dim, b: &Dim, divisor: &[Term]) -> Option<Dim> {
    let leading = |terms: &[Term]| terms.iter().max_by_key(|term| (term.factors.len(), &term.factors)).cloned();
    let (mut rest, mut quotient) = (a.clone(), Dim::ZERO);
    for _ in 0..a.weight() {
        let step = from_terms(vec![divide_term(&leading(&terms_of(&rest))?, &leading(divisor)?)?]);
        (rest, quotient) = (rest - &step * b, quotient + step);
        if rest == 0 {
            return Some(quotient);
        }
    }
    None
}

pub(super) fn remainder(a: &Dim, b: &Dim) -> Dim {
    a - a / b * b
}

impl Dim {
    /// The smaller of the two.
    #[must_use]
    pub fn minimum(&self, other: impl Into<Dim>) -> Dim {
        let nested = |atom: &Atom| matches!(atom, Atom::Min(_));
        extreme([self, &other.into()], nested, Dim::is_at_most, Atom::Min)
    }

    /// The larger of the two.
    #[must_use]
    pub fn maximum(&self, other: impl Into<Dim>) -> Dim {
        let nested = |atom: &Atom| matches!(atom, Atom::Max(_));
        extreme([self, &other.into()], nested, |a, b| b.is_at_most(a), Atom::Max)
    }

    /// The quotient rounded up, for a positive divisor.
    #[must_use]
    pub fn div_ceil(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        // In this order nothing overflows when the divisor is huge, as a slice's step can be.
        (self - 1) / divisor + 1
    }

    /// 1 where `self < other`, otherwise 0.
    #[doc(hidden)]
    #[must_use]
    pub fn less_than(&self, other: &Dim) -> Dim {
        if other.is_at_most(self) {
            Dim::ZERO
        } else if self.bounds().end() < other.bounds().start() {
            Dim::ONE
        } else {
            (other - self).maximum(0).minimum(1)
        }
    }

    /// 1 where `self == other`, otherwise 0.
    #[doc(hidden)]
    #[must_use]
    pub fn equals(&self, other: &Dim) -> Dim {
        Dim::ONE - self.less_than(other) - other.less_than(self)
    }

    /// `then` where `self` is 1, and `otherwise` where it is 0.
    #[doc(hidden)]
    #[must_use]
    pub fn choose(&self, then: &Dim, otherwise: &Dim) -> Dim {
        match self.as_i64() {
            Some(0) => otherwise.clone(),
            Some(_) => then.clone(),
            None => otherwise + self * (then - otherwise),
        }
    }

    /// The size that the two broadcast to, if they can. Either of two different symbols may turn out to be 1.
    #[doc(hidden)]
    #[inline]
    pub fn broadcast(&self, other: &Dim) -> Option<Dim> {
        match (self.as_i64(), other.as_i64()) {
            (Some(1), _) => Some(other.clone()),
            (_, Some(1)) => Some(self.clone()),
            (Some(a), Some(b)) => (a == b).then(|| self.clone()),
            (Some(_), None) => Some(self.clone()),
            (None, Some(_)) => Some(other.clone()),
            (None, None) => {
                Some(gather(flatten([self, other], |atom| matches!(atom, Atom::Broadcast(_))), Atom::Broadcast))
            }
        }
    }
}

fn extreme(
    pair: [&Dim; 2],
    nested: fn(&Atom) -> bool,
    wins: fn(&Dim, &Dim) -> bool,
    make: fn(Vec<Dim>) -> Atom,
) -> Dim {
    match pair {
        [a, b] if a.0 == Repr::Undefined || b.0 == Repr::Undefined => return Dim::UNDEFINED,
        [a, b] if wins(a, b) => return a.clone(),
        [a, b] if wins(b, a) => return b.clone(),
        _ => {}
    }
    let mut kept: Vec<Dim> = vec![];
    for operand in flatten(pair, nested) {
        if !kept.iter().any(|other| wins(other, &operand)) {
            kept.retain(|other| !wins(&operand, other));
            kept.push(operand);
        }
    }
    gather(kept, make)
}

fn flatten(pair: [&Dim; 2], nested: fn(&Atom) -> bool) -> Vec<Dim> {
    let operands = |dim| match Dim::as_atom(dim) {
        Some(atom) if nested(atom) => atom.operands(),
        _ => std::slice::from_ref(dim),
    };
    pair.map(operands).concat()
}

fn gather(mut operands: Vec<Dim>, make: fn(Vec<Dim>) -> Atom) -> Dim {
    operands.sort();
    operands.dedup();
    if operands.len() == 1 { operands.remove(0) } else { make(operands).into() }
}
