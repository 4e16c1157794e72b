//! Accesses in a loop that takes each lane along a row of its own. A gather would touch a cache line in every lane on
//! every trip, so a square of lanes and trips is moved at once, and transposed.

use super::memory::{Memory, Reach, masked_load, masked_store};
use super::printer::Printer;
use super::text::{BIT, Function, I32, Value, int};
use crate::ir::{Access, Instruction, Op, Program};

const SIZE: usize = size_of::<u32>();

/// The variables of one instruction's panel.
#[derive(Clone)]
pub struct Panel<'a> {
    instruction: &'a Instruction,
    /// Each lane's offset, for the first column.
    origin: Value,
    /// How much of each row it holds, in bytes.
    held: Value,
    /// Column after column.
    values: Value,
}

/// Whether it moves whole words, and no other instruction could notice that it reads early or writes late.
pub fn can_have_panel(program: &Program, instruction: &Instruction) -> bool {
    let parameter = |own: &Instruction| own.op.accessed().map(|field| field.parameter);
    let is_rival =
        |other: &Instruction| !std::ptr::eq(other, instruction) && parameter(other) == parameter(instruction);
    let (Op::Read(field) | Op::Write(field)) = instruction.op else { return false };
    let array = &program.parameters[field.parameter];
    array.element.fields[field.field].1.size() == SIZE
        && (array.access == Access::Read
            || matches!(instruction.op, Op::Write(_)) && program.body.find(&is_rival).is_none())
}

impl<'a> Panel<'a> {
    pub fn new(code: &mut Function, instruction: &'a Instruction, lanes: usize) -> Self {
        let [origin, held, values] = [lanes, 1, lanes * lanes].map(|words| code.variable(I32.times(words)));
        code.store(&origin, &I32.times(lanes).zero());
        code.store(&held, &int(0));
        code.store(&values, &I32.times(lanes * lanes).zero());
        Panel { instruction, origin, held, values }
    }

    fn column(&self, code: &mut Function, skipped: &Value, lanes: usize) -> Value {
        let bytes = code.binary("mul", skipped, &int(lanes));
        code.offset(&self.values, &bytes)
    }
}

impl<'a> Printer<'a> {
    pub fn panel_of(&mut self, instructions: &[Instruction], reach: &Reach) -> Option<Panel<'a>> {
        let [instruction] = instructions else { return None };
        let is_vector = self.value_at(&reach.offset).is_vector();
        self.panels.iter().find(|panel| is_vector && std::ptr::eq(panel.instruction, instruction)).cloned()
    }

    /// How many bytes the first lane is past the panel's origin, and whether all lanes are.
    fn distance(&mut self, panel: &Panel<'_>, offsets: &Value) -> (Value, Value) {
        let origin = self.code.load(offsets.ty, &panel.origin);
        let distances = self.code.binary("sub", offsets, &origin);
        let first = self.code.lane(&distances, &int(0));
        let agrees = self.code.compare("icmp eq", &distances, &first);
        (first, self.code.all(&agrees))
    }

    fn all_exist(&mut self, reach: &Reach) -> Value {
        reach.exists.as_ref().map_or(BIT.times(1).int(1), |exists| self.code.all(exists))
    }

    /// How many bytes are left of the vector-sized run of memory in which the first lane's element lies. Panels that
    /// end there have aligned rows.
    fn left_of_run(&mut self, memory: &Memory, offsets: &Value) -> Value {
        let (run, first) = (SIZE * self.lanes.width, self.code.lane(offsets, &int(0)));
        let address = self.code.offset(&memory.address, &first);
        let address = self.code.convert("ptrtoint", &address, I32);
        let past = self.code.binary("and", &address, &int(run - SIZE));
        self.code.binary("sub", &int(run), &past)
    }

    /// The address of each lane's row in the panel, and the mask of the columns that it holds.
    fn rows(&mut self, panel: &Panel<'_>, memory: &Memory) -> (Vec<Value>, Value) {
        let (code, lanes) = (&mut self.code, self.lanes.width);
        let held = code.load(I32.times(1), &panel.held);
        let mask = code.compare("icmp ult", &I32.times(lanes).list((0..lanes).map(|column| column * SIZE)), &held);
        let rows = (0..lanes).map(|lane| {
            let place = code.offset(&panel.origin, &int(lane * SIZE));
            let offset = code.load(I32.times(1), &place);
            code.offset(&memory.address, &offset)
        });
        (rows.collect(), mask)
    }

    /// `column` is the last coordinate.
    pub fn read_in_panel(&mut self, panel: &Panel<'_>, memory: &Memory, reach: &Reach, column: &Value) -> Value {
        let (offsets, lanes) = (self.value_at(&reach.offset), self.lanes.width);
        let (result, skipped) = (self.code.variable(offsets.ty), self.code.variable(I32.times(1)));
        let (end, (distance, agrees)) = (self.code.block(), self.distance(panel, &offsets));
        let held = self.code.load(I32.times(1), &panel.held);
        let is_within = self.code.compare("icmp ult", &distance, &held);
        let is_held = self.code.binary("and", &agrees, &is_within);
        let is_missed = self.code.not(&is_held);
        self.code.store(&skipped, &distance);
        self.when(&is_missed, |printer| {
            let all_exist = printer.all_exist(reach);
            let is_partial = printer.code.not(&all_exist);
            printer.when(&is_partial, |printer| {
                let gathered = printer.read_at(memory, reach);
                printer.code.store(&result, &gathered);
                printer.code.jump(end);
            });
            printer.fill(panel, memory, &offsets, column);
            printer.code.store(&skipped, &int(0));
        });
        let skipped = self.code.load(I32.times(1), &skipped);
        let address = panel.column(&mut self.code, &skipped, lanes);
        let value = self.code.load(offsets.ty, &address);
        let value = reach.exists.iter().fold(value, |value, exists| self.code.select(exists, &value, &int(0)));
        self.code.store(&result, &value);
        self.code.land(end);
        self.code.load(memory.kind().times(lanes), &result)
    }

    /// Every lane's element must exist.
    fn fill(&mut self, panel: &Panel<'_>, memory: &Memory, offsets: &Value, column: &Value) {
        let (lanes, extent) = (self.lanes.width, memory.extents.last().expect("an array has an axis"));
        let (left, room) = (self.code.binary("sub", extent, column), self.left_of_run(memory, offsets));
        let left = self.code.spread(&left, lanes);
        let least = self.code.call(&I32.times(1), &format!("vector.reduce.umin.{}", left.ty.suffix()), &[&left]);
        let least = self.code.define(I32.times(1), format_args!("{least}"));
        let bytes = self.code.binary("mul", &least, &int(SIZE));
        let held = self.code.function("umin", &[&bytes, &room]);
        self.code.store(&panel.origin, offsets);
        self.code.store(&panel.held, &held);
        let ((rows, mask), code) = (self.rows(panel, memory), &mut self.code);
        let mut vectors = Vec::from_iter(rows.iter().map(|row| masked_load(code, offsets.ty, row, &mask)));
        code.transpose(&mut vectors);
        for (number, vector) in vectors.iter().enumerate() {
            let address = panel.column(code, &int(number * SIZE), lanes);
            code.store(&address, vector);
        }
    }

    pub fn write_in_panel(&mut self, panel: &Panel<'_>, memory: &Memory, reach: &Reach, value: &Value) {
        let (offsets, lanes) = (self.value_at(&reach.offset), self.lanes.width);
        let ((distance, agrees), all_exist) = (self.distance(panel, &offsets), self.all_exist(reach));
        let (held, room) = (self.code.load(I32.times(1), &panel.held), self.left_of_run(memory, &offsets));
        let is_next = self.code.compare("icmp eq", &distance, &held);
        let is_in_run = self.code.compare("icmp ne", &room, &int(SIZE * lanes));
        let goes_on = [&is_next, &is_in_run, &all_exist].iter().fold(agrees, |a, b| self.code.binary("and", &a, b));
        let starts_anew = self.code.not(&goes_on);
        self.when(&starts_anew, |printer| {
            printer.flush(panel, memory);
            printer.code.store(&panel.origin, &offsets);
        });
        self.either(&all_exist, |printer, all_exist| {
            if !all_exist {
                return printer.write_at(memory, reach, value);
            }
            let code = &mut printer.code;
            let held = code.load(I32.times(1), &panel.held);
            let (address, value) = (panel.column(code, &held, lanes), code.spread(value, lanes));
            code.store(&address, &value);
            let held = code.binary("add", &held, &int(SIZE));
            code.store(&panel.held, &held);
        });
    }

    fn flush(&mut self, panel: &Panel<'_>, memory: &Memory) {
        let (lanes, held) = (self.lanes.width, self.code.load(I32.times(1), &panel.held));
        let holds_any = self.code.compare("icmp ne", &held, &int(0));
        self.when(&holds_any, |printer| {
            let ((rows, mask), code) = (printer.rows(panel, memory), &mut printer.code);
            let mut vectors = Vec::from_iter((0..lanes).map(|number| {
                let address = panel.column(code, &int(number * SIZE), lanes);
                code.load(I32.times(lanes), &address)
            }));
            code.transpose(&mut vectors);
            rows.iter().zip(&vectors).for_each(|(row, vector)| masked_store(code, row, vector, &mask));
            code.store(&panel.held, &int(0));
        });
    }

    /// Must come before the code returns.
    pub fn flush_panels(&mut self) {
        for panel in self.panels.clone() {
            if let Op::Write(field) = panel.instruction.op {
                let memory = self.array(field);
                self.flush(&panel, &memory);
            }
        }
    }
}
