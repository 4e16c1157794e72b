use std::fmt;
use std::sync::Arc;

/// A place in a kernel's source, in whatever language that is written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub file: Arc<str>,
    pub line: u32,
    /// 0 if it is not known.
    pub column: u32,
    /// Tells apart the accesses of one statement, in a program that is being differentiated. Otherwise it is 0.
    pub access: u32,
}

impl Location {
    /// The place in Rust source from which this is called.
    #[track_caller]
    pub fn caller() -> Location {
        let caller = std::panic::Location::caller();
        Location { file: caller.file().into(), line: caller.line(), column: caller.column(), access: 0 }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        if self.column > 0 { write!(f, ":{}", self.column) } else { Ok(()) }
    }
}
