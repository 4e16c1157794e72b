//! Method and operator forms of the commonest ops. Each gives a `Result`: `((&a + &b)? * 2.0)?.relu()?`.

use tegula_core::{DType, Result};

use super::Tensor;
use crate::ops::{self, Axes};
use crate::{Extents, ScalarOrTensor};

macro_rules! methods {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {
        impl Tensor {$(
            #[doc = concat!("See [`ops::", stringify!($name), "`].")]
            #[inline]
            pub fn $name(&self, $($argument: $kind),*) -> Result<Tensor> {
                ops::$name(self, $($argument),*)
            }
        )*}
    };
}

methods! {
    cast(dtype: DType);
    contiguous();
    reshape(shape: impl Into<Extents>);
    broadcast_to(shape: impl Into<Extents>);
    permute(order: impl Axes);
    transpose(first: i64, second: i64);
    flatten(first: i64, last: i64);
    squeeze(axes: impl Axes);
    unsqueeze(axis: i64);
    matmul(other: &Tensor);
    sum(axes: impl Axes, keep_axes: bool);
    mean(axes: impl Axes, keep_axes: bool);
    argmax(axis: i64, keep_axis: bool);
    softmax(axis: i64);
    abs();
    sqrt();
    exp();
    log();
    tanh();
    sigmoid();
    relu();
    gelu();
    silu();
}

macro_rules! operators {
    ($($Trait:ident $method:ident $op:ident,)*) => {$(
        operators!(@left $Trait $method $op: Tensor, &Tensor);
        operators!(@right $Trait $method $op: f64, i64);
    )*};
    (@left $Trait:ident $method:ident $op:ident: $($Left:ty),*) => {$(
        impl<'a, Right: Into<ScalarOrTensor<'a>>> std::ops::$Trait<Right> for $Left {
            type Output = Result<Tensor>;

            #[inline]
            fn $method(self, other: Right) -> Result<Tensor> {
                ops::$op(self, other)
            }
        }
    )*};
    (@right $Trait:ident $method:ident $op:ident: $($Left:ty),*) => {$(
        operators!(@scalar $Trait $method $op: $Left, Tensor);
        operators!(@scalar $Trait $method $op: $Left, &Tensor);
    )*};
    (@scalar $Trait:ident $method:ident $op:ident: $Left:ty, $Right:ty) => {
        impl std::ops::$Trait<$Right> for $Left {
            type Output = Result<Tensor>;

            fn $method(self, other: $Right) -> Result<Tensor> {
                ops::$op(self, other)
            }
        }
    };
}

operators! {
    Add add add,
    Sub sub sub,
    Mul mul mul,
    Div div div,
    Rem rem remainder,
    BitAnd bitand and,
    BitOr bitor or,
    BitXor bitxor xor,
}

macro_rules! prefix_operators {
    ($($Trait:ident $method:ident for $Operand:ty,)*) => {$(
        impl std::ops::$Trait for $Operand {
            type Output = Result<Tensor>;

            fn $method(self) -> Result<Tensor> {
                ops::$method(&self)
            }
        }
    )*};
}

prefix_operators! {
    Neg neg for Tensor,
    Neg neg for &Tensor,
    Not not for Tensor,
    Not not for &Tensor,
}
