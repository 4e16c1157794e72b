//! What the macros refuse.
#![allow(unused)]

use tegula::tile::{self, Array, Value};

#[tegula::kernel]
fn run_time_shape(n: i32) {
    tile::full([2, n], 1.0); //~ fixed at compile time, but `n` is a run-time value
}

#[tegula::kernel]
fn five_axes() {
    tile::zeros([1, 1, 1, 1, 1]); //~ a tile has 1 to 4 axes
}

#[tegula::kernel]
fn matching(n: i32) {
    let m = match n { Some(n) => n, _ => 1 }; //~ once: a kernel cannot match this pattern
}

#[tegula::kernel]
fn either_side(n: i32) {
    let m = match (n, n) { (0, m) | (m, _) => m }; //~ once: the sides of `|` bind no names
}

#[tegula::kernel]
fn logarithm(x: f32) {
    x.log(); //~ once: use `ln()`
}

#[tegula::kernel]
fn allocating() {
    let list = vec![1]; //~ the macros in a kernel are
}

#[tegula::kernel]
fn iterating(x: &Array<f32, 1>) {
    for value in x.iter() {} //~ runs over `a..b` or `a..=b`
}

#[tegula::kernel]
fn conditional() {
    #[cfg(test)] //~ has no `#[cfg]`
    println!("testing");
}

#[tegula::func]
fn indexing(x: &Array<f32, 1>, i: i32) -> f32 {
    x[i as usize] //~ kernels index and count with `i32`
}

#[tegula::func]
fn asking() -> [i32; 1] {
    tile::position() //~ only a kernel knows where it runs
}

#[derive(Clone, Copy, Value)]
struct Unordered { //~ needs `#[repr(C)]`
    x: f32,
}

fn main() {}
