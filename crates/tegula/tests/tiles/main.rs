//! Kernels as ops. The language itself is tested in `tegula-tile`.

mod launch;
mod outside;
