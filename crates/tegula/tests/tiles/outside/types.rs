//! What rustc's type checker refuses.
#![allow(unused)]

use tegula::tile::{self, Array, Mat3, Value, Vec2, Vec3};

#[derive(Clone, Copy, Value)]
#[repr(C)]
struct Body {
    mass: f32,
}

fn plain(x: f32) -> f32 {
    x
}

#[tegula::kernel]
fn wrong_shapes(x: &Array<f32, 1>) {
    x.load(4, 0) + x.load(8, 0); //~ once: two tiles must have one shape
    tile::ones([2, 3]).matmul(tile::ones([4, 2])); //~ expected `3`, found `4`
    x.load([2, 2], 0); //~ has more axes than the 1 that there are here
    tile::ones([2, 3]).sum_axis(2); //~ has no axis 2
}

#[tegula::kernel]
fn wrong_composites(v: Vec2, body: Body) {
    tile::full::<Vec2<f64>>(4, v); //~ cannot fill a tile of
    tile::full::<Vec3>(4, v); //~ cannot fill a tile of
    tile::full::<f32>(4, body); //~ cannot fill a tile of
    tile::full::<Body>(4, 1.0); //~ cannot fill a tile of
    v < v; //~ once: have no order
}

#[tegula::kernel]
fn no_promotion(x: &Array<f32, 1>, n: i32) {
    x.load(4, 0) * n; //~ once: nothing is promoted
    n.exp(); //~ once: not defined for elements of type `i32`
}

#[tegula::kernel]
fn wrong_assignments(x: &mut Array<f32, 2>, n: i32) {
    x[(n, n)] = 1.0; //~ write `a[i]` or `a[[i, j]]`
    x[[0, 0]] = n; //~ expected `f32`, found `i32`
    x[[0, 0]] += n + 1; //~ once: nothing is promoted
}

#[tegula::kernel]
fn read_only(x: &Array<f32, 1>) {
    x[0] = 1.0; //~ cannot borrow `*x` as mutable
}

#[tegula::kernel]
fn read_only_rows(x: &Array<f32, 2>, y: &mut Array<f32, 2>) {
    x.row_mut(0)[0] = 1.0; //~ once: cannot borrow `*x` as mutable
    y.row(0)[0] = 1.0; //~ once: as mutable
}

#[tegula::kernel]
fn not_a_helper(x: f32) {
    plain(x); //~ once: a_helper_needs_the_func_attribute
}

#[tegula::kernel]
fn products(m: Mat3, v: Vec3) {
    m * v; //~ once: `m.apply(v)`
    m * m; //~ once: `a.matmul(b)`
}

#[tegula::kernel]
fn single_values(x: &Array<f32, 1>, n: i32) {
    x.load(4, 0).sum()[0]; //~ once: a single `f32` has no elements to index
    n * 0.5; //~ once: a float literal cannot be a `i32`
}

#[tegula::kernel]
fn incomplete(n: i32) {
    let m = match n { 0 => 1, 1.. => 2 }; //~ once: non-exhaustive patterns
}

fn main() {}
