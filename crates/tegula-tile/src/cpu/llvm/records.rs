//! Reads of a few words of one element in each lane, wherever those lie. Each element is loaded whole, and the words are
//! transposed into a vector for each field. That is quicker than a gather for each.

use super::memory::{Memory, masked_load};
use super::neighbours::concatenate;
use super::printer::Printer;
use super::text::{BIT, I32, Value, int};

const WORD: usize = size_of::<u32>();
const FEWEST_FIELDS: usize = 3;
const MOST_WORDS: usize = 8;

/// How many words to load from the first field on, which is a power of two. `None` if they are better gathered.
pub fn words_to_load(fields: &[Memory], lanes: usize) -> Option<usize> {
    let place = |field: &Memory| field.skipped - fields[0].skipped;
    let words = (place(fields.last()?) / WORD + 1).next_power_of_two();
    let are_words = fields.iter().all(|field| field.dtype.size() == WORD && place(field).is_multiple_of(WORD));
    (are_words && fields.len() >= FEWEST_FIELDS && words <= MOST_WORDS.min(lanes)).then_some(words)
}

impl Printer<'_> {
    /// A vector for each field, with zero outside the mask. That must have a lane.
    pub fn load_records(&mut self, fields: &[Memory], words: usize, offsets: &Value, mask: &Value) -> Vec<Value> {
        let (first, lanes, code) = (&fields[0], offsets.ty.lanes, &mut self.code);
        // The other lanes read the first element, which exists if any does.
        let (offsets, spilled) = (code.select(mask, offsets, &int(0)), code.variable(offsets.ty));
        code.store(&spilled, &offsets);
        let in_element = BIT.times(words).list((1..=words).map(|count| first.skipped + count * WORD <= first.pitch));
        let records = Vec::from_iter((0..lanes).map(|lane| {
            // As in `in_turn`, a volatile load is quicker than taking a lane from a register.
            let place = code.offset(&spilled, &int(lane * WORD));
            let offset = code.define(I32.times(1), format_args!("load volatile i32, {place}"));
            let address = code.offset(&first.address, &offset);
            masked_load(code, first.kind().times(words), &address, &in_element)
        }));
        let row = |start: usize| concatenate(code, &Vec::from_iter(records[start..].iter().step_by(words).cloned()));
        let mut vectors = Vec::from_iter((0..words).map(row));
        code.transpose(&mut vectors);
        let own = fields.iter().map(|field| &vectors[(field.skipped - first.skipped) / WORD]);
        own.map(|vector| code.select(mask, vector, &vector.ty.zero())).collect()
    }
}
