//! The tables of functions through which C reaches this crate.

mod api;
mod companions;

use std::ffi::{CStr, CString, c_int};
use std::io::Write;
use std::sync::LazyLock;

use ort_sys::{OrtApi, OrtApiBase, OrtSessionOptions, OrtStatusPtr};

use crate::ffi::{Failure, Pointer};
use crate::providers;
use crate::status::c_string;

/// The release of ONNX Runtime whose interface this is, as in `python/tegula/_environment.py`.
const VERSION: &CStr = c"1.32.0";
pub const API_VERSION: u32 = 32;

/// Fills a struct of function pointers. Since it is a struct literal, no entry can be missing or given twice.
macro_rules! table {
    ($table:ident {
        $(implemented { $($name:ident: $function:expr,)* })?
        $(no_effect { $($setter:ident)* })?
        $(absent_providers { $($absent:ident)* })?
        $(not_implemented { $($missing:ident)* })?
    }) => {
        $table {
            $($($name: table!($name as Name in $crate::ffi::entry::<Name, _, _, _>($function)),)*)?
            $($($setter: table!($setter as Name in $crate::ffi::Setter::<Name>::NO_EFFECT),)*)?
            $($($absent: table!($absent as Name in $crate::ffi::Stub::<Name>::ABSENT_PROVIDER),)*)?
            $($($missing: table!($missing as Name in $crate::ffi::Stub::<Name>::NOT_IMPLEMENTED),)*)?
        }
    };
    ($name:ident as $Name:ident in $entry:expr) => {{
        struct $Name;
        impl $crate::ffi::Name for $Name {
            const NAME: &str = stringify!($name);
        }
        $entry
    }};
}
use table;

/// What `OrtGetApiBase` returns.
pub fn api_base() -> &'static OrtApiBase {
    static BASE: OrtApiBase = table!(OrtApiBase { implemented { GetApi: api, GetVersionString: version, } });
    &BASE
}

fn api(version: u32) -> Option<Pointer<OrtApi>> {
    if (1..=API_VERSION).contains(&version) {
        return Some(Pointer((&raw const api::API).cast()));
    }
    // Most callers go on to crash on the null, so this is all that their users will see.
    let _ = writeln!(std::io::stderr(), "Tegula has ONNX Runtime's API versions 1 to {API_VERSION}, but not {version}");
    None
}

fn version() -> &'static CStr {
    VERSION
}

fn build_info() -> &'static CStr {
    static INFO: LazyLock<CString> = LazyLock::new(|| {
        let (ours, theirs) = (env!("CARGO_PKG_VERSION"), VERSION.to_string_lossy());
        c_string(&format!("Tegula {ours}, with the interface of ONNX Runtime {theirs}"))
    });
    &INFO
}

/// The functions that programs import from the library by name, beside `OrtGetApiBase`.
#[allow(non_snake_case)]
pub struct ProviderFunctions {
    /// Takes whether to use an arena.
    pub OrtSessionOptionsAppendExecutionProvider_CPU: Append,
    /// Takes the device's number.
    pub OrtSessionOptionsAppendExecutionProvider_CUDA: Append,
}

type Append = unsafe extern "system" fn(*mut OrtSessionOptions, c_int) -> OrtStatusPtr;

/// What the library exports under those names.
pub static PROVIDER_FUNCTIONS: ProviderFunctions = table! {
    ProviderFunctions {
        implemented {
            OrtSessionOptionsAppendExecutionProvider_CPU: providers::append_cpu,
            OrtSessionOptionsAppendExecutionProvider_CUDA: providers::append_cuda_device,
        }
    }
};

/// The error of such a function whose provider Tegula lacks.
pub fn absent_provider(function: &str) -> OrtStatusPtr {
    OrtStatusPtr::failure(providers::absent(function))
}
