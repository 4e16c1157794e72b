// Sizes that may not be known yet.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "handle.hpp"
#include "traits.hpp"

namespace tegula {

class Tensor;

/// A size: a number, a symbolic expression in a trace, or one that a stream has still to compute.
///
/// It has `+`, `-`, `*`, `/` and `%` with integers and other sizes, and ops take it wherever they take a size. Using
/// it as an integer waits for a stream, and throws `NOT_CONCRETE` for a symbol. So no size is baked into a trace.
class Dim : detail::Printable<Dim> {
public:
    Dim() = default;

    template <class T, detail::If<detail::is_integer<T>()> = 0>
    Dim(T size) : known_(static_cast<std::int64_t>(size)) {
        // An unsigned size that does not fit is the library's to refuse.
        if (known_ < 0) *this = adopt(detail::get<TegulaDim*>(tegula_dim_new, detail::number(size)));
    }

    /// The value of a 0-D integer tensor. Never waits.
    Dim(const Tensor& size);

    /// Takes ownership of a handle from the C API.
    static Dim adopt(TegulaDim* handle) {
        detail::Owned<TegulaDim, tegula_dim_free> owned(handle);
        Dim dim;
        if (tegula_dim_is_known(handle)) {
            dim.known_ = detail::get<std::int64_t>(tegula_dim_value, handle);
        } else {
            dim.unknown_ = std::move(owned);
        }
        return dim;
    }

    /// Whether it is a plain number.
    bool is_known() const noexcept { return !unknown_; }

    std::int64_t value() const {
        return unknown_ ? detail::get<std::int64_t>(tegula_dim_value, unknown_.get()) : known_;
    }

    operator std::int64_t() const { return value(); }

    std::string to_string() const {
        return unknown_ ? detail::get_string(tegula_dim_to_string, unknown_.get()) : std::to_string(known_);
    }

    /// The size as the C API takes it, for as long as this object or a copy lives.
    TegulaArgument argument() const { return unknown_ ? tegula_arg_dim(unknown_.get()) : tegula_arg_int(known_); }

private:
    friend class ScalarOrTensor;

    std::int64_t known_ = 0;
    std::shared_ptr<TegulaDim> unknown_;
};

namespace detail {

/// Enables an operator on two sizes, or on a size and an integer.
template <class A, class B>
using IfDims =
    If<(std::is_same_v<A, Dim> && (std::is_same_v<B, Dim> || is_integer<B>())) ||
       (is_integer<A>() && std::is_same_v<B, Dim>)>;

inline Dim combine(const Dim& a, char sign, const Dim& b) {
    return Dim::adopt(get<TegulaDim*>(tegula_dim_combine, a.argument(), sign, b.argument()));
}

} // namespace detail

#define TEGULA_DIM_OPERATOR(sign)                         \
    template <class A, class B, detail::IfDims<A, B> = 0> \
    Dim operator sign(const A& a, const B& b) {           \
        return detail::combine(a, #sign[0], b);           \
    }                                                     \
    template <class B, detail::IfDims<Dim, B> = 0>        \
    Dim& operator sign## = (Dim & a, const B& b) {        \
        return a = a sign b;                              \
    }
TEGULA_DIM_OPERATOR(+)
TEGULA_DIM_OPERATOR(-)
TEGULA_DIM_OPERATOR(*)
TEGULA_DIM_OPERATOR(/)
TEGULA_DIM_OPERATOR(%)
#undef TEGULA_DIM_OPERATOR

template <class A, detail::IfDims<A, A> = 0>
Dim operator-(const A& a) {
    return 0 - a;
}

/// Throws `NOT_CONCRETE` if the answer depends on a trace's inputs.
template <class A, class B, detail::IfDims<A, B> = 0>
bool operator==(const A& a, const B& b) {
    return detail::get<bool>(tegula_dim_equals, Dim(a).argument(), Dim(b).argument());
}

template <class A, class B, detail::IfDims<A, B> = 0>
bool operator!=(const A& a, const B& b) {
    return !tegula::operator==(a, b);
}

/// The extents of a tensor. It converts to plain integers, and compares with them, as each `Dim` does.
class Shape : public std::vector<Dim>, detail::Printable<Shape> {
public:
    Shape() = default;
    Shape(std::initializer_list<Dim> extents) : std::vector<Dim>(extents) {}

    operator std::vector<std::int64_t>() const { return {begin(), end()}; }

    /// The number of elements.
    Dim numel() const {
        Dim count = 1;
        for (const Dim& extent : *this) count *= extent;
        return count;
    }

    /// For example `[batch, 384]`.
    std::string to_string() const {
        std::string text = "[";
        for (const Dim& extent : *this) text += (text.size() == 1 ? "" : ", ") + extent.to_string();
        return text + "]";
    }

    using Sizes = std::vector<std::int64_t>;
    friend bool operator==(const Shape& a, const Shape& b) { return a.equals(b); }
    friend bool operator==(const Shape& a, const Sizes& b) { return a.equals(b); }
    friend bool operator==(const Sizes& a, const Shape& b) { return b.equals(a); }
    friend bool operator!=(const Shape& a, const Shape& b) { return !a.equals(b); }
    friend bool operator!=(const Shape& a, const Sizes& b) { return !a.equals(b); }
    friend bool operator!=(const Sizes& a, const Shape& b) { return !b.equals(a); }

private:
    template <class List>
    bool equals(const List& other) const {
        bool is_equal = size() == other.size();
        for (std::size_t axis = 0; is_equal && axis < size(); ++axis) is_equal = (*this)[axis] == other[axis];
        return is_equal;
    }
};

} // namespace tegula
