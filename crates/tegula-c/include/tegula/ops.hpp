// Do not edit: `cargo test --test headers` writes this from crates/tegula/src/bindings.
// clang-format off

// The ops. Each runs at once on real tensors, is queued for tensors on a stream, and is recorded for traced ones.
// Names and meanings follow PyTorch's, and parameters are those of Tegula's Python package, in the same order.
// Operands broadcast by NumPy's rules, and meet in one type by PyTorch's. `{}` skips a parameter with that default.
// In a reduction, it stands for all axes, and `keepdim` keeps them with extent 1.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apply.hpp"

namespace tegula::ops {

/// A tensor whose memory is not written, so its cost does not grow with its size. Its values are arbitrary.
///
/// `pinned_for` asks for page-locked memory, which that GPU reaches directly.
inline Tensor empty(
    const Extents& shape, DataType dtype = DataType::Float32, const Target& device = {}, const Target& pinned_for = {}
) {
    return detail::apply("empty", {shape, dtype, device, pinned_for});
}

/// A tensor filled with a number, or with a tensor that broadcasts to the shape. Either is `cast` to `dtype`.
///
/// Without one, the value keeps its kind: `bool`, `int64` (`uint64` from 2**63 on), `float32`, or a tensor's own.
inline Tensor full(
    const Extents& shape, const ScalarOrTensor& fill_value, std::optional<DataType> dtype = {},
    const Target& device = {}, const Target& pinned_for = {}
) {
    return detail::apply("full", {shape, fill_value, dtype, device, pinned_for});
}

/// Overwrites every element, as `full` would write it.
inline void fill_(Tensor& x, const ScalarOrTensor& value) {
    detail::apply_in_place("fill_", x, {value});
}

/// `full` of 0.
inline Tensor zeros(
    const Extents& shape, std::optional<DataType> dtype = DataType::Float32, const Target& device = {},
    const Target& pinned_for = {}
) {
    return detail::apply("zeros", {shape, dtype, device, pinned_for});
}

/// `full` of 1.
inline Tensor ones(
    const Extents& shape, std::optional<DataType> dtype = DataType::Float32, const Target& device = {},
    const Target& pinned_for = {}
) {
    return detail::apply("ones", {shape, dtype, device, pinned_for});
}

/// `full` with the shape, the type and the device of `x`.
inline Tensor full_like(const Tensor& x, const ScalarOrTensor& fill_value) {
    return detail::apply("full_like", {x, fill_value});
}

/// `full_like` of 0.
inline Tensor zeros_like(const Tensor& x) {
    return detail::apply("zeros_like", {x});
}

/// `full_like` of 1.
inline Tensor ones_like(const Tensor& x) {
    return detail::apply("ones_like", {x});
}

/// `empty` with the shape, the type and the device of `x`.
inline Tensor empty_like(const Tensor& x) {
    return detail::apply("empty_like", {x});
}

/// `start`, `start + step` and so on, short of `end`. With one bound, from 0 to that.
inline Tensor arange(
    const ScalarOrTensor& start, const ScalarOrTensor& end = {}, const ScalarOrTensor& step = 1,
    std::optional<DataType> dtype = {}, const Target& device = {}
) {
    return detail::apply("arange", {start, end, step, dtype, device});
}

/// Evenly spaced values from `start` to `end`, both included.
inline Tensor linspace(
    double start, double end, const Dim& steps, DataType dtype = DataType::Float32, const Target& device = {}
) {
    return detail::apply("linspace", {start, end, steps, dtype, device});
}

/// A matrix with ones on its diagonal.
inline Tensor eye(
    const Dim& n, const std::optional<Dim>& m = {}, DataType dtype = DataType::Float32, const Target& device = {}
) {
    return detail::apply("eye", {n, m, dtype, device});
}

/// Floats drawn evenly from [0, 1). A seed fixes the values; without one, each call and each run draws anew.
inline Tensor rand(
    const Extents& shape, DataType dtype = DataType::Float32, const Target& device = {},
    std::optional<std::uint64_t> seed = {}
) {
    return detail::apply("rand", {shape, dtype, device, seed});
}

/// As `rand`, from the standard normal distribution.
inline Tensor randn(
    const Extents& shape, DataType dtype = DataType::Float32, const Target& device = {},
    std::optional<std::uint64_t> seed = {}
) {
    return detail::apply("randn", {shape, dtype, device, seed});
}

/// Draws positions of the last axis, each with a chance in proportion to its weight. The seed is as in `rand`.
inline Tensor multinomial(
    const Tensor& weights, const Dim& num_samples, bool replacement = false, std::optional<std::uint64_t> seed = {}
) {
    return detail::apply("multinomial", {weights, num_samples, replacement, seed});
}

/// The extents of all axes as an `int64` vector. It reads none of `x`, so it never waits.
inline Tensor shape(const Tensor& x) {
    return detail::apply("shape", {x});
}

/// The extent of one axis as a 0-D `int64` tensor. It reads none of `x`, so it never waits.
inline Tensor size(const Tensor& x, std::int64_t dim) {
    return detail::apply("size", {x, dim});
}

/// The same values on a device or a stream. Taking them off a stream waits for them.
inline Tensor to(const Tensor& x, const Target& device) {
    return detail::apply("to", {x, device});
}

///`-x`.
inline Tensor neg(const Tensor& x) {
    return detail::apply("neg", {x});
}

///The absolute value.
inline Tensor abs(const Tensor& x) {
    return detail::apply("abs", {x});
}

///-1, 0 or 1.
inline Tensor sign(const Tensor& x) {
    return detail::apply("sign", {x});
}

///`max(x, 0)`.
inline Tensor relu(const Tensor& x) {
    return detail::apply("relu", {x});
}

///Rounds down.
inline Tensor floor(const Tensor& x) {
    return detail::apply("floor", {x});
}

///Rounds up.
inline Tensor ceil(const Tensor& x) {
    return detail::apply("ceil", {x});
}

///Rounds to the nearest integer, ties to even.
inline Tensor round(const Tensor& x) {
    return detail::apply("round", {x});
}

///Rounds toward zero.
inline Tensor trunc(const Tensor& x) {
    return detail::apply("trunc", {x});
}

///The square root.
inline Tensor sqrt(const Tensor& x) {
    return detail::apply("sqrt", {x});
}

///`1 / sqrt(x)`.
inline Tensor rsqrt(const Tensor& x) {
    return detail::apply("rsqrt", {x});
}

///`1 / x`.
inline Tensor reciprocal(const Tensor& x) {
    return detail::apply("reciprocal", {x});
}

///`e` to the power `x`.
inline Tensor exp(const Tensor& x) {
    return detail::apply("exp", {x});
}

///`exp(x) - 1`, accurate near 0.
inline Tensor expm1(const Tensor& x) {
    return detail::apply("expm1", {x});
}

///The natural logarithm.
inline Tensor log(const Tensor& x) {
    return detail::apply("log", {x});
}

///`log(1 + x)`, accurate near 0.
inline Tensor log1p(const Tensor& x) {
    return detail::apply("log1p", {x});
}

///The sine.
inline Tensor sin(const Tensor& x) {
    return detail::apply("sin", {x});
}

///The cosine.
inline Tensor cos(const Tensor& x) {
    return detail::apply("cos", {x});
}

///The tangent.
inline Tensor tan(const Tensor& x) {
    return detail::apply("tan", {x});
}

///The inverse sine.
inline Tensor asin(const Tensor& x) {
    return detail::apply("asin", {x});
}

///The inverse cosine.
inline Tensor acos(const Tensor& x) {
    return detail::apply("acos", {x});
}

///The inverse tangent.
inline Tensor atan(const Tensor& x) {
    return detail::apply("atan", {x});
}

///The hyperbolic sine.
inline Tensor sinh(const Tensor& x) {
    return detail::apply("sinh", {x});
}

///The hyperbolic cosine.
inline Tensor cosh(const Tensor& x) {
    return detail::apply("cosh", {x});
}

///The hyperbolic tangent.
inline Tensor tanh(const Tensor& x) {
    return detail::apply("tanh", {x});
}

///The inverse hyperbolic sine.
inline Tensor asinh(const Tensor& x) {
    return detail::apply("asinh", {x});
}

///The inverse hyperbolic cosine.
inline Tensor acosh(const Tensor& x) {
    return detail::apply("acosh", {x});
}

///The inverse hyperbolic tangent.
inline Tensor atanh(const Tensor& x) {
    return detail::apply("atanh", {x});
}

///The error function.
inline Tensor erf(const Tensor& x) {
    return detail::apply("erf", {x});
}

///`1 / (1 + exp(-x))`.
inline Tensor sigmoid(const Tensor& x) {
    return detail::apply("sigmoid", {x});
}

///`log(1 + exp(x))`, without overflow.
inline Tensor softplus(const Tensor& x) {
    return detail::apply("softplus", {x});
}

///`x` times the normal distribution's mass below `x`.
inline Tensor gelu(const Tensor& x) {
    return detail::apply("gelu", {x});
}

///The approximation of `gelu` by `tanh`.
inline Tensor gelu_tanh(const Tensor& x) {
    return detail::apply("gelu_tanh", {x});
}

///`x * sigmoid(x)`.
inline Tensor silu(const Tensor& x) {
    return detail::apply("silu", {x});
}

///`x / 6 + 1 / 2`, clamped to `[0, 1]`.
inline Tensor hardsigmoid(const Tensor& x) {
    return detail::apply("hardsigmoid", {x});
}

///`x * hardsigmoid(x)`.
inline Tensor hardswish(const Tensor& x) {
    return detail::apply("hardswish", {x});
}

///`x * x`.
inline Tensor square(const Tensor& x) {
    return detail::apply("square", {x});
}

///The logarithm to base 2.
inline Tensor log2(const Tensor& x) {
    return detail::apply("log2", {x});
}

///The logarithm to base 10.
inline Tensor log10(const Tensor& x) {
    return detail::apply("log10", {x});
}

///Whether each element is neither infinite nor NaN.
inline Tensor (isfinite)(const Tensor& x) {
    return detail::apply("isfinite", {x});
}

///Whether each element is NaN.
inline Tensor (isnan)(const Tensor& x) {
    return detail::apply("isnan", {x});
}

///Whether each element is infinite.
inline Tensor (isinf)(const Tensor& x) {
    return detail::apply("isinf", {x});
}

///`a + b`. Integers wrap.
inline Tensor add(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("add", {a, b});
}

///`a - b`. Integers wrap.
inline Tensor sub(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("sub", {a, b});
}

///`a * b`. Integers wrap.
inline Tensor mul(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("mul", {a, b});
}

///`a / b`. Integers become `f32` first.
inline Tensor div(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("div", {a, b});
}

///`a / b`, rounded toward zero. An integer over 0 gives 0.
inline Tensor trunc_divide(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("trunc_divide", {a, b});
}

///`a / b`, rounded down. An integer over 0 gives 0.
inline Tensor floor_divide(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("floor_divide", {a, b});
}

///What `trunc_divide` leaves, with the sign of `a`. An integer over 0 leaves 0.
inline Tensor fmod(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("fmod", {a, b});
}

///What `floor_divide` leaves, with the sign of `b`. An integer over 0 leaves 0.
inline Tensor remainder(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("remainder", {a, b});
}

///`a` to the power `b`. A negative power of an integer rounds toward zero.
inline Tensor pow(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("pow", {a, b});
}

///The greater of the two, or NaN if either is.
inline Tensor maximum(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("maximum", {a, b});
}

///The lesser of the two, or NaN if either is.
inline Tensor minimum(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("minimum", {a, b});
}

///The angle of the point with ordinate `a` and abscissa `b`.
inline Tensor atan2(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("atan2", {a, b});
}

///`a == b`.
inline Tensor eq(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("eq", {a, b});
}

///`a != b`.
inline Tensor ne(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("ne", {a, b});
}

///`a < b`.
inline Tensor lt(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("lt", {a, b});
}

///`a <= b`.
inline Tensor le(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("le", {a, b});
}

///`a > b`.
inline Tensor gt(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("gt", {a, b});
}

///`a >= b`.
inline Tensor ge(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("ge", {a, b});
}

/// Logical not of bools, and bitwise not of integers.
inline Tensor bitwise_not(const Tensor& x) {
    return detail::apply("bitwise_not", {x});
}

/// Logical and of bools, and bitwise and of integers.
inline Tensor bitwise_and(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("bitwise_and", {a, b});
}

/// Logical or of bools, and bitwise or of integers.
inline Tensor bitwise_or(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("bitwise_or", {a, b});
}

/// Logical exclusive or of bools, and bitwise exclusive or of integers.
inline Tensor bitwise_xor(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("bitwise_xor", {a, b});
}

/// `a << b`. A count that is negative or too large shifts every bit out.
inline Tensor bitwise_left_shift(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("bitwise_left_shift", {a, b});
}

/// `a >> b`. A count that is negative or too large shifts every bit out.
inline Tensor bitwise_right_shift(const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("bitwise_right_shift", {a, b});
}

/// Converts the elements.
///
/// Float to integer truncates and saturates, and NaN gives 0; integers wrap; non-zero is true; a float too large
/// for its type becomes infinity.
inline Tensor cast(const Tensor& x, DataType dtype) {
    return detail::apply("cast", {x, dtype});
}

/// The same bits as elements of another type of the same size.
inline Tensor bitcast(const Tensor& x, DataType dtype) {
    return detail::apply("bitcast", {x, dtype});
}

/// `x` where it is positive, and otherwise `negative_slope * x`.
inline Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01) {
    return detail::apply("leaky_relu", {x, negative_slope});
}

/// `x` where it is positive, and otherwise `alpha * (exp(x) - 1)`.
inline Tensor elu(const Tensor& x, double alpha = 1.0) {
    return detail::apply("elu", {x, alpha});
}

/// Replaces NaN by `nan`, and each infinity by the finite value nearest to it.
inline Tensor nan_to_num(const Tensor& x, double nan = 0.0) {
    return detail::apply("nan_to_num", {x, nan});
}

/// `a` where the condition is true, and `b` elsewhere.
inline Tensor where(const Tensor& condition, const ScalarOrTensor& a, const ScalarOrTensor& b) {
    return detail::apply("where", {condition, a, b});
}

/// `minimum(maximum(x, min), max)`. One bound may be left out.
inline Tensor clamp(const Tensor& x, const ScalarOrTensor& min = {}, const ScalarOrTensor& max = {}) {
    return detail::apply("clamp", {x, min, max});
}

///The sum over the axes `dim`, or over all. That of bools, and of integers other than `uint64`, is `int64`.
inline Tensor sum(const Tensor& x, const Ints& dim = {}, bool keepdim = false) {
    return detail::apply("sum", {x, dim.optional_argument(), keepdim});
}

///The product.
inline Tensor prod(const Tensor& x, const Ints& dim = {}, bool keepdim = false) {
    return detail::apply("prod", {x, dim.optional_argument(), keepdim});
}

///The mean, as a float.
inline Tensor mean(const Tensor& x, const Ints& dim = {}, bool keepdim = false) {
    return detail::apply("mean", {x, dim.optional_argument(), keepdim});
}

///The greatest value, or NaN if there is one.
inline Tensor amax(const Tensor& x, const Ints& dim = {}, bool keepdim = false) {
    return detail::apply("amax", {x, dim.optional_argument(), keepdim});
}

///The least value, or NaN if there is one.
inline Tensor amin(const Tensor& x, const Ints& dim = {}, bool keepdim = false) {
    return detail::apply("amin", {x, dim.optional_argument(), keepdim});
}

///Whether any element is non-zero.
inline Tensor any(const Tensor& x, const Ints& dim = {}, bool keepdim = false) {
    return detail::apply("any", {x, dim.optional_argument(), keepdim});
}

///Whether every element is non-zero.
inline Tensor all(const Tensor& x, const Ints& dim = {}, bool keepdim = false) {
    return detail::apply("all", {x, dim.optional_argument(), keepdim});
}

///`log(sum(exp(x)))`, without overflow.
inline Tensor logsumexp(const Tensor& x, const Ints& dim = {}, bool keepdim = false) {
    return detail::apply("logsumexp", {x, dim.optional_argument(), keepdim});
}

/// The variance: the sum of squared deviations over their count less `correction`.
inline Tensor var(const Tensor& x, const Ints& dim = {}, std::int64_t correction = 1, bool keepdim = false) {
    return detail::apply("var", {x, dim.optional_argument(), correction, keepdim});
}

/// The standard deviation: the root of `var`.
inline Tensor std(const Tensor& x, const Ints& dim = {}, std::int64_t correction = 1, bool keepdim = false) {
    return detail::apply("std", {x, dim.optional_argument(), correction, keepdim});
}

/// `sum(abs(x) ** ord) ** (1 / ord)`, for a positive order. An infinite one gives the greatest magnitude.
inline Tensor vector_norm(const Tensor& x, double ord = 2, const Ints& dim = {}, bool keepdim = false) {
    return detail::apply("vector_norm", {x, ord, dim.optional_argument(), keepdim});
}

/// The position of the first greatest value, or of the first NaN.
inline Tensor argmax(const Tensor& x, std::optional<std::int64_t> dim = {}, bool keepdim = false) {
    return detail::apply("argmax", {x, dim, keepdim});
}

/// The position of the first least value, or of the first NaN.
inline Tensor argmin(const Tensor& x, std::optional<std::int64_t> dim = {}, bool keepdim = false) {
    return detail::apply("argmin", {x, dim, keepdim});
}

/// `amax` and `argmax` along one axis.
inline std::array<Tensor, 2> (max)(const Tensor& x, std::int64_t dim, bool keepdim = false) {
    return detail::apply_exactly<2>("max", {x, dim, keepdim});
}

/// `amin` and `argmin` along one axis.
inline std::array<Tensor, 2> (min)(const Tensor& x, std::int64_t dim, bool keepdim = false) {
    return detail::apply_exactly<2>("min", {x, dim, keepdim});
}

/// The running sum.
inline Tensor cumsum(const Tensor& x, std::int64_t dim) {
    return detail::apply("cumsum", {x, dim});
}

/// The running product.
inline Tensor cumprod(const Tensor& x, std::int64_t dim) {
    return detail::apply("cumprod", {x, dim});
}

/// The values in order, and the positions that they came from. The sort is stable, and NaN counts as greatest.
inline std::array<Tensor, 2> sort(const Tensor& x, std::int64_t dim = -1, bool descending = false) {
    return detail::apply_exactly<2>("sort", {x, dim, descending});
}

/// The positions of `sort`.
inline Tensor argsort(const Tensor& x, std::int64_t dim = -1, bool descending = false) {
    return detail::apply("argsort", {x, dim, descending});
}

/// The first `k` values and positions of `sort`.
inline std::array<Tensor, 2> topk(const Tensor& x, const Dim& k, std::int64_t dim = -1, bool largest = true) {
    return detail::apply_exactly<2>("topk", {x, k, dim, largest});
}

/// The distinct elements, or the distinct slices along `dim`, as NumPy's `unique_all`. All NaNs count as one.
///
/// Gives those values, where each first occurs, the position among them of each element of `x`, and how often
/// each occurs. They come in ascending order or, without `sorted`, in the order in which they first occur.
inline std::array<Tensor, 4> unique(const Tensor& x, std::optional<std::int64_t> dim = {}, bool sorted = true) {
    return detail::apply_exactly<4>("unique", {x, dim, sorted});
}

/// The same elements in the same row-major order. One extent may be -1, for whatever is left.
inline Tensor reshape(const Tensor& x, const Extents& shape) {
    return detail::apply("reshape", {x, shape});
}

/// Repeats axes of extent 1, and adds leading axes, to reach the shape.
inline Tensor broadcast_to(const Tensor& x, const Extents& shape) {
    return detail::apply("broadcast_to", {x, shape});
}

/// The same values, row-major in memory. No op needs this for its result.
inline Tensor contiguous(const Tensor& x) {
    return detail::apply("contiguous", {x});
}

/// Axis `i` of the result is axis `dims[i]` of `x`.
inline Tensor permute(const Tensor& x, const Ints& dims) {
    return detail::apply("permute", {x, dims});
}

/// Swaps two axes.
inline Tensor transpose(const Tensor& x, std::int64_t dim0, std::int64_t dim1) {
    return detail::apply("transpose", {x, dim0, dim1});
}

/// Merges a run of axes into one.
inline Tensor flatten(const Tensor& x, std::int64_t start_dim = 0, std::int64_t end_dim = -1) {
    return detail::apply("flatten", {x, start_dim, end_dim});
}

/// Removes the given axes, which must have extent 1, or else all that do.
inline Tensor squeeze(const Tensor& x, const Ints& dim = {}) {
    return detail::apply("squeeze", {x, dim.optional_argument()});
}

/// Adds an axis of extent 1, which becomes axis `dim` of the result.
inline Tensor unsqueeze(const Tensor& x, std::int64_t dim) {
    return detail::apply("unsqueeze", {x, dim});
}

/// `length` positions of an axis, from `start` on. They must all exist.
inline Tensor narrow(const Tensor& x, std::int64_t dim, const Dim& start, const Dim& length) {
    return detail::apply("narrow", {x, dim, start, length});
}

/// Python's `x[start:end:step]` along one axis: the bounds are clamped, and the step may be negative.
inline Tensor slice(const Tensor& x, std::int64_t dim, const Dim& start, const Dim& end, std::int64_t step = 1) {
    return detail::apply("slice", {x, dim, start, end, step});
}

/// One position of an axis, which is removed.
inline Tensor select(const Tensor& x, std::int64_t dim, const Dim& index) {
    return detail::apply("select", {x, dim, index});
}

/// Cuts an axis into parts of the given lengths, which must add up to its extent.
inline std::vector<Tensor> split(const Tensor& x, const Extents& lengths, std::int64_t dim = 0) {
    return detail::apply_many("split", {x, lengths, dim});
}

/// Cuts an axis into exactly `chunks` parts of one length, but for shorter ones at the end.
inline std::vector<Tensor> chunk(const Tensor& x, std::int64_t chunks, std::int64_t dim = 0) {
    return detail::apply_many("chunk", {x, chunks, dim});
}

/// Reverses the order along each of the axes.
inline Tensor flip(const Tensor& x, const Ints& dims) {
    return detail::apply("flip", {x, dims});
}

/// Moves the positions of an axis on by `shift`, those at the end coming round to the start.
inline Tensor roll(const Tensor& x, const Dim& shift, std::int64_t dim) {
    return detail::apply("roll", {x, shift, dim});
}

/// Repeats the whole tensor, so many times along each axis.
inline Tensor tile(const Tensor& x, const Extents& repeats) {
    return detail::apply("tile", {x, repeats});
}

/// Repeats each position of an axis, with the copies side by side.
inline Tensor repeat_interleave(const Tensor& x, const Dim& repeats, std::int64_t dim) {
    return detail::apply("repeat_interleave", {x, repeats, dim});
}

/// Joins tensors along an axis that they have.
inline Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0) {
    return detail::apply("cat", {tensors, dim});
}

/// Joins tensors of one shape along a new axis.
inline Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim = 0) {
    return detail::apply("stack", {tensors, dim});
}

/// Adds positions before and after the last axis, then the one before it, and so on. A negative count removes.
///
/// `mode` is one of "constant", "reflect", "replicate", "circular".
inline Tensor pad(
    const Tensor& x, const Extents& pad, const std::string& mode = "constant", const ScalarOrTensor& value = 0
) {
    return detail::apply("pad", {x, pad, mode, value});
}

/// Picks whole positions of an axis. The axes of `index` take its place.
inline Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index) {
    return detail::apply("index_select", {x, dim, index});
}

/// The rows of `weight` that `index` names.
inline Tensor embedding(const Tensor& index, const Tensor& weight) {
    return detail::apply("embedding", {index, weight});
}

/// Picks single elements: for axis 1, `result[i, j, k] = x[i, index[i, j, k], k]`.
inline Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index) {
    return detail::apply("gather", {x, dim, index});
}

/// The reverse of `gather`. With `reduce`, values are combined with what is there; without, the last one stays.
///
/// `reduce` is one of "sum", "prod", "amax", "amin".
inline void scatter_(
    Tensor& x, std::int64_t dim, const Tensor& index, const ScalarOrTensor& values,
    const std::optional<std::string>& reduce = {}
) {
    detail::apply_in_place("scatter_", x, {dim, index, values, reduce});
}

/// `x[*indices]`: the index tensors broadcast together, and their shape replaces the leading axes.
inline Tensor index(const Tensor& x, const std::vector<Tensor>& indices) {
    return detail::apply("index", {x, indices});
}

/// `x[*indices] = values`, with `reduce` as in `scatter_`.
///
/// `reduce` is one of "sum", "prod", "amax", "amin".
inline void index_put_(
    Tensor& x, const std::vector<Tensor>& indices, const ScalarOrTensor& values,
    const std::optional<std::string>& reduce = {}
) {
    detail::apply_in_place("index_put_", x, {indices, values, reduce});
}

/// Writes `values`, of the same rank, into the box of `x` that starts at `starts` and has their shape.
inline void slice_assign_(Tensor& x, const Extents& starts, const Tensor& values) {
    detail::apply_in_place("slice_assign_", x, {starts, values});
}

/// The coordinates of the non-zero elements in row-major order, as `int64[count, x.ndim]`.
inline Tensor nonzero(const Tensor& x) {
    return detail::apply("nonzero", {x});
}

/// The elements where the mask, which broadcasts to `x`, is true, in one row.
inline Tensor masked_select(const Tensor& x, const Tensor& mask) {
    return detail::apply("masked_select", {x, mask});
}

/// `x`, with `value` where the mask is true.
inline Tensor masked_fill(const Tensor& x, const Tensor& mask, const ScalarOrTensor& value) {
    return detail::apply("masked_fill", {x, mask, value});
}

/// An `int64` tensor with a new last axis, which is 1 at each index and 0 elsewhere.
inline Tensor one_hot(const Tensor& index, const Dim& num_classes) {
    return detail::apply("one_hot", {index, num_classes});
}

/// Zeroes each matrix above the given diagonal, 0 being the main one.
inline Tensor tril(const Tensor& x, const Dim& diagonal = 0) {
    return detail::apply("tril", {x, diagonal});
}

/// Zeroes each matrix below the given diagonal, 0 being the main one.
inline Tensor triu(const Tensor& x, const Dim& diagonal = 0) {
    return detail::apply("triu", {x, diagonal});
}

/// The matrix product, by NumPy's rules: leading axes broadcast, and a vector acts as one row or one column.
inline Tensor matmul(const Tensor& a, const Tensor& b) {
    return detail::apply("matmul", {a, b});
}

/// `x @ weight.T + bias`.
inline Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {}) {
    return detail::apply("linear", {x, weight, bias});
}

/// Sums products over the axes that an equation in NumPy's notation leaves out, as in `"bij,bjk->bik"`.
inline Tensor einsum(const std::string& equation, const std::vector<Tensor>& operands) {
    return detail::apply("einsum", {equation, operands});
}

/// The determinant of each square matrix in the last two axes. Integers become `float32` first.
inline Tensor det(const Tensor& x) {
    return detail::apply("det", {x});
}

/// Convolution of `[batch, in, ...]` with `[out, in / groups, ...]`, over any number of axes.
///
/// `stride`, `padding` and `dilation` each have one value for each of those axes, or one for all.
inline Tensor conv(
    const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const Ints& stride = 1, const Extents& padding = 0,
    const Ints& dilation = 1, std::int64_t groups = 1
) {
    return detail::apply("conv", {x, weight, bias, stride, padding, dilation, groups});
}

/// Transposed convolution, with `weight` as `[in, out / groups, ...]`.
inline Tensor conv_transpose(
    const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const Ints& stride = 1, const Extents& padding = 0,
    const Extents& output_padding = 0, std::int64_t groups = 1, const Ints& dilation = 1
) {
    return detail::apply("conv_transpose", {x, weight, bias, stride, padding, output_padding, groups, dilation});
}

/// `conv`, with each element of the window moved by an offset of its own, as torchvision's `deform_conv2d`.
///
/// `offset` is `[batch, offset groups * window elements * spatial axes, ...]`, with `(y, x)` side by side. `mask`,
/// as `[batch, offset groups * window elements, ...]`, scales what is read.
inline Tensor deform_conv(
    const Tensor& x, const Tensor& offset, const Tensor& weight, const Tensor& bias = {}, const Ints& stride = 1,
    const Extents& padding = 0, const Ints& dilation = 1, const Tensor& mask = {}, std::int64_t groups = 1
) {
    return detail::apply("deform_conv", {x, offset, weight, bias, stride, padding, dilation, mask, groups});
}

/// The greatest value under each position of a window over `[batch, channels, ...]`.
inline Tensor max_pool(
    const Tensor& x, const Ints& kernel_size, const Ints& stride = {}, const Extents& padding = 0,
    const Ints& dilation = 1, bool ceil_mode = false
) {
    return detail::apply("max_pool", {x, kernel_size, stride.optional_argument(), padding, dilation, ceil_mode});
}

/// The mean under each position of a window over `[batch, channels, ...]`.
inline Tensor avg_pool(
    const Tensor& x, const Ints& kernel_size, const Ints& stride = {}, const Extents& padding = 0,
    bool ceil_mode = false, bool count_include_pad = true
) {
    return detail::apply("avg_pool", {
        x, kernel_size, stride.optional_argument(), padding, ceil_mode, count_include_pad
    });
}

/// Cuts the last axes into so many equal parts, and gives the mean of the positions that each part touches.
inline Tensor adaptive_avg_pool(const Tensor& x, const Extents& output_size) {
    return detail::apply("adaptive_avg_pool", {x, output_size});
}

/// Scales each vector along an axis to a Euclidean length of 1.
inline Tensor normalize(const Tensor& x, std::int64_t dim = 1) {
    return detail::apply("normalize", {x, dim});
}

/// `exp(x)`, scaled to add up to 1 along an axis.
inline Tensor softmax(const Tensor& x, std::int64_t dim = -1) {
    return detail::apply("softmax", {x, dim});
}

/// The logarithm of `softmax`, computed without it.
inline Tensor log_softmax(const Tensor& x, std::int64_t dim = -1) {
    return detail::apply("log_softmax", {x, dim});
}

/// Brings the axes from `dim` on to mean 0 and variance 1, then applies `weight` and `bias`.
inline Tensor layer_norm(
    const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {}, std::int64_t dim = -1, double eps = 1e-5
) {
    return detail::apply("layer_norm", {x, weight, bias, dim, eps});
}

/// Brings the axes from `dim` on to a mean square of 1, then applies `weight`.
inline Tensor rms_norm(const Tensor& x, const Tensor& weight = {}, std::int64_t dim = -1, double eps = 1e-6) {
    return detail::apply("rms_norm", {x, weight, dim, eps});
}

/// Normalises each run of channels of `[batch, channels, ...]`, then scales and shifts each channel.
inline Tensor group_norm(
    const Tensor& x, const Dim& num_groups, const Tensor& weight = {}, const Tensor& bias = {}, double eps = 1e-5
) {
    return detail::apply("group_norm", {x, num_groups, weight, bias, eps});
}

/// Normalises each channel of `[batch, channels, ...]` by a given mean and variance.
inline Tensor batch_norm(
    const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight = {}, const Tensor& bias = {},
    double eps = 1e-5
) {
    return detail::apply("batch_norm", {x, mean, variance, weight, bias, eps});
}

/// Rotary position embedding (RoPE): rotates pairs of elements of the last axis, each pair by its own angle.
///
/// `cos` and `sin` have one value for each pair in their last axis, and their other axes broadcast to those of
/// `x`. A pair is one element from each half, as in Llama, or with `interleaved` two neighbours, as in GPT-J.
inline Tensor rotary_embedding(const Tensor& x, const Tensor& cos, const Tensor& sin, bool interleaved = false) {
    return detail::apply("rotary_embedding", {x, cos, sin, interleaved});
}

/// `softmax(scale * query @ key.T + mask) @ value`, over `[batch, heads, positions, width]`.
///
/// A bool mask is true where a key is seen. With `is_causal`, query `i` sees the keys up to `i + past`. Key and
/// value may have fewer heads, each serving a run of the query's.
inline Tensor attention(
    const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask = {},
    std::optional<double> scale = {}, bool is_causal = false, const std::optional<Dim>& past = 0
) {
    return detail::apply("attention", {query, key, value, mask, scale, is_causal, past});
}

/// Long short-term memory, as PyTorch's `nn.LSTM`. Gives the output, and the last hidden and cell states.
///
/// `x` is `[steps, batch, inputs]`, and each state `[layers * directions, batch, hidden]`, by default 0. `weights`
/// lists that module's `parameters()`: for each layer and direction, `weight_ih` and `weight_hh`, then `bias_ih`
/// and `bias_hh` if it has biases. `lengths` gives the number of steps of each sequence in a padded batch.
inline std::array<Tensor, 3> lstm(
    const Tensor& x, const std::vector<Tensor>& weights, const Tensor& h0 = {}, const Tensor& c0 = {},
    bool bidirectional = false, bool batch_first = false, const Tensor& lengths = {}
) {
    return detail::apply_exactly<3>("lstm", {x, weights, h0, c0, bidirectional, batch_first, lengths});
}

/// Gated recurrent units, as PyTorch's `nn.GRU`. It is as `lstm`, with one state.
inline std::array<Tensor, 2> gru(
    const Tensor& x, const std::vector<Tensor>& weights, const Tensor& h0 = {}, bool bidirectional = false,
    bool batch_first = false, const Tensor& lengths = {}
) {
    return detail::apply_exactly<2>("gru", {x, weights, h0, bidirectional, batch_first, lengths});
}

/// An Elman network, as PyTorch's `nn.RNN`. It is as `lstm`, with one state.
inline std::array<Tensor, 2> rnn_tanh(
    const Tensor& x, const std::vector<Tensor>& weights, const Tensor& h0 = {}, bool bidirectional = false,
    bool batch_first = false, const Tensor& lengths = {}
) {
    return detail::apply_exactly<2>("rnn_tanh", {x, weights, h0, bidirectional, batch_first, lengths});
}

/// `rnn_tanh`, with `relu` in place of `tanh`.
inline std::array<Tensor, 2> rnn_relu(
    const Tensor& x, const std::vector<Tensor>& weights, const Tensor& h0 = {}, bool bidirectional = false,
    bool batch_first = false, const Tensor& lengths = {}
) {
    return detail::apply_exactly<2>("rnn_relu", {x, weights, h0, bidirectional, batch_first, lengths});
}

/// Resamples the last axes to `size`, without antialiasing. `linear` and `cubic` serve for any number of axes.
///
/// `mode` is one of "nearest", "linear", "cubic", "linear_align_corners", "cubic_align_corners".
inline Tensor interpolate(const Tensor& x, const Extents& size, const std::string& mode = "nearest") {
    return detail::apply("interpolate", {x, size, mode});
}

/// Resamples the last axes to `size`, with the settings of ONNX's `Resize`.
///
/// For Pillow's bicubic filter, pass `mode="cubic", cubic_coeff=-0.5, antialias=True, exclude_outside=True`.
///
/// `mode` is one of "nearest", "linear", "cubic".
///
/// `coordinates` is one of "half_pixel", "align_corners", "asymmetric".
///
/// `nearest_mode` is one of "round_prefer_floor", "round_prefer_ceil", "floor", "ceil".
inline Tensor resize(
    const Tensor& x, const Extents& size, const std::string& mode = "nearest",
    const std::string& coordinates = "half_pixel", const std::string& nearest_mode = "round_prefer_floor",
    double cubic_coeff = -0.75, bool antialias = false, bool exclude_outside = false
) {
    return detail::apply("resize", {x, size, mode, coordinates, nearest_mode, cubic_coeff, antialias, exclude_outside});
}

/// Reads `x`, as `[batch, channels, height, width]`, at each point of `grid`, as `[batch, rows, columns, 2]`.
///
/// A point is `(x, y)`, and runs from -1 at one edge of the image to 1 at the other. With `align_corners` those
/// edges are the centres of the outermost pixels. Other numbers of spatial axes work alike.
///
/// `mode` is one of "nearest", "bilinear", "bicubic".
///
/// `padding_mode` is one of "zeros", "border", "reflection".
inline Tensor grid_sample(
    const Tensor& x, const Tensor& grid, const std::string& mode = "bilinear",
    const std::string& padding_mode = "zeros", bool align_corners = false
) {
    return detail::apply("grid_sample", {x, grid, mode, padding_mode, align_corners});
}

/// The grid with which `grid_sample` applies the affine transforms `[batch, 2, 3]`, for a result of `size`.
inline Tensor affine_grid(const Tensor& theta, const Extents& size, bool align_corners = false) {
    return detail::apply("affine_grid", {theta, size, align_corners});
}

/// Turns `[..., channels * factor**2, height, width]` into `[..., channels, height * factor, width * factor]`.
inline Tensor pixel_shuffle(const Tensor& x, std::int64_t factor) {
    return detail::apply("pixel_shuffle", {x, factor});
}

/// The reverse of `pixel_shuffle`.
inline Tensor pixel_unshuffle(const Tensor& x, std::int64_t factor) {
    return detail::apply("pixel_unshuffle", {x, factor});
}

/// As `pixel_shuffle`, in the order of TensorFlow and of ONNX's default: each run of `channels` becomes a pixel.
inline Tensor depth_to_space(const Tensor& x, std::int64_t factor) {
    return detail::apply("depth_to_space", {x, factor});
}

/// The reverse of `depth_to_space`.
inline Tensor space_to_depth(const Tensor& x, std::int64_t factor) {
    return detail::apply("space_to_depth", {x, factor});
}

/// Non-maximum suppression of `[count, 4]` boxes, each `(x1, y1, x2, y2)`. Gives the positions kept, best first.
///
/// A box is dropped if its intersection over union with a better one that is kept exceeds `iou_threshold`.
inline Tensor nms(const Tensor& boxes, const Tensor& scores, double iou_threshold) {
    return detail::apply("nms", {boxes, scores, iou_threshold});
}

/// `nms` for each class of each image, with `boxes` as `[batch, count, 4]` and `scores` `[batch, classes, count]`.
///
/// Gives `int64[kept, 3]`: the image, the class and the position of each box that is kept. A `centered` box is its
/// centre, width and height.
inline Tensor multiclass_nms(
    const Tensor& boxes, const Tensor& scores, const ScalarOrTensor& iou_threshold,
    const ScalarOrTensor& score_threshold = {}, const std::optional<Dim>& max_per_class = {}, bool centered = false
) {
    return detail::apply("multiclass_nms", {boxes, scores, iou_threshold, score_threshold, max_per_class, centered});
}

/// Cuts each box into `output_size` bins, and gives the mean of the bilinear samples in each, as torchvision does.
///
/// `x` is `[batch, channels, height, width]`, and `boxes` is `[count, 5]`, each as `(image, x1, y1, x2, y2)`.
/// Unless `sampling_ratio` is positive, a bin has about one sample for each pixel.
inline Tensor roi_align(
    const Tensor& x, const Tensor& boxes, const Ints& output_size, double spatial_scale = 1.0,
    std::int64_t sampling_ratio = -1, bool aligned = false
) {
    return detail::apply("roi_align", {x, boxes, output_size, spatial_scale, sampling_ratio, aligned});
}

/// As `roi_align`, but the boxes are rounded to whole pixels, and each bin gives its greatest pixel.
inline Tensor roi_pool(const Tensor& x, const Tensor& boxes, const Ints& output_size, double spatial_scale = 1.0) {
    return detail::apply("roi_pool", {x, boxes, output_size, spatial_scale});
}

/// The discrete Fourier transform along one axis, which is first cut or padded with zeros to `n` points.
///
/// The last axis of `x` holds the real and the imaginary part of each number, or the real part alone. That of the
/// result holds both. `dim` does not count it, so -1 is the axis before it.
inline Tensor fft(const Tensor& x, const std::optional<Dim>& n = {}, std::int64_t dim = -1) {
    return detail::apply("fft", {x, n, dim});
}

/// The inverse of `fft`, with the same arguments. It divides by the number of points.
inline Tensor ifft(const Tensor& x, const std::optional<Dim>& n = {}, std::int64_t dim = -1) {
    return detail::apply("ifft", {x, n, dim});
}

/// The first `n // 2 + 1` bins of the `fft` of real numbers. Only the result has an axis for the two parts.
inline Tensor rfft(const Tensor& x, const std::optional<Dim>& n = {}, std::int64_t dim = -1) {
    return detail::apply("rfft", {x, n, dim});
}

/// The inverse of `rfft`. It gives `n` real numbers along the axis, by default `2 * (bins - 1)`.
inline Tensor irfft(const Tensor& x, const std::optional<Dim>& n = {}, std::int64_t dim = -1) {
    return detail::apply("irfft", {x, n, dim});
}

/// The short-time Fourier transform of real signals `[..., samples]`, as `[..., bins, frames, 2]`.
///
/// The last axis holds the real and the imaginary part. By default, frames start `n_fft // 4` samples apart.
///
/// `pad_mode` is one of "constant", "reflect", "replicate", "circular".
inline Tensor stft(
    const Tensor& x, const Dim& n_fft, const std::optional<Dim>& hop_length = {}, const Tensor& window = {},
    bool center = true, const std::string& pad_mode = "reflect", bool normalized = false, bool onesided = true
) {
    return detail::apply("stft", {x, n_fft, hop_length, window, center, pad_mode, normalized, onesided});
}

/// The window `terms[0] - terms[1] * cos(angle) + terms[2] * cos(2 * angle) - ...`. Hamming's are `[0.54, 0.46]`.
///
/// A `periodic` window suits `stft`. Any other is symmetric.
inline Tensor cosine_window(
    const Dim& window_length, const std::vector<double>& terms, bool periodic = true,
    DataType dtype = DataType::Float32, const Target& device = {}
) {
    return detail::apply("cosine_window", {window_length, terms, periodic, dtype, device});
}

/// The `cosine_window` with the terms `[0.5, 0.5]`.
inline Tensor hann_window(
    const Dim& window_length, bool periodic = true, DataType dtype = DataType::Float32, const Target& device = {}
) {
    return detail::apply("hann_window", {window_length, periodic, dtype, device});
}

/// `round(x / scale) + zero_point`, as an integer type. Ties go to even, and what is out of range saturates.
///
/// With `dim`, there is a scale and a zero point for each position of that axis. With `block_size`, they have the
/// shape of `x`, but for one position for each block along `dim`, which is then the last axis by default.
inline Tensor quantize(
    const Tensor& x, const ScalarOrTensor& scale, const ScalarOrTensor& zero_point = 0, DataType dtype = DataType::Int8,
    std::optional<std::int64_t> dim = {}, std::optional<std::int64_t> block_size = {}
) {
    return detail::apply("quantize", {x, scale, zero_point, dtype, dim, block_size});
}

/// `(x - zero_point) * scale`: the reverse of `quantize`. It has the type of a float `scale`, or else `float32`.
inline Tensor dequantize(
    const Tensor& x, const ScalarOrTensor& scale, const ScalarOrTensor& zero_point = 0,
    std::optional<std::int64_t> dim = {}, std::optional<std::int64_t> block_size = {}
) {
    return detail::apply("dequantize", {x, scale, zero_point, dim, block_size});
}

} // namespace tegula::ops
