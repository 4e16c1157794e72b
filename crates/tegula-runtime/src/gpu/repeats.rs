//! Runs a plan on a GPU, and replays its kernels while the runs stay alike. On CUDA a replay is one graph.

use std::sync::Arc;

use parking_lot::Mutex;
use tegula_core::{Result, TensorType};
use tegula_device::{Array, Counters};
use tegula_graph::{Backend, Plan, Replay, RunOptions};

use super::Offload;
use super::offload::stays_on_host;
use crate::settings::backend;

/// Recording costs more than a run, so it waits until this many in a row have been alike.
const RECORDED_RUN: usize = 3;

/// The latest runs of one plan, which were alike.
#[derive(Default)]
pub struct Repeats(Mutex<Option<Streak>>);

struct Streak {
    gpu: Arc<Offload>,
    /// All that decides a run's kernels and their arguments: each input's type, and its bytes if it stays on the host.
    inputs: Vec<(TensorType, Option<Vec<u8>>)>,
    runs: usize,
    replay: Option<Box<dyn Replay>>,
}

impl Repeats {
    pub fn run(&self, plan: &Plan, gpu: &Arc<Offload>, inputs: Vec<Array>, options: &RunOptions) -> Result<Vec<Array>> {
        // A replay would copy a cache in and out, which a plain run updates where it lies.
        let updates_inputs = plan.writes_in_place() && !inputs.iter().all(Array::is_on_host);
        if !(updates_inputs || options.is_profiled())
            && let Some(mut latest) = self.0.try_lock()
            && let Some(outputs) = Streak::extend(&mut latest, gpu, &inputs)?.repeat(plan, &inputs, options)?
        {
            return Ok(outputs);
        }
        plan.run(&**gpu, inputs.into_iter().map(|x| gpu.place_input(x)).collect::<Result<_>>()?, options)
    }
}

impl Streak {
    fn extend<'a>(latest: &'a mut Option<Streak>, gpu: &Arc<Offload>, inputs: &[Array]) -> Result<&'a mut Streak> {
        let bytes = |x: &Array| backend().copy(x).map(|dense| dense.bytes().to_vec());
        let describe = |x: &Array| Ok((x.tensor_type(), stays_on_host(x).then(|| bytes(x)).transpose()?));
        let inputs = inputs.iter().map(describe).collect::<Result<Vec<_>>>()?;
        latest.take_if(|streak| !Arc::ptr_eq(&streak.gpu, gpu) || streak.inputs != inputs);
        let streak = latest.get_or_insert_with(|| Streak { gpu: Arc::clone(gpu), inputs, runs: 0, replay: None });
        streak.runs += 1;
        Ok(streak)
    }

    /// `None` if it is to be a plain run.
    fn repeat(&mut self, plan: &Plan, inputs: &[Array], options: &RunOptions) -> Result<Option<Vec<Array>>> {
        if self.replay.is_none() && self.runs != RECORDED_RUN {
            return Ok(None);
        }
        let gpu = &*self.gpu;
        let placed = inputs.iter().map(|x| if stays_on_host(x) { Ok(x.clone()) } else { gpu.upload(x) });
        let inputs = placed.collect::<Result<Vec<_>>>()?;
        if let Some(replay) = &self.replay {
            return options.check().and_then(|()| replay.run(&inputs)).map(Some);
        }
        let fallbacks = Counters::read().cpu_fallbacks;
        // Only recording may have failed, say for lack of memory. Otherwise the plain run fails too.
        let Ok((outputs, replay)) = gpu.stream.record_run(&inputs, &|inputs| plan.run(gpu, inputs, options)) else {
            return Ok(None);
        };
        // A replay would skip what the CPU did in the GPU's place.
        self.replay = replay.filter(|_| Counters::read().cpu_fallbacks == fallbacks);
        Ok(Some(outputs))
    }
}
