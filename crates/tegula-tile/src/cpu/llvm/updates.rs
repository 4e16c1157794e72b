//! Updates and atomic operations, which lose nothing where lanes or threads meet at one element.

use tegula_core::{DType, Scalar};

use super::arithmetic::{binary, narrow, widen};
use super::memory::{Memory, Reach, from_stored, load, store, stored, to_stored};
use super::printer::{Home, Printer};
use super::text::{BIT, Function, Kind, Value, constant, int};
use crate::ir::{Atomic, Binary, Instruction, Op};

impl Printer<'_> {
    /// Updates of the fields of an element, or one atomic operation. Lanes take turns, unless each has an element that
    /// no other thread touches.
    pub fn update(&mut self, instructions: &[Instruction]) {
        let Instruction { op, results, .. } = &instructions[0];
        let (fields, reach) = self.target(instructions);
        // An atomic operation has a second operand, which is the value that it expects.
        let each = if matches!(op, Op::Atomic(..)) { 2 } else { 1 };
        let given = instructions.iter().flat_map(|instruction| &instruction.operands[..each]);
        let given = Vec::from_iter(given.map(|&reg| self.value(reg)));
        let is_contended = self.word(op.accessed().expect("it is an update").parameter, 1, BIT);
        let (dtype, ty) = (fields[0].dtype, fields[0].kind().times(self.lanes.width));
        if matches!(op, Op::Update(Binary::Add, _)) && dtype.size() >= 4 && !self.value_at(&reach.offset).is_vector() {
            return self.add_to_one_element(op, &fields, &reach, &given, &is_contended);
        }
        let earlier = self.code.variable(stored(ty));
        self.code.store(&earlier, &stored(ty).zero());
        self.either(&is_contended, |printer, is_contended| {
            if !is_contended && matches!(reach.offset, Home::Ramp(..)) {
                let old = printer.read_fields(&fields, &reach);
                let new = old.iter().zip(given.chunks(each));
                let new = Vec::from_iter(new.map(|(old, given)| combine(&mut printer.code, op, old, given, dtype)));
                printer.write_fields(&fields, &reach, &new);
                return store(&mut printer.code, &earlier, &old[0]);
            }
            let offsets = printer.value_at(&reach.offset);
            let exists = reach.exists.clone().unwrap_or(BIT.times(1).int(1));
            let mask = printer.among(&exists);
            printer.in_turn(&mask, !is_contended, &[&[offsets], &given[..]].concat(), |printer, lane, own| {
                let bytes = printer.code.convert("zext", &own[0], Kind::Int(64));
                for (address, given) in printer.addresses(&fields, &bytes).iter().zip(own[1..].chunks(each)) {
                    let old = printer.replace(op, address, given, dtype, is_contended);
                    if !results.is_empty() {
                        let place = printer.element(&earlier, lane, old.ty.kind);
                        store(&mut printer.code, &place, &old);
                    }
                }
            });
        });
        if let [result] = results[..] {
            let earlier = load(&mut self.code, ty, &earlier);
            self.define(result, Home::Value(earlier));
        }
    }

    /// Lanes that all add to one element sum their terms first.
    fn add_to_one_element(&mut self, op: &Op, fields: &[Memory], reach: &Reach, terms: &[Value], is_contended: &Value) {
        let (dtype, exists) = (fields[0].dtype, reach.exists.clone().unwrap_or(BIT.times(1).int(1)));
        let (mask, nothing) = (self.among(&exists), constant(dtype, Scalar::Float(-0.0).cast(dtype)));
        let sums = Vec::from_iter(terms.iter().map(|term| {
            let terms = self.code.select(&mask, term, &nothing);
            self.fold_lanes(Binary::Add, terms, dtype)
        }));
        let is_wanted = self.code.any(&mask);
        self.when(&is_wanted, |printer| {
            printer.either(is_contended, |printer, is_contended| {
                for (field, sum) in fields.iter().zip(&sums) {
                    let address = printer.address_of(field, reach);
                    printer.replace(op, &address, std::slice::from_ref(sum), dtype, is_contended);
                }
            });
        });
    }

    pub fn element(&mut self, vector: &Value, lane: &Value, kind: Kind) -> Value {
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
