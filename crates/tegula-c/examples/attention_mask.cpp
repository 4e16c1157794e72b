// Traces a function whose result's shape comes from the values of its inputs, and runs it at two sizes.
//
//     c++ -std=c++17 attention_mask.cpp $(pkg-config --cflags --libs tegula)
#include <iostream>
#include <vector>

#include <tegula/tegula.hpp>

using tegula::DataType;
using tegula::Tensor;
namespace ops = tegula::ops;

/// Hides each later position from each earlier one.
Tensor causal_mask(const std::vector<Tensor>& inputs) {
    const Tensor& length = inputs[0];
    return ops::triu(ops::full({length, length}, -1e9, DataType::Float32), 1);
}

int main() try {
    const tegula::Graph graph = tegula::trace({{"length", DataType::Int32, {}}}, causal_mask);
    const tegula::Model model = graph.compile(tegula::Device::Cpu);
    for (const int length : {2, 3}) std::cout << model.run({Tensor::scalar(length)})[0] << '\n';
} catch (const tegula::Error& error) {
    std::cerr << error.code_name() << ": " << error.what() << '\n';
    return 1;
}
