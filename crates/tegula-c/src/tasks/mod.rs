//! The tasks of `tegula::models`.
//!
//! They all have one form, so that a later release can add to them without breaking a program. Inputs are
//! `TegulaArgument`s, options go by name, and each result is lent to a callback as a struct that may gain fields.

mod classify;
mod conversation;
mod embed;
mod generate;
mod generation;
mod inputs;
mod load;
mod options;
mod spans;
mod transcribe;
mod vision;
