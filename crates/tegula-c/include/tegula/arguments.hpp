// The types of ops' parameters. Programs seldom name them, since numbers, tensors and braces convert to them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "dim.hpp"

namespace tegula {

/// An operand or a fill value: a bool, an integer, a float, a `Dim` or a `Tensor`. `{}` leaves it out.
///
/// A number keeps its kind, so an `int64_t` or a `uint64_t` arrives exactly, and a bool stays a bool.
class ScalarOrTensor {
public:
    static constexpr std::nullopt_t Absent = std::nullopt;

    ScalarOrTensor() = default;
    ScalarOrTensor(std::nullopt_t) {}
    template <class T, detail::If<detail::is_number<T>()> = 0>
    ScalarOrTensor(T value) : raw_(detail::number(value)) {}
    ScalarOrTensor(std::vector<bool>::reference value) : raw_(tegula_arg_bool(value)) {}
    ScalarOrTensor(const Dim& size) : raw_(size.argument()), owner_(size.unknown_) {}
    ScalarOrTensor(Tensor tensor);
    template <class T, detail::If<std::is_convertible_v<T, ScalarOrTensor>> = 0>
    ScalarOrTensor(const std::optional<T>& value) {
        if (value) *this = *value;
    }

    /// The value as the C API takes it, for as long as this object or a copy lives.
    TegulaArgument argument() const noexcept { return raw_; }

private:
    friend class Extent;

    TegulaArgument raw_{};
    std::shared_ptr<const void> owner_;
};

/// One extent of a shape: an integer of any type, a `Dim`, a 0-D integer `Tensor` or, in a `TensorSpec`, a name.
///
/// Floats, bools and `std::nullopt` are accepted here, and refused by the op.
class Extent {
public:
    template <class T, detail::If<std::is_convertible_v<const T&, ScalarOrTensor>> = 0>
    Extent(const T& extent) : value_(extent) {}

    template <class T, detail::If<std::is_convertible_v<const T&, std::string> && !std::is_null_pointer_v<T>> = 0>
    Extent(const T& name) {
        const auto text = std::make_shared<const std::string>(name);
        value_.raw_ = tegula_arg_text(detail::c_text(*text));
        value_.owner_ = text;
    }

    TegulaArgument argument() const noexcept { return value_.argument(); }

private:
    ScalarOrTensor value_;
};

/// A shape that is given to an op: braces around any mix of extents, a container of them, or one integer.
///
/// `{}` has rank 0, and `{0}` has one axis of extent 0.
class Extents {
public:
    Extents() = default;
    Extents(std::initializer_list<Extent> extents) { append(extents); }

    template <class T, detail::If<detail::is_integer<T>() || std::is_same_v<T, Dim>> = 0>
    Extents(const T& extent) : Extents({Extent(extent)}) {}

    template <
        class List,
        detail::If<std::is_convertible_v<detail::Item<List>, Extent> && !std::is_same_v<detail::Item<List>, char>> = 0>
    Extents(const List& extents) {
        append(extents);
    }

    /// The shape as the C API takes it, for as long as this object lives.
    TegulaArgument argument() const noexcept { return tegula_arg_list(raw_.data(), raw_.size()); }

private:
    template <class List>
    void append(const List& extents) {
        for (const auto& extent : extents) raw_.push_back(owners_.emplace_back(extent).argument());
    }

    std::vector<TegulaArgument> raw_;
    std::vector<Extent> owners_;
};

/// Axes, strides and the like: braces around integers of any types, a container of them, or one integer.
///
/// Where the list is optional, `{}` leaves it out, and an empty container is an empty list.
class Ints {
public:
    struct Int {
        template <class T, detail::If<detail::is_integer<T>()> = 0>
        Int(T value) : raw(detail::number(value)) {}
        Int(const Dim& size) : raw(tegula_arg_int(size.value())) {}

        TegulaArgument raw;
    };

    Ints() : is_given_(false) {}
    Ints(std::nullopt_t) : is_given_(false) {}
    Ints(std::initializer_list<Int> items) { append(items); }

    template <class T, detail::If<detail::is_integer<T>() || std::is_same_v<T, Dim>> = 0>
    Ints(const T& item) : raw_{Int(item).raw} {}

    template <
        class List,
        detail::If<std::is_convertible_v<detail::Item<List>, Int> && !std::is_same_v<detail::Item<List>, char>> = 0>
    Ints(const List& items) {
        append(items);
    }

    /// The list as the C API takes it, for as long as this object lives.
    TegulaArgument argument() const noexcept { return tegula_arg_list(raw_.data(), raw_.size()); }
    TegulaArgument optional_argument() const noexcept { return is_given_ ? argument() : tegula_arg_absent(); }

private:
    template <class List>
    void append(const List& items) {
        for (const auto& item : items) raw_.push_back(Int(item).raw);
    }

    std::vector<TegulaArgument> raw_;
    bool is_given_ = true;
};

} // namespace tegula
