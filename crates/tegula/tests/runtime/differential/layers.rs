//! Layers from tokens to tokens: all that the rewrites match, in the spellings of exporters, and near misses.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use tegula::ops::{self, PadMode, Window};
use tegula::{DType, Result, Tensor, shape};

use super::program::{Program, WIDTH};

/// The width of the images that tokens are made into. Their height is the sequence's length.
const COLUMNS: usize = 4;

impl Program {
    pub fn layer(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        match self.rng.u8(..24) {
            0..6 => self.attention(x, y),
            6 => self.built_in_attention(x, y),
            7..10 => self.norm(x),
            10..12 => self.activation(x),
            12..15 => self.linear(x, y),
            15..17 => self.convolution(x, y),
            17 => self.pooling(x),
            18 => self.integer_linear(x),
            19 => self.coded_depthwise(x),
            20 => self.view(x),
            21 => self.across_positions(x, y),
            _ => self.elementwise(x, y),
        }
    }

    fn activation(&mut self, x: &Tensor) -> Result<Tensor> {
        let curve = match self.rng.u8(..12) {
            0 => ops::erf(&(x / self.nearly(SQRT_2, 1.41))?)?,
            1 => ops::erf(&(x * FRAC_1_SQRT_2)?)?,
            2 => ((x + (ops::pow(x, self.nearly(3, 2))? * 0.044715)?)? * 0.797_884_560_8)?.tanh()?,
            3 => ((x * 0.797_884_560_8)? * (((x * self.nearly(0.044715, 0.05))? * x)? + 1)?)?.tanh()?,
            4 | 5 => {
                let gate = self.nearly(x.clone(), (x * 1.702)?).sigmoid()?;
                return self.times(x, &gate);
            }
            6 => return ops::clamp(x, self.nearly(-0.5, 0.7), 0.5),
            7 => return ops::minimum(x.relu()?, self.nearly(0.6, -0.6)),
            8 => return ops::leaky_relu(x, self.pick(&[0.1, 0.0, -2.0])),
            _ => return self.pick(&[ops::relu, ops::gelu, ops::gelu_tanh, ops::sigmoid, ops::silu, ops::tanh])(x),
        };
        let (gate, half) = ((curve + self.nearly(1.0, 0.5))?, self.nearly(0.5, 0.4));
        match self.rng.u8(..3) {
            0 => self.times(x, &gate)? * half,
            1 => self.times(&(x * half)?, &gate),
            _ => self.times(x, &(gate * half)?),
        }
    }

    fn norm(&mut self, x: &Tensor) -> Result<Tensor> {
        let (axis, epsilon) = (self.nearly(-1, 1), self.pick(&[1e-5, 1e-12, 0.1]));
        self.leaks = axis == 1;
        let centred = if self.one_in(3) { x.clone() } else { (self.rounded(x.clone())? - x.mean(axis, true)?)? };
        let squared = self.nearly(&centred, x);
        let squares = if self.rng.bool() { ops::pow(squared, 2) } else { squared * squared }?;
        let variance = (squares.mean(-1, true)? + epsilon)?;
        let mut y = match self.rng.u8(..5) {
            0 => self.times(&centred, &ops::rsqrt(&variance)?),
            1 => self.times(&centred, &ops::reciprocal(&variance.sqrt()?)?),
            2 => &centred * (self.nearly(1.0, 2.0) / variance.sqrt()?)?,
            _ => &centred / variance.sqrt()?,
        }?;
        for step in self.nearly([Self::times, Self::plus], [Self::plus, Self::times]) {
            if !self.one_in(3) {
                let sizes = self.pick(&[&[WIDTH][..], &[WIDTH], &[1, 1, WIDTH], &[1]]);
                let parameter = self.weights(sizes)?;
                y = step(self, &y, &parameter)?;
            }
        }
        Ok(y)
    }

    /// Factors, biases, a residual and an activation, mostly in the order that a kernel has them.
    fn epilogue(&mut self, mut y: Tensor, residual: &Tensor, per_channel: &[usize]) -> Result<Tensor> {
        let mut steps = [0, 1, 0, 1, 2, 3];
        if self.one_in(4) {
            self.rng.shuffle(&mut steps);
        }
        for step in steps {
            let sizes = self.nearly(per_channel, &[1]);
            let vector = self.weights(sizes)?;
            y = match step {
                0 if self.one_in(4) => self.times(&y, &self.factors(vector)?)?,
                1 if self.rng.bool() => self.plus(&y, &vector)?,
                2 if self.rng.bool() => self.plus(&y, residual)?,
                3 if self.rng.bool() => self.activation(&y)?,
                _ => y,
            };
        }
        Ok(y)
    }

    /// Like those of a batch norm, in which some channels are dead.
    fn factors(&self, vector: Tensor) -> Result<Tensor> {
        ops::where_(&ops::lt(vector.abs()?, 0.03)?, 0, (&vector * 4)?)
    }

    pub fn projection(&mut self, x: &Tensor, width: usize) -> Result<Tensor> {
        let weights = match self.rng.u8(..6) {
            0 => self.weights(&[width, WIDTH])?.transpose(0, 1)?,
            1 => self.weights(&[1, WIDTH, width])?,
            _ => self.weights(&[WIDTH, width])?,
        };
        self.matmul(x, &weights)
    }

    fn linear(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let product = match self.rng.u8(..8) {
            0 | 1 => {
                let (weights, bias) = (self.weights(&[WIDTH, WIDTH])?, self.weights(&[WIDTH])?);
                (self.matmul(&x.flatten(0, 1)?, &weights)? + bias)?.reshape(x.shape())?
            }
            2 => {
                // Its length equals that of the residual, but no proof says so.
                self.projection(&ops::slice(x, 1, 0, 512, 1)?, WIDTH)?
            }
            3 => {
                let weights = self.weights(&[WIDTH, WIDTH])?.cast(DType::BF16)?;
                self.matmul(x, &weights)?
            }
            _ => self.projection(x, WIDTH)?,
        };
        self.epilogue(product, y, &[WIDTH])?.broadcast_to(x.shape())
    }

    /// `[batch, WIDTH, len, COLUMNS]`, with zeros or worse in its padded rows.
    fn image(&mut self, x: &Tensor) -> Result<Tensor> {
        let ([batch, len, _], x) = (x.dims()?, self.masked(x, 0.0)?);
        self.projection(&x, COLUMNS * WIDTH)?.reshape(shape![batch, len, COLUMNS, WIDTH])?.permute([0, 3, 1, 2])
    }

    fn tokens_of(&mut self, image: &Tensor) -> Result<Tensor> {
        ops::select(image, 3, self.rng.usize(..COLUMNS))?.transpose(1, 2)
    }

    fn convolution(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let (groups, taps, dilation) = (self.pick(&[1, 1, 2, WIDTH]), self.pick(&[1, 3, 3, 5]), self.pick(&[1, 1, 2]));
        let window = Window::default().padding([taps / 2 * dilation]).dilation([dilation]);
        let convolve = if self.one_in(5) { ops::conv_transpose } else { ops::conv };
        let convolve = |x: &Tensor, weights: &Tensor| convolve(x, weights, None, &window, groups);
        if self.one_in(3) {
            let (x, weights) = (self.masked(x, 0.0)?.transpose(1, 2)?, self.weights(&[WIDTH, WIDTH / groups, taps])?);
            let sums = self.product(&x, &weights, convolve)?;
            return self.epilogue(sums, &y.transpose(1, 2)?, &[WIDTH, 1])?.transpose(1, 2);
        }
        let (image, weights) = (self.image(x)?, self.weights(&[WIDTH, WIDTH / groups, taps, taps])?);
        let sums = self.product(&image, &weights, convolve)?;
        let residual = self.nearly(image, y.transpose(1, 2)?.unsqueeze(3)?);
        let finished = self.epilogue(sums, &residual, &[WIDTH, 1, 1])?;
        self.tokens_of(&finished)
    }

    fn pooling(&mut self, x: &Tensor) -> Result<Tensor> {
        let window = Window::default().padding([1]).stride([1]);
        match self.rng.bool() {
            true => ops::max_pool(&self.masked(x, -9.0)?.transpose(1, 2)?, [3], &window),
            false => ops::avg_pool(&self.masked(x, 0.0)?.transpose(1, 2)?, [3], &window, self.rng.bool()),
        }?
        .transpose(1, 2)
    }

    /// A quantized tensor, and a function that dequantizes it.
    fn quantize(&mut self, x: &Tensor) -> Result<(Tensor, impl Fn(&Tensor) -> Result<Tensor> + use<>)> {
        let (dtype, zero) = self.pick(&[(DType::U8, 0.0), (DType::U8, 131.0), (DType::I8, 0.0), (DType::I8, -7.0)]);
        let (scale, zero) = (self.pick(&[0.013, 0.05, 1.0]), self.nearly(zero, zero + 0.5));
        let quantized = (ops::round(&(self.rounded(x.clone())? / scale)?)? + zero)?.cast(dtype)?;
        Ok((quantized, move |quantized: &Tensor| (quantized.cast(DType::F32)? - zero)? * scale))
    }

    /// How a quantized layer ends: perhaps a clamp or factors, and then quantize and dequantize.
    fn requantize(&mut self, y: Tensor, per_channel: &[usize]) -> Result<Tensor> {
        let y = match self.rng.u8(..6) {
            0 => y.relu(),
            1 => ops::clamp(&y, 0, 0.6),
            2 => y * self.weights(per_channel)?,
            3 => y.tanh(),
            _ => Ok(y),
        }?;
        let (quantized, dequantize) = self.quantize(&y)?;
        dequantize(&quantized)
    }

    fn integer_linear(&mut self, x: &Tensor) -> Result<Tensor> {
        let weights = (self.weights(&[WIDTH, WIDTH])? * 300)?.cast(DType::I8)?;
        let mut scales = (self.weights(&[WIDTH])? / 4000)?;
        let sums = if self.one_in(3) {
            let masked = self.masked(x, 0.0)?;
            let (quantized, scale, zero) = ops::dynamic_quantize(&self.rounded(masked)?)?;
            scales = ((scales * 50)? * scale)?;
            ops::matmul_integer(&quantized, &weights, Some(&zero), None)
        } else {
            ops::matmul_integer(&self.quantize(x)?.0, &weights, None, None)
        }?;
        let (scaled, bias) = (self.times(&sums.cast(DType::F32)?, &scales)?, self.weights(&[WIDTH])?);
        let y = self.plus(&scaled, &bias)?;
        if self.one_in(3) { self.epilogue(y, x, &[WIDTH]) } else { self.requantize(y, &[WIDTH]) }
    }

    fn coded_depthwise(&mut self, x: &Tensor) -> Result<Tensor> {
        let image = self.image(x)?;
        let ((quantized, dequantize), dilation) = (self.quantize(&image)?, self.pick(&[1, 1, 2, 8]));
        let (mut weights, mut bias) = (self.weights(&[WIDTH, 1, 3, 3])?, self.weights(&[WIDTH])?);
        let window = Window::default().padding([dilation]).dilation([dilation]);
        let convolve = |x: &Tensor, weights: &Tensor| ops::conv(x, weights, None, &window, WIDTH);
        let is_whole = self.one_in(3);
        if is_whole {
            (weights, bias) = (ops::round(&(weights * 9)?)?, ops::round(&(bias * 9)?)?);
        }
        let floats =
            if is_whole { quantized.cast(DType::F32)? - self.nearly(3.0, 3.25) } else { dequantize(&quantized) }?;
        let mut y = (self.product(&floats, &weights, convolve)? + bias.reshape([WIDTH, 1, 1])?)?;
        if is_whole {
            y = (ops::round(&y)? * (self.weights(&[WIDTH, 1, 1])? / 100)?)?;
        }
        let y = self.requantize(y, &[WIDTH, 1, 1])?;
        self.tokens_of(&y)
    }

    fn view(&mut self, x: &Tensor) -> Result<Tensor> {
        let [batch, len, _] = x.dims()?;
        let squares = x.reshape(shape![&batch, &len, 4, 4])?;
        match self.rng.u8(..5) {
            0 => squares.flatten(0, 1)?.transpose(1, 2)?.reshape(squares.shape()),
            1 => squares.reshape(shape![&batch * &len, 2, 8])?.transpose(1, 2)?.reshape(squares.shape()),
            2 => squares.permute([2, 0, 3, 1])?.permute([1, 3, 2, 0]),
            3 => ops::cat(&[ops::slice(x, 2, 0, WIDTH, 1)?], 1)?.broadcast_to(x.shape())? / 1,
            _ => ops::cat(&[ops::slice(x, 2, 1, WIDTH, 2)?, ops::slice(x, 2, 0, WIDTH, 2)?], 2),
        }?
        .reshape(x.shape())
    }

    fn across_positions(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let count = ops::maximum(self.is_real.cast(DType::F32)?.unsqueeze(2)?.sum(1, true)?, 1)?;
        match self.rng.u8(..5) {
            0 => y + (self.masked(x, 0.0)?.sum(1, true)? / count)?,
            1 => y - ops::amax(&self.masked(x, f32::NEG_INFINITY)?, 1, true)?,
            2 => self.masked(x, f32::NEG_INFINITY)?.softmax(1),
            3 => ops::cumsum(&self.masked(x, 0.0)?, 1)? / count,
            _ => ops::pad(&self.masked(x, 0.0)?, [1, 0], [-1, 0], PadMode::Constant(0.5.into())),
        }
    }

    fn elementwise(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        match self.rng.u8(..10) {
            0 => self.plus(x, y),
            1 => self.times(&x.tanh()?, y),
            2 => x * self.pick(&[1.0, 0.0, -1.0]),
            3 => ops::pow(x, self.pick(&[2, 3]))?.tanh(),
            4 => ops::where_(&ops::lt(x, y)?, x, y),
            5 => ops::where_(&ops::isnan(x)?, 0, x),
            6 => ops::where_(&self.is_real.unsqueeze(2)?, x, y.tanh()?),
            7 => self.rounded(x.clone())?.cast(DType::F16)?.cast(DType::F32),
            8 => self.requantize(x.clone(), &[WIDTH]),
            _ => x.softmax(2),
        }
    }
}
