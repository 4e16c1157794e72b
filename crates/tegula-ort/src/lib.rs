//! ONNX Runtime's C API, implemented on Tegula.
