//! Every kernel against a plain reference. One binary, since linking costs more than running.

mod attention;
mod codes;
mod conv;
mod int8;
mod math;
mod matmul;
mod narrow;
mod rows;
mod support;
mod threads;
