"""A kernel for a node that ONNX does not define. In ONNX's text format, `soft_cap.onnx` is:

<ir_version: 10, opset_import: ["": 21, "example": 1]>
soft_cap (float[batch, 3] x) => (float[batch, 3] y) {
    doubled = Add(x, x)
    capped = example.SoftCap<limit = 5.0>(doubled)
    y = Neg(capped)
}
"""

from pathlib import Path

import numpy as np

import tegula
import tegula.warp as wp


@wp.kernel
def cap(x: wp.array2d[float], limit: float, out: wp.array2d[float]) -> None:
    i, j = wp.tid()
    out[i, j] = wp.tanh(x[i, j] / limit) * limit


def soft_cap(x: tegula.Tensor, limit: float = 1.0) -> tegula.Tensor:
    out = tegula.empty_like(x)
    wp.launch(cap, dim=x.shape, inputs=[x, limit, out])
    return out


options = tegula.SessionOptions()
options.register_custom_op("example", "SoftCap", [tegula.TensorSpec("x", "float32", ["rows", "columns"])], soft_cap)
session = tegula.InferenceSession(Path(__file__).with_name("soft_cap.onnx"), options)

x = np.array([[-100, -1, 0], [0.5, 3, 100]], np.float32)
(y,) = session.run(None, {"x": x})
print(y)
np.testing.assert_allclose(y, -5 * np.tanh(2 * x / 5), atol=1e-5)
