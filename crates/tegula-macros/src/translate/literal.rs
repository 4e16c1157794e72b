//! Numbers without a suffix. They take the type of the other operand or of their place, or else `f32` or `i32`.

use proc_macro2::TokenStream;
use quote::quote_spanned;
use syn::spanned::Spanned;
use syn::{BinOp, Block, Expr, ExprIf, ExprLit, ExprUnary, Lit, Result, Stmt, UnOp};

use super::control::{diverges, never_ends};
use super::{Translator, ungrouped};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Number {
    Integer,
    Float,
}

/// The kind of an expression made of untyped numbers and arithmetic alone. Rust evaluates it, at full width.
pub(super) fn number(expr: &Expr) -> Option<Number> {
    use BinOp::{Add, BitAnd, BitOr, BitXor, Div, Mul, Rem, Shl, Shr, Sub};
    match ungrouped(expr) {
        Expr::Lit(ExprLit { lit: Lit::Int(lit), .. }) if lit.suffix().is_empty() => Some(Number::Integer),
        Expr::Lit(ExprLit { lit: Lit::Float(lit), .. }) if lit.suffix().is_empty() => Some(Number::Float),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => number(&unary.expr),
        Expr::Binary(binary) => match binary.op {
            Add(_) | Sub(_) | Mul(_) | Div(_) | Rem(_) | Shl(_) | Shr(_) | BitAnd(_) | BitOr(_) | BitXor(_) => {
                number(&binary.left).filter(|&kind| number(&binary.right) == Some(kind))
            }
            _ => None,
        },
        _ => None,
    }
}

/// Whether this is `!` before such an integer, whose value then depends on its type.
pub(super) fn is_complement(expr: &Expr) -> bool {
    matches!(ungrouped(expr), Expr::Unary(ExprUnary { op: UnOp::Not(_), expr, .. }) if number(expr).is_some())
}

fn needs_u64(expr: &Expr) -> bool {
    matches!(ungrouped(expr), Expr::Lit(ExprLit { lit: Lit::Int(lit), .. }) if lit.base10_parse::<i64>().is_err())
}

/// As [`number`], and also for a complement, and a choice between such numbers.
pub(super) fn untyped_number(expr: &Expr) -> Option<Number> {
    let tail = |block: &Block| match block.stmts.last() {
        Some(Stmt::Expr(tail, None)) => untyped_number(tail),
        _ => None,
    };
    match ungrouped(expr) {
        Expr::Block(block) => tail(&block.block),
        Expr::If(ExprIf { then_branch, else_branch: Some((_, otherwise)), .. }) => {
            match (tail(then_branch), untyped_number(otherwise)) {
                (kind, _) if never_ends(otherwise) => kind,
                (_, kind) if then_branch.stmts.iter().any(diverges) => kind,
                (then, otherwise) => then.filter(|_| then == otherwise),
            }
        }
        Expr::Match(whole) => {
            let kinds = whole.arms.iter().filter(|arm| !never_ends(&arm.body)).map(|arm| untyped_number(&arm.body));
            kinds.reduce(|a, b| a.filter(|_| a == b))?
        }
        _ if is_complement(expr) => Some(Number::Integer),
        _ => number(expr),
    }
}

impl Translator {
    /// A number whose type rustc infers. The second argument is how it falls back: see `FloatLiteral`.
    pub(super) fn number(&self, expr: &Expr, kind: Number) -> TokenStream {
        let (span, operators) = (expr.span(), self.operators(expr.span()));
        match kind {
            Number::Integer => quote_spanned!(span=> #operators::integer(#expr, 0)),
            Number::Float => quote_spanned!(span=> #operators::float(#expr, 0)),
        }
    }

    /// An expression in a place that gives it no type. Settling on one now lets methods be called on the result.
    pub(super) fn untyped(&mut self, expr: &Expr) -> Result<TokenStream> {
        let (span, support) = (expr.span(), self.support(expr.span()));
        let tokens = self.translate(expr, false)?;
        Ok(match untyped_number(expr) {
            Some(Number::Integer) => quote_spanned!(span=> #support::typed::<i32>(#tokens)),
            Some(Number::Float) => quote_spanned!(span=> #support::typed::<f32>(#tokens)),
            None => tokens,
        })
    }

    /// The source of a conversion, where a number loses nothing on the way.
    pub(super) fn exact(&mut self, expr: &Expr) -> Result<TokenStream> {
        let (span, support) = (expr.span(), self.support(expr.span()));
        Ok(match number(expr) {
            Some(Number::Integer) if needs_u64(expr) => quote_spanned!(span=> #support::constant::<u64>(#expr)),
            Some(Number::Integer) => quote_spanned!(span=> #support::wide_integer(#expr)),
            Some(Number::Float) => quote_spanned!(span=> #support::constant::<f64>(#expr)),
            None => self.untyped(expr)?,
        })
    }

    /// Hands `apply` references to two operands, of which a number has taken its type from the other.
    pub(super) fn with_operands(
        &mut self,
        left: &Expr,
        right: &Expr,
        apply: impl FnOnce(TokenStream, TokenStream) -> TokenStream,
    ) -> Result<TokenStream> {
        let (typed, literal) = match (untyped_number(left), untyped_number(right)) {
            (Some(_), None) | (Some(Number::Integer), Some(Number::Float)) => (right, left),
            (_, Some(_)) => (left, right),
            (None, None) => return Ok(apply(self.operand(left)?, self.operand(right)?)),
        };
        let (span, support, name) = (literal.span(), self.support(literal.span()), self.temporary(typed.span()));
        let (operand, number) = (self.operand(typed)?, self.expression(literal)?);
        let (other, number) = (quote_spanned!(span=> #name), quote_spanned!(span=> &#support::like(#name, #number)));
        let applied = if std::ptr::eq(typed, left) { apply(other, number) } else { apply(number, other) };
        Ok(quote_spanned!(span=> (match #operand { #name => #applied })))
    }
}
