//! Reads and writes of single elements, one for each lane. Neighbours go as a vector, and the rest by gather and
//! scatter.

use std::slice;

use tegula_core::DType;

use super::neighbours::Spacing;
use super::prefetch::AHEAD;
use super::printer::{Home, Printer};
use super::records::words_to_load;
use super::text::{BIT, Function, I32, Kind, Type, Value, int};
use crate::cpu::file::Slot;
use crate::ir::{Field, Instruction, Op, Program, Reg};

/// For more fields than this, one loop over the lanes is as quick as a gather for each, and far less to compile.
const MOST_GATHERED: usize = 4;

/// One scalar field of an array, or a tile.
pub struct Memory {
    pub address: Value,
    pub extents: Vec<Value>,
    /// In bytes. The last is `pitch`.
    strides: Vec<Value>,
    pub pitch: usize,
    /// The bytes of an element that come before the field.
    pub skipped: usize,
    pub dtype: DType,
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
pub fn stored(ty: Type) -> Type {
    if ty.kind == BIT { Kind::Int(8).times(ty.lanes) } else { ty }
}

pub fn from_stored(code: &mut Function, value: Value, kind: Kind) -> Value {
    if kind == BIT { code.compare("icmp ne", &value, &value.ty.zero()) } else { value }
}

pub fn to_stored(code: &mut Function, value: &Value) -> Value {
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

/// Whether an instruction does to a later field what the one before it did: of the same type, in the same element.
pub fn goes_on(program: &Program, earlier: &Instruction, later: &Instruction) -> bool {
    let (a, b) = match (&earlier.op, &later.op) {
        (Op::Read(a), Op::Read(b)) | (Op::Write(a), Op::Write(b)) => (a, b),
        (Op::Update(function, a), Op::Update(other, b)) if function == other => (a, b),
        _ => return false,
    };
    let [first, second] = [a, b].map(|field| program.parameters[field.parameter].element.fields[field.field]);
    a.parameter == b.parameter
        && (first.0 < second.0 && first.1 == second.1)
        && program.coordinates(earlier) == program.coordinates(later)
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
            skipped: offset,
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
            skipped: 0,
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

    /// The fields that some instructions read or write, each of which [goes on](goes_on) from the one before.
    pub fn target(&mut self, instructions: &[Instruction]) -> (Vec<Memory>, Reach) {
        let first = &instructions[0];
        let (fields, index) = match first.op.accessed() {
            Some(_) => {
                let fields = instructions.iter().filter_map(|instruction| instruction.op.accessed());
                (fields.map(|field| self.array(field)).collect(), self.program.coordinates(first))
            }
            None => {
                let slot = self.in_file(first.operands[0], &int(0));
                (vec![self.tile(slot)], &first.operands[1..2])
            }
        };
        let coordinate = |(&reg, extent): (&Reg, &Value)| (self.home(reg), self.is_checked(reg, extent));
        let index = Vec::from_iter(index.iter().zip(&fields[0].extents).map(coordinate));
        let reach = self.reach(&fields[0], &index);
        if matches!(reach.offset, Home::Ramp(..))
            && first.op.accessed().is_some_and(|field| field.field == 0)
            && Spacing::of(&fields).is_some()
        {
            let address = self.address_of(&fields[0], &reach);
            self.prefetch(&address, AHEAD, fields[0].pitch * self.lanes.width);
        }
        (fields, reach)
    }

    /// Has `access` written for lanes whose elements are neighbours, with their spacing and the first one's offset, and
    /// for any others, with the offset of each. Where only a launch can tell, it is written both ways.
    fn by_offset(
        &mut self,
        fields: &[Memory],
        Reach { offset, exists }: &Reach,
        mut access: impl FnMut(&mut Self, Option<&Spacing>, &Value),
    ) {
        let (offsets, lanes) = (self.value_at(offset), self.lanes.width);
        match (Spacing::of(fields), offset) {
            (None, _) => access(self, None, &offsets),
            (Some(spacing), Home::Ramp(_, first)) => access(self, Some(&spacing), first),
            (Some(spacing), _) => {
                let steps = I32.times(lanes).list((0..lanes).map(|lane| lane * fields[0].pitch));
                let first = self.code.lane(&offsets, &int(0));
                let guess = self.code.binary("add", &first, &steps);
                let differs = self.code.compare("icmp ne", &offsets, &guess);
                let differs = exists.iter().fold(differs, |differs, exists| self.code.binary("and", exists, &differs));
                let is_scattered = self.code.any(&differs);
                self.either(&is_scattered, |printer, is_scattered| match is_scattered {
                    true => access(printer, None, &offsets),
                    false => access(printer, Some(&spacing), &first),
                });
            }
        }
    }

    pub fn read_at(&mut self, memory: &Memory, reach: &Reach) -> Value {
        self.read_fields(slice::from_ref(memory), reach).remove(0)
    }

    /// Zero where there is no such element.
    pub fn read_fields(&mut self, fields: &[Memory], reach: &Reach) -> Vec<Value> {
        let ty = fields[0].kind().times(self.value_at(&reach.offset).ty.lanes);
        let results = Vec::from_iter(fields.iter().map(|_| self.code.variable(stored(ty))));
        if ty.lanes > 1 {
            let mask = reach.exists.clone().unwrap_or_else(|| BIT.times(ty.lanes).int(1));
            self.by_offset(fields, reach, |printer, spacing, offset| {
                let Some(spacing) = spacing else { return printer.gather(fields, offset, &mask, &results) };
                let address = printer.code.offset(&fields[0].address, offset);
                printer.whole_or_not(&mask, spacing.is_dense(), |printer, mask| {
                    let values = printer.load_neighbours(spacing, stored(ty), &address, mask);
                    results.iter().zip(&values).for_each(|(result, value)| printer.code.store(result, value));
                });
            });
        } else {
            results.iter().for_each(|result| self.code.store(result, &stored(ty).zero()));
            self.if_it_exists(fields, reach, |code, number, address| {
                let value = code.load(stored(ty), address);
                code.store(&results[number], &value);
            });
        }
        results.iter().map(|result| load(&mut self.code, ty, result)).collect()
    }

    pub fn addresses(&mut self, fields: &[Memory], offset: &Value) -> Vec<Value> {
        fields.iter().map(|field| self.code.offset(&field.address, offset)).collect()
    }

    /// That of the first lane, for neighbours, or of the one element that all lanes reach.
    pub fn address_of(&mut self, memory: &Memory, reach: &Reach) -> Value {
        let (Home::Ramp(_, offset) | Home::Value(offset)) = &reach.offset else { unreachable!("an offset is a value") };
        self.code.offset(&memory.address, offset)
    }

    /// For the one element that all lanes reach. `access` takes the number of each field, and its address.
    fn if_it_exists(&mut self, fields: &[Memory], reach: &Reach, mut access: impl FnMut(&mut Function, usize, &Value)) {
        let addresses = Vec::from_iter(fields.iter().map(|field| self.address_of(field, reach)));
        self.when(&reach.exists.clone().unwrap_or(BIT.times(1).int(1)), |printer| {
            addresses.iter().enumerate().for_each(|(number, address)| access(&mut printer.code, number, address));
        });
    }

    pub fn write_at(&mut self, memory: &Memory, reach: &Reach, value: &Value) {
        self.write_fields(slice::from_ref(memory), reach, slice::from_ref(value));
    }

    pub fn write_fields(&mut self, fields: &[Memory], reach: &Reach, values: &[Value]) {
        let lanes = self.value_at(&reach.offset).ty.lanes;
        if lanes == 1 {
            let values = Vec::from_iter(values.iter().map(|value| self.of_last_lane(value)));
            return self.if_it_exists(fields, reach, |code, number, address| store(code, address, &values[number]));
        }
        let values = Vec::from_iter(values.iter().map(|value| {
            let value = self.code.spread(value, lanes);
            to_stored(&mut self.code, &value)
        }));
        let mask = reach.exists.clone().unwrap_or(BIT.times(lanes).int(1));
        self.by_offset(fields, reach, |printer, spacing, offset| {
            let Some(spacing) = spacing else { return printer.scatter(fields, offset, &mask, &values) };
            // Only AVX-512 has a masked store that is quick everywhere.
            let is_cheap = spacing.is_dense() && printer.isa.name() == "avx512";
            let address = printer.code.offset(&fields[0].address, offset);
            printer.whole_or_not(&mask, is_cheap, |printer, mask| {
                printer.store_neighbours(spacing, &address, &values, mask)
            });
        });
    }

    /// Unless a mask `is_cheap`, `access` is also written for one that is all ones, which LLVM drops.
    fn whole_or_not(&mut self, mask: &Value, is_cheap: bool, mut access: impl FnMut(&mut Self, &Value)) {
        if is_cheap || mask.is_constant() {
            return access(self, mask);
        }
        let (is_whole, whole) = (self.code.all(mask), mask.ty.int(1));
        self.either(&is_whole, |printer, is_whole| access(printer, if is_whole { &whole } else { mask }));
    }

    /// Fills a variable for each field.
    fn gather(&mut self, fields: &[Memory], offsets: &Value, mask: &Value, results: &[Value]) {
        let ty = stored(fields[0].kind().times(mask.ty.lanes));
        if let Some(words) = words_to_load(fields, ty.lanes) {
            results.iter().for_each(|result| self.code.store(result, &ty.zero()));
            let is_busy = self.code.any(mask);
            return self.when(&is_busy, |printer| {
                let values = printer.load_records(fields, words, offsets, mask);
                results.iter().zip(&values).for_each(|(result, value)| printer.code.store(result, value));
            });
        }
        if fields.len() <= MOST_GATHERED {
            for (addresses, result) in self.addresses(fields, offsets).iter().zip(results) {
                let value = masked_load(&mut self.code, ty, addresses, mask);
                self.code.store(result, &value);
            }
            return;
        }
        results.iter().for_each(|result| self.code.store(result, &ty.zero()));
        self.in_turn(mask, false, slice::from_ref(offsets), |printer, lane, own| {
            for (address, result) in printer.addresses(fields, &own[0]).iter().zip(results) {
                let (value, place) =
                    (printer.code.load(ty.kind.times(1), address), printer.element(result, lane, ty.kind));
                printer.code.store(&place, &value);
            }
        });
    }

    fn scatter(&mut self, fields: &[Memory], offsets: &Value, mask: &Value, values: &[Value]) {
        if let ([field], [value]) = (fields, values) {
            let addresses = self.code.offset(&field.address, offsets);
            return masked_store(&mut self.code, &addresses, value, mask);
        }
        self.in_turn(
            mask,
            fields.len() <= MOST_GATHERED,
            &[slice::from_ref(offsets), values].concat(),
            |printer, _, own| {
                let addresses = printer.addresses(fields, &own[0]);
                addresses.iter().zip(&own[1..]).for_each(|(address, value)| printer.code.store(address, value));
            },
        );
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

    pub fn read(&mut self, instructions: &[Instruction]) {
        let (fields, reach) = self.target(instructions);
        let values = match self.panel_of(instructions, &reach) {
            Some(panel) => {
                let column = self.value(*instructions[0].operands.last().expect("an array has an axis"));
                vec![self.read_in_panel(&panel, &fields[0], &reach, &column)]
            }
            None => self.read_fields(&fields, &reach),
        };
        instructions.iter().zip(values).for_each(|(own, value)| self.define(own.results[0], Home::Value(value)));
    }

    pub fn write(&mut self, instructions: &[Instruction]) {
        let (fields, reach) = self.target(instructions);
        let given = |Instruction { op, operands, .. }: &Instruction| operands[if *op == Op::Set { 2 } else { 0 }];
        let values = Vec::from_iter(instructions.iter().map(|instruction| self.value(given(instruction))));
        match self.panel_of(instructions, &reach) {
            Some(panel) => self.write_in_panel(&panel, &fields[0], &reach, &values[0]),
            None => self.write_fields(&fields, &reach, &values),
        }
    }
}
