//! Branches, loops and the ways out of them.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{
    Block, Expr, ExprForLoop, ExprIf, ExprRange, ExprReturn, Label, Lifetime, RangeLimits, Result, Stmt,
    parse_quote_spanned,
};

use super::statement::Binding;
use super::{Holds, Translator, hidden, refuse, ungrouped};

/// Whether control never passes this statement. Rust gives such code any type, and so must the IR copy.
pub(super) fn diverges(statement: &Stmt) -> bool {
    match statement {
        Stmt::Expr(expr, _) => never_ends(expr),
        Stmt::Macro(call) => call.mac.path.is_ident("panic"),
        Stmt::Local(_) | Stmt::Item(_) => false,
    }
}

pub(super) fn never_ends(expr: &Expr) -> bool {
    match ungrouped(expr) {
        Expr::Return(_) | Expr::Break(_) | Expr::Continue(_) => true,
        Expr::Macro(call) => call.mac.path.is_ident("panic"),
        Expr::Block(block) => block.block.stmts.iter().any(diverges),
        Expr::If(ExprIf { then_branch, else_branch: Some((_, otherwise)), .. }) => {
            then_branch.stmts.iter().any(diverges) && never_ends(otherwise)
        }
        Expr::Match(whole) => whole.arms.iter().all(|arm| never_ends(&arm.body)),
        _ => false,
    }
}

impl Translator {
    pub(super) fn branch(&mut self, branch: &ExprIf) -> Result<TokenStream> {
        let (span, support) = (branch.span(), self.support(branch.span()));
        let (condition, then) = (self.expression(&branch.cond)?, self.block(&branch.then_branch)?);
        let otherwise = branch.else_branch.as_ref().map(|(_, expr)| self.expression(expr)).transpose()?;
        Ok(match (self.on_cpu(), otherwise) {
            (true, None) => quote_spanned!(span=> if (#condition) #then),
            (true, Some(otherwise)) => quote_spanned!(span=> if (#condition) #then else { #otherwise }),
            (false, None) => quote_spanned!(span=> #support::branch(#condition, || #then, #support::unit)),
            (false, Some(otherwise)) => quote_spanned!(span=> #support::branch(#condition, || #then, || #otherwise)),
        })
    }

    /// `loop`, or `while` if there is a condition.
    pub(super) fn repeat(
        &mut self,
        label: Option<&Label>,
        condition: Option<&Expr>,
        body: &Block,
    ) -> Result<TokenStream> {
        let (span, support) = (body.span(), self.support(body.span()));
        let condition = condition.map(|condition| self.expression(condition)).transpose()?;
        let (exits, body) = self.loop_body(label, body)?;
        Ok(match (self.on_cpu(), condition) {
            (true, None) => quote_spanned!(span=> #label loop #body),
            (true, Some(condition)) => quote_spanned!(span=> #label while (#condition) #body),
            (false, None) => quote_spanned!(span=> { #support::repeat(|#exits| #body); #support::never() }),
            (false, Some(condition)) => quote_spanned!(span=> #support::repeat_while(|| #condition, |#exits| #body)),
        })
    }

    pub(super) fn count(&mut self, each: &ExprForLoop) -> Result<TokenStream> {
        let ExprForLoop { label, pat, expr, body, .. } = each;
        let (span, support) = (expr.span(), self.support(expr.span()));
        let Expr::Range(ExprRange { start: Some(start), limits: RangeLimits::HalfOpen(_), end: Some(end), .. }) =
            ungrouped(expr)
        else {
            let (steps, range, trip) = (steps(expr)?, self.temporary(span), self.temporary(span));
            return self.block(&parse_quote_spanned!(span=> {
                let #range = #steps;
                #label for #trip in 0..#range.count {
                    let #pat = #range.first + #trip * #range.step;
                    #body
                }
            }));
        };
        let (start, end) = (self.expression(start)?, self.expression(end)?);
        self.scoped(|this| {
            let Binding { pattern, unpack } = this.bind(pat, Holds::Value)?;
            let (exits, body) = this.loop_body(label.as_ref(), body)?;
            Ok(match this.on_cpu() {
                true => quote_spanned!(span=> #label for #pattern in #support::count(#start, #end) #body),
                false => quote_spanned!(span=> #support::count(#start, #end, |#pattern, #exits| { #unpack #body })),
            })
        })
    }

    /// The names of the loop's two exits in the IR copy, and its body.
    fn loop_body(&mut self, label: Option<&Label>, body: &Block) -> Result<(TokenStream, TokenStream)> {
        let exits = ["break", "continue"].map(|keyword| hidden(&format!("{keyword}{}", self.loops.len())));
        self.loops.push(label.map(|label| label.name.clone()));
        let body = self.block(body);
        self.loops.pop();
        Ok((quote!(#(#exits),*), body?))
    }

    /// `break` or `continue`.
    pub(super) fn leave(&mut self, expr: &Expr, keyword: &str, label: Option<&Lifetime>) -> Result<TokenStream> {
        let Some(depth) = self.loops.iter().rposition(|own| label.is_none() || own.as_ref() == label) else {
            return refuse(expr, format!("this `{keyword}` has no loop to act on"));
        };
        let (support, exit) = (self.support(expr.span()), hidden(&format!("{keyword}{depth}")));
        Ok(if self.on_cpu() { quote!(#expr) } else { quote!(#support::exit(#exit, #support::unit())) })
    }

    pub(super) fn give_back(&mut self, expr: &ExprReturn) -> Result<TokenStream> {
        let (span, support, exit) = (expr.span(), self.support(expr.span()), hidden("return"));
        let value = expr.expr.as_ref().map(|value| self.expression(value)).transpose()?;
        Ok(match (self.on_cpu(), value) {
            (true, value) => quote_spanned!(span=> return #value),
            (false, None) => quote_spanned!(span=> #support::exit(#exit, #support::unit())),
            (false, Some(value)) => quote_spanned!(span=> #support::exit(#exit, #value)),
        })
    }
}

/// A range with adapters, as an expression of the library's type `Steps`.
fn steps(range: &Expr) -> Result<Expr> {
    let span: Span = range.span();
    match ungrouped(range) {
        Expr::Range(ExprRange { start: Some(start), limits, end: Some(end), .. }) => {
            let inclusive = matches!(limits, RangeLimits::Closed(_));
            Ok(parse_quote_spanned!(span=> ::tegula::tile::__private::steps(#start, #end, #inclusive)))
        }
        Expr::MethodCall(call) if call.method == "rev" || call.method == "step_by" => {
            Ok(syn::ExprMethodCall { receiver: Box::new(steps(&call.receiver)?), ..call.clone() }.into())
        }
        _ => refuse(range, "a `for` loop in a kernel runs over `a..b` or `a..=b`, with `rev` or `step_by` if you like"),
    }
}
