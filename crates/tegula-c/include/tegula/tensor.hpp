// Tensors. The methods that are ops, and the operators, are defined in operators.hpp.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "arguments.hpp"
#include "dtype.hpp"
#include "stream.hpp"

namespace tegula {

/// An n-dimensional array. It behaves as a value: copies and views are cheap, and a write never shows through them.
///
/// Inside `trace` a tensor may stand for values and sizes that only a run will have.
class Tensor : detail::Printable<Tensor> {
public:
    /// No tensor, as is one that has been moved from. It is an absent argument, and asking about it throws.
    Tensor() = default;
    Tensor(std::nullopt_t) {}
    Tensor(const Tensor& other) : Tensor(clone(other.get())) {}
    Tensor(Tensor&&) noexcept = default;
    Tensor& operator=(const Tensor& other) & { return *this = Tensor(other); }
    // Not for a temporary, since `x.reshape({4}) = y` would not change `x`.
    Tensor& operator=(Tensor&&) & noexcept = default;

    /// Copies `size` bytes, which hold the elements in row-major order. The tensor is on the CPU.
    static Tensor from_bytes(const void* data, std::size_t size, const Extents& shape, DataType dtype) {
        const auto type = static_cast<TegulaDataType>(dtype);
        return adopt(detail::get<TegulaTensor*>(tegula_tensor_from_bytes, data, size, shape.argument(), type));
    }

    /// Copies `count` values, given in row-major order. The tensor has their type, and is on the CPU.
    template <class T>
    static Tensor from_slice(const T* values, std::size_t count, const Extents& shape) {
        return from_bytes(values, bytes_of<T>(count), shape, dtype_of<T>());
    }

    /// The same, for values in braces: `from_slice<float>({1, 2, 3, 4}, {2, 2})`.
    template <class T>
    static Tensor from_slice(std::initializer_list<T> values, const Extents& shape) {
        return from_slice(values.begin(), values.size(), shape);
    }

    /// The same, for a vector.
    template <class T>
    static Tensor from_slice(const std::vector<T>& values, const Extents& shape) {
        if constexpr (std::is_same_v<T, bool>) {
            const std::vector<std::uint8_t> bytes(values.begin(), values.end());
            return from_bytes(bytes.data(), bytes.size(), shape, DataType::Bool);
        } else {
            return from_slice(values.data(), values.size(), shape);
        }
    }

    /// The same, for an array, a span or another container whose values are side by side.
    template <class List, class = decltype(std::data(std::declval<const List&>()))>
    static Tensor from_slice(const List& values, const Extents& shape) {
        return from_slice(std::data(values), std::size(values), shape);
    }

    /// A 0-D tensor of the value's own type.
    template <class T>
    static Tensor scalar(T value) {
        return from_slice(&value, 1, {});
    }

    /// As `ops::full`, for a shape and a value that are plain numbers.
    template <class T, detail::If<detail::is_number<T>()> = 0>
    static Tensor full(
        const Extents& shape, T value, DataType dtype, const Target& device = {}, const Target& pinned_for = {}
    ) {
        return adopt(
            detail::get<TegulaTensor*>(
                tegula_tensor_full, shape.argument(), detail::number(value), static_cast<TegulaDataType>(dtype),
                device.get(), pinned_for.get()
            )
        );
    }

    /// A tensor from another library. It takes ownership of `managed`, even if it throws.
    ///
    /// Without `copy` it shares the memory, which Tegula never writes to. Nor may you, while an op may be reading it.
    static Tensor from_dlpack(DLManagedTensorVersioned* managed, bool copy = true) {
        return adopt(detail::get<TegulaTensor*>(tegula_tensor_from_dlpack, managed, copy));
    }

    /// The same, for libraries that predate DLPack 1.
    static Tensor from_dlpack(DLManagedTensor* managed, bool copy = true) {
        return adopt(detail::get<TegulaTensor*>(tegula_tensor_from_dlpack_legacy, managed, copy));
    }

    /// The values on the CPU for another library, which calls the deleter. Waits for a stream.
    ///
    /// Without `copy` it is the tensor's own memory, marked as read-only. Other tensors and models may share that.
    [[nodiscard]] DLManagedTensorVersioned* to_dlpack(bool copy = true) const {
        return detail::get<DLManagedTensorVersioned*>(tegula_tensor_to_dlpack, get(), copy);
    }

    /// The same, for libraries that predate DLPack 1. They know no read-only memory, so it copies.
    [[nodiscard]] DLManagedTensor* to_dlpack_legacy() const {
        return detail::get<DLManagedTensor*>(tegula_tensor_to_dlpack_legacy, get());
    }

    /// Whether there is a tensor here.
    bool has_value() const noexcept { return handle_ != nullptr; }

    DataType dtype() const { return DataType{detail::get<TegulaDataType>(tegula_tensor_dtype, get())}; }

    /// The number of axes.
    std::size_t rank() const { return detail::get<std::size_t>(tegula_tensor_rank, get()); }

    /// The extent of one axis. A negative axis counts from the end. Never waits, and stays right in a trace.
    Dim dim(std::int64_t axis) const { return Dim::adopt(detail::get<TegulaDim*>(tegula_tensor_dim, get(), axis)); }

    /// The `dim` of each axis.
    Shape shape() const {
        Shape extents;
        const auto count = static_cast<std::int64_t>(rank());
        for (std::int64_t axis = 0; axis < count; ++axis) extents.push_back(dim(axis));
        return extents;
    }

    /// The extents of a tensor of rank `N`: `auto [batch, len, width] = x.dims<3>()`.
    template <std::size_t N>
    std::array<Dim, N> dims() const {
        const Shape all = shape();
        if (all.size() != N) {
            const auto message = "the shape " + all.to_string() + " does not have " + std::to_string(N) + " axes";
            throw Error(Status::InvalidArgument, "SHAPE_MISMATCH", message);
        }
        std::array<Dim, N> extents;
        for (std::size_t axis = 0; axis < all.size(); ++axis) extents[axis] = all[axis];
        return extents;
    }

    /// The extents as plain integers. Waits for any that a stream has yet to compute, and throws for symbolic ones.
    std::vector<std::int64_t> sizes() const {
        std::vector<std::int64_t> extents(rank());
        detail::check(tegula_tensor_sizes(get(), extents.data(), extents.size()));
        return extents;
    }

    /// The number of elements. It waits and throws as `sizes` does.
    std::size_t numel() const {
        std::size_t count = 1;
        for (const std::int64_t size : sizes()) count *= static_cast<std::size_t>(size);
        return count;
    }

    /// The device that holds the elements.
    Device device() const { return Device(detail::get<TegulaDevice>(tegula_tensor_device, get())); }

    /// The GPU for which the memory is pinned, if any. Waits for a stream.
    std::optional<Device> pinned_for() const {
        const auto peer = detail::get<TegulaDevice>(tegula_tensor_pinned_for, get());
        return peer.kind == TEGULA_DEVICE_DEFAULT ? std::nullopt : std::optional(Device(peer));
    }

    /// Whether the values will only exist when a traced graph runs.
    bool is_traced() const { return detail::get<bool>(tegula_tensor_is_traced, get()); }

    /// Copies all `count` values in row-major order. `T` must be the tensor's own type. Waits for a stream.
    template <class T>
    void copy_to(T* values, std::size_t count) const {
        read(dtype_of<T>(), values, bytes_of<T>(count));
    }

    /// Overwrites all `count` values in row-major order. The tensor keeps its shape, its device and its pinning.
    template <class T>
    void copy_from(const T* values, std::size_t count) & {
        const auto type = static_cast<TegulaDataType>(dtype_of<T>());
        detail::check(tegula_tensor_write(get(), type, values, bytes_of<T>(count)));
    }

    /// The values in row-major order. `T` must be the tensor's own type. Waits for a stream.
    template <class T>
    std::vector<T> to_vector() const {
        const Tensor host = to(Device::Cpu);
        std::vector<std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>> values;
        try {
            // Nothing is allocated for a wrong type, which `read` refuses.
            values.resize(dtype() == dtype_of<T>() ? host.numel() : 0);
        } catch (const Error&) {
            throw;
        } catch (const std::exception&) {
            const auto message = "there is no memory to read " + std::to_string(host.numel()) + " values into";
            throw Error(Status::OutOfMemory, "OUT_OF_MEMORY", message);
        }
        host.read(dtype_of<T>(), values.data(), values.size() * sizeof(values[0]));
        if constexpr (std::is_same_v<T, bool>) {
            return std::vector<bool>(values.begin(), values.end());
        } else {
            return values;
        }
    }

    /// The only value, cast to `T`. Waits for a stream.
    template <class T>
    T item() const {
        const Tensor host = to(Device::Cpu);
        if (host.numel() != 1) {
            const auto message = "item needs one element, and the shape is " + host.shape().to_string();
            throw Error(Status::InvalidArgument, "SHAPE_MISMATCH", message);
        }
        T value{};
        host.cast(dtype_of<T>()).copy_to(&value, 1);
        return value;
    }

    /// The values and the type, for people to read. A large tensor is shortened.
    std::string to_string() const { return detail::get_string(tegula_tensor_to_string, get()); }

    // Each of these is the op of its name.
    Tensor to(const Target& device) const;
    Tensor cast(DataType dtype) const;
    Tensor contiguous() const;
    Tensor reshape(const Extents& shape) const;
    Tensor broadcast_to(const Extents& shape) const;
    Tensor permute(const Ints& dims) const;
    Tensor transpose(std::int64_t dim0, std::int64_t dim1) const;
    Tensor flatten(std::int64_t start_dim = 0, std::int64_t end_dim = -1) const;
    Tensor squeeze(const Ints& dim = {}) const;
    Tensor unsqueeze(std::int64_t dim) const;
    Tensor matmul(const Tensor& other) const;
    Tensor sum(const Ints& dim = {}, bool keepdim = false) const;
    Tensor mean(const Ints& dim = {}, bool keepdim = false) const;
    Tensor argmax(std::optional<std::int64_t> dim = {}, bool keepdim = false) const;
    Tensor softmax(std::int64_t dim = -1) const;
    Tensor abs() const;
    Tensor sqrt() const;
    Tensor exp() const;
    Tensor log() const;
    Tensor tanh() const;
    Tensor sigmoid() const;
    Tensor relu() const;
    Tensor gelu() const;
    Tensor silu() const;

    /// Takes ownership of a handle from the C API.
    static Tensor adopt(TegulaTensor* handle) noexcept {
        Tensor tensor;
        tensor.handle_.reset(handle);
        return tensor;
    }

    /// The tensor behind a handle that stays its owner's.
    static Tensor clone(const TegulaTensor* handle) {
        return handle == nullptr ? Tensor() : adopt(detail::get<TegulaTensor*>(tegula_tensor_clone, handle));
    }

    /// The handle for the C API, which stays this object's.
    const TegulaTensor* get() const noexcept { return handle_.get(); }
    TegulaTensor* get() noexcept { return handle_.get(); }

    /// Gives the handle up to the caller.
    [[nodiscard]] TegulaTensor* release() noexcept { return handle_.release(); }

private:
    /// It saturates, at a size that the library refuses.
    template <class T>
    static std::size_t bytes_of(std::size_t count) {
        return count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T);
    }

    void read(DataType dtype, void* out, std::size_t size) const {
        detail::check(tegula_tensor_read(get(), static_cast<TegulaDataType>(dtype), out, size));
    }

    detail::Owned<TegulaTensor, tegula_tensor_free> handle_;
};

inline Dim::Dim(const Tensor& size)
    : Dim(adopt(detail::get<TegulaDim*>(tegula_dim_new, tegula_arg_tensor(size.get())))) {}

inline ScalarOrTensor::ScalarOrTensor(Tensor tensor) {
    if (!tensor.has_value()) return;
    raw_ = tegula_arg_tensor(tensor.get());
    owner_ = std::shared_ptr<TegulaTensor>(tensor.release(), tegula_tensor_free);
}

namespace detail {

inline std::vector<Tensor> copy(const TegulaTensorList* list) {
    std::vector<Tensor> tensors(tegula_tensor_list_size(list));
    for (std::size_t i = 0; i < tensors.size(); ++i) tensors[i] = Tensor::clone(tegula_tensor_list_get(list, i));
    return tensors;
}

/// As `get`, for a new list of tensors.
template <class Function, class... Arguments>
std::vector<Tensor> get_tensors(Function function, Arguments... arguments) {
    return copy(make<TegulaTensorList, tegula_tensor_list_free>(function, arguments...).get());
}

} // namespace detail
} // namespace tegula
