//! A forest as an op, so that it is traced with the rest of its model.

use std::sync::Arc;

use bytemuck::Pod;
use tegula_core::{DType, Dim, Element, Result, TensorType, ensure};
use tegula_device::Array;
use tegula_graph::op::CustomOp;
use tegula_runtime::{Tensor, apply_custom, ops};
use tegula_simd::Cpu;
use tegula_trees::{Ensemble, Forest};

pub struct Trees(Arc<dyn CustomOp>);

impl Trees {
    /// For features of `dtype`, which is `f32` or `f64`.
    pub fn new(ensemble: Ensemble, dtype: DType) -> Result<Self> {
        Ok(Self(match dtype {
            DType::F64 => Arc::new(ForestOp(Forest::of_f64(ensemble)?)),
            _ => Arc::new(ForestOp(Forest::of_f32(ensemble)?)),
        }))
    }

    /// Gives `[rows, targets]` for `[rows, features]`.
    pub fn votes(&self, x: Tensor) -> Result<Tensor> {
        Ok(apply_custom(self.0.clone(), vec![ops::contiguous(&x)?], &[], None)?.remove(0))
    }
}

struct ForestOp<T>(Forest<T>);

impl<T: Element + Pod> CustomOp for ForestOp<T> {
    fn name(&self) -> &str {
        "tree_ensemble"
    }

    fn infer(&self, inputs: &[TensorType], _: &[Dim]) -> Result<Vec<TensorType>> {
        let (TensorType { dtype, shape }, needed) = (&inputs[0], self.0.features());
        ensure!(*dtype == T::DTYPE, DTypeMismatch, "the trees were compiled for {}", T::DTYPE);
        let is_narrow = shape[1].as_i64().is_some_and(|width| (width as usize) < needed);
        ensure!(!is_narrow, ShapeMismatch, "the trees read {needed} features, but a row has {}", shape[1]);
        Ok(vec![TensorType::new(T::DTYPE, [shape[0].clone(), self.0.targets().into()])])
    }

    fn run(&self, cpu: Cpu, inputs: Vec<Array>, _: &[i64]) -> Result<Vec<Array>> {
        let (x, layout) = (&inputs[0], inputs[0].layout());
        let features = x.elements().get(layout.offset..).unwrap_or_default();
        let mut scores = Array::empty(T::DTYPE, &[layout.sizes[0], self.0.targets()])?;
        if let Some((_, bytes @ [_, ..])) = scores.writable() {
            self.0.score(cpu, features, layout.sizes[1], bytemuck::cast_slice_mut(bytes));
        }
        Ok(vec![scores])
    }
}
