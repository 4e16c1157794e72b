//! The queries of trees and meshes, by name, for code that records with [`builder`]. Unlike the functions of the
//! [`table`](super::table), they take arrays and structs.

use std::slice::Iter;

use tegula_core::{Result, bail, error};

use super::prelude::*;
use crate::builder;
use crate::ir::{Parameter, Reg};
use crate::stage::staged::{Kind, Staged, borrow, read, variable};

/// The arguments that are yet to be taken.
struct Given<'a> {
    arrays: Iter<'a, usize>,
    scalars: Iter<'a, Reg>,
}

impl Given<'_> {
    fn array<'a, T: Value>(&mut self) -> Result<Staged<Array<'a, T, 1>>> {
        let fields = crate::types::value::fields::<T>();
        let fits = |own: &Parameter| own.rank == 1 && own.element.fields == fields;
        let exists = |&&at: &&usize| builder::with(|builder| builder.program.parameters.get(at).is_some_and(fits));
        let parameter = self.arrays.next().filter(exists).ok_or_else(lacking::<Array<T, 1>>)?;
        Ok(Staged::of_parameter(*parameter))
    }

    fn value<T: Value>(&mut self) -> Result<Staged<T>> {
        let take = |wanted: ir::Register| {
            let fits = |own: ir::Register| own.dtype == wanted.dtype && !own.is_tile();
            self.scalars.next().copied().filter(|&reg| fits(builder::register(reg))).ok_or_else(lacking::<T>)
        };
        T::registers().into_iter().map(take).collect::<Result<_>>().map(|registers| read(Staged::holding(registers)))
    }

    /// The query, after a change.
    fn changed(query: Staged<BvhQuery>, change: impl FnOnce(Staged<BvhQuery>)) -> Vec<Reg> {
        let place = variable(query);
        change(borrow(place));
        read(place).registers()
    }
}

fn lacking<T>() -> tegula_core::Error {
    error!(DTypeMismatch, "a query lacks its argument of the type {}", std::any::type_name::<T>())
}

/// Records a call of the method of that name, inside [`builder::record`], and gives the registers of its result. One
/// that changes a query gives that query instead.
///
/// `arrays` are the parameters that hold the tree, and then any points and indices. `scalars` are the fields of the
/// other arguments, in order.
#[inline]
pub fn record(name: &str, arrays: &[usize], scalars: &[Reg]) -> Result<Vec<Reg>> {
    let mut given = Given { arrays: arrays.iter(), scalars: scalars.iter() };
    let tree = given.array::<BvhNode>()?;
    Ok(match name {
        "query_box" => tree.query_box(given.value()?, given.value()?).registers(),
        "query_ray" => tree.query_ray(given.value()?, given.value()?, given.value()?).registers(),
        "group_root" => tree.group_root(given.value()?).registers(),
        "restrict" => {
            let (query, root) = (given.value()?, given.value()?);
            Given::changed(query, |query| _ = query.restrict(tree, root))
        }
        "advance" => Given::changed(given.value()?, |query| _ = query.advance(tree)),
        "visit" => borrow(given.value::<BvhQuery>()?).visit(tree, given.value()?).registers(),
        "first_hit" => borrow(given.value::<BvhQuery>()?).first_hit(tree, given.array()?, given.array()?).registers(),
        "closest_point" => {
            tree.closest_point(given.array()?, given.array()?, given.value()?, given.value()?).registers()
        }
        "pseudonormal" => tree.pseudonormal(given.array()?, given.array()?, given.value()?).registers(),
        "encloses" => tree.encloses(given.array()?, given.array()?, given.value()?).registers(),
        _ => bail!(InvalidArgument, "kernels have no query `{name}`"),
    })
}
