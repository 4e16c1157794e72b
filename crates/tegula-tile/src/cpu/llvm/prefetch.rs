//! Fetching what later points or blocks will probably touch, so that memory works while the processor computes.

use rustc_hash::FxHashMap;
use tegula_core::DType;

use super::printer::Printer;
use super::text::{Kind, Value, int};
use crate::cpu::file::{LINE_BYTES, Slot, Slots};
use crate::ir::{Instruction, Op, Program, Reg, Region};

/// How far ahead a run of neighbours is fetched: about what a core can read while it waits for one line.
pub const AHEAD: usize = 4096;
/// More lines than this, asked for at once, only wait for each other.
const LONGEST_BURST: usize = 2048;

/// The bytes that follow a row which each block loads or stores once. The next block probably wants them.
#[derive(Clone, Copy)]
struct Stream {
    bytes: usize,
    /// It keeps their address, if the block's longest map is to fetch them bit by bit.
    next: Option<Slot>,
}

#[derive(Default)]
pub struct Streams {
    /// By the tile.
    all: FxHashMap<Reg, Stream>,
    /// The parameter that names the element in that map.
    carrier: Option<Reg>,
}

impl Streams {
    pub fn of(program: &Program, room: &mut Slots) -> Streams {
        let maps = program.body.instructions.iter().filter_map(|Instruction { op, regions, .. }| match *op {
            Op::Map { elements } => Some((elements, &regions[0])),
            _ => None,
        });
        let is_slow = |inner: &Instruction| matches!(inner.op, Op::Unary(_)) || inner.op.is_loop();
        let longest =
            maps.max_by_key(|&(elements, body)| (elements, body.find(&is_slow).is_some(), body.instructions.len()));
        let mut all = FxHashMap::default();
        for Instruction { op, operands, results, .. } in &program.body.instructions {
            let (Op::Load(field) | Op::Store(field)) = *op else { continue };
            let tile = *results.first().unwrap_or(&operands[0]);
            let bytes = program[tile].elements() * program.parameters[field.parameter].element.size;
            // Each step of the map is to ask for a few lines at most.
            let is_carried = bytes > LONGEST_BURST && longest.is_some_and(|(elements, _)| bytes <= 16 * elements);
            if field.field == 0 && (is_carried || bytes <= LONGEST_BURST) {
                all.insert(tile, Stream { bytes, next: is_carried.then(|| room.allocate(DType::U64, 1)) });
            }
        }
        Streams { all, carrier: longest.map(|(_, body)| body.parameters[0]) }
    }
}

impl Printer<'_> {
    /// So many bytes, from `skipped` past an address on. They need not exist.
    pub fn prefetch(&mut self, address: &Value, skipped: usize, bytes: usize) {
        for line in (skipped..skipped + bytes).step_by(LINE_BYTES) {
            let address = self.code.offset(address, &int(line));
            // For reading, into the nearest cache, of data.
            let call = self.code.call(&"void", "prefetch.p0", &[&address, &int(0), &int(3), &int(1)]);
            self.code.effect(format_args!("{call}"));
        }
    }

    /// Notes where a tile was loaded from or stored to.
    pub fn follow(&mut self, tile: Reg, address: &Value) {
        match self.streams.all.get(&tile) {
            Some(&Stream { bytes, next: None }) => self.prefetch(address, bytes, bytes),
            Some(&Stream { bytes, next: Some(slot) }) => {
                let (slot, next) = (self.address(slot), self.code.offset(address, &int(bytes)));
                self.code.store(&slot, &next);
            }
            None => {}
        }
    }

    /// For a step of a map over so many elements, of which `done` are done.
    pub fn advance_streams(&mut self, map: &Region, elements: usize, done: &Value) {
        if self.streams.carrier != map.parameters.first().copied() {
            return;
        }
        let mut carried = Vec::from_iter(self.streams.all.values().filter_map(|own| Some((own.next?, own.bytes))));
        carried.sort_by_key(|(slot, _)| slot.start);
        for (slot, bytes) in carried {
            let (slot, share) = (self.address(slot), bytes.div_ceil(elements));
            let (next, skipped) =
                (self.code.load(Kind::Pointer.times(1), &slot), self.code.binary("mul", done, &int(share)));
            let address = self.code.offset(&next, &skipped);
            self.prefetch(&address, 0, share * self.lanes.width);
        }
    }
}
