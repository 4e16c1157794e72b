//! Values in the IR copy, and their parts.

use std::marker::PhantomData;
use std::ops::Range;

use crate::builder::{self, define, effect, refuse, register};
use crate::ir::{Compare, Op, Reg, Register};
use crate::library::index::checked;
use crate::library::stack::Stack;
use crate::types::composite::{Matrix, Quat, Vector};
use crate::types::number::Number;
use crate::types::shape::TileShape;
use crate::types::tile::Tile;
use crate::types::value::{Value, fields};

/// Stands for a `T`: one register for each of its scalar fields.
///
/// If those are mutable, it is a place, and [`read`] copies it. A reference is a place that `read` leaves alone.
pub struct Staged<T> {
    /// Where its registers start among the builder's handles, or its place among the builder's arrays.
    pub(super) start: usize,
    len: usize,
    pub(super) is_reference: bool,
    stands_for: PhantomData<fn() -> T>,
}

impl<T> Clone for Staged<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Staged<T> {}

impl<T> Staged<T> {
    pub(crate) fn holding(registers: Vec<Reg>) -> Self {
        Self { len: registers.len(), ..Self::numbered(intern(registers)) }
    }

    pub(super) fn numbered(start: usize) -> Self {
        Self { start, len: 0, is_reference: false, stands_for: PhantomData }
    }

    pub(crate) fn registers(self) -> Vec<Reg> {
        handles(self.start..self.start + self.len)
    }

    /// The register of a scalar, or of a tile of scalars.
    pub(crate) fn register(self) -> Reg {
        self.registers()[0]
    }

    pub(crate) fn retype<U>(self) -> Staged<U> {
        self.part(0..self.len)
    }

    fn part<U>(self, fields: Range<usize>) -> Staged<U> {
        Staged { len: fields.len(), ..Staged::numbered(self.start + fields.start) }
    }

    /// The registers of a value that is about to be kept in other registers.
    pub(super) fn by_value(self) -> Vec<Reg> {
        if self.is_reference {
            refuse("a reference can be named and passed on, but not reassigned, chosen between or put in a tuple");
        }
        self.registers()
    }

    pub fn as_operand(&self) -> &Self {
        self
    }

    pub fn as_receiver(self) -> Self {
        borrow(self)
    }
}

fn intern(registers: Vec<Reg>) -> usize {
    builder::with(|builder| {
        let start = builder.handles.len();
        builder.handles.extend(registers);
        start
    })
}

fn handles(range: Range<usize>) -> Vec<Reg> {
    builder::with(|builder| builder.handles.get(range).unwrap_or_default().to_vec())
}

/// A type that fits in registers.
#[diagnostic::on_unimplemented(message = "a kernel cannot hold a `{Self}`")]
pub trait Kind {
    fn registers() -> Vec<Register>;
}

impl<T: Value> Kind for T {
    fn registers() -> Vec<Register> {
        fields::<T>().into_iter().map(|(_, dtype)| Register::scalar(dtype)).collect()
    }
}

impl<T: Value, S: TileShape> Kind for Tile<T, S> {
    fn registers() -> Vec<Register> {
        T::registers().into_iter().map(|field| Register::new(field.dtype, S::EXTENTS)).collect()
    }
}

impl<T: Value, S: TileShape> Kind for Stack<T, S> {
    fn registers() -> Vec<Register> {
        <(Tile<T, S>, i32)>::registers()
    }
}

/// A type with numbered fields.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a tuple of up to 8 values or tiles")]
pub trait Items: Sized {
    type Staged;

    fn split(whole: Staged<Self>) -> Self::Staged;
}

/// A tuple of staged values.
pub trait Tuple {
    type Whole;

    fn registers(self) -> Vec<Reg>;
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        tuples!(@ $first $($rest)*);
        tuples!($($rest)*);
    };
    (@ $($item:ident)+) => {
        impl<$($item: Kind),+> Kind for ($($item,)+) {
            fn registers() -> Vec<Register> {
                [$($item::registers()),+].concat()
            }
        }

        impl<$($item: Kind),+> Items for ($($item,)+) {
            type Staged = ($(Staged<$item>,)+);

            fn split(whole: Staged<Self>) -> Self::Staged {
                let mut end = 0;
                let mut next = |len: usize| {
                    end += len;
                    end - len..end
                };
                ($(whole.part(next($item::registers().len())),)+)
            }
        }

        impl<$($item),+> Tuple for ($(Staged<$item>,)+) {
            type Whole = ($($item,)+);

            #[allow(non_snake_case)]
            fn registers(self) -> Vec<Reg> {
                let ($($item,)+) = self;
                [$($item.by_value()),+].concat()
            }
        }
    };
}

tuples!(A B C D E F G H);

impl Tuple for () {
    type Whole = ();

    fn registers(self) -> Vec<Reg> {
        vec![]
    }
}

impl<T: Value, S: TileShape> Items for Stack<T, S> {
    type Staged = (Staged<Tile<T, S>>, Staged<i32>);

    fn split(whole: Staged<Self>) -> Self::Staged {
        items::<(Tile<T, S>, i32)>(whole.retype())
    }
}

macro_rules! wrappers {
    ($([$($size:ident),*] $ty:ty: $inner:ty;)*) => {$(
        impl<T: Number $(, const $size: usize)*> Items for $ty {
            type Staged = (Staged<$inner>,);

            fn split(whole: Staged<Self>) -> Self::Staged {
                (whole.retype(),)
            }
        }

        impl<T: Number $(, const $size: usize)*> $ty {
            /// The IR copy of the constructor.
            #[doc(hidden)]
            pub fn staged(components: Staged<$inner>) -> Staged<Self> {
                components.retype()
            }
        }
    )*};
}

wrappers! {
    [N] Vector<T, N>: [T; N];
    [R, C] Matrix<T, R, C>: [[T; C]; R];
    [] Quat<T>: [T; 4];
}

pub fn unit() -> Staged<()> {
    Staged::numbered(0)
}

pub fn tuple<T: Tuple>(items: T) -> Staged<T::Whole> {
    Staged::holding(items.registers())
}

pub fn items<T: Items>(whole: Staged<T>) -> T::Staged {
    T::split(whole)
}

pub fn array<T: Value, const N: usize>(elements: [Staged<T>; N]) -> Staged<[T; N]> {
    Staged::holding(elements.into_iter().flat_map(Staged::by_value).collect())
}

pub fn elements<T: Value, const N: usize>(whole: Staged<[T; N]>) -> [Staged<T>; N] {
    let len = fields::<T>().len();
    std::array::from_fn(|i| whole.part(i * len..(i + 1) * len))
}

/// A struct before its fields are set. The closure is never called: it only names the type.
pub fn blank<T: Value>(_: impl FnOnce() -> T) -> Staged<T> {
    super::operators::constant(T::ZERO)
}

/// A field in the closure that [`blank`] takes.
pub fn absent<T: Value>() -> T {
    T::ZERO
}

impl<T: Value> Staged<T> {
    /// Applying the accessor to a real `T` shows where the field lies.
    fn fields_of<F: Value>(accessor: impl FnOnce(&T) -> &F) -> Range<usize> {
        let whole = T::ZERO;
        let offset = std::ptr::from_ref(accessor(&whole)).addr() - std::ptr::from_ref(&whole).addr();
        let first = fields::<T>().partition_point(|field| field.0 < offset);
        first..first + fields::<F>().len()
    }

    pub fn field<F: Value>(self, accessor: impl FnOnce(&T) -> &F) -> Staged<F> {
        self.part(Self::fields_of(accessor))
    }

    pub fn with_field<F: Value>(self, accessor: impl FnOnce(&T) -> &F, value: Staged<F>) -> Self {
        let mut registers = self.registers();
        registers.splice(Self::fields_of(accessor), value.registers());
        Self::holding(registers)
    }
}

/// Registers cannot be indexed, so a subscript that is not constant chooses among them all.
impl<T: Value, const N: usize> Staged<[T; N]> {
    fn choices(self, index: Staged<i32>) -> impl Iterator<Item = (Reg, Vec<Reg>)> {
        let index = checked::staged(array([index]), Staged::holding(vec![builder::index(N)])).register();
        let choice = move |(i, element): (usize, Staged<T>)| {
            (builder::compare(Compare::Eq, index, builder::index(i)), element.registers())
        };
        elements(self).into_iter().enumerate().map(choice)
    }

    pub fn len(self) -> Staged<i32> {
        super::operators::constant(N)
    }

    pub fn subscript(self, index: Staged<i32>) -> Staged<T> {
        let mut chosen = blank(|| T::ZERO).registers();
        for (is_chosen, element) in self.choices(index) {
            chosen.iter_mut().zip(element).for_each(|(chosen, own)| *chosen = builder::select(is_chosen, own, *chosen));
        }
        Staged::holding(chosen)
    }

    pub fn set_subscript(self, index: Staged<i32>, value: Staged<T>) -> Staged<()> {
        for (is_chosen, element) in self.choices(index).filter(|choice| builder::known(choice.0) != Some(false.into()))
        {
            let new =
                value.registers().into_iter().zip(&element).map(|(new, &old)| builder::select(is_chosen, new, old));
            assign_registers(&element, &new.collect::<Vec<_>>());
        }
        unit()
    }
}

pub fn read<T>(place: Staged<T>) -> Staged<T> {
    if place.is_reference || place.len == 0 { place } else { Staged::holding(snapshots(place.registers())) }
}

fn snapshots(registers: Vec<Reg>) -> Vec<Reg> {
    registers.into_iter().map(builder::snapshot).collect()
}

pub fn variable<T>(value: Staged<T>) -> Staged<T> {
    Staged::holding(mutable_copies(value.by_value()))
}

fn mutable_copies(registers: Vec<Reg>) -> Vec<Reg> {
    registers.into_iter().map(|reg| define(Op::Copy, &[reg], Register { mutable: true, ..register(reg) })).collect()
}

pub fn assign<T>(place: Staged<T>, value: Staged<T>) -> Staged<()> {
    assign_registers(&place.registers(), &value.by_value());
    unit()
}

pub(super) fn assign_registers(targets: &[Reg], sources: &[Reg]) {
    targets.iter().zip(sources).for_each(|(&target, &source)| mutate(Op::Assign, &[target, source]));
}

/// Records an operation that changes its first operand.
pub(crate) fn mutate(op: Op, operands: &[Reg]) {
    if !register(operands[0]).mutable {
        refuse("only a variable can be changed: give this value a name with `let mut`");
    }
    effect(op, operands);
}

pub fn borrow<T>(place: Staged<T>) -> Staged<T> {
    Staged { is_reference: true, ..place }
}

pub fn dereference<T>(reference: Staged<T>) -> Staged<T> {
    Staged { is_reference: false, ..reference }
}
