//! The distinct elements or slices of a tensor, found by sorting.

use tegula_core::{DType, Result, Shape, ensure};
use tegula_runtime::ops::PadMode;
use tegula_runtime::{Tensor, ops};

use super::{Call, Operator, known, many};

/// Longer slices are sorted eagerly, rather than with one sort in the graph for each of their elements.
const MAX_TRACED_WIDTH: usize = 8;

pub const OPERATORS: &[Operator] = &[many("Unique", 11, unique)];

fn unique(call: &Call) -> Result<Vec<Tensor>> {
    let (x, axis) = match call.int("axis")? {
        Some(axis) => (call.input(0)?.clone(), call.input(0)?.shape().axis(axis)? as i64),
        None => (call.input(0)?.flatten(0, -1)?, 0),
    };
    let slices =
        x.permute([axis].into_iter().chain((0..x.rank() as i64).filter(|&other| other != axis)).collect::<Vec<_>>())?;
    let (count, width) = (slices.dim(0)?, known(&Shape::from(&slices.shape()[1..]).numel())?);
    ensure!(width <= MAX_TRACED_WIDTH || !call.is_traced(), NotConcrete, "it runs eagerly");
    let rows = slices.reshape([count.clone(), width.into()])?;
    let pick = |values: &Tensor, places: &Tensor| ops::index_select(values, 0, places);
    let ranking = |values: &Tensor| ops::sort(values, 0, false).map(|(_, order)| order);

    // Sorts are stable, so sorting by the last column first orders the rows as a dictionary would.
    let places = ops::arange(0, &count, 1, DType::I64)?;
    let mut order = places.clone();
    for column in (0..width).rev() {
        call.check_interruption()?;
        order = pick(&order, &ranking(&pick(&ops::select(&rows, 1, column)?, &order)?)?)?;
    }
    let sorted = pick(&rows, &order)?;
    let previous = ops::roll(&sorted, 0, 1)?;
    let either_is_number = ops::or(ops::eq(&sorted, &sorted)?, ops::eq(&previous, &previous)?)?;
    let differs = ops::any(&ops::and(ops::ne(&sorted, &previous)?, either_is_number)?, 1, false)?;
    let starts_run = ops::or(differs, ops::eq(places, 0)?)?;

    let starts = ops::nonzero(&starts_run)?.squeeze(1)?;
    let ends = ops::narrow(&ops::pad(&starts, [0], [1], PadMode::Constant(count.into()))?, 0, 1, starts.dim(0)?)?;
    let (mut firsts, mut counts) = (pick(&order, &starts)?, ops::sub(ends, &starts)?);
    let mut inverse = pick(&ops::sub(ops::cumsum(&starts_run, 0)?, 1)?, &ranking(&order)?)?;
    if !call.flag_or("sorted", true)? {
        let by_appearance = ranking(&firsts)?;
        (firsts, counts) = (pick(&firsts, &by_appearance)?, pick(&counts, &by_appearance)?);
        inverse = pick(&ranking(&by_appearance)?, &inverse)?;
    }
    Ok(vec![ops::index_select(&x, axis, &firsts)?, firsts, inverse, counts])
}
