//! `match`. The CPU copy keeps it, so rustc checks that its arms cover every value. The IR copy tests each arm in turn.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Arm, Expr, ExprMatch, Ident, Index, Lit, Pat, PatIdent, RangeLimits, Result, parse_quote_spanned};

use super::{Holds, Local, Translator, refuse};

/// The names that a pattern binds, each with the part of the value that it stands for.
type Names = Vec<(PatIdent, TokenStream)>;

impl Translator {
    pub(super) fn matching(&mut self, whole: &ExprMatch) -> Result<TokenStream> {
        let span = whole.match_token.span;
        if let Some(cfg) = whole.arms.iter().flat_map(|arm| &arm.attrs).find(|own| own.path().is_ident("cfg")) {
            return refuse(cfg, "an arm in a kernel has no `#[cfg]`: use the guard `if const { cfg!(..) }`");
        }
        if self.on_cpu() {
            let value = self.untyped(&whole.expr)?;
            let arms = whole.arms.iter().map(|arm| self.scoped(|this| this.arm(arm))).collect::<Result<Vec<_>>>()?;
            return Ok(quote_spanned!(span=> (match (#value) { #(#arms)* })));
        }
        let (value, name) = (&whole.expr, self.temporary(whole.expr.span()));
        let Some(chain) = whole.arms.iter().try_rfold(None, |later, arm| branch(arm, &name, later).map(Some))? else {
            return refuse(whole, "a `match` in a kernel needs an arm");
        };
        let block = self.block(&parse_quote_spanned!(span=> { let #name = #value; #chain }))?;
        Ok(quote_spanned!(span=> (#block)))
    }

    fn arm(&mut self, Arm { pat, guard, body, .. }: &Arm) -> Result<TokenStream> {
        let mut names = vec![];
        test(pat, &quote!(value), &mut names)?;
        self.locals.extend(names.into_iter().map(|(name, _)| Local { name: name.ident, holds: Holds::Value }));
        let guard = guard.as_ref().map(|(_, guard)| self.expression(guard)).transpose()?.into_iter();
        let body = self.expression(body)?;
        Ok(quote_spanned!(pat.span()=> #pat #(if (#guard))* => { #body }))
    }
}

/// An arm as an `if`. The last needs no test, since rustc has shown that nothing gets past it.
fn branch(Arm { pat, guard, body, .. }: &Arm, value: &Ident, later: Option<TokenStream>) -> Result<TokenStream> {
    let (span, mut names) = (pat.span(), vec![]);
    let fits = test(pat, &quote!(#value), &mut names)?;
    let bind: TokenStream = names.iter().map(|(name, part)| quote_spanned!(span=> let #name = #part;)).collect();
    let guard = guard.iter().map(|(_, guard)| quote_spanned!(span=> && { #bind (#guard) }));
    let body = quote_spanned!(body.span()=> { #bind (#body) });
    Ok(later.map_or(body.clone(), |later| quote_spanned!(span=> if #fits #(#guard)* #body else #later)))
}

/// The condition that `value` fits `pattern`.
fn test(pattern: &Pat, value: &TokenStream, names: &mut Names) -> Result<TokenStream> {
    let span = pattern.span();
    let all = |tests: Vec<TokenStream>| quote_spanned!(span=> (true #(& #tests)*));
    Ok(match pattern {
        Pat::Wild(_) => all(vec![]),
        Pat::Paren(inner) => test(&inner.pat, value, names)?,
        Pat::Lit(literal) if matches!(literal.lit, Lit::Int(_) | Lit::Float(_) | Lit::Bool(_) | Lit::Byte(_)) => {
            quote_spanned!(span=> (#value == #literal))
        }
        Pat::Path(constant) => quote_spanned!(span=> (#value == #constant)),
        // Rust's naming convention tells a constant from a new name.
        Pat::Ident(PatIdent { ident, subpat: None, mutability: None, by_ref: None, .. })
            if ident.to_string().starts_with(char::is_uppercase) =>
        {
            quote_spanned!(span=> (#value == #ident))
        }
        Pat::Ident(name) if name.by_ref.is_none() => {
            names.push((PatIdent { subpat: None, ..name.clone() }, value.clone()));
            name.subpat.as_ref().map_or(Ok(all(vec![])), |(_, inner)| test(inner, value, names))?
        }
        Pat::Range(range) => {
            let from = |start: &Expr| quote_spanned!(span=> (#value >= #start));
            let to = |end: &Expr| match range.limits {
                RangeLimits::Closed(_) => quote_spanned!(span=> (#value <= #end)),
                RangeLimits::HalfOpen(_) => quote_spanned!(span=> (#value < #end)),
            };
            all(range.start.as_deref().map(from).into_iter().chain(range.end.as_deref().map(to)).collect())
        }
        Pat::Or(any) => {
            let mut inside = vec![];
            let cases = any.cases.iter().map(|case| test(case, value, &mut inside)).collect::<Result<Vec<_>>>()?;
            if let Some((name, _)) = inside.first() {
                return refuse(name, "in a kernel, the sides of `|` bind no names: write an arm for each");
            }
            quote_spanned!(span=> (#(#cases)|*))
        }
        Pat::Tuple(syn::PatTuple { elems, .. }) | Pat::Slice(syn::PatSlice { elems, .. }) => {
            let part = |position: usize| match (pattern, Index { index: position as u32, span }) {
                (Pat::Tuple(_), index) => quote_spanned!(span=> #value.#index),
                (_, index) => quote_spanned!(span=> #value[#index]),
            };
            let tests = elems.iter().enumerate().map(|(position, inner)| test(inner, &part(position), names));
            all(tests.collect::<Result<_>>()?)
        }
        _ => {
            let known = "a number, a `bool`, a constant, a range, a name, `_`, or a tuple or an array of those";
            return refuse(pattern, format!("a kernel cannot match this pattern, only {known}"));
        }
    })
}
