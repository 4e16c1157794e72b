//! Turns operations into steps on one accumulator, with few loads and stores, since those limit its speed.

use super::{Comparison, MAX_VALUES, Operation, Operator};

/// Changes the accumulator, which holds the previous step's result unless this one loads it.
#[repr(align(8))]
pub struct Step {
    pub load: Option<u8>,
    pub action: Action,
    pub store: Option<u8>,
}

/// The numbers are those of the other operands.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Action {
    Add(u8),
    Sub(u8),
    SubFrom(u8),
    Mul(u8),
    Div(u8),
    DivInto(u8),
    /// The product is rounded before it is added.
    AddProduct(u8, u8),
    SubProduct(u8, u8),
    AddSquare(u8),
    SubSquare(u8),
    Square,
    Neg,
    Abs,
    Sqrt,
    IntAdd(u8),
    IntMul(u8),
    Keep,
    /// Leaves the accumulator alone, and puts the bits of the comparison at the second value's place.
    Compare(Comparison, u8, u8),
    /// The same, with the accumulator on the right.
    CompareTo(Comparison, u8, u8),
}

/// A product is computed again for each of at most so many sums, which is cheaper than storing it.
const MOST_REPEATS: usize = 2;

#[derive(Default)]
struct Steps {
    all: Vec<Step>,
    /// For each value, the step that leaves it in the accumulator.
    makers: [Option<usize>; MAX_VALUES],
    /// For each product that is left to the sums that need it, its factors.
    postponed: [Option<[usize; 2]>; MAX_VALUES],
}

impl Steps {
    fn is_held(&self, value: usize) -> bool {
        self.makers[value].is_some_and(|step| step + 1 == self.all.len())
    }

    fn stored(&mut self, value: usize) -> u8 {
        if let Some(step) = self.makers[value] {
            self.all[step].store = Some(value as u8);
        }
        value as u8
    }

    fn push(&mut self, result: usize, (operator, [a, b]): Operation) {
        let prefers_b = self.is_held(b) || self.postponed[a].is_some() && self.postponed[b].is_none();
        let is_swapped = prefers_b && !self.is_held(a) && !(operator == Operator::Sub && self.postponed[a].is_some());
        let [first, other] = if is_swapped { [b, a] } else { [a, b] };
        if let Some(factors) = self.postponed[first] {
            self.push(first, (Operator::Mul, factors));
        }
        let action = match (operator, self.postponed[other].map(|factors| factors.map(|factor| self.stored(factor)))) {
            (Operator::Add, Some([x, y])) if x == y => Action::AddSquare(x),
            (Operator::Sub, Some([x, y])) if x == y => Action::SubSquare(x),
            (Operator::Add, Some([x, y])) => Action::AddProduct(x, y),
            (Operator::Sub, Some([x, y])) => Action::SubProduct(x, y),
            (Operator::Add, _) => Action::Add(self.stored(other)),
            (Operator::Sub, _) if is_swapped => Action::SubFrom(self.stored(other)),
            (Operator::Sub, _) => Action::Sub(self.stored(other)),
            (Operator::Mul, _) if a == b => Action::Square,
            (Operator::Mul, _) => Action::Mul(self.stored(other)),
            (Operator::Div, _) if is_swapped => Action::DivInto(self.stored(other)),
            (Operator::Div, _) => Action::Div(self.stored(other)),
            (Operator::Neg, _) => Action::Neg,
            (Operator::Abs, _) => Action::Abs,
            (Operator::Sqrt, _) => Action::Sqrt,
            (Operator::IntAdd, _) => Action::IntAdd(self.stored(other)),
            (Operator::IntMul, _) => Action::IntMul(self.stored(other)),
            (Operator::Copy, _) => Action::Keep,
            (Operator::Compare(how), _) if is_swapped => Action::CompareTo(how, self.stored(other), result as u8),
            (Operator::Compare(how), _) => Action::Compare(how, self.stored(other), result as u8),
        };
        let load = (!self.is_held(first)).then(|| self.stored(first));
        self.makers[result] = (!matches!(operator, Operator::Compare(_))).then_some(self.all.len());
        self.all.push(Step { load, action, store: None });
    }
}

/// The steps store each of `wanted`, and whatever else they need again.
pub fn schedule(inputs: usize, operations: &[Operation], wanted: &[usize]) -> Vec<Step> {
    assert!(inputs + operations.len() <= MAX_VALUES);
    let mut steps = Steps::default();
    for (result, &(operator, operands)) in (inputs..).zip(operations) {
        assert!(operands.iter().all(|&operand| operand < result));
        let mut users = operations.iter().filter(|(_, operands)| operands.contains(&result));
        let is_term =
            users.clone().count() <= MOST_REPEATS && users.all(|user| matches!(user.0, Operator::Add | Operator::Sub));
        // One whose factor is in the accumulator is best computed now.
        let may_wait = is_term && !wanted.contains(&result) && !operands.iter().any(|&factor| steps.is_held(factor));
        match operator {
            Operator::Mul if may_wait => steps.postponed[result] = Some(operands),
            _ => steps.push(result, (operator, operands)),
        }
    }
    wanted.iter().for_each(|&value| _ = steps.stored(value));
    steps.all
}
