use tegula_core::{Result, TensorType};
use tegula_device::Array;

use crate::{Op, family};

impl Op {
    /// Whether the op only changes the layout of its input. At most it needs a copy.
    pub fn is_view(&self) -> bool {
        matches!(self, family!(view))
    }

    /// The result as a view of the input's storage, if it can be one. The shape rule has checked the arguments.
    #[inline]
    pub(crate) fn view(&self, x: &Array, result: &TensorType) -> Result<Option<Array>> {
        let layout = x.layout();
        Ok(match self {
            Op::Reshape(_) => layout.reshape(&result.shape.sizes()?).map(|layout| x.view(layout)),
            Op::Permute(order) => Some(x.view(layout.permute(order))),
            Op::Broadcast(shape) => Some(x.broadcast(&shape.sizes()?)?),
            Op::Slice { axis, start, step, .. } => {
                let start = start.as_i64().unwrap_or_default() as usize;
                Some(x.view(layout.slice(*axis, start, result.shape.sizes()?[*axis], *step)))
            }
            Op::Bitcast(dtype) => Some(x.reinterpret(*dtype, layout.clone())),
            Op::Contiguous => layout.is_contiguous().then(|| x.clone()),
            Op::NameValues(_) | Op::NameExtents(_) => Some(x.clone()),
            family!(structure | in_place | elementwise | movement | arithmetic) => None,
        })
    }
}
