//! Gives a loop copies of the variables that are read after it, and hands their values back where it exits.
//!
//! Lanes leave a loop at different times. If they left their results in its variables, each assignment would have to spare
//! those lanes, and a counter would stop being equal in all lanes. This way only an exit pays for that.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Instruction, Label, Op, Program, Reg, Region, Register};

/// Each exit hands back every result, so without a limit the program could grow by their product.
const MOST_RESULTS: usize = 16;

type Uses = FxHashMap<Reg, usize>;

pub fn defer_results(mut program: Program) -> Program {
    let uses = count_uses(&program.body);
    defer_within(&mut program.body, &mut program.registers, &uses);
    program
}

fn count_uses(region: &Region) -> Uses {
    let mut uses = Uses::default();
    region.for_each(&mut |Instruction { operands, regions, .. }| {
        let results = regions.iter().flat_map(|inner| &inner.results);
        operands.iter().chain(results).for_each(|&reg| *uses.entry(reg).or_default() += 1);
    });
    uses
}

fn defer_within(region: &mut Region, registers: &mut Vec<Register>, uses: &Uses) {
    for mut instruction in std::mem::take(&mut region.instructions) {
        // Only the innermost loops, where the time goes.
        let (results, location) = (results_of(&instruction, registers, uses), instruction.location.clone());
        if results.is_empty() {
            instruction.regions.iter_mut().for_each(|inner| defer_within(inner, registers, uses));
        } else {
            let step = |op, operands, results| Instruction {
                op,
                operands,
                regions: vec![],
                results,
                location: location.clone(),
            };
            let copies = FxHashMap::from_iter(results.iter().copied().zip((registers.len()..).map(Reg)));
            let mut handing_back = vec![];
            for result in results {
                registers.push(registers[result.0]);
                region.instructions.push(step(Op::Copy, vec![result], vec![copies[&result]]));
                handing_back.push(step(Op::Assign, vec![result, copies[&result]], vec![]));
            }
            redirect(&mut instruction.regions[0], &copies, &handing_back, &mut vec![]);
        }
        region.instructions.push(instruction);
    }
}

/// If it is the scope of an innermost loop, the scalar variables that the loop assigns on every trip, for use elsewhere.
fn results_of(scope: &Instruction, registers: &[Register], uses: &Uses) -> Vec<Reg> {
    let is_loop = |instruction: &Instruction| instruction.op.is_loop();
    let (Op::Scope(_), [inside]) = (&scope.op, &scope.regions[..]) else { return vec![] };
    let body = match &inside.instructions[..] {
        [only @ Instruction { op: Op::Loop { .. }, .. }] if only.regions[0].find(&is_loop).is_none() => {
            &only.regions[0]
        }
        _ => return vec![],
    };
    let (own_uses, mut seen) = (count_uses(body), FxHashSet::default());
    let assigned = body.instructions.iter().filter(|step| step.op == Op::Assign).map(|step| step.operands[0]);
    let results = assigned.filter(|reg| !registers[reg.0].is_tile() && uses[reg] > own_uses[reg] && seen.insert(*reg));
    results.take(MOST_RESULTS).collect()
}

/// `labels` are those of the scopes that are open within the loop.
fn redirect(region: &mut Region, copies: &FxHashMap<Reg, Reg>, handing_back: &[Instruction], labels: &mut Vec<Label>) {
    let rename = |reg: &mut Reg| *reg = copies.get(reg).copied().unwrap_or(*reg);
    region.results.iter_mut().for_each(rename);
    for Instruction { op, operands, regions, .. } in &mut region.instructions {
        operands.iter_mut().for_each(rename);
        let open = labels.len();
        if let Op::Scope(label) = *op {
            labels.push(label);
        }
        regions.iter_mut().for_each(|inner| redirect(inner, copies, handing_back, labels));
        labels.truncate(open);
    }
    if let Some(exit) =
        region.instructions.pop_if(|last| matches!(&last.op, Op::Exit(label) if !labels.contains(label)))
    {
        region.instructions.extend(handing_back.iter().cloned().chain([exit]));
    }
}
