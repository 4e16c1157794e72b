/// A pattern for all the ops of one or more families, such as `family!(view | in_place)`.
///
/// Matches on [`Op`](crate::Op) end in this where they would end in `_`. So a new op does not compile until it has a
/// family, and then until each match that handles that family has an arm for it.
#[macro_export]
macro_rules! family {
    // A plan handles these itself.
    (structure) => { Op::Input(_) | Op::Constant(_) | Op::Custom(_) | Op::Output(_) };
    (view) => {
        Op::Reshape(_) | Op::Permute(_) | Op::Broadcast(_) | Op::Slice { .. } | Op::Bitcast(_) | Op::Contiguous
            | Op::NameValues(_) | Op::NameExtents(_)
    };
    (in_place) => { Op::Fill | Op::SliceAssign { .. } | Op::WritePages | Op::Scatter(..) };
    (elementwise) => {
        Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast(_) | Op::Quantize(_) | Op::Dequantize(_) | Op::Map(_)
    };
    // These create or copy elements, of any type.
    (movement) => {
        Op::Empty(_) | Op::Full(..) | Op::FullOf(_) | Op::Iota(_) | Op::Dims(..) | Op::Random(..) | Op::Concat(_)
            | Op::Pad(_) | Op::Gather(_) | Op::GatherElements(_) | Op::NonZero | Op::Pack(_)
    };
    (arithmetic) => {
        Op::Reduce(..) | Op::ArgReduce { .. } | Op::Scan(..) | Op::ArgSort { .. } | Op::Progression(_)
            | Op::ProgressionLen | Op::MatMul(_) | Op::MatMulInteger(_) | Op::ConvInteger(..) | Op::Conv(..) | Op::Pool(_)
            | Op::Softmax { .. } | Op::Norm(_) | Op::Attention(_) | Op::DynamicQuantParams | Op::DynamicQuantize
            | Op::Recurrent(_) | Op::Fft { .. } | Op::Determinant | Op::Nms(_) | Op::RoiPooling(_)
            | Op::Resample { .. } | Op::PagedAttention(_) | Op::GroupedMatMul
    };
    ($($family:ident)|+) => { $($crate::family!($family))|+ };
}
