// Convolution as a matrix product with a row for each pixel of the result, and a column for each output channel. The
// inner axis runs over taps and then channels, and is copied from the input straight to shared memory.
//
// A block makes a tile of `ROWS` by `COLS`, in steps of `CHUNKS` vectors along the inner axis, with `STAGES` steps in
// flight. Each warp makes `WARP_ROWS` by `WARP_COLS`. If there are more warps than that takes, each has a slice of
// every step. With `GATHERS`, the channels are not whole vectors, and are read one by one.

// Transposed, the window slides over an input that is spread out with zeros: `spacing` apart along an axis, where the
// input's own stride is `step`.
struct Spread { Divisor spacing; u32 step; };

// `channels`, `inner` and `outputs` are those of one group.
struct Sizes {
  Window window;
  Divisor channels, col_tiles, groups;
  u32 inner, outputs, blocks, has_bias, has_residual;
  Spread down, across;
};

constexpr int STEP = CHUNKS * VECTOR<T>, ROW_BYTES = CHUNKS * 16, STAGE_BYTES = (ROWS + COLS) * ROW_BYTES;
constexpr int WARPS_DOWN = ROWS / WARP_ROWS, WARPS_ACROSS = COLS / WARP_COLS;
constexpr int SLICES = LANES / WARP / WARPS_DOWN / WARPS_ACROSS, SLICE_CHUNKS = CHUNKS / SLICES;
// The rows that the block copies at once.
constexpr int SWEEP = LANES / CHUNKS;
// The padding keeps rows of sums in different banks.
constexpr int SUMS_PITCH = COLS + 8;
static_assert(SWEEP % 8 == 0 && ROWS % SWEEP == 0 && (GATHERS || COLS % SWEEP == 0) && SLICE_CHUNKS % 2 == 0, "the work divides evenly");

constexpr int CHUNKS_AT_ONCE = TENSOR_CORES ? 2 : 1;
using Sums = f32[WARP_ROWS / 16][WARP_COLS / 8][4];

// Where a vector is in a stage. Eight rows have theirs in different banks.
INLINE u32 swizzled(u32 row, u32 chunk) {
  return row * ROW_BYTES + (chunk ^ (CHUNKS >= 8 ? row % 8 : row / 2 % 4)) * 16;
}

// The input that an output pixel reads at one position of the inner axis.
struct Met { u32 offset; bool exists; };

INLINE Met meet(const Sizes& sizes, Place corner, u32 inner) {
  const Division channel = divide(inner, sizes.channels), col = divide(channel.quotient, sizes.window.across.taps);
  const Place tap = tap_at(sizes.window, col.quotient, col.remainder, channel.remainder);
  Met met = {corner.offset + tap.offset, bool((inner < sizes.inner) & is_inside(sizes.window, corner, tap))};
  if constexpr (TRANSPOSED) {
    const Division y = divide(corner.y + tap.y, sizes.down.spacing), x = divide(corner.x + tap.x, sizes.across.spacing);
    met.offset += y.quotient * sizes.down.step + x.quotient * sizes.across.step;
    met.exists &= (y.remainder | x.remainder) == 0;
  }
  return met;
}

// The first row that a lane copies, and its vector there. Neighbouring lanes read what is nearest in memory.
struct Share { u32 row, chunk; };

INLINE Share share_of(u32 lane, const Window& window) {
  if (GATHERS && window.channel_step != 1) return {lane % SWEEP, lane / SWEEP};
  return {lane / CHUNKS, lane % CHUNKS};
}

template <class E> INLINE Vector<4> joined(const E* elements) {
  Vector<4> vector;
  UNROLL for (int i = 0; i < 4; i++) {
    if constexpr (is_same<E, f32>) vector.word[i] = bits_as_u32(elements[i]);
    else vector.word[i] = elements[2 * i].bits | u32(elements[2 * i + 1].bits) << 16;
  }
  return vector;
}

INLINE void copy_pixels(u8* stage, const T* x, Share share, const Place* corners, u32 start, const Sizes& sizes) {
  const u32 inner = start + share.chunk * VECTOR<T>;
  u8* to = stage + swizzled(share.row, share.chunk);
  if constexpr (GATHERS) {
    T elements[ROWS / SWEEP][VECTOR<T>];
    UNROLL for (int k = 0; k < VECTOR<T>; k++) {
      UNROLL for (int i = 0; i < ROWS / SWEEP; i++) {
        const Met met = meet(sizes, corners[i], inner + k);
        elements[i][k] = met.exists ? x[met.offset] : T{};
      }
    }
    UNROLL for (int i = 0; i < ROWS / SWEEP; i++) *(Vector<4>*)(to + i * SWEEP * ROW_BYTES) = joined(elements[i]);
  } else {
    UNROLL for (int i = 0; i < ROWS / SWEEP; i++) {
      const Met met = meet(sizes, corners[i], inner);
      copy_async_or_zero(to + i * SWEEP * ROW_BYTES, x + met.offset, met.exists);
    }
  }
}

// `weights` starts at the tile's first column, and has `cols` left.
INLINE void copy_weights(u8* stage, const T* weights, u32 cols, u32 start, const Sizes& sizes) {
  constexpr int WIDTH = GATHERS ? 1 : VECTOR<T>, AT_ONCE = LANES * WIDTH / STEP;
  const u32 first = lane_index() * WIDTH / STEP, k = lane_index() * WIDTH % STEP;
  T elements[COLS / AT_ONCE];
  UNROLL for (int i = 0; i < COLS / AT_ONCE; i++) {
    const u32 col = first + i * AT_ONCE;
    const T* from = weights + (col * sizes.inner + start + k);
    const bool exists = (col < cols) & (start + k < sizes.inner);
    if constexpr (!GATHERS) copy_async_or_zero(stage + swizzled(ROWS + col, k / VECTOR<T>), from, exists);
    else elements[i] = exists ? *from : T{};
  }
  if constexpr (GATHERS) {
    UNROLL for (int i = 0; i < COLS / AT_ONCE; i++) {
      ((T*)(stage + swizzled(ROWS + first + i * AT_ONCE, k / VECTOR<T>)))[k % VECTOR<T>] = elements[i];
    }
  }
}

// Adds the products of `CHUNKS_AT_ONCE` vectors of each row, from `chunk` on, for the warp's part at `row` and `col` of
// a stage.
INLINE void multiply(Sums& sums, const u8* stage, u32 row, u32 col, u32 chunk) {
  const u32 lane = lane_index() % WARP;
  if constexpr (!TENSOR_CORES) {
    // Each lane has the sums that tensor cores would give it.
    f32 a[WARP_ROWS / 8][4], b[4];
    UNROLL for (int i = 0; i < WARP_ROWS / 8; i++) {
      load_floats<4>((const f32*)(stage + swizzled(row + lane / 4, chunk) + i * 8 * ROW_BYTES), a[i]);
    }
    UNROLL for (int j = 0; j < WARP_COLS / 4; j++) {
      const u8* from = stage + swizzled(col + lane % 4 * 2 + j % 2, chunk) + j / 2 * 8 * ROW_BYTES;
      load_floats<4>((const f32*)from, b);
      UNROLL for (int k = 0; k < 4; k++) {
        UNROLL for (int i = 0; i < WARP_ROWS / 8; i++) {
          f32& sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
          sum = fmaf(a[i][k], b[k], sum);
        }
      }
    }
  } else {
    u32 a[WARP_ROWS / 16][4], b[WARP_COLS / 16][4];
    const u8* pixels = stage + swizzled(row + lane % 16, chunk + lane / 16);
    const u8* weights = stage + swizzled(col + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2);
    UNROLL for (int i = 0; i < WARP_ROWS / 16; i++) load_fragment_a(a[i], pixels + i * 16 * ROW_BYTES);
    UNROLL for (int j = 0; j < WARP_COLS / 16; j++) load_fragment_a(b[j], weights + j * 16 * ROW_BYTES);
    if constexpr (is_same<T, f32>) {
      UNROLL for (int i = 0; i < WARP_ROWS / 4; i++) a[i / 4][i % 4] = to_tf32(bits_as_f32(a[i / 4][i % 4]));
      UNROLL for (int j = 0; j < WARP_COLS / 4; j++) b[j / 4][j % 4] = to_tf32(bits_as_f32(b[j / 4][j % 4]));
    }
    UNROLL for (int j = 0; j < WARP_COLS / 8; j++) {
      UNROLL for (int i = 0; i < WARP_ROWS / 16; i++) mma<T>(sums[i][j], a[i], b[j / 2] + j % 2 * 2);
    }
  }
}

KERNEL __launch_bounds__(LANES, RESIDENT_BLOCKS)
tegula_kernel(const T* x, const T* weights, const T* bias, const T* residual, T* out, Sizes sizes) {
  allow_next_kernel();
  const u32 lane = lane_index(), warp = lane / WARP, pixels = sizes.window.pixels;
  const u32 all_outputs = sizes.groups.value * sizes.outputs;
  constexpr u32 LINE = 128 / sizeof(T);
  const u64 all_lanes = u64(sizes.blocks) * LANES;
  for (u64 line = u64(block_index()) * LANES + lane; line * LINE < all_outputs * sizes.inner; line += all_lanes) {
    prefetch(weights + line * LINE);
  }

  const Division col_tile = divide(block_index(), sizes.col_tiles), group = divide(col_tile.quotient, sizes.groups);
  const u32 first_pixel = group.quotient * ROWS, cols = sizes.outputs - col_tile.remainder * COLS;
  const u32 first_output = group.remainder * sizes.outputs + col_tile.remainder * COLS;
  x += group.remainder * sizes.channels.value * sizes.window.channel_step, weights += first_output * sizes.inner;
  const Share share = share_of(lane, sizes.window);
  Place corners[ROWS / SWEEP];
  UNROLL for (int i = 0; i < ROWS / SWEEP; i++) {
    const u32 pixel = first_pixel + share.row + i * SWEEP;
    corners[i] = corner_of(sizes.window, pixel < pixels ? pixel : pixels - 1);
  }
  const auto copy = [&](u32 stage, u32 start) {
    if (start < sizes.inner) {
      copy_pixels(shared_memory() + stage * STAGE_BYTES, x, share, corners, start, sizes);
      copy_weights(shared_memory() + stage * STAGE_BYTES, weights, cols, start, sizes);
    }
    close_copy_group();
  };

  // In the end each lane stores `RUN` channels of every so many rows.
  constexpr int STORED_ROWS = LANES * RUN / COLS, STORES = (ROWS + STORED_ROWS - 1) / STORED_ROWS;
  const u32 own_row = lane * RUN / COLS, own_col = lane * RUN % COLS;
  const auto is_stored = [&](u32 row) { return row < ROWS && first_pixel + row < pixels && own_col < cols; };
  const auto offset_of = [&](u32 row) { return (first_pixel + row) * all_outputs + first_output + own_col; };
  Run<RUN> biases, residuals[STORES];
  const auto load_terms = [&] {
    if (sizes.has_bias && own_col < cols) load(biases, bias + first_output + own_col);
    if (!sizes.has_residual) return;
    UNROLL for (int i = 0; i < STORES; i++) {
      if (is_stored(own_row + i * STORED_ROWS)) load(residuals[i], residual + offset_of(own_row + i * STORED_ROWS));
    }
  };
  // Where there are registers to spare, they arrive while the products are made.
  constexpr bool LOADS_EARLY = WARP_ROWS * WARP_COLS / WARP + STORES * 4 <= 64;

  await_earlier_kernels();
  UNROLL for (int stage = 0; stage < STAGES - 1; stage++) copy(stage, stage * STEP);
  if constexpr (LOADS_EARLY) load_terms();
  else if (sizes.has_residual) {
    for (u32 at = lane * LINE; at < ROWS * COLS; at += LANES * LINE) {
      const u32 pixel = first_pixel + at / COLS;
      if (pixel < pixels && at % COLS < cols) prefetch(residual + (pixel * all_outputs + first_output + at % COLS));
    }
  }

  const u32 row = warp % WARPS_DOWN * WARP_ROWS, col = warp / WARPS_DOWN % WARPS_ACROSS * WARP_COLS;
  const u32 slice = warp / WARPS_DOWN / WARPS_ACROSS % SLICES;
  Sums sums = {};
  for (u32 start = 0, stage = 0; start < sizes.inner; start += STEP, stage = stage == STAGES - 1 ? 0 : stage + 1) {
    await_copy_groups_but<STAGES - 2>();
    __syncthreads();
    copy(stage == 0 ? STAGES - 1 : stage - 1, start + (STAGES - 1) * STEP);
    // Unrolled, the products of `f32` would spill registers.
#pragma unroll(is_same<T, f32> ? 1 : SLICE_CHUNKS)
    for (int chunk = 0; chunk < SLICE_CHUNKS; chunk += CHUNKS_AT_ONCE) {
      multiply(sums, shared_memory() + stage * STAGE_BYTES, row, ROWS + col, slice * SLICE_CHUNKS + chunk);
    }
  }

  // Through shared memory, slices meet, and each lane gets neighbouring channels.
  __syncthreads();
  f32* tile = (f32*)shared_memory();
  f32* own = tile + (slice * ROWS + row + lane % WARP / 4) * SUMS_PITCH + col + lane % 4 * 2;
  UNROLL for (int i = 0; i < WARP_ROWS / 8; i++) {
    UNROLL for (int j = 0; j < WARP_COLS / 8; j++) {
      const f32* pair = sums[i / 2][j] + i % 2 * 2;
      *(Vector<2>*)(own + i * 8 * SUMS_PITCH + j * 8) = {bits_as_u32(pair[0]), bits_as_u32(pair[1])};
    }
  }
  if constexpr (!LOADS_EARLY) load_terms();
  __syncthreads();
  UNROLL for (int i = 0; i < STORES; i++) {
    const u32 row = own_row + i * STORED_ROWS;
    if (!is_stored(row)) continue;
    f32 totals[RUN], part[RUN];
    UNROLL for (int slice = 0; slice < SLICES; slice++) {
      const f32* from = tile + (slice * ROWS + row) * SUMS_PITCH + own_col;
      if constexpr (RUN == 1) *part = *from;
      else load_floats<RUN>(from, part);
      UNROLL for (int k = 0; k < RUN; k++) totals[k] = slice == 0 ? part[k] : totals[k] + part[k];
    }
    finish(out + offset_of(row), totals, biases, residuals[i]);
  }
}
