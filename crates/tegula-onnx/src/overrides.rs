//! What a caller puts in place of a file's own dimensions, initializers and seeds.

use std::collections::{BTreeSet, HashMap};

use tegula_core::{Result, Shape, bail, ensure};

use crate::file::proto::{GraphProto, TensorProto};
use crate::{Attribute, ElementType, Value};

#[derive(Clone, Default)]
pub struct Overrides {
    pub sizes_by_name: HashMap<String, usize>,
    /// In lower case, since a denotation matches in any.
    pub sizes_by_denotation: HashMap<String, usize>,
    pub initializers: HashMap<String, Value>,
    /// Those of the initializers that the model must have.
    pub required: BTreeSet<String>,
    pub seed: Option<u64>,
}

impl Overrides {
    pub fn fix_dimensions(&self, graph: &mut GraphProto) {
        let declared = graph.input.iter_mut().chain(&mut graph.output);
        let shapes = declared.filter_map(|info| info.value_type.as_mut()?.tensor.as_mut()?.shape.as_mut());
        for dim in shapes.flat_map(|shape| &mut shape.dim).filter(|dim| dim.value.is_none_or(|size| size < 0)) {
            let by_denotation = || self.sizes_by_denotation.get(&dim.denotation.to_ascii_lowercase());
            dim.value = self.sizes_by_name.get(&dim.name).or_else(by_denotation).map(|&size| size as i64);
        }
    }

    pub fn check_required(&self, graph: &GraphProto) -> Result<()> {
        let mut absent = self.required.clone();
        for initializer in &graph.initializer {
            absent.remove(&initializer.name);
        }
        let Some(name) = absent.first() else { return Ok(()) };
        bail!(InvalidArgument, "weight {name:?}: the model has none to replace")
    }

    /// The `seed` attribute of a random node that has none. Each node has its own `number`.
    pub fn seed(&self, op_type: &str, number: u64) -> Option<(String, Attribute)> {
        let is_random = op_type.starts_with("Random") || matches!(op_type, "Bernoulli" | "Dropout" | "Multinomial");
        // Far apart, so that no node under one seed draws what another does under the next.
        let seed = self.seed.filter(|_| is_random)? ^ number.wrapping_mul(0xD134_2543_DE82_EF95);
        Some(("seed".to_owned(), Attribute::Int(seed as i64)))
    }

    /// The value that was given for an initializer, which must have its type and shape.
    pub fn initializer(&self, own: &TensorProto) -> Option<Result<Value>> {
        let check = |given: &Value| {
            let (element, shape) = (ElementType::from_code(own.data_type.into())?, Shape::from(&own.dims[..]));
            let fits = given.storage().is_ok_and(|(given, tensor)| given == element && tensor.shape() == shape);
            ensure!(fits, InvalidArgument, "it is {element}{shape}, so {given} cannot take its place");
            Ok(given.clone())
        };
        self.initializers.get(&own.name).map(check)
    }
}
