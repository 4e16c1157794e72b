//! Recording ops as a graph.

pub mod assumptions;
mod symbolic;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tegula_core::{DType, Dim, Result, Symbol, TensorType, ensure, error};
use tegula_graph::op::Custom;
use tegula_graph::{Builder, NodeId, Op};

use crate::tensor::Repr;
use crate::{CompileOptions, Extents, Model, Tensor, ops};

thread_local! {
    static CURRENT: RefCell<Option<Arc<Trace>>> = const { RefCell::new(None) };
}

/// One input of a traced function. An extent that is a name may differ from run to run; equal names must agree.
#[derive(Clone, Debug)]
pub struct TensorSpec {
    name: String,
    dtype: DType,
    shape: Extents,
}

impl TensorSpec {
    /// For example `TensorSpec::new("x", DType::F32, shape!["batch", 384])`.
    pub fn new(name: impl Into<String>, dtype: DType, shape: impl Into<Extents>) -> TensorSpec {
        TensorSpec { name: name.into(), dtype, shape: shape.into() }
    }

    fn tensor_type(&self) -> Result<TensorType> {
        let ty = TensorType::new(self.dtype, self.shape.clone().with_names()?);
        Op::Contiguous.infer(&[ty])
    }
}

/// Calls `function` once, on tensors that stand for the inputs, and records what it does.
///
/// Ops on tensors whose values are known run at once, and their results become constants of the graph.
pub fn trace(inputs: &[TensorSpec], function: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>) -> Result<Graph> {
    /// Ends the trace even if the function fails or panics.
    struct Scope(Arc<Trace>, Option<Arc<Trace>>);
    impl Drop for Scope {
        fn drop(&mut self) {
            self.0.0.lock().take();
            CURRENT.set(self.1.take());
        }
    }
    let trace = Arc::new(Trace(Mutex::new(Some(Recording::default()))));
    let _scope = Scope(Arc::clone(&trace), CURRENT.replace(Some(Arc::clone(&trace))));
    let inputs = inputs.iter().map(trace_input).collect::<Result<Vec<_>>>()?;
    let outputs = function(&inputs)?;
    trace.with(|recording| {
        let outputs = trace.nodes_of(recording, &outputs.iter().collect::<Vec<_>>())?;
        Ok(Graph(std::mem::take(&mut recording.builder).finish(outputs.to_vec())))
    })
}

/// Adds an input to the trace in progress.
pub fn trace_input(spec: &TensorSpec) -> Result<Tensor> {
    let trace = Trace::current().ok_or_else(|| error!(InvalidArgument, "no trace is in progress"))?;
    let ty = spec.tensor_type().map_err(|error| error.context(format_args!("the input {:?}", spec.name)))?;
    trace.with(|recording| {
        let node = recording.builder.input(&spec.name, ty);
        Ok(trace.tensor(recording, node))
    })
}

/// Names the origin of what the trace in progress, if any, records from now on, for errors and profiles.
pub fn set_trace_label(label: Option<Arc<str>>) {
    if let Some(trace) = Trace::current()
        && let Some(recording) = &mut *trace.0.lock()
    {
        recording.builder.origin = label;
    }
}

/// What [`trace`] recorded. It prints as a list of ops.
#[derive(Clone, Debug)]
pub struct Graph(pub(crate) tegula_graph::Graph);

impl Graph {
    /// Fuses ops, folds constants, packs weights and plans memory, once for all sizes.
    /// Takes a [`Device`](crate::Device) or [`CompileOptions`].
    pub fn compile(&self, options: impl Into<CompileOptions>) -> Result<Model> {
        Model::new(&self.0, &options.into())
    }

    /// The name and type of each input.
    pub fn inputs(&self) -> &[(String, TensorType)] {
        &self.0.inputs
    }

    /// The type of each output.
    pub fn outputs(&self) -> Vec<TensorType> {
        self.0.outputs.iter().map(|&output| self.0[output].ty.clone()).collect()
    }

    /// How many there are of each op.
    pub fn op_counts(&self) -> BTreeMap<String, usize> {
        self.0.op_counts()
    }

    /// A drawing in Graphviz's DOT language.
    pub fn to_dot(&self) -> String {
        self.0.to_dot()
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A call of [`trace`]. It holds nothing once that has returned.
pub(crate) struct Trace(Mutex<Option<Recording>>);

#[derive(Default)]
struct Recording {
    builder: Builder,
    /// The symbols for the values of nodes that have been read as sizes.
    names: FxHashMap<NodeId, Arc<[Symbol]>>,
    assumptions: assumptions::Assumptions,
}

/// A tensor that stands for a node.
pub(crate) struct Traced {
    pub trace: Arc<Trace>,
    pub ty: TensorType,
    node: NodeId,
    /// The values, if they follow from sizes alone.
    values: Option<Arc<[Dim]>>,
}

impl Trace {
    pub fn current() -> Option<Arc<Trace>> {
        CURRENT.with_borrow(Clone::clone)
    }

    #[inline]
    pub fn is_active() -> bool {
        CURRENT.with_borrow(Option::is_some)
    }

    pub fn record(self: &Arc<Self>, op: Op, inputs: &[&Tensor]) -> Result<Tensor> {
        if let Some((values, ty)) = symbolic::evaluate(&op, inputs)? {
            return ops::from_dims_as(values, ty);
        }
        self.with(|recording| {
            let inputs = self.nodes_of(recording, inputs)?;
            let node = recording.builder.add(op, &inputs)?;
            Ok(self.tensor(recording, node))
        })
    }

    pub fn record_custom(self: &Arc<Self>, custom: Custom, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.with(|recording| {
            let inputs = self.nodes_of(recording, inputs)?;
            let nodes = recording.builder.add_custom(custom, &inputs)?;
            Ok(nodes.into_iter().map(|node| self.tensor(recording, node)).collect())
        })
    }

    fn with<R>(&self, f: impl FnOnce(&mut Recording) -> Result<R>) -> Result<R> {
        f(self
            .0
            .lock()
            .as_mut()
            .ok_or_else(|| error!(InvalidArgument, "a traced tensor was used after its trace ended"))?)
    }

    fn nodes_of(self: &Arc<Self>, recording: &mut Recording, tensors: &[&Tensor]) -> Result<SmallVec<[NodeId; 4]>> {
        let node_of = |tensor: &&Tensor| match &tensor.0 {
            Repr::Traced(traced) => {
                ensure!(Arc::ptr_eq(&traced.trace, self), InvalidArgument, "a tensor of one trace was used in another");
                Ok(traced.node)
            }
            // Rewrites read scalars and vectors. Matrices stay in their file until they are packed.
            Repr::Ready(array) if array.sizes().iter().filter(|&&size| size > 1).count() > 1 => {
                Ok(recording.builder.constant(array.clone()))
            }
            _ => Ok(recording.builder.constant(tensor.array()?.into_owned())),
        };
        tensors.iter().map(node_of).collect()
    }

    fn tensor(self: &Arc<Self>, recording: &Recording, node: NodeId) -> Tensor {
        let tegula_graph::Node { op, ty, .. } = &recording.builder[node];
        let values = if let Op::Dims(values, _) = op { Some(Arc::clone(values)) } else { None };
        Tensor(Repr::Traced(Arc::new(Traced { trace: Arc::clone(self), ty: ty.clone(), node, values })))
    }
}

impl Traced {
    pub fn to_dims(&self, count: usize) -> Result<Vec<Dim>> {
        if let Some(values) = &self.values {
            return Ok(values.to_vec());
        }
        self.trace.with(|Recording { builder, names, .. }| {
            if let Entry::Vacant(unnamed) = names.entry(self.node) {
                let symbols: Arc<[Symbol]> = (0..count).map(|_| Symbol::fresh_value()).collect();
                builder.add(Op::NameValues(Arc::clone(&symbols)), &[self.node])?;
                unnamed.insert(symbols);
            }
            Ok(names[&self.node].iter().cloned().map(Dim::from).collect())
        })
    }
}
