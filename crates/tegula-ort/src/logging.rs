//! Messages for the caller's logger, or else for standard error.

use std::ffi::CString;
use std::io::Write;

use ort_sys::OrtLoggingLevel::{self, *};

use crate::ffi::{Address, LogFunction};
use crate::status::c_string;

#[derive(Clone)]
pub struct Logger {
    pub id: CString,
    /// The least severity that is shown.
    pub level: i32,
    /// The caller's function, with its state.
    pub sink: Option<(LogFunction, Address)>,
}

impl Logger {
    pub fn info(&self, message: &str) {
        self.log(ORT_LOGGING_LEVEL_INFO, 'I', message);
    }

    pub fn warn(&self, message: &str) {
        self.log(ORT_LOGGING_LEVEL_WARNING, 'W', message);
    }

    fn log(&self, level: OrtLoggingLevel, letter: char, message: &str) {
        match self.sink {
            _ if (level as i32) < self.level => {}
            Some((function, state)) => function.call(state, level, &self.id, &c_string(message)),
            // A closed stream is no reason to fail the call.
            None => drop(writeln!(std::io::stderr(), "[{letter}:tegula:{}] {message}", self.id.to_string_lossy())),
        }
    }
}
