// Attention for a few queries. A block has one query of HEADS heads, which share their keys and their mask, so a hidden
// key or value is never even loaded. Runs of keys are dealt out in turn to the warps of `splits` blocks, and a
// warp loads RUNS of them at a time.

constexpr int WARPS = LANES / WARP, LINE = 128 / sizeof(T);
// 16 KiB for each warp covers a short KV cache, and with this many blocks it is a third of Hopper's L2.
constexpr int PREFETCHED_RUNS = (16 << 10) / (2 * RUN * WIDTH * sizeof(T)), PREFETCHING_BLOCKS = 128;

// The KV cache has been evicted from L2 since the last token, so it is prefetched while earlier kernels finish.
INLINE void prefetch_runs(const Head& head, Step step) {
  constexpr int LINES = (WIDTH + LINE - 1) / LINE;
  for (u32 n = lane_index() % WARP; n < PREFETCHED_RUNS * RUN * LINES; n += WARP) {
    const int key = step.first + n / LINES / RUN * step.gap + n / LINES % RUN, column = n % LINES * LINE;
    if (key >= step.end) break;
    prefetch(at(head.key, key, column));
    prefetch(at(head.value, key, column));
  }
}

INLINE void load_terms(Mask* terms, const Head& head, Step step) {
  UNROLL for (int run = 0; run < RUNS; run++) {
    const int key = step.first + run * step.gap + key_of_term();
    terms[run] = IS_MASKED && key < step.end ? *at(head.mask, step.query, key) : Mask{};
  }
}

// With more than one split, `out` is the parts, `[rows, splits]`.
KERNEL __launch_bounds__(LANES, RESIDENT_BLOCKS) tegula_kernel(OPERANDS, void* out, Sizes sizes) {
  allow_next_kernel();
  const int warp = warp_index(), split = block_index() % sizes.splits, row = block_index() / sizes.splits * HEADS;
  const Place place = place_of(row, sizes);
  const Operands operands = {query, key, value, mask, replacements};
  const Head head = of_head(operands, sizes, place.batch, place.head);
  Step step = {place.query, (warp * sizes.splits + split) * RUN, WARPS * sizes.splits * RUN, reach(sizes, place.query)};
  if (block_index() < PREFETCHING_BLOCKS) prefetch_runs(head, step);
  await_earlier_kernels();

  // The mask is loaded a step ahead, since it decides what else is.
  Mask next_terms[RUNS];
  load_terms(next_terms, head, step);
  Walk walk = begin({at(head.query, place.query), 0, u32(sizes.query.head)}, sizes);
  while (step.first < step.end) {
    const Step now = step;
    f32 terms[RUNS];
    UNROLL for (int run = 0; run < RUNS; run++) terms[run] = widen(next_terms[run]);
    step.first += RUNS * step.gap;
    load_terms(next_terms, head, step);
    advance(walk, head, sizes, now, terms);
  }

  Part* const parts = (Part*)shared_memory();
  leave(walk, parts + warp, WARPS);
  __syncthreads();
  for (int h = warp; h < HEADS; h += WARPS) {
    const Merged all = merge<WARPS>(parts + h * WARPS, WARPS);
    if (sizes.splits == 1) {
      finish(all, operands, sizes, row + h, (T*)out);
      continue;
    }
    Part& part = ((Part*)out)[(row + h) * sizes.splits + split];
    UNROLL for (int i = 0; i < LANE_COLUMNS; i++) {
      if (lane_column(i) < WIDTH) part.sums[lane_column(i)] = all.sums[i];
    }
    if (lane_column(0) == 0) part.peak = all.peak, part.total = all.total;
  }
}
