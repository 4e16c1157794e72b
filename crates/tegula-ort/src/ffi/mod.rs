//! The boundary with C. All of the crate's `unsafe` code is here.
//!
//! It rests on one assumption, which the comments call *the contract*: the caller keeps the rules of ONNX Runtime's
//! header. So a pointer that is not null points to what the header says, for as long as it says, and an array is as
//! long as the argument that the header pairs it with. Null pointers, and numbers outside an enum, are checked.
#![allow(unsafe_code)]

mod allocator;
mod arg;
mod array;
mod buffer;
mod callback;
mod entry;
mod handle;
mod output;
mod stub;

pub use allocator::{Allocated, AllocatedTexts, Allocator};
pub use arg::{Address, CudaOptions, EnvOptions};
pub use array::{Array, Bytes, Len, OutArray, OutBytes, OutputArray, Outputs};
pub use buffer::Buffer;
pub use callback::{DeviceChooser, LogFunction, RunCallback, ThreadFunction};
pub use entry::{Failure, Name, entry};
pub use handle::{release, release_shared};
pub use output::{InOut, Out, Pointer};
pub use stub::{Setter, Stub};
