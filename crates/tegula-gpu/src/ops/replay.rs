//! A run that is recorded once, over arrays of its own, and then queued again with one call.

use std::sync::Arc;

use tegula_core::Result;
use tegula_device::Array;
use tegula_graph::{Backend, Recorded, Replay};

use super::memory::{IndexCheck, Resident};
use super::{Queue, movement};
use crate::driver;

type Checks = Vec<Arc<IndexCheck>>;

struct Recording {
    queue: Queue,
    work: driver::Replay,
    /// Those on the host are the same in every run, as are such outputs.
    inputs: Vec<Array>,
    outputs: Vec<Array>,
    /// Those that the work itself makes.
    checks: Checks,
}

fn own_copies(queue: &Queue, arrays: &[Array]) -> Result<Vec<Array>> {
    arrays.iter().map(|x| if x.is_on_host() { Ok(x.clone()) } else { queue.copy(x) }).collect()
}

/// Takes the index checks off arrays that will hold other values next time.
fn take_checks(arrays: &[Array]) -> Checks {
    let on_gpu = arrays.iter().filter_map(Array::memory::<Resident>);
    let mut checks: Checks = vec![];
    for check in on_gpu.flat_map(|memory| std::mem::take(&mut *memory.checks.lock())) {
        if !checks.iter().any(|known| Arc::ptr_eq(known, &check)) {
            checks.push(check);
        }
    }
    checks
}

fn with_checks(arrays: Vec<Array>, checks: &Checks) -> Vec<Array> {
    let on_gpu = arrays.iter().filter_map(Array::memory::<Resident>);
    on_gpu.for_each(|memory| memory.checks.lock().extend_from_slice(checks));
    arrays
}

pub fn record(queue: &Queue, inputs: &[Array], run: &dyn Fn(Vec<Array>) -> Result<Vec<Array>>) -> Result<Recorded> {
    let inputs = own_copies(queue, inputs)?;
    let of_inputs = take_checks(&inputs);
    let (outputs, work) = queue.stream.capture(|| run(inputs.clone()))?;
    let Some(work) = work else { return Ok((with_checks(own_copies(queue, &outputs)?, &of_inputs), None)) };
    let checks = take_checks(&outputs);
    queue.unreported.lock().retain(|open| !checks.iter().any(|check| Arc::ptr_eq(check, open)));
    let recording = Recording { queue: queue.clone(), work, inputs, outputs, checks };
    Ok((recording.results(of_inputs)?, Some(Box::new(recording))))
}

impl Recording {
    fn results(&self, mut checks: Checks) -> Result<Vec<Array>> {
        for check in &self.checks {
            checks.push(self.queue.renew_check(check)?);
        }
        Ok(with_checks(own_copies(&self.queue, &self.outputs)?, &checks))
    }
}

impl Replay for Recording {
    fn run(&self, inputs: &[Array]) -> Result<Vec<Array>> {
        let mut on_gpu = inputs.iter().zip(&self.inputs).filter(|(_, own)| !own.is_on_host());
        let copied = on_gpu.try_for_each(|(given, own)| movement::fill(&self.queue, given, own));
        let of_inputs = take_checks(&self.inputs);
        copied.and_then(|()| self.queue.stream.replay(&self.work))?;
        self.results(of_inputs)
    }
}
