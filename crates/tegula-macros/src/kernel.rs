//! `#[kernel]`: the function that a host calls, with both copies of the body inside it.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{FnArg, GenericParam, Ident, ItemFn, Pat, Result, ReturnType, Type};

use crate::function::{check_signature, cpu_attributes, ir_attributes};
use crate::translate::{Origin, Target, Translator, block_name, refuse, staged_type, ungrouped_type};

/// One parameter, in each of the places where it appears.
struct Parameter {
    host: TokenStream,
    argument: TokenStream,
    bind: TokenStream,
    pass: TokenStream,
    declare: TokenStream,
}

pub fn expand(item: ItemFn) -> Result<TokenStream> {
    let ItemFn { attrs, vis, sig, block } = &item;
    check_signature(sig)?;
    if let ReturnType::Type(_, ty) = &sig.output {
        return refuse(ty, "a kernel returns nothing: it writes its results to a `&mut Array`");
    }
    let (_, cpu_body) = Translator::new(Target::Cpu, Origin::Kernel, [&sig.generics]).function(sig, block)?;
    let (staged_names, ir_body) = Translator::new(Target::Ir, Origin::Kernel, [&sig.generics]).function(sig, block)?;

    let task = Ident::new("task", Span::mixed_site());
    let parameters = sig.inputs.iter().zip(staged_names).enumerate();
    let parameters = parameters.map(|(index, (input, staged))| parameter(input, index, &staged, &task));
    let parameters = parameters.collect::<Result<Vec<_>>>()?;
    let each = |part: fn(&Parameter) -> &TokenStream| parameters.iter().map(part);
    let (host, arguments) = (each(|p| &p.host), each(|p| &p.argument));
    let (bind, pass, declare) = (each(|p| &p.bind), each(|p| &p.pass), each(|p| &p.declare));

    let (generics, bounds) = (&sig.generics.params, &sig.generics.where_clause);
    let instance = generics.iter().map(|parameter| match parameter {
        GenericParam::Type(ty) => Ok(&ty.ident),
        GenericParam::Const(constant) => Ok(&constant.ident),
        GenericParam::Lifetime(lifetime) => refuse(lifetime, "a kernel is generic over types and constants only"),
    });
    let instance = instance.collect::<Result<Vec<_>>>()?;
    let instance = quote!(::<#(#instance),*>);
    let (name, inputs, block) = (&sig.ident, &sig.inputs, block_name());
    let (label, private) = (name.to_string(), quote!(::tegula::tile::__private));
    let (cpu_attributes, ir_attributes) = (cpu_attributes(), ir_attributes());
    Ok(quote! {
        #(#attrs)*
        #[allow(clippy::too_many_arguments)]
        #vis fn #name<'launch, #generics>(#(#host),*) -> ::tegula::tile::Launch<'launch> #bounds {
            #cpu_attributes
            fn __cpu<#generics>(#block: &#private::cpu::Block, #inputs) #bounds { #cpu_body }

            fn __entry<#generics>(#task: &#private::cpu::Task<'_>) #bounds {
                #task.isa().vectorize(#[inline(always)] || {
                    #(#bind)*
                    #task.for_each_block(#[inline(always)] |#block| __cpu #instance(#block, #(#pass),*));
                });
            }

            #ir_attributes
            fn __stage<#generics>() #bounds {
                #(#declare)*
                let _: #private::stage::Staged<()> = { #ir_body };
            }

            ::core::convert::From::from(#private::Call {
                kernel: #private::Kernel::new(#label, __entry #instance, __stage #instance),
                arguments: ::std::vec![#(#arguments),*],
            })
        }
    })
}

fn parameter(input: &FnArg, index: usize, staged: &TokenStream, task: &Ident) -> Result<Parameter> {
    let FnArg::Typed(typed) = input else { return refuse(input, "a kernel is a free function, not a method") };
    let Pat::Ident(pattern) = &*typed.pat else { return refuse(&typed.pat, "a kernel's parameter is a plain name") };
    let (name, ty) = (&pattern.ident, ungrouped_type(&typed.ty));
    let (label, staged_ty) = (name.to_string(), staged_type(ty));
    let private = quote_spanned!(ty.span()=> ::tegula::tile::__private);
    let bound = Ident::new(&format!("bound{index}"), Span::mixed_site());
    let Type::Reference(reference) = ty else {
        return Ok(Parameter {
            host: quote!(#name: #ty),
            argument: quote_spanned!(ty.span()=> #private::Argument::value(#name)),
            bind: quote_spanned!(ty.span()=> let #bound = #task.value::<#ty>(#index);),
            pass: bound.into_token_stream(),
            declare: quote_spanned!(ty.span()=> let #staged = #private::stage::value_parameter::<#ty>(#label);),
        });
    };
    let (mutability, array) = (reference.mutability, &reference.elem);
    let writable = mutability.is_some();
    let access = if writable { quote!(Write) } else { quote!(Read) };
    Ok(Parameter {
        host: quote!(#name: &'launch #mutability ::tegula::Tensor),
        argument: quote!(#private::Argument::#access(#name)),
        bind: quote_spanned!(ty.span()=> let #mutability #bound: #array = #task.array(#index, #writable);),
        pass: quote!(&#mutability #bound),
        declare: quote_spanned! {ty.span()=>
            let #staged: #staged_ty = #private::stage::array_parameter(#label, #writable);
        },
    })
}
