"""Trees and their queries, written for Warp. `trees_versus_warp.py` also runs this with `tegula.warp` in its place."""

# Kernels are translated from their source, and no stubs describe them well enough to check them.
# mypy: ignore-errors

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import warp as wp

COUNT = 100_000

wp.set_module_options({"enable_backward": False})


@wp.kernel
def overlaps(tree: wp.uint64, lowers: wp.array[wp.vec3], uppers: wp.array[wp.vec3], out: wp.array[int]) -> None:
    i = wp.tid()
    query, item, total = wp.bvh_query_aabb(tree, lowers[i], uppers[i]), int(0), int(0)  # noqa: UP018
    while wp.bvh_query_next(query, item):
        total += item
    out[i] = total


@wp.kernel
def crossings(tree: wp.uint64, starts: wp.array[wp.vec3], directions: wp.array[wp.vec3], out: wp.array[int]) -> None:
    i = wp.tid()
    query, item, total = wp.bvh_query_ray(tree, starts[i], directions[i]), int(0), int(0)  # noqa: UP018
    while wp.bvh_query_next(query, item):
        total += item
    out[i] = total


@wp.kernel
def distances(mesh: wp.uint64, points: wp.array[wp.vec3], out: wp.array[float]) -> None:
    i = wp.tid()
    closest = wp.mesh_query_point_no_sign(mesh, points[i], 1.0e6)
    out[i] = wp.length(wp.mesh_eval_position(mesh, closest.face, closest.u, closest.v) - points[i])


@wp.kernel
def first_hits(mesh: wp.uint64, starts: wp.array[wp.vec3], directions: wp.array[wp.vec3], out: wp.array[float]) -> None:
    i = wp.tid()
    hit = wp.mesh_query_ray(mesh, starts[i], directions[i], 1.0e6)
    out[i] = wp.where(hit.result, hit.t, -1.0)


class Workload(NamedTuple):
    #: It takes the name of a constructor.
    build: Callable[[str], Any]
    kernel: Any
    inputs: list[Any]
    out: Any

    def query(self, tree: Any) -> None:
        wp.launch(self.kernel, COUNT, [tree.id, *self.inputs, self.out], device="cpu")


def vectors(values: Any) -> Any:
    return wp.array(values.astype(np.float32), dtype=wp.vec3, device="cpu")


def bumpy_torus(around: int, across: int) -> tuple[Any, Any]:
    """The points and the indices of a closed mesh, with two faces for each point."""
    i, j = np.meshgrid(np.arange(around), np.arange(across), indexing="ij")
    turn, twist = 2 * np.pi * i / around, 2 * np.pi * j / across
    thickness = 0.3 + 0.05 * np.sin(9 * turn) * np.cos(5 * twist)
    radius = 0.7 + thickness * np.cos(twist)
    points = np.stack([radius * np.cos(turn), radius * np.sin(turn), thickness * np.sin(twist)], -1)
    a, b, c, d = ((i + di) % around * across + (j + dj) % across for di, dj in [(0, 0), (1, 0), (1, 1), (0, 1)])
    indices = np.stack([a, b, c, a, c, d], -1).ravel()
    return vectors(points.reshape(-1, 3)), wp.array(indices, dtype=int, device="cpu")


def workloads() -> dict[str, Workload]:
    random = np.random.default_rng(0)

    def boxes(side: float) -> list[Any]:
        lowers = random.uniform(-1, 1, (COUNT, 3))
        return [vectors(lowers), vectors(lowers + random.uniform(0, side, (COUNT, 3)))]

    def bvh(constructor: str) -> Any:
        return wp.Bvh(*items, constructor=constructor)

    def mesh(constructor: str) -> Any:
        return wp.Mesh(*surface, bvh_constructor=constructor)

    def out(dtype: type) -> Any:
        return wp.zeros(COUNT, dtype=dtype, device="cpu")

    items, surface = boxes(0.04), bumpy_torus(400, COUNT // 800)
    rays = [vectors(random.uniform(-1, 1, (COUNT, 3))), vectors(random.normal(size=(COUNT, 3)))]
    return {
        "boxes, by small boxes": Workload(bvh, overlaps, boxes(0.04), out(int)),
        "boxes, by large boxes": Workload(bvh, overlaps, boxes(0.2), out(int)),
        "boxes, by rays": Workload(bvh, crossings, rays, out(int)),
        "mesh, closest points": Workload(mesh, distances, rays[:1], out(float)),
        "mesh, first hits": Workload(mesh, first_hits, rays, out(float)),
    }
