//! Einstein summation, as a chain of batched matrix products from left to right.

use std::borrow::Borrow;

use tegula_core::{DType, Dim, Result, Shape, bail, ensure};

use super::{index_select, iota, mul};
use crate::Tensor;

/// The order is that of an implicit result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes that `...` stands for, counted back from the last of them as -1.
    Elided(i64),
    Letter(char),
}

/// A tensor with a label for each axis.
struct Term {
    tensor: Tensor,
    labels: Vec<Label>,
}

/// Sums products over the axes that an equation in NumPy's notation leaves out of its result, as in `"bij,bjk->bik"`.
/// The operands have one type, and are multiplied from left to right.
pub fn einsum(equation: &str, operands: &[impl Borrow<Tensor>]) -> Result<Tensor> {
    let operands: Vec<&Tensor> = operands.iter().map(Borrow::borrow).collect();
    contract(&equation.split_whitespace().collect::<String>(), &operands).map_err(|error| error.context("einsum"))
}

fn contract(equation: &str, operands: &[&Tensor]) -> Result<Tensor> {
    let (left, right) = equation.split_once("->").map_or((equation, None), |(left, right)| (left, Some(right)));
    let subscripts: Vec<&str> = left.split(',').collect();
    let counts = (subscripts.len(), operands.len());
    ensure!(counts.0 == counts.1, InvalidArgument, "{equation:?} is for {} inputs, not {}", counts.0, counts.1);

    let (dtype, mut terms) = (operands[0].dtype(), Vec::new());
    for (subscript, &tensor) in subscripts.iter().zip(operands) {
        ensure!(tensor.dtype() == dtype, DTypeMismatch, "the operands are of {dtype} and {}", tensor.dtype());
        let labels = parse(subscript, tensor.rank().saturating_sub(subscript.replace("...", "").len()))?;
        ensure!(labels.len() == tensor.rank(), ShapeMismatch, "{subscript:?} does not suit {}", tensor.shape());
        // A chain of half-precision products would round at each link.
        let is_half = matches!(dtype, DType::F16 | DType::BF16);
        terms.push(Term { tensor: if is_half { tensor.cast(DType::F32)? } else { tensor.clone() }, labels });
    }
    let result = result_labels(right, &terms)?;

    let mut product: Option<Term> = None;
    for (index, term) in terms.iter().enumerate() {
        let later = |label: &Label| terms[index + 1..].iter().any(|term| term.labels.contains(label));
        let is_needed = |label: &Label| result.contains(label) || later(label);
        let term = term.diagonals()?;
        product = Some(match product {
            None => term.sum_unless(&is_needed)?,
            Some(left) => {
                let right = term.sum_unless(&|label| is_needed(label) || left.labels.contains(label))?;
                left.multiply(&right, &is_needed)?
            }
        });
    }
    product.expect("there is at least one term").arranged(&result)?.cast(dtype)
}

fn parse(subscript: &str, elided: usize) -> Result<Vec<Label>> {
    let letters = |text: &str| -> Result<Vec<Label>> {
        let valid = text.chars().all(|letter| letter.is_ascii_alphabetic());
        ensure!(valid, InvalidArgument, "the subscript {subscript:?} must be letters, with at most one \"...\"");
        Ok(text.chars().map(Label::Letter).collect())
    };
    let Some((before, after)) = subscript.split_once("...") else { return letters(subscript) };
    Ok([letters(before)?, (-(elided as i64)..0).map(Label::Elided).collect(), letters(after)?].concat())
}

fn result_labels(subscript: Option<&str>, terms: &[Term]) -> Result<Vec<Label>> {
    let mut all: Vec<Label> = terms.iter().flat_map(|term| term.labels.iter().copied()).collect();
    all.sort_unstable();
    let is_elided = |label: &Label| matches!(label, Label::Elided(_));
    let uses = all.chunk_by(PartialEq::eq);
    let implicit: Vec<Label> = uses.filter(|uses| uses.len() == 1 || is_elided(&uses[0])).map(|uses| uses[0]).collect();
    let Some(subscript) = subscript else { return Ok(implicit) };
    let labels = parse(subscript, implicit.iter().copied().filter(is_elided).count())?;
    for (index, label) in labels.iter().enumerate() {
        if !all.contains(label) || labels[..index].contains(label) {
            bail!(InvalidArgument, "the result {subscript:?} must name each axis once, and only those of the inputs");
        }
    }
    Ok(labels)
}

impl Term {
    fn axis(&self, label: &Label) -> usize {
        self.labels.iter().position(|own| own == label).expect("the term has the label")
    }

    fn extents(&self, labels: &[Label]) -> Shape {
        let shape = self.tensor.shape();
        labels.iter().map(|label| &shape[self.axis(label)]).collect()
    }

    fn labels_where(&self, condition: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(condition).collect()
    }

    fn arranged(&self, order: &[Label]) -> Result<Tensor> {
        self.tensor.permute(order.iter().map(|label| self.axis(label) as i64).collect::<Vec<_>>())
    }

    /// The same term with each label once.
    fn diagonals(&self) -> Result<Term> {
        let Term { tensor, labels } = self;
        let Some(second) = (0..labels.len()).find(|&axis| self.axis(&labels[axis]) != axis) else {
            return Ok(Term { tensor: tensor.clone(), labels: labels.clone() });
        };
        let (first, shape) = (self.axis(&labels[second]), tensor.shape());
        let order: Vec<usize> =
            (0..labels.len()).filter(|axis| ![first, second].contains(axis)).chain([first]).collect();
        let is_square = shape[first].may_equal(&shape[second]);
        ensure!(is_square, ShapeMismatch, "axes {first} and {second} of {shape} have one label, but differ");
        // What cannot be proved is checked by the reshape when it runs.
        let square = tensor.reshape(shape.with(second, &shape[first]))?;
        let square = square.permute(order.iter().chain([&second]).map(|&axis| axis as i64).collect::<Vec<_>>())?;
        let diagonal = mul(iota(&shape[first])?, &shape[first] + 1)?;
        let tensor = index_select(&square.flatten(-2, -1)?, -1, &diagonal)?;
        Term { tensor, labels: order.iter().map(|&axis| labels[axis]).collect() }.diagonals()
    }

    fn sum_unless(self, is_needed: &dyn Fn(&Label) -> bool) -> Result<Term> {
        let axes: Vec<i64> =
            (0..).zip(&self.labels).filter(|(_, label)| !is_needed(label)).map(|(axis, _)| axis).collect();
        if axes.is_empty() {
            return Ok(self);
        }
        Ok(Term {
            tensor: self.tensor.sum(axes, false)?.cast(self.tensor.dtype())?,
            labels: self.labels_where(is_needed),
        })
    }

    /// Sums over the labels that both have and nothing else needs.
    fn multiply(&self, other: &Term, is_needed: &dyn Fn(&Label) -> bool) -> Result<Term> {
        let batch = self.labels_where(|label| other.labels.contains(label) && is_needed(label));
        let inner = self.labels_where(|label| other.labels.contains(label) && !is_needed(label));
        let rows = self.labels_where(|label| !other.labels.contains(label));
        let columns = other.labels_where(|label| !self.labels.contains(label));
        let depth = self.extents(&inner).broadcast(&other.extents(&inner))?;
        let matrices = |term: &Term, outer: &[Label]| {
            let (batch_extents, outer_extents) = (term.extents(&batch), term.extents(outer));
            let arranged = term.arranged(&[&batch, outer, &inner].concat())?;
            let arranged = arranged.broadcast_to([&batch_extents[..], &outer_extents, &depth].concat())?;
            arranged.reshape([&batch_extents[..], &[outer_extents.numel(), depth.numel()]].concat())
        };
        let (left, right) = (matrices(self, &rows)?, matrices(other, &columns)?.transpose(-1, -2)?);
        let product = if inner.is_empty() { mul(left, right) } else { left.matmul(&right) }?;
        let shape: Vec<Dim> =
            [&product.shape()[..batch.len()], &self.extents(&rows), &other.extents(&columns)].concat();
        Ok(Term { tensor: product.reshape(shape)?, labels: [batch, rows, columns].concat() })
    }
}
