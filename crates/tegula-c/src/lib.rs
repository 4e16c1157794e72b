//! `libtegula`: Tegula's C API, and ONNX Runtime's.
