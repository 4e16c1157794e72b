//! Trees as a file describes them.

use tegula_core::{Result, ensure};

/// Decision trees, and how their votes make scores.
#[derive(Clone, Debug)]
pub struct Ensemble {
    /// In any order. A node may have several parents.
    pub nodes: Vec<Node>,
    pub roots: Vec<usize>,
    /// How many scores a row gets.
    pub targets: usize,
    pub aggregate: Aggregate,
}

#[derive(Clone, Debug)]
pub enum Node {
    Split(Split),
    Leaf(Vec<Vote>),
}

#[derive(Clone, Debug)]
pub struct Split {
    pub feature: usize,
    pub test: Test,
    /// Whether NaN passes the test.
    pub missing_passes: bool,
    /// The node that a row goes to if it passes.
    pub passed: usize,
    pub failed: usize,
}

#[derive(Clone, Debug)]
pub enum Test {
    AtMost(f64),
    Below(f64),
    OneOf(Vec<f64>),
}

#[derive(Clone, Copy, Debug)]
pub struct Vote {
    pub target: usize,
    pub weight: f64,
}

/// How the votes for one target are combined. A target that has none scores 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregate {
    Sum,
    Min,
    Max,
}

impl Ensemble {
    pub(crate) fn splits(&self) -> impl Iterator<Item = &Split> {
        self.nodes.iter().filter_map(|node| if let Node::Split(split) = node { Some(split) } else { None })
    }

    fn links(&self) -> impl Iterator<Item = usize> {
        self.splits().flat_map(|split| [split.passed, split.failed]).chain(self.roots.iter().copied())
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure!(self.targets > 0, InvalidData, "the trees have no targets");
        for node in self.links() {
            ensure!(node < self.nodes.len(), InvalidData, "a tree leads to node {node}, which does not exist");
        }
        for node in &self.nodes {
            let Node::Leaf(votes) = node else { continue };
            for Vote { target, .. } in votes {
                ensure!(*target < self.targets, InvalidData, "a leaf votes for target {target} of {}", self.targets);
            }
        }
        Ok(())
    }

    /// Exporters write a categorical split as a chain of tests for one value each. This makes it one test again.
    pub(crate) fn join_categories(&mut self) {
        let mut parents = vec![0_usize; self.nodes.len()];
        self.links().for_each(|node| parents[node] += 1);
        for head in 0..self.nodes.len() {
            while let Node::Split(first @ Split { test: Test::OneOf(_), .. }) = &self.nodes[head]
                && let next = first.failed
                && let Ok([Node::Split(first), rest]) = self.nodes.get_disjoint_mut([head, next])
                && let Node::Split(second) = rest
                && let (Test::OneOf(values), Test::OneOf(more)) = (&mut first.test, &mut second.test)
                && (first.feature, first.passed, parents[next]) == (second.feature, second.passed, 1)
            {
                // The shorter list is the one that is copied, whichever end of the chain comes first.
                if values.len() < more.len() {
                    std::mem::swap(values, more);
                }
                values.append(more);
                first.missing_passes |= second.missing_passes;
                first.failed = second.failed;
                *rest = Node::Leaf(Vec::new());
            }
        }
    }
}
