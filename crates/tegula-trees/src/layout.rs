//! Checks that each tree ends, and lays its splits out side by side.

use rustc_hash::FxHashMap;
use tegula_core::{Result, bail, ensure};

use crate::bins::{Bin, Column, Passing};
use crate::{Ensemble, Node, Split, Vote};

/// Trees that share nodes get a copy each. So many are allowed for each node, which keeps a forest in proportion to its file.
const MAX_COPIES: usize = 16;

/// Forks and leaves are numbered together in 32 bits.
const MAX_NODES: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Link {
    /// Its position in the forest.
    Fork(u32),
    /// Its number in its tree.
    Leaf(u32),
}

/// A split, in terms of bins. Those from `first` to `first + more` pass, if they are in the fork's set.
#[derive(Clone, Copy)]
pub struct Fork<B, L = Link> {
    pub column: u32,
    pub first: B,
    pub more: B,
    /// Where a row goes if it fails, and if it passes.
    pub next: [L; 2],
}

/// A bit for each bin of a fork, from its first on.
pub type Set = u64;

/// The set of a fork whose whole range passes, however long that is.
pub const ALL: Set = Set::MAX;

/// The forks of all trees, each after those that it leads to.
#[derive(Default)]
pub struct Forks<B> {
    pub forks: Vec<Fork<B>>,
    /// One for each fork.
    pub sets: Vec<Set>,
}

impl<B: Bin> Forks<B> {
    /// Appends a tree, and gives its root and its leaves.
    pub fn add_tree<'a>(
        &mut self,
        ensemble: &'a Ensemble,
        columns: &[Column],
        root: usize,
        copies: &mut Copies,
    ) -> Result<(Link, Vec<&'a [Vote]>)> {
        // A node has no link yet while the nodes below it are being added.
        let mut links = FxHashMap::<usize, Option<Link>>::default();
        let (mut leaves, mut path) = (Vec::new(), vec![root]);
        'path: while let Some(&node) = path.last() {
            let link = match &ensemble.nodes[node] {
                Node::Leaf(votes) => {
                    copies.count(node, votes.len())?;
                    leaves.push(&votes[..]);
                    Link::Leaf(leaves.len() as u32 - 1)
                }
                Node::Split(split) => {
                    links.insert(node, None);
                    let mut next = [Link::Leaf(0); 2];
                    for (link, child) in next.iter_mut().zip([split.failed, split.passed]) {
                        match links.get(&child) {
                            Some(Some(found)) => *link = *found,
                            Some(None) => bail!(InvalidData, "a tree has a cycle"),
                            None => {
                                path.push(child);
                                continue 'path;
                            }
                        }
                    }
                    self.add_split(split, next, columns, |size| copies.count(node, size))?
                }
            };
            links.insert(node, Some(link));
            path.pop();
        }
        ensure!(self.forks.len().max(leaves.len()) < MAX_NODES, Unsupported, "the trees have too many nodes");
        Ok((links[&root].expect("the root leaves the path last"), leaves))
    }

    fn add_split(
        &mut self,
        split: &Split,
        [mut failed, passed]: [Link; 2],
        columns: &[Column],
        count: impl FnOnce(usize) -> Result<()>,
    ) -> Result<Link> {
        let column = columns.partition_point(|column| column.feature < split.feature);
        let mut add = |first: u32, last: u32, set: Set| {
            let (first, more) = (B::of(first), B::of(last - first));
            self.forks.push(Fork { column: column as u32, first, more, next: [failed, passed] });
            self.sets.push(set);
            failed = Link::Fork(self.forks.len() as u32 - 1);
        };
        match columns[column].passing(split) {
            Passing::Range(first, last) => {
                count(0)?;
                if first <= last {
                    add(first, last, ALL);
                }
            }
            Passing::Each(bins) => {
                count(bins.len())?;
                for near in bins.chunk_by(|a, b| a / Set::BITS == b / Set::BITS) {
                    let (first, last) = (near[0], near[near.len() - 1]);
                    let set = near.iter().fold(0, |set, bin| set | 1 << (bin - first));
                    add(first, last, if first == last { ALL } else { set });
                }
            }
        }
        Ok(failed)
    }
}

/// Keeps a small file whose trees share their nodes from growing without bound.
pub struct Copies {
    is_used: Vec<bool>,
    size: usize,
}

impl Copies {
    pub fn new(ensemble: &Ensemble) -> Copies {
        Copies { is_used: vec![false; ensemble.nodes.len()], size: 0 }
    }

    /// Notes a use of a node that has `parts` votes or values.
    fn count(&mut self, node: usize, parts: usize) -> Result<()> {
        if std::mem::replace(&mut self.is_used[node], true) {
            self.size += parts.max(1);
        }
        let is_modest = self.size <= MAX_COPIES * self.is_used.len();
        ensure!(is_modest, Unsupported, "the trees share their nodes, over {MAX_COPIES} times each on average");
        Ok(())
    }
}
