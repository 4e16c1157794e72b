//! Turns the recorded times of ops into tables and a timeline.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use serde_json::{Value, json};
use tegula::StepTime;

use crate::print::{self, Align};

const SHAPES_SHOWN: usize = 20;

/// The recorded time of every op, over several runs.
pub struct Steps {
    pub steps: Vec<StepTime>,
    pub runs: u32,
}

/// What a group of ops took in the average run.
struct Cost<'a> {
    op: &'a str,
    inputs: Option<&'a str>,
    calls: f64,
    ms: f64,
    share: f64,
    gflops: Option<f64>,
}

impl Steps {
    /// Sorted by time, the longest first.
    fn costs(&self, by_inputs: bool) -> Vec<Cost<'_>> {
        let mut groups = BTreeMap::<_, (u32, Duration, u64)>::new();
        for step in &self.steps {
            let key = (step.op.as_str(), by_inputs.then_some(step.inputs.as_str()));
            let (calls, time, flops) = groups.entry(key).or_default();
            (*calls, *time, *flops) = (*calls + 1, *time + step.duration, flops.saturating_add(step.flops));
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|&(_, (_, time, _))| Reverse(time));
        let (total, runs) = (self.steps.iter().map(|step| step.duration).sum(), f64::from(self.runs));
        let costs = groups.into_iter().map(|((op, inputs), (calls, time, flops))| Cost {
            op,
            inputs,
            calls: f64::from(calls) / runs,
            ms: time.as_secs_f64() * 1e3 / runs,
            share: time.div_duration_f64(total),
            gflops: (flops > 0).then(|| flops as f64 / time.as_secs_f64() / 1e9),
        });
        costs.collect()
    }

    pub fn to_json(&self) -> Value {
        let describe = |Cost { op, inputs, calls, ms, share, gflops }| {
            let mut cost = json!({ "op": op, "calls": calls, "ms": ms, "share": share, "gflops": gflops });
            if let Some(inputs) = inputs {
                cost["inputs"] = inputs.into();
            }
            cost
        };
        let list = |by_inputs| Value::from_iter(self.costs(by_inputs).into_iter().map(describe));
        json!({ "by_op": list(false), "by_shape": list(true) })
    }

    pub fn show(&self) -> io::Result<()> {
        for (by_inputs, limit, last_title) in [(false, usize::MAX, ""), (true, SHAPES_SHOWN, "inputs")] {
            let titles = ["op", "calls", "ms", "share", "GFLOP/s", last_title].map(String::from);
            let rows = self.costs(by_inputs).into_iter().take(limit).map(|cost| {
                [
                    cost.op.to_owned(),
                    format!("{:.0}", cost.calls),
                    format!("{:.3}", cost.ms),
                    format!("{:.1}%", cost.share * 100.0),
                    cost.gflops.map(|gflops| format!("{gflops:.1}")).unwrap_or_default(),
                    cost.inputs.unwrap_or_default().to_owned(),
                ]
            });
            let (left, right) = (Align::Left, Align::Right);
            print::line("")?;
            print::table([left, right, right, right, right, left], std::iter::once(titles).chain(rows))?;
        }
        Ok(())
    }

    /// In Chrome's trace event format, which counts microseconds.
    pub fn timeline(&self) -> Value {
        let origin = self.steps.iter().map(|step| step.start).min();
        let event = |step: &StepTime| {
            json!({
                "name": step.op,
                "ph": "X",
                "ts": origin.map(|origin| (step.start - origin).as_secs_f64() * 1e6),
                "dur": step.duration.as_secs_f64() * 1e6,
                "pid": 1,
                "tid": 1,
                "args": { "node": step.origin, "inputs": step.inputs, "flops": step.flops },
            })
        };
        json!({ "traceEvents": Value::from_iter(self.steps.iter().map(event)) })
    }
}
