//! The attributes of the tile language. Each emits a body twice: as Rust for the CPU, and as a function that builds
//! tile IR. Neither knows any types: rustc checks both copies, and the tokens keep the user's spans.

mod derive;
mod function;
mod kernel;
mod translate;

use proc_macro::TokenStream;
use syn::parse::{Nothing, Parse};

use translate::Origin;

/// Makes a function a kernel: a program that runs once for each point of a grid.
///
/// Its parameters are `&Array<T, RANK>`, `&mut Array<T, RANK>` or values. In its place stands a function that takes
/// `&Tensor`, `&mut Tensor` and the same values, and returns a `Launch`.
#[proc_macro_attribute]
pub fn kernel(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(options, item, kernel::expand)
}

/// Makes a function callable from kernels. It may take and return values and tiles, and take arrays and closures.
#[proc_macro_attribute]
pub fn func(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(options, item, |item| function::expand(&item, Origin::Func))
}

/// As [`func`], for the functions and `impl` blocks of the language's own library. There,
/// `primitive!(cpu: .., ir: ..)` spells out the two copies.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn library(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(options, item, |item| match item {
        syn::Item::Impl(item) => function::expand_impl(&item),
        syn::Item::Fn(item) => function::expand(&item, Origin::Library),
        other => translate::refuse(other, "expected a function or an `impl` block"),
    })
}

/// The type that [`func`] puts beside a function, to hold its IR copy. rustc's error for a function that has none cannot be
/// reworded, but it does name the macro in which it arose. So this one's name is the advice.
#[doc(hidden)]
#[proc_macro]
pub fn a_helper_needs_the_func_attribute(path: TokenStream) -> TokenStream {
    let claim = |mut token: proc_macro::TokenTree| {
        // `$crate` means something only with the span that it came with.
        if token.to_string() != "$crate" {
            token.set_span(proc_macro::Span::call_site().located_at(token.span()));
        }
        token
    };
    path.into_iter().map(claim).collect()
}

/// Lets a `#[repr(C)]` struct of values be the element of tiles and arrays, and an argument of kernels.
#[proc_macro_derive(Value)]
pub fn derive_value(item: TokenStream) -> TokenStream {
    attribute(TokenStream::new(), item, derive::expand)
}

fn attribute<T: Parse>(
    options: TokenStream,
    item: TokenStream,
    expand: impl FnOnce(T) -> syn::Result<proc_macro2::TokenStream>,
) -> TokenStream {
    let expanded = syn::parse::<Nothing>(options).and_then(|_| expand(syn::parse(item)?));
    expanded.unwrap_or_else(syn::Error::into_compile_error).into()
}
