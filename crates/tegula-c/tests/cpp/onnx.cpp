// ONNX models, from tests/models.
#include <fstream>
#include <iterator>
#include <map>

#include "support.hpp"

using namespace tegula;
using onnx::Kind;
using onnx::LoadOptions;
using onnx::Value;
using Texts = std::vector<std::string>;

TEST_CASE("a model says what it takes and gives") {
    const auto model = onnx::Model::load("affine.onnx");
    REQUIRE((model.inputs().size() == 1 && model.outputs().size() == 2));
    const onnx::ValueType& type = model.inputs()[0].value_type;
    CHECK(type.to_string() == "f32[batch, 2]");
    CHECK((type.kind == Kind::Tensor && onnx::dtype(type.element) == DataType::Float32));
    CHECK((type.shape->at(0).size == -1 && type.shape->at(0).name == "batch" && type.shape->at(1).size == 2));
    CHECK(model.overridable_inputs().at(0).name == "bias");
    CHECK(model.inferred_outputs().at(1).name == "total");
    const onnx::Metadata& metadata = model.metadata();
    CHECK((metadata.producer_name == "tests" && metadata.version == 3 && metadata.graph_name == "affine"));
    CHECK((metadata.opsets.at("") == 21 && metadata.properties.at("unit") == "µm"));
}

TEST_CASE("a model runs by position or by name, at any size") {
    const auto model = onnx::Model::load("affine.onnx");
    const Tensor x = ops::ones({1, 2});
    CHECK(model.run({x})[0].tensor().to_vector<float>() == Floats{12, 22});
    CHECK(model.run(std::vector{ops::ones({3, 2})})[1].tensor().item<int>() == 102);
    CHECK(model.run_named({{"x", x}})[1].tensor().item<int>() == 34);
    CHECK(model.run_named({{"bias", ops::zeros({2})}, {"x", x}})[1].tensor().item<int>() == 4);
    CHECK(model.run_named(std::map<std::string, Tensor>{{"x", x}}).size() == 2);
    CHECK(CODE_OF(model.run({})) == "WRONG_INPUTS");
    CHECK(CODE_OF(model.run_named({{"z", x}})) == "WRONG_INPUTS");
    CHECK(CODE_OF(model.run({ops::ones({1, 3})})) == "SHAPE_MISMATCH");
    const Cancellation token;
    token.cancel();
    CHECK(ERROR_OF(model.run_with({x}, RunOptions().cancellation(token))).status() == Status::Interrupted);
}

TEST_CASE("a model loads from bytes, and with options") {
    std::ifstream file("affine.onnx", std::ios::binary);
    const std::string bytes{std::istreambuf_iterator<char>(file), {}};
    const auto options = LoadOptions().threads(1).dimension("batch", 4).initializer("scale", Tensor::scalar(0.F));
    const auto model = onnx::Model::from_bytes(bytes, options);
    CHECK(model.inputs()[0].value_type.to_string() == "f32[4, 2]");
    CHECK(model.run({ops::ones({4, 2})})[1].tensor().item<int>() == 120);

    CHECK(ERROR_OF(onnx::Model::load("absent.onnx")).status() == Status::NotFound);
    CHECK(ERROR_OF(onnx::Model::from_bytes(bytes.data(), bytes.size() / 2)).status() == Status::InvalidData);
    CHECK(CODE_OF(onnx::Model::from_bytes(bytes, LoadOptions().device(Device::Cuda(99)))) == "UNAVAILABLE");
    CHECK(CODE_OF(onnx::Model::from_bytes(bytes, LoadOptions().precision(Precision::F16))) == "UNSUPPORTED");
}

TEST_CASE("strings, sequences, maps, optionals and codes go in and come out") {
    const auto model = onnx::Model::load("kinds.onnx");
    const onnx::ValueType& features = model.inputs().at(2).value_type;
    CHECK((features.kind == Kind::Map && features.element == onnx::ElementType::String));
    CHECK(model.inputs().at(3).value_type.content->to_string() == "f32[1]");
    CHECK(model.inputs().at(4).value_type.element == onnx::ElementType::Int4);

    const Texts words{"grün", "", std::string("a\0b", 3)};
    const Tensor bytes = Tensor::from_slice<std::uint8_t>({1, 15}, {2});
    const std::vector<Value> outputs = model.run({
        onnx::Strings({3}, words),
        Value::from_sequence({ops::ones({2})}),
        onnx::Map{onnx::Strings({2}, {"b", "a"}), Tensor::from_slice({0.75F, 0.25F}, {2})},
        std::nullopt,
        Value::from_codes(onnx::ElementType::Int4, bytes),
    });
    CHECK((outputs[0].kind() == Kind::Strings && outputs[0].strings().sizes() == Longs{3}));
    CHECK(outputs[0].strings().to_vector() == words);
    CHECK(outputs[1].sequence().at(1).tensor().to_vector<float>() == Floats{1, 1});
    CHECK(!outputs[1].as_rows());
    const onnx::Map scores = outputs[2].sequence().at(0).map();
    CHECK(scores.keys.strings().to_vector() == Texts{"no", "yes"});
    CHECK(scores.values.tensor().to_vector<float>() == Floats{0.25, 0.75});
    CHECK(outputs[2].as_rows().value().table.sizes() == Longs{1, 2});
    CHECK(!outputs[3].tensor().item<bool>());
    CHECK(outputs[4].element_type() == onnx::ElementType::Int4);
    CHECK(outputs[4].codes().sum().item<int>() == 16);

    CHECK(CODE_OF(outputs[0].tensor()) == "DTYPE_MISMATCH");
    CHECK(CODE_OF(outputs[3].strings()) == "DTYPE_MISMATCH");
    CHECK(CODE_OF(outputs[3].map()) == "INVALID_ARGUMENT");
    CHECK(CODE_OF(onnx::Strings({1}, {"\xff"})) == "INVALID_ARGUMENT");
    CHECK(CODE_OF(onnx::Strings({3}, {"one"})) == "SHAPE_MISMATCH");
    CHECK(CODE_OF(Value::from_codes(onnx::ElementType::UInt8, bytes)) == "INVALID_ARGUMENT");
}
