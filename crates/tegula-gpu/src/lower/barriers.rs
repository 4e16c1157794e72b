//! A barrier before each statement that would otherwise race with an earlier one in another lane.

use super::code::{Space, Stmt};
use super::{Binding, Home, Role};

/// The memory that may have been used since the last barrier, with whether it was written.
#[derive(Clone, Default)]
struct Pending(Vec<(Space, bool)>);

impl Pending {
    fn add(&mut self, access: (Space, bool)) {
        if !self.0.contains(&access) {
            self.0.push(access);
        }
    }

    /// Says whether that added anything.
    fn merge(&mut self, other: &Pending) -> bool {
        let before = self.0.len();
        other.0.iter().for_each(|&access| self.add(access));
        self.0.len() > before
    }
}

struct Pass<'a> {
    tiles: &'a [Home],
    bindings: &'a [Binding],
    /// For each open `Loop` and `Once`, what is pending where it is left.
    exits: Vec<Pending>,
}

pub fn insert(mut body: Vec<Stmt>, tiles: &[Home], bindings: &[Binding]) -> Vec<Stmt> {
    Pass { tiles, bindings, exits: vec![] }.sequence(&mut body, &mut Pending::default());
    body
}

impl Pass<'_> {
    fn sequence(&mut self, body: &mut Vec<Stmt>, pending: &mut Pending) {
        for mut statement in std::mem::take(body) {
            let used = self.accesses(&statement);
            if let Some(global) = self.race(pending, &used) {
                self.pass_barrier(pending, global);
                body.push(Stmt::Barrier { global });
            }
            pending.merge(&used);
            self.enter(&mut statement, pending);
            body.push(statement);
        }
    }

    fn enter(&mut self, statement: &mut Stmt, pending: &mut Pending) {
        match statement {
            Stmt::Barrier { global } => self.pass_barrier(pending, *global),
            Stmt::If(_, then, otherwise) => {
                let mut other = pending.clone();
                self.sequence(then, pending);
                self.sequence(otherwise, &mut other);
                pending.merge(&other);
            }
            Stmt::Once(body) => {
                self.exits.push(Pending::default());
                self.sequence(body, pending);
                pending.merge(&self.exits.pop().unwrap_or_default());
            }
            Stmt::Loop(body) => {
                self.exits.push(Pending::default());
                loop {
                    let mut at_end = pending.clone();
                    self.sequence(body, &mut at_end);
                    if !pending.merge(&at_end) {
                        break;
                    }
                }
                *pending = self.exits.pop().unwrap_or_default();
            }
            Stmt::Break => {
                _ = self.exits.last_mut().expect("a break is inside what it leaves").merge(&std::mem::take(pending))
            }
            Stmt::Return => pending.0.clear(),
            _ => {}
        }
    }

    fn accesses(&self, statement: &Stmt) -> Pending {
        let mut used = Pending::default();
        let mut note = |statement: &Stmt| {
            statement.own_accesses(&mut |space, writes| {
                if !matches!(space, Space::Binding(binding) if self.bindings[binding].role == Role::Log) {
                    used.add((space, writes));
                }
            });
        };
        if let Stmt::Phase(_) = statement {
            statement.walk(&mut note)
        } else {
            note(statement)
        }
        used
    }

    /// If there is a race, whether it is over device memory.
    fn race(&self, earlier: &Pending, later: &Pending) -> Option<bool> {
        let pairs = earlier.0.iter().flat_map(|first| later.0.iter().map(move |second| (first, second)));
        let races = pairs.filter(|&(&(a, wrote), &(b, writes))| (wrote || writes) && self.overlap(a, b));
        races.map(|(&(space, _), _)| self.is_global(space)).max()
    }

    fn overlap(&self, a: Space, b: Space) -> bool {
        if let (Space::Tile(a), Space::Tile(b)) = (a, b) { self.tiles[a].overlaps(&self.tiles[b]) } else { a == b }
    }

    fn is_global(&self, space: Space) -> bool {
        !matches!(space, Space::Tile(tile) if self.tiles[tile].shared)
    }

    fn pass_barrier(&self, pending: &mut Pending, global: bool) {
        pending.0.retain(|&(space, _)| !global && self.is_global(space));
    }
}
