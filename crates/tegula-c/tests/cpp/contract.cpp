// What docs/tensors.md promises, as a C++ program sees it.
#include <array>
#include <cmath>
#include <limits>
#include <sstream>
#include <utility>

#include "support.hpp"

using namespace tegula;

TEST_CASE("integers stay exact, and bools stay bools") {
    const std::int64_t big = (std::int64_t{1} << 53) + 1;
    CHECK(ops::full({2}, big, DataType::Int64).to_vector<std::int64_t>() == Longs{big, big});
    CHECK(Tensor::full({1}, INT64_MIN, DataType::Int64).item<long long>() == INT64_MIN);
    CHECK(ops::full({}, UINT64_MAX, DataType::UInt64).item<std::uint64_t>() == UINT64_MAX);
    CHECK((Tensor::scalar(big) + big).item<std::int64_t>() == 2 * big);
    CHECK(ops::full({}, true).dtype() == DataType::Bool);
    CHECK(ops::full({}, Bools{true}[0]).dtype() == DataType::Bool);
    CHECK(ops::full({}, 1).dtype() == DataType::Int64);
    CHECK(ops::full({}, UINT64_MAX).dtype() == DataType::UInt64);
    CHECK(ops::full({}, 1.0).dtype() == DataType::Float32);

    Tensor buffer = ops::empty({3}, DataType::Bool);
    CHECK(buffer.to_vector<bool>().size() == 3);
    ops::fill_(buffer, true);
    CHECK(buffer.to_vector<bool>() == Tensor::full({3}, true, DataType::Bool).to_vector<bool>());
    CHECK(Tensor::from_slice(Bools{true, false}, {2}).to_vector<bool>() == Bools{true, false});
    const std::array<std::uint8_t, 2> bytes{0, 7};
    CHECK(Tensor::from_bytes(bytes.data(), 2, {2}, DataType::Bool).sum().item<int>() == 1);
}

TEST_CASE("a fill is cast to the type") {
    CHECK(ops::full({}, -1e9, DataType::Float16).item<float>() == -std::numeric_limits<float>::infinity());
    CHECK(ops::full({}, 1, DataType::Float16).to_vector<f16>().at(0).bits == 0x3c00);
    CHECK(ops::full({}, 1, DataType::BFloat16).to_vector<bf16>().at(0).bits == 0x3f80);
    CHECK(ops::full({}, 1e9, DataType::Int8).to_vector<std::int8_t>().at(0) == 127);
    CHECK(ops::full({}, std::nan(""), DataType::Int32).to_vector<int>().at(0) == 0);
    CHECK(ops::full({}, 257, DataType::UInt8).to_vector<std::uint8_t>().at(0) == 1);
}

TEST_CASE_TEMPLATE("each type comes back as it went in", T, std::int16_t, std::uint16_t, unsigned, long, double) {
    const std::vector<T> values{std::numeric_limits<T>::lowest(), 1, std::numeric_limits<T>::max()};
    CHECK(Tensor::from_slice(values, {3}).template to_vector<T>() == values);
}

TEST_CASE("views, empty tensors and scalars are read in row-major order") {
    const Tensor x = Tensor::from_slice(std::array{1.F, 2.F, 3.F, 4.F, 5.F, 6.F}, {2, 3});
    CHECK(x.transpose(0, 1).to_vector<float>() == Floats{1, 4, 2, 5, 3, 6});
    CHECK(ops::select(x, 0, 1).to_vector<float>() == Floats{4, 5, 6});
    CHECK(Tensor::scalar(2.F).broadcast_to({3}).to_vector<float>() == Floats{2, 2, 2});
    CHECK(Tensor::from_slice(Floats{}, {0, 3}).to_vector<float>().empty());
    CHECK(ops::zeros({2, 0}).matmul(ops::zeros({0, 1})).to_vector<float>() == Floats{0, 0});
    CHECK(CODE_OF(x.to_vector<double>()) == "DTYPE_MISMATCH");
    CHECK(CODE_OF(x.item<float>()) == "SHAPE_MISMATCH");
    CHECK(CODE_OF(Tensor::from_slice({1, 2, 3}, {2})) == "SHAPE_MISMATCH");
}

TEST_CASE("tensors are values") {
    Tensor x = ops::zeros({200});
    const Tensor copy = x;
    const Tensor view = ops::narrow(x, 0, 0, 2);
    ops::fill_(x, 1);
    CHECK(copy.sum().item<int>() == 0);
    CHECK(view.to_vector<float>() == Floats{0, 0});

    // With nothing to share it, the memory is written in place.
    const auto before = Counters::read().copies_on_write;
    ops::slice_assign_(x, {1}, Tensor::from_slice({5.F}, {1}));
    CHECK(Counters::read().copies_on_write == before);
    ops::fill_(x, x);
    CHECK(x.sum().item<int>() == 204);

    const Tensor old = x;
    x.copy_from(Floats(200, 2).data(), 200);
    CHECK((old.sum().item<int>() == 204 && x.sum().item<int>() == 400));
    x.copy_from(Floats(200, 3).data(), 200);
    CHECK(x.sum().item<int>() == 600);
    CHECK(CODE_OF(x.copy_from(Floats(3).data(), 3)) == "SHAPE_MISMATCH");
    CHECK(CODE_OF(x.copy_from(Longs(100).data(), 100)) == "DTYPE_MISMATCH");

    Tensor turned = ops::zeros({2, 2}).transpose(0, 1);
    turned.copy_from(Floats{1, 2, 3, 4}.data(), 4);
    CHECK(turned.to_vector<float>() == Floats{1, 2, 3, 4});
}

TEST_CASE("errors have a status, a code and a message that names the op") {
    const Error error = ERROR_OF(ops::empty({2, -1}, DataType::Float32));
    CHECK(error.status() == Status::InvalidArgument);
    CHECK(error.code_name() == "NEGATIVE_EXTENT");
    CHECK((contains(error.what(), "empty") && contains(error.what(), "-1")));

    Tensor x = ops::zeros({2});
    CHECK(CODE_OF(ops::full({2}, ScalarOrTensor::Absent, DataType::Float32)) == "FILL_VALUE_ABSENT");
    CHECK(CODE_OF(ops::full({2}, {}, DataType::Float32)) == "FILL_VALUE_ABSENT");
    CHECK(CODE_OF(ops::fill_(x, Tensor())) == "FILL_VALUE_ABSENT");
    CHECK(CODE_OF(ops::full({3}, x, DataType::Float32)) == "FILL_NOT_BROADCASTABLE");
    CHECK(CODE_OF(ops::empty({2}, DataType::Float32, Device::Cuda(99), Device::Cuda(99))) == "PINNED_REQUIRES_CPU");
    CHECK(CODE_OF(Tensor::full({Tensor::scalar(2)}, 1, DataType::Float32)) == "INVALID_ARGUMENT");
    CHECK(CODE_OF(ops::empty({2}, DataType{8})) == "INVALID_ARGUMENT");
    CHECK(CODE_OF(Device("gpu")) == "INVALID_ARGUMENT");
    CHECK(CODE_OF(ops::einsum(std::string("i\0", 2), x)) == "INVALID_ARGUMENT");
    CHECK(ERROR_OF(ops::empty({1LL << 50}, DataType::UInt8)).status() == Status::OutOfMemory);
    CHECK(ERROR_OF(ops::zeros({2}, DataType::Float32, Device::Cuda(99))).status() == Status::Unavailable);
}

TEST_CASE("a missing tensor is an error") {
    Tensor none;
    CHECK(!Tensor(none).has_value());
    CHECK(CODE_OF(none.dtype()) == "INVALID_ARGUMENT");
    CHECK(CODE_OF(none + 1) == "INVALID_ARGUMENT");
    CHECK(CODE_OF(none.to_vector<float>()) == "INVALID_ARGUMENT");
    CHECK(CODE_OF(ops::fill_(none, 1)) == "INVALID_ARGUMENT");
    CHECK(CODE_OF(ops::cat({ops::zeros({1}), none})) == "INVALID_ARGUMENT");
}

TEST_CASE("the pool keeps to its limit, and gives memory back") {
    set_memory_limit(Device::Cpu, 1 << 20);
    const Status status = ERROR_OF(ops::empty({1 << 24})).status();
    set_memory_limit(Device::Cpu, std::nullopt);
    CHECK(status == Status::OutOfMemory);

    const auto in_use = Counters::read().pool_bytes_in_use;
    Tensor large = ops::zeros({1 << 22});
    CHECK(Counters::read().pool_bytes_in_use >= in_use + (1 << 24));
    large = {};
    const auto cached = Counters::read().pool_bytes_cached;
    trim(Device::Cpu);
    CHECK(Counters::read().pool_bytes_cached < cached);

    set_threads(3);
    CHECK(threads() == 3);
    set_threads(0);
}

TEST_CASE("values print") {
    std::ostringstream out;
    const Tensor x = Tensor::from_slice({1, 2}, {2});
    out << x << ' ' << x.shape() << ' ' << x.dim(0) << ' ' << x.dtype() << ' ' << Device::Cuda(1);
    CHECK(out.str() == "[1, 2] i32[2] [2] 2 i32 cuda:1");
    CHECK(to_string(Status::OutOfMemory) == "OutOfMemory");
    CHECK(Device("cuda:1") == Device::Cuda(1));
}
