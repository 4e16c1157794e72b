//! Functions, closures, blocks and the patterns that bind names.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::{Attribute, Block, Expr, ExprClosure, ExprMacro, FnArg, Item, Pat, Result, ReturnType, Signature, Stmt};

use super::control::{diverges, never_ends};
use super::{Holds, Local, Origin, Translator, hidden, refuse, staged_type, ungrouped};

/// A pattern as one copy spells it. The IR copy binds a plain name, then takes the value apart in `unpack`.
pub(super) struct Binding {
    pub pattern: TokenStream,
    pub unpack: TokenStream,
}

/// Attributes are not carried into the two copies, so a statement with `#[cfg]` would always run.
fn refuse_cfg(statement: &Stmt) -> Result<()> {
    let leading = |input: ParseStream| Ok((Attribute::parse_outer(input)?, input.parse::<TokenStream>()?).0);
    let attributes =
        if matches!(statement, Stmt::Item(_)) { vec![] } else { leading.parse2(statement.to_token_stream())? };
    match attributes.iter().find(|attribute| attribute.path().is_ident("cfg")) {
        Some(cfg) => refuse(cfg, "a statement in a kernel has no `#[cfg]`: use `if const { cfg!(..) }`"),
        None => Ok(()),
    }
}

impl Translator {
    /// The names of the parameters, and the body.
    pub fn function(&mut self, signature: &Signature, body: &Block) -> Result<(Vec<TokenStream>, TokenStream)> {
        let (mut names, mut unpack) = (vec![], TokenStream::new());
        for input in &signature.inputs {
            match input {
                FnArg::Receiver(receiver) => {
                    self.locals.push(Local { name: receiver.self_token.into(), holds: Holds::Reference });
                    names.push(receiver.self_token.to_token_stream());
                }
                FnArg::Typed(typed) => {
                    let binding = self.bind(&typed.pat, Holds::of(&typed.ty))?;
                    names.push(binding.pattern);
                    unpack.extend(binding.unpack);
                }
            }
        }
        let (span, support) = (signature.ident.span(), self.support(signature.ident.span()));
        let body = self.block(body)?;
        let body = self.returnable(span, unpack, body);
        let imports = self.on_cpu().then(|| quote!(#[allow(unused_imports)] use #support::prelude::*;));
        Ok((names, quote!(#imports #body)))
    }

    /// `has_type` says whether the closure's place gives its result a type.
    pub(super) fn closure(&mut self, closure: &ExprClosure, has_type: bool) -> Result<TokenStream> {
        if let Some(capture) = closure.capture {
            return refuse(capture, "a closure in a kernel borrows what it uses: remove `move`");
        }
        let loops = std::mem::take(&mut self.loops);
        let translated = self.scoped(|this| {
            let bindings =
                closure.inputs.iter().map(|input| this.bind(input, Holds::Value)).collect::<Result<Vec<_>>>()?;
            let unpack = bindings.iter().map(|binding| binding.unpack.clone()).collect();
            let (span, patterns) = (closure.span(), bindings.iter().map(|binding| &binding.pattern));
            let has_type = has_type || matches!(closure.output, ReturnType::Type(..));
            let body = if has_type { this.expression(&closure.body)? } else { this.untyped(&closure.body)? };
            let body = this.returnable(span, unpack, body);
            let output = match &closure.output {
                ReturnType::Type(arrow, ty) if !this.on_cpu() => {
                    [arrow.to_token_stream(), staged_type(ty)].into_iter().collect()
                }
                output => output.to_token_stream(),
            };
            let closure = quote_spanned!(span=> |#(#patterns),*| #output { #body });
            Ok(if this.on_cpu() { quote!(#[inline(always)] #closure) } else { closure })
        });
        self.loops = loops;
        translated
    }

    /// Gives `return` in `body` somewhere to go.
    fn returnable(&self, span: proc_macro2::Span, unpack: TokenStream, body: TokenStream) -> TokenStream {
        let (support, exit) = (self.support(span), hidden("return"));
        if self.on_cpu() { body } else { quote_spanned!(span=> #unpack #support::function(|#exit| #body)) }
    }

    pub(super) fn block(&mut self, block: &Block) -> Result<TokenStream> {
        let span = block.brace_token.span.join();
        let support = self.support(span);
        self.scoped(|this| {
            let mut tokens = TokenStream::new();
            let mut ends_in_value = false;
            for (index, statement) in block.stmts.iter().enumerate() {
                refuse_cfg(statement)?;
                if !this.on_cpu() && this.origin != Origin::Library {
                    let support = this.support(statement.span());
                    tokens.extend(quote_spanned!(statement.span()=> #support::here();));
                }
                let (expr, semicolon) = match statement {
                    Stmt::Local(local) => {
                        tokens.extend(this.declaration(local)?);
                        continue;
                    }
                    Stmt::Item(item @ (Item::Const(_) | Item::Use(_) | Item::Type(_))) => {
                        item.to_tokens(&mut tokens);
                        continue;
                    }
                    Stmt::Item(item) => return refuse(item, "define this outside the kernel"),
                    Stmt::Expr(expr, semicolon) => (expr.clone(), *semicolon),
                    Stmt::Macro(call) => (ExprMacro { attrs: vec![], mac: call.mac.clone() }.into(), call.semi_token),
                };
                ends_in_value = semicolon.is_none() && index + 1 == block.stmts.len();
                tokens.extend(match ends_in_value {
                    true => this.expression(&expr)?,
                    false => this.effect(&expr, semicolon.is_none())?,
                });
            }
            if !this.on_cpu() && !ends_in_value {
                let never = block.stmts.iter().any(diverges);
                tokens.extend(if never { quote!(#support::never()) } else { quote!(#support::unit()) });
            }
            Ok(quote_spanned!(span=> { #tokens }))
        })
    }

    /// An expression whose value is dropped.
    fn effect(&mut self, expr: &Expr, is_unit: bool) -> Result<TokenStream> {
        // A compile-time assertion is worth one error, not two.
        if let Expr::Const(assertion) = expr {
            return Ok(if self.on_cpu() { quote!(#assertion;) } else { quote!() });
        }
        let (tokens, support) = (self.untyped(expr)?, self.support(expr.span()));
        let is_unit = is_unit || matches!(expr, Expr::Loop(_)) || never_ends(expr);
        Ok(if is_unit && !self.on_cpu() { quote!(let _: #support::Staged<()> = #tokens;) } else { quote!(#tokens;) })
    }

    fn declaration(&mut self, local: &syn::Local) -> Result<TokenStream> {
        let Some(syn::LocalInit { expr, diverge: None, .. }) = &local.init else {
            return refuse(local, "a `let` in a kernel has a value and no `else`");
        };
        let holds = match ungrouped(expr) {
            Expr::Closure(_) => Holds::Closure,
            Expr::Reference(_) => Holds::Reference,
            Expr::MethodCall(call) if call.method == "row" || call.method == "row_mut" => Holds::Reference,
            _ => Holds::Value,
        };
        let mut value = if matches!(local.pat, Pat::Type(_)) { self.expression(expr)? } else { self.untyped(expr)? };
        if holds == Holds::Closure {
            // Only as an argument may a closure have an attribute.
            value = quote!(::core::convert::identity(#value));
        }
        let Binding { pattern, unpack } = self.bind(&local.pat, holds)?;
        Ok(quote_spanned!(local.span()=> let #pattern = #value; #unpack))
    }

    pub(super) fn bind(&mut self, pattern: &Pat, holds: Holds) -> Result<Binding> {
        let (span, support) = (pattern.span(), self.support(pattern.span()));
        let staged = match pattern {
            Pat::Wild(_) | Pat::Rest(_) => Binding { pattern: pattern.to_token_stream(), unpack: quote!() },
            Pat::Paren(inner) => self.bind(&inner.pat, holds)?,
            Pat::Ident(binding) if binding.by_ref.is_none() && binding.subpat.is_none() => {
                let name = &binding.ident;
                self.locals.push(Local { name: name.clone(), holds });
                match binding.mutability.is_some() && holds != Holds::Closure {
                    true => Binding { pattern: quote!(#name), unpack: quote!(let #name = #support::variable(#name);) },
                    false => Binding { pattern: binding.to_token_stream(), unpack: quote!() },
                }
            }
            Pat::Type(typed) => {
                let (Binding { pattern, unpack }, ty) =
                    (self.bind(&typed.pat, Holds::of(&typed.ty))?, staged_type(&typed.ty));
                Binding { pattern: quote!(#pattern: #ty), unpack }
            }
            Pat::Tuple(syn::PatTuple { elems, .. }) | Pat::Slice(syn::PatSlice { elems, .. }) => {
                let whole = self.temporary(span);
                let parts = elems.iter().map(|part| self.bind(part, Holds::Value)).collect::<Result<Vec<_>>>()?;
                let (names, nested) = (parts.iter().map(|part| &part.pattern), parts.iter().map(|part| &part.unpack));
                let split = match pattern {
                    Pat::Tuple(_) => quote_spanned!(span=> let (#(#names,)*) = #support::items(#whole);),
                    _ => quote_spanned!(span=> let [#(#names),*] = #support::elements(#whole);),
                };
                Binding { pattern: quote!(#whole), unpack: quote!(#split #(#nested)*) }
            }
            _ => return refuse(pattern, "a pattern in a kernel is a name, `_`, a tuple or an array"),
        };
        Ok(if self.on_cpu() { Binding { pattern: pattern.to_token_stream(), unpack: quote!() } } else { staged })
    }
}
