// How a warp reads weights of `BITS` bits: floats of type `Stored`, stored as [cols, inner], or the quants that
// quantized.rs describes, with a scale and perhaps a zero point of that type for each `BLOCK` of a column.
//
// A warp reads a tile of 16 columns, a round of `CHUNKS` chunks at a time. A chunk is 32 deep. Each four lanes share two
// of its columns, and each lane has a piece of 8 weights from both, which is how tensor cores take them.

constexpr int TILE = 16, CHUNK = 32, PIECE = 8, ROUND = CHUNKS * CHUNK;
constexpr bool IS_QUANTIZED = BITS <= 8;
// How deep the quants are that a warp gets with one load.
constexpr int STEP = 256 / BITS;

#ifdef __CUDACC_RTC__
// Each weight is read once, so it should be the first to leave the caches.
INLINE Vector<4> load_once(const void* from) {
  Vector<4> v;
  asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
               : "l"(__cvta_generic_to_global(from)));
  return v;
}

// The compiler would make two instructions of this.
INLINE u32 mask_and_set(u32 word, u32 mask, u32 set) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(set));
  return word;
}

template <class T> INLINE u32 add_pairs(u32 a, u32 b) {
  if constexpr (is_same<T, f16>) asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(0x3f803f80), "r"(b));
  return a;
}
#else
INLINE Vector<4> load_once(const void* from) { return *(const Vector<4>*)from; }
INLINE u32 mask_and_set(u32 word, u32 mask, u32 set) { return word & mask | set; }

template <class T> INLINE u32 add_pairs(u32 a, u32 b) {
  return narrow_pair<T>(widen(T{u16(a)}) + widen(T{u16(b)}), widen(T{u16(a >> 16)}) + widen(T{u16(b >> 16)}));
}
#endif

struct alignas(2 * sizeof(Stored)) TwoScales { Stored of[2]; };

// A lane's share of a chunk.
struct Chunk {
  u32 words[2][BITS / 4];
  TwoScales scales, zeros;
};

// A lane's place in a tile.
struct Reader {
  const u8* columns[2];
  const TwoScales *scales, *zeros;
  int inner;
};

INLINE int pair_index() { return lane_index() % WARP / 4; }
INLINE int piece_start() { return lane_index() % 4 * PIECE; }
INLINE int divide_up(u32 a, u32 b) { return (a + b - 1) / b; }

// `stride` is the vectors from one column of floats to the next, or from one tile of quants.
INLINE Reader reader(const u8* weights, const Stored* scales, const Stored* zeros, int tile, int cols, int inner, int stride) {
  const u64 stride_bytes = u64(stride) * sizeof(Vector<4>);
  Reader from{{}, nullptr, nullptr, inner};
  if constexpr (IS_QUANTIZED) {
    const u64 first = u64(tile) * divide_up(inner, BLOCK) * TILE + 2 * pair_index();
    from.columns[0] = weights + tile * stride_bytes + lane_index() % WARP * 16;
    from.scales = (const TwoScales*)(scales + first), from.zeros = (const TwoScales*)(zeros + first);
  } else {
    UNROLL for (int side = 0; side < 2; side++) {
      from.columns[side] = weights + int_min(tile * TILE + 2 * pair_index() + side, cols - 1) * stride_bytes;
    }
  }
  return from;
}

// What lies past the end is zero. If `SPREADS`, each lane gets the scales of only two chunks in eight, by turns.
template <bool SPREADS = false> INLINE void load_round(const Reader& from, u32 start, Chunk* chunks) {
  const auto exists = [&](int at) { return !IS_RAGGED || at < from.inner; };
  UNROLL for (int c = 0; c < CHUNKS; c++) {
    const u32 at = start + c * CHUNK;
    if constexpr (IS_QUANTIZED) {
      if (c * CHUNK % STEP == 0) {
        const u8* quants = from.columns[0] + u64(start) * (TILE * BITS / 8) + c * (CHUNK * TILE * BITS / 8);
        const Vector<4> vector = exists(at) ? load_once(quants) : Vector<4>{};
        UNROLL for (int i = 0; i < 4; i++) {
          if constexpr (BITS == 4) chunks[c + i % 2].words[i / 2][0] = vector.word[i];
          else chunks[c].words[i / 2][i % 2] = vector.word[i];
        }
      }
      const auto of_block = [&](const TwoScales* all, u32 offset) {
        const u64 block = ROUND % BLOCK ? (start + offset) / BLOCK : u64(start / BLOCK) + offset / BLOCK;
        return exists(start + offset) ? all[block * (TILE / 2)] : TwoScales{};
      };
      const u32 own = c * CHUNK + (BLOCK % CHUNK ? piece_start() : 0);
      chunks[c].scales = of_block(from.scales, SPREADS ? (c / 8 * 8 + lane_index() % 4 * 2 + c % 2) * CHUNK : own);
      if constexpr (HAS_ZEROS) chunks[c].zeros = of_block(from.zeros, own);
    } else {
      UNROLL for (int side = 0; side < 2; side++) {
        const Stored* piece = (const Stored*)from.columns[side] + start + piece_start() + c * CHUNK;
        UNROLL for (int v = 0; v < BITS / 16; v++) {
          const Vector<4> vector = exists(at + piece_start()) ? load_once(piece + v * VECTOR<Stored>) : Vector<4>{};
          UNROLL for (int i = 0; i < 4; i++) chunks[c].words[side][4 * v + i] = vector.word[i];
        }
      }
    }
  }
}

INLINE f32 scale(const Chunk& chunk, int side) { return IS_QUANTIZED ? widen(chunk.scales.of[side]) : 1; }

INLINE f32 zero_point(const Chunk& chunk, int side) {
  return HAS_ZEROS ? widen(chunk.zeros.of[side]) : BITS == 4 ? 8 : 128;
}

// A piece as floats. Quants come less their zero point, and are yet to be scaled.
INLINE void unpack(const Chunk& chunk, int side, f32* values) {
  const u32* words = chunk.words[side];
  UNROLL for (int i = 0; i < PIECE; i++) {
    if constexpr (IS_QUANTIZED) {
      // With the right exponent bits set, the unshifted quant reads as the float `power + quant`.
      const int bit = BITS == 4 ? i / 2 * 4 + i % 2 * 16 : i % 4 * 8;
      const u32 word = words[i * BITS / 32] >> bit / 16 * 16, power = (150 - bit % 16) << 23;
      const f32 raised = bits_as_f32(mask_and_set(word, ((1 << BITS) - 1) << bit % 16, power));
      const f32 zero = zero_point(chunk, side);
      values[i] = ZEROS_ARE_QUANTS ? raised - (bits_as_f32(power) + zero) : raised - bits_as_f32(power) - zero;
    } else if constexpr (BITS == 16) {
      values[i] = widen(Stored{u16(words[i / 2] >> i % 2 * 16)});
    } else {
      values[i] = bits_as_f32(words[i]);
    }
  }
}

// The same as four pairs of `T`, which is exact if zero points are quants.
template <class T> INLINE void unpack_pairs(const Chunk& chunk, int side, u32* pairs) {
  if constexpr (BITS == 4) {
    UNROLL for (int i = 0; i < 4; i++) {
      // The fraction of an `f16` has room for two quants, which saves every other shift.
      const int bit = is_same<T, f16> ? i % 2 * 4 : 0;
      const f32 power = is_same<T, f16> ? 1024 >> bit : 128, offset = -power - zero_point(chunk, side);
      const u32 word = chunk.words[side][0] >> (4 * i - bit);
      const u32 raised = mask_and_set(word, 0x000f000f << bit, (is_same<T, f16> ? (25 - bit) << 10 : 134 << 7) * 0x10001);
      pairs[i] = add_pairs<T>(raised, narrow_pair<T>(offset, offset));
    }
  } else if constexpr (BITS == 8) {
    f32 values[PIECE];
    unpack(chunk, side, values);
    UNROLL for (int i = 0; i < 4; i++) pairs[i] = narrow_pair<T>(values[2 * i], values[2 * i + 1]);
  } else {
    UNROLL for (int i = 0; i < 4; i++) pairs[i] = chunk.words[side][i];
  }
}
