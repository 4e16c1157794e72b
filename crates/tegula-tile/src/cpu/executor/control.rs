//! Branches, loops, bounds checks, failures and printing.

use tegula_core::{Code, DType, Error};
use tegula_math::{Evaluator, Function};

use super::arithmetic::ends;
use super::fallback::VECTOR_CHUNK;
use super::lanes::Lanes;
use super::planner::Planner;
use super::scalars::Register;
use super::{Machine, Step, scratch};
use crate::ir::{Binary, Extents, Instruction, Label, Op, Reg, Shown, Text};

impl Planner<'_> {
    pub fn control(&mut self, Instruction { op, operands, regions, location, .. }: &Instruction) {
        match *op {
            Op::If => {
                let (condition, arms) = (self.register(operands[0]), [0, 1].map(|arm| self.region(&regions[arm])));
                self.push(move |machine| {
                    let holds = match machine.scalars.linear(condition) {
                        Some(uniform) => uniform.first != 0,
                        None => {
                            let mut bits = [0; _];
                            let agreed =
                                machine.active.agree(machine.isa, machine.scalars.values(condition), &mut bits);
                            let Some(holds) = agreed else {
                                let others = machine.active.keep(machine.isa, &bits);
                                return machine.diverge(&arms, others);
                            };
                            holds
                        }
                    };
                    let arm = &arms[usize::from(!holds)];
                    if !arm.is_empty() {
                        machine.run(arm);
                    }
                });
            }
            Op::Loop { .. } if self.recurrence(&regions[0]) => {}
            Op::Loop { .. } => {
                let body = self.loop_body(&regions[0]);
                self.push(move |machine| {
                    while machine.active.count != 0 {
                        machine.run_trip(&body);
                    }
                });
            }
            Op::Scope(Label(label)) => {
                self.labels = self.labels.max(label + 1);
                let body = self.region(&regions[0]);
                self.push(move |machine| {
                    machine.run(&body);
                    machine.active.take_in(&mut machine.exited[label]);
                    machine.active.truncate(machine.alive);
                });
            }
            Op::Exit(Label(label)) => self.push(move |machine| machine.exited[label].take_in(&mut machine.active)),
            Op::Print(ref text) => {
                let line = self.message(text, operands);
                self.push(move |machine| machine.active.iter().for_each(|lane| (machine.print)(line(machine, lane))));
            }
            Op::Fail(code, ref text) => {
                let (message, location) = (self.message(text, operands), location.clone());
                self.push(move |machine| {
                    let lane = machine.active.start;
                    machine.fail(lane, Error::new(code, message(machine, lane)).context(&location));
                });
            }
            _ => unreachable!("{op:?} is not control flow"),
        }
    }

    pub fn check_index(&mut self, Instruction { operands, location, .. }: &Instruction) {
        let (index, extents) = operands.split_at(operands.len() / 2);
        let axes =
            Vec::from_iter(index.iter().zip(extents).map(|(&at, &extent)| [at, extent].map(|reg| self.register(reg))));
        let (message, location) = (self.message(&Text::out_of_range(axes.len()), operands), location.clone());
        let is_less = Evaluator::new(self.isa, Function::Binary(Binary::Less), DType::U32);
        self.push(move |machine| {
            machine.cost.add_compiled(2 * axes.len(), machine.active.count);
            for axis @ &[at, extent] in &axes {
                // Seen as unsigned, a negative coordinate is a huge one.
                let is_inside = match (machine.scalars.linear(at), machine.scalars.linear(extent)) {
                    (Some(at), Some(extent)) if extent.step == 0 => ends(at, &machine.active, false)
                        .is_some_and(|[first, last]| first.max(last) < extent.first as i64),
                    _ => false,
                };
                if !is_inside && let Some(lane) = machine.first_without(&is_less, axis) {
                    // An earlier lane may yet fail on a later axis.
                    machine.fail(lane, Error::new(Code::IndexOutOfRange, message(machine, lane)).context(&location));
                    if machine.active.count == 0 {
                        return;
                    }
                }
            }
        });
    }

    /// Gives the text as one lane has it.
    fn message(&self, text: &Text, mut operands: &[Reg]) -> impl Fn(&Machine, usize) -> String + Send + Sync + use<> {
        let field = |&reg: &Reg| (self.register(reg), self.program[reg].is_tile().then(|| self.slot(reg)));
        let mut value = |&fields: &usize| {
            let own = operands.split_off(..fields).expect("the program was verified");
            (
                own.first().map_or(Extents::new(&[]), |&reg| self.program[reg].extents),
                Vec::from_iter(own.iter().map(field)),
            )
        };
        let (values, text) = (Vec::from_iter(text.fields.iter().map(&mut value)), text.clone());
        move |machine, lane| {
            let shown = values.iter().map(|(extents, fields)| {
                let fields = fields.iter().map(|&(register, tile)| match tile {
                    Some(tile) => (tile.dtype, machine.file.scalars(tile)),
                    None => (register.dtype, vec![machine.scalars.scalar(register, lane)]),
                });
                Shown { extents: *extents, fields: fields.collect() }
            });
            text.show(&Vec::from_iter(shown))
        }
    }
}

impl Machine<'_> {
    /// Stops a lane and those after it.
    #[cold]
    fn fail(&mut self, lane: usize, error: Error) {
        (self.failure, self.alive) = (Some(error), lane);
        self.active.truncate(lane);
    }

    /// The first active lane in which a comparison is false.
    #[inline(never)]
    fn first_without(&mut self, comparison: &Evaluator, operands: &[Register; 2]) -> Option<usize> {
        let (Machine { isa, scalars, active, cost, .. }, [truths, _]) = (self, scratch(DType::Bool));
        cost.add_chunks(active.chunks().len(), VECTOR_CHUNK);
        scalars.evaluate(*isa, comparison, operands, truths, active);
        match active.agree(*isa, scalars.values(truths), &mut [0; _]) {
            Some(true) => None,
            _ => active.iter().find(|&lane| scalars.values::<u8>(truths)[lane] == 0),
        }
    }

    /// Runs the first arm of a branch for the active lanes, and the second for the others.
    #[inline(never)]
    fn diverge(&mut self, [then, otherwise]: &[Vec<Step>; 2], mut others: Lanes) {
        self.run(then);
        std::mem::swap(&mut self.active, &mut others);
        self.active.truncate(self.alive);
        self.run(otherwise);
        self.active.take_in(&mut others);
        self.active.truncate(self.alive);
    }
}
