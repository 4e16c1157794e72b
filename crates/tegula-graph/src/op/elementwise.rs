use smallvec::SmallVec;
use tegula_core::DType;

use super::Op;

/// One step of an [`Op::Map`]. The last one gives the result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// An [elementwise](Op::is_elementwise) op other than a map.
    pub op: Op,
    /// Positions in the list of the map's inputs followed by the results of its instructions.
    pub operands: SmallVec<[usize; 3]>,
    pub dtype: DType,
}
