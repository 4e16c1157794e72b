// What the attention kernels share: their operands, the running softmax, and the slow route for what is not finite.
//
// T, Mask and Replacement are element types. WIDTH is that of a head. IS_MASKED and REPLACES say which operands exist.

enum { PROPAGATE, ZERO_WEIGHTS, SKIP_MASKED };  // The values of NAN_POLICY.

struct Strides { i32 batch, head, row; };

struct Sizes {
  Strides query, key, value, mask, replacements;
  // A head of keys serves `served` heads of queries. Query `i` sees the keys up to `i + past`.
  i32 heads, served, queries, keys, past, splits;
  // The factor on f32 queries, and that on products with keys. Both are positive.
  f32 early_scale, scale;
};

// The first parameters of each kernel. Its result is `[batch, queries, heads, WIDTH]`.
#define OPERANDS const T* query, const T* key, const T* value, const Mask* mask, const Replacement* replacements

struct Operands {
  const T *query, *key, *value;
  const Mask* mask;
  const Replacement* replacements;
};

// One head of an operand.
template <class E> struct Matrix { const E* all; u32 start, stride; };

struct Head {
  Matrix<T> query, key, value;
  Matrix<Mask> mask;
  Matrix<Replacement> replacements;
};

constexpr f32 LOG2_E = 1.44269504f;
constexpr f32 LARGEST = is_same<T, f16> ? 65504 : is_same<T, bf16> ? 3.3895314e38f : 3.4028235e38f;

#ifdef __CUDACC_RTC__
INLINE f32 quick_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// No load moves past this. With a branch on the answer, all earlier loads are under way before any is waited for.
INLINE bool in_any_lane(bool holds) { return __syncwarp(), __any_sync(0xffffffffu, holds); }

// The shuffle tells the compiler that branches on this do not divide a warp.
INLINE int warp_index() { return __shfl_sync(0xffffffffu, lane_index() / WARP, 0); }

// The low halves of two words, or the high ones.
INLINE u32 halves(u32 a, u32 b, bool are_high) { return __byte_perm(a, b, are_high ? 0x7632 : 0x5410); }
#else
INLINE f32 quick_exp2(f32 x) { return x < -126 ? 0 : exp2f(x); }
INLINE bool in_any_lane(bool holds) { return lanes_sum(holds) > 0; }
INLINE int warp_index() { return lane_index() / WARP; }
INLINE u32 halves(u32 a, u32 b, bool are_high) { return u16(a >> 16 * are_high) | b >> 16 * are_high << 16; }
#endif

INLINE f32 from_lane(f32 x, u32 lane) { return shuffle<f32>(x, lane ^ lane_index() % WARP); }
INLINE bool is_finite(f32 x) { return fabsf(x) <= LARGEST; }

// An offset of 32 bits takes few instructions. It may wrap for an element that does not exist.
template <class E> INLINE const E* at(const Matrix<E>& x, u32 row, u32 column = 0) {
  return x.all + (x.start + column + row * x.stride);
}

template <class E> INLINE Matrix<E> matrix(const E* all, Strides strides, int batch, int head) {
  return {all, u32(batch * strides.batch + head * strides.head), u32(strides.row)};
}

INLINE Head of_head(const Operands& all, const Sizes& sizes, int batch, int head) {
  const int shared = u32(head) / sizes.served;
  return {matrix(all.query, sizes.query, batch, head), matrix(all.key, sizes.key, batch, shared),
          matrix(all.value, sizes.value, batch, shared), matrix(all.mask, sizes.mask, batch, head),
          matrix(all.replacements, sizes.replacements, batch, head)};
}

// How many keys pass the causal mask for a query. It may be negative.
INLINE int reach(const Sizes& sizes, int query) { return int_min(sizes.keys, query + sizes.past + 1); }

// Whether this term of the mask keeps a key and its value out of the result.
INLINE bool hides(f32 term) { return IS_MASKED && NAN_POLICY == SKIP_MASKED && term == -infinity(); }

INLINE f32 score_of(f32 product, f32 term, f32 replacement, const Sizes& sizes) {
  const f32 score = REPLACES && replacement < infinity() ? replacement : fmaf(product, sizes.scale, term);
  return hides(term) ? -infinity() : score;
}

// Likewise, and loads the replacement. The key need not exist.
INLINE f32 score_at(f32 product, f32 term, const Head& head, const Sizes& sizes, int query, int key) {
  if (key >= reach(sizes, query)) return -infinity();
  return score_of(product, term, REPLACES ? widen(*at(head.replacements, query, key)) : 0, sizes);
}

// The value that is subtracted from the scores. The maximum ignores NaN, which then shows in its own weight.
INLINE f32 level_of(f32 peak) { return peak == -infinity() ? 0 : peak; }

// The difference comes first, because masks may hold the least float, which no factor above 1 leaves finite.
INLINE f32 weight_of(f32 score, f32 level, f32 factor = LOG2_E) { return quick_exp2((score - level) * factor); }

// What turns the weighted sums of a row into results. They are 0 if the row has no weights, unless a value was NaN or
// infinite.
INLINE f32 normalizer(f32 total) { return total == 0 ? 1 : 1 / total; }
INLINE f32 or_unseen(f32 result, f32 total) { return NAN_POLICY == PROPAGATE && total == 0 ? bits_as_f32(0x7fc00000) : result; }

// Where a warp has one row, a lane has a few adjacent columns.
constexpr int LANE_COLUMNS = (WIDTH + WARP - 1) / WARP;
INLINE int lane_column(int i) { return lane_index() % WARP * LANE_COLUMNS + i; }
INLINE f32 lane_element(const T* row, int i) { return lane_column(i) < WIDTH ? widen(row[lane_column(i)]) : 0; }

// A warp visits the keys that a query sees, one at a time, with their scores.
template <class Visit> INLINE void for_each_seen(const Head& head, const Sizes& sizes, int query, Visit visit) {
  _Pragma("unroll 1") for (int key = 0; key < reach(sizes, query); key++) {
    const f32 term = IS_MASKED ? widen(*at(head.mask, query, key)) : 0;
    if (hides(term)) continue;
    f32 product = 0;
    UNROLL for (int i = 0; i < LANE_COLUMNS; i++) {
      const f32 scaled = lane_element(at(head.query, query), i) * sizes.early_scale;
      product = fmaf(scaled, lane_element(at(head.key, key), i), product);
    }
    visit(key, score_at(lanes_sum(product), term, head, sizes, query, key));
  }
}

// A warp computes one row by the definition: no hidden value counts, and no sum outgrows its result.
INLINE void attend_slowly(const Head& head, const Sizes& sizes, int query, f32* results) {
  f32 peak = -infinity(), total = 0;
  for_each_seen(head, sizes, query, [&](int, f32 score) {
    const f32 raised = fmaxf(peak, score), level = level_of(raised);
    total = total * expf(peak - level) + expf(score - level), peak = raised;
  });
  UNROLL for (int i = 0; i < LANE_COLUMNS; i++) results[i] = 0;
  if (NAN_POLICY == SKIP_MASKED && total == 0) return;
  for_each_seen(head, sizes, query, [&](int key, f32 score) {
    const f32 share = expf(score - peak) / total, weight = NAN_POLICY == ZERO_WEIGHTS && is_nan(share) ? 0 : share;
    UNROLL for (int i = 0; i < LANE_COLUMNS; i++) {
      results[i] = fmaf(weight, lane_element(at(head.value, key), i), results[i]);
    }
  });
}
