"""Random tree ensembles, in each of ONNX's three forms."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from case import ML, RANDOM, Case, Free
from compare import Array
from onnx.numpy_helper import from_array

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
MEMBER = len(MODES)
TREES, SPLITS, FEATURES = 6, 15, 4


def few_values(*shape: int) -> Array:
    """So few that features often equal thresholds."""
    return RANDOM.integers(-2, 3, shape).astype(np.float32)


def rows(dtype: Any = np.float32) -> Free:
    x = few_values(40, FEATURES).astype(dtype)
    if x.dtype.kind == "f":
        x[RANDOM.random(x.shape) < 0.15] = np.nan
    return Free(x)


def listed(prefix: str, targets: int, low: float) -> dict[str, Any]:
    """Full trees, in which the children of node n are 2n + 1 and 2n + 2. Each leaf votes for each target."""
    trees, nodes = np.indices((TREES, 2 * SPLITS + 1)).reshape(2, -1)
    is_leaf = nodes >= SPLITS
    attributes = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_modes": np.where(is_leaf, "LEAF", RANDOM.choice(MODES, len(nodes))),
        "nodes_featureids": RANDOM.integers(0, FEATURES, len(nodes)),
        "nodes_values": few_values(len(nodes)),
        "nodes_missing_value_tracks_true": RANDOM.integers(0, 2, len(nodes)),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * nodes + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * nodes + 2),
        f"{prefix}_treeids": trees[is_leaf].repeat(targets),
        f"{prefix}_nodeids": nodes[is_leaf].repeat(targets),
        f"{prefix}_ids": np.tile(np.arange(targets), is_leaf.sum()),
        f"{prefix}_weights": RANDOM.uniform(low, 1, is_leaf.sum() * targets) / TREES,
    }
    return {name: values.tolist() for name, values in attributes.items()}


def compact(dtype: Any, targets: int) -> dict[str, Any]:
    trees, nodes = np.indices((TREES, SPLITS)).reshape(2, -1)
    modes, leaves = RANDOM.integers(0, MEMBER + 1, len(nodes)), TREES * (SPLITS + 1)
    sets = [[*RANDOM.permutation(5)[:3] - 2, np.nan] for mode in modes if mode == MEMBER]
    attributes = {
        "n_targets": targets,
        "tree_roots": list(range(0, len(nodes), SPLITS)),
        "nodes_modes": from_array(modes.astype(np.uint8)),
        "nodes_featureids": RANDOM.integers(0, FEATURES, len(nodes)).tolist(),
        "nodes_splits": from_array(few_values(len(nodes)).astype(dtype)),
        "nodes_missing_value_tracks_true": RANDOM.integers(0, 2, len(nodes)).tolist(),
        "membership_values": from_array(np.ravel(sets).astype(dtype)),
        "leaf_targetids": RANDOM.integers(0, targets, leaves).tolist(),
        "leaf_weights": from_array(RANDOM.normal(size=leaves).astype(dtype)),
    }
    for branch, child in [("true", 2 * nodes + 1), ("false", 2 * nodes + 2)]:
        is_leaf = child >= SPLITS
        attributes[f"nodes_{branch}leafs"] = is_leaf.astype(int).tolist()
        numbers = np.where(is_leaf, trees * (SPLITS + 1) + child - SPLITS, trees * SPLITS + child)
        attributes[f"nodes_{branch}nodeids"] = numbers.tolist()
    return attributes


def cases() -> Iterator[Case]:
    def regressor(x: Free, targets: int, **more: Any) -> Case:
        attributes = listed("target", targets, 0) | {"n_targets": targets} | more
        return Case("TreeEnsembleRegressor", [x], attributes, 3, ML)

    def classifier(x: Free, targets: int, low: float, **more: Any) -> Case:
        attributes = listed("class", targets, low) | {"classlabels_int64s": [7, 3, 5][: max(targets, 2)]} | more
        return Case("TreeEnsembleClassifier", [x], attributes, 3, ML, outputs=2)

    for targets, aggregate in product([1, 3], ["SUM", "AVERAGE", "MIN", "MAX"]):
        yield regressor(rows(), targets, aggregate_function=aggregate, base_values=[0.5, 1.0, -2.0][:targets])
    for targets, transform in product([1, 3], ["LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]):
        yield regressor(rows(), targets, post_transform=transform)
        yield classifier(rows(), targets, -1, post_transform=transform, base_values=[0.1, 0.0, -0.1][:targets])
    yield regressor(rows(np.float64), 2)
    yield regressor(Free(few_values(0, FEATURES)), 2)
    for dtype, low in product([np.float32, np.float64, np.int64], [0, -1]):
        yield classifier(rows(dtype), 1, low)
    # ONNX Runtime confuses the transforms 1 and 2, so those are left out.
    for dtype, function, post in [(np.float32, 0, 0), (np.float64, 1, 3), (np.float32, 2, 0), (np.float64, 3, 0)]:
        attributes = compact(dtype, 2) | {"aggregate_function": function, "post_transform": post}
        yield Case("TreeEnsemble", [rows(dtype)], attributes, 5, ML)
