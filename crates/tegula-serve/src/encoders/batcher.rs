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
/// So a batch has up to 128 texts, or 8 images.
const LEAST_WORK: usize = BATCH_WORK / 128;
const IMAGE_WORK: usize = BATCH_WORK / 8;

/// What computing an input takes.
pub enum Size {
    /// The bytes of a text, of which the model reads only the start.
    Start(usize),
    /// The bytes of a text that is read to its end.
    Whole(usize),
    Image,
    /// It is slow or its output is large, so a request has only one such in a batch.
    Batch,
}

/// An input of a batch.
pub trait Work: Send + 'static {
    fn size(&self) -> Size;
}

/// The bytes of text that would take as long to compute.
fn work(input: &impl Work) -> usize {
    match input.size() {
        Size::Start(bytes) => bytes.clamp(LEAST_WORK, IMAGE_WORK),
        Size::Whole(bytes) => bytes.clamp(LEAST_WORK, BATCH_WORK),
        Size::Image => IMAGE_WORK,
        Size::Batch => BATCH_WORK,
    }
}

/// Why a part has no outputs.
pub struct Failure {
    pub error: Error,
    /// The position in the part of an input that fails on its own.
    pub input: Option<usize>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure { error, input: None }
    }
}

pub struct Batcher<I, O> {
    parts: Sender<Part<I, O>>,
}

/// Some of the inputs of one request.
struct Part<I, O> {
    inputs: Vec<I>,
    answer: oneshot::Sender<Result<Vec<O>, Failure>>,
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

    /// Computes as many of the inputs as make a batch. A long request thus goes to the back of the queue after each
    /// part, so it holds up no other for long, and it stops soon after its client has left.
    pub async fn run_part(&self, inputs: &mut impl Iterator<Item = I>) -> Result<Vec<O>, Failure> {
        let (answer, answered) = oneshot::channel();
        self.parts.send(Part { inputs: one_batch(inputs, work), answer }).map_err(|_| Error::panicked())?;
        answered.await.map_err(|_| Error::panicked())?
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
    metrics.requests_running.inc_by(batch.len() as i64);
    let result = contained(|| Ok(run(&inputs)?));
    metrics.requests_running.dec_by(batch.len() as i64);
    match result {
        Ok(outputs) => {
            metrics.batches.inc();
            metrics.inputs.inc_by(outputs.len() as u64);
            let mut outputs = outputs.into_iter();
            for Part { inputs, answer } in batch {
                let _ = answer.send(Ok(outputs.by_ref().take(inputs.len()).collect()));
            }
        }
        Err(error) if batch.len() == 1 => {
            let Part { inputs, answer } = batch.remove(0);
            let _ = answer.send(Err(blame(&inputs, error, run)));
        }
        Err(_) => {
            let second_half = batch.split_off(batch.len() / 2);
            compute(batch, run, metrics);
            compute(second_half, run, metrics);
        }
    }
}

/// Finds the input that is at fault, if the fault is the client's.
fn blame<I, O>(inputs: &[I], error: Error, run: &impl Fn(&[&I]) -> tegula::Result<Vec<O>>) -> Failure {
    if !error.status.is_client_error() {
        return error.into();
    }
    let failure = |index, mut error: Error| {
        // The model counts the inputs of its own call, and not those of the request.
        error.message = error.message.trim_start_matches("input 0: ").to_owned();
        Failure { error, input: Some(index) }
    };
    if inputs.len() == 1 {
        return failure(0, error);
    }
    let alone = |(index, input)| Some(failure(index, contained(|| Ok(run(&[input])?)).err()?));
    inputs.iter().enumerate().find_map(alone).unwrap_or(error.into())
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::metrics::Metrics;

    /// The outputs, or the status of an error and the input that is blamed.
    type Answer = Result<Vec<u8>, (u16, Option<usize>)>;

    impl Work for u8 {
        fn size(&self) -> Size {
            Size::Image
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
        (
            answers.map(|answer| answer.map_err(|it| (it.error.status.as_u16(), it.input))).collect(),
            runs.into_inner().unwrap(),
        )
    }

    #[test]
    fn requests_that_wait_together_share_a_run() {
        let (answers, runs) = doubled(&[&[2, 3], &[9], &[4; 5], &[5], &[6]], &[1]);
        assert_eq!(answers, [Ok(vec![4, 6]), Ok(vec![8; 5]), Ok(vec![10]), Ok(vec![12])]);
        assert_eq!(runs, [vec![2, 3, 4, 4, 4, 4, 4, 5], vec![6]]);
    }

    #[test]
    fn a_bad_input_or_a_panic_fails_only_its_own_request() {
        let (answers, _) = doubled(&[&[2], &[5, 0, 6], &[1], &[3]], &[]);
        assert_eq!(answers, [Ok(vec![4]), Err((400, Some(1))), Err((500, None)), Ok(vec![6])]);
    }
}
