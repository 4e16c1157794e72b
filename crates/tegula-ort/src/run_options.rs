//! `OrtRunOptions`. Of its settings, termination and profiling have an effect, and the others are read back.

use std::ffi::{CStr, CString, c_int};
use std::path::PathBuf;

use crate::pairs::Pairs;
use crate::status::Result;
use crate::switch::Switch;

#[derive(Default)]
pub struct RunOptions {
    termination: Switch,
    profile_prefix: Option<PathBuf>,
    tag: CString,
    verbosity: c_int,
    level: Option<c_int>,
    entries: Pairs,
}

/// What a run takes from its options as it starts.
#[derive(Default)]
pub struct RunSettings {
    pub options: tegula::RunOptions,
    pub profile_prefix: Option<PathBuf>,
}

impl From<Option<&RunOptions>> for RunSettings {
    #[inline]
    fn from(options: Option<&RunOptions>) -> Self {
        options.map_or_else(Self::default, |options| Self {
            options: options.termination.run_options(),
            profile_prefix: options.profile_prefix.clone(),
        })
    }
}

impl RunOptions {
    /// Another thread calls this during a run.
    pub fn terminate<const IS_ON: bool>(&self) {
        self.termination.set(IS_ON);
    }

    pub fn enable_profiling(&mut self, prefix: PathBuf) {
        self.profile_prefix = Some(prefix);
    }

    pub fn disable_profiling(&mut self) {
        self.profile_prefix = None;
    }

    pub fn set_tag(&mut self, tag: Option<&CStr>) {
        self.tag = tag.unwrap_or_default().into();
    }

    pub fn tag(&self) -> &CStr {
        &self.tag
    }

    pub fn set_verbosity(&mut self, verbosity: c_int) {
        self.verbosity = verbosity;
    }

    pub fn verbosity(&self) -> c_int {
        self.verbosity
    }

    pub fn set_log_level(&mut self, level: c_int) {
        self.level = Some(level);
    }

    pub fn log_level(&self) -> c_int {
        self.level.unwrap_or(-1)
    }

    pub fn add_entry(&mut self, key: &CStr, value: &CStr) -> Result<()> {
        self.entries.insert(key, value)
    }

    pub fn entry(&self, key: &CStr) -> Option<&CStr> {
        self.entries.get(key)
    }
}
