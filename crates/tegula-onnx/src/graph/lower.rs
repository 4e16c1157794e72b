//! From protobuf messages to a [`Graph`].

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use prost::Message;
use tegula_core::{Result, bail, ensure, error};
use tegula_runtime::make_room;

use super::order::{captured_names, in_dependency_order};
use super::{Attribute, Graph, Implementation, Node, Subgraph, ValueId, canonical_domain, label, qualified};
use crate::file::TensorReader;
use crate::file::proto::{
    AttributeKind, AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OpsetProto, TensorProto,
};
use crate::operators;
use crate::options::CustomOp;
use crate::{ElementType, LoadOptions, Value, ValueInfo};

/// The most nodes in a model, with its functions inlined.
const MAX_NODES: usize = 2_000_000;
/// About the most memory that a node takes, until it has been compiled.
const NODE_BYTES: usize = 3 << 10;
/// The most subgraphs and function calls inside one another. This bounds every recursion over a model.
const MAX_NESTING: usize = 24;
/// The most bytes of function bodies to inline: a few functions that each call the next twice expand without end.
const MAX_INLINED_BYTES: usize = 64 << 20;

pub struct Lowered {
    pub graph: Graph,
    /// The operators and element types that keep the model from running.
    pub unsupported: BTreeSet<String>,
}

pub fn lower(
    header: &ModelProto,
    graph: &GraphProto,
    tensors: &mut TensorReader,
    options: &LoadOptions,
) -> Result<Lowered> {
    let functions = header.functions.iter().map(|f| ((canonical_domain(&f.domain), &*f.name, &*f.overload), f));
    let mut lowering = Lowering {
        functions: functions.collect(),
        tensors,
        options,
        unsupported: BTreeSet::new(),
        nodes: 0,
        inlined_bytes: 0,
        lowered_nodes: 0,
    };
    let context = Context { opsets: &opsets(&header.opset_import).collect(), arguments: &HashMap::new(), depth: 0 };
    let graph = lowering.graph(graph, &[], context)?;

    let mut unsupported = lowering.unsupported;
    graph.visit(&mut |graph| {
        unsupported.extend(graph.nodes.iter().filter_map(|node| match &node.implementation {
            Implementation::Missing { name, detail: Some(detail) } => Some(format!("{name} ({detail})")),
            Implementation::Missing { name, detail: None } => Some(name.clone()),
            _ => None,
        }));
    });
    Ok(Lowered { graph, unsupported })
}

fn opsets(imports: &[OpsetProto]) -> impl Iterator<Item = (&str, i64)> {
    imports.iter().map(|import| (canonical_domain(&import.domain), import.version))
}

struct Lowering<'a> {
    functions: HashMap<(&'a str, &'a str, &'a str), &'a FunctionProto>,
    tensors: &'a mut TensorReader,
    options: &'a LoadOptions,
    unsupported: BTreeSet<String>,
    nodes: usize,
    inlined_bytes: usize,
    lowered_nodes: u64,
}

/// What a body of nodes inherits from its surroundings.
#[derive(Clone, Copy)]
struct Context<'c, 'a> {
    opsets: &'c HashMap<&'a str, i64>,
    /// The attributes that the enclosing function was called with.
    arguments: &'c HashMap<&'a str, &'a AttributeProto>,
    depth: usize,
}

impl<'a> Context<'_, 'a> {
    fn deeper(self) -> Result<Self> {
        ensure!(self.depth < MAX_NESTING, Unsupported, "subgraphs and functions nest more than {MAX_NESTING} deep");
        Ok(Self { depth: self.depth + 1, ..self })
    }

    /// The node's attributes, with references to a function's arguments followed.
    fn attributes(self, node: &'a NodeProto) -> impl Iterator<Item = (&'a str, &'a AttributeProto)> {
        node.attribute.iter().filter_map(move |attribute| match &*attribute.ref_attr_name {
            "" => Some((&*attribute.name, attribute)),
            argument => Some((&*attribute.name, *self.arguments.get(argument)?)),
        })
    }
}

/// The names in scope. One maps to `None` where a function's caller left that input out.
#[derive(Default)]
struct Names<'a>(HashMap<&'a str, Option<ValueId>>);

impl<'a> Names<'a> {
    fn get(&self, name: &str) -> Result<Option<ValueId>> {
        let found = if name.is_empty() { Some(None) } else { self.0.get(name).copied() };
        found.ok_or_else(|| error!(InvalidData, "no input, weight or node defines {name:?}"))
    }

    fn define(&mut self, name: &'a str, value: Option<ValueId>) -> Result<()> {
        ensure!(name.is_empty() || self.0.insert(name, value).is_none(), InvalidData, "{name:?} is defined twice");
        Ok(())
    }
}

#[derive(Default)]
struct Builder {
    graph: Graph,
    values: usize,
}

impl Builder {
    fn value(&mut self) -> ValueId {
        self.values += 1;
        self.values - 1
    }

    fn define<'a>(&mut self, names: &mut Names<'a>, name: &'a str) -> Result<ValueId> {
        let value = self.value();
        names.define(name, Some(value))?;
        Ok(value)
    }

    /// The value itself or, for one that was left out, an empty optional.
    fn or_none(&mut self, value: Option<ValueId>) -> ValueId {
        value.unwrap_or_else(|| {
            let value = self.value();
            self.graph.constants.insert(value, Arc::new(Value::None));
            value
        })
    }
}

impl<'a> Lowering<'a> {
    fn graph(&mut self, proto: &'a GraphProto, captured: &[&'a str], context: Context<'_, 'a>) -> Result<Graph> {
        let (mut builder, mut names) = (Builder::default(), Names::default());
        for name in proto.input.iter().map(|input| &*input.name).chain(captured.iter().copied()) {
            let input = builder.define(&mut names, name)?;
            builder.graph.inputs.push(input);
        }
        let dense = proto.initializer.iter().map(|tensor| {
            let given = self.options.overrides.initializer(tensor).filter(|_| context.depth == 0);
            (&*tensor.name, given.unwrap_or_else(|| self.tensor(tensor)))
        });
        let mut weights: Vec<_> = dense.collect();
        weights.extend(proto.sparse_initializer.iter().map(|s| (&*s.values.name, self.tensors.read_sparse(s))));
        for (name, weight) in weights {
            let weight = weight.map_err(|error| error.context(format_args!("weight {name:?}")))?;
            // An initializer that is also listed as an input is that input's default.
            let value = match names.get(name) {
                Ok(Some(input)) => input,
                _ => builder.define(&mut names, name)?,
            };
            builder.graph.constants.insert(value, Arc::new(weight));
        }
        self.body(&proto.node, &mut builder, &mut names, context)?;
        for output in &proto.output {
            let value = builder.or_none(names.get(&output.name).map_err(|error| error.context("graph output"))?);
            builder.graph.outputs.push(value);
        }
        // Inputs with defaults keep them even if unused, or they would turn into inputs that the caller must give.
        let inputs = builder.graph.inputs.iter();
        let defaults: Vec<_> = inputs.filter_map(|id| Some((*id, builder.graph.constants.get(id)?.clone()))).collect();
        builder.graph.prune(builder.values);
        builder.graph.constants.extend(defaults);
        Ok(builder.graph)
    }

    /// Notes a tensor of an unsupported type and goes on, so that all that a model lacks is reported at once.
    fn tensor(&mut self, proto: &TensorProto) -> Result<Value> {
        let element = ElementType::from_code(proto.data_type.into())?;
        if !element.is_supported() {
            self.unsupported.insert(format!("{element} tensors"));
            return Ok(Value::None);
        }
        self.tensors.read(proto)
    }

    fn body(
        &mut self,
        nodes: &'a [NodeProto],
        builder: &mut Builder,
        names: &mut Names<'a>,
        context: Context<'_, 'a>,
    ) -> Result<()> {
        self.nodes += nodes.len();
        ensure!(self.nodes <= MAX_NODES, Unsupported, "the model has more than {MAX_NODES} nodes");
        make_room(self.nodes * NODE_BYTES).map_err(|error| error.context(format_args!("{} nodes", self.nodes)))?;
        for node in in_dependency_order(nodes)? {
            let lowered = match self.functions.get(&(canonical_domain(&node.domain), &*node.op_type, &*node.overload)) {
                Some(function) => self.inline(function, node, builder, names, context),
                None => self.node(node, builder, names, context),
            };
            lowered.map_err(|error| error.context(label(node)))?;
        }
        Ok(())
    }

    fn inline(
        &mut self,
        function: &'a FunctionProto,
        call: &'a NodeProto,
        builder: &mut Builder,
        outer: &mut Names<'a>,
        context: Context<'_, 'a>,
    ) -> Result<()> {
        let fits = call.input.len() <= function.input.len() && call.output.len() <= function.output.len();
        ensure!(fits, InvalidData, "it has more inputs or outputs than the function that it calls");
        let defaults = function.attribute_proto.iter().map(|attribute| (&*attribute.name, attribute));
        let arguments: HashMap<_, _> = defaults.chain(context.attributes(call)).collect();
        let opsets = context.opsets.iter().map(|(domain, version)| (*domain, *version));
        let opsets: HashMap<_, _> = opsets.chain(self::opsets(&function.opset_import)).collect();
        self.charge(function.encoded_len() + opsets.len())?;

        let mut names = Names::default();
        for (index, name) in function.input.iter().enumerate() {
            names.define(name, call.input.get(index).map_or(Ok(None), |argument| outer.get(argument))?)?;
        }
        let inner = Context { opsets: &opsets, arguments: &arguments, ..context.deeper()? };
        self.body(&function.node, builder, &mut names, inner)?;
        call.output.iter().zip(&function.output).try_for_each(|(name, result)| outer.define(name, names.get(result)?))
    }

    fn charge(&mut self, bytes: usize) -> Result<()> {
        self.inlined_bytes += bytes;
        let (inlined, limit) = (self.inlined_bytes + self.tensors.repeated_bytes(), MAX_INLINED_BYTES >> 20);
        ensure!(inlined <= MAX_INLINED_BYTES, Unsupported, "its functions expand to more than {limit} MiB");
        Ok(())
    }

    fn node(
        &mut self,
        proto: &'a NodeProto,
        builder: &mut Builder,
        names: &mut Names<'a>,
        context: Context<'_, 'a>,
    ) -> Result<()> {
        let domain = canonical_domain(&proto.domain);
        let opset = context.opsets.get(domain).copied();
        let mut node = Node {
            label: label(proto).into(),
            implementation: self.implementation(domain, &proto.op_type, opset),
            opset: opset.unwrap_or(1),
            inputs: proto.input.iter().map(|name| names.get(name)).collect::<Result<_>>()?,
            outputs: Vec::with_capacity(proto.output.len()),
            attributes: Default::default(),
            subgraphs: Vec::new(),
            draws: Default::default(),
            prepared: Default::default(),
        };
        for reference in proto.attribute.iter().filter_map(|attribute| context.arguments.get(&*attribute.ref_attr_name))
        {
            self.charge(reference.encoded_len())?;
        }
        for (name, attribute) in context.attributes(proto) {
            if let Some(graph) = &attribute.g {
                node.subgraphs.push(self.subgraph(name, graph, builder, names, context)?);
            } else if let Some(value) = self.attribute(attribute).map_err(|e| e.context(format_args!("{name:?}")))? {
                node.attributes.0.push((name.to_owned(), value));
            }
        }
        self.lowered_nodes += 1;
        if domain.is_empty() && node.attributes.get("seed").is_none() {
            node.attributes.0.extend(self.options.overrides.seed(&proto.op_type, self.lowered_nodes));
        }
        if let Some(maker) = self.options.custom_ops.iter().rfind(|op| op.domain == domain && op.name == proto.op_type)
        {
            node.implementation = Implementation::Custom(CustomOp::new(maker, &node.attributes)?);
        }
        for name in &proto.output {
            node.outputs.push(if name.is_empty() { None } else { Some(builder.define(names, name)?) });
        }
        builder.graph.nodes.push(node);
        Ok(())
    }

    fn subgraph(
        &mut self,
        attribute: &str,
        proto: &'a GraphProto,
        outer: &mut Builder,
        names: &Names<'a>,
        context: Context<'_, 'a>,
    ) -> Result<Subgraph> {
        let captured = captured_names(proto);
        let captures = captured.iter().map(|name| Ok(outer.or_none(names.get(name)?))).collect::<Result<_>>()?;
        let mut graph = self.graph(proto, &captured, context.deeper()?)?;
        // Old files list a subgraph's weights among its inputs, although no caller gives them.
        let is_given = |input: &ValueId| !graph.constants.contains_key(input);
        let declared = |info| ValueInfo::from_proto(info).value_type;
        let given = proto.input.iter().zip(&graph.inputs).filter(|(_, input)| is_given(input));
        let input_types = given.map(|(info, _)| declared(info)).collect();
        graph.inputs.retain(is_given);
        let output_types = proto.output.iter().map(declared).collect();
        Ok(Subgraph { attribute: attribute.to_owned(), graph, captures, input_types, output_types })
    }

    fn implementation(&self, domain: &str, name: &str, opset: Option<i64>) -> Implementation {
        let newest = operators::newest_opset(domain).unwrap_or(i64::MAX);
        let detail = match (operators::find(domain, name), opset) {
            (None, _) => None,
            (Some(_), None) => Some("the model imports no opset for its domain".to_owned()),
            (Some(operator), Some(opset)) if opset < operator.since => {
                Some(format!("opset {opset}; supported from {}", operator.since))
            }
            (Some(_), Some(opset)) if opset > newest => Some(format!("opset {opset}; supported up to {newest}")),
            (Some(operator), Some(_)) => return Implementation::BuiltIn(operator),
        };
        Implementation::Missing { name: qualified(domain, name).escape_debug().to_string(), detail }
    }

    /// `None` for a type, which only says what an empty optional would have held.
    fn attribute(&mut self, proto: &AttributeProto) -> Result<Option<Attribute>> {
        let text = |bytes: &bytes::Bytes| String::from_utf8_lossy(bytes).into_owned();
        let tensor = match (proto.kind(), &proto.t, &proto.sparse_tensor) {
            (AttributeKind::Int, ..) => return Ok(Some(Attribute::Int(proto.i))),
            (AttributeKind::Float, ..) => return Ok(Some(Attribute::Float(proto.f))),
            (AttributeKind::String, ..) => return Ok(Some(Attribute::Text(text(&proto.s)))),
            (AttributeKind::Ints, ..) => return Ok(Some(Attribute::Ints(proto.ints.clone()))),
            (AttributeKind::Floats, ..) => return Ok(Some(Attribute::Floats(proto.floats.clone()))),
            (AttributeKind::Strings, ..) => {
                return Ok(Some(Attribute::Texts(proto.strings.iter().map(text).collect())));
            }
            (AttributeKind::Type, ..) => return Ok(None),
            (AttributeKind::Tensor, Some(dense), _) => self.tensor(dense),
            (AttributeKind::SparseTensor, _, Some(sparse)) => self.tensors.read_sparse(sparse),
            _ => bail!(InvalidData, "the attribute has no value of a known kind"),
        };
        Ok(Some(Attribute::Tensor(tensor?)))
    }
}
