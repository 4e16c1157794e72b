//! One walk over a body, which writes either of its copies.
//!
//! The CPU copy stays close to the source, but its operators, casts and subscripts become calls, so that they mean
//! the same on every device and in every build profile. In the IR copy each value of type `T` is a `Staged<T>`, and
//! control flow becomes calls too. The modules `cpu` and `stage` of `tegula-tile` offer the same names to both.

mod call;
mod control;
mod expression;
mod literal;
mod maths;
mod pattern;
mod place;
mod statement;
mod text;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, Generics, Ident, Lifetime, PathArguments, Result, ReturnType, Type, TypeParamBound};

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Cpu,
    Ir,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Kernel,
    Func,
    Library,
}

struct Local {
    name: Ident,
    holds: Holds,
}

/// As much of a local's type as the source spells out, and the translation needs.
#[derive(Clone, Copy, PartialEq)]
enum Holds {
    Value,
    Reference,
    Closure,
}

impl Holds {
    fn of(ty: &Type) -> Self {
        match ungrouped_type(ty) {
            ty if staged_closure_type(ty).is_some() => Self::Closure,
            Type::Reference(_) => Self::Reference,
            _ => Self::Value,
        }
    }
}

pub struct Translator {
    target: Target,
    origin: Origin,
    const_generics: Vec<Ident>,
    locals: Vec<Local>,
    /// The labels of the enclosing loops, outermost first.
    loops: Vec<Option<Lifetime>>,
    temporaries: usize,
}

impl Translator {
    pub fn new<'a>(target: Target, origin: Origin, generics: impl IntoIterator<Item = &'a Generics>) -> Self {
        let const_generics = generics.into_iter().flat_map(Generics::const_params).map(|n| n.ident.clone()).collect();
        Self { target, origin, const_generics, locals: vec![], loops: vec![], temporaries: 0 }
    }

    fn on_cpu(&self) -> bool {
        self.target == Target::Cpu
    }

    /// The module that supports this copy. Errors about a call into it point at `span`.
    fn support(&self, span: Span) -> TokenStream {
        let module = Ident::new(if self.on_cpu() { "cpu" } else { "stage" }, span);
        quote_spanned!(span=> ::tegula::tile::__private::#module)
    }

    /// As [`support`](Self::support), for literals and binary operators.
    fn operators(&self, span: Span) -> TokenStream {
        let copy = Ident::new(if self.on_cpu() { "Cpu" } else { "Ir" }, span);
        quote_spanned!(span=> <::tegula::tile::__private::#copy as ::tegula::tile::__private::Operators>)
    }

    /// A new local. Errors about it point at `span`, where those about a `hidden` name would point at the attribute.
    fn temporary(&mut self, span: Span) -> Ident {
        self.temporaries += 1;
        let name = Ident::new(&format!("__tegula_value{}", self.temporaries), span);
        self.locals.push(Local { name: name.clone(), holds: Holds::Value });
        name
    }

    fn local(&self, expr: &Expr) -> Option<&Local> {
        let Expr::Path(path) = ungrouped(expr) else { return None };
        self.locals.iter().rev().find(|local| path.path.is_ident(&local.name))
    }

    /// Forgets the names that `translate` binds.
    fn scoped<T>(&mut self, translate: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.locals.len();
        let result = translate(self);
        self.locals.truncate(outer);
        result
    }
}

/// A name that the user's code cannot see.
fn hidden(name: &str) -> Ident {
    Ident::new(&format!("__{name}"), Span::mixed_site())
}

/// The CPU copy's parameter that says where in the grid it runs.
pub fn block_name() -> Ident {
    hidden("block")
}

pub fn refuse<T>(tokens: impl ToTokens, message: impl std::fmt::Display) -> Result<T> {
    Err(syn::Error::new_spanned(tokens, message))
}

/// Looks through parentheses, and through the invisible ones around what `macro_rules!` substitutes.
fn ungrouped(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => ungrouped(&group.expr),
        Expr::Paren(group) => ungrouped(&group.expr),
        _ => expr,
    }
}

pub fn ungrouped_type(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped_type(&group.elem),
        _ => ty,
    }
}

/// What stands for a value of type `ty` in the IR copy. Being a reference is a flag there, not a type.
pub fn staged_type(ty: &Type) -> TokenStream {
    match ungrouped_type(ty) {
        Type::Reference(reference) => staged_type(&reference.elem),
        ty => staged_closure_type(ty)
            .unwrap_or_else(|| quote_spanned!(ty.span()=> ::tegula::tile::__private::stage::Staged<#ty>)),
    }
}

/// `impl Fn(A) -> B` becomes `impl Fn(Staged<A>) -> Staged<B>`.
fn staged_closure_type(ty: &Type) -> Option<TokenStream> {
    let Type::ImplTrait(bounds) = ungrouped_type(ty) else { return None };
    let TypeParamBound::Trait(bound) = bounds.bounds.first()? else { return None };
    let segment = bound.path.segments.last()?;
    let PathArguments::Parenthesized(signature) = &segment.arguments else { return None };
    let output = match &signature.output {
        ReturnType::Default => staged_type(&syn::parse_quote!(())),
        ReturnType::Type(_, ty) => staged_type(ty),
    };
    let (name, inputs, others) =
        (&segment.ident, signature.inputs.iter().map(staged_type), bounds.bounds.iter().skip(1));
    Some(quote!(impl #name(#(#inputs),*) -> #output #(+ #others)*))
}
