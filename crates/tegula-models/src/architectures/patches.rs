//! An image as a sequence of tokens.

use tegula_core::{Result, ensure};
use tegula_runtime::ops::{self, Window};
use tegula_runtime::{Tensor, shape};

use crate::files::Weights;

/// `f32[batch, 1 + patches, width]`: the class token, and then the projection of each patch, row by row.
pub fn patch_tokens(projection: &Weights, class: &Tensor, pixels: &Tensor, patch: usize) -> Result<Tensor> {
    let patches = projection.conv(pixels, &Window::default().stride([patch]))?;
    let patches = patches.permute([0, 2, 3, 1])?.flatten(1, 2)?;
    let [batch, _, width] = patches.dims()?;
    ops::cat(&[class.broadcast_to(shape![batch, 1, width])?, patches], 1)
}

/// Adds a table that has a row for each token, and so suits images of one size.
pub fn with_positions(tokens: Tensor, positions: Tensor) -> Result<Tensor> {
    let (given, taken) = (tokens.dim(1)? - 1, positions.dim(-2)? - 1);
    ensure!(given == taken, InvalidData, "the image processor gives {given} patches, and the model takes {taken}");
    tokens + positions
}

/// All but the first `skipped` tokens.
pub fn after(states: &Tensor, skipped: usize) -> Result<Tensor> {
    ops::narrow(states, 1, skipped, states.dim(1)? - skipped)
}
