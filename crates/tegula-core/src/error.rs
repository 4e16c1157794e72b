use std::fmt::{self, Display};
use std::sync::Arc;

/// The result of anything in Tegula that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The broad kind of an [`Error`], for programs to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// The call's arguments or the model's inputs are wrong.
    InvalidArgument,
    /// A file is malformed.
    InvalidData,
    /// The request is valid, but Tegula does not implement it.
    Unsupported,
    /// A file or a model does not exist.
    NotFound,
    /// A device or a service cannot be reached.
    Unavailable,
    /// An allocation failed, or would exceed the memory limit.
    OutOfMemory,
    /// The run was cancelled or passed its deadline.
    Interrupted,
    /// The operating system refused a read or a write.
    Io,
    /// A bug in Tegula.
    Internal,
}

macro_rules! codes {
    ($($code:ident $name:literal => $status:ident,)*) => {
        /// The precise cause of an [`Error`]. Users see it as [`Error::code_name`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code { $($code,)* }

        impl Code {
            fn describe(self) -> (&'static str, Status) {
                match self { $(Code::$code => ($name, Status::$status),)* }
            }
        }
    };
}

codes! {
    InvalidArgument "INVALID_ARGUMENT" => InvalidArgument,
    NegativeExtent "NEGATIVE_EXTENT" => InvalidArgument,
    ExtentNotScalarInteger "EXTENT_NOT_SCALAR_INTEGER" => InvalidArgument,
    FillValueAbsent "FILL_VALUE_ABSENT" => InvalidArgument,
    FillNotBroadcastable "FILL_NOT_BROADCASTABLE" => InvalidArgument,
    PinnedRequiresCpu "PINNED_REQUIRES_CPU" => InvalidArgument,
    SizeOverflow "SIZE_OVERFLOW" => InvalidArgument,
    ShapeMismatch "SHAPE_MISMATCH" => InvalidArgument,
    DTypeMismatch "DTYPE_MISMATCH" => InvalidArgument,
    AxisOutOfRange "AXIS_OUT_OF_RANGE" => InvalidArgument,
    IndexOutOfRange "INDEX_OUT_OF_RANGE" => InvalidArgument,
    UnboundSymbol "UNBOUND_SYMBOL" => InvalidArgument,
    NotConcrete "NOT_CONCRETE" => InvalidArgument,
    WrongInputs "WRONG_INPUTS" => InvalidArgument,
    ContextExceeded "CONTEXT_EXCEEDED" => InvalidArgument,
    InvalidData "INVALID_DATA" => InvalidData,
    Unsupported "UNSUPPORTED" => Unsupported,
    NotFound "NOT_FOUND" => NotFound,
    Unavailable "UNAVAILABLE" => Unavailable,
    OutOfMemory "OUT_OF_MEMORY" => OutOfMemory,
    Cancelled "CANCELLED" => Interrupted,
    DeadlineExceeded "DEADLINE_EXCEEDED" => Interrupted,
    Io "IO" => Io,
    Internal "INTERNAL" => Internal,
}

/// What went wrong, where, and with which values.
#[derive(Clone)]
pub struct Error(Arc<(Code, String)>);

impl Error {
    #[doc(hidden)]
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self(Arc::new((code, message.into())))
    }

    /// An error that your own op can return for bad arguments. Its code is `INVALID_ARGUMENT`.
    pub fn invalid_argument(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    /// The broad kind of the error.
    pub fn status(&self) -> Status {
        self.code().describe().1
    }

    /// The precise cause as a stable name, such as `NEGATIVE_EXTENT`.
    pub fn code_name(&self) -> &'static str {
        self.code().describe().0
    }

    #[doc(hidden)]
    pub fn code(&self) -> Code {
        self.0.0
    }

    /// The same error, with its message prefixed by where it happened.
    #[cold]
    #[must_use]
    pub fn context(self, place: impl Display) -> Self {
        Self::new(self.code(), format!("{place}: {self}"))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

// `main() -> Result` and `unwrap` print this form, so it reads as a sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} [{}]", self.code_name())
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let code = if error.kind() == std::io::ErrorKind::NotFound { Code::NotFound } else { Code::Io };
        Self::new(code, error.to_string())
    }
}

/// Makes an [`Error`] from the name of a [`Code`] and a format string.
#[macro_export]
macro_rules! error {
    ($code:ident, $($message:tt)+) => { $crate::Error::new($crate::Code::$code, format!($($message)+)) };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let true = ($condition) else { $crate::bail!($($error)+) };
    };
}
