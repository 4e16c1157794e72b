//! `#[derive(Value)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DataStruct, DeriveInput, Fields, Ident, Result};

use crate::translate::refuse;

pub fn expand(item: DeriveInput) -> Result<TokenStream> {
    let name = &item.ident;
    let Data::Struct(DataStruct { fields: Fields::Named(fields), .. }) = &item.data else {
        return refuse(name, "only a struct with named fields can derive `Value`");
    };
    if fields.named.is_empty() {
        return refuse(name, "a struct that derives `Value` needs a field");
    }
    let mut reprs = item.attrs.iter().filter(|attribute| attribute.path().is_ident("repr")).peekable();
    if reprs.peek().is_none() || !reprs.all(|repr| repr.parse_args::<Ident>().is_ok_and(|repr| repr == "C")) {
        return refuse(name, "a struct that derives `Value` needs `#[repr(C)]`, and no other `repr`");
    }

    let private = quote!(::tegula::tile::__private);
    let (mut zeros, mut zipped) = (vec![], vec![]);
    for field in &fields.named {
        let (member, ty) = (&field.ident, &field.ty);
        let value = quote_spanned!(ty.span()=> <#ty as ::tegula::tile::Value>);
        zeros.push(quote!(#member: #value::ZERO));
        zipped.push(quote! {
            #member: #value::zip_fields(
                self.#member, other.#member, offset + ::core::mem::offset_of!(Self, #member), visitor,
            )
        });
    }
    let (generics, arguments, bounds) = item.generics.split_for_impl();
    Ok(quote! {
        // Sound because the struct is not `PLAIN`, and each field is visited at its own aligned offset.
        #[automatically_derived]
        unsafe impl #generics ::tegula::tile::Value for #name #arguments #bounds {
            type Component = u8;
            type Class = #private::Composite;
            const ZERO: Self = Self { #(#zeros),* };
            const PLAIN: bool = false;

            #[inline(always)]
            fn zip_fields(self, other: Self, offset: usize, visitor: &mut impl #private::FieldVisitor) -> Self {
                Self { #(#zipped),* }
            }
        }

        #[automatically_derived]
        impl #generics #private::Fill<Self> for #name #arguments #bounds {
            #[inline(always)]
            fn convert(self) -> Self {
                self
            }
        }
    })
}
