//! An ensemble that is ready to score rows.

use std::array::from_fn;

use tegula_core::Result;
use tegula_simd::{Cpu, Isa};

use crate::bins::{Bin, Column, SEARCHES};
use crate::layout::{Copies, Forks};
use crate::sweep::{ROWS, Sweep};
use crate::votes::{Real, Votes};
use crate::walk::{PATHS, Paths};
use crate::{Aggregate, Ensemble};

/// A sweep costs as much for one row as for a whole block, so fewer rows than this go one at a time.
const MIN_BLOCK_ROWS: usize = 8;

/// Handing work to another thread takes about as long as taking one row through this many trees.
const MIN_TASK_PATHS: usize = 256;

/// An [`Ensemble`], compiled for features and scores of type `T`, which is `f32` or `f64`.
pub struct Forest<T> {
    features: usize,
    targets: usize,
    trees: Box<dyn Scorer<T>>,
}

impl Forest<f32> {
    pub fn of_f32(ensemble: Ensemble) -> Result<Self> {
        Self::new(ensemble)
    }
}

impl Forest<f64> {
    pub fn of_f64(ensemble: Ensemble) -> Result<Self> {
        Self::new(ensemble)
    }
}

impl<T> Forest<T> {
    fn new(mut ensemble: Ensemble) -> Result<Self>
    where
        T: Real,
    {
        ensemble.check()?;
        ensemble.join_categories();
        let columns = Column::all(&ensemble);
        let features = columns.last().map_or(0, |column| column.feature.saturating_add(1));
        let trees: Box<dyn Scorer<T>> = match columns.iter().map(Column::last_bin).max().unwrap_or(0) {
            ..0x100 => Box::new(Trees::<T, u8>::new(&ensemble, columns)?),
            0x100..0x10000 => Box::new(Trees::<T, u16>::new(&ensemble, columns)?),
            _ => Box::new(Trees::<T, u32>::new(&ensemble, columns)?),
        };
        Ok(Forest { features, targets: ensemble.targets, trees })
    }

    /// How many features a row must have at least.
    pub fn features(&self) -> usize {
        self.features
    }

    pub fn targets(&self) -> usize {
        self.targets
    }

    /// Writes a row of `scores` for each row of `x`, which has `width` features.
    ///
    /// # Panics
    /// If `width` is under [`features`](Self::features), or `x` has too few rows.
    pub fn score(&self, cpu: Cpu, x: &[T], width: usize, scores: &mut [T]) {
        assert!(width >= self.features, "a row has too few features");
        self.trees.score(cpu, x, width, scores);
    }
}

/// Hides the type of the bins.
trait Scorer<T>: Send + Sync {
    fn score(&self, cpu: Cpu, x: &[T], width: usize, scores: &mut [T]);
}

struct Trees<T, B> {
    columns: Vec<Column>,
    paths: Paths<B>,
    targets: usize,
    aggregate: Aggregate,
    // These have an entry for each tree. They are apart, since a single row reads them at different times.
    roots: Vec<u32>,
    sweeps: Vec<Option<Sweep<B>>>,
    votes: Vec<Votes<T>>,
}

impl<T: Real, B: Bin> Trees<T, B> {
    fn new(ensemble: &Ensemble, columns: Vec<Column>) -> Result<Self> {
        let (mut forks, mut copies) = (Forks::default(), Copies::new(ensemble));
        let (mut roots, mut sweeps, mut votes, mut most_leaves) = (vec![], vec![], vec![], 0);
        for &root in &ensemble.roots {
            let first = forks.forks.len();
            let (root, leaves) = forks.add_tree(ensemble, &columns, root, &mut copies)?;
            roots.push(root);
            most_leaves = most_leaves.max(leaves.len());
            sweeps.push(Sweep::new(&forks, first, root, leaves.len()));
            votes.push(Votes::new(&leaves, ensemble.aggregate));
        }
        let paths = Paths::new(forks, most_leaves);
        let roots = roots.into_iter().map(|root| paths.position(root)).collect();
        Ok(Trees { columns, paths, targets: ensemble.targets, aggregate: ensemble.aggregate, roots, sweeps, votes })
    }

    fn score_row(&self, x: &[T], scores: &mut [T]) {
        let bins = Vec::from_iter(self.columns.iter().map(|column| B::of(column.bin(x[column.feature].into()))));
        let (bins, mut leaves) = (&bins[..], Vec::with_capacity(self.roots.len().div_ceil(PATHS)));
        for roots in self.roots.chunks(PATHS) {
            // A path that starts at a leaf takes no steps of its own.
            let starts = from_fn(|path| roots.get(path).copied().unwrap_or(0));
            leaves.push(self.paths.walk(starts, move |_, column| bins[column]));
        }
        Votes::cast_each(&self.votes, leaves.as_flattened(), scores, self.aggregate);
    }

    fn score_block(&self, isa: Isa, x: &[T], width: usize, scores: &mut [T]) {
        let rows = scores.len() / self.targets;
        let mut bins = vec![[B::default(); ROWS]; self.columns.len()];
        for (column, bins) in self.columns.iter().zip(&mut bins) {
            for (first, bins) in (0..rows).step_by(SEARCHES).zip(bins.as_chunks_mut().0) {
                let row = |offset: usize| (first + offset).min(rows - 1);
                *bins = column.bins(from_fn(|offset| x[row(offset) * width + column.feature].into()));
            }
        }
        let bins = &bins[..];
        for ((&root, sweep), votes) in self.roots.iter().zip(&self.sweeps).zip(&self.votes) {
            if let Some(sweep) = sweep {
                let leaves = isa.vectorize(
                    #[inline(always)]
                    || sweep.leaves(bins),
                );
                votes.cast(leaves.iter().map(|&leaf| leaf.into() as usize), scores, self.targets, self.aggregate);
            } else {
                for (first, scores) in (0..ROWS).step_by(PATHS).zip(scores.chunks_mut(PATHS * self.targets)) {
                    let leaves =
                        self.paths.walk([root; PATHS], move |path, column| bins[column][(first + path) % ROWS]);
                    votes.cast(leaves.iter().map(|&leaf| leaf as usize), scores, self.targets, self.aggregate);
                }
            }
        }
    }
}

impl<T: Real, B: Bin> Scorer<T> for Trees<T, B> {
    fn score(&self, cpu: Cpu, x: &[T], width: usize, scores: &mut [T]) {
        let rows = scores.len() / self.targets;
        let share = rows.div_ceil(cpu.pool.threads()).max(MIN_TASK_PATHS.div_ceil(self.roots.len().max(1)));
        let block = share.min(ROWS);
        cpu.pool.for_each_chunk(scores, block * self.targets, |index, scores| {
            let x = &x[index * block * width..];
            scores.fill(self.aggregate.start());
            if scores.len() >= MIN_BLOCK_ROWS * self.targets {
                self.score_block(cpu.isa, x, width, scores);
            } else {
                for (row, scores) in scores.chunks_exact_mut(self.targets).enumerate() {
                    self.score_row(&x[row * width..], scores);
                }
            }
            self.aggregate.finish(scores);
        });
    }
}
