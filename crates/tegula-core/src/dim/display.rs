//! Prints a symbolic size as an expression, such as `2*batch + 1`.

use std::fmt::{self, Display};

use super::polynomial::{Atom, Polynomial};
use super::{Dim, Repr};

impl Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Number(number) => number.fmt(f),
            Repr::Expression(polynomial) => polynomial.fmt(f),
            Repr::Undefined => f.write_str("undefined"),
        }
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl Display for Polynomial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The constant term sorts first and reads best last.
        let (constant, others): (Vec<_>, Vec<_>) = self.terms.iter().partition(|term| term.factors.is_empty());
        for (position, term) in others.into_iter().chain(constant).enumerate() {
            let signs = if position == 0 { ["", "-"] } else { [" + ", " - "] };
            let magnitude = term.coefficient.unsigned_abs();
            let number = (magnitude != 1 || term.factors.is_empty()).then(|| magnitude.to_string());
            let factors: Vec<String> = number.into_iter().chain(term.factors.iter().map(Atom::to_string)).collect();
            write!(f, "{}{}", signs[usize::from(term.coefficient < 0)], factors.join("*"))?;
        }
        Ok(())
    }
}

impl Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = match self {
            Atom::Symbol(symbol) => return symbol.fmt(f),
            Atom::Quotient(_) => "floordiv",
            Atom::Min(_) => "min",
            Atom::Max(_) => "max",
            Atom::Broadcast(_) => "broadcast",
            Atom::Group(_) => "",
        };
        let operands: Vec<String> = self.operands().iter().map(Dim::to_string).collect();
        write!(f, "{function}({})", operands.join(", "))
    }
}
