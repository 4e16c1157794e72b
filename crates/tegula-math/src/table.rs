//! The table of functions. Where Rust has a function, the variant has its name and its meaning.

use tegula_core::{DType, Result, ensure};

use crate::Exact;

/// The element types for which a function is defined.
#[derive(Clone, Copy)]
enum Domain {
    Any,
    Numbers,
    Floats,
    Integers,
    Bits,
}

impl Domain {
    /// Whether it holds the type, and how an error describes it.
    #[inline]
    fn holds(self, dtype: DType) -> (bool, &'static str) {
        match self {
            Domain::Any => (true, "any type"),
            Domain::Numbers => (dtype != DType::Bool, "numbers"),
            Domain::Floats => (dtype.is_float(), "floats"),
            Domain::Integers => (dtype.is_integer(), "integers"),
            Domain::Bits => (!dtype.is_float(), "integers or bools"),
        }
    }
}

macro_rules! functions {
    ($(#[$doc:meta])* $Kind:ident { $($(#[$note:meta])* $variant:ident $(($($field:ty),*))? = $name:literal on $domain:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $Kind { $($(#[$note])* $variant $(($($field),*))?,)* }

        impl $Kind {
            /// The name by which errors and profiles call it.
            pub fn name(self) -> &'static str {
                match self { $($Kind::$variant { .. } => $name,)* }
            }

            #[inline]
            fn domain(self) -> Domain {
                match self { $($Kind::$variant { .. } => Domain::$domain,)* }
            }

            /// Whether it is defined for operands of this type.
            #[inline]
            pub fn admits(self, dtype: DType) -> bool {
                self.domain().holds(dtype).0
            }

            #[inline]
            pub fn result_type(self, operands: DType) -> Result<DType> {
                let (allowed, wanted) = self.domain().holds(operands);
                ensure!(allowed, DTypeMismatch, "it takes {wanted}, not {operands}");
                Ok(if self.gives_bool() { DType::Bool } else { operands })
            }
        }
    };
}

functions! {
    /// A function of one element. Integers wrap.
    Unary {
        Neg = "neg" on Numbers,
        Abs = "abs" on Numbers,
        /// Zero gives zero.
        Sign = "sign" on Numbers,
        /// A float zero gives 1 or -1, by its sign bit.
        Signum = "signum" on Numbers,
        Relu = "relu" on Numbers,
        Not = "not" on Bits,
        Floor = "floor" on Floats,
        Ceil = "ceil" on Floats,
        /// Ties go away from zero.
        Round = "round_ties_away" on Floats,
        RoundTiesEven = "round" on Floats,
        Trunc = "trunc" on Floats,
        Sqrt = "sqrt" on Floats,
        Rsqrt = "rsqrt" on Floats,
        Cbrt = "cbrt" on Floats,
        Reciprocal = "reciprocal" on Floats,
        Exp = "exp" on Floats,
        Exp2 = "exp2" on Floats,
        Expm1 = "expm1" on Floats,
        Ln = "log" on Floats,
        Log2 = "log2" on Floats,
        Log10 = "log10" on Floats,
        Log1p = "log1p" on Floats,
        Sin = "sin" on Floats,
        Cos = "cos" on Floats,
        Tan = "tan" on Floats,
        Asin = "asin" on Floats,
        Acos = "acos" on Floats,
        Atan = "atan" on Floats,
        Sinh = "sinh" on Floats,
        Cosh = "cosh" on Floats,
        Tanh = "tanh" on Floats,
        Asinh = "asinh" on Floats,
        Acosh = "acosh" on Floats,
        Atanh = "atanh" on Floats,
        Erf = "erf" on Floats,
        Sigmoid = "sigmoid" on Floats,
        Softplus = "softplus" on Floats,
        Gelu = "gelu" on Floats,
        GeluTanh = "gelu_tanh" on Floats,
        Silu = "silu" on Floats,
        HardSwish = "hardswish" on Floats,
        LeakyRelu(Exact<f64>) = "leaky_relu" on Floats,
        Clamp(Exact<f64>, Exact<f64>) = "clamp" on Floats,
        IsNan = "isnan" on Floats,
    }
}

functions! {
    /// A function of two elements of one type. Integers wrap, and dividing one by zero gives 0.
    Binary {
        Add = "add" on Numbers,
        Sub = "sub" on Numbers,
        Mul = "mul" on Numbers,
        /// Integers round toward zero.
        Div = "div" on Numbers,
        FloorDiv = "floor_divide" on Numbers,
        /// Has the sign of the dividend.
        Rem = "fmod" on Numbers,
        /// Has the sign of the divisor.
        Remainder = "remainder" on Numbers,
        Pow = "pow" on Numbers,
        /// Skips NaN, as does `Min`.
        Max = "fmax" on Numbers,
        Min = "fmin" on Numbers,
        /// Propagates NaN, as does `Minimum`.
        Maximum = "maximum" on Any,
        Minimum = "minimum" on Any,
        Atan2 = "atan2" on Floats,
        And = "and" on Bits,
        Or = "or" on Bits,
        Xor = "xor" on Bits,
        /// Takes the count modulo the width, as does `Shr`.
        Shl = "wrapping_shl" on Integers,
        Shr = "wrapping_shr" on Integers,
        /// A count that is negative or too large shifts every bit out, as with `ShiftRight`.
        ShiftLeft = "shift_left" on Integers,
        ShiftRight = "shift_right" on Integers,
        Equal = "eq" on Any,
        NotEqual = "ne" on Any,
        Less = "lt" on Any,
        LessOrEqual = "le" on Any,
    }
}

impl Unary {
    #[inline]
    pub fn gives_bool(self) -> bool {
        matches!(self, Unary::IsNan)
    }

    /// Whether a product or a convolution can apply it as it writes its result.
    pub fn is_activation(self) -> bool {
        use Unary::*;
        matches!(self, Relu | LeakyRelu(_) | Clamp(..) | Gelu | GeluTanh | Silu | HardSwish | Sigmoid | Tanh)
    }
}

impl Binary {
    #[inline]
    pub fn gives_bool(self) -> bool {
        matches!(self, Binary::Equal | Binary::NotEqual | Binary::Less | Binary::LessOrEqual)
    }

    /// Whether a reduction may apply it in any order, apart from rounding.
    pub fn is_associative(self) -> bool {
        use Binary::*;
        matches!(self, Add | Mul | Min | Max | Minimum | Maximum | And | Or | Xor)
    }
}
