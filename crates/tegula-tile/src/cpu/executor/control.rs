//! Branches, loops, failures and printing.

use tegula_core::Error;

use super::lanes::Lanes;
use super::planner::Planner;
use super::{Machine, Step};
use crate::ir::{Extents, Instruction, Label, Op, Reg, Shown, Text};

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
            Op::Loop { .. } => {
                self.loops += 1;
                let body = self.region(&regions[0]);
                self.loops -= 1;
                self.push(move |machine| {
                    while machine.active.count != 0 {
                        machine.run(&body);
                        if machine.cost.is_losing() && machine.failure.is_none() {
                            (machine.active.count, machine.alive) = (0, 0);
                        }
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
                    machine.failure = Some(Error::new(code, message(machine, lane)).context(&location));
                    (machine.active.count, machine.alive) = (0, lane);
                });
            }
            _ => unreachable!("{op:?} is not control flow"),
        }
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
        let (values, pieces) = (Vec::from_iter(text.fields.iter().map(&mut value)), text.pieces.clone());
        move |machine, lane| {
            let shown = values.iter().map(|(extents, fields)| {
                let fields = fields.iter().map(|&(register, tile)| match tile {
                    Some(tile) => (tile.dtype, (0..tile.len).map(|at| machine.file.scalar(tile, at)).collect()),
                    None => (register.dtype, vec![machine.scalars.scalar(register, lane)]),
                });
                Shown { extents: *extents, fields: fields.collect() }
            });
            Text::fill(&pieces, &Vec::from_iter(shown))
        }
    }
}

impl Machine<'_> {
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
