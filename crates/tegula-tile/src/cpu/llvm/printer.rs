//! The walk over a program, and what it knows of each register.

use rustc_hash::FxHashMap;
use tegula_core::DType;
use tegula_math::CHUNK;
use tegula_simd::Isa;

use super::control::Scope;
use super::launch::{SIGNATURE, first_word};
use super::panels::{Panel, can_have_panel};
use super::prefetch::Streams;
use super::text::{BIT, Function, I32, Kind, Type, Value, constant, int};
use super::{Module, Site, arithmetic, last_axis};
use crate::cpu::executor::row_walks;
use crate::cpu::file::{Slot, Slots};
use crate::ir::{Exact, Field, Instruction, Label, Op, Program, Reg, Region, Uniformity};
use crate::kernel::MAX_GRID_RANK;

/// With no more operations than this, AVX-512's registers hold four vectors of each value that a loop carries.
const SHORT_KERNEL: usize = 32;
/// With more than this and a `while` loop, as in the query of a mesh, further vectors only add to the time of compiling.
const LONG_KERNEL: usize = 400;

pub struct Printer<'a> {
    pub program: &'a Program,
    pub isa: Isa,
    pub code: Function,
    pub registers: Vec<Option<Home>>,
    pub room: Slots,
    pub sites: Vec<Site>,
    pub streams: Streams,
    pub panels: Vec<Panel<'a>>,
    pub lanes: Lanes,
    pub scopes: FxHashMap<Label, Scope>,
    /// Each register that has passed a check against an extent, and that extent.
    pub checked: Vec<(Reg, Value)>,
    /// The words that have been read.
    words: FxHashMap<usize, Value>,
    /// The axis along which a call runs, and the coordinate on it.
    position: Option<(usize, Home)>,
}

/// The lanes that run the code which is being printed.
pub struct Lanes {
    pub width: usize,
    /// How many ran before them.
    pub done: Value,
    /// `None` if all are running. At least one is.
    pub mask: Option<Value>,
    pub uniformity: Uniformity,
}

#[derive(Clone)]
pub enum Home {
    Value(Value),
    /// A vector of consecutive integers, and the first of them.
    Ramp(Value, Value),
    /// The address of a scalar variable, and its type.
    Variable(Value, Type),
    Tile(Slot),
}

/// In a kernel without tiles, the lanes are points of the grid, unless those must take turns.
pub fn print(program: &Program, isa: Isa, takes_turns: bool) -> Module {
    let has_lanes = program.first_tile_operation().is_none();
    let mut room = Slots::default();
    let mut printer = Printer {
        streams: Streams::of(program, &mut room),
        program,
        isa,
        code: Function::default(),
        registers: vec![None; program.registers.len()],
        room,
        sites: vec![],
        panels: vec![],
        lanes: Lanes { width: 1, done: int(0), mask: None, uniformity: Uniformity::default() },
        scopes: FxHashMap::default(),
        checked: vec![],
        words: FxHashMap::default(),
        position: None,
    };
    if has_lanes && !takes_turns {
        let walks = row_walks(program).into_iter().filter(|walk| can_have_panel(program, walk));
        printer.panels = walks.map(|walk| Panel::new(&mut printer.code, walk, isa.lanes())).collect();
    }
    let width = if printer.panels.is_empty() { printer.width_for(&program.body) } else { isa.lanes() };
    let (lanes, axis) = (has_lanes.then_some(if takes_turns { 1 } else { width }), last_axis(program));
    let (start, count) = (printer.coordinate(axis), I32.times(1).named("%count"));
    let points = |printer: &mut Printer<'_>, done: &Value| {
        let first = printer.code.binary("add", &start, done);
        printer.position =
            Some((axis, if printer.lanes.width == 1 { Home::Value(first) } else { printer.ramp(first) }));
        printer.region(&program.body);
        printer.flush_panels();
    };
    match lanes {
        None => printer.count(&int(0), &count, 1, points),
        Some(1) => printer.for_lanes(&count, 1, Uniformity::default(), points),
        Some(width) => {
            printer.for_lanes(&count, width, Uniformity::along(program, &program.body, axis, &|_, _| false), points)
        }
    }
    let mut is_accessed = vec![false; program.parameters.len()];
    program
        .body
        .for_each(&mut |own| own.op.accessed().into_iter().for_each(|field| is_accessed[field.parameter] = true));
    let attributes = r#"nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512""#;
    Module {
        source: printer.code.finish(&format!("define void @{}{SIGNATURE} {attributes}", Module::ENTRY)),
        isa,
        sites: printer.sites,
        // A whole vector is read even where a tile ends within it.
        file_bytes: printer.room.most + CHUNK * size_of::<u64>(),
        axis,
        lanes,
        is_accessed,
    }
}

impl Printer<'_> {
    /// How many lanes a region gets. More than a vector holds give the processor independent work while it waits for
    /// the results of a loop's last trip, and share the cost of calling a site or of taking turns at updates.
    pub fn width_for(&self, region: &Region) -> usize {
        let mut operations = 0;
        region.for_each(&mut |instruction| operations += usize::from(instruction.op.is_arithmetic()));
        let has = |test: fn(&Op) -> bool| region.find(&|instruction| test(&instruction.op)).is_some();
        if operations > LONG_KERNEL && has(|op| matches!(op, Op::Loop { .. })) {
            return self.isa.lanes();
        }
        if region.find(&|instruction| arithmetic::needs_site(self.program, instruction)).is_some() {
            return CHUNK.min(4 * self.isa.lanes());
        }
        let is_roomy = operations <= SHORT_KERNEL && self.isa.name() == "avx512";
        // An element of several scalars is work enough for a turn.
        let is_scalar = |field: &Field| self.program.parameters[field.parameter].element.fields.len() == 1;
        let takes_turns = region.find(&|own| matches!(&own.op, Op::Update(_, field) if is_scalar(field))).is_some();
        let vectors = if has(Op::is_loop) {
            if is_roomy && has(|op| matches!(op, Op::Loop { .. })) { 4 } else { 2 }
        } else if takes_turns && operations <= SHORT_KERNEL {
            4
        } else {
            1
        };
        vectors * self.isa.lanes()
    }

    /// Runs `body` for `count` lanes, `width` at a time. It takes the number of those that are done.
    pub fn for_lanes(
        &mut self,
        count: &Value,
        width: usize,
        uniformity: Uniformity,
        body: impl FnOnce(&mut Self, &Value),
    ) {
        let outer = std::mem::replace(&mut self.lanes, Lanes { width, done: int(0), mask: None, uniformity });
        let is_whole = width == 1 || count.name.parse::<usize>().is_ok_and(|count| count.is_multiple_of(width));
        self.count(&int(0), count, width, |printer, done| {
            printer.lanes.done = done.clone();
            if !is_whole {
                let left = printer.code.binary("sub", count, done);
                printer.lanes.mask = Some(printer.code.compare("icmp ult", &I32.times(width).list(0..width), &left));
            }
            body(printer, done);
        });
        self.lanes = outer;
    }

    /// A plain loop over numbers that are not negative.
    pub fn count(&mut self, start: &Value, end: &Value, step: usize, body: impl FnOnce(&mut Self, &Value)) {
        let (counter, head, done) = (self.code.variable(start.ty), self.code.block(), self.code.block());
        self.code.store(&counter, start);
        self.code.land(head);
        let number = self.code.load(start.ty, &counter);
        let goes_on = self.code.compare("icmp ult", &number, end);
        self.code.jump_unless(&goes_on, done);
        body(self, &number);
        let next = self.code.binary("add nuw", &number, &int(step));
        self.code.store(&counter, &next);
        self.code.jump(head);
        self.code.land(done);
    }

    pub fn ramp(&mut self, first: Value) -> Home {
        let steps = I32.times(self.lanes.width).list(0..self.lanes.width);
        Home::Ramp(self.code.binary("add", &first, &steps), first)
    }

    pub fn home(&self, reg: Reg) -> Home {
        self.registers[reg.0].clone().expect("the program was verified")
    }

    pub fn value(&mut self, reg: Reg) -> Value {
        let home = self.home(reg);
        self.value_at(&home)
    }

    pub fn value_at(&mut self, home: &Home) -> Value {
        match home {
            Home::Value(value) | Home::Ramp(value, _) => value.clone(),
            Home::Variable(address, ty) => self.code.load(*ty, address),
            Home::Tile(_) => unreachable!("the program was verified"),
        }
    }

    /// Gives a scalar its first value.
    pub fn define(&mut self, reg: Reg, home: Home) {
        self.registers[reg.0] = Some(match home {
            _ if self.program[reg].mutable => {
                let (value, lanes) =
                    (self.value_at(&home), if self.lanes.uniformity.varies(reg) { self.lanes.width } else { 1 });
                let value = self.code.spread(&value, lanes);
                let address = self.code.variable(value.ty);
                self.code.store(&address, &value);
                Home::Variable(address, value.ty)
            }
            Home::Variable(..) => Home::Value(self.value_at(&home)),
            _ => home,
        });
    }

    /// One of the words that the launch gives, after `skipped` of those of a parameter.
    pub fn word(&mut self, parameter: usize, skipped: usize, kind: Kind) -> Value {
        self.word_at(first_word(&self.program.parameters, parameter) + skipped, kind)
    }

    fn word_at(&mut self, number: usize, kind: Kind) -> Value {
        let read = |code: &mut Function| {
            let address = code.offset(&Kind::Pointer.times(1).named("%words"), &int(8 * number));
            super::memory::load(code, kind.times(1), &address)
        };
        self.words.entry(number).or_insert_with(|| self.code.at_entry(read)).clone()
    }

    fn coordinate(&mut self, axis: usize) -> Value {
        self.code.at_entry(|code| {
            let address = code.offset(&Kind::Pointer.times(1).named("%position"), &int(4 * axis));
            code.load(I32.times(1), &address)
        })
    }

    pub fn call_site(&mut self, site: Site) {
        let attributes = if matches!(site, Site::Fail(_) | Site::Hold(_)) { " cold" } else { "" };
        self.code.effect(format_args!("call void %call(ptr %context, i32 {}){attributes}", self.sites.len()));
        self.sites.push(site);
    }

    /// There are several only if they access the fields of one element.
    pub fn instructions(&mut self, instructions: &[Instruction]) {
        let instruction = &instructions[0];
        let Instruction { op, operands, results, .. } = instruction;
        let dtype = results.first().map_or(DType::Bool, |&reg| self.program[reg].dtype);
        let home = match *op {
            Op::Print(ref text) => return self.print(text, operands),
            _ if self.program.is_tile_operation(instruction) && !op.ends_region() => return self.on_tiles(instruction),
            Op::Constant(Exact(value)) => Home::Value(constant(dtype, value)),
            Op::Zero => Home::Value(Kind::of(dtype).times(1).zero()),
            Op::Argument(field) => Home::Value(self.word(field.parameter, field.field, Kind::of(dtype))),
            Op::ArrayExtent { parameter, axis } => Home::Value(self.word(parameter, 2 + 2 * axis, I32)),
            Op::IsContended { parameter } => Home::Value(self.word(parameter, 1, BIT)),
            Op::GridExtent(axis) => Home::Value(if axis < MAX_GRID_RANK { self.word_at(axis, I32) } else { int(1) }),
            Op::Position(axis) => match &self.position {
                Some((own, ramp)) if *own == axis => ramp.clone(),
                _ => Home::Value(if axis < MAX_GRID_RANK { self.coordinate(axis) } else { int(0) }),
            },
            Op::Copy => self.home(operands[0]),
            Op::Assign => return self.assign(operands[0], operands[1]),
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Cast | Op::Bitcast | Op::Select => {
                self.arithmetic(instruction)
            }
            Op::Read(_) | Op::Get => return self.read(instructions),
            Op::Write(_) => return self.write(instructions),
            Op::Update(..) | Op::Atomic(..) => return self.update(instructions),
            _ => return self.control(instruction),
        };
        self.define(results[0], home);
    }

    fn assign(&mut self, target: Reg, source: Reg) {
        let (Home::Variable(address, ty), value) = (self.home(target), self.value(source)) else {
            unreachable!("the program was verified")
        };
        let mut value = self.code.spread(&value, ty.lanes);
        if let Some(mask) = self.lanes.mask.as_ref().filter(|_| ty.lanes > 1) {
            let earlier = self.code.load(ty, &address);
            value = self.code.select(mask, &value, &earlier);
        }
        self.code.store(&address, &value);
    }
}
