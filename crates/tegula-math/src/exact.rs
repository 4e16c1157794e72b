use std::hash::{Hash, Hasher};

use tegula_core::Scalar;

/// A number that is compared by its bits, so that ops can be keys: NaN equals itself, and 0 differs from -0.
#[derive(Clone, Copy, Debug)]
pub struct Exact<T>(pub T);

impl<T: Copy + Into<Scalar>> Exact<T> {
    fn bits(self) -> (bool, bool, u64) {
        match self.0.into() {
            Scalar::Float(value) => (true, false, value.to_bits()),
            Scalar::Int(value) => (false, value < 0, value as u64),
            other => (false, false, other.to()),
        }
    }
}

impl<T: Copy + Into<Scalar>> PartialEq for Exact<T> {
    fn eq(&self, other: &Self) -> bool {
        self.bits() == other.bits()
    }
}

impl<T: Copy + Into<Scalar>> Eq for Exact<T> {}

impl<T: Copy + Into<Scalar>> Hash for Exact<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bits().hash(state);
    }
}
