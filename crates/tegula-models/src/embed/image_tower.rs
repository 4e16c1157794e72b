//! From image files to a vector for each.

use tegula_core::{DType, Result};
use tegula_runtime::{Device, Model, Tensor, ops};

use crate::architectures::ImageEncoder;
use crate::files::{Config, Folder};
use crate::image::{self, Preprocessor};
use crate::{LoadOptions, network};

/// The images that share one reading of the weights.
const BATCH_IMAGES: usize = 8;

pub struct ImageTower {
    preprocessor: Preprocessor,
    model: Model,
    width: usize,
}

impl ImageTower {
    pub fn load(folder: &Folder, config: &Config, encoder: &dyn ImageEncoder, options: &LoadOptions) -> Result<Self> {
        let (preprocessor, mut width) = (Preprocessor::load(folder, config)?, 0);
        let model = network::compile(folder, &[network::pixels(Some(preprocessor.fixed_size()?))], options, |w, x| {
            let vectors = encoder.embedding(w, &x[0])?;
            width = vectors.dim(1)?.as_i64().unwrap_or(0) as usize;
            Ok(vec![vectors])
        })?;
        Ok(ImageTower { preprocessor, model, width })
    }

    /// `f32[images, width]`, on the CPU. Each file comes with its place among the caller's inputs, for errors.
    pub fn embed(&self, files: &[(usize, &[u8])]) -> Result<Tensor> {
        let mut parts = vec![ops::zeros([0, self.width], DType::F32.on(Device::Cpu))?];
        for batch in files.chunks(BATCH_IMAGES) {
            let pixels = |&(place, file)| self.preprocessor.read(file).map_err(|error| image::blame(place, error));
            let images = batch.iter().map(pixels).collect::<Result<Vec<_>>>()?;
            // Joined as they lie in memory, with their channels last.
            let images = images.iter().map(|image| image.permute([0, 2, 3, 1])).collect::<Result<Vec<_>>>()?;
            parts.push(self.model.run(&[ops::cat(&images, 0)?.permute([0, 3, 1, 2])?])?[0].to(Device::Cpu)?);
        }
        ops::cat(&parts, 0)
    }
}
