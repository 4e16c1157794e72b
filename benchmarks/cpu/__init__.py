"""Tegula beside ONNX Runtime and OpenVINO on the CPU. Run it as `python -m benchmarks.cpu`."""

import os
import sys

# Both peers report their use over the network unless they are told not to before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
