//! Where tensors live and where work is queued: devices, pooled memory, queues and counters.

mod arena;
mod array;
pub mod counters;
mod device;
mod file_part;
mod mapping;
pub mod pool;
mod queue;
mod shared_bytes;
mod storage;
mod system_memory;
mod watched_file;

pub use array::{Array, WeakArray};
pub use counters::Counters;
pub use device::Device;
pub use file_part::{FilePart, Keep};
pub use queue::{Promise, Queue};
pub use shared_bytes::SharedBytes;
pub use storage::PinnedBytes;
pub use watched_file::WatchedFile;
