//! Macro calls in a body: printing, assertions, and the library's two escapes.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Expr, ExprLit, Ident, Lit, LitStr, Macro, Result, Token, parse_quote_spanned};

use super::{Origin, Translator, refuse, ungrouped};

impl Translator {
    pub(super) fn macro_call(&mut self, call: &Macro) -> Result<TokenStream> {
        let name = call.path.get_ident().map(Ident::to_string).unwrap_or_default();
        let (span, support) = (call.path.span(), self.support(call.path.span()));
        match (name.as_str(), self.origin) {
            ("primitive", Origin::Library) => return call.parse_body_with(|input: ParseStream| self.primitive(input)),
            ("println" | "panic" | "assert" | "assert_eq" | "assert_ne", _) => {}
            _ => {
                return refuse(
                    &call.path,
                    "the macros in a kernel are `println!`, `assert!`, `assert_eq!`, `assert_ne!` and `panic!`",
                );
            }
        }
        let arguments = Vec::from_iter(call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)?);
        let (condition, message): (Expr, _) = match (name.as_str(), &arguments[..]) {
            ("println", message) => {
                let text = self.text(message)?;
                return Ok(quote_spanned!(span=> #support::print(#text)));
            }
            ("panic", message) => {
                let text = self.text(message)?;
                return Ok(quote_spanned!(span=> #support::fail(#text)));
            }
            ("assert", [condition, message @ ..]) => (condition.clone(), message),
            ("assert_eq", [left, right, message @ ..]) => (parse_quote_spanned!(span=> (#left) == (#right)), message),
            ("assert_ne", [left, right, message @ ..]) => (parse_quote_spanned!(span=> (#left) != (#right)), message),
            _ => return refuse(call, "this assertion lacks an argument"),
        };
        let quoted = format!("{name}!({}) failed", call.tokens).replace('{', "{{").replace('}', "}}");
        let message = if message.is_empty() { quoted.to_token_stream() } else { quote!(#(#message),*) };
        self.expression(&parse_quote_spanned!(span=> if (#condition) {} else { panic!(#message) }))
    }

    /// `cpu: expression, ir: expression`.
    fn primitive(&self, input: ParseStream) -> Result<TokenStream> {
        let copies = Punctuated::<syn::FieldValue, Token![,]>::parse_terminated(input)?;
        let wanted = if self.on_cpu() { "cpu" } else { "ir" };
        let copy = copies.iter().find(|copy| copy.member.to_token_stream().to_string() == wanted);
        copy.map(|copy| copy.expr.to_token_stream()).ok_or_else(|| input.error(format!("expected `{wanted}: ..`")))
    }

    /// A format string and its arguments, as the pieces of text and the values between them.
    fn text(&mut self, arguments: &[Expr]) -> Result<TokenStream> {
        let Some((format, values)) = arguments.split_first() else { return Ok(quote!(&[""], &[])) };
        let Expr::Lit(ExprLit { lit: Lit::Str(format), .. }) = ungrouped(format) else {
            return refuse(format, "expected a format string");
        };
        let (pieces, names) = split_format(format)?;
        let (mut values, mut shown) = (values.iter(), vec![]);
        for name in names {
            let Some(value) = name.or_else(|| values.next().cloned()) else {
                return refuse(format, "this format string has more `{}` than arguments");
            };
            let (support, operand) = (self.support(value.span()), self.operand(&value)?);
            shown.push(quote_spanned!(value.span()=> #support::shown(#operand)));
        }
        match values.next() {
            Some(unused) => refuse(unused, "the format string has no `{}` for this argument"),
            None => Ok(quote!(&[#(#pieces),*], &[#(#shown),*])),
        }
    }
}

/// The text around the placeholders, and the variable that each names, if it names one.
fn split_format(format: &LitStr) -> Result<(Vec<String>, Vec<Option<Expr>>)> {
    let (mut pieces, mut names, mut piece) = (vec![], vec![], String::new());
    let text = format.value();
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        if !"{}".contains(character) || characters.next_if_eq(&character).is_some() {
            piece.push(character);
            continue;
        }
        let inside: String = std::iter::from_fn(|| characters.next_if(|&next| next != '}')).collect();
        let name = inside.strip_suffix(":?").unwrap_or(&inside);
        let variable = LitStr::new(name, format.span()).parse::<Option<Ident>>();
        let (Ok(variable), '{', Some(_)) = (variable, character, characters.next()) else {
            return refuse(format, "the placeholders in a kernel are `{}` and `{name}`, with no width or precision");
        };
        names.push(variable.map(|variable| syn::parse_quote!(#variable)));
        pieces.push(std::mem::take(&mut piece));
    }
    pieces.push(piece);
    Ok((pieces, names))
}
