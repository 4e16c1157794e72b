//! Takes a block of rows through every fork of a small tree, with a row in each lane.
//!
//! Each row has a label that says where it is, and a fork is one step: the rows that have its label and pass its test
//! get another. Those that fail keep theirs, which from then on means the fork's other child. That visits more forks
//! than a row needs, but takes five instructions for a whole vector of rows, and no gathers.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::bins::Bin;
use crate::layout::{ALL, Forks, Link, Set};

/// The labels of this many rows stay in registers.
pub const ROWS: usize = 128;

/// The most steps that are worth taking with bins of one byte. Beyond that, walking is as quick.
const MAX_STEPS: usize = 768;

/// Relabels the rows at `from` whose bin, less `shift`, is not above `limit` as a signed number.
struct Step<B> {
    column: u32,
    from: B,
    to: B,
    shift: B,
    limit: B,
}

pub struct Sweep<B> {
    start: B,
    steps: Vec<Step<B>>,
}

impl<B: Bin> Sweep<B> {
    /// For the tree whose forks are the last ones, from `first` on. Gives `None` if it is too large.
    pub fn new(forks: &Forks<B>, first: usize, root: Link, leaves: usize) -> Option<Self> {
        let (most_steps, sign) = (MAX_STEPS / size_of::<B>(), B::of(B::MAX.into() / 2 + 1));
        let (mut labels, mut count) = (FxHashMap::from_iter([(root, 0)]), 1);
        let mut steps = Vec::new();
        for position in (first..forks.forks.len()).rev() {
            let (fork, set) = (forks.forks[position], forks.sets[position]);
            let Some(from) = labels.remove(&Link::Fork(position as u32)) else { continue };
            let to = *labels.entry(fork.next[1]).or_insert_with(|| (count, count += 1).0);
            if set == ALL {
                steps.push((fork.column, from, to, fork.first, fork.more));
            } else {
                let members = (0..Set::BITS).filter(|bit| set >> bit & 1 == 1).map(|bit| fork.first.into() + bit);
                steps.extend(members.map(|bin| (fork.column, from, to, B::of(bin), B::of(0))));
            }
            match labels.entry(fork.next[0]) {
                Entry::Vacant(label) => drop(label.insert(from)),
                // Another parent has labelled it, so all the rows that are left move there.
                Entry::Occupied(label) => steps.push((fork.column, from, *label.get(), B::of(0), B::MAX)),
            }
            if steps.len() > most_steps {
                return None;
            }
        }

        // Only leaves have labels now. Each takes its leaf's number, and the other labels follow those.
        let mut numbers = vec![None; count];
        for (link, label) in labels {
            numbers[label] = if let Link::Leaf(leaf) = link { Some(leaf as usize) } else { None };
        }
        let mut spare = leaves..;
        let numbers = Vec::from_iter(numbers.iter().filter_map(|number| number.or_else(|| spare.next())));
        let number = |label: usize| B::of(numbers[label] as u32);
        let step = |(column, from, to, first, more): (u32, usize, usize, B, B)| Step {
            column,
            from: number(from),
            to: number(to),
            shift: first.wrapping_sub(sign),
            limit: more.wrapping_sub(sign),
        };
        let fits = spare.start - 1 <= B::MAX.into() as usize;
        fits.then(|| Sweep { start: number(0), steps: steps.into_iter().map(step).collect() })
    }

    /// The leaf of each row, given the rows' bins in each column.
    #[inline(always)]
    pub fn leaves(&self, columns: &[[B; ROWS]]) -> [B; ROWS] {
        let mut labels = [self.start; ROWS];
        for &Step { column, from, to, shift, limit } in &self.steps {
            for (label, &bin) in labels.iter_mut().zip(&columns[column as usize]) {
                let moves = (*label == from) & !limit.is_less_as_signed(bin.wrapping_sub(shift));
                *label = if moves { to } else { *label };
            }
        }
        labels
    }
}
