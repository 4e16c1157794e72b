//! The gradients of a launch.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tegula_core::{Result, Scalar, ensure, error};
use tegula_tile::adjoint::{Adjoint, Gradients, Hashes, Need};
use tegula_tile::ir::{Access, Program};
use tegula_tile::{Argument, Call, Kernel, Schedule};

use crate::{Extents, Launch, Stream, Tensor};

/// A launch whose gradients will be wanted. See [`Launch::differentiate`].
#[must_use = "a kernel runs only when `launch` or `launch_tiled` is called"]
pub struct Forward<'a> {
    pub(crate) launch: Launch<'a>,
    pub(crate) names: Vec<String>,
}

/// The way back over one launch. It keeps the values that it needs, so the launch's tensors are free to change.
pub struct Backward {
    derived: Arc<Derived>,
    site: Site,
    /// The arrays as the launch left them.
    arrays: Vec<Tensor>,
    /// If the kernel writes to an array that the gradient needs: the arrays before, and a digest of what it read.
    earlier: Option<(Vec<Tensor>, Tensor)>,
}

/// All of a launch but its kernel and its arrays.
struct Site {
    values: Vec<Vec<Scalar>>,
    grid: Extents,
    schedule: Schedule,
    stream: Option<Stream>,
}

/// The kernels that follow from one, when some of its arrays have gradients.
struct Derived {
    /// It has the gradients as further parameters.
    program: Program,
    gradients: Vec<(usize, usize)>,
    adjoint: Kernel,
    needs: Vec<Need>,
    /// The digest that runs the kernel and the one that only reads, if it writes to an array that is needed.
    digests: Option<[Kernel; 2]>,
}

impl Derived {
    fn of(kernel: &Kernel, names: Vec<String>) -> Result<Arc<Derived>> {
        type Known = Arc<Mutex<FxHashMap<Vec<String>, Arc<Derived>>>>;
        let known = kernel.prepared(Schedule::Elements, |_, _| Ok(Known::default()))?;
        let mut known = known.lock();
        if let Some(derived) = known.get(&names) {
            return Ok(Arc::clone(derived));
        }
        let derived = Arc::new(Derived::new(Program::clone(kernel.program()?), &names)?);
        Ok(Arc::clone(known.entry(names).or_insert(derived)))
    }

    fn new(mut program: Program, names: &[String]) -> Result<Derived> {
        program.tidy();
        let mut gradients: Vec<(usize, usize)> = vec![];
        for name in names {
            let array = program.parameters.iter().position(|own| *own.name == *name);
            let array = array.ok_or_else(|| error!(InvalidArgument, "`{}` has no parameter `{name}`", program.name))?;
            ensure!(gradients.iter().all(|pair| pair.0 != array), InvalidArgument, "`{name}` is named twice");
            gradients.push((array, program.add_gradient(array)?));
        }
        let Adjoint { program: adjoint, needs } = program.adjoint(Gradients(&gradients))?;
        let is_overwritten =
            |need: &Need| program.parameters[need.field.parameter].access == Access::Write && !need.is_of_extreme;
        let digest = |runs| Kernel::from_program(program.digest(Gradients(&gradients), &needs, runs)?);
        let digests = if needs.iter().any(is_overwritten) { Some([digest(true)?, digest(false)?]) } else { None };
        Ok(Derived { adjoint: Kernel::from_program(adjoint)?, program, gradients, needs, digests })
    }
}

impl Site {
    fn launch<'a>(&self, kernel: &Kernel, arrays: impl IntoIterator<Item = &'a mut Tensor>) -> Result<()> {
        let (mut values, mut arrays) = (self.values.iter().cloned(), arrays.into_iter());
        let arguments = kernel.program()?.parameters.iter().map_while(|parameter| match parameter.access {
            Access::Value => values.next().map(Argument::Value),
            Access::Read => arrays.next().map(|array| Argument::Read(array)),
            Access::Write => arrays.next().map(Argument::Write),
        });
        let call = Call { kernel: kernel.clone(), arguments: arguments.collect() };
        Launch { call, stream: self.stream.clone() }.apply(self.grid.clone(), self.schedule)
    }

    fn digest(&self, kernel: &Kernel, arrays: &mut [Tensor], Hashes(start): Hashes) -> Result<Tensor> {
        let mut hashes = Tensor::from_slice(&start, [start.len()])?.to(arrays[0].device())?;
        self.launch(kernel, arrays.iter_mut().chain([&mut hashes])).map(|()| hashes)
    }
}

impl Forward<'_> {
    /// As [`Launch::launch_tiled`].
    pub fn launch_tiled(self, grid: impl Into<Extents>, block_dim: usize) -> Result<Backward> {
        self.apply(grid.into(), Schedule::Blocks { block_dim })
    }

    /// As [`Launch::launch`].
    pub fn launch(self, grid: impl Into<Extents>) -> Result<Backward> {
        self.apply(grid.into(), Schedule::Elements)
    }

    fn apply(self, grid: Extents, schedule: Schedule) -> Result<Backward> {
        let Launch { call: Call { kernel, mut arguments }, stream } = self.launch;
        let derived = Derived::of(&kernel, self.names)?;
        let values =
            arguments.iter().filter_map(|own| if let Argument::Value(own) = own { Some(own.clone()) } else { None });
        let site = Site { values: values.collect(), grid, schedule, stream };
        let Some([running, _]) = &derived.digests else {
            let call = Call { kernel, arguments: arguments.iter_mut().map(reborrow).collect() };
            Launch { call, stream: site.stream.clone() }.apply(site.grid.clone(), schedule)?;
            return Ok(Backward { derived, site, arrays: arrays_of(&arguments), earlier: None });
        };
        let before = arrays_of(&arguments);
        let mut arrays = before.clone();
        let hashes = site.digest(running, &mut arrays, Hashes::blank(derived.needs.len()))?;
        for (argument, after) in arguments.into_iter().filter(|own| !matches!(own, Argument::Value(_))).zip(&arrays) {
            if let Argument::Write(tensor) = argument {
                tensor.clone_from(after);
            }
        }
        Ok(Backward { derived, site, arrays, earlier: Some((before, hashes)) })
    }
}

fn reborrow<'a>(argument: &'a mut Argument<'_, Tensor>) -> Argument<'a, Tensor> {
    match argument {
        Argument::Value(fields) => Argument::Value(fields.clone()),
        Argument::Read(tensor) => Argument::Read(tensor),
        Argument::Write(tensor) => Argument::Write(tensor),
    }
}

fn arrays_of(arguments: &[Argument<'_, Tensor>]) -> Vec<Tensor> {
    let array = |argument: &Argument<'_, Tensor>| match argument {
        Argument::Value(_) => None,
        Argument::Read(tensor) => Some(Tensor::clone(tensor)),
        Argument::Write(tensor) => Some(Tensor::clone(tensor)),
    };
    arguments.iter().filter_map(array).collect()
}

impl Backward {
    /// Takes a gradient for each array that [`Launch::differentiate`] named, in that order, with that array's type.
    ///
    /// It adds to the gradients of what the kernel read, from those of what it wrote. Where it overwrote an element,
    /// that gradient becomes zero.
    pub fn run<const N: usize>(&self, gradients: [&mut Tensor; N]) -> Result<()> {
        let Derived { program, gradients: pairs, adjoint, .. } = &*self.derived;
        let (name, wanted) = (&program.name, pairs.len());
        ensure!(N == wanted, InvalidArgument, "`{name}` was differentiated by {wanted} arrays, not {N}");
        for (&(array, _), gradient) in pairs.iter().zip(&gradients) {
            let position = program.parameters[..array].iter().filter(|own| own.access != Access::Value).count();
            let (array, own, given) =
                (&program.parameters[array].name, self.arrays[position].tensor_type(), gradient.tensor_type());
            ensure!(own == given, ShapeMismatch, "{name}: the gradient of `{array}` must be {own}, not {given}");
        }
        self.site.launch(adjoint, self.as_read()?.iter_mut().chain(gradients))
    }

    /// The arrays as the kernel read them: all before the launch, or all after it.
    fn as_read(&self) -> Result<Vec<Tensor>> {
        let Derived { program, needs, digests, .. } = &*self.derived;
        let (Some((before, hashes)), Some([_, reading])) = (&self.earlier, digests) else {
            return Ok(self.arrays.clone());
        };
        let (wanted, mut overwritten) = (Hashes(hashes.to_vec()?), 0);
        for mut arrays in [self.arrays.clone(), before.clone()] {
            let found = Hashes(self.site.digest(reading, &mut arrays, wanted.for_check())?.to_vec()?);
            match wanted.differing(&found) {
                Some(need) => overwritten = need,
                None => return Ok(arrays),
            }
        }
        Err(needs[overwritten].overwritten(program))
    }
}
