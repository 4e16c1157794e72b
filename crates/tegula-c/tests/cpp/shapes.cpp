// Every way to write a shape, and sizes as values.
#include <array>
#include <cstddef>
#include <optional>
#include <type_traits>

#include "support.hpp"

using namespace tegula;

namespace {

template <class B, class S, class Gpu>
void check_the_two_lines(B b, S s, Gpu gpu) {
    auto mask = tegula::ops::full({b, s}, -1e9, tegula::DataType::Float32);
    auto buffer = tegula::ops::empty({b, 64}, tegula::DataType::Float32, {}, gpu);
    CHECK(mask.sizes() == Longs{2, 3});
    CHECK(mask.template to_vector<float>() == Floats(6, -1e9F));
    CHECK(buffer.sizes() == Longs{2, 64});
    CHECK(buffer.device() == Device::Cpu);
}

Longs sizes(const Extents& shape) { return ops::zeros(shape).sizes(); }

} // namespace

TEST_CASE("an extent is an integer of any type or a 0-D integer tensor") {
    enum { two = 2 };
    check_the_two_lines(2, 3, Device::Cpu);
    check_the_two_lines(std::size_t{2}, std::int64_t{3}, Stream(Device::Cpu));
    check_the_two_lines(std::uint8_t{2}, short{3}, Device::Cpu);
    check_the_two_lines(2LL, 3ULL, Device::Cpu);
    check_the_two_lines(two, 3U, Device::Cpu);
    check_the_two_lines(Tensor::scalar(2), Tensor::scalar<std::uint8_t>(3), Device::Cpu);
    check_the_two_lines(2, Tensor::scalar<std::int64_t>(3), Stream(Device::Cpu));
    check_the_two_lines(Tensor::scalar(2), Dim(3), Device::Cpu);
}

TEST_CASE("braces always list extents") {
    const std::size_t n = 4;
    CHECK(sizes({}).empty());
    CHECK(sizes({0}) == Longs{0});
    CHECK(sizes({0, 0}) == Longs{0, 0});
    CHECK(sizes({n}) == Longs{4});
    CHECK(sizes({n, 0}) == Longs{4, 0});
    CHECK(sizes({Tensor::scalar(5)}) == Longs{5});
}

TEST_CASE("a container or a single integer is a shape") {
    const int plain[] = {2, 3};
    CHECK(sizes(Longs{2, 3}) == Longs{2, 3});
    CHECK(sizes(Longs{}).empty());
    CHECK(sizes(std::vector<std::size_t>{2, 3}) == Longs{2, 3});
    CHECK(sizes(std::array{2, 3}) == Longs{2, 3});
    CHECK(sizes(plain) == Longs{2, 3});
    CHECK(sizes(std::vector<Extent>{2, Tensor::scalar(3)}) == Longs{2, 3});
    CHECK(sizes(std::vector<Tensor>{Tensor::scalar(3)}) == Longs{3});
    CHECK(sizes(ops::ones({2, 3}).shape()) == Longs{2, 3});
    CHECK(sizes(3) == Longs{3});
    CHECK(sizes(0) == Longs{0});
    static_assert(!std::is_convertible_v<double, Extents> && !std::is_convertible_v<bool, Extents>);
    static_assert(!std::is_convertible_v<std::string, Extents> && !std::is_convertible_v<int*, Extent>);
    static_assert(!std::is_convertible_v<const char*, ScalarOrTensor> && !std::is_convertible_v<DataType, Extent>);
}

TEST_CASE("a shape keeps its tensors and sizes alive") {
    const Extents kept = [] {
        const Extents shape = {Tensor::scalar(2), Dim(1) + 2};
        return Extents(shape);
    }();
    CHECK(sizes(kept) == Longs{2, 3});
}

TEST_CASE("what is no extent is refused") {
    CHECK(CODE_OF(sizes({2, 1.5})) == "EXTENT_NOT_SCALAR_INTEGER");
    CHECK(CODE_OF(sizes({2.0F})) == "EXTENT_NOT_SCALAR_INTEGER");
    CHECK(CODE_OF(sizes({true})) == "EXTENT_NOT_SCALAR_INTEGER");
    CHECK(CODE_OF(sizes({2, std::nullopt})) == "EXTENT_NOT_SCALAR_INTEGER");
    CHECK(CODE_OF(sizes({Tensor()})) == "EXTENT_NOT_SCALAR_INTEGER");
    CHECK(CODE_OF(sizes({Tensor::scalar(2.0F)})) == "EXTENT_NOT_SCALAR_INTEGER");
    CHECK(CODE_OF(sizes({Tensor::scalar(true)})) == "EXTENT_NOT_SCALAR_INTEGER");
    CHECK(CODE_OF(sizes({Tensor::from_slice({2}, {1})})) == "EXTENT_NOT_SCALAR_INTEGER");
    CHECK(CODE_OF(sizes({2, -1})) == "NEGATIVE_EXTENT");
    CHECK(CODE_OF(sizes({Tensor::scalar(-1)})) == "NEGATIVE_EXTENT");
    CHECK(CODE_OF(sizes({SIZE_MAX})) == "SIZE_OVERFLOW");
    CHECK(CODE_OF(sizes({1LL << 40, 1LL << 40})) == "SIZE_OVERFLOW");
    CHECK(CODE_OF(sizes({"batch", "len"})) == "INVALID_ARGUMENT");
    CHECK(CODE_OF(ops::ones({4}).reshape({SIZE_MAX})) != "NOTHING_WAS_THROWN");
    CHECK(CODE_OF(Dim(SIZE_MAX)) == "INVALID_ARGUMENT");
}

TEST_CASE("known sizes act as integers") {
    const Tensor x = ops::zeros({2, 7});
    const auto [rows, columns] = x.dims<2>();
    const std::int64_t product = rows * columns;
    CHECK(product == 14);
    CHECK((columns / 2 == 3 && columns % 2 == 1 && 1 - rows == -1 && -rows != rows && rows < columns));
    CHECK(x.dim(-1).value() == 7);
    CHECK(x.shape() == Longs{2, 7});
    CHECK(x.shape() == Shape{2, 7});
    CHECK(x.shape() != Longs{2});
    CHECK(x.shape().to_string() == "[2, 7]");
    const Longs plain = x.shape();
    CHECK(plain == x.sizes());
    CHECK(x.numel() == 14);
    CHECK(CODE_OF(x.dims<3>()) == "SHAPE_MISMATCH");
    CHECK(CODE_OF(x.dim(2)) == "AXIS_OUT_OF_RANGE");
}
