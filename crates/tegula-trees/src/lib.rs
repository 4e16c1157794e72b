//! Scores rows with an ensemble of decision trees, such as a random forest or boosted trees.
//!
//! A row's features are first replaced by their `bins` among the thresholds, which makes each test a range of small
//! integers. Then a block of rows `sweep`s through all the splits of a small tree together, one row in each lane of a
//! vector. Large trees, and single rows, `walk` down instead. Both end at the same leaves, whose `votes` are added up
//! in the order of the trees, so a row's scores do not depend on the other rows.

mod bins;
mod ensemble;
mod forest;
mod layout;
mod sweep;
mod votes;
mod walk;

pub use ensemble::{Aggregate, Ensemble, Node, Split, Test, Vote};
pub use forest::Forest;
