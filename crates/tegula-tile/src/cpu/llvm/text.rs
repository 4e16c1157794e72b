//! LLVM's assembly language: one function's text, with typed values that may be vectors.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write};
use std::ops::Range;
use std::rc::Rc;

use tegula_core::{DType, Scalar};

use super::launch::bits;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Int(usize),
    Float,
    Double,
    Half,
    Pointer,
}

pub const BIT: Kind = Kind::Int(1);
pub const I32: Kind = Kind::Int(32);

/// With one lane, a scalar.
#[derive(Clone, Copy, PartialEq)]
pub struct Type {
    pub kind: Kind,
    pub lanes: usize,
}

/// It prints with its type, as most operands do.
#[derive(Clone)]
pub struct Value {
    pub name: Rc<str>,
    pub ty: Type,
}

#[derive(Clone, Copy)]
pub struct Block(usize);

impl Kind {
    /// The 16-bit floats are held as their bits.
    pub fn of(dtype: DType) -> Kind {
        match dtype {
            DType::Bool => BIT,
            DType::F32 => Kind::Float,
            DType::F64 => Kind::Double,
            _ => Kind::Int(8 * dtype.size()),
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            Kind::Int(bits) => bits.div_ceil(8),
            Kind::Half => 2,
            Kind::Float => 4,
            Kind::Double | Kind::Pointer => 8,
        }
    }

    pub fn times(self, lanes: usize) -> Type {
        Type { kind: self, lanes }
    }
}

impl Type {
    /// As the names of intrinsics spell it.
    pub fn suffix(self) -> String {
        let element = match self.kind {
            Kind::Int(bits) => format!("i{bits}"),
            Kind::Pointer => "p0".into(),
            float => format!("f{}", 8 * float.bytes()),
        };
        if self.lanes == 1 { element } else { format!("v{}{element}", self.lanes) }
    }

    pub fn named(self, name: impl Into<Rc<str>>) -> Value {
        Value { name: name.into(), ty: self }
    }

    pub fn zero(self) -> Value {
        self.named("zeroinitializer")
    }

    /// The same integer in each lane.
    pub fn int(self, value: i64) -> Value {
        self.repeating(if self.kind == BIT { (value != 0).to_string() } else { value.to_string() })
    }

    /// `value` must be exact in this type.
    pub fn float(self, value: f64) -> Value {
        self.repeating(format!("0x{:016X}", value.to_bits()))
    }

    pub fn list(self, items: impl IntoIterator<Item = impl Display>) -> Value {
        let items = Vec::from_iter(items.into_iter().map(|item| format!("{} {item}", self.kind.times(1))));
        self.named(format!("<{}>", items.join(", ")))
    }

    fn repeating(self, scalar: String) -> Value {
        self.named(if self.lanes == 1 { scalar } else { format!("splat ({} {scalar})", self.kind.times(1)) })
    }
}

pub fn int(value: usize) -> Value {
    I32.times(1).int(value as i64)
}

pub fn constant(dtype: DType, value: Scalar) -> Value {
    let ty = Kind::of(dtype).times(1);
    match ty.kind {
        Kind::Int(width) => ty.int((bits(dtype, value) as i64) << (64 - width) >> (64 - width)),
        _ => ty.float(value.cast(dtype).to()),
    }
}

impl Value {
    pub fn is_constant(&self) -> bool {
        !self.name.starts_with('%')
    }

    pub fn is_vector(&self) -> bool {
        self.ty.lanes > 1
    }
}

#[derive(Default)]
pub struct Function {
    /// What runs first: variables, and what the launch gives.
    entry: String,
    body: String,
    declarations: BTreeSet<String>,
    names: usize,
}

impl Function {
    pub fn finish(self, header: &str) -> String {
        let declarations = Vec::from_iter(self.declarations).join("\n");
        format!("{header} {{\n{}{}  ret void\n}}\n{declarations}\n", self.entry, self.body)
    }

    pub fn effect(&mut self, instruction: fmt::Arguments<'_>) {
        _ = writeln!(self.body, "  {instruction}");
    }

    pub fn define(&mut self, ty: Type, instruction: fmt::Arguments<'_>) -> Value {
        self.names += 1;
        let value = ty.named(format!("%v{}", self.names));
        self.effect(format_args!("{} = {instruction}", value.name));
        value
    }

    /// What `write` writes goes to the start of the function.
    pub fn at_entry<R>(&mut self, write: impl FnOnce(&mut Self) -> R) -> R {
        std::mem::swap(&mut self.entry, &mut self.body);
        let result = write(self);
        std::mem::swap(&mut self.entry, &mut self.body);
        result
    }

    /// The address of a new variable.
    pub fn variable(&mut self, ty: Type) -> Value {
        self.at_entry(|code| code.define(Kind::Pointer.times(1), format_args!("alloca {ty}")))
    }

    pub fn load(&mut self, ty: Type, address: &Value) -> Value {
        self.define(ty, format_args!("load {ty}, {address}, align {}", ty.kind.bytes()))
    }

    pub fn store(&mut self, address: &Value, value: &Value) {
        self.effect(format_args!("store {value}, {address}, align {}", value.ty.kind.bytes()));
    }

    /// The address some bytes further on, or one for each lane.
    pub fn offset(&mut self, address: &Value, bytes: &Value) -> Value {
        self.define(Kind::Pointer.times(bytes.ty.lanes), format_args!("getelementptr i8, {address}, {bytes}"))
    }

    /// Repeats a scalar in each lane. A vector stays as it is.
    pub fn spread(&mut self, value: &Value, lanes: usize) -> Value {
        let ty = value.ty.kind.times(lanes);
        match &*value.name {
            _ if lanes == 1 || value.is_vector() => value.clone(),
            "zeroinitializer" => ty.zero(),
            name if value.is_constant() => ty.repeating(name.into()),
            _ => {
                let first = self.define(ty, format_args!("insertelement {ty} poison, {value}, i32 0"));
                self.define(ty, format_args!("shufflevector {first}, {ty} poison, {}", I32.times(lanes).zero()))
            }
        }
    }

    /// The values with as many lanes as the widest.
    pub fn alike<const N: usize>(&mut self, values: [&Value; N]) -> [Value; N] {
        let lanes = values.iter().map(|value| value.ty.lanes).max().unwrap_or(1);
        values.map(|value| self.spread(value, lanes))
    }

    pub fn binary(&mut self, operation: &str, a: &Value, b: &Value) -> Value {
        let [a, b] = self.alike([a, b]);
        self.define(a.ty, format_args!("{operation} {a}, {}", b.name))
    }

    /// `comparison` is such as `icmp ult`.
    pub fn compare(&mut self, comparison: &str, a: &Value, b: &Value) -> Value {
        let result = self.binary(comparison, a, b);
        Value { ty: BIT.times(result.ty.lanes), ..result }
    }

    pub fn not(&mut self, value: &Value) -> Value {
        self.binary("xor", value, &value.ty.int(-1))
    }

    pub fn select(&mut self, condition: &Value, yes: &Value, no: &Value) -> Value {
        let [_, yes, no] = self.alike([condition, yes, no]);
        self.define(yes.ty, format_args!("select {condition}, {yes}, {no}"))
    }

    pub fn convert(&mut self, conversion: &str, value: &Value, kind: Kind) -> Value {
        let ty = kind.times(value.ty.lanes);
        if ty == value.ty { value.clone() } else { self.define(ty, format_args!("{conversion} {value} to {ty}")) }
    }

    pub fn lane(&mut self, value: &Value, lane: &Value) -> Value {
        match value.is_vector() {
            true => self.define(value.ty.kind.times(1), format_args!("extractelement {value}, {lane}")),
            false => value.clone(),
        }
    }

    /// Each lane of the result is the lane that `order` names, counting on from `a` into `b`.
    pub fn shuffle(&mut self, a: &Value, b: &Value, order: impl ExactSizeIterator<Item = usize>) -> Value {
        let order = I32.times(order.len()).list(order);
        self.define(a.ty.kind.times(order.ty.lanes), format_args!("shufflevector {a}, {b}, {order}"))
    }

    /// Some lanes of a vector.
    pub fn part(&mut self, value: &Value, lanes: Range<usize>) -> Value {
        if lanes.len() == 1 { self.lane(value, &int(lanes.start)) } else { self.shuffle(value, value, lanes) }
    }

    /// Of square matrices that lie side by side, given as their rows. Each round exchanges blocks of one size across
    /// the diagonals.
    pub fn transpose(&mut self, vectors: &mut [Value]) {
        let (rows, lanes) = (vectors.len(), vectors[0].ty.lanes);
        for size in (0..rows.ilog2()).map(|round| 1 << round) {
            for row in (0..rows).filter(|row| row & size == 0) {
                let (a, b) = (&vectors[row], &vectors[row + size]);
                let order =
                    |shift| (0..lanes).map(move |at| shift + if at & size == 0 { at } else { lanes + at - size });
                (vectors[row], vectors[row + size]) = (self.shuffle(a, b, order(0)), self.shuffle(a, b, order(size)));
            }
        }
    }

    /// A mask as one integer, with a bit for each lane.
    pub fn bits(&mut self, mask: &Value) -> Value {
        let ty = Kind::Int(mask.ty.lanes).times(1);
        self.define(ty, format_args!("bitcast {mask} to {ty}"))
    }

    pub fn any(&mut self, mask: &Value) -> Value {
        let bits = self.bits(mask);
        self.compare("icmp ne", &bits, &bits.ty.zero())
    }

    pub fn all(&mut self, mask: &Value) -> Value {
        let bits = self.bits(mask);
        self.compare("icmp eq", &bits, &bits.ty.int(-1))
    }

    /// The number of the lowest bit that is set.
    pub fn lowest(&mut self, bits: &Value) -> Value {
        let count = self.function("cttz", &[bits, &BIT.times(1).int(0)]);
        self.convert(if bits.ty.kind.bytes() > 4 { "trunc" } else { "zext" }, &count, I32)
    }

    /// An intrinsic that is named for the type of its first operand, and gives that type.
    pub fn function(&mut self, name: &str, operands: &[&Value]) -> Value {
        let ty = operands[0].ty;
        let call = self.call(&ty, &format!("{name}.{}", ty.suffix()), operands);
        self.define(ty, format_args!("{call}"))
    }

    /// The text of a call of any intrinsic.
    pub fn call(&mut self, result: &dyn Display, name: &str, operands: &[&Value]) -> String {
        let listed = |show: fn(&&Value) -> String| Vec::from_iter(operands.iter().map(show)).join(", ");
        self.declarations.insert(format!("declare {result} @llvm.{name}({})", listed(|value| value.ty.to_string())));
        format!("call {result} @llvm.{name}({})", listed(|value| value.to_string()))
    }

    pub fn block(&mut self) -> Block {
        self.names += 1;
        Block(self.names)
    }

    /// Goes on writing in a block. The one before must have been ended.
    pub fn enter(&mut self, block: Block) {
        _ = writeln!(self.body, "b{}:", block.0);
    }

    /// Ends the block. What follows is unreachable, until a block is entered by [`land`](Self::land).
    pub fn leave(&mut self, instruction: fmt::Arguments<'_>) {
        self.effect(instruction);
        let dead = self.block();
        self.enter(dead);
    }

    pub fn jump(&mut self, block: Block) {
        self.leave(format_args!("br {block}"));
    }

    /// Runs on into a block.
    pub fn land(&mut self, block: Block) {
        self.effect(format_args!("br {block}"));
        self.enter(block);
    }

    pub fn jump_unless(&mut self, condition: &Value, block: Block) {
        let next = self.block();
        self.effect(format_args!("br {condition}, {next}, {block}"));
        self.enter(next);
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            kind if self.lanes > 1 => write!(f, "<{} x {}>", self.lanes, kind.times(1)),
            Kind::Int(bits) => write!(f, "i{bits}"),
            Kind::Float => f.write_str("float"),
            Kind::Double => f.write_str("double"),
            Kind::Half => f.write_str("half"),
            Kind::Pointer => f.write_str("ptr"),
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.ty, self.name)
    }
}

impl Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "label %b{}", self.0)
    }
}
