//! GEMM through the vendor's library, cuBLASLt.

use tegula_core::{DType, Layout, Result, ensure};
use tegula_device::counters::Count;

use super::api::{Command, Handle, Span};
use super::stream::Touched;
use super::{Buffer, Stream};

/// What cuBLASLt's documentation recommends for Hopper, and more than enough before it.
pub(super) const WORKSPACE_BYTES: usize = 32 << 20;

/// A batch of matrices: a layout of rank 3. A batch stride of zero repeats one matrix.
#[derive(Clone, Copy)]
pub struct Matrices<'a> {
    pub buffer: &'a Buffer,
    pub layout: &'a Layout,
}

/// `c = a·b + bias + residual`, summed in `f32` or better.
#[derive(Clone, Copy)]
pub struct Gemm<'a> {
    pub dtype: DType,
    pub a: Matrices<'a>,
    pub b: Matrices<'a>,
    pub c: Matrices<'a>,
    /// A buffer, and the element offset in it of one contiguous value for each column.
    pub bias: Option<(&'a Buffer, usize)>,
    /// A buffer, and the element offset in it of matrices with the same layout as `c`.
    pub residual: Option<(&'a Buffer, usize)>,
    /// Whether GELU, in its `tanh` approximation, is applied to the result.
    pub gelu: bool,
    /// Whether `f32` operands may be rounded to TF32.
    pub tf32: bool,
}

/// A [`Gemm`] in a library's terms.
pub struct Product {
    pub shape: ProductShape,
    /// `a`, `b` and `c`.
    pub operands: [Span; 3],
    pub bias: Option<Span>,
    pub residual: Option<Span>,
    /// The library's plan, and its workspace.
    pub prepared: Option<(Handle, Span)>,
}

/// All that a library's choice of algorithm depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProductShape {
    pub dtype: DType,
    pub batch: usize,
    pub operands: [Operand; 3],
    pub has_bias: bool,
    pub gelu: bool,
    pub tf32: bool,
}

/// A matrix as `lines` runs of `run` adjacent elements.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Operand {
    /// Whether the runs are columns, not rows.
    pub transposed: bool,
    pub run: usize,
    pub lines: usize,
    pub pitch: usize,
    pub batch_stride: usize,
    /// The alignment of every run's address, in bytes, up to 256.
    pub alignment: usize,
}

impl Matrices<'_> {
    fn operand(&self, dtype: DType) -> Option<Operand> {
        let (&[_, rows, columns], &[batch_stride, down, across]) = (&self.layout.sizes[..], &self.layout.strides[..])
        else {
            return None;
        };
        let lying = |transposed, run: usize, step: usize, lines: usize, pitch: usize| {
            let pitch = if lines == 1 { run } else { pitch };
            let alignment = 1 << ((self.layout.offset | pitch | batch_stride) * dtype.size()).trailing_zeros().min(8);
            let operand = Operand { transposed, run, lines, pitch, batch_stride, alignment };
            ((step == 1 || run == 1) && pitch >= run).then_some(operand)
        };
        lying(false, columns, across, rows, down).or_else(|| lying(true, rows, down, columns, across))
    }

    fn span(&self, dtype: DType) -> Result<Span> {
        let elements = 1 + self.layout.axes().map(|(size, stride)| (size - 1) * stride).sum::<usize>();
        self.buffer.span(self.layout.offset * dtype.size(), elements * dtype.size())
    }
}

impl Stream {
    /// Queues the GEMM if cuBLASLt is installed and supports these types and layouts, and returns whether it did.
    pub fn library_matmul(&self, gemm: &Gemm<'_>) -> Result<bool> {
        let &Gemm { dtype, a, b, c, bias, residual, gelu, tf32 } = gemm;
        let sizes = [a, b, c].map(|matrices| &matrices.layout.sizes[..]);
        let agree = matches!(sizes, [&[batch, m, k], of_b @ &[_, _, n], of_c] if of_b == [batch, k, n] && of_c == [batch, m, n]);
        ensure!(agree, ShapeMismatch, "the shapes {sizes:?} are not those of a batch of matrix products");
        let [Some(left), Some(right), Some(mut result)] = [a, b, c].map(|matrices| matrices.operand(dtype)) else {
            return Ok(false);
        };
        let plain = sizes.iter().flat_map(|sizes| *sizes).all(|size| (1..=i32::MAX as usize).contains(size))
            && !(result.transposed || c.layout.repeats() || c.buffer.same_as(a.buffer) || c.buffer.same_as(b.buffer))
            && bias.is_none_or(|(_, offset)| (offset * dtype.size()).is_multiple_of(16));
        if !plain {
            return Ok(false);
        }
        let residual_layout = residual.map(|(_, offset)| Layout { offset, ..c.layout.clone() });
        let residual = residual.zip(residual_layout.as_ref()).map(|((buffer, _), layout)| Matrices { buffer, layout });
        let alignment = residual.and_then(|residual| residual.operand(dtype)).map(|residual| residual.alignment);
        result.alignment = result.alignment.min(alignment.unwrap_or(usize::MAX));
        let mut product = Product {
            shape: ProductShape {
                dtype,
                batch: sizes[0][0],
                operands: [left, right, result],
                has_bias: bias.is_some(),
                gelu,
                tf32: tf32 && dtype == DType::F32,
            },
            operands: [a.span(dtype)?, b.span(dtype)?, c.span(dtype)?],
            bias: bias
                .map(|(buffer, offset)| buffer.span(offset * dtype.size(), result.run * dtype.size()))
                .transpose()?,
            residual: residual.map(|residual| residual.span(dtype)).transpose()?,
            prepared: None,
        };
        let Some(plan) = self.gpu().driver.plan_product(&product)? else { return Ok(false) };
        product.prepared = Some((plan, self.workspace()?));
        let terms = bias.into_iter().chain(gemm.residual).map(|(buffer, _)| buffer);
        let reads: Vec<_> = [a.buffer, b.buffer].into_iter().chain(terms).collect();
        Count::KernelLaunch.record();
        self.submit(Command::Product(Box::new(product)), Touched { reads: &reads, writes: &[c.buffer] })?;
        Ok(true)
    }
}
