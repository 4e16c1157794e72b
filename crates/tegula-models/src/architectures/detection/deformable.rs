//! Multi-scale deformable attention: each head of a query mixes the values at a few points around the query's box.

use serde::Deserialize;
use tegula_core::{DType, Dim, Result, ensure};
use tegula_runtime::{Tensor, ops, shape};

use crate::files::{Config, Weights};

pub struct Deformable {
    heads: usize,
    /// The points that a head reads from each feature map.
    points: Vec<usize>,
    /// How far an offset moves a point, as a part of the box's size.
    reach: f64,
    /// Whether a point takes the value of one cell, and does not blend four.
    is_discrete: bool,
}

/// The feature maps, as one sequence.
pub struct Pyramid {
    /// `f32[1, cells, width]`.
    pub tokens: Tensor,
    /// The rows and columns of each.
    pub sizes: Vec<[Dim; 2]>,
}

impl Deformable {
    pub fn new(config: &Config) -> Result<Deformable> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Points {
            Alike(u8),
            Each(Vec<u8>),
        }
        let levels = config.or("num_feature_levels", 3_u8)?.into();
        let points = match config.or("decoder_n_points", Points::Alike(4))? {
            Points::Alike(points) => vec![points; levels],
            Points::Each(points) => points,
        };
        if points.len() != levels || points.contains(&0) {
            return Err(config.unsupported("decoder_n_points"));
        }
        // The first RT-DETR has neither of the last two settings.
        let later = if config.raw("model_type") == "rt_detr" { &Config::empty(String::new()) } else { config };
        Ok(Deformable {
            heads: config.size_or("decoder_attention_heads", 8)?,
            points: points.into_iter().map(usize::from).collect(),
            reach: later.or("decoder_offset_scale", 0.5)?,
            is_discrete: match later.text("decoder_method", "default")? {
                "default" => false,
                "discrete" => true,
                _ => return Err(config.unsupported("decoder_method")),
            },
        })
    }

    pub fn levels(&self) -> usize {
        self.points.len()
    }

    /// `queries` is `f32[1, queries, width]`, as is the result, and `boxes` is `f32[1, queries, 4]`.
    pub fn apply(&self, w: &Weights, queries: &Tensor, boxes: &Tensor, values: &Pyramid) -> Result<Tensor> {
        ensure!(values.sizes.len() == self.levels(), InvalidData, "num_feature_levels does not fit the backbone");
        let ([_, count, width], [_, cells, _]) = (queries.dims()?, values.tokens.dims()?);
        let (heads, points) = (self.heads, self.points.iter().sum::<usize>());
        // Places and weights are `[points, heads, queries]`, so that their arithmetic runs along the longest axis.
        let offsets = w.at("sampling_offsets").precise().linear(queries)?.reshape(shape![&count, heads, points, 2])?;
        let offsets = offsets.permute([3, 2, 1, 0])?.contiguous()?;
        let shares = w.at("attention_weights").linear(queries)?.reshape(shape![&count, heads, points])?;
        let shares = shares.softmax(2)?.transpose(0, 2)?.contiguous()?;
        let (boxes, scales) = (boxes.squeeze(0)?.transpose(0, 1)?.contiguous()?, self.scales(w)?);
        let lens = |axis: usize| self.each_point(values.sizes.iter().map(|size| size[1 - axis].clone()));
        let along = |axis: usize| {
            let (center, size) = (ops::select(&boxes, 0, axis)?, ops::select(&boxes, 0, axis + 2)?);
            let moved = (((ops::select(&offsets, 0, axis)? * &scales)? * size)? * self.reach)?;
            self.taps(&(moved + center)?, &lens(axis)?)
        };
        let ((x, x_weights), (y, y_weights)) = (along(0)?, along(1)?);

        // The values stay where they are, with one row for each head of each cell, and one gather reads them all.
        let starts = values
            .sizes
            .iter()
            .scan(Dim::ZERO, |start, [rows, columns]| Some(std::mem::replace(start, &*start + rows * columns)));
        let row_starts = (((y * lens(0)?)? + self.each_point(starts)?)? * heads as i64)?;
        let head = ops::arange(0, heads as i64, 1, DType::I64)?.unsqueeze(1)?;
        let rows = (row_starts.unsqueeze(1)? + ((x * heads as i64)? + head)?)?;
        let weights = ((y_weights * shares)?.unsqueeze(1)? * x_weights)?;
        let by_query = |taps: Tensor| taps.flatten(0, 2)?.transpose(0, 2)?.contiguous();
        let table = values.tokens.reshape(shape![cells * heads, &width / heads])?;
        let read = ops::index_select(&table, 0, &by_query(rows)?)?;
        by_query(weights)?.unsqueeze(2)?.matmul(&read)?.reshape(shape![1, count, width])
    }

    /// For each point, one over the number of points in its map, unless the weights say otherwise.
    fn scales(&self, w: &Weights) -> Result<Tensor> {
        if let Some(stored) = w.optional("n_points_scale")?.or(w.optional("num_points_scale")?) {
            return stored.reshape([stored.dim(0)?, Dim::ONE, Dim::ONE]);
        }
        1.0 / self.each_point(self.points.iter().map(|&points| points.into()))?.cast(DType::F32)?
    }

    /// `i64[points, 1, 1]`, from a number for each map.
    fn each_point(&self, of_maps: impl Iterator<Item = Dim>) -> Result<Tensor> {
        let values = Vec::from_iter(of_maps.zip(&self.points).flat_map(|(value, &points)| vec![value; points]));
        ops::from_dims(&values, [values.len(), 1, 1])
    }

    /// The cells that each point reads along x or y, and their weights, on a new first axis. `fractions` run from 0 to 1
    /// over `lens` cells, and what lies outside counts as zeros.
    fn taps(&self, fractions: &Tensor, lens: &Tensor) -> Result<(Tensor, Tensor)> {
        let lens = lens.cast(DType::F32)?;
        let (positions, last) = ((fractions * &lens)?, (&lens - 1.0)?);
        if self.is_discrete {
            let cells = ops::clamp(&(&positions + 0.5)?, 0.0, &last)?.unsqueeze(0)?;
            return Ok((cells.cast(DType::I64)?, ops::ones_like(&cells)?));
        }
        let positions = (positions - 0.5)?;
        let cells = (ops::floor(&positions)? + Tensor::from_slice(&[0.0_f32, 1.0], [2, 1, 1, 1])?)?;
        let (inside, weights) = (ops::clamp(&cells, 0.0, &last)?, (1.0 - (&positions - &cells)?.abs()?)?);
        Ok((inside.cast(DType::I64)?, ops::where_(&ops::eq(&inside, &cells)?, weights, 0.0)?))
    }
}
