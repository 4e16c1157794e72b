// Streams, pinned memory and threads.
#include <thread>

#include "support.hpp"

using namespace tegula;

TEST_CASE("an extent and a fill may be tensors, on a stream") {
    const Stream stream(Device::Cpu);
    const Tensor rows = Tensor::from_slice({2}, {});
    const Tensor row = Tensor::from_slice({1.F, 2.F}, {2});
    CHECK(ops::full({rows, 2}, row, DataType::Float32, stream).to_vector<float>() == Floats{1, 2, 1, 2});
}

TEST_CASE("an extent from a stream does not make the caller wait") {
    const Stream stream(Device::Cpu);
    const Counters before = Counters::read();
    const Tensor count = ops::ones({3}, DataType::Int64, stream).sum();
    const Tensor filled = ops::full({count}, 7, DataType::UInt8);
    const Tensor doubled = ops::zeros({filled.dim(0) * 2});
    CHECK(doubled.rank() == 1);
    CHECK(Counters::read().host_waits == before.host_waits);
    CHECK(filled.to_vector<std::uint8_t>() == std::vector<std::uint8_t>{7, 7, 7});
    CHECK(doubled.sizes() == Longs{6});
    CHECK(Counters::read().host_waits > before.host_waits);
}

TEST_CASE("an error that is found later keeps its code, and the stream stays usable") {
    const Stream stream(Device::Cpu);
    const Tensor late = ops::zeros({ops::full({}, -1, DataType::Int64, stream) * 2});
    CHECK(CODE_OF(late.to_vector<float>()) == "NEGATIVE_EXTENT");
    CHECK(CODE_OF(stream.synchronize()) == "NEGATIVE_EXTENT");
    CHECK(ops::ones({2}, DataType::Float32, stream).to_vector<float>() == Floats{1, 1});
    stream.synchronize();
}

TEST_CASE("events order streams, and tensors outlive theirs") {
    Tensor kept;
    {
        const Stream first, second;
        kept = ops::ones({2}, DataType::Float32, first) + 1;
        const Event event = first.record_event();
        second.wait_event(event);
        second.record_event().synchronize();
        CHECK(event.is_complete());
        CHECK(second.device() == Device::Cpu);
        kept = kept.to(second) * 2;
    }
    CHECK(kept.to_vector<float>() == Floats{4, 4});
}

TEST_CASE("pinned memory carries values to each device and back") {
    const std::vector<DeviceInfo> present = devices();
    REQUIRE(!present.empty());
    CHECK(present[0].device == Device::Cpu);
    for (const DeviceInfo& info : present) {
        const Stream gpu(info.device);
        const auto peer = info.device == Device::Cpu ? std::nullopt : std::optional(info.device);
        Tensor buffer = ops::empty({Tensor::scalar(2), 64}, DataType::Float32, {}, gpu);
        buffer.copy_from(Floats(128, 1).data(), 128);
        const Tensor shared = buffer;
        const Tensor there = buffer.to(gpu);
        buffer.copy_from(Floats(128, 5).data(), 128);
        CHECK(there.device() == info.device);
        CHECK(there.to_vector<float>() == Floats(128, 1));
        CHECK((buffer.pinned_for() == peer && shared.pinned_for() == peer));
        ops::fill_(buffer, there * 3);
        CHECK(buffer.to_vector<float>() == Floats(128, 3));
        CHECK((buffer.device() == Device::Cpu && buffer.pinned_for() == peer));
    }
}

TEST_CASE("threads share tensors and models, and each has its own errors") {
    const Tensor shared = ops::ones({300});
    const Model model = trace({{"x", DataType::Float32, {"n"}}}, [](auto& x) { return x[0].sum(); }).compile();
    std::vector<int> right(4);
    std::vector<std::thread> workers;
    for (std::size_t id = 0; id < right.size(); ++id) {
        workers.emplace_back([&, id] {
            for (int round = 0; round < 50; ++round) {
                Tensor own = shared;
                ops::fill_(own, id);
                const bool has_sum = model.run({own + shared})[0].item<std::size_t>() == 300 * (id + 1);
                const auto axis = static_cast<std::int64_t>(id) + 70;
                right[id] += has_sum && contains(ERROR_OF(shared.dim(axis)).what(), std::to_string(axis));
            }
        });
    }
    for (std::thread& worker : workers) worker.join();
    CHECK(right == std::vector<int>(4, 50));
}
