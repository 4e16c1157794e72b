//! Drives the binary as a user does.

mod bench;
mod inspect;
mod models;
mod npy;
mod run;
mod shell;
mod tasks;
