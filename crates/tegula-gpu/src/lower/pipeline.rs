//! Software pipelining: a loop copies the tiles of later iterations to shared memory while it multiplies the current
//! ones.
//!
//! Each such tile has a ring of buffers, its *stages*. A second copy of the loop's counters runs ahead of the first,
//! and says what to prefetch. One barrier in each iteration ensures both that its tiles have arrived, and that all
//! lanes are done with the stage that is filled next.

use tegula_core::DType::U32;
use tegula_tile::ir::{Instruction, Label, Op, Reg, Region, Unary};

use super::code::{Expr, Order, Stmt, Var, index};
use super::lookahead::Lookahead;
use super::spread::Form;
use super::{Lowering, Value};

/// A kernel gets as many stages as fit in shared memory, up to this number, which is common in tuned GEMMs. It has not
/// been timed.
pub const MOST_STAGES: usize = 4;

/// The part of a loop that runs ahead.
struct Producer {
    /// Its own copies of the variables that it reads.
    variables: Vec<(Reg, Value)>,
    /// The stage that it fills next.
    stage: Var,
}

impl Lowering<'_> {
    pub fn lookahead<'r>(&self, trip: &'r Region, done: Label) -> Option<Lookahead<'r>> {
        Lookahead::of(self.program, trip, done, |Instruction { op, results, .. }| {
            self.stages > 1
                && matches!(self.forms[results[0].0], Form::Shared { .. })
                && matches!(*op, Op::Load(field) if self.can_copy_async(field, results[0]))
        })
    }

    pub fn pipeline(&mut self, trips: &Lookahead) {
        let has_trips = self.goes_on(trips);
        self.when(has_trips, |this| {
            trips.loads().for_each(|tile| this.declare_stages(tile, this.stages));
            let lead = this.stages - 1;
            let (producer, stage) = (this.producer(trips), this.first_stage());
            this.phase(|this| this.repeat(lead, false, &mut |this, _| this.fetch_ahead(trips, &producer)));

            let trip = this.nested(|this| {
                this.push(Stmt::Order(Order::AwaitCopyGroups { but: lead - 1 }));
                this.push(Stmt::Barrier { global: false });
                this.phase(|this| this.fetch_ahead(trips, &producer));
                this.consume(trips, stage);
                let goes_on = this.goes_on(trips);
                this.when(goes_on.unary(Unary::Not), |this| this.push(Stmt::Break));
            });
            this.push(Stmt::Loop(trip));
            // The loop may be entered again, and would then overwrite its first stages.
            this.push(Stmt::Barrier { global: false });
        });
    }

    fn goes_on(&mut self, trips: &Lookahead) -> Expr {
        trips.test.iter().for_each(|instruction| self.instruction(instruction));
        self.scalar(trips.goes_on)
    }

    fn producer(&mut self, trips: &Lookahead) -> Producer {
        let mut variables = vec![];
        for &reg in &trips.inputs {
            // Variables that are defined inside the loop have no value yet.
            if let (Value::Scalar(value), true) = (self.values[reg.0].clone(), self.program[reg].mutable) {
                variables.push((reg, Value::Scalar(self.variable(value))));
            }
        }
        Producer { variables, stage: self.first_stage() }
    }

    /// Starts the copies for the producer's next iteration, as one group. The group is empty past the last iteration.
    fn fetch_ahead(&mut self, trips: &Lookahead, producer: &Producer) {
        let own = self.values.clone();
        producer.variables.iter().for_each(|(reg, value)| self.values[reg.0] = value.clone());
        self.use_stage(trips, producer.stage);
        let goes_on = self.goes_on(trips);
        self.when(goes_on, |this| {
            for instruction in &trips.ahead {
                match instruction.op {
                    Op::Load(field) => this.load(field, instruction.results[0], &instruction.operands),
                    _ => this.instruction(instruction),
                }
            }
        });
        self.push(Stmt::Order(Order::CloseCopyGroup));
        self.advance(producer.stage);
        self.values = own;
    }

    /// Emits one iteration, without the loads that were prefetched.
    fn consume(&mut self, trips: &Lookahead, stage: Var) {
        self.use_stage(trips, stage);
        let is_early = |instruction: &Instruction| trips.loads().any(|tile| instruction.results == [tile]);
        trips.test.iter().chain(trips.body).filter(|step| !is_early(step)).for_each(|step| self.instruction(step));
        self.advance(stage);
    }

    fn first_stage(&mut self) -> Var {
        let stage = self.fresh(U32);
        self.push(Stmt::Declare(stage, index(0)));
        stage
    }

    fn use_stage(&mut self, trips: &Lookahead, stage: Var) {
        for tile in trips.loads() {
            self.values[tile.0] = Value::Shared(self.shared(tile).in_stage(stage));
        }
    }

    fn advance(&mut self, stage: Var) {
        self.assign(&stage.get(), stage.get().equals(self.stages - 1).select(index(0), stage.get() + 1));
    }
}
