//! The canonical form: a sorted sum of sorted products of atoms.

use super::bounds::Bounds;
use super::{Bindings, Dim, Repr, Symbol, floor_divide};
use crate::Result;

/// A product of two sums is multiplied out only up to this weight, so that expressions cannot grow exponentially.
const MAX_EXPANDED_WEIGHT: usize = 128;

/// A factor that polynomial arithmetic treats as an opaque variable.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Atom {
    Symbol(Symbol),
    /// The first operand over the second, rounded down.
    Quotient([Dim; 2]),
    /// The operands of these three are sorted and distinct.
    Min(Vec<Dim>),
    Max(Vec<Dim>),
    /// The operand that is not 1, if any.
    Broadcast(Vec<Dim>),
    /// A sum that was too long to multiply out.
    Group(Dim),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term {
    /// Empty for the constant term.
    pub factors: Vec<Atom>,
    pub coefficient: i64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Polynomial {
    weight: u32,
    pub terms: Vec<Term>,
    pub bounds: Bounds,
}

impl Atom {
    pub fn operands(&self) -> &[Dim] {
        match self {
            Atom::Symbol(_) => &[],
            Atom::Quotient(operands) => operands,
            Atom::Min(operands) | Atom::Max(operands) | Atom::Broadcast(operands) => operands,
            Atom::Group(inner) => std::slice::from_ref(inner),
        }
    }

    /// `None` on division by zero.
    fn evaluate(&self, bindings: &Bindings) -> Result<Option<i64>> {
        let mut values = self.operands().iter().map(|operand| operand.evaluate(bindings));
        Ok(Some(match self {
            Atom::Symbol(symbol) => symbol.value(bindings)?,
            Atom::Quotient([a, b]) => return Ok(floor_divide(a.evaluate(bindings)?, b.evaluate(bindings)?)),
            Atom::Min(_) => values.try_fold(i64::MAX, |least, value| value.map(|value| least.min(value)))?,
            Atom::Max(_) => values.try_fold(i64::MIN, |most, value| value.map(|value| most.max(value)))?,
            Atom::Broadcast(_) => values.find(|value| !matches!(value, Ok(1))).unwrap_or(Ok(1))?,
            Atom::Group(inner) => inner.evaluate(bindings)?,
        }))
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Dim {
        from_terms(vec![Term { factors: vec![atom], coefficient: 1 }])
    }
}

impl Polynomial {
    pub fn weight(&self) -> u32 {
        self.weight
    }

    pub fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.terms.iter().flat_map(|term| &term.factors)
    }

    pub fn as_atom(&self) -> Option<&Atom> {
        match &self.terms[..] {
            [Term { factors, coefficient: 1 }] if factors.len() == 1 => factors.first(),
            _ => None,
        }
    }

    /// `None` on overflow or division by zero.
    pub fn evaluate(&self, bindings: &Bindings) -> Result<Option<i64>> {
        // Terms may pass 64 bits and cancel, as in `MAX - n + n*MAX`.
        let mut sum = Some(0_i128);
        for term in &self.terms {
            let mut product = Some(i128::from(term.coefficient));
            for factor in &term.factors {
                product = product.zip(factor.evaluate(bindings)?).and_then(|(a, b)| a.checked_mul(b.into()));
            }
            sum = sum.zip(product).and_then(|(a, b)| a.checked_add(b));
        }
        Ok(sum.and_then(|sum| sum.try_into().ok()))
    }
}

pub(super) fn terms_of(dim: &Dim) -> Vec<Term> {
    match &dim.0 {
        Repr::Number(0) | Repr::Undefined => vec![],
        Repr::Number(number) => vec![Term { factors: vec![], coefficient: *number }],
        Repr::Expression(polynomial) => polynomial.terms.clone(),
    }
}

/// Sorts and merges terms whose own factors are sorted already.
pub(super) fn from_terms(mut unsorted: Vec<Term>) -> Dim {
    unsorted.sort();
    let mut terms: Vec<Term> = Vec::with_capacity(unsorted.len());
    for term in unsorted {
        match terms.last_mut() {
            Some(last) if last.factors == term.factors => match last.coefficient.checked_add(term.coefficient) {
                Some(sum) => last.coefficient = sum,
                None => return Dim::UNDEFINED,
            },
            _ => terms.push(term),
        }
    }
    terms.retain(|term| term.coefficient != 0);
    if terms.iter().all(|term| term.factors.is_empty()) {
        return Dim::from(terms.first().map_or(0, |term| term.coefficient));
    }
    let bounds = Bounds::of_terms(&terms);
    if let Some(number) = bounds.only_value() {
        return number.into();
    }
    let atoms = terms.iter().flat_map(|term| &term.factors);
    let weights = atoms.flat_map(|atom| atom.operands().iter().map(Dim::weight).chain([1]));
    let weight = weights.fold(0, u32::saturating_add);
    Dim(Repr::Expression(Polynomial { weight, terms, bounds }.into()))
}

/// `a + scale * b`.
pub(super) fn add_scaled(a: &Dim, b: &Dim, scale: i64) -> Dim {
    let mut terms = terms_of(a);
    for term in terms_of(b) {
        let Some(coefficient) = term.coefficient.checked_mul(scale) else { return Dim::UNDEFINED };
        terms.push(Term { coefficient, ..term });
    }
    from_terms(terms)
}

pub(super) fn multiply(a: &Dim, b: &Dim) -> Dim {
    let (left, right) = (terms_of(a), terms_of(b));
    let expanded_weight = left.len() * b.weight() as usize + right.len() * a.weight() as usize;
    let copies_symbols = left.len().max(right.len()) > 1 && a.as_i64().is_none() && b.as_i64().is_none();
    if copies_symbols && expanded_weight > MAX_EXPANDED_WEIGHT {
        let factor = |dim: &Dim, terms: usize| if terms > 1 { Atom::Group(dim.clone()).into() } else { dim.clone() };
        return factor(a, left.len()) * factor(b, right.len());
    }
    let mut terms = vec![];
    for (x, y) in left.iter().flat_map(|x| right.iter().map(move |y| (x, y))) {
        let Some(coefficient) = x.coefficient.checked_mul(y.coefficient) else { return Dim::UNDEFINED };
        let mut factors = [&x.factors[..], &y.factors].concat();
        factors.sort();
        terms.push(Term { factors, coefficient });
    }
    from_terms(terms)
}
