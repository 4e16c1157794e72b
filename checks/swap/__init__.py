"""Programs that were built for ONNX Runtime, run with Tegula's library in the place of its own."""
