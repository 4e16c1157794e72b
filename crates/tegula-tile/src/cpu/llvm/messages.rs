//! Failures and printed text. Both are cold sites, so a kernel pays little for those that it never reaches.
//!
//! Lanes move in step, so their texts would mix. Each is held with its lane's number, and they are released in that
//! order.

use tegula_core::{Code, DType, Error};

use super::Site;
use super::memory::store;
use super::printer::Printer;
use super::text::{Value, int};
use crate::cpu::file::File;
use crate::ir::{Extents, Location, Op, Reg, Region, Shown, Text};

impl Printer<'_> {
    /// Fails the launch, with the message that the first running lane has.
    pub fn fail(&mut self, code: Code, text: &Text, operands: &[Reg], location: &Location) {
        let lane = match self.lanes.mask.clone() {
            Some(mask) => {
                let bits = self.code.bits(&mask);
                self.code.lowest(&bits)
            }
            None => int(0),
        };
        let (message, location) = (self.message(text, operands, &lane), location.clone());
        self.call_site(Site::Fail(Box::new(move |file| Error::new(code, message(file)).context(&location))));
        self.code.leave(format_args!("ret void"));
    }

    /// Holds the text of each running lane.
    pub fn print(&mut self, text: &Text, operands: &[Reg]) {
        self.in_turn(&self.mask(), false, &[], |printer, lane, _| {
            let slot = printer.room.allocate(DType::U32, 1);
            let (address, number) = (printer.address(slot), printer.code.binary("add", &printer.lanes.done, lane));
            store(&mut printer.code, &address, &number);
            let message = printer.message(text, operands, lane);
            printer.call_site(Site::Hold(Box::new(move |file| (file.get(slot, 0), message(file)))));
        });
    }

    /// Follows a per-element region, since the numbers of the next one's lanes start again.
    pub fn release_texts_of(&mut self, region: &Region) {
        if region.find(&|instruction| matches!(instruction.op, Op::Print(_))).is_some() {
            self.call_site(Site::Release);
        }
    }

    /// Puts one lane's values in the file, and gives what makes the text from them.
    fn message(&mut self, text: &Text, mut operands: &[Reg], lane: &Value) -> impl Fn(&File) -> String + use<> {
        let mut shown = |&fields: &usize| {
            let own = operands.split_off(..fields).expect("the program was verified");
            let extents = own.first().map_or(Extents::new(&[]), |&reg| self.program[reg].extents);
            (extents, Vec::from_iter(own.iter().map(|&reg| self.in_file(reg, lane))))
        };
        let (values, text) = (Vec::from_iter(text.fields.iter().map(&mut shown)), text.clone());
        move |file| {
            let shown = values.iter().map(|(extents, slots)| Shown {
                extents: *extents,
                fields: slots.iter().map(|&slot| (slot.dtype, file.scalars(slot))).collect(),
            });
            text.show(&Vec::from_iter(shown))
        }
    }
}
