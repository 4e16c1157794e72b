// DLPack, from the side of another library.
#include <array>

#include "support.hpp"

// The layouts of dlpack.h, version 1, which Debian does not have yet.
struct DLTensor {
    void* data;
    std::int32_t device_type, device_id, ndim;
    std::uint8_t code, bits;
    std::uint16_t lanes;
    std::int64_t *shape, *strides;
    std::uint64_t byte_offset;
};

struct DLManagedTensor {
    DLTensor dl_tensor;
    void* manager_ctx;
    void (*deleter)(DLManagedTensor*);
};

struct DLManagedTensorVersioned {
    std::uint32_t major, minor;
    void* manager_ctx;
    void (*deleter)(DLManagedTensorVersioned*);
    std::uint64_t flags;
    DLTensor dl_tensor;
};

using namespace tegula;

namespace {

/// The transpose of `[[1, 2], [3, 4]]`, which counts the calls of its deleter.
struct Producer {
    std::array<float, 4> values{1, 2, 3, 4};
    std::array<std::int64_t, 2> shape{2, 2}, strides{1, 2};
    int deletions = 0;

    static constexpr auto count = [](auto* self) { ++*static_cast<int*>(self->manager_ctx); };
    DLTensor tensor{values.data(), 1, 0, 2, 2, 32, 1, shape.data(), strides.data(), 0};
    DLManagedTensorVersioned versioned{1, 0, &deletions, count, 0, tensor};
    DLManagedTensor legacy{tensor, &deletions, count};
};

} // namespace

TEST_CASE("an import copies, unless it is asked to share") {
    Producer producer;
    const Tensor copied = Tensor::from_dlpack(&producer.versioned);
    CHECK(producer.deletions == 1);
    Tensor shared = Tensor::from_dlpack(&producer.legacy, false);
    producer.values[0] = 9;
    CHECK(copied.to_vector<float>() == Floats{1, 3, 2, 4});
    CHECK(shared.to_vector<float>() == Floats{9, 3, 2, 4});
    CHECK(producer.deletions == 1);
    shared.copy_from(Floats(4).data(), 4);
    CHECK(producer.values[0] == 9);
    shared = {};
    CHECK(producer.deletions == 2);
}

TEST_CASE("an import that fails still calls the deleter once") {
    Producer producer;
    producer.versioned.major = 2;
    producer.legacy.dl_tensor.device_type = 2;
    CHECK(CODE_OF(Tensor::from_dlpack(&producer.versioned)) == "UNSUPPORTED");
    CHECK(CODE_OF(Tensor::from_dlpack(&producer.legacy)) == "UNSUPPORTED");
    CHECK(producer.deletions == 2);
    CHECK(CODE_OF(Tensor::from_dlpack(static_cast<DLManagedTensor*>(nullptr))) == "INVALID_ARGUMENT");
}

TEST_CASE("an export is a copy, or else read-only, and outlives its tensor") {
    Tensor x = ops::arange(100);
    DLManagedTensorVersioned* copied = x.to_dlpack();
    DLManagedTensorVersioned* shared = x.to_dlpack(false);
    DLManagedTensor* legacy = x.to_dlpack_legacy();
    CHECK((copied->major == 1 && copied->flags == 2 && shared->flags == 1));
    CHECK((legacy->dl_tensor.code == 0 && legacy->dl_tensor.bits == 64 && legacy->dl_tensor.shape[0] == 100));
    *static_cast<std::int64_t*>(copied->dl_tensor.data) = 50;
    *static_cast<std::int64_t*>(legacy->dl_tensor.data) = 1;
    CHECK(x.sum().item<int>() == 4950);
    ops::fill_(x, 0);
    CHECK(Tensor::from_dlpack(shared, false).sum().item<int>() == 4950);
    CHECK(Tensor::from_dlpack(legacy).sum().item<int>() == 4951);
    copied->deleter(copied);
}
