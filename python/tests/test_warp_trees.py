"""`wp.Bvh` and `wp.Mesh`, against brute force."""

import gc

import numpy as np
import pytest
from kernels import define, run

import tegula
import tegula.warp as wp


def vectors(values):
    return wp.array(np.reshape(values, (-1, 3)), dtype=wp.vec3)


def random_boxes(random, count):
    """Whole numbers, so that boxes touch and rays run within their sides. Some are flat, empty, endless or NaN."""
    lowers = random.integers(-6, 6, (count, 3))
    corners = np.stack([lowers, lowers + random.integers(0, 5, (count, 3))]).astype(np.float32)
    odd = random.choice([np.nan, np.inf, -np.inf, 0], corners.shape)
    return np.where(random.random(corners.shape) < 0.04, odd, corners).astype(np.float32)


def overlapping(queries, boxes):
    (low, high), (lowers, uppers) = queries[:, :, None], boxes
    return (np.maximum(low, lowers) <= np.minimum(high, uppers)).all(-1)


def crossed(rays, boxes, max_t=np.inf):
    starts, speeds = rays[:, :, None].astype(float)
    low, high = boxes[0] - starts, boxes[1] - starts
    with np.errstate(all="ignore"):
        entries, exits = np.sort([low / speeds, high / speeds], 0)
    entry, exit = np.where(speeds == 0, 0, entries).max(-1).clip(0), np.where(speeds == 0, np.inf, exits).min(-1)
    return ((low <= high) & ((speeds != 0) | (low <= 0) & (high >= 0))).all(-1) & (entry <= exit) & (entry < max_t)


@wp.kernel
def search(tree: wp.uint64, queries: wp.array2d[wp.vec3], max_t: float, group: int, found: wp.array2d[int]):
    i = wp.tid()
    root, item = wp.bvh_get_group_root(tree, group), (-5)
    if max_t > 0.0:
        query = wp.bvh_query_ray(tree, queries[0, i], queries[1, i], root)
    else:
        query = wp.bvh_query_aabb(tree, queries[0, i], queries[1, i], root)
    while wp.bvh_query_next(query, item, max_t):
        found[i, item] += 1


@wp.kernel
def search_by_blocks(tree: wp.uint64, queries: wp.array2d[wp.vec3], are_rays: bool, found: wp.array2d[int]):
    i = wp.tid()
    query = wp.tile_bvh_query_aabb(tree, queries[0, i], queries[1, i])
    if are_rays:
        query = wp.tile_bvh_query_ray(tree, queries[0, i], queries[1, i])
    while wp.tile_query_valid(query):
        item = wp.untile(wp.tile_bvh_query_next(query))
        if item >= 0:
            found[i, item] += 1


def test_boxes_and_rays_find_what_brute_force_does(backend):
    # They are not separate tests, since each would compile the kernels again.
    for count in (0, 1, 2, 37, 200):
        check_boxes(count)


def check_boxes(count):
    random = np.random.default_rng(count)
    before, boxes, queries = (random_boxes(random, own) for own in (count, count, 70))
    queries[:, 0] = [[-np.inf], [np.inf]]
    rays = np.float32([random.integers(-4, 4, (70, 3)), random.choice([0.0, -0.0, 1, -1, 3, -0.5], (70, 3))])
    groups, none = random.choice([-7, 0, 50], count), np.zeros((70, count), np.int32)
    tree = wp.Bvh(*map(vectors, before), groups=wp.array(groups, dtype=int))
    tree.lowers.assign(boxes[0]), tree.uppers.assign(boxes[1])
    for update in (tree.refit, tree.rebuild):
        update()
        for given, max_t, expected in [
            (queries, 0.0, overlapping(queries, boxes)),
            (rays, 2.1, crossed(rays, boxes, 2.1)),
            (rays, np.inf, crossed(rays, boxes)),
        ]:
            for group in (3, *np.unique(groups).tolist()):
                found = run(search, 70, tree.id, given, max_t, group, none)[-1]
                np.testing.assert_array_equal(found, expected & ((groups == group) | (group == 3)))
            for lanes in (1, 24) if max_t != 2.1 else ():
                found = run(search_by_blocks, 70, tree.id, given, max_t > 0, none, block_dim=lanes)[-1]
                np.testing.assert_array_equal(found, expected)


def octahedron(radii, center=(0, 0, 0)):
    """The point 2a is the upper tip of the axis a, and 2a + 1 its lower one."""
    faces = [[x, 2 + y, 4 + z][:: (-1) ** (x + y + z)] for x, y, z in np.ndindex(2, 2, 2)]
    points = np.kron(np.diag(radii), [[1], [-1]]) + center
    return wp.Mesh(vectors(points), wp.array(np.ravel(faces), dtype=int))


@wp.kernel
def probe(mesh: wp.uint64, rays: wp.array2d[wp.vec3], limit: float, out: wp.array2d[wp.vec3]):
    i = wp.tid()
    closest = wp.mesh_query_point_no_sign(mesh, rays[0, i], limit)
    hit = wp.mesh_query_ray(mesh, rays[0, i], rays[1, i], limit)
    if closest.result:
        out[0, i] = wp.mesh_eval_position(mesh, closest.face, closest.u, closest.v)
    if hit.result:
        out[1, i] = wp.mesh_eval_position(mesh, hit.face, hit.u, hit.v)
        out[2, i] = hit.normal * hit.sign * hit.t


def probed(mesh, rays, limit):
    """What was not found is NaN."""
    return run(probe, rays.shape[1], mesh.id, rays, limit, np.full((3, *rays.shape[1:]), np.nan))[-1]


def distances(points, triangles):
    """From each point to each triangle: to the plane if the point is over it, and otherwise to an edge."""
    offsets, edges = points[:, None, None] - triangles, np.roll(triangles, -1, 1) - triangles
    along = np.clip(np.vecdot(offsets, edges) / np.vecdot(edges, edges).clip(1e-30), 0, 1)
    to_edge = np.linalg.norm(offsets - along[..., None] * edges, axis=-1).min(-1)
    normals = np.cross(edges[:, 0], edges[:, 1])
    is_over = (np.vecdot(np.cross(edges, offsets), normals[:, None]) > 0).all(-1)
    return np.where(is_over, abs(np.vecdot(offsets[:, :, 0], normals)) / np.linalg.norm(normals, axis=-1), to_edge)


def test_the_closest_point_and_the_first_hit_are_those_of_brute_force(backend):
    for limit in (0.3, np.inf):
        check_triangles(limit)
    empty = wp.Mesh(vectors([]), wp.zeros(0, dtype=int))
    empty.refit()
    assert np.isnan(probed(empty, np.ones((2, 9, 3), np.float32), np.inf)).all()


def check_triangles(limit):
    random = np.random.default_rng(0)
    triangles = np.float32(random.uniform(-1, 1, (200, 1, 3)) + random.uniform(-0.3, 0.3, (200, 3, 3)))
    triangles[:10, 1], triangles[5:15, 2] = triangles[:10, 0], triangles[5:15, 0]
    triangles[-2:, 1, 1] = np.nan, np.inf
    rays = np.float32(random.uniform(-1.5, 1.5, (2, 300, 3)))
    mesh = wp.Mesh(vectors(np.zeros_like(triangles)), wp.array(np.arange(600), dtype=int))
    mesh.points = vectors(triangles)
    closest, hits, facing = probed(mesh, rays, limit)

    (starts, directions), triangles = rays.astype(float), triangles[:-2].astype(float)
    with np.errstate(all="ignore"):
        nearest = distances(starts, triangles).min(1)
        is_near = nearest < limit
        np.testing.assert_array_equal(np.isfinite(closest[:, 0]), is_near)
        np.testing.assert_allclose(np.linalg.norm(closest - starts, axis=1)[is_near], nearest[is_near], atol=1e-5)
        assert distances(closest[is_near], triangles).min(1).max() < 1e-5

    first, edges = triangles[15:, 0], triangles[15:, 1:] - triangles[15:, :1]
    systems = np.stack(np.broadcast_arrays(-directions[:, None], edges[:, 0], edges[:, 1]), -1)
    t, u, v = np.linalg.solve(systems, (starts[:, None] - first)[..., None])[..., 0].transpose(2, 0, 1)
    t = np.where((np.min([t, u, v, 1 - u - v], 0) >= 0) & (t < limit), t, np.inf)
    soonest = np.where(np.isfinite(t.min(1)), t.min(1), np.nan)[:, None]
    assert 20 < np.isfinite(soonest).sum() < 280
    np.testing.assert_allclose(hits, starts + soonest * directions, atol=1e-4)
    normals = np.cross(edges[:, 0], edges[:, 1])[t.argmin(1)]
    normals *= (-np.sign(np.vecdot(normals, directions)) / np.linalg.norm(normals, axis=1))[:, None]
    np.testing.assert_allclose(facing, normals * soonest, atol=1e-4)


@pytest.mark.parametrize(
    "query", ["point(mesh, start, 9.0)", "point_sign_normal(mesh, start, 9.0)", "ray(mesh, start, to, 9.0)"]
)
def test_no_ray_leaves_a_closed_mesh_and_the_signs_say_what_is_inside(backend, query):
    source = f"""
    @wp.kernel
    def kernel(mesh: wp.uint64, rays: wp.array2d[wp.vec3], signs: wp.array[float]):
        start, to = rays[0, wp.tid()], rays[1, wp.tid()]
        signs[wp.tid()] = wp.mesh_query_{query}.sign
    """
    random, radii, center = np.random.default_rng(0), np.array([0.3, 0.2, 1.7]), np.array([0.1, -0.7, 0.3])
    mesh = octahedron(radii, center)
    starts = center + radii * random.uniform(-1, 1, (2000, 3)) * np.tile([[0.5], [1.5]], (1000, 1))
    a, b = mesh.points.numpy()[[random.integers(0, 2, 2000), random.integers(2, 6, 2000)]]
    on_edges = a + (b - a) * random.uniform(-0.5, 1.5, (2000, 1)).clip(0, 1)
    _, signs = run(define(source)["kernel"], 2000, mesh.id, np.float32([starts, on_edges - starts]), np.zeros(2000))
    is_inside = abs((starts - center) / radii).sum(1) < 1
    assert (signs[is_inside] == -1).all()
    assert query.startswith("ray") or (signs[~is_inside] == 1).all()


def test_the_other_spellings(backend):
    @wp.func
    def sum_of(query: wp.MeshQueryAABB):
        total = 0
        for face in query:
            if face == 1:
                continue
            total += face
        return total

    @wp.kernel
    def kernel(mesh: wp.handle, out: wp.array[wp.vec3]):
        face, u, v, t, sign, normal = (-1), 0.0, 0.0, 7.0, 0.0, wp.vec3()
        if wp.mesh_query_point_no_sign(mesh, wp.vec3(2.0), 9.0, face, u, v):
            out[0] = wp.mesh_eval_velocity(mesh, face, u, v)
            out[1] = wp.mesh_eval_face_normal(mesh, face) * wp.sqrt(3.0)
        missed = not wp.mesh_query_ray(mesh, wp.vec3(2.0), wp.vec3(1.0), 9.0, t, u, v, sign, normal, face)
        out[2] = wp.vec3(float(missed), t, float(wp.mesh_query_ray_anyhit(mesh, wp.vec3(2.0), wp.vec3(-1.0), 9.0)))
        out[3] = wp.mesh_get_point(mesh, 3) + wp.mesh_get(mesh).points[wp.mesh_get_index(mesh, 4)]
        out[4] = wp.vec3(float(sum_of(wp.mesh_query_aabb(mesh, wp.vec3(0.5, -9.0, -9.0), wp.vec3(9.0)))))

    mesh = octahedron([1, 1, 1])
    expected = [[0, 0, 0], [1, 1, 1], [1, 7, 1], [0, 1, -1], [5, 5, 5]]
    np.testing.assert_allclose(run(kernel, 1, mesh.id, np.zeros((5, 3)))[0], expected, atol=1e-6)
    mesh.velocities = vectors(mesh.points.numpy() * 6)
    np.testing.assert_allclose(run(kernel, 1, mesh.id, np.zeros((5, 3)))[0][0], [2, 2, 2], atol=1e-6)


@wp.func
def reach(mesh: wp.uint64):
    return wp.mesh_query_ray(mesh, wp.vec3(), wp.vec3(1.0, 0.0, 0.0), 99.0).t


@wp.kernel
def reach_of(mesh: wp.uint64, out: wp.array[float]):
    if mesh != wp.uint64(0):
        out[0] = reach(mesh)


def test_an_id_can_come_by_any_way(backend):
    a, b, c, d = (octahedron([radius] * 3) for radius in (1, 2, 3, 4))

    @wp.struct
    class Body:
        mass: float
        mesh: wp.uint64

    @wp.kernel
    def kernel(body: Body, bodies: wp.array[Body], ids: wp.array[wp.uint64], out: wp.array[float]):
        i = wp.tid()
        mesh = wp.where(i == 0, body.mesh, wp.where(i == 1, bodies[0].mesh, ids[i % 2]))
        for _ in wp.mesh_query_aabb(mesh, wp.vec3(0.9, -9.0, -9.0), wp.vec3(9.0)):
            out[i] += wp.mesh_get(mesh).points[0].x + 10.0 * wp.mesh_get_point(d.id, 0).x

    body, other = Body(), Body()
    body.mesh, other.mesh = a.id, b.id
    _, _, out = run(kernel, 4, body, wp.array([other], dtype=Body), np.uint64([c.id, a.id]), np.zeros(4))
    # Four faces of each reach that far.
    np.testing.assert_array_equal(out / 4, [41, 42, 43, 41])


def test_a_wrong_id_fails_the_launch_if_it_is_used(backend):
    mesh, tree = octahedron([1, 1, 1]), wp.Bvh(vectors([0, 0, 0]), vectors([1, 1, 1]))
    stale = mesh.id
    assert run(reach_of, 1, stale, np.zeros(1))[0] == 1
    del mesh
    gc.collect()
    assert run(reach_of, 1, 0, np.zeros(1))[0] == 0
    for wrong in (stale, tree.id, 12345):
        with pytest.raises(tegula.Error, match=f"{wrong} is not the id of a wp.Mesh"):
            run(reach_of, 1, wrong, np.zeros(1))


def test_a_replay_refits_and_sees_the_points_of_its_time(backend):
    mesh, out = octahedron([1, 1, 1]), wp.zeros(1)
    source, command = wp.clone(mesh.points), wp.launch(reach_of, 1, [mesh.id, out], record_cmd=True)
    with wp.ScopedCapture() as capture:
        wp.copy(mesh.points, source)
        mesh.refit()
        command.launch()
    source.assign(mesh.points.numpy() + np.float32([5, 0, 0]))
    wp.capture_launch(capture.graph)
    assert out.numpy() == 4
    mesh.points = vectors(mesh.points.numpy() * 2)
    command.launch()
    assert out.numpy() == 8


def test_a_kernel_can_write_the_points_of_the_mesh_that_it_reads(backend):
    @wp.kernel
    def grow(mesh: wp.uint64, points: wp.array[wp.vec3]):
        points[0] = 2.0 * reach(mesh) * points[0]
        points[1] = -wp.mesh_get_point(mesh, 0)

    mesh = octahedron([1, 1, 1])
    assert run(grow, 1, mesh.id, mesh.points)[0][:2, 0].tolist() == [2, -2]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("wp.tile_mesh_query_aabb(mesh, wp.vec3(float(lane)), wp.vec3(9.0))", "must make the same query"),
        ("if lane > 0: wp.tile_mesh_query_aabb_next(query)", "every lane of a block must take part"),
        ("wp.mesh_eval_position(mesh, 8, 0.0, 0.0)", "8.* is out of range"),
        ("wp.mesh_get_point(mesh, -1)", "-1.* is out of range"),
        ("wp.bvh_query_aabb(mesh, wp.vec3(), wp.vec3(), 15)", "15.* is out of range"),
        ("wp.mesh_query_point(lane, wp.vec3(), 1.0)", "the id of a Mesh is a uint64, not int32"),
        ("wp.mesh_query_point(mesh, wp.vec3d(), 1.0)", "there is no `mesh_query_point` for"),
        ("wp.bvh_query_next(query, lane)", "there is no `bvh_query_next` for"),
    ],
)
def test_a_mistake_in_a_query_is_named(body, message):
    source = f"""
        @wp.kernel
        def kernel(mesh: wp.uint64):
            _, lane = wp.tid()
            query = wp.tile_mesh_query_aabb(mesh, wp.vec3(), wp.vec3())
            {body}
    """
    mesh = octahedron([1, 1, 1])
    with pytest.raises(tegula.Error, match=f"(?s)cell.*{message}|{message}.*cell"):
        run(define(source)["kernel"], 1, mesh.id, block_dim=4)


def test_a_mistake_in_a_tree_is_named():
    points, indices = vectors(np.eye(3)), wp.array([0, 1, 2], dtype=int)
    meshes = [wp.Mesh(points, indices) for _ in range(17)]
    takes_ids = define("@wp.kernel\ndef kernel(ids: wp.array[wp.uint64]): wp.mesh_get_index(ids[0], 0)")["kernel"]
    for mistake, message in [
        (lambda: wp.Bvh(points, points[:2]), "`uppers` must have 3 elements, not 2"),
        (lambda: wp.Bvh(points.numpy(), points), r"`lowers` must be a contiguous array\[vec3f\]"),
        (lambda: wp.Bvh(points, points, "best"), "constructor is one of sah, median"),
        (lambda: wp.Mesh(points, indices[:2]), "three i32 for each face"),
        (lambda: wp.Mesh(points[:2], indices), "face 0 has the index 2, but the mesh has 2 points"),
        (lambda: wp.Mesh(points, indices, groups=indices), "`groups` must have 1 elements, not 3"),
        (lambda: setattr(meshes[0], "points", points[:2]), "`points` must have 3 elements, not 2"),
        (lambda: run(takes_ids, 1, np.uint64([mesh.id for mesh in meshes])), "more than 16 trees"),
    ]:
        with pytest.raises((RuntimeError, ValueError, tegula.Error), match=message):
            mistake()


def test_the_two_sides_of_a_thin_sheet_stay_apart(backend):
    @wp.kernel
    def main(mesh: wp.uint64, places: wp.array[wp.vec3], signs: wp.array[float]):
        signs[wp.tid()] = wp.mesh_query_point_sign_normal(mesh, places[wp.tid()], 9.0).sign

    corners = np.array(list(np.ndindex(2, 2, 2))) * [10, 10, 0.001]
    faces = [int(corner) for corner in "013032467475045051237276026064157173"]
    mesh = wp.Mesh(wp.array(corners, dtype=wp.vec3), wp.array(faces, dtype=int))
    places = np.random.default_rng(0).uniform([1, 1, -0.001], [9, 9, 0.002], (300, 3)).astype(np.float32)
    _, signs = run(main, 300, mesh.id, places, np.zeros(300, np.float32))
    np.testing.assert_array_equal(signs < 0, abs(places[:, 2] - 0.0005) < 0.0005)
