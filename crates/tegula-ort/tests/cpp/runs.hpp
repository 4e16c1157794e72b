// Run, RunAsync and I/O binding.
#pragma once

#include <future>
#include <thread>

#include "support.hpp"

inline void runs(Ort::Env& env) {
    auto session = load(env, "affine");
    auto x = list(tensor({1, 2, 3, 4, 5, 6}, {2, 3}));
    show_all("in any order", run(session, {"x"}, x, {"size", "turned", "y"}));
    show_all("a subset", run(session, {"x"}, x, {"turned"}));
    show_all("overridden", run(session, {"bias", "x"}, list(tensor({0, 0, 1}, {3}), tensor({1, 1, 1}, {1, 3})), {"y"}));

    show_code("no outputs", [&] { run(session, {"x"}, x, {}); });
    show_code("an unknown output", [&] { run(session, {"x"}, x, {"z"}); });
    show_code("an unknown input", [&] { run(session, {"z"}, x, {"y"}); });
    show_failure("a missing input", [&] { run(session, {}, {}, {"y"}); });
    show_code("a null input", [&] { run(session, {"x"}, list(Ort::Value{nullptr}), {"y"}); });
    show_code("a wrong type", [&] { run(session, {"x"}, list(tensor<int64_t>({1, 2, 3}, {1, 3})), {"y"}); });
    show_code("a wrong rank", [&] { run(session, {"x"}, list(tensor({1, 2, 3}, {3})), {"y"}); });
    show_code("a wrong extent", [&] { run(session, {"x"}, list(tensor({1, 2}, {1, 2})), {"y"}); });

    auto idle = load(env, "idle");
    show_all("without an unread input", run(idle, {"x"}, list(tensor({1, 2}, {2})), {"y"}));
    show_all("with it", run(idle, {"x", "unread"}, list(tensor({3}, {1}), tensor<int64_t>({0}, {1})), {"y"}));
    show_failure("with it alone", [&] { run(idle, {"unread"}, list(tensor<int64_t>({0}, {1})), {"y"}); });

    auto pick = load(env, "pick");
    auto try_pick = [&](int64_t at, int64_t count) {
        auto inputs = list(tensor({1, 2}, {2}), tensor<int64_t>({at}, {1}), tensor(Floats(size_t(count)), {count}));
        run(pick, {"x", "at", "other"}, inputs, {"y", "sum"});
    };
    show_code("an index out of range", [&] { try_pick(2, 2); });
    show_failure("no broadcast", [&] { try_pick(0, 3); });

    std::vector<std::future<std::string>> threads;
    for (float first : {0.F, 1.F, 2.F, 3.F}) {
        auto work = [&, first] { return describe(run(session, {"x"}, list(tensor({first, 0, 0}, {1, 3})), {"y"})[0]); };
        threads.push_back(std::async(std::launch::async, work));
    }
    for (auto& thread : threads) show("on a thread", thread.get());
}

inline void given_outputs(Ort::Env& env) {
    auto session = load(env, "affine");
    Names inputs{"x"}, names{"turned", "y"};
    auto x = tensor({1, 2, 3, 4, 5, 6}, {2, 3});
    Floats buffer(6);
    auto run_into = [&](Values& outputs) {
        session.Run(Ort::RunOptions{nullptr}, inputs.data(), &x, 1, names.data(), outputs.data(), 2);
    };
    auto outputs = list(over(buffer, {3, 2}), Ort::Value{nullptr});
    run_into(outputs);
    show(buffer, describe(outputs[1]));
    *x.GetTensorMutableData<float>() = 0;
    run_into(outputs);
    show(buffer, describe(outputs[1]));

    auto wrong_shape = list(over(buffer, {2, 3}), Ort::Value{nullptr});
    auto wrong_type = list(tensor(Dims(6), {3, 2}), Ort::Value{nullptr});
    show_code("a wrong shape", [&] { run_into(wrong_shape); });
    show_code("a wrong type", [&] { run_into(wrong_type); });
    show("nothing is given", wrong_shape[1] == nullptr);

    auto strings = load(env, "strings");
    auto given = words({"a", "b"}), same = words({"", ""});
    strings.Run(Ort::RunOptions{}, Names{"words"}.data(), &given, 1, Names{"same"}.data(), &same, 1);
    show(describe(same));
}

inline void run_options(Ort::Env& env) {
    Ort::RunOptions options;
    show(options.GetRunLogSeverityLevel(), options.GetRunLogVerbosityLevel(), *options.GetRunTag() == 0);
    options.SetRunTag("tag").SetRunLogSeverityLevel(4).SetRunLogVerbosityLevel(2).AddConfigEntry("key", "value");
    show(options.GetRunTag(), options.GetRunLogSeverityLevel(), options.GetRunLogVerbosityLevel());
    show(options.GetConfigEntry("key"), options.GetConfigEntry("other") == nullptr);

    auto session = load(env, "count");
    auto count = [&](int64_t trips) {
        auto input = tensor<int64_t>({trips}, {});
        show_all("counted", session.Run(options, Names{"trips"}.data(), &input, 1, Names{"total"}.data(), 1));
    };
    std::thread stopper([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        options.SetTerminate();
    });
    show_code("a run without end", [&] { count(int64_t(1) << 60); });
    stopper.join();
    show_code("the next one", [&] { count(3); });
    options.UnsetTerminate();
    count(3);
}

inline void async_runs(Ort::Env& env) {
    Ort::SessionOptions options;
    auto session = load(env, "affine", options.SetIntraOpNumThreads(2).Clone());
    struct Call {
        Names outputs;
        Values results;
        std::promise<std::string> report;
    };
    auto done = [](void* state, OrtValue** outputs, size_t count, OrtStatusPtr raw) {
        auto& call = *static_cast<Call*>(state);
        auto report =
            text(count, raw ? Ort::Status(raw).GetErrorCode() : ORT_OK, count && outputs[0] == call.results[0]);
        std::promise<std::string>(std::move(call.report)).set_value(report);
    };
    Names inputs{"x"};
    Floats buffer(3);
    auto x = tensor({1, 2, 3}, {1, 3});
    Call calls[] = {
        {{"y", "size"}, list(Ort::Value{nullptr}, Ort::Value{nullptr}), {}},
        {{"turned"}, list(over(buffer, {3, 1})), {}},
        {{"absent"}, list(Ort::Value{nullptr}), {}},
    };
    Ort::RunOptions run_options;
    std::vector<std::future<std::string>> reports;
    for (auto& call : calls) {
        reports.push_back(call.report.get_future());
        session.RunAsync(
            run_options, inputs.data(), &x, 1, call.outputs.data(), call.results.data(), call.outputs.size(), done,
            &call
        );
    }
    for (auto& report : reports) show("reported", report.get());
    show_all("async", calls[0].results);
    show(buffer);
}

inline void bindings(Ort::Env& env) {
    auto session = load(env, "affine");
    Ort::IoBinding binding(session);
    show(binding.GetOutputNames(), binding.GetOutputValues().size());
    Floats x{1, 2, 3}, turned(3);
    binding.BindInput("x", over(x, {1, 3}));
    binding.BindOutput("turned", over(turned, {3, 1}));
    binding.BindOutput("y", cpu());
    binding.SynchronizeInputs();
    session.Run(Ort::RunOptions{}, binding);
    binding.SynchronizeOutputs();
    auto outputs = binding.GetOutputValues();
    show(binding.GetOutputNames(), turned, describe(outputs[1]), outputs[0].GetTensorData<float>() == turned.data());

    x[0] = -1;
    session.Run(Ort::RunOptions{}, binding);
    show("run again", turned, describe(outputs[1]));

    binding.BindInput("x", tensor({0, 0, 0, 1, 1, 1}, {2, 3}));
    show_failure("a wrong shape", [&] { session.Run(Ort::RunOptions{}, binding); });
    binding.BindOutput("y", cpu());
    binding.BindOutput("turned", cpu());
    session.Run(Ort::RunOptions{}, binding);
    show_all("bound again", binding.GetOutputValues());

    show_failure("an unknown input", [&] { binding.BindInput("z", over(x, {1, 3})); });
    binding.ClearBoundOutputs();
    show_code("no outputs", [&] { session.Run(Ort::RunOptions{}, binding); });
}
