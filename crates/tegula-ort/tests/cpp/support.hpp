// Prints what the library gives, in a form that is the same for any right answer.
#pragma once

#include <cpu_provider_factory.h>
#include <onnxruntime_cxx_api.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <set>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

using Dims = std::vector<int64_t>;
using Floats = std::vector<float>;
using Names = std::vector<const char*>;
using Values = std::vector<Ort::Value>;

inline const OrtApi& api() { return Ort::GetApi(); }
inline OrtAllocator* allocator() { return Ort::AllocatorWithDefaultOptions(); }
inline Ort::MemoryInfo cpu() { return Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault); }

template <class T>
std::ostream& operator<<(std::ostream& out, const std::vector<T>& items) {
    out << '[';
    for (size_t i = 0; i < items.size(); ++i) out << (i ? ", " : "") << items[i];
    return out << ']';
}

template <class... Parts>
std::string text(const Parts&... parts) {
    std::ostringstream out;
    const char* gap = "";
    ((out << std::exchange(gap, " ") << parts), ...);
    return out.str();
}

template <class... Parts>
void show(const Parts&... parts) {
    std::cout << "  " << text(parts...) << std::endl;
}

// The message is each library's own, but the code must be the same.
template <class Work>
void show_code(const char* what, Work work) {
    try {
        work();
        show(what, "succeeds");
    } catch (const Ort::Exception& error) {
        show(what, "fails with code", error.GetOrtErrorCode(), *error.what() ? "" : "and no message");
    }
}

// For the errors whose code differs between ONNX Runtime's own releases and builds.
template <class Work>
void show_failure(const char* what, Work work) {
    try {
        work();
        show(what, "succeeds");
    } catch (const Ort::Exception&) {
        show(what, "fails");
    }
}

template <class T, class Shown = T>
std::string elements(const Ort::Value& value, size_t count) {
    const T* data = value.GetTensorData<T>();
    return text(std::vector<Shown>(data, data + count));
}

inline std::string describe(const Ort::Value& value) {
    if (!value.HasValue()) return "nothing";
    std::vector<std::string> parts;
    if (!value.IsTensor()) {
        for (size_t i = 0; i < value.GetCount(); ++i) parts.push_back(describe(value.GetValue(int(i), allocator())));
        return text(value.GetTypeInfo().GetONNXType() == ONNX_TYPE_MAP ? "map" : "sequence", parts);
    }
    auto info = value.GetTensorTypeAndShapeInfo();
    auto head = text("type", info.GetElementType(), info.GetShape());
    size_t count = info.GetElementCount();
    switch (info.GetElementType()) {
        case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return text(head, elements<float>(value, count));
        case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return text(head, elements<int64_t>(value, count));
        case ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING:
            for (size_t i = 0; i < count; ++i) parts.push_back('"' + value.GetStringTensorElement(i) + '"');
            return text(head, parts);
        case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4:
            // After an odd number of them, the last half of a byte is arbitrary.
            for (size_t i = 0; i < count; ++i)
                parts.push_back(text(value.GetTensorData<uint8_t>()[i / 2] >> i % 2 * 4 & 15));
            return text(head, parts);
        default: return text(head, "bytes", elements<uint8_t, int>(value, value.GetTensorSizeInBytes()));
    }
}

inline void show_all(const char* what, const Values& values) {
    for (const auto& value : values) show(what, describe(value));
}

// A tensor over the caller's memory.
template <class T>
Ort::Value over(std::vector<T>& data, const Dims& dims) {
    return Ort::Value::CreateTensor<T>(cpu(), data.data(), data.size(), dims.data(), dims.size());
}

// A tensor with memory of its own.
template <class T = float>
Ort::Value tensor(const std::vector<T>& data, const Dims& dims, OrtAllocator* from = allocator()) {
    auto value = Ort::Value::CreateTensor<T>(from, dims.data(), dims.size());
    std::copy(data.begin(), data.end(), value.template GetTensorMutableData<T>());
    return value;
}

inline Ort::Value words(const Names& texts) {
    int64_t count = int64_t(texts.size());
    auto value = Ort::Value::CreateTensor(allocator(), &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
    value.FillStringTensor(texts.data(), texts.size());
    return value;
}

template <class... Each>
Values list(Each... each) {
    Values values;
    (values.push_back(std::move(each)), ...);
    return values;
}

inline Values run(Ort::Session& session, const Names& names, const Values& inputs, const Names& outputs) {
    return session.Run(Ort::RunOptions{}, names.data(), inputs.data(), inputs.size(), outputs.data(), outputs.size());
}

inline Ort::Session load(Ort::Env& env, const std::string& name, const Ort::SessionOptions& options = {}) {
    return Ort::Session(env, (name + ".onnx").c_str(), options);
}

inline std::string read_file(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

// An allocator of the program's own, which knows what is yet to be freed.
struct Tracker : OrtAllocator {
    Ort::MemoryInfo info = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    std::set<void*> live;

    Tracker() : OrtAllocator{} {
        version = ORT_API_VERSION;
        Alloc = [](OrtAllocator* self, size_t size) {
            return *static_cast<Tracker*>(self)->live.insert(std::malloc(size)).first;
        };
        Free = [](OrtAllocator* self, void* memory) {
            if (memory && !static_cast<Tracker*>(self)->live.erase(memory)) std::abort();
            std::free(memory);
        };
        Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* { return static_cast<const Tracker*>(self)->info; };
    }
};
