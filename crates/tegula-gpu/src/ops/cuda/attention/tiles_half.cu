// The two products of a prompt's attention, for 16-bit floats, on tensor cores.

INLINE int own_column(int piece) { return 8 * piece + 2 * lane_in_quad(); }

INLINE void add_products(Scores& scores, const T* queries, const T* keys) {
  const u32 lane = lane_index() % WARP;
  queries += lane % 16 * PITCH + lane / 16 * 8;
  keys += (lane % 8 + lane / 16 * 8) * PITCH + lane / 8 % 2 * 8;
  UNROLL for (int column = 0; column < PADDED_WIDTH; column += 16) {
    u32 a[STRIPS][4], b[4];
    UNROLL for (int strip = 0; strip < STRIPS; strip++) {
      load_fragment_a(a[strip], (const u8*)(queries + 16 * strip * PITCH + column));
    }
    UNROLL for (int piece = 0; piece < KEYS / 8; piece += 2) {
      load_fragment_a(b, (const u8*)(keys + 8 * piece * PITCH + column));
      UNROLL for (int strip = 0; strip < STRIPS; strip++) {
        mma<T>(scores[strip][piece], a[strip], b);
        mma<T>(scores[strip][piece + 1], a[strip], b + 2);
      }
    }
  }
}

INLINE void add_values(Sums& sums, const Scores& weights, const T* values) {
  const u32 lane = lane_index() % WARP;
  values += lane % 16 * PITCH + lane / 16 * 8;
  UNROLL for (int key = 0; key < KEYS; key += 16) {
    u32 a[STRIPS][4], b[4];
    UNROLL for (int strip = 0; strip < STRIPS; strip++) {
      UNROLL for (int i = 0; i < 4; i++) {
        const f32* pair = weights[strip][key / 8 + i / 2] + i % 2 * 2;
        a[strip][i] = narrow_pair<T>(pair[0], pair[1]);
      }
    }
    UNROLL for (int piece = 0; piece < PADDED_WIDTH / 8; piece += 2) {
      load_four_transposed(b, (const u8*)(values + key * PITCH + 8 * piece));
      UNROLL for (int strip = 0; strip < STRIPS; strip++) {
        mma<T>(sums[strip][piece], a[strip], b);
        mma<T>(sums[strip][piece + 1], a[strip], b + 2);
      }
    }
  }
}

INLINE void store_pair(T* to, f32 low, f32 high) { *(u32*)to = narrow_pair<T>(low, high); }
