// How the functions of ops.hpp reach the library's table of ops.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensor.hpp"

namespace tegula::detail {

/// An argument of any type that an op takes, in C's form. It borrows what it was made from.
class Argument {
public:
    Argument(TegulaArgument raw) : raw_(raw) {}
    Argument(bool value) : raw_(number(value)) {}
    Argument(std::int64_t value) : raw_(number(value)) {}
    Argument(std::uint64_t value) : raw_(number(value)) {}
    Argument(double value) : raw_(number(value)) {}
    Argument(const std::string& text) : raw_(tegula_arg_text(c_text(text))) {}
    Argument(DataType dtype) : raw_(tegula_arg_dtype(static_cast<TegulaDataType>(dtype))) {}
    Argument(const Target& target) : raw_(tegula_arg_target(target.get())) {}
    Argument(const Tensor& tensor) : raw_(tensor.has_value() ? tegula_arg_tensor(tensor.get()) : TegulaArgument{}) {}
    Argument(const Dim& size) : raw_(size.argument()) {}
    Argument(const ScalarOrTensor& value) : raw_(value.argument()) {}
    Argument(const Extents& shape) : raw_(shape.argument()) {}
    Argument(const Ints& list) : raw_(list.argument()) {}

    template <class T>
    Argument(const std::optional<T>& value) : raw_(value ? Argument(*value).raw_ : TegulaArgument{}) {}

    template <class T>
    Argument(const std::vector<T>& items) {
        for (const T& item : items) items_.push_back(Argument(item).raw_);
        raw_ = tegula_arg_list(items_.data(), items_.size());
    }

    Argument(const Argument&) = delete;
    Argument& operator=(const Argument&) = delete;

    TegulaArgument get() const noexcept { return raw_; }

private:
    TegulaArgument raw_{};
    std::vector<TegulaArgument> items_;
};

/// More than any op has parameters.
inline constexpr std::size_t max_arguments = 16;

/// The arguments side by side. These functions are not templates, which keeps ops.hpp quick to compile.
inline std::array<TegulaArgument, max_arguments> pack(std::initializer_list<Argument> arguments) {
    std::array<TegulaArgument, max_arguments> packed{};
    std::size_t count = 0;
    for (const Argument& argument : arguments) packed.at(count++) = argument.get();
    return packed;
}

inline Tensor apply(const char* op, std::initializer_list<Argument> arguments) {
    return Tensor::adopt(get<TegulaTensor*>(tegula_apply, op, pack(arguments).data(), arguments.size()));
}

inline std::vector<Tensor> apply_many(const char* op, std::initializer_list<Argument> arguments) {
    return get_tensors(tegula_apply_many, op, pack(arguments).data(), arguments.size());
}

template <std::size_t N>
std::array<Tensor, N> apply_exactly(const char* op, std::initializer_list<Argument> arguments) {
    std::vector<Tensor> list = apply_many(op, arguments);
    std::array<Tensor, N> results;
    for (std::size_t i = 0; i < N; ++i) results[i] = std::move(list.at(i));
    return results;
}

inline void apply_in_place(const char* op, Tensor& target, std::initializer_list<Argument> arguments) {
    check(tegula_apply_in_place(op, target.get(), pack(arguments).data(), arguments.size()));
}

} // namespace tegula::detail
