//! Operations on whole tiles, which lie in the file.

use super::memory::{load, store};
use super::printer::{Home, Printer};
use super::text::{BIT, Kind, Value, int};
use super::{Site, product};
use crate::cpu::file::Slot;
use crate::cpu::routines::{self, SMALL_SYSTEM};
use crate::ir::{Field, Instruction, Op, Reg, Region, Uniformity};

impl Printer<'_> {
    pub fn on_tiles(&mut self, instruction: &Instruction) {
        let Instruction { op, operands, regions, results, .. } = instruction;
        let is_constant = |reg: &Reg| !self.program[*reg].mutable;
        match *op {
            Op::Copy if operands.iter().chain(results).all(is_constant) => {
                return self.registers[results[0].0] = Some(self.home(operands[0]));
            }
            Op::Set => return self.write(std::slice::from_ref(instruction)),
            Op::Store(field) => return self.transfer(field, operands[0], &operands[1..], None),
            _ => {}
        }
        let allocate = |&reg: &Reg| self.room.allocate(self.program[reg].dtype, self.program[reg].elements());
        let outputs = Vec::from_iter(results.iter().map(allocate));
        results.iter().zip(&outputs).for_each(|(reg, &slot)| self.registers[reg.0] = Some(Home::Tile(slot)));
        if let Op::Load(field) = *op {
            return self.transfer(field, results[0], &operands[1..], Some(operands[0]));
        }
        let end = self.room.end;
        let inputs = Vec::from_iter(operands.iter().map(|&reg| self.in_file(reg, &int(0))));
        let program = self.program;
        let rows = || program[operands[0]].extents[0];
        match *op {
            Op::Zero => self.move_bytes("memset.p0.i32", outputs[0], &Kind::Int(8).times(1).zero()),
            Op::Copy => self.copy(outputs[0], inputs[0]),
            Op::Assign => self.copy(inputs[0], inputs[1]),
            Op::Map { elements } => {
                let at_start = |slots: &[Slot]| Vec::from_iter(slots.iter().map(|&slot| (slot, int(0))));
                self.each_element(&regions[0], &int(elements), elements, &at_start(&inputs), &at_start(&outputs));
            }
            Op::Reduce { extent, inner } => self.reduce(&regions[0], [extent, inner], &inputs, &outputs),
            Op::ReduceBy { op, extent, inner } => {
                inputs.iter().zip(&outputs).for_each(|(&from, &to)| self.reduce_by(op, [extent, inner], from, to));
            }
            Op::Scan => self.scan(&regions[0], &inputs, &outputs),
            Op::Matmul if product::is_printed(self.isa, &inputs, rows()) => {
                self.product([0, 1, 2].map(|at| inputs[at]), rows())
            }
            Op::Cholesky if (2..=SMALL_SYSTEM).contains(&rows()) => self.cholesky(inputs[0], outputs[0], rows()),
            Op::Solve { triangle, transposed } if rows() <= SMALL_SYSTEM && inputs[1].len == rows() => {
                self.solve([inputs[0], inputs[1]], outputs[0], triangle, transposed);
            }
            _ => {
                let routine = routines::routine(self.program, instruction, inputs, outputs.clone(), &mut self.room);
                self.call_site(Site::Compute(routine));
            }
        }
        self.room.end = end;
        for (&reg, slot) in results.iter().zip(outputs).filter(|&(&reg, _)| !self.program[reg].is_tile()) {
            let address = self.address(slot);
            let value = load(&mut self.code, Kind::of(slot.dtype).times(1), &address);
            self.define(reg, Home::Value(value));
        }
    }

    /// The slot of a tile, or a new one that holds one lane of a scalar.
    pub fn in_file(&mut self, reg: Reg, lane: &Value) -> Slot {
        if let Home::Tile(slot) = self.home(reg) {
            return slot;
        }
        let (slot, value) = (self.room.allocate(self.program[reg].dtype, 1), self.value(reg));
        let (address, value) = (self.address(slot), self.code.lane(&value, lane));
        store(&mut self.code, &address, &value);
        slot
    }

    fn move_bytes(&mut self, intrinsic: &str, to: Slot, source: &Value) {
        let address = self.address(to);
        let call = self.code.call(&"void", intrinsic, &[&address, source, &int(to.bytes()), &BIT.times(1).int(0)]);
        self.code.effect(format_args!("{call}"));
    }

    pub fn copy(&mut self, to: Slot, from: Slot) {
        let source = self.address(from);
        self.move_bytes("memcpy.p0.p0.i32", to, &source);
    }

    /// The address of an element of a tile.
    pub fn place(&mut self, tile: Slot, position: &Value) -> Value {
        let (bytes, first) = (self.code.binary("mul nuw nsw", position, &int(tile.dtype.size())), self.address(tile));
        self.code.offset(&first, &bytes)
    }

    /// So many neighbours, from a position on.
    pub fn load_run(&mut self, tile: Slot, position: &Value, len: usize) -> Value {
        let address = self.place(tile, position);
        load(&mut self.code, Kind::of(tile.dtype).times(len), &address)
    }

    pub fn store_run(&mut self, tile: Slot, position: &Value, values: &Value) {
        let address = self.place(tile, position);
        store(&mut self.code, &address, values);
    }

    /// Covers `0..len` with runs of at most `width`. `visit` takes the start and the length of each.
    pub fn each_run(&mut self, len: usize, width: usize, mut visit: impl FnMut(&mut Self, &Value, usize)) {
        let whole = len - len % width;
        if whole > 0 {
            self.count(&int(0), &int(whole), width, |printer, start| visit(printer, start, width));
        }
        if whole < len {
            visit(self, &int(whole), len - whole);
        }
    }

    /// Reads the lanes' elements of a tile from a position on, or writes them.
    fn access(&mut self, slot: Slot, [start, done]: [&Value; 2], value: Option<&Value>) -> Option<Value> {
        let (memory, first) = (self.tile(slot), self.code.binary("add", start, done));
        // Reading past the end is harmless.
        let mask = if value.is_none() { self.lanes.mask.take() } else { self.lanes.mask.clone() };
        let index = [(self.ramp(first), true)];
        let reach = self.reach(&memory, &index);
        self.lanes.mask = mask;
        value.inspect(|value| self.write_at(&memory, &reach, value)).is_none().then(|| self.read_at(&memory, &reach))
    }

    /// Runs a region for `count` elements, which is at most `most`. Each tile comes with the position of its first. The
    /// inputs go to the last parameters, and the element's number to one before them.
    pub fn each_element(
        &mut self,
        region: &Region,
        count: &Value,
        most: usize,
        inputs: &[(Slot, Value)],
        outputs: &[(Slot, Value)],
    ) {
        let width = self.width_for(region).min(most.next_power_of_two().max(2));
        self.for_lanes(count, width, Uniformity::within(self.program, region), |printer, done| {
            printer.advance_streams(region, most, done);
            let (numbers, elements) = region.parameters.split_at(region.parameters.len() - inputs.len());
            for &number in numbers {
                let ramp = printer.ramp(done.clone());
                printer.define(number, ramp);
            }
            for (&element, (slot, start)) in elements.iter().zip(inputs) {
                let value = printer.access(*slot, [start, done], None).expect("it reads");
                printer.define(element, Home::Value(value));
            }
            printer.region(region);
            let returns = !region.instructions.last().is_some_and(|last| last.op.ends_region());
            for (&result, (slot, start)) in region.results.iter().zip(outputs).filter(|_| returns) {
                let value = printer.value(result);
                printer.access(*slot, [start, done], Some(&value));
            }
        });
        self.release_texts_of(region);
    }

    /// A load, which has `padding`, or a store. A tile that lies wholly inside its array needs no checks.
    fn transfer(&mut self, field: Field, tile: Reg, offset: &[Reg], padding: Option<Reg>) {
        let (array, slot, own) = (self.array(field), self.in_file(tile, &int(0)), self.program[tile].extents);
        let extents = [&vec![1; offset.len() - own.len()], &own[..]].concat();
        let (offset, padding) =
            (Vec::from_iter(offset.iter().map(|&reg| self.value(reg))), padding.map(|reg| self.value(reg)));
        let mut is_inside = BIT.times(1).int(1);
        for ((start, &extent), size) in offset.iter().zip(&extents).zip(&array.extents) {
            let last = self.code.binary("add", start, &int(extent - 1));
            for end in [start, &last] {
                let holds = self.code.compare("icmp ult", end, size);
                is_inside = self.code.binary("and", &is_inside, &holds);
            }
        }
        let (&len, rows) = extents.split_last().expect("a tile has an axis");
        let width = (2 * self.isa.lanes()).min(len.next_power_of_two().max(2));
        self.either(&is_inside, |printer, is_inside| {
            printer.each_row(rows, &offset, vec![], int(0), &mut |printer, row, number| {
                let start = printer.code.binary("mul", &number, &int(len));
                printer.for_lanes(&int(len), width, Uniformity::default(), |printer, done| {
                    let first = printer.code.binary("add", &offset[rows.len()], done);
                    let index = row.into_iter().map(Home::Value).chain([printer.ramp(first)]);
                    let reach = printer.reach(&array, &Vec::from_iter(index.map(|at| (at, is_inside))));
                    let Some(padding) = &padding else {
                        let value = printer.access(slot, [&start, done], None).expect("it reads");
                        return printer.write_at(&array, &reach, &value);
                    };
                    let value = printer.read_at(&array, &reach);
                    let value = reach
                        .exists
                        .as_ref()
                        .map_or(value.clone(), |exists| printer.code.select(exists, &value, padding));
                    printer.access(slot, [&start, done], Some(&value));
                });
            });
        });
        let corner = Vec::from_iter(offset.into_iter().map(|coordinate| (Home::Value(coordinate), true)));
        let corner = self.reach(&array, &corner);
        let address = self.address_of(&array, &corner);
        self.follow(tile, &address);
    }

    /// Nested loops. `visit` takes a row's coordinates in the array, and its number in the tile.
    fn each_row(
        &mut self,
        extents: &[usize],
        offset: &[Value],
        mut row: Vec<Value>,
        number: Value,
        visit: &mut dyn FnMut(&mut Self, Vec<Value>, Value),
    ) {
        let Some(&extent) = extents.get(row.len()) else { return visit(self, row, number) };
        self.count(&int(0), &int(extent), 1, |printer, step| {
            row.push(printer.code.binary("add", &offset[row.len()], step));
            let before = printer.code.binary("mul", &number, &int(extent));
            let number = printer.code.binary("add", &before, step);
            printer.each_row(extents, offset, row, number, visit);
        });
    }
}
