//! Reading and writing the arrays that a kernel is given.

use tegula_core::DType::{self, Bool, U32, U64};
use tegula_tile::ir::{Access, Atomic, Binary, Compare, Field, Reg};

use super::code::{Expr, Place, Space, Stmt, Var, index};
use super::scalars::machine;
use super::spread::{Spread, VECTOR_BYTES};
use super::tiles::At;
use super::{Lowering, Role, Value};

/// A tile, and the box of an array that it is moved to or from.
struct Window {
    field: Field,
    dtype: DType,
    tile: Value,
    extents: &'static [usize],
    corner: Vec<Expr>,
}

impl Window {
    /// Coordinates wrap, so those below zero count as too large.
    fn coordinates(&self, element: &Expr) -> Vec<Expr> {
        let (mut coordinates, mut stride) = (self.corner.clone(), 1);
        for ((axis, &extent), coordinate) in self.extents.iter().enumerate().rev().zip(coordinates.iter_mut().rev()) {
            let steps = element.clone() / stride;
            *coordinate = coordinate.clone() + if axis == 0 { steps } else { steps % extent };
            stride *= extent;
        }
        coordinates
    }

    fn elements(&self) -> usize {
        self.extents.iter().product()
    }
}

impl Lowering<'_> {
    fn dtype(&self, Field { parameter, field }: Field) -> DType {
        self.program.parameters[parameter].element.fields[field].1
    }

    fn coordinates(&self, registers: &[Reg]) -> Vec<Expr> {
        registers.iter().map(|&reg| self.scalar(reg).convert(U32)).collect()
    }

    fn contains(&self, Field { parameter, .. }: Field, coordinates: &[Expr]) -> Expr {
        let inside =
            |(axis, at): (usize, &Expr)| at.clone().compare(Compare::Lt, self.arguments.extent(parameter, axis));
        coordinates.iter().enumerate().map(inside).fold(Expr::constant(Bool, true), |all, one| all & one)
    }

    fn place(&self, Field { parameter, field }: Field, coordinates: &[Expr]) -> Place {
        let (offset, dtype) = self.program.parameters[parameter].element.fields[field];
        let step = |(axis, at): (usize, &Expr)| {
            at.clone().convert(self.target.address()) * self.arguments.stride(parameter, axis)
        };
        let address =
            coordinates.iter().enumerate().map(step).fold(self.arguments.first_byte(parameter), |sum, one| sum + one);
        Place { space: self.space(Role::Array(parameter)), address: address + offset, bytes: dtype.size() }
    }

    pub fn space(&self, role: Role) -> Space {
        Space::Binding(
            self.bindings.iter().position(|binding| binding.role == role).expect("each role that is used is bound"),
        )
    }

    /// What `access` gives for the element at `coordinates`, or else `outside`.
    fn if_inside(
        &mut self,
        field: Field,
        coordinates: &[Expr],
        outside: Expr,
        access: impl FnOnce(&mut Self, Place) -> Expr,
    ) -> Expr {
        let result = self.variable(outside);
        self.when(self.contains(field, coordinates), |this| {
            let value = access(this, this.place(field, coordinates));
            this.assign(&result, value);
        });
        result
    }

    fn read_or(&mut self, field: Field, coordinates: &[Expr], padding: Expr) -> Expr {
        self.if_inside(field, coordinates, padding, |this, place| {
            let bits = this.load_bits(place);
            this.decode(this.dtype(field), bits)
        })
    }

    fn write_at(&mut self, field: Field, coordinates: &[Expr], value: Expr) {
        let (place, bits) = (self.place(field, coordinates), self.encode(self.dtype(field), value));
        self.when(self.contains(field, coordinates), |this| this.store_bits(place, bits));
    }

    pub fn read(&mut self, field: Field, operands: &[Reg]) -> Expr {
        let (dtype, coordinates) = (self.dtype(field), self.coordinates(operands));
        let read = |this: &mut Self| this.read_or(field, &coordinates, Expr::constant(machine(dtype), 0));
        // Another block may write between two lanes' reads, and they must not part ways over it.
        if self.program.parameters[field.parameter].access == Access::Write {
            self.broadcast(dtype, read)
        } else {
            read(self)
        }
    }

    pub fn write(&mut self, field: Field, operands: &[Reg]) {
        self.once(|this| this.write_at(field, &this.coordinates(&operands[1..]), this.scalar(operands[0])));
    }

    pub fn update_element(&mut self, op: Binary, field: Field, operands: &[Reg]) {
        let (dtype, value) = (self.dtype(field), self.scalar(operands[0]));
        let coordinates = self.coordinates(&operands[1..]);
        let update = |this: &mut Self| {
            let place = this.place(field, &coordinates);
            if this.contended[field.parameter] {
                return this.combine_atomically(op, dtype, place, value);
            }
            let bits = this.load_bits(place.clone());
            let bits = this.combine_bits(op, dtype, bits, value);
            this.store_bits(place, bits);
        };
        self.once(|this| this.when(this.contains(field, &coordinates), update));
    }

    pub fn atomic(&mut self, op: Atomic, field: Field, operands: &[Reg]) -> Expr {
        let (dtype, value, expected) = (self.dtype(field), self.scalar(operands[0]), self.scalar(operands[1]));
        self.broadcast(dtype, |this| {
            let (coordinates, zero) = (this.coordinates(&operands[2..]), value.like(0));
            this.if_inside(field, &coordinates, zero, |this, place| this.atomically(op, dtype, place, value, expected))
        })
    }

    fn window(&self, field: Field, tile: Reg, corner: &[Reg]) -> Window {
        let (dtype, extents) = (self.dtype(field), self.program[tile].extents);
        Window { field, dtype, tile: self.tile(tile), extents, corner: self.coordinates(corner) }
    }

    pub fn load(&mut self, field: Field, result: Reg, operands: &[Reg]) {
        self.declare_tile(result);
        let (window, padding) = (self.window(field, result, &operands[1..]), self.scalar(operands[0]));
        self.transfer(&window, false, &mut |this, at, coordinates| {
            let value = this.read_or(field, coordinates, padding.clone());
            this.set_element(&window.tile, at, value);
        });
    }

    pub fn store(&mut self, field: Field, operands: &[Reg]) {
        let window = self.window(field, operands[0], &operands[1..]);
        self.transfer(&window, true, &mut |this, at, coordinates| {
            let value = this.element_of(&window.tile, at);
            this.write_at(field, coordinates, value);
        });
    }

    /// Moves a tile by wide accesses if it is all inside and aligned, and otherwise by `one` element at a time.
    fn transfer(&mut self, window: &Window, store: bool, one: &mut dyn FnMut(&mut Self, &At, &[Expr])) {
        let spread = Self::spread_of([&window.tile]);
        let mut by_element = |this: &mut Self| {
            this.each(window.elements(), spread, &mut |this, at| {
                let coordinates: Vec<_> =
                    window.coordinates(&at.element).into_iter().map(|at| this.share(at)).collect();
                one(this, &at, &coordinates);
            });
        };
        let (size, row) = (window.dtype.size(), window.extents[window.extents.len() - 1]);
        let wide = spread.unwrap_or(Spread::striped(window.elements(), self.lanes, VECTOR_BYTES / size));
        let width = wide.run().min(VECTOR_BYTES / size).min(1 << row.trailing_zeros());
        let is_whole_element = self.program.parameters[window.field.parameter].element.size == size;
        // A `bool` is not copied as it lies: it is written as 0 or 1.
        let keeps_bits = spread.is_some() || window.dtype != Bool;
        if !(self.target.is_cuda() && is_whole_element && keeps_bits && width > 1 && width * size >= 4) {
            return by_element(self);
        }
        let by_vector = |this: &mut Self| {
            this.each_run(wide, width, true, &mut |this, at| this.move_vector(window, &at, width, store))
        };
        self.phase(|this| this.branch(this.allows_vectors(window, width * size), by_vector, by_element));
    }

    fn allows_vectors(&self, window: &Window, bytes: usize) -> Expr {
        let (Window { field, corner, extents, dtype, .. }, rank) = (window, window.corner.len());
        let stride = |axis| self.arguments.stride(field.parameter, axis);
        let steps =
            (rank - extents.len()..rank - 1).map(stride).fold(self.place(*field, corner).address, |all, one| all | one);
        let inside =
            self.contains(*field, corner) & self.contains(*field, &window.coordinates(&index(window.elements() - 1)));
        inside & stride(rank - 1).equals(dtype.size()) & (steps % bytes).equals(0)
    }

    fn move_vector(&mut self, window: &Window, at: &At, width: usize, store: bool) {
        let bytes = width * window.dtype.size();
        let place = Place { bytes, ..self.place(window.field, &window.coordinates(&at.element)) };
        if let (&Value::Shared(tile), false, VECTOR_BYTES, true) =
            (&window.tile, store, bytes, self.target.tensor_cores)
        {
            return self.push(Stmt::CopyAsync { to: Place { bytes, ..tile.place(at.element.clone()) }, from: place });
        }
        let words = self.array(U32, bytes / 4);
        if !store {
            self.push(Stmt::Transfer { words, place: place.clone(), store });
        }
        match window.tile {
            Value::Shared(tile) => self.push(Stmt::Transfer {
                words,
                place: Place { bytes, ..tile.place(at.element.clone()) },
                store: !store,
            }),
            Value::Registers(var, _) => {
                let slots: Vec<_> = (0..width).map(|step| var.slot(at.slot.clone() + step)).collect();
                if store { self.pack(window.dtype, &slots, words) } else { self.unpack(window.dtype, words, &slots) }
            }
            _ => unreachable!("the program was verified"),
        }
        if store {
            self.push(Stmt::Transfer { words, place, store });
        }
    }

    fn pack(&mut self, dtype: DType, values: &[Expr], words: Var) {
        let size = dtype.size();
        for word in 0..values.len() * size / 4 {
            let bits = |position: usize| self.encode(dtype, values[4 * word / size + position].clone());
            let packed = match size {
                8 => (bits(0) >> (word % 2 * 32)).convert(U32),
                _ => (1..4 / size).fold(bits(0), |packed, position| packed | bits(position) << (8 * size * position)),
            };
            self.assign(&words.slot(index(word)), packed);
        }
    }

    fn unpack(&mut self, dtype: DType, words: Var, values: &[Expr]) {
        let size = dtype.size();
        for (value, byte) in values.iter().zip((0..).step_by(size)) {
            let word = |next: usize| words.slot(index(byte / 4 + next));
            let bits = match size {
                8 => word(0).convert(U64) | word(1).convert(U64) << 32,
                4 => word(0),
                _ => word(0) >> (byte % 4 * 8) & ((1 << (8 * size)) - 1),
            };
            self.assign(value, self.decode(dtype, bits));
        }
    }
}
