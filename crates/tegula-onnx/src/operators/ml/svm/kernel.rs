//! How alike each row of features is to each support vector.

use tegula_core::{DType, Result, ensure};
use tegula_runtime::{Tensor, ops};

use crate::operators::Call;
use crate::operators::ml::features_for;
use crate::operators::ml::lists::matrix;

/// A squared distance is found as `x² + s² - 2xs`, by a matrix product. That loses digits if `gamma · s²` is large, as
/// it is for features that were never scaled. Past this, at which `f32` still has five, it is found in `f64`.
const MAX_SINGLE_EXPONENT: f64 = 64.0;

pub struct Kernel {
    /// One in each row.
    vectors: Tensor,
    function: Function,
}

enum Function {
    Linear,
    Polynomial { gamma: f32, offset: f32, degree: f32 },
    Sigmoid { gamma: f32, offset: f32 },
    Radial(Box<Radial>),
}

impl Kernel {
    pub fn read(call: &Call, count: usize) -> Result<Self> {
        let (vectors, parameters) = (matrix(call, "support_vectors", count)?, call.floats("kernel_params")?);
        let parameters = parameters.filter(|parameters| !parameters.is_empty()).unwrap_or(&[0.0; 3]);
        ensure!(parameters.len() == 3, InvalidData, "\"kernel_params\" needs 3 values, not {}", parameters.len());
        let (gamma, offset, degree) = (parameters[0], parameters[1], parameters[2]);
        let names = ["LINEAR", "POLY", "SIGMOID", "RBF"].map(|name| (name, name));
        let function = match call.choice("kernel_type", &names)? {
            "LINEAR" => Function::Linear,
            "POLY" => Function::Polynomial { gamma, offset, degree },
            "SIGMOID" => Function::Sigmoid { gamma, offset },
            _ => Function::Radial(Radial::new(&vectors, gamma.into())?.into()),
        };
        Ok(Self { vectors, function })
    }

    /// A matrix with a row for each sample in the node's input, and a column for each support vector.
    pub fn apply(&self, call: &Call) -> Result<Tensor> {
        let x = features_for(call, &self.vectors)?;
        let products = || ops::linear(&x, &self.vectors, None);
        match self.function {
            Function::Linear => products(),
            Function::Polynomial { gamma, offset, degree } => {
                ops::pow(ops::add(ops::mul(products()?, gamma)?, offset)?, degree)
            }
            Function::Sigmoid { gamma, offset } => ops::tanh(&ops::add(ops::mul(products()?, gamma)?, offset)?),
            Function::Radial(ref radial) => radial.apply(&x),
        }
    }
}

/// `exp(-gamma · |x - s|²)`, with both measured from the centre of the support vectors, where they are shortest.
struct Radial {
    gamma: f64,
    centre: Tensor,
    /// `2 · gamma · s`, in columns.
    weights: Tensor,
    /// `-gamma · s²`.
    biases: Tensor,
}

impl Radial {
    fn new(vectors: &Tensor, gamma: f64) -> Result<Self> {
        let centre = ops::mean(vectors, 0, false)?;
        let centred = ops::sub(vectors.cast(DType::F64)?, &centre)?;
        let biases = ops::mul(ops::sum(&ops::square(&centred)?, 1, false)?, -gamma)?;
        let is_mild = biases.to_vec::<f64>()?.iter().all(|bias| bias.abs() <= MAX_SINGLE_EXPONENT);
        let dtype = if is_mild { DType::F32 } else { DType::F64 };
        let weights = ops::contiguous(&ops::transpose(&ops::mul(centred, 2.0 * gamma)?.cast(dtype)?, 0, 1)?)?;
        Ok(Self { gamma, centre: centre.cast(dtype)?, weights, biases: biases.cast(dtype)? })
    }

    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let x = ops::sub(x, &self.centre)?;
        let own = ops::mul(ops::sum(&ops::square(&x)?, 1, true)?, self.gamma)?;
        // A row that is infinitely far away is like no vector, but its products would make that `inf - inf`.
        let x = ops::masked_fill(&x, &ops::eq(&own, f64::INFINITY)?, 0)?;
        ops::exp(&ops::sub(ops::add(ops::matmul(&x, &self.weights)?, &self.biases)?, own)?.cast(DType::F32)?)
    }
}
