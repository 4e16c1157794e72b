// Writes quantized weights as `T[cols, pitch]`, both padded. Each warp takes one round of one tile.

struct Sizes { i32 cols, inner, pitch, weight_stride; };

KERNEL __launch_bounds__(LANES) tegula_kernel(const u8* weights, const Stored* scales, const Stored* zeros, T* out,
                                              Sizes sizes) {
  allow_next_kernel();
  await_earlier_kernels();
  const int rounds = divide_up(sizes.inner, ROUND), warp = block_index() * (LANES / WARP) + lane_index() / WARP;
  const int tile = warp / rounds, start = warp % rounds * ROUND;
  if (tile * TILE >= sizes.cols) return;
  Chunk chunks[CHUNKS];
  load_round(reader(weights, scales, zeros, tile, sizes.cols, sizes.inner, sizes.weight_stride), start, chunks);
  UNROLL for (int side = 0; side < 2; side++) {
    UNROLL for (int c = 0; c < CHUNKS; c++) {
      const int at = start + c * CHUNK + piece_start();
      f32 values[PIECE];
      unpack(chunks[c], side, values);
      UNROLL for (int i = 0; i < PIECE; i++) values[i] *= scale(chunks[c], side);
      if (at < sizes.inner) store_floats<PIECE>(out + (tile * TILE + 2 * pair_index() + side) * sizes.pitch + at, values);
    }
  }
}
