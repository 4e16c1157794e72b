use tegula_core::{Dim, Result, Shape, Sizes, ensure};
use tegula_graph::op::{self, Padding};

/// How the window of a convolution or a pooling moves.
///
/// Each setting has one value for each spatial axis, or a single one for all.
#[derive(Clone, Debug, Default)]
pub struct Window {
    stride: Sizes,
    dilation: Sizes,
    before: Shape,
    after: Shape,
    output_padding: Shape,
    pub(super) ceil_mode: bool,
}

impl Window {
    /// The step between positions. By default 1 for a convolution, and the window's size for a pooling.
    #[must_use]
    pub fn stride(self, stride: impl AsRef<[usize]>) -> Self {
        Self { stride: stride.as_ref().into(), ..self }
    }

    /// The step between the elements under the window. By default 1.
    #[must_use]
    pub fn dilation(self, dilation: impl AsRef<[usize]>) -> Self {
        Self { dilation: dilation.as_ref().into(), ..self }
    }

    /// Positions added at both ends. By default 0.
    #[must_use]
    pub fn padding(self, padding: impl Into<Shape>) -> Self {
        let padding = padding.into();
        self.uneven_padding(&padding, &padding)
    }

    /// Positions added at the start, and at the end.
    #[must_use]
    pub fn uneven_padding(self, before: impl Into<Shape>, after: impl Into<Shape>) -> Self {
        Self { before: before.into(), after: after.into(), ..self }
    }

    /// For a transposed convolution, positions added at the end of the result.
    #[must_use]
    pub fn output_padding(self, padding: impl Into<Shape>) -> Self {
        Self { output_padding: padding.into(), ..self }
    }

    /// For a pooling, whether a last window that hangs over the end is kept.
    #[must_use]
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// The settings with a value for each axis of `default_stride`.
    pub(crate) fn resolve(
        &self,
        op: &str,
        default_stride: &[usize],
        transposed: bool,
    ) -> Result<(op::Window, Padding)> {
        fn spread<T: Clone>(values: &[T], default: &[T]) -> Vec<T> {
            match values {
                [] => default.to_vec(),
                [value] => vec![value.clone(); default.len()],
                _ => values.to_vec(),
            }
        }
        let axes = default_stride.len();
        let [before, after, extra] =
            [&self.before, &self.after, &self.output_padding].map(|pads| spread(pads, &vec![Dim::ZERO; axes]));
        let complete = [&before, &after, &extra].iter().all(|pads| pads.len() == axes);
        ensure!(complete, InvalidArgument, "{op}: the padding must have one value, or one for each of {axes} axes");
        let applies = transposed || extra.iter().all(|extra| *extra == 0);
        ensure!(applies, InvalidArgument, "{op}: only a transposed convolution takes output padding");
        let window = op::Window {
            stride: spread(&self.stride, default_stride).into(),
            dilation: spread(&self.dilation, &vec![1; axes]).into(),
        };
        let after = after.iter().zip(extra).map(|(after, extra)| after - extra).collect();
        Ok((window, Padding { before: before.into(), after }))
    }
}
