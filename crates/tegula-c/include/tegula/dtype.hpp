// Element types and precisions.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

#include "handle.hpp"

namespace tegula {

/// The type of a tensor's elements.
enum class DataType : std::uint32_t {
    Bool = TEGULA_DTYPE_BOOL,
    UInt8 = TEGULA_DTYPE_UINT8,
    Int8 = TEGULA_DTYPE_INT8,
    UInt16 = TEGULA_DTYPE_UINT16,
    Int16 = TEGULA_DTYPE_INT16,
    UInt32 = TEGULA_DTYPE_UINT32,
    Int32 = TEGULA_DTYPE_INT32,
    UInt64 = TEGULA_DTYPE_UINT64,
    Int64 = TEGULA_DTYPE_INT64,
    Float16 = TEGULA_DTYPE_FLOAT16,
    BFloat16 = TEGULA_DTYPE_BFLOAT16,
    Float32 = TEGULA_DTYPE_FLOAT32,
    Float64 = TEGULA_DTYPE_FLOAT64,
};

/// How precisely a device computes the `Float32` parts of a model. Its inputs and outputs keep their types.
enum class Precision : std::uint32_t {
    /// As the model is written.
    F32 = TEGULA_PRECISION_F32,
    /// The operands of products may be rounded to 10 bits of mantissa. Only CUDA gains by it.
    Tf32 = TEGULA_PRECISION_TF32,
    /// Weights and activations are `Float16`. It needs a GPU.
    F16 = TEGULA_PRECISION_F16,
    /// Weights and activations are `BFloat16`. A CPU rounds only the operands of products.
    Bf16 = TEGULA_PRECISION_BF16,
};

/// The bits of a `Float16` element. To compute with such values, `cast` the tensor.
struct f16 {
    std::uint16_t bits;
};

/// The bits of a `BFloat16` element.
struct bf16 {
    std::uint16_t bits;
};

/// The element type that `T` stands for. Integers go by their size, so `long` and `long long` both work.
template <class T>
constexpr DataType dtype_of() {
    if constexpr (std::is_same_v<T, bool>) {
        return DataType::Bool;
    } else if constexpr (std::is_same_v<T, f16>) {
        return DataType::Float16;
    } else if constexpr (std::is_same_v<T, bf16>) {
        return DataType::BFloat16;
    } else if constexpr (std::is_same_v<T, float>) {
        return DataType::Float32;
    } else if constexpr (std::is_same_v<T, double>) {
        return DataType::Float64;
    } else {
        static_assert(std::is_integral_v<T> && sizeof(T) <= 8, "no tensor has elements of this type");
        constexpr bool is_signed = std::is_signed_v<T>;
        switch (sizeof(T)) {
            case 1: return is_signed ? DataType::Int8 : DataType::UInt8;
            case 2: return is_signed ? DataType::Int16 : DataType::UInt16;
            case 4: return is_signed ? DataType::Int32 : DataType::UInt32;
            default: return is_signed ? DataType::Int64 : DataType::UInt64;
        }
    }
}

/// The name that messages use, such as `f32`.
inline std::string to_string(DataType dtype) {
    return detail::get_string(tegula_dtype_to_string, static_cast<TegulaDataType>(dtype));
}

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, DataType dtype) {
    return out << to_string(dtype);
}

} // namespace tegula
