// Every op is called once, with a result that shows that its arguments and defaults arrived. The ops' own tests are in
// Rust.
#include <cmath>
#include <utility>

#include "support.hpp"

using namespace tegula;
using namespace tegula::ops;

namespace {

Tensor floats(std::initializer_list<float> values) { return Tensor::from_slice(values, {values.size()}); }
Tensor longs(std::initializer_list<std::int64_t> values) { return Tensor::from_slice(values, {values.size()}); }

bool is(const Tensor& x, std::initializer_list<double> wanted) {
    const auto values = x.cast(DataType::Float64).to_vector<double>();
    bool is_close = values.size() == wanted.size();
    for (std::size_t i = 0; is_close && i < values.size(); ++i)
        is_close = std::abs(values[i] - wanted.begin()[i]) < 1e-3;
    if (!is_close) MESSAGE(x.to_string());
    return is_close;
}

bool has(const Tensor& x, std::initializer_list<std::int64_t> sizes) { return x.sizes() == Longs(sizes); }

} // namespace

TEST_CASE("elementwise ops") {
    const std::pair<Tensor (*)(const Tensor&), double> at_a_half[] = {
        {neg, -0.5},         {abs, 0.5},         {sign, 1},
        {relu, 0.5},         {floor, 0},         {ceil, 1},
        {round, 0},          {trunc, 0},         {sqrt, 0.7071},
        {rsqrt, 1.4142},     {reciprocal, 2},    {exp, 1.6487},
        {expm1, 0.6487},     {log, -0.6931},     {log1p, 0.4055},
        {sin, 0.4794},       {cos, 0.8776},      {tan, 0.5463},
        {asin, 0.5236},      {acos, 1.0472},     {atan, 0.4636},
        {sinh, 0.5211},      {cosh, 1.1276},     {tanh, 0.4621},
        {asinh, 0.4812},     {atanh, 0.5493},    {erf, 0.5205},
        {sigmoid, 0.6225},   {softplus, 0.9741}, {gelu, 0.3457},
        {gelu_tanh, 0.3457}, {silu, 0.3112},     {hardsigmoid, 0.5833},
        {hardswish, 0.2917}, {square, 0.25},     {log2, -1},
        {log10, -0.3010},    {isfinite, 1},      {isnan, 0},
        {isinf, 0},
    };
    for (const auto& pair : at_a_half) CHECK(is(pair.first(floats({0.5})), {pair.second}));

    const std::pair<Tensor (*)(const ScalarOrTensor&, const ScalarOrTensor&), double> of_minus_seven_and_two[] = {
        {add, -5},
        {sub, -9},
        {mul, -14},
        {div, -3.5},
        {trunc_divide, -3},
        {floor_divide, -4},
        {fmod, -1},
        {remainder, 1},
        {pow, 49},
        {maximum, 2},
        {minimum, -7},
        {atan2, -1.2925},
        {eq, 0},
        {ne, 1},
        {lt, 1},
        {le, 1},
        {gt, 0},
        {ge, 0},
        {bitwise_and, 0},
        {bitwise_or, -5},
        {bitwise_xor, -5},
        {bitwise_left_shift, -28},
        {bitwise_right_shift, -2},
    };
    for (const auto& pair : of_minus_seven_and_two) CHECK(is(pair.first(longs({-7}), 2), {pair.second}));

    const Tensor x = floats({-1, 2});
    CHECK(is(acosh(floats({1})), {0}));
    CHECK(is(bitwise_not(longs({0})), {-1}));
    CHECK(is(bitcast(floats({1}), DataType::Int32), {0x3f800000}));
    CHECK(is(leaky_relu(x), {-0.01, 2}));
    CHECK(is(elu(x, 2), {-1.2642, 2}));
    CHECK(is(nan_to_num(sqrt(-x), 5), {1, 5}));
    CHECK(is(where(x > 0, x, 7), {7, 2}));
    CHECK(is(clamp(x, 0), {0, 2}));
    CHECK(is(clamp(x, {}, 0), {-1, 0}));
}

TEST_CASE("operators and methods") {
    Tensor x = longs({1, 6});
    CHECK(is(1 + x * 2 - x / 2.0, {2.5, 10}));
    CHECK(is((x % 4 | 8) ^ (x & 2), {9, 8}));
    CHECK(is(~(x == 1) & (x != 0) & (x <= x) & (2 < x) & (x >= x.dim(0)), {0, 1}));
    x += 1;
    x *= x.dim(0);
    CHECK(is(x, {4, 14}));
    CHECK((x.cast(DataType::Int8) + x.dim(0)).dtype() == DataType::Int8);
    CHECK(is(x.abs().sqrt().log().exp().relu().unsqueeze(0).permute({1, 0}).squeeze().contiguous(), {2, 3.7417}));
    CHECK(is(floats({0}).tanh().gelu().silu().sigmoid().flatten().mean(), {0.5}));
    CHECK(is(x.argmax(), {1}));
}

TEST_CASE("creation") {
    const Tensor x = longs({4, 5});
    CHECK(is(full_like(x, 2.5) + zeros_like(x) + ones_like(x), {3, 3}));
    CHECK(has(empty_like(x), {2}));
    CHECK(is(arange(3), {0, 1, 2}));
    CHECK(is(arange(2, 0, -1), {2, 1}));
    CHECK(is(linspace(0, 1, 3), {0, 0.5, 1}));
    CHECK(is(eye(1, 2), {1, 0}));
    CHECK(is(eye(2), {1, 0, 0, 1}));
    CHECK(
        rand({9}, DataType::Float32, {}, UINT64_MAX).to_string() ==
        rand({9}, DataType::Float32, {}, UINT64_MAX).to_string()
    );
    CHECK(randn({9}).to_string() != randn({9}).to_string());
    CHECK(is(multinomial(floats({0, 1}), 2, true), {1, 1}));
    CHECK(is(shape(x) + size(x, 0), {4}));
}

TEST_CASE("reductions") {
    const Tensor x = floats({1, 4, 3, 2}).reshape({2, 2});
    CHECK(is(sum(x), {10}));
    CHECK(is(sum(x, 0), {4, 6}));
    CHECK(is(sum(x, {0}), {4, 6}));
    CHECK(has(sum(x, {}, true), {1, 1}));
    CHECK(has(sum(x, Longs{}), {2, 2}));
    CHECK(is(prod(x, {0, x.rank() - 1}), {24}));
    CHECK(is(stack({mean(x), amax(x), amin(x), logsumexp(x)}), {2.5, 4, 1, 4.4402}));
    CHECK(is(stack({any(x > 3), all(x > 3)}), {1, 0}));
    CHECK(is(stack({var(x), ops::std(x, {}, 0), vector_norm(x)}), {1.6667, 1.1180, 5.4772}));
    CHECK(is(argmax(x, 0) + argmin(x), {1, 0}));
    const auto [greatest, position] = max(x, 1);
    CHECK((is(greatest, {4, 3}) && is(position, {1, 0}) && is(min(x, 0)[0], {1, 2})));
    CHECK(is(cumsum(x, 0) + cumprod(x, 1), {2, 8, 7, 12}));
    CHECK((is(sort(x)[0], {1, 4, 2, 3}) && is(argsort(x, -1, true), {1, 0, 0, 1}) && is(topk(x, 1)[0], {4, 3})));
    CHECK(is(unique(longs({2, 1, 2}))[3], {1, 2}));
}

TEST_CASE("shaping and indexing") {
    const Tensor x = arange(4), matrix = x.reshape({2, -1}), last = longs({3});
    CHECK(is(slice(x, 0, -1, INT64_MIN, -2), {3, 1}));
    CHECK(is(split(x, {1, 3}).at(1), {1, 2, 3}));
    CHECK(is(chunk(x, 2).at(1), {2, 3}));
    CHECK(CODE_OF(chunk(x, -1)) == "INVALID_ARGUMENT");
    CHECK(is(flip(x, 0) * roll(x, Tensor::scalar(1), 0), {9, 0, 1, 0}));
    CHECK(is(cat({tile(last, {2}), repeat_interleave(last, 2, 0)}), {3, 3, 3, 3}));
    CHECK(is(pad(last, {1, 0}), {0, 3}));
    CHECK(is(pad(x, {0, 1}, "reflect"), {0, 1, 2, 3, 2}));
    CHECK(contains(ERROR_OF(pad(x, {0, 1}, "mirror")).what(), "reflect"));
    CHECK(is(index_select(x, 0, last) + embedding(last, x) + gather(x, 0, last) + ops::index(x, {last}), {12}));
    Tensor y = x;
    scatter_(y, 0, last, 10, "sum");
    index_put_(y, {longs({0})}, 7);
    CHECK(is(y, {7, 1, 2, 13}));
    CHECK(
        (is(nonzero(x), {1, 2, 3}) && is(masked_select(x, x > 2), {3}) && is(masked_fill(x, x > 0, 9), {0, 9, 9, 9}))
    );
    CHECK(is(one_hot(last, 4), {0, 0, 0, 1}));
    CHECK(is(tril(matrix) * 10 + triu(matrix, 1), {0, 1, 20, 30}));
}

TEST_CASE("layers") {
    const Tensor x = floats({1, 2, 3, 4}).reshape({2, 2}), line = x.reshape({1, 1, 4}), one = ones({1, 1, 2});
    CHECK(is(matmul(x, x) - einsum("ij,jk->ik", x, x) + einsum("ij->ji", {x}), {1, 3, 2, 4}));
    CHECK(is(linear(x, x) - linear(x, x, floats({1, 2})), {-1, -2, -1, -2}));
    CHECK(is(det(x), {-2}));
    CHECK(is(conv(line, one), {3, 5, 7}));
    CHECK(is(conv(line, one, {}, 2, 1), {1, 5, 4}));
    CHECK(is(conv_transpose(line, one), {1, 3, 5, 7, 4}));
    CHECK(is(deform_conv(x.reshape({1, 1, 2, 2}), zeros({1, 8, 1, 1}), ones({1, 1, 2, 2})), {10}));
    CHECK(is(max_pool(line, 2) + avg_pool(line, {2}) + adaptive_avg_pool(line, {2}), {5, 11}));
    CHECK(is(max_pool(line, 2, 1), {2, 3, 4}));
    CHECK(is(normalize(x), {0.4472, 0.8944, 0.6, 0.8}));
    CHECK(is(log(softmax(x)) - log_softmax(x) + layer_norm(x), {-1, 1, -1, 1}));
    CHECK(is(rms_norm(floats({3, 3}), floats({1, 2})), {1, 2}));
    CHECK(is(group_norm(x, 1) + batch_norm(x, floats({1, 2}), floats({1, 1})), {-1, 1, 1, 3}));
    CHECK(is(rotary_embedding(x, floats({0}), floats({1})), {-2, 1, -4, 3}));
    const Tensor values = x.reshape({1, 1, 2, 2}), flat = zeros_like(values);
    CHECK(is(attention(flat, flat, values), {2, 3, 2, 3}));
    CHECK(is(attention(flat, flat, values, {}, {}, true), {1, 2, 2, 3}));
    CHECK(is(dequantize(quantize(x, 2.0), 2.0), {0, 2, 4, 4}));

    const auto weights = [](int gates) { return std::vector{ones({gates, 2}), ones({gates, 1})}; };
    CHECK(is(rnn_relu(one, weights(1))[1] + rnn_tanh(one, weights(1))[0], {2.9640}));
    CHECK(is(gru(one, weights(3))[1], {0.1149}));
    CHECK(is(lstm(one, weights(4))[2], {0.8491}));
}

TEST_CASE("images and signals") {
    const Tensor image = floats({1, 2, 3, 4}).reshape({1, 1, 2, 2});
    CHECK(is(interpolate(image, {1, 1}) + resize(image, {1, 1}, "linear"), {3.5}));
    const Tensor grid = affine_grid(eye(2, 3).unsqueeze(0), {1, 1, 2, 2});
    CHECK(is(grid_sample(image, grid), {1, 2, 3, 4}));
    CHECK(has(pixel_unshuffle(image, 2), {1, 4, 1, 1}));
    CHECK(
        is(pixel_shuffle(space_to_depth(image, 2), 2) + depth_to_space(image.reshape({1, 4, 1, 1}), 2), {2, 4, 6, 8})
    );
    const Tensor boxes = floats({0, 0, 2, 2, 0, 0, 2, 2}).reshape({2, 4}), scores = floats({1, 2});
    CHECK(is(nms(boxes, scores, 0.5), {1}));
    CHECK(is(multiclass_nms(boxes.unsqueeze(0), scores.reshape({1, 1, 2}), 0.5), {0, 0, 1}));
    const Tensor region = floats({0, 0, 0, 1, 1}).unsqueeze(0);
    CHECK(is(roi_align(image, region, 1) + roi_pool(image, region, {1, 1}), {6.5}));

    const Tensor wave = floats({1, 2});
    CHECK(is(rfft(wave) + fft(wave.unsqueeze(1)), {6, 0, -2, 0}));
    CHECK((is(irfft(rfft(wave)), {1, 2}) && is(ifft(rfft(wave)), {1, 0, 2, 0})));
    CHECK(has(stft(ones({16}), 8), {5, 9, 2}));
    CHECK(is(hann_window(2) + cosine_window(2, {0.54, 0.46}), {0.08, 2}));
}
