//! `tegula run`.

mod report;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Result, anyhow, bail};
use clap::{Args, ValueEnum};
use serde_json::json;
use tegula::onnx::{LoadOptions, Value, ValueInfo};
use tegula::{DType, RunOptions};

use self::report::{describe, show};
use crate::compute::Compute;
use crate::files::{self, Draft, NewFolders};
use crate::inputs::Inputs;
use crate::npy;
use crate::print::{self, printable};
use crate::source::Source;

/// How long past its deadline a run may take to stop by itself, with a message that names the node.
const GRACE: Duration = Duration::from_millis(500);
/// As much as a main thread usually has.
const STACK_BYTES: usize = 8 << 20;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    inputs: Inputs,

    /// Write the outputs to this folder, as output_0.npy, output_1.npy and so on
    #[arg(short, long, value_name = "DIR", value_parser = files::output_path())]
    output: Option<PathBuf>,

    /// The format of the output files
    #[arg(long, default_value = "npy", requires = "output")]
    format: Format,

    /// Give up if loading and running take longer than this
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,

    #[command(flatten)]
    compute: Compute,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// NumPy's
    Npy,
    /// ONNX's, which also holds sequences, maps, optionals and the types that NumPy lacks
    Pb,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

type Outputs = Vec<(ValueInfo, Value)>;

impl Run {
    pub fn execute(self, json: bool) -> Result<()> {
        self.compute.apply()?;
        let (source, inputs, precision) = (self.source.locate()?, self.inputs, self.compute.precision);
        let outputs = within(self.timeout, move |options| {
            let model = source.load(&LoadOptions::default().precision(precision).interrupted_by(options.clone()))?;
            let values = model.run_named(&inputs.read(&model)?, &options)?;
            Ok(model.outputs().iter().cloned().zip(values).collect())
        })?;
        if let Some(folder) = &self.output {
            write(&outputs, folder, self.format)?;
        }
        if json {
            let described = outputs.iter().map(|(info, value)| describe(Some(&info.name), value));
            return Ok(print::line(json!({ "outputs": described.collect::<Result<Vec<_>>>()? }))?);
        }
        outputs.iter().try_for_each(|(info, value)| show(&printable(&info.name), value))
    }
}

/// A deadline stops a run only between ops, so `work` runs on a thread that can be abandoned in the middle of one.
fn within(
    timeout: Option<Duration>,
    work: impl FnOnce(RunOptions) -> Result<Outputs> + Send + 'static,
) -> Result<Outputs> {
    let Some((timeout, deadline)) = timeout.and_then(|timeout| Some((timeout, Instant::now().checked_add(timeout)?)))
    else {
        return work(RunOptions::default());
    };
    let (sender, receiver) = mpsc::channel();
    let options = RunOptions::default().deadline(deadline);
    let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || _ = sender.send(work(options)))?;
    let result = match receiver.recv_timeout(timeout.saturating_add(GRACE)) {
        Ok(result) => result,
        Err(RecvTimeoutError::Timeout) => Err(anyhow!("the run passed its deadline")),
        Err(RecvTimeoutError::Disconnected) => panic::resume_unwind(worker.join().expect_err("it sent nothing")),
    };
    let is_late = Instant::now() >= deadline;
    result.map_err(|error| if is_late { error.context(format!("--timeout {}", timeout.as_secs_f64())) } else { error })
}

/// Replaces no file until all are ready.
fn write(outputs: &Outputs, folder: &Path, format: Format) -> Result<()> {
    let _folders = NewFolders::up_to(folder)?;
    let stage = |(index, (info, value)): (usize, &(ValueInfo, Value))| {
        let extension = if matches!(format, Format::Pb) { "pb" } else { "npy" };
        let mut file = Draft::new(&folder.join(format!("output_{index}.{extension}")))?;
        let rows = if let Value::Sequence(maps) = value { maps.as_rows() } else { None };
        let table = rows.map(|(_, table)| Value::from(table.clone()));
        match (format, table.as_ref().unwrap_or(value)) {
            (Format::Pb, _) => file.write(&value.to_protobuf(info)?)?,
            (Format::Npy, Value::Tensor(tensor)) if tensor.dtype() != DType::BF16 => npy::write(&mut file, tensor)?,
            (Format::Npy, Value::Strings(strings)) => npy::strings::write(&mut file, strings)?,
            _ => bail!("the output {:?} is {value}, which .npy cannot hold: add --format pb", info.name),
        }
        file.stage()
    };
    files::commit(outputs.iter().enumerate().map(stage).collect::<Result<_>>()?)
}
