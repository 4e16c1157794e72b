//! Computing a program's values again: a copy of its instructions, in new registers and without their writes.

use rustc_hash::FxHashMap;

use crate::builder::{self, Value};
use crate::ir::{Instruction, Op, Reg, Region};

/// For registers of the program, those that hold their values.
pub type Names = FxHashMap<Reg, Reg>;

pub fn named(registers: &[Reg], names: &Names) -> Vec<Reg> {
    registers.iter().map(|reg| names[reg]).collect()
}

fn renew(registers: &[Reg], names: &mut Names) -> Vec<Reg> {
    names.extend(registers.iter().map(|&reg| (reg, builder::declare(builder::register(reg)))));
    named(registers, names)
}

pub fn instructions(region: &Region, names: &mut Names) {
    region.instructions.iter().for_each(|own| instruction(own, names));
}

fn region(own: &Region, names: &mut Names) -> Region {
    let parameters = renew(&own.parameters, names);
    let (copy, ()) = builder::region(|| instructions(own, names));
    Region { parameters, results: named(&own.results, names), ..copy }
}

/// It is in normal form.
pub fn instruction(Instruction { op, operands, regions, results, location }: &Instruction, names: &mut Names) {
    builder::locate(location);
    let operands = named(operands, names);
    match *op {
        // The adjoint is refused if it uses this value.
        Op::Atomic(_, field) => builder::push(Op::Read(field), &operands[2..], vec![], &renew(results, names)),
        _ if op.has_side_effect() => {}
        Op::Loop { counted } => repeat(Value(operands[0]), counted, || instructions(&regions[0], names)),
        Op::CustomGradient => {
            instructions(&regions[0], names);
            for (given, result) in named(&regions[0].results, names).into_iter().zip(renew(results, names)) {
                builder::push(Op::Copy, &[given], vec![], &[result]);
            }
        }
        _ => {
            let (regions, location) = (regions.iter().map(|own| region(own, names)).collect(), location.clone());
            builder::extend([Instruction {
                op: op.clone(),
                operands,
                regions,
                results: renew(results, names),
                location,
            }]);
        }
    }
}

/// A loop of the normal form. `goes_on` is a variable.
pub fn repeat(goes_on: Value, counted: bool, trip: impl FnOnce()) {
    builder::scope(|done| {
        let (trip, ()) = builder::region(|| {
            builder::branch(goes_on, || {}, || builder::exit(done));
            trip();
        });
        builder::push(Op::Loop { counted }, &[], vec![trip], &[]);
    });
}
