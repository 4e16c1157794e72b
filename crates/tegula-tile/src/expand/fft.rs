//! The discrete Fourier transform.

use std::f64::consts::TAU;

use crate::builder::{Tile, Value, Variable, constant, for_range, generate, repeat_while};
use crate::ir::Unary;

/// Stockham's algorithm, one prime factor at a time.
pub fn fft(parts: [Tile; 2], inverse: bool) -> [Tile; 2] {
    let (x, extents, dtype) = (parts.map(Tile::to_variable), parts[0].extents(), parts[0].dtype());
    let row_extent = &extents[extents.len() - 1..];
    let len = Value::index(row_extent[0]);
    let roots = generate(row_extent, |k| {
        // The smaller of two equal angles is the more exact.
        let turns = (k * 2).gt(len).choose(k - len, k).cast(dtype) / len.cast(dtype);
        let angle = turns * if inverse { TAU } else { -TAU };
        [Unary::Cos, Unary::Sin].map(|op| angle.unary(op))
    });
    let combine = |done: Value, radix: Value, number: Value| {
        let (k, spacing) = (number % len, len / radix);
        let (residue, group) = (k / done % radix, k / (done * radix));
        let first = number - k + k % done + done * group;
        let [real, imaginary] = [(); 2].map(|()| Variable::new(constant(0, dtype)));
        let root = Variable::new(done * group * residue);
        for_range(Value::index(0), radix, 1, |term| {
            let (position, turn) = (first + term * spacing, root.get());
            let ([a, b], [cos, sin]) = (x.map(|part| part.at(position)), roots.map(|part| part.at(turn)));
            real.set(real.get() + (a * cos - b * sin));
            imaginary.set(imaginary.get() + (a * sin + b * cos));
            root.set((turn + residue * spacing) % len);
        });
        [real.get(), imaginary.get()]
    };
    let [done, radix] = [1, 2].map(|first| Variable::new(Value::index(first)));
    let pass = || {
        repeat_while(|| (len / done.get() % radix.get()).ne(0), || radix.set(radix.get() + 1));
        let (run, factor) = (done.get(), radix.get());
        let next = generate(&extents, |number| combine(run, factor, number));
        x.iter().zip(next).for_each(|(part, next)| part.set(next));
        done.set(run * factor);
    };
    repeat_while(|| done.get().lt(len), pass);
    x
}
