//! Attention as exporters write it, with every kind of mask, and near misses.

use tegula::ops::{self, AttentionOptions};
use tegula::{DType, Result, Tensor, shape};

use super::program::{Program, WIDTH};

/// What models give a masked score.
const LOWS: [f32; 6] = [f32::NEG_INFINITY, f32::NEG_INFINITY, f32::MIN, f32::MIN, -1e9, -1e4];

fn split_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let [batch, len, _] = x.dims()?;
    x.reshape(shape![batch, len, heads, WIDTH / heads])?.transpose(1, 2)
}

fn merge_heads(x: &Tensor) -> Result<Tensor> {
    x.transpose(1, 2)?.flatten(2, 3)
}

impl Program {
    /// The queries come from `x`, and the keys and values from `y`.
    pub fn attention(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let (heads, [batch, len, _]) = (self.pick(&[1, 2, 4]), x.dims()?);
        let (mut query, mut key, value) =
            (self.perhaps_projected(x)?, self.perhaps_projected(y)?, self.perhaps_projected(y)?);
        if self.one_in(6) {
            key = (&key / ops::vector_norm(&key, 2.0, -1, true)?)?;
        }
        let (scale, place) = (self.pick(&[0.25, 0.35, 2.0_f64]), self.rng.u8(..7));
        if place == 0 {
            query = (query * scale)?;
        }
        let value = self.masked(&value, 0.0)?;
        let (mut query, key, value) =
            (split_heads(&query, heads)?, split_heads(&key, heads)?, split_heads(&value, heads)?);
        let mut key = match self.rng.u8(..4) {
            0 => key.flatten(0, 1)?.transpose(1, 2)?.reshape(shape![&batch, heads, WIDTH / heads, &len]),
            // All heads share one key.
            1 => ops::narrow(&key, 1, 0, 1)?.transpose(2, 3),
            _ => key.transpose(2, 3),
        }?;
        if place == 1 {
            (query, key) = ((query * scale.sqrt())?, (key * scale.sqrt())?);
        }
        // Some exporters make the heads part of the batch.
        let is_flat = self.one_in(4);
        let laid_out = |x: &Tensor| match is_flat {
            true => x.broadcast_to(x.shape().with(0, &batch).with(1, heads))?.flatten(0, 1),
            false => Ok(x.clone()),
        };

        let mut scores = self.matmul(&laid_out(&query)?, &laid_out(&key)?)?;
        scores = match place {
            2 | 3 => (scores * scale)?,
            4 => (scores / scale.recip())?,
            _ => scores,
        };
        let mut is_hidden = false;
        for _ in 0..self.pick(&[0, 1, 1, 1, 1, 2, 2, 2, 3, 4]) {
            let ((seen, hides_padding), low) = (self.condition()?, self.pick(&LOWS));
            let (seen, kind) = (laid_out(&seen)?, self.rng.u8(..7));
            is_hidden |= hides_padding && kind < 3;
            scores = match kind {
                0 | 1 => ops::where_(&seen, scores, self.nearly(low, 0.5)),
                2 => ops::where_(&ops::not(&seen)?, low, scores),
                _ => {
                    let term = match kind {
                        3 | 4 => ops::where_(&seen, 0.0, low)?,
                        5 => ((1 - seen.cast(DType::F32)?)? * low.max(f32::MIN))?,
                        _ => laid_out(&(self.weights(&[1, heads, 1, 1])? * self.distances()?)?)?,
                    };
                    let sum = self.plus(&scores, &term)?;
                    self.rounded(sum)
                }
            }?;
        }
        if place == 5 {
            scores = (scores * scale)?;
        }

        let axis = self.nearly(-1, -2);
        self.leaks |= !is_hidden || axis != -1;
        let mut weights = scores.softmax(axis)?;
        if self.one_in(3) {
            weights = ops::where_(&ops::isnan(&weights)?, self.nearly(0.0, 0.1), &weights)?;
        }
        let mut result = self.matmul(&weights, &laid_out(&value)?)?;
        if self.one_in(16) {
            result = (result + ops::amax(&weights, -1, true)?)?;
        }
        merge_heads(&result.reshape(value.shape())?)
    }

    /// The op, which hides values as well as keys.
    pub fn built_in_attention(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let (heads, (seen, hides_padding)) = (self.pick(&[1, 2, 4]), self.condition()?);
        self.leaks = !hides_padding;
        let mask = if self.rng.bool() { seen } else { ops::where_(&seen, self.distances()?, f32::NEG_INFINITY)? };
        let mut options = AttentionOptions::default().mask(&mask);
        if self.one_in(3) {
            options = options.causal(self.rng.i64(-1..2));
        }
        let (key, value) = (self.perhaps_projected(y)?, self.perhaps_projected(y)?);
        let [query, key, value] = [x, &key, &value].map(|x| split_heads(x, heads));
        merge_heads(&self.rounded_attention([query?, key?, value?], &options)?)
    }

    fn rounded_attention(&mut self, inputs: [Tensor; 3], options: &AttentionOptions) -> Result<Tensor> {
        let [query, key, value] = inputs.map(|x| self.rounded(x));
        ops::attention(&query?, &key?, &value?, options)
    }

    fn perhaps_projected(&mut self, x: &Tensor) -> Result<Tensor> {
        if self.rng.bool() { self.projection(x, WIDTH) } else { Ok(x.clone()) }
    }

    /// `f32[1, 1, len, len]`: how far each key lies before each query, in eighths.
    fn distances(&self) -> Result<Tensor> {
        let positions = ops::arange(0, self.is_real.dim(1)?, 1, DType::F32)?;
        ((positions.unsqueeze(1)? - &positions)? / 8)?.unsqueeze(0)?.unsqueeze(0)
    }

    /// Which keys each query sees, on four axes, and whether that leaves out all padding.
    fn condition(&mut self) -> Result<(Tensor, bool)> {
        let keys = self.is_real.unsqueeze(1)?.unsqueeze(1)?;
        let causal = ops::ge(self.distances()?, self.nearly(0.0, 0.1))?;
        Ok(match self.rng.u8(..6) {
            0 => (causal, false),
            1 => ((keys & causal)?, true),
            2 => ((keys.transpose(2, 3)? & &keys)?, true),
            _ => (keys, true),
        })
    }
}
