//! `tegula bench`.

mod made_up;
mod memory;
mod profile;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use tegula::onnx::LoadOptions;
use tegula::{Profile, RunOptions};

use self::profile::Steps;
use crate::compute::Compute;
use crate::files;
use crate::inputs::Inputs;
use crate::print::{self, Align};
use crate::source::Source;

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    inputs: Inputs,

    /// The size of a named dimension in generated inputs; repeat it for each dimension [default: 1]
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    dims: Vec<(String, usize)>,

    /// How many runs to time, after two warm-up runs
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,

    /// Also report the time and GFLOP/s of each op, measured in extra runs
    #[arg(long)]
    profile: bool,

    /// Write a timeline of the ops for ui.perfetto.dev, recorded in extra runs
    #[arg(long, value_name = "FILE", value_parser = files::output_path())]
    trace: Option<PathBuf>,

    #[command(flatten)]
    compute: Compute,
}

fn parse_dim(text: &str) -> Result<(String, usize)> {
    let (name, size) = text.rsplit_once('=').context("write it as NAME=N")?;
    Ok((name.to_owned(), size.parse()?))
}

impl Bench {
    pub fn execute(self, json: bool) -> Result<()> {
        let device = self.compute.apply()?;
        let source = self.source.locate()?;
        let start = Instant::now();
        let model = source.load(&LoadOptions::default().precision(self.compute.precision))?;
        let load_ms = milliseconds_since(start);

        let mut feed = self.inputs.read(&model)?;
        made_up::complete(&mut feed, model.inputs(), &self.dims)?;
        let time_run = |options: &RunOptions| {
            let start = Instant::now();
            model.run_named(&feed, options).map(drop).map(|()| milliseconds_since(start))
        };
        let plain = RunOptions::default();
        let first_run_ms = time_run(&plain)?;
        time_run(&plain)?;
        let mut times = (0..self.runs).map(|_| time_run(&plain)).collect::<tegula::Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        let peak_rss_mb = memory::peak_resident_bytes().map(|bytes| bytes as f64 / f64::from(1 << 20));

        // Recording each op takes time and memory, so it has runs of its own.
        let recorded = Profile::default();
        if self.profile || self.trace.is_some() {
            let options = RunOptions::default().profile(&recorded);
            (0..self.runs).try_for_each(|_| time_run(&options).map(drop))?;
        }
        let steps = Steps { steps: recorded.take(), runs: self.runs };
        if let Some(file) = &self.trace {
            files::write_whole(file, steps.timeline().to_string().as_bytes())?;
        }

        let (median_ms, p90_ms, threads) = (quantile(&times, 0.5), quantile(&times, 0.9), tegula::threads());
        let inputs = feed.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        if json {
            let mut report = json!({
                "device": device.to_string(),
                "threads": threads,
                "inputs": serde_json::Value::from_iter(inputs),
                "runs": self.runs,
                "load_ms": load_ms,
                "first_run_ms": first_run_ms,
                "min_ms": times[0],
                "median_ms": median_ms,
                "p90_ms": p90_ms,
                "peak_rss_mb": peak_rss_mb,
            });
            if self.profile {
                report["profile"] = steps.to_json();
            }
            return Ok(print::line(report)?);
        }
        let mut rows = vec![["Device".into(), format!("{device}, {threads} threads")]];
        rows.extend(inputs.map(|(name, value)| ["Input".into(), format!("{name}: {value}")]));
        rows.extend([
            ["Load".into(), format!("{load_ms:.2} ms")],
            ["First run".into(), format!("{first_run_ms:.2} ms")],
            [
                "Median".into(),
                format!("{median_ms:.2} ms of {} runs (least {:.2}, p90 {p90_ms:.2})", self.runs, times[0]),
            ],
        ]);
        rows.extend(peak_rss_mb.map(|peak| ["Peak memory".into(), format!("{peak:.0} MiB")]));
        print::table([Align::Left; 2], rows)?;
        if self.profile {
            steps.show()?;
        }
        Ok(())
    }
}

fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// Interpolates between neighbours, as NumPy does.
fn quantile(sorted: &[f64], fraction: f64) -> f64 {
    let position = fraction * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

#[cfg(test)]
mod tests {
    use super::quantile;

    #[test]
    fn quantiles_interpolate() {
        assert_eq!(quantile(&[7.0], 0.9), 7.0);
        assert_eq!(quantile(&[1.0, 2.0, 4.0, 100.0], 0.5), 3.0);
        assert_eq!(quantile(&[0.0, 10.0], 0.9), 9.0);
    }
}
