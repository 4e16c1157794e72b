//! How far away each pixel of an image is.

mod map;

use tegula_core::Result;
use tegula_runtime::Device;
use tegula_runtime::ops::{self, Interpolation};

pub use self::map::DepthMap;
use crate::files::Folder;
use crate::image::{self, Preprocessor};
use crate::network::Network;
use crate::{LoadOptions, Source, Task};

/// Estimates the depth of each pixel from one image.
pub struct DepthEstimator {
    preprocessor: Preprocessor,
    network: Network,
    is_metric: bool,
}

impl DepthEstimator {
    /// Loads a model that was trained to estimate depth.
    pub fn load(source: impl Into<Source>, options: &LoadOptions) -> Result<DepthEstimator> {
        Task::Depth.load(source, |folder| DepthEstimator::read(folder, options))
    }

    fn read(folder: Folder, options: &LoadOptions) -> Result<DepthEstimator> {
        let config = folder.model_config()?;
        let network = Network::for_depth(&folder, &config, options)?;
        let is_metric = config.raw("depth_estimation_type") == "metric";
        Ok(DepthEstimator { preprocessor: Preprocessor::load(&folder, &config)?, network, is_metric })
    }

    /// Whether the values are distances in metres. If not, they are inverse depths on no fixed scale, so that a greater
    /// value is nearer.
    pub fn is_metric(&self) -> bool {
        self.is_metric
    }

    /// The depth of each pixel, for the contents of a JPEG, PNG or WebP file.
    pub fn estimate(&self, image: &[u8]) -> Result<DepthMap> {
        let read = image::decode(image).and_then(|picture| Ok((picture.size(), self.preprocessor.pixels(picture)?)));
        let (size, pixels) = read.map_err(|error| image::blame(0, error))?;
        let depth = self.network.run(&[pixels])?;
        let values = ops::interpolate(&depth.squeeze(0)?, size, Interpolation::Cubic)?;
        DepthMap::new(values.to(Device::Cpu)?, self.is_metric)
    }
}
