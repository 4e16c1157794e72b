//! Follows several paths down at once, in step.
//!
//! Which way a row goes cannot be predicted, so nothing here branches on it. The paths do not depend on each other, so
//! the processor fetches their forks at the same time. A path that has ended goes round in place until the others have.

use crate::bins::Bin;
use crate::layout::{ALL, Fork, Forks, Link, Set};

/// How many paths go together. More would hide longer waits, but all take as many steps as the longest.
pub const PATHS: usize = 8;

/// The forks of all trees, numbered so that no step needs to ask whether its path has ended.
pub struct Paths<B> {
    /// The first ones lead to themselves, and stand for the leaves of the same numbers in any tree.
    forks: Vec<Fork<B, u32>>,
    /// One for each fork, or none if no fork needs its own, which spares each step a test.
    sets: Vec<Set>,
    leaves: u32,
}

impl<B: Bin> Paths<B> {
    /// For trees with up to so many leaves.
    pub fn new(Forks { forks, sets }: Forks<B>, leaves: usize) -> Self {
        let mut paths = Paths { forks: Vec::with_capacity(leaves + forks.len()), sets: vec![], leaves: leaves as u32 };
        let end = |leaf| Fork { column: 0, first: B::of(0), more: B::of(0), next: [leaf; 2] };
        paths.forks.extend((0..paths.leaves).map(end));
        for Fork { column, first, more, next } in forks {
            paths.forks.push(Fork { column, first, more, next: next.map(|link| paths.position(link)) });
        }
        if sets.iter().any(|&set| set != ALL) {
            paths.sets = [vec![ALL; leaves], sets].concat();
        }
        paths
    }

    pub fn position(&self, link: Link) -> u32 {
        match link {
            Link::Leaf(leaf) => leaf,
            Link::Fork(fork) => self.leaves + fork,
        }
    }

    /// The leaves that the paths from `starts` end at. `bin` gives the bin that a path has in a column.
    #[inline(always)]
    pub fn walk(&self, starts: [u32; PATHS], bin: impl Fn(usize, usize) -> B) -> [u32; PATHS] {
        match &self.sets[..] {
            [] => self.walk_with(starts, bin, |_| ALL),
            sets => self.walk_with(starts, bin, |fork| sets[fork]),
        }
    }

    /// Out of line, so that it has all the registers.
    #[inline(never)]
    fn walk_with(
        &self,
        mut paths: [u32; PATHS],
        bin: impl Fn(usize, usize) -> B,
        set: impl Fn(usize) -> Set,
    ) -> [u32; PATHS] {
        let forks = &self.forks[..];
        while paths.iter().any(|&at| at >= self.leaves) {
            for (path, at) in paths.iter_mut().enumerate() {
                let fork = &forks[*at as usize];
                let offset = bin(path, fork.column as usize).wrapping_sub(fork.first);
                let passes = (offset <= fork.more) & (set(*at as usize).wrapping_shr(offset.into()) & 1 == 1);
                *at = fork.next[usize::from(passes)];
            }
        }
        paths
    }
}
