//! Plain tensors, and a launch that checks every way of running a kernel on the CPU against the others.

use std::sync::{Arc, LazyLock, Mutex};

use tegula_core::{DType, Element, Layout, Result, Scalar, with_element};
use tegula_simd::{Cpu, Isa, ThreadPool};
use tegula_tile::ir::Program;
use tegula_tile::{Argument, Binding, Call, Kernel, Schedule, View};

#[derive(Clone)]
pub struct Tensor {
    pub dtype: DType,
    pub layout: Layout,
    words: Vec<u64>,
}

impl Tensor {
    pub fn from_scalars(dtype: DType, sizes: &[usize], values: impl IntoIterator<Item = Scalar>) -> Self {
        let layout = Layout::contiguous(sizes);
        let mut tensor = Self { dtype, words: vec![0; (layout.numel() * dtype.size()).div_ceil(8)], layout };
        let mut values = values.into_iter();
        for offset in 0..tensor.layout.numel() {
            tensor.write(dtype, offset * dtype.size(), values.next().expect("a value for each element"));
        }
        tensor
    }

    pub fn new<T: Element>(sizes: &[usize], values: impl IntoIterator<Item = T>) -> Self {
        Self::from_scalars(T::DTYPE, sizes, values.into_iter().map(T::to_scalar))
    }

    pub fn of<T: Element>(values: &[T]) -> Self {
        Self::new(&[values.len()], values.iter().copied())
    }

    /// Full of a value that no test expects.
    pub fn blank(dtype: DType, sizes: &[usize]) -> Self {
        Self::from_scalars(dtype, sizes, std::iter::repeat(Scalar::Int(77)))
    }

    /// Uniform in [-1, 1).
    pub fn random(dtype: DType, sizes: &[usize], seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self::from_scalars(dtype, sizes, std::iter::repeat_with(|| Scalar::Float(2.0 * rng.f64() - 1.0)))
    }

    pub fn view(self, change: impl FnOnce(&Layout) -> Layout) -> Self {
        Self { layout: change(&self.layout), ..self }
    }

    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        self.layout.offsets().map(|offset| self.read(self.dtype, offset * self.dtype.size()).to()).collect()
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words)
    }

    fn for_writing(&mut self) -> Binding<'_> {
        Binding::Write(View {
            dtype: self.dtype,
            layout: &self.layout,
            storage: bytemuck::cast_slice_mut(&mut self.words),
        })
    }

    pub fn read(&self, dtype: DType, at: usize) -> Scalar {
        let bytes = &self.bytes()[at..][..dtype.size()];
        with_element!(dtype, T => T::load(bytemuck::pod_read_unaligned(bytes)).to_scalar())
    }

    pub fn write(&mut self, dtype: DType, at: usize, value: Scalar) {
        let bytes = &mut bytemuck::cast_slice_mut(&mut self.words)[at..][..dtype.size()];
        with_element!(dtype, T => bytes.copy_from_slice(bytemuck::bytes_of(&value.to::<T>().store())));
    }

    /// The two copies may sum in different orders, so floats agree to within rounding at the scale of the largest.
    pub fn assert_agrees(&self, executed: &Tensor) {
        let epsilon = match self.dtype {
            DType::F64 => f64::EPSILON,
            DType::F32 => f32::EPSILON.into(),
            _ => return assert_eq!(self.words, executed.words, "the CPU copy and the IR disagree"),
        };
        let whole =
            |tensor: &Tensor| tensor.clone().view(|_| Layout::contiguous(&[self.bytes().len() / self.dtype.size()]));
        let (cpu, ir) = (whole(self).to_vec::<f64>(), whole(executed).to_vec::<f64>());
        let scale = ir.iter().filter(|x| x.is_finite()).fold(0.0, |largest, x| x.abs().max(largest));
        assert_close(&cpu, &ir, 16.0 * epsilon * scale, 0.0);
    }
}

#[track_caller]
pub fn assert_close(got: &[f64], expected: &[f64], absolute: f64, relative: f64) {
    assert_eq!(got.len(), expected.len());
    for (index, (&x, &y)) in got.iter().zip(expected).enumerate() {
        let close =
            x == y || x.is_nan() && y.is_nan() || y.is_finite() && (x - y).abs() <= absolute + relative * y.abs();
        assert!(close, "element {index} is {x}, not {y}");
    }
}

type Way<'a> = dyn Fn(&mut [Binding]) -> Result<()> + 'a;

#[must_use]
pub struct Launch<'a>(Call<'a, Tensor>);

impl<'a> From<Call<'a, Tensor>> for Launch<'a> {
    fn from(call: Call<'a, Tensor>) -> Self {
        Self(call)
    }
}

impl Launch<'_> {
    #[track_caller]
    pub fn blocks(self, grid: &[usize]) {
        self.run(Schedule::Blocks { block_dim: 4 }, grid).unwrap();
    }

    #[track_caller]
    pub fn elements(self, grid: &[usize]) {
        self.run(Schedule::Elements, grid).unwrap();
    }

    /// The message of a launch that must fail.
    #[track_caller]
    pub fn error(self, grid: &[usize]) -> String {
        format!("{:?}", self.run(Schedule::Blocks { block_dim: 4 }, grid).unwrap_err())
    }

    pub fn program(&self) -> Arc<Program> {
        self.0.kernel.program().unwrap().clone()
    }

    /// Returns the lines that the executor printed.
    pub fn run(mut self, schedule: Schedule, grid: &[usize]) -> Result<Vec<String>> {
        // With fewer threads, a kernel that mostly updates would run on one.
        static POOL: LazyLock<ThreadPool> = LazyLock::new(|| ThreadPool::new(6));
        let (Call { kernel, arguments }, cpu) = (&mut self.0, Cpu { isa: Isa::best(), pool: &POOL });
        kernel.check(schedule, grid.len())?;
        let written =
            |argument: &Argument<Tensor>| if let Argument::Write(x) = argument { Some((**x).clone()) } else { None };
        let expanded = Kernel::from_program(Program::clone(kernel.program()?).expand(|_, _| true))?;
        let printed = Mutex::new(vec![]);
        let print = |text: String| printed.lock().unwrap().push(text.strip_suffix('\n').unwrap().to_owned());
        let on_executor = |bindings: &mut [Binding]| kernel.execute(cpu, grid, bindings, &print);
        let ways: [&Way; 3] = [&on_executor, &|bindings| expanded.execute(cpu, grid, bindings, &|_| ()), &|bindings| {
            kernel.run_compiled(cpu, grid, bindings)
        }];
        let outcomes = Vec::from_iter(ways[..2 + usize::from(kernel.has_compiled_copy())].iter().map(|run| {
            let mut copies = Vec::from_iter(arguments.iter().map(written));
            let to_copies = arguments.iter_mut().zip(&mut copies).map(|(argument, copy)| match copy {
                Some(copy) => copy.for_writing(),
                None => bind(argument),
            });
            (run(&mut Vec::from_iter(to_copies)), copies)
        }));
        let as_users_run_it = kernel.run(cpu, grid, &mut Vec::from_iter(arguments.iter_mut().map(bind)));
        let cause =
            |error: &tegula_core::Error| (error.code(), error.to_string().rsplit(": ").next().map(str::to_owned));
        for (outcome, copies) in outcomes {
            assert_eq!(as_users_run_it.as_ref().err().map(cause), outcome.as_ref().err().map(cause));
            let pairs = arguments.iter().filter_map(written).zip(copies.iter().flatten());
            pairs.filter(|_| outcome.is_ok()).for_each(|(tensor, copy)| tensor.assert_agrees(copy));
        }
        as_users_run_it.map(|()| printed.into_inner().unwrap())
    }
}

fn bind<'a>(argument: &'a mut Argument<'_, Tensor>) -> Binding<'a> {
    match argument {
        Argument::Value(fields) => Binding::Value(fields),
        Argument::Read(tensor) => {
            Binding::Read(View { dtype: tensor.dtype, layout: &tensor.layout, storage: tensor.bytes() })
        }
        Argument::Write(tensor) => tensor.for_writing(),
    }
}
