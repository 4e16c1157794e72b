//! Random programs on the executor's lanes, against the same programs walked one point at a time.

use fastrand::Rng;
use tegula_math::Arithmetic;
use tegula_tile::builder::{self, Scalars, Value as Staged, Variable, branch, constant, position, scalars};
use tegula_tile::ir::{Access, Binary, Compare, Label, Op, Register};
use tegula_tile::{Argument, Call, Kernel};

use crate::prelude::*;

const VARIABLES: usize = 4;
const TABLE: [usize; 2] = [700, 40];

enum Expr {
    Constant(i32),
    Position(usize),
    Variable(usize),
    /// A value that was named earlier, counted from the newest.
    Named(usize),
    Binary(Binary, Box<[Expr; 2]>),
    /// 0 or 1.
    Compare(Compare, DType, Box<[Expr; 2]>),
    Table(Box<[Expr; 2]>),
    /// A branch that delivers a value.
    Choose(Box<Expr>, Box<[Expr; 2]>),
    /// Arithmetic in `f32` on three values. Each operation takes two earlier ones, and the last two results are kept.
    Floats(Box<[Expr; 3]>, Vec<(Binary, [usize; 2])>),
}

enum Statement {
    Name(Expr),
    Assign(usize, Expr),
    /// A variable that lives only within the block, in place of one of the others.
    Shadow(usize, Expr, Vec<Statement>),
    If(Expr, [Vec<Statement>; 2]),
    /// It names its counter.
    Repeat(i32, Vec<Statement>),
    /// A counted loop, which names its counter too. Only if the flag is set may its body leave it.
    For(i32, bool, Vec<Statement>),
    Scope(Vec<Statement>),
    /// Leaves a scope, counted from the innermost.
    ExitIf(Expr, usize),
}

fn expr(rng: &mut Rng, depth: u32) -> Expr {
    use {Binary::*, Compare::*};
    let pair = |rng: &mut Rng| Box::new([expr(rng, depth - 1), expr(rng, depth - 1)]);
    match rng.u8(..if depth == 0 { 6 } else { 17 }) {
        0 | 1 => Expr::Constant(rng.choice([0, 1, 2, 3, -1, 7, 64, 100, 300, 1 << 24, i32::MAX - 90]).unwrap()),
        2 => Expr::Position(rng.usize(..2)),
        3 => Expr::Variable(rng.usize(..VARIABLES)),
        4 | 5 => Expr::Named(rng.usize(..4)),
        6..11 => Expr::Binary(rng.choice([Add, Add, Sub, Mul, Div, Rem, Shl, And, Min]).unwrap(), pair(rng)),
        11 | 12 => {
            let dtype = if rng.bool() { DType::I32 } else { DType::U32 };
            Expr::Compare(rng.choice([Eq, Ne, Lt, Le, Gt, Ge]).unwrap(), dtype, pair(rng))
        }
        13 => Expr::Table(pair(rng)),
        14 => {
            let operands = Box::new([(); 3].map(|()| expr(rng, depth - 1)));
            let end = rng.choice([5, 6, 9, 40]).unwrap();
            let operation = |known| (rng.choice([Add, Sub, Mul, Div]).unwrap(), [(); 2].map(|()| rng.usize(..known)));
            Expr::Floats(operands, (3..end).map(operation).collect())
        }
        _ => Expr::Choose(Box::new(expr(rng, depth - 1)), pair(rng)),
    }
}

fn block(rng: &mut Rng, depth: u32) -> Vec<Statement> {
    let statement = |rng: &mut Rng| match rng.u8(..if depth == 0 { 5 } else { 11 }) {
        0 => Statement::Name(expr(rng, 1)),
        1..4 => Statement::Assign(rng.usize(..VARIABLES), expr(rng, 2)),
        4 => Statement::ExitIf(expr(rng, 2), rng.usize(..2)),
        5 => Statement::Shadow(rng.usize(..VARIABLES), expr(rng, 1), block(rng, depth - 1)),
        6 | 7 => Statement::If(expr(rng, 2), [block(rng, depth - 1), block(rng, depth - 1)]),
        8 => Statement::Repeat(rng.i32(..5).max(2), block(rng, depth - 1)),
        9 => Statement::For(rng.i32(0..4), rng.u8(..4) == 0, block(rng, depth - 1)),
        _ => Statement::Scope(block(rng, depth - 1)),
    };
    (0..rng.usize(1..5)).map(|_| statement(rng)).collect()
}

fn entry(row: i32, column: i32) -> i32 {
    let inside = (0..TABLE[0] as i32).contains(&row) && (0..TABLE[1] as i32).contains(&column);
    if inside { (row * 31 + column * 17) % 101 } else { 0 }
}

/// One point's state.
#[derive(Clone)]
struct Walk {
    position: [i32; 2],
    variables: [i32; VARIABLES],
    named: Vec<i32>,
    scopes: usize,
}

impl Walk {
    fn value(&self, expr: &Expr) -> i32 {
        let both = |pair: &[Expr; 2]| (self.value(&pair[0]), self.value(&pair[1]));
        match expr {
            Expr::Constant(value) => *value,
            Expr::Position(axis) => self.position[*axis],
            Expr::Variable(index) => self.variables[*index],
            Expr::Named(age) => *self.named.iter().nth_back(*age).unwrap_or(&self.position[1]),
            Expr::Binary(op, pair) => self.value(&pair[0]).binary(*op, self.value(&pair[1])),
            Expr::Compare(op, dtype, pair) => op.evaluate(*dtype, both(pair).0.into(), both(pair).1.into()).into(),
            Expr::Table(pair) => entry(both(pair).0, both(pair).1),
            Expr::Choose(condition, arms) => self.value(&arms[usize::from(self.value(condition) & 1 == 0)]),
            Expr::Floats(operands, operations) => {
                let mut values = Vec::from_iter(operands.iter().map(|operand| self.value(operand) as f32));
                operations.iter().for_each(|&(op, [a, b])| values.push(values[a].binary(op, values[b])));
                values[values.len() - 1] as i32 ^ values[values.len() - 2] as i32
            }
        }
    }

    /// Gives how many more scopes are to be left, if control is leaving one.
    fn block(&mut self, statements: &[Statement]) -> Option<usize> {
        let named = self.named.len();
        let leaving = statements.iter().find_map(|statement| self.statement(statement));
        self.named.truncate(named);
        leaving
    }

    fn scope(&mut self, body: impl FnOnce(&mut Self) -> Option<usize>) -> Option<usize> {
        self.scopes += 1;
        let leaving = body(self);
        self.scopes -= 1;
        leaving?.checked_sub(1)
    }

    fn trips(&mut self, trips: i32, body: &[Statement]) -> Option<usize> {
        (0..trips).find_map(|trip| {
            self.named.push(trip);
            let leaving = self.block(body);
            self.named.pop();
            leaving
        })
    }

    fn statement(&mut self, statement: &Statement) -> Option<usize> {
        match statement {
            Statement::Name(expr) => self.named.push(self.value(expr)),
            Statement::Assign(index, expr) => self.variables[*index] = self.value(expr),
            Statement::Shadow(index, first, body) => {
                let (first, outer) = (self.value(first), self.variables[*index]);
                self.variables[*index] = first;
                let leaving = self.block(body);
                self.variables[*index] = outer;
                return leaving;
            }
            Statement::If(condition, arms) => return self.block(&arms[usize::from(self.value(condition) & 1 == 0)]),
            Statement::Repeat(trips, body) => return self.scope(|this| this.trips(*trips, body)),
            Statement::For(trips, true, body) => return self.trips(*trips, body),
            Statement::For(trips, false, body) => {
                let scopes = std::mem::take(&mut self.scopes);
                self.trips(*trips, body);
                self.scopes = scopes;
            }
            Statement::Scope(body) => return self.scope(|this| this.block(body)),
            Statement::ExitIf(condition, up) => {
                return (self.value(condition) & 1 != 0 && *up < self.scopes).then_some(*up);
            }
        }
        None
    }
}

/// The state while the program is recorded.
#[derive(Clone)]
struct Record {
    table: Scalars,
    variables: [Variable; VARIABLES],
    named: Vec<Staged>,
    scopes: Vec<Label>,
}

impl Record {
    fn value(&self, expr: &Expr) -> Staged {
        let both = |pair: &[Expr; 2]| pair.each_ref().map(|expr| self.value(expr));
        match expr {
            Expr::Constant(value) => constant(*value, DType::I32),
            Expr::Position(axis) => position(*axis),
            Expr::Variable(index) => self.variables[*index].get(),
            Expr::Named(age) => self.named.iter().nth_back(*age).copied().unwrap_or_else(|| position(1)),
            Expr::Binary(op, pair) => self.value(&pair[0]).binary(*op, self.value(&pair[1])),
            Expr::Compare(op, dtype, pair) => {
                let [a, b] = both(pair).map(|value| value.cast(*dtype).0);
                Staged(builder::compare(*op, a, b)).cast(DType::I32)
            }
            Expr::Table(pair) => self.table.read(&both(pair)),
            Expr::Choose(condition, arms) => {
                let condition = (self.value(condition) & 1).ne(0);
                let result = Variable(builder::define(
                    Op::Zero,
                    &[],
                    Register { mutable: true, ..Register::scalar(DType::I32) },
                ));
                branch(condition, || result.set(self.value(&arms[0])), || result.set(self.value(&arms[1])));
                result.get()
            }
            Expr::Floats(operands, operations) => {
                let mut values = Vec::from_iter(operands.iter().map(|operand| self.value(operand).cast(DType::F32)));
                operations.iter().for_each(|&(op, [a, b])| values.push(values[a].binary(op, values[b])));
                values[values.len() - 1].cast(DType::I32) ^ values[values.len() - 2].cast(DType::I32)
            }
        }
    }

    fn scope(mut self, body: impl FnOnce(Self, Label)) {
        builder::scope(|label| {
            self.scopes.push(label);
            body(self, label)
        });
    }

    fn block(mut self, statements: &[Statement]) {
        let exit_if = |condition, label| branch(condition, || builder::exit(label), || {});
        for statement in statements {
            match statement {
                Statement::Name(expr) => self.named.push(self.value(expr)),
                Statement::Assign(index, expr) => self.variables[*index].set(self.value(expr)),
                Statement::Shadow(index, first, body) => {
                    let mut inner = self.clone();
                    inner.variables[*index] = Variable::new(self.value(first));
                    inner.block(body);
                }
                Statement::If(condition, [then, otherwise]) => {
                    branch(
                        (self.value(condition) & 1).ne(0),
                        || self.clone().block(then),
                        || self.clone().block(otherwise),
                    );
                }
                Statement::Repeat(trips, body) => {
                    let counter = Variable::new(constant(0, DType::I32));
                    self.clone().scope(|mut inner, done| {
                        let (trip, ()) = builder::region(|| {
                            inner.named.push(counter.get());
                            exit_if(counter.get().ge(*trips), done);
                            counter.set(counter.get() + 1);
                            inner.block(body);
                        });
                        builder::push(Op::Loop { counted: true }, &[], vec![trip], &[]);
                    });
                }
                Statement::For(trips, may_leave, body) => count_to(*trips, |trip| {
                    let mut inner = self.clone();
                    inner.named.push(trip);
                    inner.scopes.retain(|_| *may_leave);
                    inner.block(body);
                }),
                Statement::Scope(body) => self.clone().scope(|inner, _| inner.block(body)),
                Statement::ExitIf(condition, up) => {
                    self.scopes
                        .iter()
                        .nth_back(*up)
                        .into_iter()
                        .for_each(|&label| exit_if((self.value(condition) & 1).ne(0), label));
                }
            }
        }
    }
}

fn count_to(end: i32, body: impl FnOnce(Staged)) {
    builder::for_range(constant(0, DType::I32), constant(end, DType::I32), 1, body);
}

fn table() -> Tensor {
    Tensor::new(&TABLE, (0..TABLE[0] * TABLE[1]).map(|at| entry((at / TABLE[1]) as i32, (at % TABLE[1]) as i32)))
}

/// What `body` leaves in an array that has `len` elements for each point.
fn launch(table: &Tensor, grid: [usize; 2], len: usize, body: impl Fn(Record, Scalars)) -> Vec<i32> {
    let record = || {
        let (table, out) =
            (scalars("table", DType::I32, 2, Access::Read), scalars("out", DType::I32, 3, Access::Write));
        let variables = [position(1), position(0), constant(0, DType::I32), position(1) * 3].map(Variable::new);
        body(Record { table, variables, named: vec![], scopes: vec![] }, out);
    };
    let kernel = Kernel::from_program(builder::record("random", &record).unwrap()).unwrap();
    let mut out = Tensor::blank(DType::I32, &[grid[0], grid[1], len]);
    Launch::from(Call { kernel, arguments: vec![Argument::Read(table), Argument::Write(&mut out)] }).elements(&grid);
    out.to_vec()
}

/// A point, after it has run `body`.
fn walk(point: usize, grid: [usize; 2], body: &[Statement]) -> Walk {
    let position @ [row, column] = [point / grid[1], point % grid[1]].map(|at| at as i32);
    let mut walk = Walk { position, variables: [column, row, 0, column * 3], named: vec![], scopes: 0 };
    walk.block(body);
    walk
}

#[test]
fn lanes_give_what_single_points_do() {
    let table = table();
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let (body, grid) = (block(rng, 3), rng.choice([[2, 200], [1, 1100], [30, 5], [1, 1]]).unwrap());
        // The other variables are dead at the end, which lets assignments to them go unmasked.
        let kept = rng.usize(1..=VARIABLES);
        let out = launch(&table, grid, kept, |record, out| {
            record.clone().block(&body);
            for (index, variable) in (0..).zip(&record.variables[..kept]) {
                out.write(&[position(0), position(1), constant(index, DType::I32)], variable.get());
            }
        });
        for (point, got) in out.chunks(kept).enumerate() {
            assert_eq!(got, &walk(point, grid, &body).variables[..kept], "seed {seed}, at point {point}");
        }
    }
}

#[test]
fn independent_trips_give_as_lanes_what_they_do_in_turn() {
    let table = table();
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let (before, body) = (block(rng, 1), block(rng, 2));
        let (grid, trips) = rng.choice([([1, 70], 64), ([5, 3], 131), ([1, 2], 1100), ([1, 1], 200)]).unwrap();
        let out = launch(&table, grid, trips as usize + 1, |outer, out| {
            outer.clone().block(&before);
            count_to(trips, |trip| {
                let variables = outer.variables.map(|variable| Variable::new(variable.get()));
                Record { variables, named: vec![trip], ..outer.clone() }.block(&body);
                out.write(&[position(0), position(1), trip], variables[0].get() ^ variables[1].get() ^ trip);
            });
            // Each point must get its own values back.
            out.write(&[position(0), position(1), constant(trips, DType::I32)], outer.variables[3].get() + position(1));
        });
        for (point, got) in out.chunks(trips as usize + 1).enumerate() {
            let outer = walk(point, grid, &before);
            let each = (0..trips).map(|trip| {
                let mut inner = Walk { named: vec![trip], ..outer.clone() };
                inner.block(&body);
                inner.variables[0] ^ inner.variables[1] ^ trip
            });
            let last = outer.variables[3].wrapping_add(outer.position[1]);
            assert_eq!(got, Vec::from_iter(each.chain([last])), "seed {seed}, at point {point}");
        }
    }
}
