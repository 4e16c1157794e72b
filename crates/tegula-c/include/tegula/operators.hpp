// The method and operator forms of the commonest ops.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>

#include "ops.hpp"

namespace tegula {

inline Tensor Tensor::to(const Target& device) const { return ops::to(*this, device); }
inline Tensor Tensor::cast(DataType dtype) const { return ops::cast(*this, dtype); }
inline Tensor Tensor::contiguous() const { return ops::contiguous(*this); }
inline Tensor Tensor::reshape(const Extents& shape) const { return ops::reshape(*this, shape); }
inline Tensor Tensor::broadcast_to(const Extents& shape) const { return ops::broadcast_to(*this, shape); }
inline Tensor Tensor::permute(const Ints& dims) const { return ops::permute(*this, dims); }
inline Tensor Tensor::transpose(std::int64_t dim0, std::int64_t dim1) const {
    return ops::transpose(*this, dim0, dim1);
}
inline Tensor Tensor::flatten(std::int64_t start_dim, std::int64_t end_dim) const {
    return ops::flatten(*this, start_dim, end_dim);
}
inline Tensor Tensor::squeeze(const Ints& dim) const { return ops::squeeze(*this, dim); }
inline Tensor Tensor::unsqueeze(std::int64_t dim) const { return ops::unsqueeze(*this, dim); }
inline Tensor Tensor::matmul(const Tensor& other) const { return ops::matmul(*this, other); }
inline Tensor Tensor::sum(const Ints& dim, bool keepdim) const { return ops::sum(*this, dim, keepdim); }
inline Tensor Tensor::mean(const Ints& dim, bool keepdim) const { return ops::mean(*this, dim, keepdim); }
inline Tensor Tensor::argmax(std::optional<std::int64_t> dim, bool keepdim) const {
    return ops::argmax(*this, dim, keepdim);
}
inline Tensor Tensor::softmax(std::int64_t dim) const { return ops::softmax(*this, dim); }
inline Tensor Tensor::abs() const { return ops::abs(*this); }
inline Tensor Tensor::sqrt() const { return ops::sqrt(*this); }
inline Tensor Tensor::exp() const { return ops::exp(*this); }
inline Tensor Tensor::log() const { return ops::log(*this); }
inline Tensor Tensor::tanh() const { return ops::tanh(*this); }
inline Tensor Tensor::sigmoid() const { return ops::sigmoid(*this); }
inline Tensor Tensor::relu() const { return ops::relu(*this); }
inline Tensor Tensor::gelu() const { return ops::gelu(*this); }
inline Tensor Tensor::silu() const { return ops::silu(*this); }

namespace ops {

/// `einsum`, with its operands one by one.
template <class... Rest>
Tensor einsum(const std::string& equation, const Tensor& first, const Rest&... rest) {
    return einsum(equation, std::vector<Tensor>{first, rest...});
}

} // namespace ops

namespace detail {

template <class T>
constexpr bool is_operand() {
    return std::is_same_v<T, Tensor> || std::is_same_v<T, Dim> || is_number<T>();
}

/// Enables an operator on a tensor and a tensor, a number or a size, in either order.
template <class A, class B>
using IfTensor = If<(std::is_same_v<A, Tensor> && is_operand<B>()) || (is_operand<A>() && std::is_same_v<B, Tensor>)>;

/// An operand in C's form. Unlike a `ScalarOrTensor`, it only borrows a tensor.
template <class T>
TegulaArgument operand(const T& value) {
    if constexpr (is_number<T>()) {
        return number(value);
    } else {
        return Argument(value).get();
    }
}

} // namespace detail

#define TEGULA_OPERATOR(sign, op)                                            \
    template <class A, class B, detail::IfTensor<A, B> = 0>                  \
    Tensor operator sign(const A& a, const B& b) {                           \
        return detail::apply(#op, {detail::operand(a), detail::operand(b)}); \
    }

// `a += b` is `a = a + b`, so the type and the shape of `a` may change.
#define TEGULA_OPERATOR_AND_ASSIGNMENT(sign, op)         \
    TEGULA_OPERATOR(sign, op)                            \
    template <class B, detail::IfTensor<Tensor, B> = 0>  \
    Tensor& operator sign## = (Tensor & a, const B& b) { \
        return a = a sign b;                             \
    }

TEGULA_OPERATOR_AND_ASSIGNMENT(+, add)
TEGULA_OPERATOR_AND_ASSIGNMENT(-, sub)
TEGULA_OPERATOR_AND_ASSIGNMENT(*, mul)
TEGULA_OPERATOR_AND_ASSIGNMENT(/, div)
TEGULA_OPERATOR_AND_ASSIGNMENT(%, remainder)
TEGULA_OPERATOR_AND_ASSIGNMENT(&, bitwise_and)
TEGULA_OPERATOR_AND_ASSIGNMENT(|, bitwise_or)
TEGULA_OPERATOR_AND_ASSIGNMENT(^, bitwise_xor)

// These compare each element, and give a tensor of bools.
TEGULA_OPERATOR(==, eq)
TEGULA_OPERATOR(!=, ne)
TEGULA_OPERATOR(<, lt)
TEGULA_OPERATOR(<=, le)
TEGULA_OPERATOR(>, gt)
TEGULA_OPERATOR(>=, ge)

#undef TEGULA_OPERATOR_AND_ASSIGNMENT
#undef TEGULA_OPERATOR

inline Tensor operator-(const Tensor& x) { return ops::neg(x); }
inline Tensor operator~(const Tensor& x) { return ops::bitwise_not(x); }

} // namespace tegula
