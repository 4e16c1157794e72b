//! Variables, fields and subscripts: reading, borrowing and assigning them.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{
    Expr, ExprArray, ExprIndex, ExprReference, ExprTuple, Member, Result, UnOp, parse_quote, parse_quote_spanned,
};

use super::literal::{number, untyped_number};
use super::{Holds, Translator, refuse, ungrouped};

/// What `place` is a part of.
fn base(place: &Expr) -> Option<&Expr> {
    match ungrouped(place) {
        Expr::Field(field) => Some(&field.base),
        Expr::Index(subscript) => Some(&subscript.expr),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => Some(&unary.expr),
        _ => None,
    }
}

/// The same part of another base.
fn rebased(place: &Expr, base: Expr) -> Expr {
    let mut place = ungrouped(place).clone();
    match &mut place {
        Expr::Field(field) => *field.base = base,
        Expr::Index(subscript) => *subscript.expr = base,
        Expr::Unary(unary) => *unary.expr = base,
        _ => {}
    }
    place
}

/// An element has no address: it is read and written whole, by value.
fn is_in_element(place: &Expr) -> bool {
    matches!(ungrouped(place), Expr::Index(_)) || base(place).is_some_and(is_in_element)
}

/// The first element on the way to `place`, and `place` as a part of `copy`, which stands for that element.
fn split_at_element(place: &Expr, copy: &Expr) -> Option<(ExprIndex, Expr)> {
    match (split_at_element(base(place)?, copy), ungrouped(place)) {
        (Some((element, part)), _) => Some((element, rebased(place, part))),
        (None, Expr::Index(element)) => Some((element.clone(), copy.clone())),
        (None, _) => None,
    }
}

impl Translator {
    /// An expression that is not copied, if it names a variable or a part of one.
    pub(super) fn place(&mut self, expr: &Expr) -> Result<TokenStream> {
        let expr = ungrouped(expr);
        let (span, support) = (expr.span(), self.support(expr.span()));
        match expr {
            Expr::Path(_) if self.local(expr).is_some() => Ok(quote!(#expr)),
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => {
                let reference = self.place(&unary.expr)?;
                Ok(match self.on_cpu() {
                    true => quote_spanned!(span=> (*#reference)),
                    false => quote_spanned!(span=> #support::dereference(#reference)),
                })
            }
            Expr::Field(field) => {
                let (base, member, whole) = (self.place(&field.base)?, &field.member, self.temporary(span));
                Ok(match member {
                    _ if self.on_cpu() => quote_spanned!(span=> #base.#member),
                    Member::Named(_) => quote_spanned!(span=> #base.field(|#whole| &#whole.#member)),
                    Member::Unnamed(_) => quote_spanned!(span=> #support::items(#base).#member),
                })
            }
            _ => {
                let value = self.untyped(expr)?;
                Ok(quote_spanned!(span=> (#value)))
            }
        }
    }

    pub(super) fn operand(&mut self, expr: &Expr) -> Result<TokenStream> {
        let place = self.place(expr)?;
        let is_reference = self.on_cpu() && self.local(expr).is_some_and(|local| local.holds == Holds::Reference);
        Ok(if is_reference { quote_spanned!(expr.span()=> &*#place) } else { quote_spanned!(expr.span()=> &#place) })
    }

    /// The value that a place holds now, whatever is assigned to it later.
    pub(super) fn read(&mut self, expr: &Expr) -> Result<TokenStream> {
        let (place, support) = (self.place(expr)?, self.support(expr.span()));
        Ok(if self.on_cpu() { place } else { quote_spanned!(expr.span()=> #support::read(#place)) })
    }

    pub(super) fn subscript(&mut self, subscript: &ExprIndex) -> Result<TokenStream> {
        let (base, index) = (self.place(&subscript.expr)?, self.untyped(&subscript.index)?);
        Ok(quote_spanned!(subscript.bracket_token.span.join()=> #base.subscript(#index)))
    }

    pub(super) fn reference(&mut self, reference: &ExprReference) -> Result<TokenStream> {
        let ExprReference { mutability, expr, .. } = reference;
        if mutability.is_some() && is_in_element(expr) {
            return refuse(reference, "an element cannot be borrowed mutably: copy it, change it and assign it back");
        }
        let (span, support, place) = (reference.span(), self.support(reference.span()), self.place(expr)?);
        Ok(if self.on_cpu() { quote_spanned!(span=> &#mutability #place) } else { quote!(#support::borrow(#place)) })
    }

    pub(super) fn assign(&mut self, target: &Expr, value: &Expr) -> Result<TokenStream> {
        let (span, value) = (target.span(), self.expression(value)?);
        if !is_in_element(target) && !matches!(target, Expr::Tuple(_) | Expr::Array(_)) {
            return self.store(target, value);
        }
        let (name, mut indices) = (self.temporary(span), TokenStream::new());
        let target = self.fix_indices(target, &mut indices)?;
        let store = if base(&target).is_some_and(is_in_element) {
            let replace = quote_spanned!(span=> ::tegula::tile::__private::Replace);
            self.update_place(&target, replace, |_, _, _| Ok(name.to_token_stream()))?
        } else {
            self.store(&target, name.to_token_stream())?
        };
        Ok(quote_spanned!(span=> { let #name = #value; #indices #store }))
    }

    /// `target op= operand`, where `function` applies `operator`. As with Rust's own numbers, the operand is evaluated
    /// first.
    pub(super) fn update(
        &mut self,
        target: &Expr,
        operand: &Expr,
        (function, operator, span): (&str, TokenStream, Span),
    ) -> Result<TokenStream> {
        let (mut before, support) = (TokenStream::new(), self.support(span));
        let is_plain = number(operand).is_some() || self.local(operand).is_some();
        // Such as a choice between two numbers, which takes its type from the target only afterwards.
        let awaits_type = !is_plain && untyped_number(operand).is_some();
        let operand = if is_plain {
            operand.clone()
        } else if awaits_type {
            let (value, name) = (self.expression(operand)?, self.temporary(operand.span()));
            before.extend(quote!(let #name = #value;));
            parse_quote!(#name)
        } else {
            self.evaluate_once(operand, &mut before)?
        };
        let target = self.fix_indices(target, &mut before)?;
        let update = self.update_place(&target, operator, |this, old, operator| {
            let value = this.apply(function, operator, span, old, &operand)?;
            if !awaits_type {
                return Ok(value);
            }
            let old = this.operand(old)?;
            Ok(quote_spanned!(span=> { let #operand = #support::like(#old, #operand); #value }))
        })?;
        Ok(quote_spanned!(target.span()=> { #before #update }))
    }

    /// Stores what `change` makes of `target` and `operator`. If that is within an element, whose owner may be an
    /// array that other blocks write to, the owner is given the whole change as a closure.
    fn update_place(
        &mut self,
        target: &Expr,
        operator: TokenStream,
        change: impl FnOnce(&mut Self, &Expr, TokenStream) -> Result<TokenStream>,
    ) -> Result<TokenStream> {
        let (span, support) = (target.span(), self.support(target.span()));
        let [new, copy, chosen] = [(); 3].map(|()| self.temporary(span));
        let Some((element, part)) = split_at_element(target, &parse_quote!(#copy)) else {
            let (value, store) = (change(self, target, operator)?, self.store(target, new.to_token_stream())?);
            return Ok(quote_spanned!(span=> { let #new = #value; #store }));
        };
        let (mut body, is_part) = (change(self, &part, chosen.to_token_stream())?, base(&part).is_some());
        if is_part {
            let (store, whole) = (self.store(&part, new.to_token_stream())?, self.read(&parse_quote!(#copy))?);
            let own = if self.on_cpu() { quote!(#copy) } else { quote!(#support::variable(#copy)) };
            body = quote_spanned!(span=> { let mut #copy = #own; let #new = #body; #store; #whole });
        }
        let (owner, index) = (self.place(&element.expr)?, self.untyped(&element.index)?);
        let inline = self.on_cpu().then(|| quote!(#[inline(always)]));
        Ok(quote_spanned!(span=> #owner.update_subscript(#index, #operator, #is_part, #inline |#chosen, #copy| #body)))
    }

    /// Adds `let name = expr;` to `before`, and returns the name.
    pub(super) fn evaluate_once(&mut self, expr: &Expr, before: &mut TokenStream) -> Result<Expr> {
        let value = self.untyped(expr)?;
        let name = self.temporary(expr.span());
        before.extend(quote!(let #name = #value;));
        Ok(parse_quote!(#name))
    }

    /// The same place, safe to mention twice.
    fn fix_indices(&mut self, place: &Expr, before: &mut TokenStream) -> Result<Expr> {
        let Some(base) = base(place) else { return Ok(place.clone()) };
        let mut place = rebased(place, self.fix_indices(base, before)?);
        if let Expr::Index(subscript) = &mut place {
            *subscript.index = self.evaluate_once(&subscript.index, before)?;
        }
        Ok(place)
    }

    /// Binds `pattern` to a value that is translated already, and then runs `statements`.
    fn take_apart(&mut self, value: TokenStream, pattern: TokenStream, statements: TokenStream) -> Result<TokenStream> {
        let (span, whole) = (pattern.span(), self.temporary(pattern.span()));
        let rest = self.block(&parse_quote_spanned!(span=> { let #pattern = #whole; #statements }))?;
        Ok(quote_spanned!(span=> { let #whole = #value; #rest }))
    }

    fn store(&mut self, target: &Expr, value: TokenStream) -> Result<TokenStream> {
        let (span, support) = (target.span(), self.support(target.span()));
        match (ungrouped(target), base(target)) {
            (Expr::Infer(_), _) => self.take_apart(value, quote_spanned!(span=> _), quote!()),
            (whole @ (Expr::Tuple(ExprTuple { elems, .. }) | Expr::Array(ExprArray { elems, .. })), _) => {
                let (targets, parts) =
                    (elems.iter(), Vec::from_iter(elems.iter().map(|part| self.temporary(part.span()))));
                let pattern = match whole {
                    Expr::Tuple(_) => quote_spanned!(span=> (#(#parts,)*)),
                    _ => quote_spanned!(span=> [#(#parts),*]),
                };
                self.take_apart(value, pattern, quote_spanned!(span=> #(#targets = #parts;)*))
            }
            (_, Some(base)) if is_in_element(base) => {
                let (copy, old) = (self.temporary(span), self.expression(base)?);
                let old = if self.on_cpu() { old } else { quote!(#support::variable(#old)) };
                let change = self.store(&rebased(target, parse_quote!(#copy)), value)?;
                let put_back = self.store(base, copy.to_token_stream())?;
                Ok(quote_spanned!(span=> { let mut #copy = #old; #change; #put_back }))
            }
            (Expr::Index(subscript), _) => {
                let (base, index) = (self.place(&subscript.expr)?, self.untyped(&subscript.index)?);
                Ok(quote_spanned!(span=> #base.set_subscript(#index, #value)))
            }
            (Expr::Path(_), _) if self.local(target).is_none() => {
                refuse(target, "a kernel assigns only to its own variables")
            }
            _ => {
                let place = self.place(target)?;
                Ok(match self.on_cpu() {
                    true => quote_spanned!(span=> #place = #value),
                    false => quote_spanned!(span=> #support::assign(#place, #value)),
                })
            }
        }
    }
}
