//! Reads and writes of single elements, one for each lane. Neighbours go as a vector, and the rest by gather and
//! scatter.

use tegula_core::DType;

use super::arithmetic::{binary, narrow, widen};
use super::prefetch::AHEAD;
use super::printer::{Home, Printer};
use super::text::{BIT, Function, I32, Kind, Type, Value, int};
use crate::cpu::file::Slot;
use crate::ir::{Atomic, Binary, Field, Instruction, Op, Reg};

/// Elements of up to this many scalars are read whole and taken apart, which beats a gather.
const WIDEST_ELEMENT: usize = 4;

/// One scalar field of an array, or a tile.
pub struct Memory {
    pub address: Value,
    pub extents: Vec<Value>,
    /// In bytes. The last is `pitch`.
    strides: Vec<Value>,
    pitch: usize,
    dtype: DType,
}

impl Memory {
    pub fn kind(&self) -> Kind {
        Kind::of(self.dtype)
    }
}

/// What the lanes reach of a [`Memory`].
pub struct Reach {
    /// In bytes: one for all lanes, or one for each.
    pub offset: Home,
    /// Whether the element exists, and the lane is running. `None` if that holds for all.
    pub exists: Option<Value>,
}

/// A `bool` takes a byte.
fn stored(ty: Type) -> Type {
    if ty.kind == BIT { Kind::Int(8).times(ty.lanes) } else { ty }
}

fn from_stored(code: &mut Function, value: Value, kind: Kind) -> Value {
    if kind == BIT { code.compare("icmp ne", &value, &value.ty.zero()) } else { value }
}

fn to_stored(code: &mut Function, value: &Value) -> Value {
    code.convert("zext", value, stored(value.ty).kind)
}

pub fn load(code: &mut Function, ty: Type, address: &Value) -> Value {
    let value = code.load(stored(ty), address);
    from_stored(code, value, ty.kind)
}

pub fn store(code: &mut Function, address: &Value, value: &Value) {
    let value = to_stored(code, value);
    code.store(address, &value);
}

/// From one address on, or from an address for each lane. Lanes outside the mask get zero.
pub fn masked_load(code: &mut Function, ty: Type, address: &Value, mask: &Value) -> Value {
    let name = if address.is_vector() { "gather" } else { "load" };
    let name = format!("masked.{name}.{}.{}", ty.suffix(), address.ty.suffix());
    let call = code.call(&ty, &name, &[address, &int(ty.kind.bytes()), mask, &ty.zero()]);
    code.define(ty, format_args!("{call}"))
}

pub fn masked_store(code: &mut Function, address: &Value, value: &Value, mask: &Value) {
    let name = if address.is_vector() { "scatter" } else { "store" };
    let name = format!("masked.{name}.{}.{}", value.ty.suffix(), address.ty.suffix());
    let call = code.call(&"void", &name, &[value, address, &int(value.ty.kind.bytes()), mask]);
    code.effect(format_args!("{call}"));
}

/// Puts each lane at the start of a run of `run` lanes, with zeros after it.
fn spaced(code: &mut Function, value: &Value, run: usize) -> Value {
    let lanes = value.ty.lanes;
    code.shuffle(value, &value.ty.zero(), (0..lanes * run).map(|at| if at % run == 0 { at / run } else { lanes }))
}

impl Printer<'_> {
    pub fn array(&mut self, Field { parameter, field }: Field) -> Memory {
        let (rank, element) = (self.program.parameters[parameter].rank, &self.program.parameters[parameter].element);
        let ((offset, dtype), pitch, first) =
            (element.fields[field], element.size, self.word(parameter, 0, Kind::Pointer));
        let extents = (0..rank).map(|axis| self.word(parameter, 2 + 2 * axis, I32)).collect();
        let stride = |axis: usize| if axis + 1 == rank { int(pitch) } else { self.word(parameter, 3 + 2 * axis, I32) };
        Memory {
            strides: (0..rank).map(stride).collect(),
            address: self.code.offset(&first, &int(offset)),
            extents,
            pitch,
            dtype,
        }
    }

    pub fn tile(&mut self, slot: Slot) -> Memory {
        let pitch = slot.dtype.size();
        Memory {
            address: self.address(slot),
            extents: vec![int(slot.len)],
            strides: vec![int(pitch)],
            pitch,
            dtype: slot.dtype,
        }
    }

    /// Each coordinate comes with whether it is known to be in range.
    pub fn reach(&mut self, memory: &Memory, index: &[(Home, bool)]) -> Reach {
        let (mut offset, mut first, mut exists) = (int(0), None, None);
        for (axis, (home, is_inside)) in index.iter().enumerate() {
            let coordinate = self.value_at(home);
            if !is_inside {
                let inside = self.code.compare("icmp ult", &coordinate, &memory.extents[axis]);
                exists = Some(exists.map_or(inside.clone(), |earlier| self.code.binary("and", &earlier, &inside)));
            }
            let mut advance = |by: &Value| {
                let bytes = self.code.binary("mul", by, &memory.strides[axis]);
                self.code.binary("add", &offset, &bytes)
            };
            if let (Home::Ramp(_, start), true) = (home, axis + 1 == index.len() && !offset.is_vector()) {
                first = Some(advance(start));
            }
            offset = advance(&coordinate);
        }
        if offset.is_vector() {
            exists = exists.map(|inside| self.among(&inside)).or_else(|| self.lanes.mask.clone());
        }
        Reach { offset: first.map_or(Home::Value(offset.clone()), |first| Home::Ramp(offset, first)), exists }
    }

    /// What an instruction reads or writes.
    fn target(&mut self, instruction: &Instruction) -> (Memory, Reach) {
        let (memory, index) = match instruction.op.accessed() {
            Some(field) => (self.array(field), self.program.coordinates(instruction)),
            None => {
                let slot = self.in_file(instruction.operands[0], &int(0));
                (self.tile(slot), &instruction.operands[1..2])
            }
        };
        let coordinate = |(&reg, extent): (&Reg, &Value)| (self.home(reg), self.is_checked(reg, extent));
        let index = Vec::from_iter(index.iter().zip(&memory.extents).map(coordinate));
        let reach = self.reach(&memory, &index);
        if matches!(reach.offset, Home::Ramp(..))
            && instruction.op.accessed().is_some_and(|field| field.field == 0)
            && memory.pitch <= WIDEST_ELEMENT * memory.dtype.size()
        {
            let address = self.address_of(&memory, &reach);
            self.prefetch(&address, AHEAD, memory.pitch * self.lanes.width);
        }
        (memory, reach)
    }

    /// Has `access` written for lanes whose elements are neighbours, from the first one's address, and for any others,
    /// from the address of each. Where only a launch can tell, it is written both ways.
    fn by_address(
        &mut self,
        memory: &Memory,
        Reach { offset, exists }: &Reach,
        mut access: impl FnMut(&mut Self, Value),
    ) {
        let (offsets, lanes) = (self.value_at(offset), self.lanes.width);
        let mut from = |printer: &mut Self, offset: &Value| {
            let address = printer.code.offset(&memory.address, offset);
            access(printer, address);
        };
        match offset {
            _ if memory.pitch > WIDEST_ELEMENT * memory.dtype.size()
                || !memory.pitch.is_multiple_of(memory.dtype.size()) =>
            {
                from(self, &offsets)
            }
            Home::Ramp(_, first) => from(self, first),
            _ => {
                let first = self.code.lane(&offsets, &int(0));
                let guess =
                    self.code.binary("add", &first, &I32.times(lanes).list((0..lanes).map(|lane| lane * memory.pitch)));
                let differs = self.code.compare("icmp ne", &offsets, &guess);
                let differs =
                    exists.as_ref().map_or(differs.clone(), |exists| self.code.binary("and", exists, &differs));
                let is_scattered = self.code.any(&differs);
                self.either(&is_scattered, |printer, is_scattered| {
                    from(printer, if is_scattered { &offsets } else { &first })
                });
            }
        }
    }

    /// Zero where there is no such element.
    pub fn read_at(&mut self, memory: &Memory, reach: &Reach) -> Value {
        let offset = self.value_at(&reach.offset);
        let ty = Kind::of(memory.dtype).times(offset.ty.lanes);
        let (result, run) = (self.code.variable(stored(ty)), memory.pitch / memory.dtype.size());
        if offset.is_vector() {
            let mask = reach.exists.clone().unwrap_or_else(|| BIT.times(ty.lanes).int(1));
            self.by_address(memory, reach, |Printer { code, .. }, address| {
                let value = if address.is_vector() || run == 1 {
                    masked_load(code, stored(ty), &address, &mask)
                } else {
                    let mask = spaced(code, &mask, run);
                    let whole = masked_load(code, stored(ty).kind.times(mask.ty.lanes), &address, &mask);
                    code.shuffle(&whole, &whole, (0..ty.lanes).map(|lane| lane * run))
                };
                code.store(&result, &value);
            });
        } else {
            self.code.store(&result, &stored(ty).zero());
            self.if_it_exists(memory, reach, |Printer { code, .. }, address| {
                let value = code.load(stored(ty), address);
                code.store(&result, &value);
            });
        }
        load(&mut self.code, ty, &result)
    }

    /// That of the first lane, for neighbours, or of the one element that all lanes reach.
    pub fn address_of(&mut self, memory: &Memory, reach: &Reach) -> Value {
        let (Home::Ramp(_, offset) | Home::Value(offset)) = &reach.offset else { unreachable!("an offset is a value") };
        self.code.offset(&memory.address, offset)
    }

    /// For the one element that all lanes reach.
    fn if_it_exists(&mut self, memory: &Memory, reach: &Reach, access: impl FnOnce(&mut Self, &Value)) {
        let address = self.address_of(memory, reach);
        self.when(&reach.exists.clone().unwrap_or(BIT.times(1).int(1)), |printer| access(printer, &address));
    }

    pub fn write_at(&mut self, memory: &Memory, reach: &Reach, value: &Value) {
        let lanes = self.value_at(&reach.offset).ty.lanes;
        if lanes == 1 {
            let value = self.of_last_lane(value);
            return self.if_it_exists(memory, reach, |printer, address| store(&mut printer.code, address, &value));
        }
        let (value, run) = (self.code.spread(value, lanes), memory.pitch / memory.dtype.size());
        let (value, mask) =
            (to_stored(&mut self.code, &value), reach.exists.clone().unwrap_or(BIT.times(lanes).int(1)));
        self.by_address(memory, reach, |printer, address| {
            if !address.is_vector() && run > 1 {
                let [value, mask] = [&value, &mask].map(|lanes| spaced(&mut printer.code, lanes, run));
                masked_store(&mut printer.code, &address, &value, &mask);
            } else if address.is_vector() || mask.is_constant() || printer.isa.name() == "avx512" {
                masked_store(&mut printer.code, &address, &value, &mask);
            } else {
                // Only AVX-512 has a masked store that is quick everywhere.
                let is_whole = printer.code.all(&mask);
                printer.either(&is_whole, |Printer { code, .. }, is_whole| match is_whole {
                    true => code.store(&address, &value),
                    false => masked_store(code, &address, &value, &mask),
                });
            }
        });
    }

    /// Where lanes write to one place, the last that is running wins, as it would if they took turns.
    fn of_last_lane(&mut self, value: &Value) -> Value {
        if !value.is_vector() {
            return value.clone();
        }
        let (mask, lanes) = (self.mask(), self.lanes.width);
        let reversed = self.code.shuffle(&mask, &mask, (0..lanes).rev());
        let bits = self.code.bits(&reversed);
        let from_end = self.code.lowest(&bits);
        let lane = self.code.binary("sub", &int(lanes - 1), &from_end);
        self.code.lane(value, &lane)
    }

    pub fn read(&mut self, instruction: &Instruction) -> Value {
        let (memory, reach) = self.target(instruction);
        let Some(panel) = self.panel_of(instruction, &reach) else { return self.read_at(&memory, &reach) };
        let column = self.value(*instruction.operands.last().expect("an array has an axis"));
        self.read_in_panel(&panel, &memory, &reach, &column)
    }

    pub fn write(&mut self, instruction: &Instruction) {
        let (memory, reach) = self.target(instruction);
        let value = self.value(instruction.operands[if instruction.op == Op::Set { 2 } else { 0 }]);
        match self.panel_of(instruction, &reach) {
            Some(panel) => self.write_in_panel(&panel, &memory, &reach, &value),
            None => self.write_at(&memory, &reach, &value),
        }
    }

    /// An update or an atomic operation. Lanes take turns, unless each has an element that no other thread touches.
    pub fn update(&mut self, instruction: &Instruction) {
        let Instruction { op, operands, results, .. } = instruction;
        let ((memory, reach), width) = (self.target(instruction), self.lanes.width);
        let given = Vec::from_iter(operands[..1 + results.len()].iter().map(|&reg| self.value(reg)));
        let is_contended = self.word(op.accessed().expect("it is an update").parameter, 1, BIT);
        let ty = Kind::of(memory.dtype).times(width);
        let earlier = self.code.variable(stored(ty));
        self.code.store(&earlier, &stored(ty).zero());
        self.either(&is_contended, |printer, is_contended| {
            if !is_contended && matches!(reach.offset, Home::Ramp(..)) {
                let old = printer.read_at(&memory, &reach);
                let new = combine(&mut printer.code, op, &old, &given, memory.dtype);
                printer.write_at(&memory, &reach, &new);
                return store(&mut printer.code, &earlier, &old);
            }
            let offsets = printer.value_at(&reach.offset);
            let exists = reach.exists.clone().unwrap_or(BIT.times(1).int(1));
            let mask = printer.among(&exists);
            printer.in_turn(&mask, !is_contended, &[&[offsets], &given[..]].concat(), |printer, lane, own| {
                let bytes = printer.code.convert("zext", &own[0], Kind::Int(64));
                let address = printer.code.offset(&memory.address, &bytes);
                let old = printer.replace(op, &address, &own[1..], memory.dtype, is_contended);
                if !results.is_empty() {
                    let place = printer.element(&earlier, lane, old.ty.kind);
                    store(&mut printer.code, &place, &old);
                }
            });
        });
        if let [result] = results[..] {
            let earlier = load(&mut self.code, ty, &earlier);
            self.define(result, Home::Value(earlier));
        }
    }

    fn element(&mut self, vector: &Value, lane: &Value, kind: Kind) -> Value {
        let bytes = self.code.binary("mul", lane, &int(kind.bytes()));
        self.code.offset(vector, &bytes)
    }

    /// Runs `visit` for each lane of a mask, in order. It takes the lane, and that lane of each value. If it
    /// `is_quick`, a full mask gets a loop of its own.
    pub fn in_turn(
        &mut self,
        mask: &Value,
        is_quick: bool,
        values: &[Value],
        mut visit: impl FnMut(&mut Self, &Value, &[Value]),
    ) {
        let spill = |value: &Value| {
            let place = value.is_vector().then(|| self.code.variable(stored(value.ty)));
            place.inspect(|place| store(&mut self.code, place, value))
        };
        let places = Vec::from_iter(values.iter().map(spill));
        let mut visit = |printer: &mut Self, lane: &Value| {
            let own = |(value, place): (&Value, &Option<Value>)| {
                let Some(place) = place else { return value.clone() };
                // A load is quicker than taking a lane from a register, which LLVM would do unless it is volatile.
                let (ty, address) = (stored(value.ty.kind.times(1)), printer.element(place, lane, value.ty.kind));
                let own = printer.code.define(ty, format_args!("load volatile {ty}, {address}"));
                from_stored(&mut printer.code, own, value.ty.kind)
            };
            let own = Vec::from_iter(values.iter().zip(&places).map(own));
            visit(printer, lane, &own);
        };
        let end = self.code.block();
        if is_quick {
            let is_whole = self.code.all(mask);
            self.when(&is_whole, |printer| {
                printer.count(&int(0), &int(mask.ty.lanes), 1, &mut visit);
                printer.code.jump(end);
            });
        }
        let (bits, head) = (self.code.bits(mask), self.code.block());
        let left = self.code.variable(bits.ty);
        self.code.store(&left, &bits);
        self.code.land(head);
        let bits = self.code.load(bits.ty, &left);
        let goes_on = self.code.compare("icmp ne", &bits, &bits.ty.zero());
        self.code.jump_unless(&goes_on, end);
        let below = self.code.binary("add", &bits, &bits.ty.int(-1));
        let (rest, lane) = (self.code.binary("and", &bits, &below), self.code.lowest(&bits));
        self.code.store(&left, &rest);
        visit(self, &lane);
        self.code.jump(head);
        self.code.land(end);
    }

    /// Updates one scalar, and gives what it was.
    fn replace(&mut self, op: &Op, address: &Value, given: &[Value], dtype: DType, is_contended: bool) -> Value {
        let (code, kind, word) = (&mut self.code, Kind::of(dtype), Kind::Int(8 * dtype.size()));
        if !is_contended {
            let old = load(code, kind.times(1), address);
            let new = combine(code, op, &old, given, dtype);
            store(code, address, &new);
            return old;
        }
        let (ty, align) = (word.times(1), dtype.size());
        if matches!(op, Op::Atomic(Atomic::Add, _) | Op::Update(Binary::Add, _)) && dtype.is_integer() {
            return code.define(ty, format_args!("atomicrmw add {address}, {} monotonic, align {align}", given[0]));
        }
        let attempt = code.block();
        code.land(attempt);
        let seen = code.define(ty, format_args!("load atomic {ty}, {address} monotonic, align {align}"));
        let old = code.convert("bitcast", &seen, stored(kind.times(1)).kind);
        let old = from_stored(code, old, kind);
        let new = combine(code, op, &old, given, dtype);
        let new = to_stored(code, &new);
        let new = code.convert("bitcast", &new, word);
        let pair =
            code.define(ty, format_args!("cmpxchg weak {address}, {seen}, {new} monotonic monotonic, align {align}"));
        let is_done = code.define(BIT.times(1), format_args!("extractvalue {{{ty}, i1}} {}, 1", pair.name));
        code.jump_unless(&is_done, attempt);
        old
    }
}

/// What an element becomes. `given` is the value, and then what an atomic operation expects.
fn combine(code: &mut Function, op: &Op, old: &Value, given: &[Value], dtype: DType) -> Value {
    let function = match *op {
        Op::Update(function, _) => function,
        Op::Atomic(Atomic::Exchange, _) => return given[0].clone(),
        Op::Atomic(atomic, _) if atomic != Atomic::CompareExchange => atomic.function().expect("it is no exchange"),
        _ => {
            let bits = if dtype.is_float() { Kind::Int(8 * dtype.size()) } else { old.ty.kind };
            let [seen, expected] = [old, &given[1]].map(|value| code.convert("bitcast", value, bits));
            let is_expected = code.compare("icmp eq", &seen, &expected);
            return code.select(&is_expected, &given[0], old);
        }
    };
    let [a, b] = [old, &given[0]].map(|value| widen(code, value, dtype));
    let result = binary(code, function, &a, &b, dtype);
    narrow(code, &result, dtype)
}
