//! Tracing a function, and looking at what it recorded.

use std::ffi::c_void;

use tegula::{Graph, Result, TensorSpec, TensorType};

use crate::argument::TegulaArgument;
use crate::boundary::{CText, attempt, free, give, required, slice};
use crate::dim::TegulaDim;
use crate::dtype::{TegulaDataType, dtype_number, read_dtype};
use crate::error::TegulaError;
use crate::string::TegulaString;
use crate::tensor_list::TegulaTensorList;

/// What `tegula_trace` recorded.
pub struct TegulaGraph(pub Graph);

/// One input of a traced function.
#[repr(C)]
pub struct TegulaTensorSpec<'a> {
    pub name: CText,
    pub dtype: TegulaDataType,
    /// A list of integers and names. A named extent may differ from run to run, but equal names must agree.
    pub shape: TegulaArgument<'a>,
}

impl TegulaTensorSpec<'_> {
    fn read(&self) -> Result<TensorSpec> {
        Ok(TensorSpec::new(self.name.read("name")?, read_dtype(self.dtype)?, self.shape.read()?.extents()?))
    }
}

/// Pushes its results onto `outputs` and returns null, or returns an error, which `tegula_trace` then returns.
///
/// It must return: no exception and no `longjmp` may leave it.
pub type TegulaTracedFunction = Option<
    extern "C" fn(
        context: *mut c_void,
        inputs: &TegulaTensorList,
        outputs: &mut TegulaTensorList,
    ) -> Option<Box<TegulaError>>,
>;

/// Calls `function` once, on this thread, with tensors that stand for the inputs, and records what it does.
///
/// Ops on tensors whose values are known run at once, and their results become constants of the graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_trace(
    inputs: *const TegulaTensorSpec,
    count: usize,
    function: TegulaTracedFunction,
    context: *mut c_void,
    out: Option<&mut *mut TegulaGraph>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        // SAFETY: as the header asks of the caller.
        let specs = unsafe { slice(inputs, count, "inputs") }?.iter().map(TegulaTensorSpec::read);
        let (specs, function) = (specs.collect::<Result<Vec<_>>>()?, required(function, "function")?);
        let graph = tegula::trace(&specs, |inputs| {
            let mut outputs = TegulaTensorList::default();
            match function(context, &inputs.iter().cloned().collect(), &mut outputs) {
                None => Ok(outputs.into_tensors()),
                Some(failure) => Err(failure.error),
            }
        });
        graph.map(TegulaGraph)
    })
}

/// An input or an output of a graph.
#[repr(C)]
pub struct TegulaTensorType<'a> {
    /// It is empty for an output.
    pub name: &'a TegulaString,
    pub dtype: TegulaDataType,
    pub rank: usize,
    /// The extent of each axis.
    pub shape: *const &'a TegulaDim,
}

/// What it is given lasts until it returns.
pub type TegulaTensorTypeVisitor = Option<extern "C" fn(context: *mut c_void, info: &TegulaTensorType)>;

fn visit_types(types: &[(String, TensorType)], visit: TegulaTensorTypeVisitor, context: *mut c_void) -> Result<()> {
    let visit = required(visit, "visit")?;
    for (name, ty) in types {
        let dims = Vec::from_iter(ty.shape.iter().cloned().map(TegulaDim));
        let (name, dtype, shape) = (&name.into(), dtype_number(ty.dtype), Vec::from_iter(&dims));
        visit(context, &TegulaTensorType { name, dtype, rank: shape.len(), shape: shape.as_ptr() });
    }
    Ok(())
}

/// Calls `visit` with each input in turn.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_graph_inputs(
    graph: Option<&TegulaGraph>,
    visit: TegulaTensorTypeVisitor,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| visit_types(required(graph, "graph")?.0.inputs(), visit, context))
}

/// Calls `visit` with each output in turn.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_graph_outputs(
    graph: Option<&TegulaGraph>,
    visit: TegulaTensorTypeVisitor,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let outputs = required(graph, "graph")?.0.outputs().into_iter().map(|ty| (String::new(), ty));
        visit_types(&Vec::from_iter(outputs), visit, context)
    })
}

/// Calls `visit` with the name of each op in the graph, and how many there are of it.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_graph_op_counts(
    graph: Option<&TegulaGraph>,
    visit: Option<extern "C" fn(context: *mut c_void, op: &TegulaString, count: usize)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let visit = required(visit, "visit")?;
        required(graph, "graph")?.0.op_counts().into_iter().for_each(|(op, count)| visit(context, &op.into(), count));
        Ok(())
    })
}

/// The graph as a list of ops.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_graph_to_string(
    graph: Option<&TegulaGraph>,
    out: Option<&mut *mut TegulaString>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(required(graph, "graph")?.0.to_string().into()))
}

/// A drawing in Graphviz's DOT language.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_graph_to_dot(
    graph: Option<&TegulaGraph>,
    out: Option<&mut *mut TegulaString>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(required(graph, "graph")?.0.to_dot().into()))
}

/// Models that were compiled from the graph do not need it.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_graph_free(graph: Option<Box<TegulaGraph>>) {
    free(graph);
}
