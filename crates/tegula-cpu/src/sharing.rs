//! Lets all the models in a process hold one copy of the packed weights that they have in common.
//!
//! Weights are recognised by their bytes, so it does not matter where they came from, or what became of their file.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::{LazyLock, Mutex, PoisonError};

use tegula_device::{Array, WeakArray};
use tegula_graph::op::Packing;

/// Smaller weights are not worth an entry.
const MIN_BYTES: usize = 16 << 10;
/// The places that a fingerprint reads. Hashing all the bytes would slow down the first load.
const SAMPLES: usize = 32;

/// The latest weights for each way of packing and fingerprint.
type Known = HashMap<(Packing, usize, u64), WeakArray>;

static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);

/// Equal weights that are in memory already, or else `packed`, which was made from so many `inputs`.
pub fn share(packing: &Packing, inputs: usize, packed: Array) -> Array {
    let bytes = packed.bytes();
    if bytes.len() < MIN_BYTES {
        return packed;
    }
    let lock = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let samples = Vec::from_iter(bytes.chunks_exact(bytes.len() / SAMPLES).map(|part| &part[..16]));
    let key = (packing.clone(), inputs, lock().hasher().hash_one((packed.tensor_type(), samples)));
    let earlier = lock().get(&key).and_then(WeakArray::upgrade);
    if let Some(twin) = earlier.filter(|twin| twin.tensor_type() == packed.tensor_type() && twin.bytes() == bytes) {
        return twin;
    }
    let mut known = lock();
    if known.len() == known.capacity() {
        known.retain(|_, weights| weights.upgrade().is_some());
    }
    known.insert(key, packed.downgrade());
    packed
}
