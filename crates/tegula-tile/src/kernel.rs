//! A kernel with its types erased, and a call of one.

use std::any::TypeId;
use std::fmt;
use std::sync::LazyLock;

use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use tegula_core::{DType, Error, Layout, Result, Scalar, bail, ensure};
use tegula_simd::Cpu;

use crate::cpu::execute::{self, Entry};
use crate::ir::{Ownership, Program};
use crate::stage::builder;
use crate::types::value::{Value, to_scalars};

/// The most axes that a grid can have.
pub const MAX_GRID_RANK: usize = 4;
/// The most lanes that a block can have on a GPU.
const MAX_BLOCK_DIM: usize = 1024;
/// The most bytes in all of a kernel's tiles. It bounds the stack that a block needs on the CPU.
const MAX_KERNEL_TILE_BYTES: usize = 64 << 20;

/// One instance of a `#[kernel]` function: its CPU code and its IR.
#[derive(Clone, Copy)]
pub struct Kernel(&'static Result<Instance>);

pub(crate) struct Instance {
    pub program: Program,
    pub entry: Entry,
    pub tile_bytes: usize,
    pub work: usize,
    pub ownership: Vec<Ownership>,
    first_tile_operation: Option<&'static std::panic::Location<'static>>,
}

/// What each point of a grid is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Schedule {
    /// One thread, which has no tiles.
    Elements,
    /// A block. The number of its lanes is a hint for GPUs: no result depends on it.
    Blocks { block_dim: usize },
}

/// A kernel and its arguments, as the function that `#[kernel]` generates returns them.
pub struct Call<'a, Tensor> {
    pub kernel: Kernel,
    pub arguments: Vec<Argument<'a, Tensor>>,
}

pub enum Argument<'a, Tensor> {
    /// The value's fields.
    Value(Vec<Scalar>),
    Read(&'a Tensor),
    Write(&'a mut Tensor),
}

impl<Tensor> Argument<'_, Tensor> {
    pub fn value(value: impl Value) -> Self {
        Self::Value(to_scalars(value))
    }
}

/// An argument in host memory.
pub enum Binding<'a> {
    Value(&'a [Scalar]),
    Read(View<'a, &'a [u8]>),
    Write(View<'a, &'a mut [u8]>),
}

/// A strided tensor within `storage`.
pub struct View<'a, Bytes> {
    pub dtype: DType,
    pub layout: &'a Layout,
    pub storage: Bytes,
}

impl Kernel {
    /// Records and verifies the IR the first time that an instance is met. The type of `stage` tells instances apart.
    pub fn new<Stage: Fn() + 'static>(name: &'static str, entry: Entry, stage: Stage) -> Self {
        Self::cached(TypeId::of::<Stage>(), name, entry, &stage)
    }

    fn cached(key: TypeId, name: &'static str, entry: Entry, stage: &dyn Fn()) -> Self {
        static KERNELS: LazyLock<RwLock<FxHashMap<TypeId, Kernel>>> = LazyLock::new(RwLock::default);
        if let Some(&kernel) = KERNELS.read().get(&key) {
            return kernel;
        }
        let instance = Instance::new(name, entry, stage).map_err(|error| error.context(name));
        *KERNELS.write().entry(key).or_insert_with(|| Kernel(Box::leak(Box::new(instance))))
    }

    /// The IR, or the rule of the language that the kernel breaks.
    pub fn program(self) -> Result<&'static Program> {
        self.instance().map(|instance| &instance.program)
    }

    fn instance(self) -> Result<&'static Instance> {
        self.0.as_ref().map_err(Error::clone)
    }

    /// Checks that the kernel can be launched so, on a grid of `grid_rank` axes.
    pub fn check(self, schedule: Schedule, grid_rank: usize) -> Result<()> {
        let instance = self.instance()?;
        instance.check(schedule, grid_rank).map_err(|error| error.context(instance.program.name))
    }

    /// Runs the kernel at each point of `grid`, and returns when all have run or one has failed.
    pub fn run(self, cpu: Cpu<'_>, grid: &[usize], bindings: &mut [Binding<'_>]) -> Result<()> {
        execute::run(self.instance()?, cpu, grid, bindings)
    }
}

impl Instance {
    fn new(name: &'static str, entry: Entry, stage: &dyn Fn()) -> Result<Self> {
        let program = builder::record(name, stage)?;
        program.verify()?;
        let (tile_bytes, limit) = (program.tile_bytes(), MAX_KERNEL_TILE_BYTES >> 20);
        ensure!(
            tile_bytes <= MAX_KERNEL_TILE_BYTES,
            InvalidArgument,
            "its tiles take {} MiB in all, and a block has {limit} MiB",
            tile_bytes.div_ceil(1 << 20)
        );
        let first_tile_operation = program.first_tile_operation().map(|instruction| instruction.location);
        Ok(Self {
            entry,
            tile_bytes,
            work: program.work(),
            ownership: program.ownership(),
            first_tile_operation,
            program,
        })
    }

    fn check(&self, schedule: Schedule, grid_rank: usize) -> Result<()> {
        ensure!(
            (1..=MAX_GRID_RANK).contains(&grid_rank),
            InvalidArgument,
            "a grid has 1 to {MAX_GRID_RANK} axes, not {grid_rank}"
        );
        match (schedule, self.first_tile_operation) {
            (Schedule::Elements, Some(place)) => {
                bail!(InvalidArgument, "{place}: tiles need `launch_tiled`, not `launch`")
            }
            (Schedule::Blocks { block_dim }, _) if !(1..=MAX_BLOCK_DIM).contains(&block_dim) => {
                bail!(InvalidArgument, "`block_dim` is 1 to {MAX_BLOCK_DIM}, not {block_dim}")
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.program().map(|program| program.name)).finish()
    }
}
