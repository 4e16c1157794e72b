//! The operators of the Rust front end. Each is a unit struct that carries a scalar function through generic code.

use tegula_core::{DType, Scalar, with_element};
use tegula_math::{Binary, Unary};

/// A unit struct that stands for the operator `OP`.
pub trait Operator<Kind>: Copy {
    const OP: Kind;
    /// Whether it only checks its operands' types, and leaves the computing to an array: see `library::update`.
    const GIVES_RIGHT_OPERAND: bool = false;
    /// The class of operands that it takes: see `Supports`.
    type Needs;
}

/// Numbers, and composites field by field.
pub struct Addition;
pub struct Arithmetic;
pub struct FloatMaths;
pub struct Logic;
pub struct Shifts;
/// Any values, by all their fields.
pub struct Equality;
pub struct Order;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

/// Each is named as Rust's method is, and as its function unless that follows.
macro_rules! operators {
    ($kind:ident { $($needs:ident: $($name:ident $(= $function:ident)?),+;)* }) => {$($(
        #[derive(Clone, Copy)]
        pub struct $name;

        impl Operator<$kind> for $name {
            const OP: $kind = operators!(@first $kind $($function)? $name);
            type Needs = $needs;
        }
    )+)*};
    (@first $kind:ident $function:ident $($name:ident)?) => {
        $kind::$function
    };
}

operators!(Unary {
    Addition: Neg;
    Logic: Not;
    Arithmetic: Abs, Signum;
    FloatMaths: Sqrt, Rsqrt, Exp, Exp2, Ln, Log2, Log10, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh;
    FloatMaths: Cbrt, ExpM1 = Expm1, Ln1p = Log1p, Asinh, Acosh, Atanh;
    FloatMaths: Erf, Sigmoid, Floor, Ceil, Trunc, Round, RoundTiesEven;
});

operators!(Binary {
    Addition: Add, Sub;
    Arithmetic: Mul, Div, Rem, Min, Max, Minimum, Maximum;
    FloatMaths: Powf = Pow, Atan2;
    Logic: And, Or, Xor;
    Shifts: Shl, Shr;
});

operators!(Compare {
    Equality: Eq, Ne;
    Order: Lt, Le, Gt, Ge;
});

impl Compare {
    pub fn evaluate(self, dtype: DType, a: Scalar, b: Scalar) -> bool {
        with_element!(dtype, T => self.holds(a.to::<T>(), b.to()))
    }

    /// The function that gives the answer, and its operands in order.
    pub fn as_function<T>(self, [a, b]: [T; 2]) -> (Binary, [T; 2]) {
        match self {
            Self::Eq => (Binary::Equal, [a, b]),
            Self::Ne => (Binary::NotEqual, [a, b]),
            Self::Lt => (Binary::Less, [a, b]),
            Self::Le => (Binary::LessOrEqual, [a, b]),
            Self::Gt => (Binary::Less, [b, a]),
            Self::Ge => (Binary::LessOrEqual, [b, a]),
        }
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
