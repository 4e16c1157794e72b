"""What a call through ONNX Runtime's C API costs, in our library and in its own."""
