// Loading and running ONNX models. docs/onnx.md says what they can do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "../run_options.hpp"
#include "info.hpp"
#include "value.hpp"

namespace tegula::onnx {

/// Values with their names: `{{"ids", ids}, {"mask", mask}}`.
using NamedValues = std::vector<std::pair<std::string, Value>>;

/// How to load a `Model`: `LoadOptions().device(Device::Cuda(0)).threads(2)`.
class LoadOptions {
public:
    /// The device that the model runs on, if not the default device.
    LoadOptions& device(Device choice) { return detail::set(*this, raw_.device, choice.get()); }

    /// Lets the CPU run the operators that this model's GPU lacks, whatever the setting of the process.
    LoadOptions& cpu_fallback(bool allowed) { return detail::set(*this, raw_.cpu_fallback, allowed); }

    /// How many threads a run may use on the CPU. 0, the default, takes the setting of the process.
    LoadOptions& threads(std::size_t count) { return detail::set(*this, raw_.threads, count); }

    /// Lets the device compute the model's `Float32` parts less precisely, and so faster.
    LoadOptions& precision(Precision choice) {
        return detail::set(*this, raw_.precision, static_cast<TegulaPrecision>(choice));
    }

    /// Lets a deadline or a cancellation stop the load, which computes the model's constant parts.
    LoadOptions& interrupted_by(const RunOptions& options) { return detail::set(*this, interrupted_by_, options); }

    /// Where the model's external data lies. The default is beside its file; a model loaded from bytes has none.
    LoadOptions& data_folder(const std::string& folder) { return detail::set(*this, data_folder_, folder); }

    /// Makes the model's random values repeatable, by seeding the nodes that have no seed of their own.
    LoadOptions& seed(std::uint64_t value) { return detail::set(*this, seed_, value); }

    /// Fixes the size of the inputs' and outputs' free dimensions that have this name.
    LoadOptions& dimension(const std::string& name, std::size_t size) {
        dimensions_.push_back({name, size, false});
        return *this;
    }

    /// As `dimension`, for those with a denotation such as `DATA_BATCH`.
    LoadOptions& denoted_dimension(const std::string& denotation, std::size_t size) {
        dimensions_.push_back({denotation, size, true});
        return *this;
    }

    /// Takes the place of the main graph's initializer of this name, if it has one, whose data is then never read.
    LoadOptions& initializer(const std::string& name, const Value& value) {
        initializers_.emplace_back(name, value);
        return *this;
    }

private:
    friend class Model;

    struct Dimension {
        std::string name;
        std::size_t size;
        bool is_denotation;
    };

    static std::vector<TegulaOnnxNamedValue> handles(const NamedValues& values) {
        std::vector<TegulaOnnxNamedValue> raw;
        raw.reserve(values.size());
        for (const auto& [name, value] : values) raw.push_back({detail::c_text(name), value.get()});
        return raw;
    }

    /// Calls a C function that loads a model, with these options after the arguments.
    template <class Function, class... Arguments>
    TegulaOnnxModel* load(Function function, Arguments... arguments) const {
        std::vector<TegulaOnnxDimension> dimensions;
        dimensions.reserve(dimensions_.size());
        for (const auto& it : dimensions_) dimensions.push_back({detail::c_text(it.name), it.size, it.is_denotation});
        const auto initializers = handles(initializers_);
        const TegulaRunOptions interruption = interrupted_by_.get();
        TegulaOnnxLoadOptions raw = raw_;
        raw.data_folder = data_folder_ ? detail::c_text(*data_folder_) : nullptr;
        raw.seed = seed_ ? &*seed_ : nullptr;
        raw.dimensions = dimensions.data();
        raw.dimension_count = dimensions.size();
        raw.initializers = initializers.data();
        raw.initializer_count = initializers.size();
        raw.interrupted_by = &interruption;
        return detail::get<TegulaOnnxModel*>(function, arguments..., &raw);
    }

    TegulaOnnxLoadOptions raw_{};
    RunOptions interrupted_by_;
    std::optional<std::string> data_folder_;
    std::optional<std::uint64_t> seed_;
    std::vector<Dimension> dimensions_;
    NamedValues initializers_;
};

/// An ONNX model, compiled and ready to run at any size, from any number of threads. Copies share it.
class Model {
public:
    /// Loads a model, with any external data beside it.
    static Model load(const std::string& path, const LoadOptions& options = {}) {
        return Model(options.load(tegula_onnx_model_load, detail::c_text(path)));
    }

    /// Loads a model from the contents of its file, which it copies.
    static Model from_bytes(const void* data, std::size_t size, const LoadOptions& options = {}) {
        return Model(options.load(tegula_onnx_model_from_bytes, data, size));
    }

    /// The same, for a string or a vector of bytes.
    template <class Bytes, detail::If<sizeof(typename Bytes::value_type) == 1> = 0>
    static Model from_bytes(const Bytes& bytes, const LoadOptions& options = {}) {
        return from_bytes(bytes.data(), bytes.size(), options);
    }

    /// Takes ownership of a handle from the C API.
    explicit Model(TegulaOnnxModel* handle) {
        detail::Owned<TegulaOnnxModel, tegula_onnx_model_free> owned(handle);
        const TegulaOnnxModelInfo* raw = tegula_onnx_model_info(handle);
        if (raw == nullptr) detail::refuse("`handle` is null");
        state_ = std::make_shared<State>(State{
            std::move(owned),
            detail::copy(raw->inputs, raw->input_count),
            detail::copy(raw->overridable_inputs, raw->overridable_input_count),
            detail::copy(raw->outputs, raw->output_count),
            detail::copy(raw->inferred_outputs, raw->output_count),
            detail::metadata(*raw),
        });
    }

    // With no move, a model is never left null.
    Model(const Model&) = default;
    Model& operator=(const Model&) = default;

    /// The inputs that a run needs, in order. Those that have an initializer as a default are not among them.
    const std::vector<ValueInfo>& inputs() const noexcept { return state_->inputs; }

    /// The inputs that have an initializer as a default, which `run_named` can override.
    const std::vector<ValueInfo>& overridable_inputs() const noexcept { return state_->overridable_inputs; }

    const std::vector<ValueInfo>& outputs() const noexcept { return state_->outputs; }

    /// As `outputs`, with the types and sizes that loading has found beyond what the file declares.
    const std::vector<ValueInfo>& inferred_outputs() const noexcept { return state_->inferred_outputs; }

    const Metadata& metadata() const noexcept { return state_->metadata; }

    /// Runs the model on one value for each of `inputs()`, and gives one for each of `outputs()`.
    ///
    /// A GPU's outputs come back to the CPU, unless an input is on a GPU.
    std::vector<Value> run(const std::vector<Value>& values) const { return run_with(values, {}); }

    /// As `run`, with a deadline, a way to cancel or a profile.
    std::vector<Value> run_with(const std::vector<Value>& values, const RunOptions& options) const {
        return execute(tegula_onnx_model_run, Value::handles(values), options);
    }

    /// Runs the model on inputs given by name. An optional input may be left out, and a default overridden.
    std::vector<Value> run_named(const NamedValues& values, const RunOptions& options = {}) const {
        return execute(tegula_onnx_model_run_named, LoadOptions::handles(values), options);
    }

    // The same for other containers, such as a `std::vector<Tensor>` or a `std::map`.
    template <class List, class = detail::Item<List>>
    std::vector<Value> run(const List& values) const {
        return run_with(values, {});
    }

    template <class List, class = detail::Item<List>>
    std::vector<Value> run_with(const List& values, const RunOptions& options) const {
        return run_with(std::vector<Value>(std::begin(values), std::end(values)), options);
    }

    template <class List, class = detail::Item<List>>
    std::vector<Value> run_named(const List& values, const RunOptions& options = {}) const {
        return run_named(NamedValues(std::begin(values), std::end(values)), options);
    }

    const TegulaOnnxModel* get() const noexcept { return state_->handle.get(); }

private:
    struct State {
        detail::Owned<TegulaOnnxModel, tegula_onnx_model_free> handle;
        std::vector<ValueInfo> inputs, overridable_inputs, outputs, inferred_outputs;
        Metadata metadata;
    };

    template <class Function, class Input>
    std::vector<Value> execute(Function function, const std::vector<Input>& given, const RunOptions& options) const {
        const TegulaRunOptions raw = options.get();
        std::vector<TegulaOnnxValue*> results(outputs().size());
        detail::check(function(get(), given.data(), given.size(), &raw, results.data(), results.size()));
        return std::vector<Value>(results.begin(), results.end());
    }

    std::shared_ptr<const State> state_;
};

} // namespace tegula::onnx
