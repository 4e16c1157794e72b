// Memory, tensors, strings, sequences, maps and optionals.
#pragma once

#include <cstring>
#include <numeric>

#include "sessions.hpp"
#include "support.hpp"

inline void memory(Ort::Env& env) {
    Ort::MemoryInfo infos[] = {
        cpu(),
        {"Cuda", OrtDeviceAllocator, 1, OrtMemTypeDefault},
        {"Other", OrtMemoryInfoDeviceType_NPU, 5, 2, OrtDeviceMemoryType_HOST_ACCESSIBLE, 0, OrtDeviceAllocator},
    };
    for (auto& info : infos) {
        show(
            info.GetAllocatorName(), info.GetAllocatorType(), info.GetDeviceId(), info.GetDeviceType(),
            info.GetMemoryType(), info.GetDeviceMemoryType(), info.GetVendorId(), info == cpu()
        );
    }
    show_code("no such memory", [] { Ort::MemoryInfo("Abacus", OrtDeviceAllocator, 0, OrtMemTypeDefault); });

    auto session = load(env, "affine");
    Ort::Allocator of_session(session, cpu());
    auto block = of_session.GetAllocation(100);
    std::memset(block.get(), 1, 100);
    show(of_session.GetInfo().GetAllocatorName(), "aligned", reinterpret_cast<uintptr_t>(block.get()) % 64 == 0);
    Ort::AllocatorWithDefaultOptions().GetStats();

    Tracker own;
    env.RegisterAllocator(&own);
    show("shared", static_cast<OrtAllocator*>(env.GetSharedAllocator(own.info)) == &own);
    env.UnregisterAllocator(own.info);
    show_code("unregistered twice", [&] { env.UnregisterAllocator(own.info); });
    env.CreateAndRegisterAllocator(cpu(), Ort::ArenaCfg(0, -1, -1, -1));
    env.UnregisterAllocator(cpu());

    int64_t dims[] = {1, 3};
    auto adopted = static_cast<float*>(own.Alloc(&own, 12));
    std::fill_n(adopted, 3, 2.F);
    Ort::IoBinding binding(session);
    binding.BindInput("x", Ort::Value::CreateTensor(&own, adopted, 12, dims, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT));
    binding.BindInput("bias", tensor({1, 2, 3}, {3}, &own));
    binding.BindOutput("y", cpu());
    session.Run(Ort::RunOptions{}, binding);
    show_all("from released values", binding.GetOutputValues());
    show("live while bound", own.live.size());
    binding.ClearBoundInputs();
    show("live after that", own.live.size());
}

inline void tensors(Ort::Env& env) {
    Floats data{1, 2, 3, 4, 5, 6};
    auto value = over(data, {2, 3});
    show(describe(value), value.GetTensorSizeInBytes(), value.At<float>({1, 1}), value.IsSparseTensor());
    show("no copy", value.GetTensorMutableData<float>() == data.data(), value.GetTensorMemoryInfo() == cpu());
    show(describe_type(value.GetTypeInfo()), describe(tensor({9}, {})));
    ONNXTensorElementDataType type;
    Ort::Value::Shape shape;
    value.GetTensorElementTypeAndShapeDataReference(type, shape);
    show(type, Dims(shape.shape, shape.shape + shape.shape_len));

    show_code("outside", [&] { value.At<float>({2, 0}); });
    show_code("too few indices", [&] { value.At<float>({1}); });
    show_code("too little data", [&] { over(data, {7}); });
    show_code("a negative extent", [&] { over(data, {-2, -3}); });
    show_failure("an overflow", [&] { over(data, {int64_t(1) << 62, 4}); });
    show_code("not a sequence", [&] { value.GetCount(); });

    auto session = load(env, "affine");
    Floats none;
    show_all("empty", run(session, {"x"}, list(over(none, {0, 3})), {"y", "turned"}));

    std::vector<uint8_t> nibbles{0xF1, 0x7A, 0x03}, bytes{0x38, 0xC0, 0x44}, halves{0, 0x3C, 0, 0xC0}, flags{1, 0};
    auto raw = [](std::vector<uint8_t>& from, int64_t count, ONNXTensorElementDataType element) {
        return Ort::Value::CreateTensor(cpu(), from.data(), from.size(), &count, 1, element);
    };
    auto inputs = list(
        raw(nibbles, 5, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4), raw(bytes, 3, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FN),
        raw(halves, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16), raw(flags, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL)
    );
    auto narrow = load(env, "narrow");
    show_all(
        "narrow", run(narrow, {"nibbles", "bytes", "halves", "flags"}, inputs,
                      {"wide", "packed", "decoded", "encoded", "same", "flipped"})
    );
    show_code("too few nibbles", [&] { raw(nibbles, 7, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4); });
}

inline void ownership(Ort::Env& env) {
    auto session = load(env, "aliases");
    Names all{"same", "negated", "twin", "constant", "tail"};
    // Small tensors are kept inline, and large ones in the pool.
    for (int64_t count : {3, 5000}) {
        auto sums = [](const Values& values) {
            Floats totals;
            for (auto& value : values) {
                auto first = value.GetTensorData<float>();
                totals.push_back(
                    std::accumulate(first, first + value.GetTensorTypeAndShapeInfo().GetElementCount(), 0.F)
                );
            }
            return totals;
        };
        Floats data(size_t(count), 1);
        auto inputs = list(over(data, {count}));
        auto outputs = run(session, {"x"}, inputs, all);
        show("the input is untouched", sums(inputs));
        std::fill(data.begin(), data.end(), 2.F);
        show("after a write to the input", sums(outputs));
        for (size_t i = 0; i < all.size(); ++i) *outputs[i].GetTensorMutableData<float>() += float(100 * (i + 1));
        show("after writes to the outputs", sums(outputs), sums(inputs));
        show("the next run", sums(run(session, {"x"}, inputs, all)));

        auto fed = list(std::move(outputs[1]));
        float* address = fed[0].GetTensorMutableData<float>();
        for (float first : {5.F, 6.F}) {
            *address = first;
            show("an output as an input", sums(run(session, {"x"}, fed, {"negated"})), sums(fed));
        }
    }

    std::vector<char> bytes(13);
    Floats values{1, 2, 3};
    std::memcpy(&bytes[1], values.data(), 12);
    int64_t count = 3;
    auto unaligned = Ort::Value::CreateTensor(cpu(), &bytes[1], 12, &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
    auto outputs = run(session, {"x"}, list(std::move(unaligned)), all);
    bytes = {}, bytes.shrink_to_fit();
    session = Ort::Session{nullptr};
    show_all("without the input or the session", outputs);
}

inline void strings(Ort::Env& env) {
    auto value = words({"one", "", "þrír", "four"});
    value.FillStringTensorElement("tveir", 1);
    std::memcpy(value.GetResizedStringTensorElementBuffer(3, 3), "a\0b", 3);
    auto session = load(env, "strings");
    auto outputs = run(session, {"words"}, list(std::move(value)), {"twice", "same"});

    auto& same = outputs[1];
    std::string content(same.GetStringTensorDataLength(), ' ');
    std::vector<size_t> offsets(4);
    same.GetStringTensorContent(content.data(), content.size(), offsets.data(), offsets.size());
    std::replace(content.begin(), content.end(), '\0', '0');
    show(content, offsets, same.GetStringTensorElementLength(2), outputs[0].GetStringTensorElement(5));

    show_code("a small buffer", [&] { same.GetStringTensorContent(content.data(), 2, offsets.data(), 4); });
    show_code("too few offsets", [&] {
        same.GetStringTensorContent(content.data(), content.size(), offsets.data(), 3);
    });
    show_code("a small element", [&] { same.GetStringTensorElement(1, 0, content.data()); });
    show_code("out of range", [&] { same.GetStringTensorElementLength(4); });
    show_code("too few strings", [&] { same.FillStringTensor(Names{"a"}.data(), 1); });
    show_failure("not strings", [&] { tensor({1}, {1}).GetStringTensorDataLength(); });
    show_all("none", run(session, {"words"}, list(words({})), {"twice"}));
}

inline void collections(Ort::Env& env) {
    Values outputs;
    {
        auto session = load(env, "sequences");
        Floats last{4, 5, 6};
        auto parts = list(tensor({1}, {1}), tensor({2, 3}, {2}));
        auto inputs = list(Ort::Value::CreateSequence(parts), over(last, {3}));
        // The sequence sees what is written to its tensors, and keeps them alive. What is got from it is a copy.
        *parts[1].GetTensorMutableData<float>() = -2;
        parts.clear();
        *inputs[0].GetValue(0, allocator()).GetTensorMutableData<float>() = -1;
        show(describe(inputs[0]), describe_type(inputs[0].GetTypeInfo()));
        outputs = run(session, {"list", "x"}, inputs, {"longer", "none"});
    }
    show_all("sequence", outputs);
    show(describe_type(outputs[0].GetTypeInfo()));
    show_failure("out of range", [&] { outputs[0].GetValue(3, allocator()); });
    show_failure("mixed", [&] { Ort::Value::CreateSequence(list(tensor({1}, {1}), tensor<int64_t>({1}, {1}))); });
    show(describe(Ort::Value::CreateSequence(list(words({"a", "b"}), words({"c"})))));

    auto zip = load(env, "zip");
    outputs = run(zip, {"scores"}, list(tensor({1, 2, 3, 4, 5, 6}, {2, 3})), {"by_name", "by_number"});
    show_all("zipped", outputs);
    auto row = tensor({7, 8, 9}, {1, 3});
    zip.Run(Ort::RunOptions{}, Names{"scores"}.data(), &row, 1, Names{"by_number"}.data(), &outputs[1], 1);
    show("written again", describe(outputs[1]));
    show(describe_type(outputs[0].GetTypeInfo()), describe_type(outputs[1].GetValue(0, allocator()).GetTypeInfo()));

    auto map = Ort::Value::CreateMap(words({"c", "a", "c"}), tensor({3, 1, 4}, {3}));
    show(describe(map));
    show_code("too few values", [&] { Ort::Value::CreateMap(words({"a", "b"}), tensor({1}, {1})); });
    show_code("no third part", [&] { map.GetValue(2, allocator()); });
    auto dictionary = load(env, "dictionary");
    show_all("from a map", run(dictionary, {"features"}, list(std::move(map)), {"row"}));
    auto numbered = Ort::Value::CreateMap(tensor<int64_t>({2, 1}, {2}), tensor({20, 10}, {2}));
    show(describe(Ort::Value::CreateSequence(list(std::move(numbered)))));

    auto optionals = load(env, "optionals");
    show_all("given", run(optionals, {"maybe"}, list(tensor({1, 2}, {2})), {"present", "nothing"}));
    show_all("left out", run(optionals, {}, {}, {"present", "nothing"}));
}
