//! The methods that numbers and tiles share. Left as method calls, `f32`'s own would take their place.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprMethodCall, Path, Result, parse_quote_spanned};

use super::expression::marker;
use super::{Translator, refuse};

pub(super) const NUMBER_TYPES: &[&str] = &["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f32", "f64"];
pub(super) const FLOAT_TYPES: &[&str] = &["f16", "bf16", "f32", "f64"];

const UNARY: &[&str] = &[
    "abs",
    "signum",
    "sqrt",
    "rsqrt",
    "exp",
    "exp2",
    "ln",
    "log2",
    "log10",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
    "cbrt",
    "exp_m1",
    "ln_1p",
    "erf",
    "sigmoid",
    "floor",
    "ceil",
    "trunc",
    "round",
    "round_ties_even",
];
const BINARY: &[&str] = &["min", "max", "minimum", "maximum", "powf", "atan2"];
/// These are functions of the library, which take a number and one more value.
const LIBRARY: &[&str] = &["pow", "powi", "div_ceil", "rem_euclid", "rotate_left", "rotate_right"];

fn camel_case(name: &str) -> String {
    name.split('_').flat_map(|word| [word[..1].to_uppercase(), word[1..].to_owned()]).collect()
}

impl Translator {
    /// `None` if the method is not one of these.
    pub(super) fn maths(
        &mut self,
        call: &ExprMethodCall,
        name: &str,
        arguments: &[&Expr],
    ) -> Result<Option<TokenStream>> {
        let ExprMethodCall { receiver: value, method, .. } = call;
        let (span, support) = (method.span(), self.support(method.span()));
        let composed: Expr = match (name, arguments) {
            (_, []) if UNARY.contains(&name) => {
                let (operator, value) = (marker(&camel_case(name), span), self.place(value)?);
                return Ok(Some(quote_spanned!(span=> #support::unary(#operator, #value.as_operand()))));
            }
            (_, [other]) if BINARY.contains(&name) => {
                return self.apply("binary", marker(&camel_case(name), span), span, value, other).map(Some);
            }
            (_, [other]) if LIBRARY.contains(&name) => {
                let function = self.callee(&parse_quote_spanned!(span=> ::tegula::tile::__private::#method));
                let (value, other) = (self.place(value)?, self.expression(other)?);
                return Ok(Some(quote_spanned!(span=> #support::each(#value.as_operand(), #other, #function))));
            }
            ("fract", []) => {
                let function = self.callee(&parse_quote_spanned!(span=> ::tegula::tile::__private::#method));
                let (value, inline) = (self.place(value)?, self.on_cpu().then(|| quote!(#[inline(always)])));
                let apply = quote_spanned!(span=> #support::constant(()), #inline |element, _| #function(element));
                return Ok(Some(quote_spanned!(span=> #support::each(#value.as_operand(), #apply))));
            }
            ("log", _) => return refuse(method, "kernels have no `log`: use `ln()`, `log2()` or `log10()`"),
            ("is_nan", []) => {
                let (operator, value, x) = (marker("Ne", span), self.place(value)?, self.temporary(span));
                let differs = quote_spanned!(span=> #support::compare(#operator, #x, #x));
                return Ok(Some(quote_spanned!(span=> (match #value.as_operand() { #x => #differs }))));
            }
            ("is_finite", []) => parse_quote_spanned!(span=> (#value) * 0.0 == 0.0),
            ("is_infinite", []) => parse_quote_spanned!(span=> (#value).abs() == 1.0 / 0.0),
            ("clamp", [low, high]) => parse_quote_spanned!(span=> (#value).maximum(#low).minimum(#high)),
            ("mul_add", [factor, term]) => parse_quote_spanned!(span=> (#value) * (#factor) + (#term)),
            ("recip", []) => parse_quote_spanned!(span=> 1 / (#value)),
            ("wrapping_neg", []) => parse_quote_spanned!(span=> -(#value)),
            ("wrapping_add", [other]) => parse_quote_spanned!(span=> (#value) + (#other)),
            ("wrapping_sub", [other]) => parse_quote_spanned!(span=> (#value) - (#other)),
            ("wrapping_mul", [other]) => parse_quote_spanned!(span=> (#value) * (#other)),
            _ => return Ok(None),
        };
        let composed = self.expression(&composed)?;
        Ok(Some(quote_spanned!(span=> (#composed))))
    }

    /// A closure for a method that is passed by name, as in `t.reduce(f32::max)`.
    pub(super) fn method_as_closure(&mut self, path: &Path) -> Option<Expr> {
        let [ty, method] = Vec::from_iter(&path.segments)[..] else { return None };
        let (span, name) = (path.span(), method.ident.to_string());
        let (x, y) = (self.temporary(span), self.temporary(span));
        match name.as_str() {
            _ if !NUMBER_TYPES.iter().any(|number| ty.ident == number) => None,
            name if UNARY.contains(&name) || name == "fract" => {
                Some(parse_quote_spanned!(span=> |#x: #ty| #x.#method()))
            }
            name if BINARY.contains(&name) => Some(parse_quote_spanned!(span=> |#x: #ty, #y: #ty| #x.#method(#y))),
            _ => None,
        }
    }
}
