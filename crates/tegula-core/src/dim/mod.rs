//! Symbolic sizes: 64-bit integer expressions in one canonical form.

mod bounds;
mod display;
mod polynomial;
mod simplify;
mod symbol;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use polynomial::{Atom, Polynomial};
pub use symbol::{Bindings, Deferred, Symbol};

use crate::{Result, error};

/// The size of one dimension: a number or, while tracing, an integer expression over named sizes, such as
/// `2*batch + 1`.
///
/// `+`, `-`, `*`, `/` (rounding down) and `%` (with the divisor's sign) build expressions. Two `Dim`s that compare
/// equal have the same value for all input sizes, but two that compare unequal may still have the same value. Overflow
/// and division by zero never panic: they give an undefined `Dim`, which is an error when it is used.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dim(Repr);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Repr {
    Number(i64),
    Expression(Arc<Polynomial>),
    Undefined,
}

impl Dim {
    /// The number 0.
    pub const ZERO: Dim = Dim(Repr::Number(0));
    /// The number 1.
    pub const ONE: Dim = Dim(Repr::Number(1));
    /// The result of overflow. A shape rule also returns it for a size that is known only once the op has run.
    #[doc(hidden)]
    pub const UNDEFINED: Dim = Dim(Repr::Undefined);

    /// The number, unless this is an expression.
    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        match self.0 {
            Repr::Number(number) => Some(number),
            _ => None,
        }
    }

    /// The symbol, if the expression is one and nothing more.
    #[doc(hidden)]
    pub fn as_symbol(&self) -> Option<&Symbol> {
        match self.as_atom()? {
            Atom::Symbol(symbol) => Some(symbol),
            _ => None,
        }
    }

    /// False only if the two are proved to differ at every size.
    #[inline]
    pub fn may_equal(&self, other: &Dim) -> bool {
        match (&self.0, &other.0) {
            (Repr::Number(a), Repr::Number(b)) => a == b,
            _ => (self - other).bounds().contains(&0),
        }
    }

    /// The length of the fully expanded expression, which bounds the cost of any operation on it.
    #[doc(hidden)]
    pub fn weight(&self) -> u32 {
        self.polynomial().map_or(1, Polynomial::weight)
    }

    /// Calls `visit` on each occurrence of a symbol.
    #[doc(hidden)]
    pub fn visit_symbols(&self, visit: &mut dyn FnMut(&Symbol)) {
        for atom in self.polynomial().into_iter().flat_map(Polynomial::atoms) {
            match atom {
                Atom::Symbol(symbol) => visit(symbol),
                _ => atom.operands().iter().for_each(|operand| operand.visit_symbols(visit)),
            }
        }
    }

    /// The value when symbols have the given values.
    #[doc(hidden)]
    #[inline]
    pub fn evaluate(&self, bindings: &Bindings) -> Result<i64> {
        let value = match &self.0 {
            Repr::Number(number) => return Ok(*number),
            Repr::Expression(polynomial) => polynomial.evaluate(bindings)?,
            Repr::Undefined => None,
        };
        value.ok_or_else(|| error!(SizeOverflow, "the size {self} overflows or divides by zero"))
    }

    fn polynomial(&self) -> Option<&Polynomial> {
        match &self.0 {
            Repr::Expression(polynomial) => Some(polynomial),
            _ => None,
        }
    }

    fn as_atom(&self) -> Option<&Atom> {
        self.polynomial()?.as_atom()
    }

    fn checked(value: Option<i64>) -> Dim {
        value.map_or(Dim::UNDEFINED, Dim::from)
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Dim {
            #[inline]
            fn from(number: $integer) -> Self {
                Dim(i64::try_from(number).map_or(Repr::Undefined, Repr::Number))
            }
        }
    )*};
}
from_integers!(i32, i64, u32, u64, usize);

/// The number 0.
impl Default for Dim {
    #[inline]
    fn default() -> Self {
        Dim::ZERO
    }
}

impl From<&Dim> for Dim {
    #[inline]
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

/// A named size. The name is opaque text: it is never parsed.
impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Symbol::named(name).into()
    }
}

#[doc(hidden)]
impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Atom::Symbol(symbol).into()
    }
}

impl PartialEq<i64> for Dim {
    #[inline]
    fn eq(&self, number: &i64) -> bool {
        self.as_i64() == Some(*number)
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident: $numbers:expr, $expressions:expr;)*) => {$(
        impl<D: Into<Dim>> std::ops::$Trait<D> for &Dim {
            type Output = Dim;

            #[inline]
            fn $method(self, other: D) -> Dim {
                let other = other.into();
                match (&self.0, &other.0) {
                    (Repr::Number(a), Repr::Number(b)) => Dim::checked($numbers(*a, *b)),
                    (Repr::Undefined, _) | (_, Repr::Undefined) => Dim::UNDEFINED,
                    _ => $expressions(self, &other),
                }
            }
        }

        impl<D: Into<Dim>> std::ops::$Trait<D> for Dim {
            type Output = Dim;

            #[inline]
            fn $method(self, other: D) -> Dim {
                std::ops::$Trait::$method(&self, other)
            }
        }
    )*};
}

operators! {
    Add add: i64::checked_add, |a, b| polynomial::add_scaled(a, b, 1);
    Sub sub: i64::checked_sub, |a, b| polynomial::add_scaled(a, b, -1);
    Mul mul: i64::checked_mul, polynomial::multiply;
    Div div: floor_divide, simplify::divide;
    Rem rem: |a: i64, b: i64| floor_divide(a, b).map(|q| a.wrapping_sub(q.wrapping_mul(b))), simplify::remainder;
}

fn floor_divide(a: i64, b: i64) -> Option<i64> {
    let quotient = a.checked_div(b)?;
    Some(quotient - i64::from(a % b != 0 && (a < 0) != (b < 0)))
}

impl std::ops::Neg for &Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        self * -1
    }
}

impl<D: Into<Dim>> std::iter::Product<D> for Dim {
    fn product<I: Iterator<Item = D>>(factors: I) -> Dim {
        factors.fold(Dim::ONE, |product, factor| product * factor)
    }
}

impl<D: Into<Dim>> std::iter::Sum<D> for Dim {
    fn sum<I: Iterator<Item = D>>(terms: I) -> Dim {
        terms.fold(Dim::ZERO, |sum, term| sum + term)
    }
}
