//! `tegula depth`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use serde_json::json;
use tegula::models::{DepthEstimator, DepthMap};

use crate::files::{self, Draft};
use crate::images::Image;
use crate::reader::Reader;
use crate::task::{self, Task};
use crate::{npy, print};

const DEFAULT_MODEL: &str = "depth-anything/Depth-Anything-V2-Small-hf";

#[derive(Args)]
#[command(after_help = format!("The default model is {DEFAULT_MODEL}."))]
pub struct Depth {
    /// A JPEG, PNG or WebP file; - is standard input
    image: PathBuf,

    /// Write the depth of each pixel to this .npy file, or a coloured picture of it to this .png file
    #[arg(short, long, value_name = "FILE", value_parser = files::output_path())]
    output: Option<PathBuf>,

    #[command(flatten)]
    task: Task,
}

enum Format {
    Npy,
    Png,
}

impl Format {
    fn of(path: &Path) -> Result<Format> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("npy") => Ok(Format::Npy),
            Some("png") => Ok(Format::Png),
            _ => bail!("-o writes a .npy or a .png file, not {}", path.display()),
        }
    }
}

impl Depth {
    pub fn execute(self, json: bool) -> Result<()> {
        let start = |path: &Path| Ok::<_, anyhow::Error>((Format::of(path)?, Draft::new(path)?));
        let output = self.output.as_deref().map(start).transpose()?;
        let image = Image::read(Reader::open(&self.image)?)?;
        self.output.iter().try_for_each(|path| image.keep_from(path))?;
        let estimator = self.task.load(DEFAULT_MODEL, DepthEstimator::load)?;
        let map = estimator.estimate(&image.contents).map_err(|error| image.blame(error))?;
        if let Some((format, mut file)) = output {
            match format {
                Format::Npy => npy::write(&mut file, &map.values)?,
                Format::Png => file.write(&map.to_png()?)?,
            }
            files::commit(vec![file.stage()?])?;
        }
        self.report(&map, json)
    }

    fn report(&self, map: &DepthMap, json: bool) -> Result<()> {
        let (shape, DepthMap { min, max, is_metric, .. }) = (map.values.sizes()?, map);
        if json {
            let [min, max] = [*min, *max].map(task::number);
            return Ok(print::line(json!({"shape": shape, "min": min, "max": max, "metric": is_metric}))?);
        }
        let unit = if *is_metric { " metres" } else { ", where more is nearer" };
        print::line(format_args!("{} by {} pixels, from {min:.3} to {max:.3}{unit}", shape[1], shape[0]))?;
        if self.output.is_none() {
            print::line("-o FILE.png draws the depth, and -o FILE.npy gives all values.")?;
        }
        Ok(())
    }
}
