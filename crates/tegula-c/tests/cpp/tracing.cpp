// Tracing, compiling and running.
#include <chrono>
#include <stdexcept>
#include <utility>

#include "support.hpp"

using namespace tegula;
using Tensors = std::vector<Tensor>;

namespace {

const TensorSpec vector_of_floats("x", DataType::Float32, {"n"});

} // namespace

TEST_CASE("a function is traced once, and runs at any size") {
    const std::vector<TensorSpec> inputs{{"x", DataType::Float32, {"batch"}}, {"n", DataType::Int64, {}}};
    const Graph graph = trace(inputs, [](const Tensors& t) {
        return Tensors{ops::full({t[1], ops::size(t[0], 0)}, t[0], DataType::Float32)};
    });
    const Model model = graph.compile(Device::Cpu);
    const auto compilations = Counters::read().compilations;
    const Tensor row = Tensor::from_slice({1.F, 2.F}, {2});
    CHECK(model.run({row, Tensor::scalar<std::int64_t>(0)})[0].sizes() == Longs{0, 2});
    CHECK(model.run({row, Tensor::scalar<std::int64_t>(2)})[0].to_vector<float>() == Floats{1, 2, 1, 2});
    CHECK(Counters::read().compilations == compilations);
    CHECK(CODE_OF(model.run({row, Tensor::scalar<std::int64_t>(-1)})) == "NEGATIVE_EXTENT");
    CHECK(CODE_OF(model.run({row})) == "WRONG_INPUTS");
    CHECK(CODE_OF(model.run({row, row})) == "DTYPE_MISMATCH");
    CHECK(CODE_OF(model.run({Tensor(), row})) == "INVALID_ARGUMENT");
}

TEST_CASE("sizes stay symbolic, and reading one is an error") {
    const Graph graph = trace({{"x", DataType::Float32, {"batch", std::string("len")}}}, [](Tensors& t) {
        const auto [batch, len] = t[0].dims<2>();
        CHECK((t[0].is_traced() && !batch.is_known() && batch * len == t[0].shape().numel()));
        CHECK(CODE_OF(t[0].sizes()) == "NOT_CONCRETE");
        CHECK(CODE_OF(t[0].to_vector<float>()) == "NOT_CONCRETE");
        CHECK(CODE_OF(t[0].dim(0) == 1) == "NOT_CONCRETE");
        CHECK(CODE_OF(t[0].dim(0) > 1) == "NOT_CONCRETE");
        return ops::narrow(t[0].reshape({batch * len}), 0, 0, batch * len / 2) * batch;
    });
    CHECK(graph.inputs().at(0).first == "x");
    CHECK(graph.inputs().at(0).second.shape.to_string() == "[batch, len]");
    CHECK(graph.outputs().at(0).dtype == DataType::Float32);
    CHECK(contains(graph.to_string(), "batch"));
    CHECK(contains(graph.to_dot(), "digraph"));
    const Model model = graph.compile(CompileOptions(Device::Cpu).threads(1).optimize(false));
    CHECK(model.graph().op_counts() == graph.op_counts());
    CHECK(model.run({ops::ones({2, 3})})[0].to_vector<float>() == Floats{2, 2, 2});
    CHECK(model.run({ops::ones({5, 1})})[0].to_vector<float>() == Floats{5, 5});
    CHECK(CODE_OF(graph.compile(CompileOptions().precision(Precision::F16))) == "UNSUPPORTED");
}

TEST_CASE("what the function throws comes out of trace, which ends") {
    const auto throws = [](const Tensors&) -> Tensor { throw std::out_of_range("mine"); };
    CHECK_THROWS_WITH_AS(trace({vector_of_floats}, throws), "mine", std::out_of_range);
    CHECK_THROWS_AS(trace({}, [](const Tensors&) -> Tensors { throw 7; }), int);
    CHECK(CODE_OF(trace({vector_of_floats}, [](const Tensors& t) { return t[0].sum(3); })) == "AXIS_OUT_OF_RANGE");
    CHECK(CODE_OF(trace({vector_of_floats}, [](const Tensors&) { return Tensor(); })) == "INVALID_ARGUMENT");
    CHECK(CODE_OF(trace({{"x", DataType::Bool, {-1}}}, [](const Tensors& t) { return t; })) == "NEGATIVE_EXTENT");
    CHECK(!ops::rand({2}).is_traced());
}

TEST_CASE("an input that is moved in is updated in place, and one that is kept is not") {
    const auto write = [](Tensors& t) {
        ops::slice_assign_(t[0], {0}, ops::ones({1}));
        return t;
    };
    const Model model = trace({vector_of_floats}, write).compile();
    const Tensor kept = ops::zeros({500});
    Tensors state = model.run({kept});
    CHECK(kept.sum().item<int>() == 0);
    const auto before = Counters::read().copies_on_write;
    state = model.run(std::move(state));
    CHECK(Counters::read().copies_on_write == before);
    CHECK(state[0].sum().item<int>() == 1);
}

TEST_CASE("a run can be stopped and timed") {
    using Clock = std::chrono::steady_clock;
    const Model model = trace({vector_of_floats}, [](const Tensors& t) { return t[0].softmax(); }).compile();
    const Tensor x = ops::ones({4});
    const Cancellation token;
    const Profile profile;
    const auto options = RunOptions().cancellation(token).profile(profile).deadline(Clock::time_point::max());
    CHECK(model.run_with({x}, options)[0].to_vector<float>() == Floats(4, 0.25));
    CHECK(contains(profile.take().at(0).op, "softmax"));
    CHECK(profile.take().empty());
    token.cancel();
    CHECK(CODE_OF(model.run_with({x}, options)) == "CANCELLED");
    CHECK(CODE_OF(model.run_with({x}, RunOptions().deadline(Clock::now()))) == "DEADLINE_EXCEEDED");
}
