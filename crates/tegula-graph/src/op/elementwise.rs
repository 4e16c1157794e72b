use smallvec::SmallVec;
use tegula_core::{DType, Result, ensure};

use super::{Exact, Op};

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
    #[inline]
    fn check(self, dtype: DType) -> Result<()> {
        let (allowed, wanted) = match self {
            Domain::Any => return Ok(()),
            Domain::Numbers => (dtype != DType::Bool, "numbers"),
            Domain::Floats => (dtype.is_float(), "floats"),
            Domain::Integers => (dtype.is_integer(), "integers"),
            Domain::Bits => (!dtype.is_float(), "integers or bools"),
        };
        ensure!(allowed, DTypeMismatch, "it takes {wanted}, not {dtype}");
        Ok(())
    }
}

macro_rules! functions {
    ($(#[$doc:meta])* $Kind:ident { $($(#[$note:meta])* $variant:ident $(($($field:ty),*))? = $name:literal on $domain:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $Kind { $($(#[$note])* $variant $(($($field),*))?,)* }

        impl $Kind {
            pub fn name(self) -> &'static str {
                match self { $($Kind::$variant { .. } => $name,)* }
            }

            #[inline]
            fn domain(self) -> Domain {
                match self { $($Kind::$variant { .. } => Domain::$domain,)* }
            }
        }
    };
}

functions! {
    /// A function of one element. Integers wrap.
    Unary {
        Neg = "neg" on Numbers,
        Abs = "abs" on Numbers,
        Sign = "sign" on Numbers,
        Relu = "relu" on Numbers,
        Not = "not" on Bits,
        Floor = "floor" on Floats,
        Ceil = "ceil" on Floats,
        /// Ties go to the even neighbour.
        Round = "round" on Floats,
        Trunc = "trunc" on Floats,
        Sqrt = "sqrt" on Floats,
        Rsqrt = "rsqrt" on Floats,
        Reciprocal = "reciprocal" on Floats,
        Exp = "exp" on Floats,
        Expm1 = "expm1" on Floats,
        Log = "log" on Floats,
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
        Fmod = "fmod" on Numbers,
        /// Has the sign of the divisor.
        Remainder = "remainder" on Numbers,
        Pow = "pow" on Numbers,
        Max = "maximum" on Any,
        Min = "minimum" on Any,
        Atan2 = "atan2" on Floats,
        And = "and" on Bits,
        Or = "or" on Bits,
        Xor = "xor" on Bits,
        /// A count that is negative or too large shifts every bit out.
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
    pub fn result_type(self, operand: DType) -> Result<DType> {
        self.domain().check(operand)?;
        Ok(if self == Unary::IsNan { DType::Bool } else { operand })
    }

    /// Whether it can be part of an [`Epilogue`](super::Epilogue).
    pub fn is_activation(self) -> bool {
        use Unary::*;
        matches!(self, Relu | LeakyRelu(_) | Clamp(..) | Gelu | GeluTanh | Silu | Sigmoid | Tanh)
    }
}

impl Binary {
    #[inline]
    pub fn result_type(self, operands: DType) -> Result<DType> {
        self.domain().check(operands)?;
        Ok(if self.is_comparison() { DType::Bool } else { operands })
    }

    #[inline]
    pub fn is_comparison(self) -> bool {
        matches!(self, Binary::Equal | Binary::NotEqual | Binary::Less | Binary::LessOrEqual)
    }
}

/// One step of an [`Op::Map`]. The last one gives the result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// An [elementwise](Op::is_elementwise) op other than a map.
    pub op: Op,
    /// Positions in the list of the map's inputs followed by the results of its instructions.
    pub operands: SmallVec<[usize; 3]>,
    pub dtype: DType,
}
