//! How DPT's image processor chooses a size: one that patches fill.

use std::num::NonZeroU16;

use tegula_core::Result;

use super::geometry::exact_size;
use super::settings::Settings;

#[derive(Clone, Copy)]
pub struct DptSize {
    size: [usize; 2],
    multiple: usize,
    keeps_aspect: bool,
}

impl DptSize {
    pub fn read(settings: &Settings) -> Result<DptSize> {
        if settings.get("do_pad")? == Some(true) && settings.get::<usize>("size_divisor")?.is_some() {
            return Err(settings.unsupported("size_divisor"));
        }
        Ok(DptSize {
            size: exact_size(settings, "size")?,
            multiple: settings.need::<NonZeroU16>("ensure_multiple_of")?.get().into(),
            keeps_aspect: settings.is_on("keep_aspect_ratio")?,
        })
    }

    /// To keep its proportions, a picture takes whichever of the two scales changes it less.
    pub fn of(self, picture: [usize; 2]) -> [usize; 2] {
        let mut scales = [0, 1].map(|axis| self.size[axis] as f64 / picture[axis] as f64);
        if self.keeps_aspect {
            scales = [scales[usize::from((1.0 - scales[1]).abs() < (1.0 - scales[0]).abs())]; 2];
        }
        let steps = |axis: usize| (scales[axis] * picture[axis] as f64 / self.multiple as f64).round_ties_even();
        [0, 1].map(|axis| steps(axis) as usize * self.multiple)
    }
}
