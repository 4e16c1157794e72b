// What WGSL lacks, leaves undefined or computes too loosely: one function to a paragraph. A name that ends in $F
// stands for each float type, one that ends in $I for each integer type, and $W is the width of that type.

fn op_div_$I(a: $I, b: $I) -> $I { return select(a / b, $I(0), b == $I(0)); }

fn op_rem_$I(a: $I, b: $I) -> $I { return select(a - a / b * b, $I(0), b == $I(0)); }

fn op_shl_$I(a: $I, b: $I) -> $I { return a << (u32(b) % $Wu); }

fn op_shr_$I(a: $I, b: $I) -> $I { return a >> (u32(b) % $Wu); }

// The first argument counts threads, so its top bit is clear. A compiler cannot know that, and so cannot assume that the
// result is finite, or skip the rounding that led to it.
fn bits_as_$F(bits: u$W) -> $F { return bitcast<$F>(bits | u$W(args[0][0] >> 31u)); }

// A driver that limits loops has one allowance for all of a shader's. Once that is spent, each makes a single trip.
fn loops_were_cut() -> bool {
  let wanted = 4u + (args[0][0] >> 31u);
  var trips = 0u;
  while (trips < wanted) { trips++; }
  return trips != wanted;
}

fn rounded_$F(x: $F) -> $F { return bits_as_$F(bitcast<u$W>(x)); }

fn infinity_f32() -> f32 { return bits_as_f32(0x7f800000u); }

fn infinity_f64() -> f64 { return bits_as_f64(0x7ff0000000000000lu); }

fn quiet_nan_$F() -> $F { return bits_as_$F(~u$W(0) >> 1u); }

// By its bits, since a compiler may assume that there are no NaNs.
fn is_nan_$F(x: $F) -> bool { return (bitcast<u$W>(x) << 1u) > (bitcast<u$W>(infinity_$F()) << 1u); }

fn ordered_$F(a: $F, b: $F) -> bool { return !(is_nan_$F(a) | is_nan_$F(b)); }

fn sign_bit_$F(x: $F) -> bool { return (bitcast<u$W>(x) >> ($Wu - 1u)) != u$W(0); }

// Integers in the order of the numbers, so that a device which flushes subnormal ones still tells them apart.
fn rank_$F(x: $F) -> i$W {
  let size = bitcast<i$W>(bitcast<u$W>(x) & (~u$W(0) >> 1u));
  return select(size, -size, sign_bit_$F(x));
}

fn copy_sign_$F(x: $F, of_sign: $F) -> $F {
  let mask = ~u$W(0) >> 1u;
  return bitcast<$F>((bitcast<u$W>(x) & mask) | (bitcast<u$W>(of_sign) & ~mask));
}

fn from_f16(bits: u32) -> f32 {
  let size = bits & 0x7fffu;
  let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  let subnormal = bitcast<u32>(f32(size) * 0x1p-24f);
  return bitcast<f32>(select(normal, subnormal, size < 0x400u) | ((bits & 0x8000u) << 16u));
}

// `pack2x16float` may round either way, and leaves overflow undefined.
fn to_f16(x: f32) -> u32 {
  let size = bitcast<u32>(x) & 0x7fffffffu;
  let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
  let number = select(normal, u32(round(abs(x) * 0x1p24f)), size < 0x38800000u);
  return select(number, 0x7e00u, size > 0x7f800000u) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn to_bf16(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, (bits >> 16u) | 0x40u, is_nan_f32(x));
}

fn op_min_$F(a: $F, b: $F) -> $F { return select(a, b, is_nan_$F(a) | (!is_nan_$F(b) & (b < a))); }

fn op_max_$F(a: $F, b: $F) -> $F { return select(a, b, is_nan_$F(a) | (!is_nan_$F(b) & (b > a))); }

fn op_round_$F(x: $F) -> $F {
  let whole = trunc(x);
  return select(whole, whole + copy_sign_$F(1.0, x), abs(x - whole) >= 0.5);
}

fn op_roundtieseven_f32(x: f32) -> f32 { return round(x); }

// Mesa's own rounds some ties towards zero.
fn op_roundtieseven_f64(x: f64) -> f64 {
  let whole = trunc(x);
  let is_odd = trunc(whole * 0.5) != whole * 0.5;
  return select(whole, whole + copy_sign_f64(1.0, x), (abs(x - whole) > 0.5) | ((abs(x - whole) == 0.5) & is_odd));
}

// The exponent and the digits of a positive number's bits. A subnormal one's exponent goes below 1.
fn normalised_$F(size: u$W) -> vec2<i$W> {
  let digits = select(23u, 52u, $W == 64);
  let one = i$W(1) << digits;
  let scaled = bitcast<i$W>($F(size)) - (i$W(select(149, 1074, $W == 64)) << digits);
  let bits = select(i$W(size), scaled, i$W(size) < one);
  return vec2(bits >> digits, (bits & (one - 1)) | one);
}

// Correctly rounded. A shader's own quotient may be off by 2.5 units in the last place, so it serves only as a guess,
// which the remainder corrects.
fn op_div_$F(a: $F, b: $F) -> $F {
  let digits = select(23u, 52u, $W == 64);
  let bias = i$W(select(127, 1023, $W == 64));
  let mask = ~u$W(0) >> 1u;
  let infinite = u$W(2 * bias + 1) << digits;
  let x = bitcast<u$W>(a) & mask;
  let y = bitcast<u$W>(b) & mask;
  let above = normalised_$F(x);
  let below = normalised_$F(y);
  let borrow = u32(above.y < below.y);
  let exponent = above.x - below.x + bias - i$W(borrow);
  let top = u$W(above.y) << borrow;
  let bottom = u$W(below.y);
  // With one digit more than is kept, and surely too small.
  let guess = u$W($F(top) / $F(bottom) * $F(u$W(2) << digits)) - (u$W(1) << ($Wu / 8u));
  let rest = (top << (digits + 1u)) - guess * bottom;
  let missed = rest / bottom;
  let quotient = ((guess + missed) << 1u) | u$W(rest != missed * bottom);
  let dropped = 2u + u32(min(max(1 - exponent, i$W(0)), i$W(digits + 2u)));
  let nearly_half = (u$W(1) << (dropped - 1u)) - 1;
  let kept = (quotient + nearly_half + ((quotient >> dropped) & 1)) >> dropped;
  var size = min((u$W(min(max(exponent - 1, i$W(0)), 2 * bias)) << digits) + kept, infinite);
  size = select(size, u$W(0), (x == 0) | (y == infinite));
  size = select(size, infinite, (x == infinite) | (y == 0));
  size = select(size, mask, (max(x, y) > infinite) | ((x == y) & ((x == 0) | (x == infinite))));
  return bits_as_$F(size | ((bitcast<u$W>(a) ^ bitcast<u$W>(b)) & ~mask));
}

// Long division, which is exact. The count ends the first loop on a device that doubles a subnormal number to zero.
fn op_rem_$F(a: $F, b: $F) -> $F {
  var rest = abs(a);
  var part = abs(b);
  if (is_nan_$F(a) | is_nan_$F(b) | (rest == infinity_$F()) | (part == 0.0)) { return quiet_nan_$F(); }
  var doublings = 0;
  while ((part <= rest * 0.5) & (doublings < 2200)) { part *= 2.0; doublings++; }
  for (; doublings >= 0; doublings--) {
    rest = select(rest, rest - part, rest >= part);
    part *= 0.5;
  }
  return copy_sign_$F(rest, a);
}

fn op_exp_f32(x: f32) -> f32 { return select(exp(x), x, is_nan_f32(x)); }

fn op_exp2_f32(x: f32) -> f32 { return select(exp2(x), x, is_nan_f32(x)); }

// `exp(r) * 2^k`, for a small `r`.
fn scaled_exp(r: f64, k: f64) -> f64 {
  var sum = 1.0lf;
  for (var n = 14; n > 0; n--) { sum = 1.0 + sum * r / f64(n); }
  let half = i32(k) / 2;
  return sum * bits_as_f64(u64(u32(half + 1023)) << 52u) * bits_as_f64(u64(u32(i32(k) - half + 1023)) << 52u);
}

fn op_exp_f64(x: f64) -> f64 {
  let near = clamp(x, -750.0, 750.0);
  let k = round(near * 1.4426950408889634);
  let r = fma(-k, 1.9082149292705877e-10lf, fma(-k, 0.6931471803691238lf, near));
  return select(scaled_exp(r, k), x, is_nan_f64(x));
}

fn op_exp2_f64(x: f64) -> f64 {
  let near = clamp(x, -1100.0, 1100.0);
  return select(scaled_exp((near - round(near)) * 0.6931471805599453, round(near)), x, is_nan_f64(x));
}

// A power of two, and the natural logarithm of what is left, which is near 1.
fn split_ln_$F(x: $F) -> vec2<$F> {
  if (is_nan_$F(x) | (x < 0.0)) { return vec2(quiet_nan_$F()); }
  if (x == 0.0) { return vec2(-infinity_$F()); }
  if (x == infinity_$F()) { return vec2(x); }
  let digits = select(23u, 52u, $W == 64);
  let least = $F(0.7071067811865476);
  let tiny = x < 0x1p-100;
  let bits = bitcast<u$W>(select(x, x * 0x1p100, tiny));
  let power = bitcast<i$W>(bits - bitcast<u$W>(least)) >> digits;
  let rest = bitcast<$F>(bits - (bitcast<u$W>(power) << digits));
  let s = (rest - 1.0) / (rest + 1.0);
  var sum = $F(0);
  for (var n = $W / 6; n > 0; n--) { sum = (sum + 1.0 / $F(2 * n + 1)) * s * s; }
  return vec2($F(i32(power) - select(0, 100, tiny)), 2.0 * (s + s * sum));
}

fn op_ln_$F(x: $F) -> $F {
  let parts = split_ln_$F(x);
  return parts.x * 0.6931471805599453 + parts.y;
}

fn op_log2_$F(x: $F) -> $F {
  let parts = split_ln_$F(x);
  return parts.x + parts.y * 1.4426950408889634;
}

fn op_log10_$F(x: $F) -> $F { return op_ln_$F(x) * 0.4342944819032518; }

fn op_pow_$F(x: $F, y: $F) -> $F {
  let whole = y == trunc(y);
  if ((y == 0.0) | (x == 1.0) | ((x == -1.0) & (abs(y) == infinity_$F()))) { return 1.0; }
  if (is_nan_$F(x) | is_nan_$F(y) | ((x < 0.0) & (x > -infinity_$F()) & !whole)) { return quiet_nan_$F(); }
  var size = $F(1);
  if (whole & (abs(y) <= 64.0)) {
    // By squaring, so that small powers of integers are exact.
    var square = abs(x);
    for (var n = u32(abs(y)); n > 0u; n /= 2u) {
      size = select(size, size * square, n % 2u == 1u);
      square *= square;
    }
    size = select(size, 1.0 / size, y < 0.0);
  } else {
    size = op_exp2_$F(y * op_log2_$F(abs(x)));
  }
  return select(size, copy_sign_$F(size, x), whole & (y * 0.5 != trunc(y * 0.5)));
}

fn high_product_$I(a: $I, b: $I) -> $I {
  let half = $Wu / 2u;
  let low = ~$I(0) >> half;
  let first = (a >> half) * (b & low) + (((a & low) * (b & low)) >> half);
  let second = (a & low) * (b >> half) + (first & low);
  return (a >> half) * (b >> half) + (first >> half) + (second >> half);
}

// 32 bits of 2/pi, from a place that counts from 32 before the point.
fn quarters_per_radian(place: u32) -> u32 {
  var bits = array<u32, 8>(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
  return (bits[place / 32u] << (place % 32u)) | ((bits[place / 32u + 1u] >> 1u) >> (31u - place % 32u));
}

// The sine of `abs(x)` and so many quarter turns. A shader's own is loose, and only meant for one turn. The fraction of a
// turn is found in 64-bit fixed point, from just those bits of 2/pi that it depends on.
fn narrow_sin(x: f32, quarters: u32) -> f32 {
  let size = bitcast<u32>(x) & 0x7fffffffu;
  if (size >= 0x7f800000u) { return quiet_nan_f32(); }
  var r = abs(x);
  var quadrant = quarters;
  if (r > 0.75) {
    let digits = (size & 0x7fffffu) | 0x800000u;
    let place = (size >> 23u) - 120u;
    let middle = quarters_per_radian(place + 32u);
    let low = digits * middle + high_product_u32(digits, quarters_per_radian(place + 64u));
    let high = digits * quarters_per_radian(place) + high_product_u32(digits, middle) + u32(low < digits * middle);
    let nearest = (high + 0x20000000u) >> 30u;
    r = (f32(bitcast<i32>(high - (nearest << 30u))) + f32(low) * 0x1p-32f) * (1.5707963267948966 * 0x1p-30);
    quadrant += nearest;
  }
  let z = r * r;
  let sine = r + r * z * (-1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z * (1.0 / 362880.0))));
  let cosine = 1.0 + z * (-0.5 + z * (1.0 / 24.0 + z * (-1.0 / 720.0 + z * (1.0 / 40320.0 - z * (1.0 / 3628800.0)))));
  let result = select(sine, cosine, quadrant % 2u == 1u);
  return select(result, -result, quadrant % 4u >= 2u);
}

fn op_sin_f32(x: f32) -> f32 { return narrow_sin(x, select(0u, 2u, sign_bit_f32(x))); }

fn op_cos_f32(x: f32) -> f32 { return narrow_sin(x, 1u); }

// 64 bits of 2/pi, from a place that counts from 64 before the point.
fn wide_quarters(place: u32) -> u64 {
  var bits = array<u64, 21>(
    0x0000000000000000lu, 0xa2f9836e4e441529lu, 0xfc2757d1f534ddc0lu, 0xdb6295993c439041lu, 0xfe5163abdebbc561lu,
    0xb7246e3a424dd2e0lu, 0x06492eea09d1921clu, 0xfe1deb1cb129a73elu, 0xe88235f52ebb4484lu, 0xe99c7026b45f7e41lu,
    0x3991d639835339f4lu, 0x9c845f8bbdf9283blu, 0x1ff897ffde05980flu, 0xef2f118b5a0a6d1flu, 0x6d367ecf27cb09b7lu,
    0x4f463f669e5fea2dlu, 0x7527bac7ebe5f17blu, 0x3d0739f78a5292ealu, 0x6bfb5fb11f8d5d08lu, 0x56033046fc7b6bablu, 0lu);
  return (bits[place / 64u] << (place % 64u)) | ((bits[place / 64u + 1u] >> 1u) >> (63u - place % 64u));
}

// As `narrow_sin`, in 128-bit fixed point.
fn wide_sin(x: f64, quarters: u32) -> f64 {
  let size = bitcast<u64>(x) & 0x7ffffffffffffffflu;
  if (size >= 0x7ff0000000000000lu) { return quiet_nan_f64(); }
  if (size < 0x3e00000000000000lu) { return select(x, 1.0, quarters == 1u); }
  var r = abs(x);
  var quadrant = quarters;
  if (r > 0.75) {
    let digits = (size & 0xffffffffffffflu) | 0x10000000000000lu;
    let place = u32(size >> 52u) - 1013u;
    let middle = wide_quarters(place + 64u);
    let low = digits * middle + high_product_u64(digits, wide_quarters(place + 128u));
    let high = digits * wide_quarters(place) + high_product_u64(digits, middle) + u64(low < digits * middle);
    let nearest = (high + 0x2000000000000000lu) >> 62u;
    r = (f64(bitcast<i64>(high - (nearest << 62u))) + f64(low) * 0x1p-64) * (1.5707963267948966 * 0x1p-62);
    quadrant += u32(nearest);
  }
  var sum = 1.0lf;
  for (var n = 19 - i32(quadrant % 2u); n > 1; n -= 2) { sum = 1.0 - sum * r * r / f64(n * (n - 1)); }
  let result = select(sum * r, sum, quadrant % 2u == 1u);
  return select(result, -result, quadrant % 4u >= 2u);
}

fn op_sin_f64(x: f64) -> f64 { return wide_sin(x, select(0u, 2u, sign_bit_f64(x))); }

fn op_cos_f64(x: f64) -> f64 { return wide_sin(x, 1u); }

fn op_tan_$F(x: $F) -> $F { return op_sin_$F(x) / op_cos_$F(x); }

fn op_atan2_$F(y: $F, x: $F) -> $F {
  if (is_nan_$F(x) | is_nan_$F(y)) { return quiet_nan_$F(); }
  let low = min(abs(x), abs(y));
  let high = max(abs(x), abs(y));
  let ratio = select(select(low / high, $F(1), low == high), $F(0), low == 0.0);
  // The tangent of half the angle, whose series converges faster.
  let t = ratio / (1.0 + sqrt(1.0 + ratio * ratio));
  var sum = $F(0);
  for (var n = $W / 3; n >= 0; n--) { sum = 1.0 / $F(2 * n + 1) - sum * t * t; }
  let octant = 2.0 * t * sum;
  let quadrant = select(octant, 1.5707963267948966 - octant, abs(y) > abs(x));
  return copy_sign_$F(select(quadrant, 3.141592653589793 - quadrant, sign_bit_$F(x)), y);
}

fn op_atan_$F(x: $F) -> $F { return op_atan2_$F(x, 1.0); }

fn other_side_$F(x: $F) -> $F { return select(sqrt((1.0 - x) * (1.0 + x)), quiet_nan_$F(), abs(x) > 1.0); }

fn op_asin_$F(x: $F) -> $F { return op_atan2_$F(x, other_side_$F(x)); }

fn op_acos_$F(x: $F) -> $F { return op_atan2_$F(other_side_$F(x), x); }

fn small_sinh_$F(x: $F) -> $F {
  var sum = $F(1);
  for (var n = $W / 4 + 3; n > 1; n -= 2) { sum = 1.0 + sum * x * x / $F(n * (n - 1)); }
  return sum * x;
}

// The halving is in the exponent, so that the exponential overflows no sooner than the result.
fn op_sinh_$F(x: $F) -> $F {
  let root = op_exp_$F(0.5 * abs(x));
  return select(copy_sign_$F(0.5 * root * root - 0.5 / (root * root), x), small_sinh_$F(x), abs(x) < 1.0);
}

fn op_cosh_$F(x: $F) -> $F {
  let root = op_exp_$F(0.5 * abs(x));
  return 0.5 * root * root + 0.5 / (root * root);
}

fn op_tanh_$F(x: $F) -> $F {
  let s = small_sinh_$F(x);
  let decay = op_exp_$F(-2.0 * abs(x));
  return select(copy_sign_$F((1.0 - decay) / (1.0 + decay), x), s / sqrt(1.0 + s * s), abs(x) < 0.5);
}

// Taylor's series near zero, and then formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7.
fn op_erf_f32(x: f32) -> f32 {
  let z = x * x;
  var near = 0.0f;
  for (var n = 10; n >= 0; n--) { near = 1.0 / f32(2 * n + 1) - near * z / f32(n + 1); }
  let t = 1.0 / (1.0 + 0.3275911 * abs(x));
  let tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  return select(copy_sign_f32(1.0 - tail * op_exp_f32(-z), x), 1.1283791670955126 * x * near, z < 1.0);
}

// A series whose terms all have one sign.
fn op_erf_f64(x: f64) -> f64 {
  if (abs(x) > 6.0) { return copy_sign_f64(1.0, x); }
  var sum = 1.0lf;
  for (var n = 110; n > 0; n--) { sum = 1.0 + sum * 2.0 * x * x / f64(2 * n + 1); }
  return 1.1283791670955126 * x * sum * op_exp_f64(-x * x);
}
