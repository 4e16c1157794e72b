use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tegula_core::{Result, error};

/// What decides the values of a random op.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Seed {
    /// The same values on every run.
    Fixed(u64),
    /// New values on every run, in an order that the number fixes.
    Counted(u64, Draws),
    /// New values on every run, in every process.
    Fresh,
}

/// How often a [counted](Seed::Counted) seed has been used. Clones share the count.
#[derive(Clone, Debug, Default)]
pub struct Draws(Arc<AtomicU64>);

impl Seed {
    /// The number to make one run's values from.
    pub fn draw(&self) -> Result<u64> {
        /// Keeps the runs of neighbouring seeds apart.
        const STEP: u64 = 0xD1B5_4A32_D192_ED03;
        match self {
            Seed::Fixed(seed) => Ok(*seed),
            Seed::Counted(seed, draws) => {
                Ok(seed.wrapping_add(draws.0.fetch_add(1, Ordering::Relaxed).wrapping_mul(STEP)))
            }
            // Asked each time, since a forked process would inherit any state that was kept here.
            Seed::Fresh => getrandom::u64().map_err(|cause| error!(Internal, "the system gave no seed: {cause}")),
        }
    }
}

impl From<Option<u64>> for Seed {
    fn from(seed: Option<u64>) -> Self {
        seed.map_or(Seed::Fresh, Seed::Fixed)
    }
}

impl PartialEq for Draws {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Draws {}

impl Hash for Draws {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
