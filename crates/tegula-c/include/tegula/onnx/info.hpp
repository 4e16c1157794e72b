// What an ONNX model's file declares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "value.hpp"

namespace tegula::onnx {

/// One extent of a declared shape.
struct DeclaredDim {
    /// It is -1 if any size will do.
    std::int64_t size;
    /// What the model calls a size that is free, if anything. Two axes with one name may still differ.
    std::string name;
};

/// The declared type of an input or an output. It prints as `f32[batch, 384]` or `sequence<i64[...]>`.
class ValueType : detail::Printable<ValueType> {
public:
    explicit ValueType(const TegulaOnnxValueType& raw) : kind{raw.kind}, element{raw.element}, text_(raw.text) {
        if (raw.has_shape) {
            auto& extents = shape.emplace();
            for (std::size_t i = 0; i < raw.rank; ++i) extents.push_back({raw.shape[i].size, raw.shape[i].name});
        }
        if (raw.content != nullptr) content = std::make_shared<ValueType>(*raw.content);
    }

    std::string to_string() const { return text_; }

    Kind kind;
    /// The type of a tensor's elements, or of a map's keys.
    ElementType element;
    /// A tensor's extents, unless it may have any rank.
    std::optional<std::vector<DeclaredDim>> shape;
    /// The type of what a sequence or an optional holds, or of a map's values.
    std::shared_ptr<const ValueType> content;

private:
    std::string text_;
};

/// An input or an output.
struct ValueInfo {
    std::string name;
    ValueType value_type;
};

/// What a model's file says about the model.
struct Metadata {
    /// The version of ONNX's file format.
    std::int64_t ir_version;
    /// The version of each operator domain that the model imports. The default domain is `""`.
    std::map<std::string, std::int64_t> opsets;
    /// The tool that wrote the model.
    std::string producer_name;
    std::string producer_version;
    /// The model's own namespace.
    std::string domain;
    /// The model's own version.
    std::int64_t version;
    std::string description;
    std::string graph_name;
    std::string graph_description;
    /// Whatever else the author stored.
    std::map<std::string, std::string> properties;
};

} // namespace tegula::onnx

namespace tegula::detail {

inline std::vector<onnx::ValueInfo> copy(const TegulaOnnxValueInfo* raw, std::size_t count) {
    std::vector<onnx::ValueInfo> infos;
    infos.reserve(count);
    for (std::size_t i = 0; i < count; ++i) infos.push_back({raw[i].name, onnx::ValueType(raw[i].value_type)});
    return infos;
}

inline onnx::Metadata metadata(const TegulaOnnxModelInfo& raw) {
    onnx::Metadata it{
        raw.ir_version,
        {},
        raw.producer_name,
        raw.producer_version,
        raw.domain,
        raw.version,
        raw.description,
        raw.graph_name,
        raw.graph_description,
        {}
    };
    for (std::size_t i = 0; i < raw.opset_count; ++i) it.opsets[raw.opsets[i].domain] = raw.opsets[i].version;
    for (std::size_t i = 0; i < raw.property_count; ++i) {
        it.properties[raw.properties[i].key].assign(raw.properties[i].value, raw.properties[i].value_size);
    }
    return it;
}

} // namespace tegula::detail
