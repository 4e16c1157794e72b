// Traces a function whose result's shape comes from its inputs' values, compiles it once, and runs it at two sizes.
#include <cstdint>
#include <iostream>
#include <utility>
#include <vector>

#include <tegula/tegula.hpp>

using tegula::DataType;
using tegula::Tensor;

int main() try {
    const tegula::Graph graph = tegula::trace(
        {{"batch", DataType::Int64, {}}, {"length", DataType::Int64, {}}}, [](const std::vector<Tensor>& inputs) {
            return tegula::ops::full({inputs[0], inputs[1]}, -1e9, DataType::Float32);
        }
    );
    const tegula::Model model = graph.compile();

    for (const auto& [batch, length] : {std::pair<std::int64_t, std::int64_t>{1, 2}, {2, 3}}) {
        const Tensor mask = model.run({Tensor::scalar(batch), Tensor::scalar(length)})[0];
        std::cout << mask.sizes()[0] << " by " << mask.sizes()[1] << ':';
        for (const float value : mask.to_vector<float>()) std::cout << ' ' << value;
        std::cout << '\n';
    }
} catch (const tegula::Error& error) {
    std::cerr << error.code_name() << ": " << error.what() << '\n';
    return 1;
}
