//! Reads the IR's operations from tuples: a name, and then its settings.

use pyo3::prelude::*;
use tegula::bindings::error;
use tegula::bindings::kernels::Code;
use tegula::bindings::kernels::ir::{Atomic, Binary, Compare, Field, Label, Op, Text, Triangle, Unary};

use crate::call::exception;
use crate::convert::{FromPython, choose, item};

macro_rules! by_name {
    ($($kind:ident: $($variant:ident)*;)*) => {$(
        impl FromPython for $kind {
            fn from_python(name: &Bound<'_, PyAny>) -> PyResult<Self> {
                choose(name, &[$((stringify!($variant), $kind::$variant)),*])
            }
        }
    )*};
}

by_name! {
    Unary: Neg Abs Not Floor Ceil Round RoundTiesEven Trunc Sqrt Cbrt Exp Ln Log2 Log10
        Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Erf;
    Binary: Add Sub Mul Div FloorDiv Rem Pow Max Min Atan2 And Or Xor Shl Shr;
    Compare: Eq Ne Lt Le Gt Ge;
    Atomic: Add Min Max And Or Xor Exchange CompareExchange;
    Triangle: Lower Upper;
    Code: InvalidArgument IndexOutOfRange;
}

impl FromPython for Op {
    fn from_python(op: &Bound<'_, PyAny>) -> PyResult<Self> {
        let field = |at: usize| PyResult::Ok(Field { parameter: item(op, at)?, field: item(op, at + 1)? });
        let text = |at: usize| {
            PyResult::Ok(Text { pieces: item(op, at)?, fields: item(op, at + 1)?, conversions: item(op, at + 2)? })
        };
        Ok(match &*item::<String>(op, 0)? {
            "Argument" => Op::Argument(field(1)?),
            "Position" => Op::Position(item(op, 1)?),
            "ArrayExtent" => Op::ArrayExtent { parameter: item(op, 1)?, axis: item(op, 2)? },
            "Bitcast" => Op::Bitcast,
            "Zero" => Op::Zero,
            "Copy" => Op::Copy,
            "Assign" => Op::Assign,
            "Read" => Op::Read(field(1)?),
            "Write" => Op::Write(field(1)?),
            "Update" => Op::Update(item(op, 1)?, field(2)?),
            "Atomic" => Op::Atomic(item(op, 1)?, field(2)?),
            "Load" => Op::Load(field(1)?),
            "Store" => Op::Store(field(1)?),
            "Get" => Op::Get,
            "Set" => Op::Set,
            "Scatter" => Op::Scatter { add: item(op, 1)? },
            "Map" => Op::Map { elements: item(op, 1)? },
            "Reduce" => Op::Reduce { extent: item(op, 1)?, inner: item(op, 2)? },
            "Matmul" => Op::Matmul,
            "If" => Op::If,
            "Loop" => Op::Loop { counted: item(op, 1)? },
            "Scope" => Op::Scope(Label(item(op, 1)?)),
            "Exit" => Op::Exit(Label(item(op, 1)?)),
            "Print" => Op::Print(text(1)?),
            "Fail" => Op::Fail(item(op, 1)?, text(2)?),
            "CustomGradient" => Op::CustomGradient,
            "For" => Op::For { step: 1 },
            "View" => Op::View,
            "ReduceBy" => Op::ReduceBy { op: item(op, 1)?, extent: item(op, 2)?, inner: item(op, 3)? },
            "ScanBy" => Op::ScanBy(item(op, 1)?),
            "Argsort" => Op::Argsort,
            "Fft" => Op::Fft { inverse: item(op, 1)? },
            "Cholesky" => Op::Cholesky,
            "Solve" => Op::Solve { triangle: item(op, 1)?, transposed: item(op, 2)? },
            "Lu" => Op::Lu,
            "Ldlt" => Op::Ldlt,
            name => return Err(exception(error!(Internal, "the IR has no operation {name:?}"))),
        })
    }
}
