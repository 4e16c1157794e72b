//! Helper functions and the library's methods.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Block, FnArg, Generics, ImplItem, ItemFn, ItemImpl, Result, ReturnType, Signature};

use crate::translate::{Origin, Target, Translator, refuse, staged_type};

/// A kernel is vectorised as a whole, so all that it calls must be inlined. Debug builds are spared the cost.
pub fn cpu_attributes() -> TokenStream {
    quote! {
        #[cfg_attr(not(debug_assertions), inline(always))]
        #[allow(unused_parens, unused_braces, unused_mut, clippy::all)]
    }
}

/// The CPU copy reports everything that is worth a warning.
pub fn ir_attributes() -> TokenStream {
    quote!(#[allow(unused, non_snake_case, private_bounds, clippy::all)])
}

pub fn check_signature(signature: &Signature) -> Result<()> {
    let qualified = signature.constness.is_some() || signature.asyncness.is_some() || signature.unsafety.is_some();
    if qualified || signature.abi.is_some() {
        return refuse(signature, "a kernel or its helper is a plain `fn`: not `const`, `async`, `unsafe` or `extern`");
    }
    Ok(())
}

/// The IR copy of `name` is `name::staged`. Types and functions have separate namespaces, so one `use` imports both.
pub fn expand(item: &ItemFn, origin: Origin) -> Result<TokenStream> {
    let ItemFn { attrs, vis, sig, block } = item;
    check_signature(sig)?;
    if let Some(receiver) = sig.receiver() {
        return refuse(receiver, "a helper is a free function: methods cannot be called from kernels");
    }
    let name = &sig.ident;
    // The user's `#[inline]` would clash with that of `cpu_attributes`.
    let attrs = attrs.iter().filter(|attribute| !attribute.path().is_ident("inline"));
    let cpu = cpu_copy(sig, block, origin, &Generics::default(), vis.to_token_stream())?;
    let renamed = Signature { ident: syn::Ident::new("staged", name.span()), ..sig.clone() };
    let ir = ir_copy(&renamed, block, origin, &Generics::default(), vis.to_token_stream())?;
    Ok(quote! {
        #(#attrs)* #cpu

        #[doc(hidden)]
        #[allow(non_camel_case_types, dead_code)]
        #vis struct #name {}

        impl #name { #ir }
    })
}

/// The IR copies of the methods of `T` are methods of `Staged<T>`.
pub fn expand_impl(item: &ItemImpl) -> Result<TokenStream> {
    let ItemImpl { generics, self_ty, items, .. } = item;
    let (mut cpu, mut ir) = (vec![], vec![]);
    for item in items {
        let ImplItem::Fn(method) = item else { return refuse(item, "expected a method") };
        let (attributes, vis) = (&method.attrs, method.vis.to_token_stream());
        let copy = cpu_copy(&method.sig, &method.block, Origin::Library, generics, vis.clone())?;
        cpu.push(quote!(#(#attributes)* #copy));
        let copy = ir_copy(&method.sig, &method.block, Origin::Library, generics, vis)?;
        ir.push(replace_self_type(copy, &self_ty.to_token_stream()));
    }
    let (staged, bounds) = (staged_type(self_ty), &generics.where_clause);
    Ok(quote! {
        impl #generics #self_ty #bounds { #(#cpu)* }
        impl #generics #staged #bounds { #(#ir)* }
    })
}

fn cpu_copy(sig: &Signature, body: &Block, origin: Origin, outer: &Generics, vis: TokenStream) -> Result<TokenStream> {
    let (_, body) = Translator::new(Target::Cpu, origin, [outer, &sig.generics]).function(sig, body)?;
    let attributes = cpu_attributes();
    // A fault inside the library is reported at the user's line.
    let library = (origin == Origin::Library).then(|| quote!(#[track_caller] #[allow(unreachable_code)]));
    Ok(quote!(#attributes #library #vis #sig { #body }))
}

fn ir_copy(sig: &Signature, body: &Block, origin: Origin, outer: &Generics, vis: TokenStream) -> Result<TokenStream> {
    let (names, body) = Translator::new(Target::Ir, origin, [outer, &sig.generics]).function(sig, body)?;
    let parameters = sig.inputs.iter().zip(names).map(|(parameter, name)| match parameter {
        FnArg::Receiver(_) => name,
        FnArg::Typed(typed) => {
            let ty = staged_type(&typed.ty);
            quote!(#name: #ty)
        }
    });
    let output = match &sig.output {
        ReturnType::Default => staged_type(&syn::parse_quote!(())),
        ReturnType::Type(_, ty) => staged_type(ty),
    };
    let (attributes, name, generics, bounds) = (ir_attributes(), &sig.ident, &sig.generics, &sig.generics.where_clause);
    Ok(quote!(#attributes #vis fn #name #generics (#(#parameters),*) -> #output #bounds { #body }))
}

fn replace_self_type(tokens: TokenStream, ty: &TokenStream) -> TokenStream {
    let replace = |token| match token {
        TokenTree::Ident(name) if name == "Self" => ty.clone(),
        TokenTree::Group(group) => {
            Group::new(group.delimiter(), replace_self_type(group.stream(), ty)).into_token_stream()
        }
        other => other.into(),
    };
    tokens.into_iter().map(replace).collect()
}
