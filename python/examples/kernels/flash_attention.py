"""Causal attention that never holds the whole matrix of scores: softmax is kept up to date as the keys go by."""

import numpy as np

import tegula.warp as wp

#: Queries in a block, and keys in a step.
BLOCK = 32
WIDTH = 16


@wp.func
def along_rows(numbers: wp.tile[float, BLOCK], columns: int) -> wp.tile[float]:
    return wp.tile_broadcast(wp.tile_reshape(numbers, (BLOCK, 1)), (BLOCK, columns))


@wp.func
def hide_future(score: float, place: int, lead: int) -> float:
    """`lead` is how far the first query is ahead of the first key."""
    return wp.where(place % BLOCK <= lead + place // BLOCK, score, -wp.inf)


@wp.kernel
def attend(q: wp.array3d[float], k: wp.array3d[float], v: wp.array3d[float], out: wp.array3d[float]) -> None:
    """The arrays are `[head, position, WIDTH]`."""
    head, block = wp.tid()
    first = block * BLOCK
    queries = wp.tile_load(q[head], (BLOCK, WIDTH), offset=(first, 0)) / wp.sqrt(float(WIDTH))
    places = wp.tile_reshape(wp.tile_arange(BLOCK * BLOCK, dtype=int), (BLOCK, BLOCK))

    highest = wp.tile_full(BLOCK, -wp.inf)
    total = wp.tile_zeros(BLOCK)
    mixed = wp.tile_zeros((BLOCK, WIDTH))
    for start in range(0, first + 1, BLOCK):
        keys = wp.tile_load(k[head], (BLOCK, WIDTH), offset=(start, 0))
        scores = wp.tile_map(hide_future, wp.tile_matmul(queries, wp.tile_transpose(keys)), places, first - start)

        # What has been summed so far was weighted against the old maximum.
        raised = wp.tile_map(wp.max, highest, wp.tile_reduce(wp.max, scores, axis=1))
        weights = wp.tile_map(wp.exp, scores - along_rows(raised, BLOCK))
        decay = wp.tile_map(wp.exp, highest - raised)
        highest = raised
        total = total * decay + wp.tile_sum(weights, axis=1)
        mixed *= along_rows(decay, WIDTH)
        wp.tile_matmul(weights, wp.tile_load(v[head], (BLOCK, WIDTH), offset=(start, 0)), mixed)
    wp.tile_store(out[head], mixed / along_rows(total, WIDTH), offset=(first, 0))


heads, length = 2, 75
q, k, v = np.random.default_rng(0).normal(size=(3, heads, length, WIDTH))
out = wp.empty(q.shape)
inputs = [wp.array(x, dtype=float) for x in (q, k, v)]
wp.launch_tiled(attend, dim=[heads, -(-length // BLOCK)], inputs=inputs, outputs=[out], block_dim=128)

weights = np.tril(np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(WIDTH)))
np.testing.assert_allclose(out.numpy(), weights @ v / weights.sum(axis=2, keepdims=True), atol=1e-5)
print("flash attention agrees with the definition")
