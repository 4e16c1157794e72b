//! Where tensors live and where work is queued: devices, pooled memory, queues and counters.

mod arena;
mod array;
pub mod counters;
mod device;
mod mapping;
pub mod pool;
mod queue;
mod shared_bytes;
mod storage;

pub use array::Array;
pub use counters::Counters;
pub use device::Device;
pub use queue::{Promise, Queue};
pub use shared_bytes::SharedBytes;
pub use storage::PinnedBytes;
