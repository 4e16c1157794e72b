// Which of C++'s types count as numbers and as lists.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector> // For std::begin: <iterator> takes longer to compile.

#include "tegula.h"

namespace tegula::detail {

template <bool Condition>
using If = std::enable_if_t<Condition, int>;

/// An integer of up to 64 bits, or a plain `enum`. A bool is not one.
template <class T>
constexpr bool is_integer() {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
        return std::is_convertible_v<T, std::int64_t> && !std::is_same_v<T, bool> && sizeof(T) <= 8;
    } else {
        return false;
    }
}

template <class T>
constexpr bool is_number() {
    return is_integer<T>() || std::is_floating_point_v<T> || std::is_same_v<T, bool>;
}

/// The type of a container's items.
template <class List>
using Item = std::decay_t<decltype(*std::begin(std::declval<const List&>()))>;

/// A number keeps its kind: a bool is not an integer, and an integer does not pass through a float.
template <class T>
TegulaArgument number(T value) {
    if constexpr (std::is_same_v<T, bool>) {
        return tegula_arg_bool(value);
    } else if constexpr (std::is_floating_point_v<T>) {
        return tegula_arg_float(static_cast<double>(value));
    } else if constexpr (std::is_enum_v<T>) {
        return number(static_cast<std::underlying_type_t<T>>(value));
    } else if constexpr (std::is_unsigned_v<T>) {
        return tegula_arg_uint(value);
    } else {
        return tegula_arg_int(value);
    }
}

} // namespace tegula::detail
