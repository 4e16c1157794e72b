// Finding and loading a model, which is the same for all tasks.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "call.hpp"

namespace tegula {
namespace models {

/// A format for the weights of linear layers: blocks of 32 that share a 16-bit scale.
enum class Quantization { Int8, Int4 };

struct LoadOptions {
    /// The file of weights within the model. By default, safetensors, and otherwise ONNX or GGUF.
    std::optional<std::string> file{};
    /// The branch, tag or commit of a model on the hub.
    std::optional<std::string> revision{};
    /// Reads only the cache of the hub.
    bool offline = false;
    /// Where the model runs. By default, on the default device.
    std::optional<Device> device{};
    /// The threads that a run may use on the CPU. By default, the process's setting.
    std::optional<std::size_t> threads{};
    Precision precision = Precision::F32;
    /// Quantizes safetensors weights as they are loaded.
    std::optional<Quantization> quantize{};
    /// The most bytes of a language model's KV cache. By default it grows as far as the memory limit allows.
    std::optional<std::size_t> cache_size{};
    /// Keeps that cache in `Float32`, whatever the weights are.
    bool full_cache = false;
};

} // namespace models

namespace detail {

/// Calls one of C's `_load` functions.
template <class T, class Function>
T* load_task(Function function, const std::string& model, const models::LoadOptions& options) {
    Call call;
    call.set("file", options.file).set("revision", options.revision).set("offline", options.offline);
    call.set("device", options.device).set("threads", options.threads);
    call.set("precision", static_cast<TegulaPrecision>(options.precision));
    call.set("quantize", name_of(options.quantize, {"int8", "int4"}));
    call.set("cache_size", options.cache_size).set("full_cache", options.full_cache);
    return get<T*>(function, c_text(model), call.options());
}

/// What the classes of all tasks have. They can be moved, and not copied.
template <class Self, class Handle, auto Load, auto Free>
class Task {
public:
    /// `model` is a folder, a file of weights in one, or `owner/name` on the hub.
    [[nodiscard]] static Self load(const std::string& model, const models::LoadOptions& options = {}) {
        return Self(load_task<Handle>(Load, model, options));
    }

    /// Takes ownership of a handle from the C API.
    explicit Task(Handle* handle) noexcept : handle_(handle) {}

    /// The handle for the C API, which stays this object's.
    const Handle* get() const noexcept { return handle_.get(); }
    Handle* get() noexcept { return handle_.get(); }

private:
    Owned<Handle, Free> handle_;
};

} // namespace detail

namespace models {

/// What a model is for, as the verb of the `tegula` command, such as `embed`. No weights are read.
inline std::string task_of(const std::string& model, const LoadOptions& options = {}) {
    using Name = detail::Owned<TegulaString, tegula_string_free>;
    return detail::copy(Name(detail::load_task<TegulaString>(tegula_task_of, model, options)).get());
}

} // namespace models
} // namespace tegula
