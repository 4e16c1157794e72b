// Tracing a function once, and running what it recorded at any size.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "run_options.hpp"
#include "tensor.hpp"

namespace tegula {

/// One input of a traced function: `TensorSpec("x", DataType::Float32, {"batch", 384})`.
///
/// An extent that is a name may differ from run to run. Equal names must agree.
class TensorSpec {
public:
    TensorSpec(std::string name, DataType dtype, Extents shape)
        : name_(std::move(name)), dtype_(dtype), shape_(std::move(shape)) {}

    /// The input as the C API takes it, for as long as this object lives.
    TegulaTensorSpec get() const {
        return {detail::c_text(name_), static_cast<TegulaDataType>(dtype_), shape_.argument()};
    }

private:
    std::string name_;
    DataType dtype_;
    Extents shape_;
};

/// The type of an input or an output of a graph.
struct TensorType {
    DataType dtype;
    Shape shape;
};

/// How to compile a `Graph`. A `Device` converts to the defaults for it.
class CompileOptions {
public:
    /// The defaults for the default device.
    CompileOptions() = default;
    CompileOptions(Device device) { raw_.device = device.get(); }

    /// The threads that a run may use on the CPU. 0, the default, takes `tegula::threads()`.
    CompileOptions& threads(std::size_t count) { return detail::set(*this, raw_.threads, count); }

    /// Lets the device compute the model's `Float32` parts less precisely, and so faster.
    CompileOptions& precision(Precision choice) {
        return detail::set(*this, raw_.precision, static_cast<TegulaPrecision>(choice));
    }

    /// With `false`, the graph runs as it was recorded.
    CompileOptions& optimize(bool is_wanted) { return detail::set(*this, raw_.skip_optimization, !is_wanted); }

    const TegulaCompileOptions* get() const noexcept { return &raw_; }

private:
    TegulaCompileOptions raw_{};
};

class Model;

/// What `trace` recorded. It prints as a list of ops.
class Graph : detail::Printable<Graph> {
public:
    /// Takes ownership of a handle from the C API.
    explicit Graph(TegulaGraph* handle) : handle_(handle, tegula_graph_free) {}

    /// Fuses ops, folds constants, packs weights and plans memory, once for all sizes.
    Model compile(const CompileOptions& options = {}) const;

    /// The name and the type of each input.
    std::vector<std::pair<std::string, TensorType>> inputs() const {
        std::vector<std::pair<std::string, TensorType>> types;
        const auto add = [&](const TegulaTensorType* it) { types.emplace_back(detail::copy(it->name), type_of(*it)); };
        detail::visit<const TegulaTensorType*>(tegula_graph_inputs, add, get());
        return types;
    }

    /// The type of each output.
    std::vector<TensorType> outputs() const {
        std::vector<TensorType> types;
        const auto add = [&](const TegulaTensorType* it) { types.push_back(type_of(*it)); };
        detail::visit<const TegulaTensorType*>(tegula_graph_outputs, add, get());
        return types;
    }

    /// How many there are of each op.
    std::map<std::string, std::size_t> op_counts() const {
        std::map<std::string, std::size_t> counts;
        const auto add = [&](const TegulaString* op, std::size_t count) { counts[detail::copy(op)] = count; };
        detail::visit<const TegulaString*, std::size_t>(tegula_graph_op_counts, add, get());
        return counts;
    }

    std::string to_string() const { return detail::get_string(tegula_graph_to_string, get()); }

    /// A drawing in Graphviz's DOT language.
    std::string to_dot() const { return detail::get_string(tegula_graph_to_dot, get()); }

    const TegulaGraph* get() const noexcept { return handle_.get(); }

private:
    static TensorType type_of(const TegulaTensorType& raw) {
        TensorType type{DataType{raw.dtype}, {}};
        for (std::size_t axis = 0; axis < raw.rank; ++axis) {
            type.shape.push_back(Dim::adopt(detail::get<TegulaDim*>(tegula_dim_new, tegula_arg_dim(raw.shape[axis]))));
        }
        return type;
    }

    std::shared_ptr<TegulaGraph> handle_;
};

/// A compiled graph. It runs at any size, and from any number of threads at once. Copies share it.
class Model {
public:
    /// Takes ownership of a handle from the C API.
    explicit Model(TegulaModel* handle) : handle_(handle, tegula_model_free) {}

    /// Computes the outputs from inputs in the order of the graph's, which may be on any device.
    ///
    /// If the vector is moved in, an input that no other tensor shares may be updated in place.
    std::vector<Tensor> run(std::vector<Tensor> inputs) const { return run_with(std::move(inputs), {}); }

    /// As `run`, with a deadline, a way to cancel or a profile.
    std::vector<Tensor> run_with(std::vector<Tensor> inputs, const RunOptions& options) const {
        const TegulaRunOptions raw = options.get();
        std::vector<TegulaTensor*> handles(inputs.size());
        for (std::size_t i = 0; i < inputs.size(); ++i) handles[i] = inputs[i].release();
        TegulaTensorList* outputs = nullptr;
        TegulaError* error = tegula_model_run_consuming(get(), handles.data(), handles.size(), &raw, &outputs);
        for (TegulaTensor* left : handles) tegula_tensor_free(left);
        detail::check(error);
        return detail::copy(detail::Owned<TegulaTensorList, tegula_tensor_list_free>(outputs).get());
    }

    /// The graph after fusion, to look at.
    Graph graph() const { return Graph(detail::get<TegulaGraph*>(tegula_model_graph, get())); }

    const TegulaModel* get() const noexcept { return handle_.get(); }

private:
    std::shared_ptr<TegulaModel> handle_;
};

inline Model Graph::compile(const CompileOptions& options) const {
    return Model(detail::get<TegulaModel*>(tegula_graph_compile, get(), options.get()));
}

/// Calls `function` once, on a `std::vector<Tensor>` that stands for the inputs, and records what it does.
///
/// It returns one tensor, or a container of them. Whatever it throws comes out of this call.
template <class Function>
Graph trace(const std::vector<TensorSpec>& inputs, Function&& function) {
    struct Context {
        Function& function;
        detail::Relay relay;
    } context{function, {}};
    const auto callback = [](void* opaque, const TegulaTensorList* given, TegulaTensorList* outputs) noexcept {
        auto* self = static_cast<Context*>(opaque);
        const bool has_returned = self->relay.run([&] {
            std::vector<Tensor> tensors = detail::copy(given);
            const auto results = self->function(tensors);
            if constexpr (std::is_same_v<decltype(results), const Tensor>) {
                detail::check(tegula_tensor_list_push(outputs, results.get()));
            } else {
                for (const Tensor& result : results) detail::check(tegula_tensor_list_push(outputs, result.get()));
            }
        });
        return has_returned ? nullptr : tegula_error_new("the traced function threw an exception");
    };
    std::vector<TegulaTensorSpec> specs;
    specs.reserve(inputs.size());
    for (const TensorSpec& input : inputs) specs.push_back(input.get());
    TegulaGraph* graph = nullptr;
    context.relay.check(tegula_trace(specs.data(), specs.size(), callback, &context, &graph));
    return Graph(graph);
}

} // namespace tegula
