//! The names that programs import from ONNX Runtime's library. `tegula-ort` is what lies behind them.

use std::ffi::{c_char, c_int, c_void};

use tegula_ort::sys::{OrtApiBase, OrtSessionOptions, OrtStatusPtr};
use tegula_ort::{PROVIDER_FUNCTIONS, absent_provider};

#[unsafe(no_mangle)]
extern "system" fn OrtGetApiBase() -> &'static OrtApiBase {
    tegula_ort::api_base()
}

macro_rules! providers {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "system" fn $name(options: *mut OrtSessionOptions, setting: c_int) -> OrtStatusPtr {
            // SAFETY: it asks of its caller just what this does.
            unsafe { (PROVIDER_FUNCTIONS.$name)(options, setting) }
        }
    )*};
}

providers!(OrtSessionOptionsAppendExecutionProvider_CPU, OrtSessionOptionsAppendExecutionProvider_CUDA);

/// A program that imports one of these would not even start without it, whether or not it chooses that provider.
macro_rules! absent_providers {
    ($($name:ident($($setting:ty),*),)*) => {$(
        #[unsafe(no_mangle)]
        extern "system" fn $name(_: *mut OrtSessionOptions, $(_: $setting),*) -> OrtStatusPtr {
            absent_provider(stringify!($name))
        }
    )*};
}

absent_providers! {
    OrtSessionOptionsAppendExecutionProvider_ACL(bool),
    OrtSessionOptionsAppendExecutionProvider_CoreML(u32),
    OrtSessionOptionsAppendExecutionProvider_DML(c_int),
    OrtSessionOptionsAppendExecutionProviderEx_DML(*mut c_void, *mut c_void),
    OrtSessionOptionsAppendExecutionProvider_Dnnl(c_int),
    OrtSessionOptionsAppendExecutionProvider_MIGraphX(c_int),
    OrtSessionOptionsAppendExecutionProvider_Nnapi(u32),
    OrtSessionOptionsAppendExecutionProvider_OpenVINO(*const c_char),
    OrtSessionOptionsAppendExecutionProvider_ROCM(c_int),
    OrtSessionOptionsAppendExecutionProvider_Tensorrt(c_int),
}
