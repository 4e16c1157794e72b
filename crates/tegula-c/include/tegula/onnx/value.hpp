// What ONNX models take and give.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "../tensor.hpp"

namespace tegula::onnx {

/// The type of an ONNX tensor's elements, by its number in `TensorProto.DataType`. There are more than `DataType`s.
enum class ElementType : std::uint32_t {
    Undefined,
    Float32,
    UInt8,
    Int8,
    UInt16,
    Int16,
    Int32,
    Int64,
    String,
    Bool,
    Float16,
    Float64,
    UInt32,
    UInt64,
    Complex64,
    Complex128,
    BFloat16,
    Float8E4M3Fn,
    Float8E4M3Fnuz,
    Float8E5M2,
    Float8E5M2Fnuz,
    UInt4,
    Int4,
    Float4E2M1,
    Float8E8M0,
    UInt2,
    Int2,
    Float6E2M3,
    Float6E3M2,
};

/// The same type as a `DataType`, if there is one.
constexpr std::optional<DataType> dtype(ElementType element) {
    const bool is_plain = element >= ElementType::Float32 && element <= ElementType::UInt64;
    if ((is_plain && element != ElementType::String) || element == ElementType::BFloat16) {
        return static_cast<DataType>(element);
    }
    return std::nullopt;
}

/// What a value or a declared type is.
enum class Kind : std::uint32_t {
    /// An empty optional, or a type that the model does not declare.
    None = TEGULA_ONNX_NONE,
    /// A tensor of numbers. A declared type is this for strings and codes too.
    Tensor = TEGULA_ONNX_TENSOR,
    /// A tensor of an 8-bit float or of a 6-, 4- or 2-bit type.
    Codes = TEGULA_ONNX_CODES,
    Strings = TEGULA_ONNX_STRINGS,
    Sequence = TEGULA_ONNX_SEQUENCE,
    Map = TEGULA_ONNX_MAP,
    /// Only a declared type is this. An optional that holds a value is simply that value.
    Optional = TEGULA_ONNX_OPTIONAL,
};

/// A tensor of strings, in UTF-8.
class Strings {
public:
    /// From its texts in row-major order: `Strings({2}, {"red", "green"})`.
    Strings(const Ints& shape, const std::vector<std::string>& texts) {
        std::vector<TegulaOnnxText> raw;
        raw.reserve(texts.size());
        for (const std::string& text : texts) raw.push_back({text.data(), text.size()});
        handle_ = detail::make<TegulaOnnxValue, tegula_onnx_value_free>(
            tegula_onnx_value_from_strings, raw.data(), raw.size(), shape.argument()
        );
    }

    std::vector<std::int64_t> sizes() const {
        std::vector<std::int64_t> extents(detail::get<std::size_t>(tegula_onnx_strings_rank, handle_.get()));
        detail::check(tegula_onnx_strings_sizes(handle_.get(), extents.data(), extents.size()));
        return extents;
    }

    /// The texts in row-major order.
    std::vector<std::string> to_vector() const {
        std::vector<std::string> texts;
        const auto add = [&](const TegulaString* text) { texts.push_back(detail::copy(text)); };
        detail::visit<const TegulaString*>(tegula_onnx_strings_read, add, handle_.get());
        return texts;
    }

private:
    friend class Value;
    explicit Strings(std::shared_ptr<TegulaOnnxValue> handle) : handle_(std::move(handle)) {}

    std::shared_ptr<TegulaOnnxValue> handle_;
};

struct Map;
struct Rows;

/// A tensor, strings, a sequence, a map, or an empty optional. It is cheap to copy, and prints as its type.
class Value : detail::Printable<Value> {
public:
    /// An empty optional.
    Value() : Value(tegula_onnx_value_none()) {}
    Value(std::nullopt_t) : Value() {}
    Value(const Tensor& numbers) : Value(make(tegula_onnx_value_from_tensor, numbers.get())) {}
    Value(const Strings& texts) : handle_(texts.handle_) {}
    Value(const Map& entries);

    /// Takes ownership of a handle from the C API.
    explicit Value(TegulaOnnxValue* handle) : handle_(handle, tegula_onnx_value_free) {}

    static Value from_sequence(const std::vector<Value>& items) {
        return make(tegula_onnx_value_from_sequence, handles(items).data(), items.size());
    }

    /// A tensor of a low-bit type, from a `UInt8` tensor with one element's bits at the low end of each byte.
    static Value from_codes(ElementType element, const Tensor& bytes) {
        return make(tegula_onnx_value_from_codes, static_cast<TegulaOnnxElementType>(element), bytes.get());
    }

    Kind kind() const { return Kind{detail::get<TegulaOnnxKind>(tegula_onnx_value_kind, get())}; }

    /// The type of the elements of a tensor, of codes or of strings.
    ElementType element_type() const {
        return ElementType{detail::get<TegulaOnnxElementType>(tegula_onnx_value_element_type, get())};
    }

    // Each of these throws if the value is of another kind.
    Tensor tensor() const { return Tensor::adopt(detail::get<TegulaTensor*>(tegula_onnx_value_tensor, get())); }
    Tensor codes() const { return Tensor::adopt(detail::get<TegulaTensor*>(tegula_onnx_value_codes, get())); }
    Map map() const;

    Strings strings() const {
        detail::get<std::size_t>(tegula_onnx_strings_rank, get());
        return Strings(handle_);
    }

    std::vector<Value> sequence() const {
        const auto size = detail::get<std::size_t>(tegula_onnx_sequence_size, get());
        std::vector<Value> items;
        items.reserve(size);
        for (std::size_t i = 0; i < size; ++i) items.push_back(make(tegula_onnx_sequence_get, get(), i));
        return items;
    }

    /// The keys and the table, if this is a sequence of maps such as `ZipMap` gives. They are quicker to read.
    std::optional<Rows> as_rows() const;

    std::string to_string() const { return detail::get_string(tegula_onnx_value_to_string, get()); }

    const TegulaOnnxValue* get() const noexcept { return handle_.get(); }

private:
    friend class Model;

    template <class Function, class... Arguments>
    static Value make(Function function, Arguments... arguments) {
        return Value(detail::get<TegulaOnnxValue*>(function, arguments...));
    }

    static std::vector<const TegulaOnnxValue*> handles(const std::vector<Value>& values) {
        std::vector<const TegulaOnnxValue*> raw;
        raw.reserve(values.size());
        for (const Value& value : values) raw.push_back(value.get());
        return raw;
    }

    std::shared_ptr<TegulaOnnxValue> handle_;
};

/// An ONNX map, as two vectors of one length.
struct Map {
    /// Integers or strings.
    Value keys;
    /// Numbers or strings.
    Value values;
};

/// Maps that share their keys.
struct Rows {
    Value keys;
    /// A matrix with the values of one map in each row.
    Tensor table;
};

inline Value::Value(const Map& entries)
    : Value(make(tegula_onnx_value_from_map, entries.keys.get(), entries.values.get())) {}

inline Map Value::map() const { return {make(tegula_onnx_map_keys, get()), make(tegula_onnx_map_values, get())}; }

inline std::optional<Rows> Value::as_rows() const {
    if (!tegula_onnx_value_is_rows(get())) return std::nullopt;
    return Rows{
        make(tegula_onnx_rows_keys, get()), Tensor::adopt(detail::get<TegulaTensor*>(tegula_onnx_rows_table, get()))
    };
}

} // namespace tegula::onnx
