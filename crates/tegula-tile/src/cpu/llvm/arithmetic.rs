//! The scalar functions, with the bits that `tegula_math` gives. What is not written out here goes to its evaluators.

use tegula_core::DType;
use tegula_math::{Evaluator, Function};

use super::printer::{Home, Printer};
use super::text::{self, BIT, I32, Kind, Value};
use super::{Site, elementary};
use crate::cpu::routines::apart;
use crate::ir::{Binary, Compare, Instruction, Op, Program, Unary};

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

pub fn is_written_out(function: Binary, dtype: DType) -> bool {
    use Binary::*;
    !(matches!(function, FloorDiv | Remainder | Pow | Atan2 | ShiftLeft | ShiftRight)
        || function == Rem && dtype.is_float())
}

/// Whether an instruction is a scalar function that has no code here.
pub fn needs_site(program: &Program, Instruction { op, operands, results, .. }: &Instruction) -> bool {
    use Unary::*;
    match *op {
        Op::Unary(Exp | Ln | Sin | Cos) => program[operands[0]].dtype == DType::F64,
        Op::Unary(function) => {
            !matches!(function, Neg | Abs | Not | Floor | Ceil | Trunc | Round | RoundTiesEven | Sqrt)
        }
        Op::Binary(function) => !is_written_out(function, program[operands[0]].dtype),
        // Going by way of `f32` would round twice.
        Op::Cast => is_half(program[results[0]].dtype) && program[operands[0]].dtype != DType::F32,
        _ => false,
    }
}

impl Printer<'_> {
    pub fn arithmetic(&mut self, instruction: &Instruction) -> Home {
        let Instruction { op, operands, results, .. } = instruction;
        let (from, to) = (self.program[operands[0]].dtype, self.program[results[0]].dtype);
        let x = Vec::from_iter(operands.iter().map(|&reg| self.value(reg)));
        let code = &mut self.code;
        let value = match *op {
            _ if needs_site(self.program, instruction) => self.at_site(op, &x, [from, to]),
            Op::Select => code.select(&x[0], &x[1], &x[2]),
            Op::Bitcast => code.convert("bitcast", &x[0], Kind::of(to)),
            _ => {
                let x = Vec::from_iter(x.iter().map(|operand| widen(code, operand, from)));
                let [from, wide] = [from, to].map(|dtype| if is_half(dtype) { DType::F32 } else { dtype });
                let result = match *op {
                    Op::Unary(function) => unary(code, function, &x[0], from),
                    Op::Binary(function) => binary(code, function, &x[0], &x[1], from),
                    Op::Compare(comparison) => compare(code, comparison, &x[0], &x[1], from),
                    _ => cast(code, &x[0], from, wide),
                };
                narrow(code, &result, to)
            }
        };
        let first = match (op, &Vec::from_iter(operands.iter().map(|&reg| self.home(reg)))[..]) {
            (
                Op::Binary(Binary::Add),
                [Home::Ramp(_, first), Home::Value(shift)] | [Home::Value(shift), Home::Ramp(_, first)],
            ) if !shift.is_vector() => self.code.binary("add", first, shift),
            (Op::Binary(Binary::Sub), [Home::Ramp(_, first), Home::Value(shift)]) if !shift.is_vector() => {
                self.code.binary("sub", first, shift)
            }
            (Op::Cast, [Home::Ramp(_, first)]) if value.ty.kind == I32 => first.clone(),
            _ => return Home::Value(value),
        };
        Home::Ramp(value, first)
    }

    fn at_site(&mut self, op: &Op, operands: &[Value], [from, to]: [DType; 2]) -> Value {
        let function = match *op {
            Op::Unary(function) => Function::Unary(function),
            Op::Binary(function) => Function::Binary(function),
            _ => Function::Cast(to),
        };
        let (lanes, end) = (operands.iter().map(|value| value.ty.lanes).max().unwrap_or(1), self.room.end);
        let slots @ [.., result] = [from, from, to].map(|dtype| self.room.allocate(dtype, lanes));
        for (operand, slot) in operands.iter().zip(slots) {
            let (operand, address) = (self.code.spread(operand, lanes), self.address(slot));
            super::memory::store(&mut self.code, &address, &operand);
        }
        let (evaluator, is_binary) = (Evaluator::new(self.isa, function, from), operands.len() == 2);
        self.call_site(Site::Compute(Box::new(move |file| {
            let [a, b, out] = apart::<u8, 3>(file, slots);
            evaluator.apply(&[a, if is_binary { b } else { &[] }, &[]], out);
        })));
        self.room.end = end;
        let address = self.address(result);
        super::memory::load(&mut self.code, Kind::of(to).times(lanes), &address)
    }
}

/// A 16-bit float becomes an `f32`, and any other value stays.
pub fn widen(code: &mut text::Function, x: &Value, dtype: DType) -> Value {
    match dtype {
        DType::F16 => {
            let half = code.convert("bitcast", x, Kind::Half);
            code.convert("fpext", &half, Kind::Float)
        }
        DType::BF16 => {
            let low = code.convert("zext", x, I32);
            let high = code.binary("shl", &low, &low.ty.int(16));
            code.convert("bitcast", &high, Kind::Float)
        }
        _ => x.clone(),
    }
}

/// The reverse of [`widen`], rounding to the nearest even.
pub fn narrow(code: &mut text::Function, x: &Value, dtype: DType) -> Value {
    match dtype {
        DType::F16 => {
            let half = code.convert("fptrunc", x, Kind::Half);
            code.convert("bitcast", &half, Kind::of(dtype))
        }
        DType::BF16 => {
            let bits = code.convert("bitcast", x, I32);
            let high = code.binary("lshr", &bits, &bits.ty.int(16));
            let odd = code.binary("and", &high, &bits.ty.int(1));
            let bias = code.binary("add", &odd, &bits.ty.int(0x7fff));
            let sum = code.binary("add", &bits, &bias);
            let rounded = code.binary("lshr", &sum, &bits.ty.int(16));
            let (is_nan, quiet) = (code.compare("fcmp uno", x, x), code.binary("or", &high, &bits.ty.int(0x40)));
            let chosen = code.select(&is_nan, &quiet, &rounded);
            code.convert("trunc", &chosen, Kind::of(dtype))
        }
        _ => x.clone(),
    }
}

fn unary(code: &mut text::Function, function: Unary, x: &Value, dtype: DType) -> Value {
    let intrinsic = match function {
        Unary::Neg if dtype.is_float() => return code.define(x.ty, format_args!("fneg {x}")),
        Unary::Neg => return code.binary("sub", &x.ty.zero(), x),
        Unary::Not => return code.not(x),
        Unary::Exp => return elementary::exp(code, x),
        Unary::Ln => return elementary::ln(code, x),
        Unary::Sin => return elementary::sine(code, x, 0.0),
        Unary::Cos => return elementary::sine(code, x, 0.5),
        Unary::Abs if dtype.is_float() => "fabs",
        Unary::Abs if dtype.is_signed() => return code.function("abs", &[x, &BIT.times(1).int(0)]),
        Unary::Abs => return x.clone(),
        Unary::Floor => "floor",
        Unary::Ceil => "ceil",
        Unary::Trunc => "trunc",
        Unary::Round => "round",
        Unary::RoundTiesEven => "roundeven",
        _ => "sqrt",
    };
    code.function(intrinsic, &[x])
}

pub fn binary(code: &mut text::Function, function: Binary, a: &Value, b: &Value, dtype: DType) -> Value {
    use Binary::*;
    let ([a, b], is_float, is_signed) = (&code.alike([a, b]), dtype.is_float(), dtype.is_signed());
    let instruction = match function {
        Add if is_float => "fadd",
        Sub if is_float => "fsub",
        Mul if is_float => "fmul",
        Div if is_float => "fdiv",
        Add => "add",
        Sub => "sub",
        Mul => "mul",
        And => "and",
        Or => "or",
        Xor => "xor",
        Div => return divide(code, a, b, dtype),
        Rem => {
            let quotient = divide(code, a, b, dtype);
            let product = code.binary("mul", &quotient, b);
            let (rest, is_undefined) = (code.binary("sub", a, &product), code.compare("icmp eq", b, &b.ty.zero()));
            return code.select(&is_undefined, &b.ty.zero(), &rest);
        }
        Shl | Shr => {
            let count = code.binary("and", b, &b.ty.int(8 * dtype.size() as i64 - 1));
            return code.binary(
                if function == Shl {
                    "shl"
                } else if is_signed {
                    "ashr"
                } else {
                    "lshr"
                },
                a,
                &count,
            );
        }
        Max | Min if is_float => return code.function(if function == Max { "maxnum" } else { "minnum" }, &[a, b]),
        Maximum | Minimum if is_float => {
            let wins = code.compare(if function == Maximum { "fcmp ogt" } else { "fcmp olt" }, a, b);
            let is_nan = code.compare("fcmp uno", a, a);
            let is_chosen = code.binary("or", &wins, &is_nan);
            return code.select(&is_chosen, a, b);
        }
        Max | Maximum => return code.function(if is_signed { "smax" } else { "umax" }, &[a, b]),
        Min | Minimum => return code.function(if is_signed { "smin" } else { "umin" }, &[a, b]),
        _ => unreachable!("{function:?} is for a site"),
    };
    code.binary(instruction, a, b)
}

/// Of integers. It gives 0 for a divisor of 0, and wraps, where the processor would trap.
fn divide(code: &mut text::Function, a: &Value, b: &Value, dtype: DType) -> Value {
    let is_zero = code.compare("icmp eq", b, &b.ty.zero());
    let negates = if dtype.is_signed() { code.compare("icmp eq", b, &b.ty.int(-1)) } else { BIT.times(1).int(0) };
    let is_special = code.binary("or", &is_zero, &negates);
    let divisor = code.select(&is_special, &b.ty.int(1), b);
    let quotient = if a.is_vector() && !b.is_constant() && dtype.size() <= 4 {
        // No processor divides vectors of integers, and `f64` has the digits to be exact.
        let [a, b] = [a, &divisor].map(|x| cast(code, x, dtype, DType::F64));
        let exact = code.binary("fdiv", &a, &b);
        code.convert(if dtype.is_signed() { "fptosi" } else { "fptoui" }, &exact, Kind::of(dtype))
    } else {
        code.binary(if dtype.is_signed() { "sdiv" } else { "udiv" }, a, &divisor)
    };
    let negated = code.binary("sub", &a.ty.zero(), a);
    let signed = code.select(&negates, &negated, &quotient);
    code.select(&is_zero, &a.ty.zero(), &signed)
}

fn compare(code: &mut text::Function, comparison: Compare, a: &Value, b: &Value, dtype: DType) -> Value {
    let name = format!("{comparison:?}").to_lowercase();
    let family = match comparison {
        Compare::Ne if dtype.is_float() => "fcmp u",
        _ if dtype.is_float() => "fcmp o",
        Compare::Eq | Compare::Ne => "icmp ",
        _ if dtype.is_signed() => "icmp s",
        _ => "icmp u",
    };
    code.compare(&format!("{family}{name}"), a, b)
}

/// As Rust's `as`. Neither type is a 16-bit float.
pub fn cast(code: &mut text::Function, x: &Value, from: DType, to: DType) -> Value {
    let grows = to.size() >= from.size();
    let conversion = match (from.is_float(), to.is_float()) {
        _ if to == DType::Bool => return compare(code, Compare::Ne, x, &x.ty.zero(), from),
        (true, false) => return saturate(code, x, to),
        (true, true) if grows => "fpext",
        (true, true) => "fptrunc",
        (false, true) if from.is_signed() => "sitofp",
        (false, true) => "uitofp",
        _ if !grows => "trunc",
        _ if from.is_signed() => "sext",
        _ => "zext",
    };
    code.convert(conversion, x, Kind::of(to))
}

/// LLVM has an intrinsic for this, but takes its vectors apart.
fn saturate(code: &mut text::Function, x: &Value, to: DType) -> Value {
    let whole = code.convert(if to.is_signed() { "fptosi" } else { "fptoui" }, x, Kind::of(to));
    let bits = 8 * to.size() as i32 - i32::from(to.is_signed());
    let (least, most) = if to.is_signed() { (-1_i64 << bits, !(-1_i64 << bits)) } else { (0, -1) };
    let cases = [("fcmp oge", 2_f64.powi(bits), most), ("fcmp ole", least as f64, least), ("fcmp uno", 0.0, 0)];
    cases.into_iter().fold(whole, |result, (comparison, limit, value)| {
        let applies = code.compare(comparison, x, &x.ty.float(limit));
        code.select(&applies, &result.ty.int(value), &result)
    })
}
