//! Calls to helpers and to the library, and their arguments that are fixed at compile time.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{
    Expr, ExprCall, ExprMethodCall, GenericArgument, Ident, Path, PathArguments, PathSegment, Result,
    parse_quote_spanned,
};

use super::maths::{FLOAT_TYPES, NUMBER_TYPES};
use super::{Origin, Translator, block_name, refuse, ungrouped};

/// The functions in `tile::` whose first argument is a shape. `TYPED` ones also take an element type.
const SHAPED: &[&str] =
    &["arange", "iota", "from_fn", "for_each", "generate", "random", "random_range", "random_int", "random_bits"];
const TYPED: &[&str] = &["full", "zeros", "ones", "empty", "stack"];
/// The methods whose first argument is a shape.
const SHAPED_METHODS: &[&str] =
    &["load", "load_or", "load_masked", "load_indexed", "view", "slice", "reshape", "broadcast", "pop"];
/// The types whose scalars are `f32` unless they say otherwise.
const COMPOSITES: &[&str] = &["Vec2", "Vec3", "Vec4", "Mat2", "Mat3", "Mat4", "Quat", "Transform"];

/// Whether this is `Vec3` or the like, with nothing said of its scalars.
pub(super) fn is_bare_composite(ty: &PathSegment) -> bool {
    ty.arguments.is_none() && COMPOSITES.iter().any(|name| ty.ident == name)
}

/// Rust's naming convention tells a type from a module.
fn is_type(name: &Ident) -> bool {
    name.to_string().starts_with(char::is_uppercase) || FLOAT_TYPES.iter().any(|float| name == float)
}

/// Which argument of a method is an axis.
fn axis_argument(method: &str) -> Option<usize> {
    match method {
        "sum_axis" | "min_axis" | "max_axis" | "reduce_axis" | "pick" | "gather" | "squeeze" => Some(0),
        "load_indexed" | "store_indexed" | "atomic_add_indexed" => Some(2),
        _ => None,
    }
}

/// `tile::__private` for `tile::name`, by the user's own path, so that their import of `tile` counts as used.
fn private_module(path: &Path) -> Path {
    let mut private = path.clone();
    private.segments.pop();
    private.segments.push(Ident::new("__private", path.span()).into());
    private
}

impl Translator {
    /// This copy of the function at `path`.
    pub(super) fn callee(&self, path: &Path) -> TokenStream {
        let mut segments: Vec<_> = path.segments.iter().cloned().collect();
        let (Some(mut last), false) = (segments.pop(), self.on_cpu()) else { return path.to_token_stream() };
        let (span, root) = (last.ident.span(), path.leading_colon);
        if let Some(owner) = segments.last_mut().filter(|owner| is_type(&owner.ident)) {
            // An expression infers the `T` of `Vec3::new`, where a type would take its default.
            if is_bare_composite(owner) {
                owner.arguments = PathArguments::AngleBracketed(parse_quote_spanned!(span=> <_>));
            }
            let support = self.support(span);
            return quote_spanned!(span=> <#support::Staged<#root #(#segments)::*>>::#last);
        }
        let generics = std::mem::take(&mut last.arguments);
        let function = quote_spanned!(span=> #root #(#segments::)* #last);
        let is_ours = segments.last().is_some_and(|module| module.ident == "tile" || module.ident == "__private");
        if is_ours || self.origin == Origin::Library || is_type(&last.ident) {
            return quote_spanned!(span=> #function::staged #generics);
        }
        let helper = quote!(::tegula::tile::__private::a_helper_needs_the_func_attribute!(#function));
        quote_spanned!(span=> <#helper>::staged #generics)
    }

    pub(super) fn call(&mut self, call: &ExprCall, has_type: bool) -> Result<TokenStream> {
        let Expr::Path(function) = ungrouped(&call.func) else {
            return refuse(&call.func, "a kernel calls functions by name");
        };
        let (span, mut path, arguments) = (call.span(), function.path.clone(), Vec::from_iter(&call.args));
        if self.local(&call.func).is_some() {
            let arguments = self.arguments(&arguments)?;
            return Ok(quote_spanned!(span=> #path(#(#arguments),*)));
        }
        let names: Vec<_> = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let arguments = match (&names[..], &arguments[..]) {
            ([.., "tile", "position" | "grid"], []) => return self.ask_grid(&path),
            ([.., "tile", name], [shape, rest @ ..]) if SHAPED.contains(name) || TYPED.contains(name) => {
                let shape = self.shape(shape)?;
                let rest = match *name {
                    name if TYPED.contains(&name) => self.element_type(&mut path, rest, has_type)?,
                    "from_fn" if !has_type => {
                        rest.iter().map(|closure| self.untyped(closure)).collect::<Result<_>>()?
                    }
                    "arange" if !has_type => self.of_one_type(rest)?,
                    _ => self.arguments(rest)?,
                };
                [vec![shape], rest].concat()
            }
            ([ty, "from"], [value]) if NUMBER_TYPES.contains(ty) => {
                let ty = Ident::new(ty, span);
                return self.cast(value, &parse_quote_spanned!(span=> #ty));
            }
            ([.., ty, "from_bits"], _) if FLOAT_TYPES.contains(ty) => self.arguments(&arguments)?,
            ([ty, method], [receiver, rest @ ..]) if NUMBER_TYPES.contains(ty) => {
                let (ty, method, typed) = (Ident::new(ty, span), Ident::new(method, span), self.temporary(span));
                return self
                    .block(&parse_quote_spanned!(span=> { let #typed: #ty = #receiver; #typed.#method(#(#rest),*) }));
            }
            ([.., _, "identity"], []) if !has_type => {
                if let Some(ty) = path.segments.iter_mut().nth_back(1).filter(|ty| is_bare_composite(ty)) {
                    ty.arguments = PathArguments::AngleBracketed(parse_quote_spanned!(span=> ::<f32>));
                }
                vec![]
            }
            ([.., "new"] | [.., "tile", "lerp" | "smoothstep"], _)
                if !has_type && path.segments.iter().all(|segment| segment.arguments.is_none()) =>
            {
                self.of_one_type(&arguments)?
            }
            _ => self.arguments(&arguments)?,
        };
        let callee = self.callee(&path);
        Ok(quote_spanned!(span=> #callee(#(#arguments),*)))
    }

    fn arguments(&mut self, arguments: &[&Expr]) -> Result<Vec<TokenStream>> {
        arguments.iter().map(|argument| self.expression(argument)).collect()
    }

    /// Arguments of one type, which is settled here if all of them are numbers.
    fn of_one_type(&mut self, arguments: &[&Expr]) -> Result<Vec<TokenStream>> {
        if arguments.iter().all(|argument| super::literal::untyped_number(argument).is_some()) {
            return arguments.iter().map(|argument| self.untyped(argument)).collect();
        }
        self.arguments(arguments)
    }

    fn ask_grid(&self, path: &Path) -> Result<TokenStream> {
        if self.origin != Origin::Kernel {
            return refuse(path, "only a kernel knows where it runs: pass this to the helper as an argument");
        }
        let (span, private, name) = (path.span(), private_module(path), path.segments.last());
        let block = block_name();
        Ok(match self.on_cpu() {
            true => quote_spanned!(span=> #private::cpu::#name(#block)),
            false => quote_spanned!(span=> #private::stage::#name()),
        })
    }

    /// Completes `tile::zeros::<T>`, which leaves out the other generic arguments, or else `tile::zeros`.
    fn element_type(&mut self, path: &mut Path, values: &[&Expr], has_type: bool) -> Result<Vec<TokenStream>> {
        let (span, private) = (path.span(), private_module(path));
        let last = path.segments.last_mut().expect("a path has a segment");
        match (&mut last.arguments, last.ident == "full") {
            (PathArguments::AngleBracketed(generics), _) => {
                let inferred: GenericArgument = parse_quote_spanned!(span=> _);
                generics.args.extend(vec![inferred; 1 + values.len()]);
                return values.iter().map(|value| self.exact(value)).collect();
            }
            (_, true) => *path = parse_quote_spanned!(span=> #private::full_of),
            (arguments, false) if !has_type => {
                *arguments = PathArguments::AngleBracketed(parse_quote_spanned!(span=> ::<f32, _>))
            }
            (_, false) => {}
        }
        values.iter().map(|value| if has_type { self.expression(value) } else { self.untyped(value) }).collect()
    }

    pub(super) fn method_call(&mut self, call: &ExprMethodCall, has_type: bool) -> Result<TokenStream> {
        let ExprMethodCall { receiver, method, turbofish, .. } = call;
        let (name, span, arguments) = (method.to_string(), method.span(), Vec::from_iter(&call.args));
        if let Some(maths) = self.maths(call, &name, &arguments)? {
            return Ok(maths);
        }
        let receiver = self.place(receiver)?;
        let receiver = if self.on_cpu() { receiver } else { quote_spanned!(span=> #receiver.as_receiver()) };
        if name == "len" && arguments.is_empty() && self.on_cpu() {
            // That of one of Rust's own arrays is a `usize`.
            let support = self.support(span);
            return Ok(quote_spanned!(span=> #support::constant(#receiver.#method())));
        }
        if let ("select", [yes, no]) = (name.as_str(), &arguments[..]) {
            return self.with_operands(yes, no, |yes, no| quote_spanned!(span=> #receiver.#method(*#yes, *#no)));
        }
        let arguments = arguments.iter().enumerate().map(|(position, argument)| match position {
            0 if SHAPED_METHODS.contains(&name.as_str()) => self.shape(argument),
            0 if name == "map" && !has_type => self.untyped(argument),
            _ if axis_argument(&name) == Some(position) => self.axis(argument),
            _ => self.expression(argument),
        });
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let result = quote_spanned!(span=> #receiver.#method #turbofish(#(#arguments),*));
        // Rows are references, as all arrays are, so that only `row_mut` can be written through.
        Ok(match (self.on_cpu(), name.as_str()) {
            (true, "row") => quote_spanned!(span=> (&#result)),
            (true, "row_mut") => quote_spanned!(span=> (&mut #result)),
            _ => result,
        })
    }

    /// `4` or `[M, N]` as a value of a shape type.
    fn shape(&mut self, expr: &Expr) -> Result<TokenStream> {
        let extents = match ungrouped(expr) {
            Expr::MethodCall(call) if call.method == "shape" => return self.expression(expr),
            Expr::Call(_) if self.origin == Origin::Library => return self.expression(expr),
            Expr::Path(_) if self.origin == Origin::Library && self.local(expr).is_some() => {
                return self.expression(expr);
            }
            Expr::Array(array) => Vec::from_iter(&array.elems),
            extent => vec![extent],
        };
        if !(1..=4).contains(&extents.len()) {
            return refuse(expr, "a tile has 1 to 4 axes");
        }
        if let Some(zero) = extents.iter().find(|extent| extent.to_token_stream().to_string() == "0") {
            return refuse(zero, "a tile's extents are positive");
        }
        let (span, support) = (expr.span(), self.support(expr.span()));
        let name = Ident::new(&format!("Shape{}", extents.len()), span);
        let extents =
            extents.iter().map(|extent| self.compile_time(extent, "a tile's shape")).collect::<Result<Vec<_>>>()?;
        Ok(quote_spanned!(span=> #support::shape::<::tegula::tile::#name<#(#extents),*>>()))
    }

    fn axis(&mut self, expr: &Expr) -> Result<TokenStream> {
        let (span, support, axis) = (expr.span(), self.support(expr.span()), self.compile_time(expr, "an axis")?);
        Ok(quote_spanned!(span=> #support::axis::<#axis>()))
    }

    /// An expression as a const generic argument.
    fn compile_time(&self, expr: &Expr, what: &str) -> Result<TokenStream> {
        if let Some(variable) = self.first_local(expr.to_token_stream()) {
            let advice = "use a number, a `const` or a const generic parameter";
            return refuse(
                &variable,
                format!("{what} is fixed at compile time, but `{variable}` is a run-time value: {advice}"),
            );
        }
        Ok(match ungrouped(expr) {
            Expr::Path(path) if self.const_generics.iter().any(|name| path.path.is_ident(name)) => quote!(#path),
            Expr::Lit(_) | Expr::Unary(_) => quote_spanned!(expr.span()=> { #expr }),
            _ => quote_spanned!(expr.span()=> { (#expr) as usize }),
        })
    }

    fn first_local(&self, tokens: TokenStream) -> Option<Ident> {
        tokens.into_iter().find_map(|token| match token {
            TokenTree::Ident(name) => self.locals.iter().any(|local| local.name == name).then_some(name),
            TokenTree::Group(group) => self.first_local(group.stream()),
            _ => None,
        })
    }
}
