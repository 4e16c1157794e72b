//! Follows many paths down at once, a level at a time.
//!
//! Which way a row goes cannot be predicted, so nothing here branches on it. The paths do not depend on each other, so
//! the processor fetches many of their forks at the same time.

use crate::bins::Bin;
use crate::layout::{ALL, Forks, Link, Set};

/// A path that has yet to reach a leaf.
#[derive(Clone, Copy, Default)]
struct Cursor {
    path: u32,
    at: Link,
}

pub struct Walker<'a, B> {
    forks: &'a Forks<B>,
    /// Of this level and of the next.
    cursors: Vec<Cursor>,
}

impl<B: Bin> Forks<B> {
    /// Frees the sets if no fork needs its own, which spares each step a test.
    pub fn drop_unused_sets(&mut self) {
        if self.sets.iter().all(|&set| set == ALL) {
            self.sets = Vec::new();
        }
    }
}

impl<'a, B: Bin> Walker<'a, B> {
    pub fn new(forks: &'a Forks<B>, most_paths: usize) -> Self {
        Walker { forks, cursors: vec![Cursor::default(); 2 * most_paths] }
    }

    /// Moves each of `paths` to its leaf. `bin` gives the bin that a path has in a column.
    #[inline(always)]
    pub fn walk(&mut self, paths: &mut [Link], bin: impl Fn(usize, usize) -> B) {
        match &self.forks.sets[..] {
            [] => self.walk_with(paths, bin, |_| ALL),
            sets => self.walk_with(paths, bin, |fork| sets[fork]),
        }
    }

    #[inline(never)]
    fn walk_with(&mut self, paths: &mut [Link], bin: impl Fn(usize, usize) -> B, set: impl Fn(usize) -> Set) {
        let (forks, (mut level, mut next)) = (&self.forks.forks[..], self.cursors.split_at_mut(paths.len()));
        let mut count = 0;
        for (path, &at) in (0..).zip(&*paths) {
            level[count] = Cursor { path, at };
            count += usize::from(at.is_fork());
        }
        while count > 0 {
            let mut kept = 0;
            for &Cursor { path, at } in &level[..count] {
                let fork = &forks[at.fork()];
                let offset = bin(path as usize, fork.column as usize).wrapping_sub(fork.first);
                let passes = (offset <= fork.more) & (set(at.fork()).wrapping_shr(offset.into()) & 1 == 1);
                let at = fork.next[usize::from(passes)];
                paths[path as usize] = at;
                next[kept] = Cursor { path, at };
                kept += usize::from(at.is_fork());
            }
            (level, next, count) = (next, level, kept);
        }
    }
}
