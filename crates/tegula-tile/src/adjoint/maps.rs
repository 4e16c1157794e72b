//! The rule of a map: another map, in which each element goes back over the region.

use std::mem::take;

use tegula_core::DType;

use super::sweep::Sweep;
use crate::builder::{self, Tile, Value};
use crate::ir::{Binary, Instruction, Op, Reg, Region, Register};
use crate::kernel::MAX_GRID_RANK;
use crate::threads;

/// No grid has this axis, so its position can stand for the number of an element.
const ELEMENT_AXIS: usize = MAX_GRID_RANK;

impl Sweep<'_> {
    pub fn map(&mut self, instruction @ Instruction { operands, regions, results, .. }: &Instruction, elements: usize) {
        let body = &regions[0];
        let seeds =
            Vec::from_iter(body.results.iter().zip(results).filter_map(|(&own, &tile)| Some((own, self.take(tile)?))));
        let writes = |inner: &Instruction| inner.op.has_side_effect() || inner.op == Op::CustomGradient;
        if seeds.is_empty() && !instruction.holds(&writes) {
            return;
        }
        let captured = Instruction { operands: vec![], ..instruction.clone() }.free();
        let (tiles, scalars): (Vec<_>, Vec<_>) = captured
            .into_iter()
            .filter(|&reg| self.activity.has(reg))
            .partition(|&reg| builder::register(reg).is_tile());
        tiles.iter().for_each(|&tile| _ = self.variable(tile));
        let outer = Vec::from_iter(scalars.iter().filter_map(|reg| self.adjoints.remove_entry(reg)));

        // It takes an element of each operand and of each seed, and gives a term for operands and for scalars.
        let given = Vec::from_iter(operands.iter().map(|reg| self.values[reg]).chain(seeds.iter().map(|seed| seed.1)));
        let dtypes = [DType::I32].into_iter().chain(given.iter().map(|&tile| Tile(tile).dtype()));
        let parameters = Vec::from_iter(dtypes.map(|dtype| builder::declare(Register::scalar(dtype))));
        self.values.extend(body.parameters.iter().copied().zip(parameters.iter().copied()));
        self.is_per_element = true;
        let (reversed, ()) = builder::region(|| {
            self.region_with(body, |this| {
                let own = &parameters[body.parameters.len()..];
                seeds.iter().zip(own).for_each(|(&(result, _), &seed)| this.add(result, seed));
            });
        });
        self.is_per_element = false;
        let inner = body.parameters[1..].iter().chain(&scalars).zip(operands.iter().chain(&scalars));
        let (targets, terms): (Vec<Reg>, Vec<_>) =
            inner.filter_map(|(&own, &outer)| Some((outer, self.take(own)?))).unzip();
        self.adjoints.extend(outer);

        // A term that is a seed keeps its register, so that a loop can tell that it only sums.
        let unchanged = |term: &Reg| parameters[1..].iter().position(|own| own == term).map(|position| given[position]);
        let results = Vec::from_iter(terms.iter().copied().filter(|term| unchanged(term).is_none()));
        let reversed = Region { parameters: parameters.clone(), results, ..reversed };
        let mut computed = if tiles.is_empty() { as_map } else { as_lanes }(reversed, &given, elements).into_iter();
        for (target, term) in targets.into_iter().zip(terms) {
            let term = Tile(unchanged(&term).or_else(|| computed.next()).expect("each other term is a result"));
            self.add(target, if scalars.contains(&target) { term.reduce_by(Binary::Add).0 } else { term.0 });
        }
    }
}

fn as_map(region: Region, tiles: &[Reg], elements: usize) -> Vec<Reg> {
    let declare = |&reg: &Reg| builder::declare(Register::new(Value(reg).dtype(), &[elements]));
    let results = Vec::from_iter(region.results.iter().map(declare));
    builder::push(Op::Map { elements }, tiles, vec![region], &results);
    results
}

/// A map cannot add to a tile, as the adjoint of a `Get` must. The threads of a block can, so each element becomes one.
fn as_lanes(mut region: Region, tiles: &[Reg], elements: usize) -> Vec<Reg> {
    let (threads, results) = builder::region(|| {
        let number = region.parameters[0];
        builder::push(Op::Position(ELEMENT_AXIS), &[], vec![], &[number]);
        for (&tile, &element) in tiles.iter().zip(&region.parameters[1..]) {
            builder::push(Op::Get, &[tile, number], vec![], &[element]);
        }
        builder::extend(take(&mut region.instructions));
        builder::map_registers(&[elements], &[], &mut |_| region.results.clone())
    });
    threads::gather(threads, ELEMENT_AXIS, elements);
    results
}
