//! The scalar operators. Each is a variant for the IR, and a unit struct that carries it through generic code.
//!
//! Integers wrap, division by zero gives 0, and a shift takes its count modulo the width. `Min` and `Max` skip NaN;
//! `Minimum` and `Maximum` propagate it. 16-bit floats are computed in `f32` and rounded after each operation.

use tegula_core::{DType, Element, Scalar, with_element};

use crate::types::number::Primitive;

/// A unit struct that stands for the operator `OP`.
pub trait Operator<Kind>: Copy {
    const OP: Kind;
    /// Whether it only checks its operands' types, and leaves the computing to an array: see `library::update`.
    const GIVES_RIGHT_OPERAND: bool = false;
    /// The class of operands that it takes: see `Supports`.
    type Needs;
}

macro_rules! classes {
    ($($(#[$doc:meta])* $class:ident |$dtype:pat_param| $admits:expr;)*) => {$(
        $(#[$doc])*
        pub struct $class;

        impl $class {
            fn admits($dtype: DType) -> bool {
                $admits
            }
        }
    )*};
}

classes! {
    /// Numbers, and composites field by field.
    Addition |dtype| dtype != DType::Bool;
    Arithmetic |dtype| dtype != DType::Bool;
    FloatMaths |dtype| dtype.is_float();
    Logic |dtype| !dtype.is_float();
    Shifts |dtype| dtype.is_integer();
    /// Any values, by all their fields.
    Equality |_| true;
    Order |_| true;
}

macro_rules! operators {
    ($kind:ident { $($needs:ident: $($name:ident),+;)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $kind { $($($name,)+)* }

        impl $kind {
            /// Whether the operator is defined for this type.
            pub fn admits(self, dtype: DType) -> bool {
                match self { $($(Self::$name)|+ => $needs::admits(dtype),)* }
            }
        }

        $($(
            #[derive(Clone, Copy)]
            pub struct $name;

            impl Operator<$kind> for $name {
                const OP: $kind = $kind::$name;
                type Needs = $needs;
            }
        )+)*
    };
}

operators!(Unary {
    Addition: Neg;
    Logic: Not;
    Arithmetic: Abs, Signum;
    FloatMaths: Sqrt, Rsqrt, Exp, Exp2, Ln, Log2, Log10, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh;
    FloatMaths: Erf, Sigmoid, Floor, Ceil, Trunc, Round, RoundTiesEven;
});

operators!(Binary {
    Addition: Add, Sub;
    Arithmetic: Mul, Div, Rem, Min, Max, Minimum, Maximum;
    FloatMaths: Powf, Atan2;
    Logic: And, Or, Xor;
    Shifts: Shl, Shr;
});

operators!(Compare {
    Equality: Eq, Ne;
    Order: Lt, Le, Gt, Ge;
});

impl Unary {
    pub fn evaluate(self, dtype: DType, x: Scalar) -> Scalar {
        with_element!(dtype, T => x.to::<T>().unary(self).to_scalar())
    }
}

impl Binary {
    pub fn evaluate(self, dtype: DType, a: Scalar, b: Scalar) -> Scalar {
        with_element!(dtype, T => a.to::<T>().binary(self, b.to()).to_scalar())
    }
}

impl Compare {
    pub fn evaluate(self, dtype: DType, a: Scalar, b: Scalar) -> bool {
        with_element!(dtype, T => self.holds(a.to::<T>(), b.to()))
    }

    /// How the answers for the fields of a value are joined, and the answer if it has none.
    #[inline(always)]
    pub(crate) fn over_fields(self) -> (Binary, bool) {
        if matches!(self, Self::Ne) { (Binary::Or, false) } else { (Binary::And, true) }
    }

    #[inline(always)]
    pub(crate) fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Eq => a == b,
            Self::Ne => a != b,
            Self::Lt => a < b,
            Self::Le => a <= b,
            Self::Gt => a > b,
            Self::Ge => a >= b,
        }
    }
}
