// Softmax and norms, in one pass. A group of adjacent lanes holds a row in registers, `HELD` vectors in each lane.
// `T` is the element type, and `FUNCTION` one of these:
enum { SOFTMAX, LOG_SOFTMAX, RMS_NORM, LAYER_NORM };

constexpr int RUN = VECTOR<T>, WARPS = LANES / WARP;
constexpr bool IS_SOFTMAX = FUNCTION == SOFTMAX || FUNCTION == LOG_SOFTMAX;

// A row starts at `row / inner_rows * outer_stride + row % inner_rows * inner_stride`.
// A group has `1 << group_bits` lanes, which a norm also has as the constant `GROUP_BITS`.
// Only a softmax takes rows that are not whole vectors, and their elements are `stride` apart.
struct Sizes { i32 rows, width, group_bits, inner_rows, inner_stride, outer_stride, stride, has_vectors; f32 per_element, epsilon; };

struct Sum { INLINE f32 of(f32 a, f32 b) { return a + b; } };
// It passes over NaN, which reaches the sum anyway.
struct Peak { INLINE f32 of(f32 a, f32 b) { return fmaxf(a, b); } };

// Every lane gets its group's result. Each `turn` has its own shared memory, so that one barrier is enough.
template <class Op> INLINE f32 over_group(f32 x, int group, int turn) {
  UNROLL for (int mask = 1; mask < WARP; mask *= 2) {
    if (mask < group) x = Op::of(x, shuffle<f32>(x, mask));
  }
  if (group <= WARP) return x;
  f32* const of_warps = (f32*)shared_memory() + turn * WARPS;
  const int warp = lane_index() / WARP, warps = group / WARP;
  if (lane_index() % WARP == 0) of_warps[warp] = x;
  __syncthreads();
  x = of_warps[warp & -warps];
  UNROLL for (int other = 1; other < WARPS; other++) {
    if (other < warps) x = Op::of(x, of_warps[(warp & -warps) + other]);
  }
  return x;
}

struct Row {
  f32 values[HELD][RUN];
  bool exists[HELD];
  int group;
};

template <class Op, class Term> INLINE f32 fold(const Row& row, int turn, f32 total, Term term) {
  UNROLL for (int i = 0; i < HELD; i++) {
    f32 terms[RUN];
    UNROLL for (int j = 0; j < RUN; j++) terms[j] = term(row.values[i][j]);
    UNROLL for (int half = RUN / 2; half > 0; half /= 2) {
      UNROLL for (int j = 0; j < half; j++) terms[j] = Op::of(terms[j], terms[j + half]);
    }
    if (row.exists[i]) total = Op::of(total, terms[0]);
  }
  return over_group<Op>(total, row.group, turn);
}

template <class Function> INLINE void update(Row& row, Function function) {
  UNROLL for (int i = 0; i < HELD; i++) {
    UNROLL for (int j = 0; j < RUN; j++) row.values[i][j] = function(row.values[i][j]);
  }
}

INLINE void softmax(Row& row) {
  const auto itself = [](f32 x) { return x; };
  const f32 peak = fold<Peak>(row, 0, -infinity(), itself);
  if constexpr (FUNCTION == SOFTMAX) {
    update(row, [=](f32 x) { return expf(x - peak); });
    const f32 factor = 1 / fold<Sum>(row, 1, 0, itself);
    update(row, [=](f32 x) { return x * factor; });
  } else {
    // The maximum contributes exp(0) = 1, which is left to `log1p`: in the sum it would round the small terms away.
    update(row, [=](f32 x) { return x - peak; });
    const f32 others = fold<Sum>(row, 1, 0, [](f32 x) { return x == 0 ? 0 : expf(x); });
    const f32 logarithm = log1pf(others + (fold<Sum>(row, 2, 0, [](f32 x) { return f32(x == 0); }) - 1));
    update(row, [=](f32 x) { return x - logarithm; });
  }
}

INLINE void normalize(Row& row, f32 width, f32 per_element, f32 epsilon) {
  if constexpr (FUNCTION == LAYER_NORM) {
    const f32 mean = fold<Sum>(row, 0, 0, [](f32 x) { return x; }) * per_element;
    update(row, [=](f32 x) { return x - mean; });
    // A second pass corrects the mean's rounding error, which would be amplified in a nearly constant row.
    const f32 error = fold<Sum>(row, 1, 0, [](f32 x) { return x; }) / width;
    update(row, [=](f32 x) { return x - error; });
  }
  const f32 factor = rsqrtf(fold<Sum>(row, 2, 0, [](f32 x) { return x * x; }) * per_element + epsilon);
  update(row, [=](f32 x) { return x * factor; });
}

// The lanes take elements in turn, and minus infinity fills the places that are left.
INLINE void softmax_by_elements(const T* x, T* out, int width, int stride, int group) {
  const int first = lane_index() & (group - 1);
  Row row;
  row.group = group;
  UNROLL for (int i = 0; i < HELD * RUN; i++) {
    const int at = first + i * group;
    row.values[i / RUN][i % RUN] = widen(at < width ? x[at * stride] : narrow<T>(-infinity()));
    row.exists[i / RUN] = true;
  }
  softmax(row);
  UNROLL for (int i = 0; i < HELD * RUN; i++) {
    if (first + i * group < width) out[first + i * group] = narrow<T>(row.values[i / RUN][i % RUN]);
  }
}

// To save registers, the compiler would put off loading the scale, and an RMS norm is too short to hide that. Asking for
// one block at a time stops it. The others need the occupancy more, and 0 asks for nothing.
KERNEL __launch_bounds__(LANES, FUNCTION == RMS_NORM ? 1 : 0) tegula_kernel(const T* x, const T* scale, const T* bias, T* out, Sizes sizes) {
  allow_next_kernel();
  Row row;
  const int group_bits = IS_SOFTMAX ? sizes.group_bits : GROUP_BITS;
  row.group = 1 << group_bits;
  const u32 number = block_index() * (LANES >> group_bits) + (lane_index() >> group_bits);
  const int first = (lane_index() & (row.group - 1)) * RUN, step = row.group * RUN;
  const u32 outer = number < sizes.inner_rows ? 0 : number / sizes.inner_rows;
  x += outer * sizes.outer_stride + (number - outer * sizes.inner_rows) * sizes.inner_stride;
  out += number * sizes.width;
  const int width = number < sizes.rows ? sizes.width : 0;
  UNROLL for (int i = 0; i < HELD; i++) {
    const int at = first + i * step;
    row.exists[i] = at < width;
    // A decoder's weights have been evicted from the cache by the time that the next token needs them.
    if (SCALES && number == 0 && row.exists[i]) prefetch(scale + at);
    if (SHIFTS && number == 0 && row.exists[i]) prefetch(bias + at);
  }
  await_earlier_kernels();
  if (IS_SOFTMAX && !sizes.has_vectors) return softmax_by_elements(x, out, width, sizes.stride, row.group);

  Vector<4> given[HELD] = {}, scales[HELD] = {}, biases[HELD] = {};
  UNROLL for (int i = 0; i < HELD; i++) {
    if (row.exists[i]) given[i] = *(const Vector<4>*)(x + first + i * step);
  }
  UNROLL for (int i = 0; i < HELD; i++) {
    if (SCALES && row.exists[i]) scales[i] = *(const Vector<4>*)(scale + first + i * step);
    if (SHIFTS && row.exists[i]) biases[i] = *(const Vector<4>*)(bias + first + i * step);
  }
  UNROLL for (int i = 0; i < HELD; i++) widen_vector<T>(given[i], row.values[i]);

  if constexpr (IS_SOFTMAX) softmax(row);
  else normalize(row, sizes.width, sizes.per_element, sizes.epsilon);

  UNROLL for (int i = 0; i < HELD; i++) {
    f32 *const values = row.values[i], times[RUN], plus[RUN];
    widen_vector<T>(scales[i], times), widen_vector<T>(biases[i], plus);
    UNROLL for (int j = 0; j < RUN; j++) {
      if (SCALES) values[j] *= times[j];
      if (SHIFTS) values[j] += plus[j];
    }
    if (row.exists[i]) store_floats<RUN>(out + first + i * step, values);
  }
}
