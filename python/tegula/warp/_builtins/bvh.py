"""Searches for the boxes of a tree that a box or a ray meets: by each thread, or by a whole block."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from .._language.functions import Assigning, builtin, register
from .._language.threads import block
from .._language.tiles import Tile, generate, of_lanes
from .._language.trees import BVH, MESH, VEC3, field, library_query, record_type, with_fields, with_tree
from .._language.values import Value, as_index, as_value, constant, define, fail, join, repeat_while, when
from .._language.variables import Variable
from .._scalars import bool as boolean
from .._scalars import float32, int32, uint32, uint64
from .checks import refuse, vector_of
from .tile_reduce import tile_max, tile_min

#: Rust's `BvhQuery`.
SEARCH = record_type(
    "Search", item=int32, max_t=float32, is_ray=boolean, first=VEC3, second=VEC3, node=int32, end=int32
)
BvhQuery = record_type("BvhQuery", id=uint64, search=SEARCH)
BvhQueryTiled = record_type("BvhQueryTiled", id=uint64, search=SEARCH)


def typed(name: str, types: tuple[Any, ...], *given: Any) -> list[Value]:
    values = list(map(as_value, given))
    if tuple(value.type for value in values) != types:
        refuse(name, *values)
    return values


def restricted(tree: Value, search: Value, root: Any) -> Value:
    node = as_index(root)
    return search if node.known() == -1 else library_query("restrict", tree, SEARCH, search, node)


def _start(id: Value, kind: Any, root: Any, method: str, *arguments: Value) -> Value:
    search = with_tree(id, kind, lambda tree: restricted(tree, library_query(method, tree, SEARCH, *arguments), root))
    return join(BvhQuery, [id, search])


@builtin
def bvh_query_aabb(id: Value, low: Value, high: Value, root: Any = -1) -> Value:
    return _start(id, BVH, root, "query_box", *typed("bvh_query_aabb", (VEC3, VEC3), low, high))


@builtin
def bvh_query_ray(id: Value, start: Value, dir: Value, root: Any = -1) -> Value:
    ray = typed("bvh_query_ray", (VEC3, VEC3), start, dir)
    return _start(id, BVH, root, "query_ray", *ray, constant(math.inf, float32))


@builtin
def mesh_query_aabb(id: Value, low: Value, high: Value) -> Value:
    return _start(id, MESH, -1, "query_box", *typed("mesh_query_aabb", (VEC3, VEC3), low, high))


def advance(query: Value, max_t: Value | None = None) -> tuple[Value, Value]:
    """The query after its next item, and that item or -1."""
    before = with_fields(field(query, "search"), max_t=constant(math.inf, float32) if max_t is None else max_t)
    after = with_tree(field(query, "id"), BVH, lambda tree: library_query("advance", tree, SEARCH, before))
    return with_fields(query, search=after), field(after, "item")


def _next(name: str, query: Value, index: Value, max_dist: Value | None = None) -> Assigning:
    *_, max_t = typed(name, (BvhQuery, int32, float32), query, index, math.inf if max_dist is None else max_dist)
    query, item = advance(query, max_t)
    return Assigning(item.ge(0), {0: query, 1: item.ge(0).choose(item, index)})


for _name in ("bvh_query_next", "mesh_query_next", "mesh_query_aabb_next"):
    register(_name, functools.partial(_next, _name), slice(2))


@builtin
def bvh_get_group_root(id: Value, group: Value) -> Value:
    return with_tree(id, BVH, lambda tree: library_query("group_root", tree, int32, as_index(group)))


@builtin
def mesh_get_group_root(id: Value, group: Value) -> Value:
    return with_tree(id, MESH, lambda tree: library_query("group_root", tree, int32, as_index(group)))


@builtin
def mesh_get_bvh(id: Value) -> Value:
    """A mesh's id serves for its tree too."""
    return with_tree(id, MESH, lambda _: id)


def _for_block(query: Value) -> Value:
    """The query of all lanes, as one that they share."""
    block()
    shared = generate((1,), lambda _: query).at(constant(0))

    def bits(x: Value) -> Value:
        return Value(uint32, [define(("Bitcast",), x.regs, uint32)]) if x.type is float32 else x

    differences = (bits(own).ne(bits(first)) for own, first in zip(query.parts, shared.parts, strict=True))
    when(functools.reduce(operator.or_, differences), lambda: fail("the lanes of a block must make the same query"))
    # It counts as valid until a batch has come back empty.
    return join(BvhQueryTiled, [field(shared, "id"), with_fields(field(shared, "search"), item=constant(0))])


def tile_bvh_query_aabb(id: Value, low: Value, high: Value) -> Value:
    return _for_block(bvh_query_aabb(id, low, high))


def tile_bvh_query_ray(id: Value, start: Value, dir: Value) -> Value:
    return _for_block(bvh_query_ray(id, start, dir))


def tile_mesh_query_aabb(id: Value, low: Value, high: Value) -> Value:
    return _for_block(mesh_query_aabb(id, low, high))


def _next_batch(tree: Value, before: Value) -> tuple[Tile, Value]:
    """As Rust's `next_tile`, for a number of lanes that is not known until now."""
    shape = (block().block_dim,)
    items = generate(shape, lambda _: constant(-1))
    found, node = Variable.holding("an item", -1), Variable.holding("a node", field(before, "node"))

    def visit_run() -> None:
        search = with_fields(before, node=node.get())
        visits = generate(shape, lambda ahead: library_query("visit", tree, vector_of(2, int32), search, ahead))
        own, onwards = (Tile.over(int32, shape, [reg]) for reg in visits.regs)
        items.assign(own)
        found.set(tile_max(own).at(constant(0)))
        node.set(tile_max(onwards).at(constant(0)))

    repeat_while(lambda: found.get().lt(0) & node.get().lt(field(before, "end")), visit_run)
    return items, with_fields(before, item=found.get(), node=node.get())


def tile_query_next(query: Value) -> Assigning:
    """An item for each lane, or -1."""
    typed("tile_bvh_query_next", (BvhQueryTiled,), query)
    if block().may_be_partial:
        has_idle_lanes = tile_min(of_lanes(constant(1))).at(constant(0)).eq(0)
        when(has_idle_lanes, lambda: fail("every lane of a block must take part in its query, or items would be lost"))
    items, search = with_tree(field(query, "id"), BVH, lambda tree: _next_batch(tree, field(query, "search")))
    return Assigning(items, {0: with_fields(query, search=search)})


@builtin
def tile_query_valid(query: Value) -> Value:
    typed("tile_query_valid", (BvhQueryTiled,), query)
    return field(field(query, "search"), "item").ge(0)


_FOR_BLOCKS: dict[str, Callable[..., Any]] = {
    "bvh_query_aabb": tile_bvh_query_aabb,
    "bvh_query_ray": tile_bvh_query_ray,
    "bvh_query_next": tile_query_next,
    "mesh_query_aabb": tile_mesh_query_aabb,
    "mesh_query_aabb_next": tile_query_next,
}
for _name, _body in _FOR_BLOCKS.items():
    for _spelling in (f"tile_{_name}", f"{_name}_tiled"):
        register(_spelling, _body, slice(1) if _body is tile_query_next else None)
