"""The operators of `ai.onnx.ml` but for trees and maps, and `CDist`."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from case import MICROSOFT, ML, RANDOM, Case, Free, floats, ints, normal, uniform
from compare import Array
from onnx.numpy_helper import from_array
from string_cases import texts, words

Cases = Iterator[Case]
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]


def ml(operator: str, *inputs: Array, opset: int = 1, **attributes: Any) -> Case:
    outputs = 2 if operator.endswith("Classifier") else 1
    return Case(operator, [Free(x) for x in inputs], attributes, opset, ML, outputs)


def weights(count: int) -> list[float]:
    return list(map(float, normal(count)))


def labels(count: int) -> dict[str, Any]:
    return {"classlabels_ints": [7, -3, 5, 0][:count]} if count < 4 else {"classlabels_strings": list("dbéa")}


def features() -> Cases:
    for x in [normal(3, 4), normal(4), normal(2, 3, 4), words(2, 4)]:
        yield ml("ArrayFeatureExtractor", x, ints([3, 0], [0, 2]))
    yield ml("Binarizer", floats([-1, 0.5, 0.75]), threshold=0.5)
    parts = [normal(2, 3), normal(2, 1), normal(2, 2, 2)]
    yield ml("FeatureVectorizer", *parts, inputdimensions=[2, 3, 4])
    yield ml("FeatureVectorizer", ints(1, 2, 3), inputdimensions=[3])
    yield ml("Imputer", floats([np.nan, 0], [1, np.nan]), imputed_value_floats=[5.0, 6.0], replaced_value_float=np.nan)
    yield ml("Imputer", floats([2, 0], [1, 2]), imputed_value_floats=[5.0], replaced_value_float=2.0)
    yield ml("Imputer", ints([2, 0], [0, 2]), imputed_value_int64s=[2**60 + 1, 6], replaced_value_int64=2)
    for norm in ["MAX", "L1", "L2"]:
        yield ml("Normalizer", floats([1, -2, 0.5], [0, 0, 0], [-1, -3, -2]), norm=norm)
    yield ml("Normalizer", ints(3, -4), norm="L2")
    for x in [normal(3, 2), normal(2).astype(np.float64) + 1e8, ints([1, 2])]:
        yield ml("Scaler", x, offset=[float(x.mean().round())] * 2, scale=weights(2))
    yield ml("Scaler", normal(3, 2), offset=weights(1), scale=weights(1))


def encoders() -> Cases:
    for x in [texts(["a", "b"], ["", "é"]), ints(2, 1, -1, 9)]:
        yield ml("CategoryMapper", x, cats_strings=list("abéa"), cats_int64s=[1, 2, 2, 3], default_int64=-5)
        yield ml("LabelEncoder", x, classes_strings=list("aéa"), default_string="?")
    kinds: dict[str, Any] = {
        "strings": (list("abéa"), texts("é", "a", "", "c")),
        "int64s": ([2**62, -7, 3, -7], ints(-7, 2**62, 2**62 + 1, 3)),
        "floats": ([0.0, -1.5, 1e30, -1.5], floats(-0.0, -1.5, 1.5, 1e30)),
    }
    for (key, (keys, x)), (value, (values, _)) in product(kinds.items(), kinds.items()):
        yield ml("LabelEncoder", x, opset=2, **{f"keys_{key}": keys, f"values_{value}": values})
    for opset in [2, 4]:
        yield ml("LabelEncoder", floats(-np.nan, 1), opset=opset, keys_floats=[np.nan], values_int64s=[3])
    keys, values, default = (from_array(np.array(it)) for it in [[0.1, 0.2], [3.0, 4.0], [9.0]])
    x = np.array([0.2, np.float32(0.2)])
    yield ml("LabelEncoder", x, opset=4, keys_tensor=keys, values_tensor=values, default_tensor=default)
    for x in [ints([5, 1], [0, 8]), floats(1.7, np.nan, 0, 5)]:
        yield ml("OneHotEncoder", x, cats_int64s=[1, 0, 5, 1])
    yield ml("OneHotEncoder", words(3, 2), cats_strings=["a", "東京", ""])
    yield ml("OneHotEncoder", ints(5, 1), cats_int64s=[1, 5], zeros=0)


def linear_models() -> Cases:
    for transform, count in product(TRANSFORMS, [1, 4]):
        model: dict[str, Any] = {
            "coefficients": weights(3 * count),
            "intercepts": weights(count),
            "post_transform": transform,
        }
        yield ml("LinearClassifier", normal(9, 3), **model, **labels(max(count, 2)))
        yield ml("LinearRegressor", normal(9, 3), **model, targets=count)
    for x in [normal(2), ints([1, 2], [-4, 1]), normal(0, 2), normal(3, 2).astype(np.float64)]:
        yield ml("LinearClassifier", x, coefficients=weights(4), intercepts=weights(2), **labels(2))
    yield ml("LinearRegressor", uniform(0.05, 0.3, 9, 1), coefficients=[1.0], post_transform="PROBIT")
    yield ml("LinearRegressor", normal(9, 1), coefficients=[1.0, 0.0, 2.0], targets=3, post_transform="SOFTMAX_ZERO")
    yield ml("LinearRegressor", normal(9, 2), coefficients=weights(4), intercepts=[0.0], targets=2)


def machine(kernel: str, count: int, rows: int = 1) -> dict[str, Any]:
    vectors = {"support_vectors": weights(3 * count), "coefficients": weights(rows * count)}
    return vectors | {"kernel_type": kernel, "kernel_params": [0.4, 0.5, 3.0]}


def classifier(kernel: str, classes: int, is_calibrated: bool, **more: Any) -> Case:
    counts, pairs = [3, 1, 4, 2][:classes], classes * (classes - 1) // 2
    model = machine(kernel, sum(counts), classes - 1) | labels(classes) | more
    calibration: dict[str, Any] = {"prob_a": weights(pairs), "prob_b": weights(pairs)} if is_calibrated else {}
    return ml("SVMClassifier", normal(30, 3), **model, **calibration, vectors_per_class=counts, rho=weights(pairs))


def support_vector_machines() -> Cases:
    for kernel in ["LINEAR", "POLY", "RBF", "SIGMOID"]:
        yield classifier(kernel, 4, False)
        yield ml("SVMRegressor", normal(9, 3), **machine(kernel, 5), n_supports=5, rho=[0.3])
    for classes in [2, 3, 4]:
        yield classifier("RBF", classes, True)
    for transform in TRANSFORMS[:3]:
        yield classifier("RBF", 2, False, post_transform=transform)
    yield ml("SVMRegressor", normal(9, 3), **machine("RBF", 5), n_supports=5, rho=[0.0], one_class=1)
    # Samples beside support vectors that are far apart, whose distances a product of `f32` would lose.
    far = 1000 * normal(5, 3)
    spread = machine("RBF", 5) | {"support_vectors": far.ravel().tolist()}
    yield ml("SVMRegressor", far + normal(5, 3), **spread, n_supports=5, rho=[0.0])
    plain: dict[str, Any] = {"rho": [0.1], "kernel_params": [0.0] * 3}
    yield ml("SVMRegressor", normal(9, 3), **plain, coefficients=weights(3), n_supports=0)
    for coefficients in [weights(6), RANDOM.random(6).tolist(), weights(12)]:
        yield ml("SVMClassifier", normal(30, 3), **plain, coefficients=coefficients, **labels(len(coefficients) // 3))


def distances() -> Cases:
    for metric, dtype in [("sqeuclidean", np.float32), ("euclidean", np.float64)]:
        a, b = normal(4, 3).astype(dtype), normal(5, 3).astype(dtype)
        yield Case("CDist", [Free(a), b], {"metric": metric}, domain=MICROSOFT)


def cases() -> Cases:
    for family in [features, encoders, linear_models, support_vector_machines, distances]:
        yield from family()
