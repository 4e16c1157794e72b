//! Computes the inputs of all requests that are waiting in one run.
//!
//! No request is held back for others to join it: those that arrive during a run make up the next.

use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use tokio::sync::oneshot;

use crate::error::{Error, Result};
use crate::metrics::ModelMetrics;
use crate::work::{STACK_BYTES, contained};

/// A batch takes no more once it has this much work: some 4,000 tokens, which fill the products several times over.
const BATCH_WORK: usize = 16 << 10;
/// So a batch has from 8 inputs to 128. A model reads only the start of a long text.
const LEAST_WORK: usize = BATCH_WORK / 128;
const MOST_WORK: usize = BATCH_WORK / 8;

/// An input of a batch.
pub trait Work: Send + 'static {
    /// The bytes of text that would take as long to compute.
    fn bytes(&self) -> usize;
}

fn work(input: &impl Work) -> usize {
    input.bytes().clamp(LEAST_WORK, MOST_WORK)
}

pub struct Batcher<I, O> {
    parts: Sender<Part<I, O>>,
}

/// Some of the inputs of one request.
struct Part<I, O> {
    inputs: Vec<I>,
    answer: oneshot::Sender<Result<Vec<O>>>,
}

impl<I: Work, O: Send + 'static> Batcher<I, O> {
    /// `run` gives an output for each input.
    pub fn start(
        metrics: &ModelMetrics,
        run: impl Fn(&[&I]) -> tegula::Result<Vec<O>> + Send + 'static,
    ) -> io::Result<Self> {
        let ((parts, waiting), metrics) = (mpsc::channel(), metrics.clone());
        thread::Builder::new().name("tegula-batches".into()).stack_size(STACK_BYTES).spawn(move || {
            while let Some(batch) = next_batch(&waiting) {
                compute(batch, &run, &metrics);
            }
        })?;
        Ok(Batcher { parts })
    }

    /// A long request goes to the back of the queue after each part. So it holds up no other for long, and it stops
    /// soon after its client has left.
    pub async fn run(&self, inputs: Vec<I>) -> Result<Vec<O>> {
        let (mut outputs, mut inputs) = (Vec::with_capacity(inputs.len()), inputs.into_iter());
        while inputs.len() > 0 {
            let (answer, answered) = oneshot::channel();
            let part = Part { inputs: one_batch(&mut inputs, work), answer };
            self.parts.send(part).map_err(|_| Error::panicked())?;
            outputs.extend(answered.await.map_err(|_| Error::panicked())??);
        }
        Ok(outputs)
    }
}

/// Takes items until they are work enough for a batch.
fn one_batch<T>(mut items: impl Iterator<Item = T>, work: impl Fn(&T) -> usize) -> Vec<T> {
    let (mut batch, mut total) = (vec![], 0);
    while total < BATCH_WORK
        && let Some(item) = items.next()
    {
        total += work(&item);
        batch.push(item);
    }
    batch
}

/// Waits for a part whose client is still there, and adds others that are waiting.
fn next_batch<I: Work, O>(waiting: &Receiver<Part<I, O>>) -> Option<Vec<Part<I, O>>> {
    let is_wanted = |part: &Part<I, O>| !part.answer.is_closed();
    let parts = [waiting.iter().find(is_wanted)?].into_iter().chain(waiting.try_iter().filter(is_wanted));
    Some(one_batch(parts, |part| part.inputs.iter().map(work).sum()))
}

/// A batch that fails is halved, until the failure is down to the requests that cause it.
fn compute<I, O>(mut batch: Vec<Part<I, O>>, run: &impl Fn(&[&I]) -> tegula::Result<Vec<O>>, metrics: &ModelMetrics) {
    let inputs = Vec::from_iter(batch.iter().flat_map(|part| &part.inputs));
    metrics.requests_running.set(batch.len() as i64);
    let result = contained(|| Ok(run(&inputs)?));
    metrics.requests_running.set(0);
    match result {
        Ok(outputs) => {
            metrics.batches.inc();
            metrics.inputs.inc_by(outputs.len() as u64);
            let mut outputs = outputs.into_iter();
            for Part { inputs, answer } in batch {
                let _ = answer.send(Ok(outputs.by_ref().take(inputs.len()).collect()));
            }
        }
        Err(error) if batch.len() == 1 => _ = batch.remove(0).answer.send(Err(error)),
        Err(_) => {
            let second_half = batch.split_off(batch.len() / 2);
            compute(batch, run, metrics);
            compute(second_half, run, metrics);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::metrics::Metrics;

    /// The outputs, or the status of an error.
    type Answer = Result<Vec<u8>, u16>;

    impl Work for u8 {
        fn bytes(&self) -> usize {
            usize::MAX
        }
    }

    /// Queues the requests, of which the clients of `abandoned` leave, and then computes them. 0 is a bad input, and 1
    /// causes a panic. Gives each request's answer, and the inputs of each run.
    fn doubled(requests: &[&[u8]], abandoned: &[usize]) -> (Vec<Answer>, Vec<Vec<u8>>) {
        let (runs, (parts, waiting), mut answers) = (Mutex::new(vec![]), mpsc::channel(), vec![]);
        for (index, inputs) in requests.iter().enumerate() {
            let (answer, answered) = oneshot::channel();
            parts.send(Part { inputs: inputs.to_vec(), answer }).unwrap();
            answers.extend((!abandoned.contains(&index)).then_some(answered));
        }
        drop(parts);
        let double = |&&input: &&u8| match input {
            0 => Err(tegula::Error::invalid_argument("zero")),
            1 => panic!("one"),
            _ => Ok(2 * input),
        };
        let run = |inputs: &[&u8]| {
            runs.lock().unwrap().push(inputs.iter().map(|&&input| input).collect());
            inputs.iter().map(double).collect()
        };
        while let Some(batch) = next_batch(&waiting) {
            compute(batch, &run, &Metrics::new().of_model(""));
        }
        let answers = answers.into_iter().map(|answer| answer.blocking_recv().unwrap());
        (answers.map(|answer| answer.map_err(|error| error.status.as_u16())).collect(), runs.into_inner().unwrap())
    }

    #[test]
    fn requests_that_wait_together_share_a_run() {
        let (answers, runs) = doubled(&[&[2, 3], &[9], &[4; 5], &[5], &[6]], &[1]);
        assert_eq!(answers, [Ok(vec![4, 6]), Ok(vec![8; 5]), Ok(vec![10]), Ok(vec![12])]);
        assert_eq!(runs, [vec![2, 3, 4, 4, 4, 4, 4, 5], vec![6]]);
    }

    #[test]
    fn a_bad_input_or_a_panic_fails_only_its_own_request() {
        let (answers, _) = doubled(&[&[2], &[0], &[1], &[3]], &[]);
        assert_eq!(answers, [Ok(vec![4]), Err(400), Err(500), Ok(vec![6])]);
    }
}
