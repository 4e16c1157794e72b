//! Finding NVRTC and cuBLASLt. A library of CUDA 13 needs a driver for 13, and one of CUDA 12 works with either, so the
//! driver decides. cudarc's own loader would take whichever it finds first.

use std::ffi::c_int;

use libloading::Library;
use tegula_core::{Result, error};

/// The oldest major version of CUDA that is supported.
pub const OLDEST: c_int = 12;

pub struct Wanted {
    pub title: &'static str,
    /// The file's name without prefix, suffix or version.
    pub stem: &'static str,
    /// What follows the major version in the name of the DLL.
    pub windows_suffix: &'static str,
    /// pip's package for CUDA 13. That for CUDA 12 ends in `-cu12`.
    pub package: &'static str,
}

impl Wanted {
    /// Loads the newest installed version that a driver for CUDA `newest` can run and that `adopt` accepts.
    pub fn load<T>(&self, newest: c_int, adopt: impl Fn(Library) -> Result<T>) -> Result<T> {
        let Wanted { title, stem, windows_suffix, package } = self;
        let mut refusal = None;
        for major in (OLDEST..=newest).rev() {
            let name = if cfg!(windows) {
                format!("{stem}64_{major}{windows_suffix}.dll")
            } else {
                format!("lib{stem}.so.{major}")
            };
            // SAFETY: loading the vendor's library runs only its own initialisers.
            match unsafe { Library::new(&name) }.map(&adopt) {
                Ok(Ok(adopted)) => return Ok(adopted),
                Ok(Err(error)) => _ = refusal.get_or_insert(error.context(name)),
                Err(_) => {}
            }
        }
        let suffix = if newest == OLDEST { "-cu12" } else { "" };
        Err(refusal.unwrap_or_else(|| {
            let advice = format!("install pip's `{package}{suffix}` and put its `lib` folder on LD_LIBRARY_PATH");
            error!(Unavailable, "{title} (lib{stem}) is not installed for this driver's CUDA {newest}: {advice}")
        }))
    }
}

/// Declares a struct of a library's functions, and `new`, which finds them.
macro_rules! functions {
    (struct $name:ident { $($function:ident($($argument:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case, clippy::type_complexity)]
        struct $name {
            $($function: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl $name {
            /// The library stays loaded for good.
            fn new(library: libloading::Library) -> tegula_core::Result<Self> {
                let library = std::mem::ManuallyDrop::new(library);
                Ok(Self {$(
                    // SAFETY: the signature is that of the vendor's header.
                    $function: *unsafe { library.get(stringify!($function)) }.map_err(|_| {
                        tegula_core::error!(Unavailable, "it lacks `{}`", stringify!($function))
                    })?,
                )*})
            }
        }
    };
}
pub(super) use functions;
