//! The functions of single values, by name, for code that learns its types at run time and records with [`builder`].
//!
//! Each entry is the IR copy of a function that `#[kernel]`s call too. The names and the order of arguments are Warp's.
//! What is defined for every size and type, such as a dot product, is left to the caller.

use std::fmt;

use tegula_core::{DType, Result, ensure, error};

use super::prelude::*;
use crate::builder;
use crate::ir::Reg;
use crate::stage::staged::{Staged, borrow, read};

/// The type of a single value, all of whose scalars have one type. It takes a register for each of those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Scalar(DType),
    Vector(DType, usize),
    /// With its rows and its columns. The registers go row by row.
    Matrix(DType, usize, usize),
    /// x, y, z and w.
    Quat(DType),
    /// The position, and then the rotation.
    Transform(DType),
}

impl Type {
    /// The type of its scalars, and their number.
    pub fn scalars(self) -> (DType, usize) {
        match self {
            Type::Scalar(dtype) => (dtype, 1),
            Type::Vector(dtype, len) => (dtype, len),
            Type::Matrix(dtype, rows, columns) => (dtype, rows * columns),
            Type::Quat(dtype) => (dtype, 4),
            Type::Transform(dtype) => (dtype, 7),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Scalar(dtype) => write!(f, "{dtype}"),
            Type::Vector(dtype, len) => write!(f, "vec{len}<{dtype}>"),
            Type::Matrix(dtype, rows, columns) => write!(f, "mat{rows}{columns}<{dtype}>"),
            Type::Quat(dtype) => write!(f, "quat<{dtype}>"),
            Type::Transform(dtype) => write!(f, "transform<{dtype}>"),
        }
    }
}

/// Takes the registers of each argument, and gives those of all results.
type Body = Box<dyn Fn(&[Vec<Reg>]) -> Vec<Reg> + Send + Sync>;

/// A function, for one list of types.
pub struct Function {
    pub name: &'static str,
    pub parameters: Vec<Type>,
    pub results: Vec<Type>,
    /// Whether it assigns to its first argument, a random state, which must then be a mutable register.
    pub advances_state: bool,
    body: Body,
}

impl Function {
    /// Records a call, inside [`builder::record`]. It takes the registers of each argument, and gives those of each
    /// result.
    pub fn call(&self, arguments: &[Vec<Reg>]) -> Result<Vec<Vec<Reg>>> {
        let holds = |(registers, ty): (&Vec<Reg>, &Type)| {
            let ((dtype, len), mut own) = (ty.scalars(), registers.iter().map(|&reg| builder::register(reg)));
            registers.len() == len && own.all(|register| register.dtype == dtype && !register.is_tile())
        };
        let fit = arguments.len() == self.parameters.len() && arguments.iter().zip(&self.parameters).all(holds);
        ensure!(
            fit,
            InvalidArgument,
            "`{}` takes {}, and these registers do not fit",
            self.name,
            list(&self.parameters)
        );
        let has_state = !self.advances_state || builder::register(arguments[0][0]).mutable;
        ensure!(has_state, InvalidArgument, "`{}` advances its state, which must be a variable", self.name);
        let mut registers = (self.body)(arguments).into_iter();
        Ok(self.results.iter().map(|ty| registers.by_ref().take(ty.scalars().1).collect()).collect())
    }
}

fn list(types: &[Type]) -> String {
    format!("({})", Vec::from_iter(types.iter().map(Type::to_string)).join(", "))
}

/// All the functions: for `f32` and `f64`, and for square matrices of 2 to 4 rows. Make one, and keep it.
pub struct Table(Vec<Function>);

impl Table {
    pub fn find(&self, name: &str, arguments: &[Type]) -> Result<&Function> {
        let named = || self.0.iter().filter(|function| function.name == name);
        ensure!(named().next().is_some(), InvalidArgument, "kernels have no function `{name}`");
        let found = named().find(|function| function.parameters == arguments);
        found.ok_or_else(|| error!(DTypeMismatch, "there is no `{name}` that takes {}", list(arguments)))
    }

    pub fn functions(&self) -> &[Function] {
        &self.0
    }

    fn add<Signature>(&mut self, name: &'static str, staged: impl Entry<Signature>) {
        self.0.push(staged.function(name, false));
    }

    fn add_draw<Signature>(&mut self, name: &'static str, staged: impl Entry<Signature>) {
        self.0.push(staged.function(name, true));
    }

    fn add_floats<T: Float>(&mut self) {
        self.add("smoothstep", smoothstep::staged::<T>);
        self.add("determinant", Staged::<Mat2<T>>::determinant);
        self.add("determinant", Staged::<Mat3<T>>::determinant);
        self.add("determinant", Staged::<Mat4<T>>::determinant);
        self.add("inverse", Staged::<Mat2<T>>::inverse);
        self.add("inverse", Staged::<Mat3<T>>::inverse);
        self.add("inverse", Staged::<Mat4<T>>::inverse);
        self.add("svd3", Staged::<Mat3<T>>::svd);

        self.add("mul", Staged::<Quat<T>>::compose);
        self.add("quat_from_axis_angle", Staged::<Quat<T>>::from_axis_angle);
        self.add("quat_to_axis_angle", Staged::<Quat<T>>::to_axis_angle);
        self.add("quat_to_matrix", Staged::<Quat<T>>::to_matrix);
        self.add("quat_inverse", Staged::<Quat<T>>::conjugate);
        self.add("quat_rotate", Staged::<Quat<T>>::rotate);
        self.add("quat_slerp", Staged::<Quat<T>>::slerp);

        self.add("mul", Staged::<Transform<T>>::compose);
        self.add("transform_inverse", Staged::<Transform<T>>::inverse);
        self.add("transform_point", Staged::<Transform<T>>::transform_point);
        self.add("transform_vector", Staged::<Transform<T>>::transform_vector);
    }
}

impl Default for Table {
    // Being inline, the entries are compiled only by a crate that makes a table.
    #[inline]
    fn default() -> Self {
        let mut table = Table(vec![]);
        table.add_floats::<f32>();
        table.add_floats::<f64>();
        table.add("noise", |state, x: Staged<f32>| noise::staged(state, x));
        table.add("noise", |state, xy: Staged<Vec2>| noise::staged(state, xy));
        table.add("noise", |state, xyz: Staged<Vec3>| noise::staged(state, xyz));
        table.add("noise", |state, xyzt: Staged<Vec4>| noise::staged(state, xyzt));
        table.add("rand_init", seed::staged);
        table.add_draw("randu", randu::staged);
        table.add_draw("randi", randi::staged);
        table.add_draw("randi", randi_range::staged);
        table.add_draw("randf", randf::staged);
        table.add_draw("randf", randf_range::staged);
        table.add_draw("randn", randn::staged);
        table
    }
}

/// A value, or a tuple of values.
trait Typed {
    fn types() -> Vec<Type>;
}

macro_rules! typed {
    ($([$($generics:tt)*] $ty:ty: $types:expr;)*) => {$(
        impl<$($generics)*> Typed for $ty {
            fn types() -> Vec<Type> {
                $types.into()
            }
        }
    )*};
}

typed! {
    [T: Number] T: [Type::Scalar(T::DTYPE)];
    [T: Number, const N: usize] Vector<T, N>: [Type::Vector(T::DTYPE, N)];
    [T: Number, const R: usize, const C: usize] Matrix<T, R, C>: [Type::Matrix(T::DTYPE, R, C)];
    [T: Number] Quat<T>: [Type::Quat(T::DTYPE)];
    [T: Float] Transform<T>: [Type::Transform(T::DTYPE)];
    [A: Typed, B: Typed] (A, B): [A::types(), B::types()].concat();
    [A: Typed, B: Typed, C: Typed] (A, B, C): [A::types(), B::types(), C::types()].concat();
}

/// The IR copy of a function. `Signature` is its result and its parameters.
trait Entry<Signature> {
    fn function(self, name: &'static str, advances_state: bool) -> Function;
}

fn argument<T>(registers: &[Reg], is_reference: bool) -> Staged<T> {
    let place = Staged::holding(registers.to_vec());
    if is_reference { borrow(place) } else { read(place) }
}

macro_rules! entries {
    ($([$($parameter:ident $position:literal),*])*) => {$(
        impl<F, R: Typed, $($parameter: Typed),*> Entry<(R, $($parameter),*)> for F
        where
            F: Fn($(Staged<$parameter>),*) -> Staged<R> + Send + Sync + 'static,
        {
            fn function(self, name: &'static str, advances_state: bool) -> Function {
                let parameters: &[Vec<Type>] = &[$($parameter::types()),*];
                let body: Body = Box::new(move |arguments| {
                    self($(argument(&arguments[$position], advances_state && $position == 0)),*).registers()
                });
                Function { name, parameters: parameters.concat(), results: R::types(), advances_state, body }
            }
        }
    )*};
}

entries!([A 0] [A 0, B 1] [A 0, B 1, C 2]);
