//! Expressions: which are in the language, and its operators and constructors.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{
    BinOp, Expr, ExprBinary, ExprPath, ExprStruct, ExprUnary, Ident, Lit, Result, Type, UnOp, parse_quote_spanned,
};

use super::call::is_bare_composite;
use super::literal::{is_complement, number, untyped_number};
use super::{Holds, Translator, refuse, ungrouped, ungrouped_type};

impl Translator {
    /// An expression in a place that may give it a type.
    pub(super) fn expression(&mut self, expr: &Expr) -> Result<TokenStream> {
        self.translate(expr, true)
    }

    pub(super) fn translate(&mut self, expr: &Expr, has_type: bool) -> Result<TokenStream> {
        let expr = ungrouped(expr);
        if let Some(kind) = number(expr) {
            return Ok(self.number(expr, kind));
        }
        let (span, support) = (expr.span(), self.support(expr.span()));
        let part =
            |this: &mut Self, part: &Expr, has_type| if has_type { this.expression(part) } else { this.untyped(part) };
        match expr {
            Expr::Lit(literal) => match literal.lit {
                Lit::Int(_) | Lit::Float(_) | Lit::Bool(_) | Lit::Byte(_) => {
                    Ok(quote_spanned!(span=> #support::constant(#expr)))
                }
                _ => refuse(expr, "kernels have no text, other than the messages of `println!` and `assert!`"),
            },
            Expr::Const(_) => Ok(quote_spanned!(span=> #support::constant(#expr))),
            Expr::Path(path) if self.local(expr).is_none() => match self.method_as_closure(&path.path) {
                Some(closure) => self.expression(&closure),
                None => Ok(self.item(path)),
            },
            Expr::Path(_) if self.local(expr).is_some_and(|local| local.holds == Holds::Closure) => Ok(quote!(#expr)),
            Expr::Unary(ExprUnary { expr: bits, .. }) if is_complement(expr) => {
                self.expression(&parse_quote_spanned!(span=> ::tegula::tile::__private::complement(#bits)))
            }
            Expr::Unary(unary) if !matches!(unary.op, UnOp::Deref(_)) => {
                let operator = if matches!(unary.op, UnOp::Neg(_)) { "Neg" } else { "Not" };
                let (operator, operand) = (marker(operator, span), self.operand(&unary.expr)?);
                Ok(quote_spanned!(span=> #support::unary(#operator, #operand)))
            }
            Expr::Path(_) | Expr::Field(_) | Expr::Unary(_) => self.read(expr),
            Expr::Index(subscript) => self.subscript(subscript),
            Expr::Reference(reference) => self.reference(reference),
            Expr::Assign(assign) => self.assign(&assign.left, &assign.right),
            Expr::Binary(binary) => self.binary(binary),
            Expr::Cast(cast) => self.cast(&cast.expr, &cast.ty),
            Expr::Tuple(tuple) => {
                let items = tuple.elems.iter().map(|item| part(self, item, has_type)).collect::<Result<Vec<_>>>()?;
                Ok(self.compose("tuple", quote_spanned!(span=> (#(#items,)*))))
            }
            Expr::Array(array) => {
                let has_type = has_type || array.elems.iter().any(|element| untyped_number(element).is_none());
                let elements = array.elems.iter().map(|element| part(self, element, has_type));
                let elements = elements.collect::<Result<Vec<_>>>()?;
                Ok(self.compose("array", quote_spanned!(span=> [#(#elements),*])))
            }
            Expr::Repeat(array) => {
                let (element, len) = (part(self, &array.expr, has_type)?, &array.len);
                Ok(self.compose("array", quote_spanned!(span=> [#element; #len])))
            }
            Expr::Struct(literal) => self.structure(literal),
            Expr::Call(call) => self.call(call, has_type),
            Expr::MethodCall(call) => self.method_call(call, has_type),
            Expr::Macro(call) => self.macro_call(&call.mac),
            Expr::Closure(closure) => self.closure(closure, has_type),
            Expr::Block(block) if block.label.is_none() => self.block(&block.block),
            Expr::If(branch) => self.branch(branch),
            Expr::Match(whole) => self.matching(whole),
            Expr::Loop(repeat) => self.repeat(repeat.label.as_ref(), None, &repeat.body),
            Expr::While(repeat) => self.repeat(repeat.label.as_ref(), Some(&repeat.cond), &repeat.body),
            Expr::ForLoop(each) => self.count(each),
            Expr::Break(leave) if leave.expr.is_none() => self.leave(expr, "break", leave.label.as_ref()),
            Expr::Continue(leave) => self.leave(expr, "continue", leave.label.as_ref()),
            Expr::Return(value) => self.give_back(value),
            _ => refuse(expr, unsupported(expr)),
        }
    }

    /// A constant, or a function that is passed by name. Rust's naming convention tells them apart.
    fn item(&self, path: &ExprPath) -> TokenStream {
        let name = path.path.segments.last().map(|segment| segment.ident.to_string()).unwrap_or_default();
        let (span, support) = (path.span(), self.support(path.span()));
        if name.starts_with(char::is_lowercase) {
            self.callee(&path.path)
        } else if name == "ZERO" && path.path.segments.iter().nth_back(1).is_some_and(is_bare_composite) {
            quote_spanned!(span=> #support::constant(::tegula::tile::__private::or_f32(#path, 0)))
        } else {
            quote_spanned!(span=> #support::constant(#path))
        }
    }

    fn compose(&self, constructor: &str, parts: TokenStream) -> TokenStream {
        let (span, support) = (parts.span(), self.support(parts.span()));
        let constructor = Ident::new(constructor, span);
        if self.on_cpu() { parts } else { quote_spanned!(span=> #support::#constructor(#parts)) }
    }

    fn structure(&mut self, literal: &ExprStruct) -> Result<TokenStream> {
        let (span, support, path) = (literal.span(), self.support(literal.span()), &literal.path);
        let members: Vec<_> = literal.fields.iter().map(|field| &field.member).collect();
        let values = literal.fields.iter().map(|field| self.expression(&field.expr)).collect::<Result<Vec<_>>>()?;
        let base = literal.rest.as_ref().map(|base| self.expression(base)).transpose()?;
        if self.on_cpu() {
            let base = base.iter();
            return Ok(quote_spanned!(span=> (#path { #(#members: #values,)* #(..#base)* })));
        }
        let (whole, names) = (self.temporary(span), values.iter().map(|_| self.temporary(span)).collect::<Vec<_>>());
        let base = base.unwrap_or_else(|| quote!(#support::blank(|| #path { #(#members: #support::absent()),* })));
        Ok(quote_spanned! {span=> ({
            #(let #names = #values;)*
            (#base) #(.with_field(|#whole| &#whole.#members, #names))*
        })})
    }

    pub(super) fn cast(&mut self, value: &Expr, ty: &Type) -> Result<TokenStream> {
        if matches!(ungrouped_type(ty), Type::Path(ty) if ty.path.is_ident("usize") || ty.path.is_ident("isize")) {
            return refuse(
                ty,
                "kernels index and count with `i32`; constants of type `usize` become `i32` by themselves",
            );
        }
        let (span, support, value) = (ty.span(), self.support(ty.span()), self.exact(value)?);
        Ok(quote_spanned!(span=> #support::cast::<#ty, _>(&#value)))
    }

    fn binary(&mut self, binary: &ExprBinary) -> Result<TokenStream> {
        let ExprBinary { left, op, right, .. } = binary;
        let span = op.span();
        let (function, name, assigns) = match op {
            BinOp::And(_) => {
                return self.expression(&parse_quote_spanned!(span=> (if (#left) { #right } else { false })));
            }
            BinOp::Or(_) => {
                return self.expression(&parse_quote_spanned!(span=> (if (#left) { true } else { #right })));
            }
            _ => operator(op).ok_or_else(|| syn::Error::new(span, "kernels do not have this operator"))?,
        };
        if assigns {
            return self.update(left, right, (function, marker(name, span), span));
        }
        self.apply(function, marker(name, span), span, left, right)
    }

    /// Calls `binary`, `shift` or `compare` with an operator's unit struct.
    pub(super) fn apply(
        &mut self,
        function: &str,
        operator: TokenStream,
        span: Span,
        left: &Expr,
        right: &Expr,
    ) -> Result<TokenStream> {
        let (operators, name) = (self.operators(span), Ident::new(function, span));
        let (a, b) = (self.temporary(span), self.temporary(span));
        let mut result = quote_spanned!(span=> #operators::#name(#operator, #a, #b));
        // Beside a number, a value keeps its type. Saying so lets methods be called before its scalars' type is inferred.
        if function != "compare" && untyped_number(left).is_some() != untyped_number(right).is_some() {
            let value = if untyped_number(left).is_some() { &b } else { &a };
            result = quote_spanned!(span=> if false { *#value } else { #result });
        }
        // With the operator's span on both operands, rustc has one place to blame.
        self.with_operands(
            left,
            right,
            |left, right| quote_spanned!(span=> (match (#left, #right) { (#a, #b) => #result })),
        )
    }
}

/// The unit struct that stands for an operator.
pub(super) fn marker(name: &str, span: Span) -> TokenStream {
    let name = Ident::new(name, span);
    quote_spanned!(span=> ::tegula::tile::__private::operator::#name)
}

/// The function that applies an operator, the operator's name, and whether it also assigns.
fn operator(op: &BinOp) -> Option<(&'static str, &'static str, bool)> {
    let symbol = quote!(#op).to_string();
    let comparisons = [("==", "Eq"), ("!=", "Ne"), ("<", "Lt"), ("<=", "Le"), (">", "Gt"), (">=", "Ge")];
    if let Some((_, name)) = comparisons.into_iter().find(|&(own, _)| own == symbol) {
        return Some(("compare", name, false));
    }
    let arithmetic = [("+", "Add"), ("-", "Sub"), ("*", "Mul"), ("/", "Div"), ("%", "Rem")];
    let bitwise = [("&", "And"), ("|", "Or"), ("^", "Xor"), ("<<", "Shl"), (">>", "Shr")];
    let (_, name) = arithmetic.into_iter().chain(bitwise).find(|&(own, _)| own == symbol.trim_end_matches('='))?;
    Some((if matches!(name, "Shl" | "Shr") { "shift" } else { "binary" }, name, symbol.ends_with('=')))
}

fn unsupported(expr: &Expr) -> &'static str {
    match expr {
        Expr::Let(_) => "kernels have no `if let` or `while let`: use `match`",
        Expr::Unsafe(_) | Expr::RawAddr(_) => "kernels are safe code",
        Expr::Try(_) => "kernels have no `?`: use `assert!` to fail the launch",
        Expr::Range(_) => "a range belongs in a `for` loop; `view` and `slice` take part of a tile",
        Expr::Break(_) => "a loop in a kernel has no value: assign to a variable, then `break`",
        _ => "kernels do not support this kind of expression",
    }
}
