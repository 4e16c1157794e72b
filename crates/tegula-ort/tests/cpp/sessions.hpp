// Environments, options, providers, loading, and what a session says about its model.
#pragma once

#include <algorithm>
#include <filesystem>

#include "support.hpp"

inline void run_affine(const char* what, Ort::Session session) {
    show_all(what, run(session, {"x"}, list(tensor({1, 2, 3}, {1, 3})), {"y"}));
}

inline void count_message(void* count, OrtLoggingLevel, const char*, const char*, const char*, const char* message) {
    *static_cast<int*>(count) += *message != 0;
}

// There is one environment at a time, so this runs before the one that the others share.
inline void environments() {
    int messages = 0, own_messages = 0;
    {
        Ort::ThreadingOptions threading;
        threading.SetGlobalIntraOpNumThreads(2).SetGlobalInterOpNumThreads(1).SetGlobalSpinControl(0);
        Ort::Env env(threading, count_message, &messages, ORT_LOGGING_LEVEL_INFO, "first"), again;
        show("one environment", static_cast<OrtEnv*>(env) == static_cast<OrtEnv*>(again));
        env.DisableTelemetryEvents();
        Ort::SessionOptions options;
        run_affine("global threads", load(env, "affine", options.DisablePerSessionThreads().Clone()));
        show("logged", messages > 0);

        env.UpdateEnvWithCustomLogLevel(ORT_LOGGING_LEVEL_FATAL);
        Ort::ThrowOnError(api().SetUserLoggingFunction(options, count_message, &own_messages));
        load(env, "affine", options.SetLogSeverityLevel(0).SetLogId("own").Clone());
        show("logged for the session", own_messages > 0);
    }
    messages = 0;
    OrtEnvCreationOptions options{};
    options.version = ORT_API_VERSION, options.logging_severity_level = ORT_LOGGING_LEVEL_ERROR,
    options.log_id = "next";
    Ort::Env env(&options);
    run_affine("a later environment", load(env, "affine"));
    show("the first logger is gone", messages == 0);
}

inline void statuses(Ort::Env&) {
    Ort::Status status("why", ORT_NO_MODEL);
    show(status.GetErrorCode(), status.GetErrorMessage());
    for (uint32_t version : {1, 17, ORT_API_VERSION}) show("API", version, OrtGetApiBase()->GetApi(version) != nullptr);
    show("version", Ort::GetVersionString().rfind("1.", 0) == 0, !Ort::GetBuildInfoString().empty());

    Ort::KeyValuePairs pairs;
    pairs.Add("b", "2"), pairs.Add("a", "1"), pairs.Add("c", "3"), pairs.Add("a", "4"), pairs.Remove("c");
    Names keys, values;
    pairs.GetKeyValuePairs(keys, values);
    show(keys, values, pairs.GetValue("a"), pairs.GetValue("c") == nullptr);
}

inline std::string describe_type(const Ort::TypeInfo& type) {
    switch (type.GetONNXType()) {
        case ONNX_TYPE_SEQUENCE:
            return "sequence of " + describe_type(type.GetSequenceTypeInfo().GetSequenceElementType());
        case ONNX_TYPE_OPTIONAL:
            return "optional " + describe_type(type.GetOptionalTypeInfo().GetOptionalElementType());
        case ONNX_TYPE_MAP: {
            auto map = type.GetMapTypeInfo();
            return text(
                "map of", map.GetMapKeyType(), "to", map.GetMapValueType().GetTensorTypeAndShapeInfo().GetElementType()
            );
        }
        default: {
            auto info = type.GetTensorTypeAndShapeInfo();
            return text("type", info.GetElementType(), info.GetShape(), info.GetSymbolicDimensions());
        }
    }
}

inline void declarations(Ort::Env& env) {
    for (auto name : {"affine", "narrow", "strings", "sequences", "optionals", "zip", "dictionary"}) {
        auto session = load(env, name);
        auto inputs = session.GetInputNames(), outputs = session.GetOutputNames();
        for (size_t i = 0; i < inputs.size(); ++i)
            show(name, "takes", inputs[i], describe_type(session.GetInputTypeInfo(i)));
        for (size_t i = 0; i < outputs.size(); ++i)
            show(name, "gives", outputs[i], describe_type(session.GetOutputTypeInfo(i)));
    }
    auto session = load(env, "affine");
    show(
        session.GetOverridableInitializerCount(), session.GetOverridableInitializerNameAllocated(0, allocator()).get()
    );
    show(describe_type(session.GetOverridableInitializerTypeInfo(0)));
    show_code("a name out of range", [&] { session.GetInputNameAllocated(1, allocator()); });
    show_code("a type out of range", [&] { session.GetOutputTypeInfo(3); });
    show(session.GetMemoryInfoForInputs()[0].GetAllocatorName(), session.GetMemoryInfoForOutputs().size());

    auto type = session.GetInputTypeInfo(0);
    const char* denotation;
    size_t length;
    Ort::ThrowOnError(api().GetDenotationFromTypeInfo(type, &denotation, &length));
    const OrtMapTypeInfo* map;
    Ort::ThrowOnError(api().CastTypeInfoToMapTypeInfo(type, &map));
    show(denotation, length, "is a map", map != nullptr, "has a shape", type.GetTensorTypeAndShapeInfo().HasShape());

    std::vector<std::string> names{"rows", ""};
    Ort::TensorTypeAndShapeInfo made(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, {-1, 4}, &names);
    show(made.GetElementType(), made.GetShape(), made.GetSymbolicDimensions());
}

inline void metadata(Ort::Env& env) {
    Tracker own;
    {
        auto about = load(env, "affine").GetModelMetadata();
        show(about.GetProducerNameAllocated(&own).get(), about.GetGraphNameAllocated(&own).get(), about.GetVersion());
        show(about.GetDomainAllocated(&own).get(), about.GetDescriptionAllocated(&own).get());
        show(about.GetGraphDescriptionAllocated(&own).get(), !about.LookupCustomMetadataMapAllocated("absent", &own));
        auto keys = about.GetCustomMetadataMapKeysAllocated(&own);
        std::sort(keys.begin(), keys.end(), [](auto& a, auto& b) { return std::string(a.get()) < b.get(); });
        for (auto& key : keys) show(key.get(), about.LookupCustomMetadataMapAllocated(key.get(), &own).get());
        show("live", own.live.size());
        show("no keys", load(env, "count").GetModelMetadata().GetCustomMetadataMapKeysAllocated(&own).size());
    }
    show("live", own.live.size());
}

inline void loading(Ort::Env& env) {
    Ort::SessionOptions options;
    Ort::PrepackedWeightsContainer shared;
    auto from_bytes = [&](const std::string& bytes) { return Ort::Session(env, bytes.data(), bytes.size(), options); };
    auto session = from_bytes(read_file("affine.onnx"));
    run_affine("from bytes that are gone", std::move(session));
    auto bytes = read_file("affine.onnx");
    run_affine("sharing, from a file", Ort::Session(env, "affine.onnx", options, shared));
    run_affine("sharing, from bytes", Ort::Session(env, bytes.data(), bytes.size(), options, shared));
    run_affine("no options", Ort::Session(env, "affine.onnx", Ort::SessionOptions{nullptr}));
    std::filesystem::copy_file("affine.onnx", "líkan ✓.onnx");
    run_affine("any path", load(env, "líkan ✓"));

    show_code("no such file", [&] { load(env, "absent"); });
    show_code("not a model", [&] { from_bytes("\xff\xff\xff\xff not a model"); });
    show_code("half a model", [&] { from_bytes(bytes.substr(0, bytes.size() / 2)); });
    show_failure("an unknown operator", [&] { from_bytes(std::string(bytes).replace(bytes.find("Mul"), 3, "Moo")); });
    show_code("a cancelled load", [&] { load(env, "affine", options.SetLoadCancellationFlag(true).Clone()); });
    show_code("and once cleared", [&] { load(env, "affine", options.SetLoadCancellationFlag(false).Clone()); });
}

inline void session_options(Ort::Env& env) {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1)
        .SetInterOpNumThreads(1)
        .SetExecutionMode(ORT_SEQUENTIAL)
        .SetDeterministicCompute(true);
    options.DisableCpuMemArena().EnableCpuMemArena().DisableMemPattern().EnableMemPattern().DisableProfiling();
    options.SetGraphOptimizationLevel(ORT_ENABLE_BASIC).AddConfigEntry("session.intra_op.allow_spinning", "0");
    auto copy = options.Clone();
    copy.AddConfigEntry("mine", "yes");
    show(
        copy.GetConfigEntry("mine"), copy.GetConfigEntry("session.intra_op.allow_spinning"),
        options.HasConfigEntry("mine")
    );
    show_code("an absent entry", [&] { options.GetConfigEntry("mine"); });
    show_code("an empty key", [&] { options.AddConfigEntry("", "1"); });
    char small[2];
    size_t size = sizeof small;
    show_code("a small buffer", [&] { Ort::ThrowOnError(api().GetSessionConfigEntry(copy, "mine", small, &size)); });
    show("needs", size);
    run_affine("tuned", load(env, "affine", options));

    Ort::SessionOptions by_name, by_denotation;
    Ort::ThrowOnError(api().AddFreeDimensionOverrideByName(by_name, "batch", 5));
    Ort::ThrowOnError(api().AddFreeDimensionOverride(by_denotation, "DATA_BATCH", 6));
    for (auto* fixed : {&by_name, &by_denotation}) show(describe_type(load(env, "affine", *fixed).GetInputTypeInfo(0)));
    show_failure("an absent library", [&] { options.RegisterCustomOpsLibrary("absent.so"); });

    load(env, "affine", options.Clone().SetOptimizedModelFilePath("saved.onnx").Clone());
    run_affine("saved", load(env, "saved"));

    auto profiled = load(env, "affine", options.EnableProfiling("profile").Clone());
    run(profiled, {"x"}, list(tensor({1, 2, 3}, {1, 3})), {"y"});
    auto profile = read_file(profiled.EndProfilingAllocated(allocator()).get());
    show(
        "profile", profiled.GetProfilingStartTimeNs() > 0, profile.find("model_run") != profile.npos,
        profile.find("_kernel_time") != profile.npos
    );
    show("no profile", *load(env, "affine").EndProfilingAllocated(allocator()) == 0);
}

inline void weights(Ort::Env& env) {
    auto weigh = [](const char* what, Ort::Session session) {
        show_all(what, run(session, {"x"}, list(tensor({1, 10}, {2})), {"y"}));
    };
    show_failure("absent data", [&] { load(env, "weighted"); });

    auto replaced = [&] {
        Floats weight{5, 6};
        return load(
            env, "weighted", Ort::SessionOptions().AddExternalInitializers({"weight"}, list(over(weight, {2}))).Clone()
        );
    };
    weigh("replaced by memory that is gone", replaced());

    auto in_memory = [&] {
        Floats file{0, 3, 4};
        Ort::SessionOptions options;
        options.AddExternalInitializersFromFilesInMemory({"weights.bin"}, {reinterpret_cast<char*>(file.data())}, {12});
        auto bytes = read_file("weighted.onnx");
        return Ort::Session(env, bytes.data(), bytes.size(), options);
    };
    weigh("from a file in memory", in_memory());

    Floats file{0, 8, 9}, scale{-1, -2, -3};
    std::ofstream("weights.bin", std::ios::binary).write(reinterpret_cast<char*>(file.data()), 12);
    weigh("from a file", load(env, "weighted"));

    auto value = over(scale, {3});
    Ort::SessionOptions options;
    options.AddInitializer("scale", value);
    run_affine("an added initializer", load(env, "affine", options));
    show_code("added twice", [&] { options.AddInitializer("scale", value); });
    weigh("one that this model lacks", load(env, "weighted", options));
    options.AddExternalInitializers({"misspelt"}, list(over(scale, {3})));
    show_code("an external one that it lacks", [&] { load(env, "weighted", options); });
}

inline void providers(Ort::Env& env) {
    show(Ort::GetAvailableProviders().back());
    Ort::SessionOptions options;
    // No machine has so many GPUs.
    OrtCUDAProviderOptions cuda;
    cuda.device_id = 999;
    show_code("CUDA", [&] { options.AppendExecutionProvider_CUDA(cuda); });
    show_code("CUDA V2", [&] {
        Ort::CUDAProviderOptions v2;
        v2.Update({{"device_id", "999"}});
        options.AppendExecutionProvider_CUDA_V2(*v2);
    });
    show_code("TensorRT", [&] { options.AppendExecutionProvider_TensorRT(OrtTensorRTProviderOptions{}); });
    show_code("QNN", [&] { options.AppendExecutionProvider("QNN"); });
    show_code("no such provider", [&] { options.AppendExecutionProvider("Abacus"); });
    Ort::ThrowOnError(OrtSessionOptionsAppendExecutionProvider_CPU(options, 1));
    run_affine("CPU", load(env, "affine", options));

    auto device = env.GetEpDevices().at(0);
    show(device.EpName(), device.Device().Type(), device.EpOptions().GetKeyValuePairs().size());
    Ort::SessionOptions by_device, by_policy, by_delegate;
    run_affine(
        "by device",
        load(env, "affine", by_device.AppendExecutionProvider_V2(env, {device}, Ort::KeyValuePairs()).Clone())
    );
    run_affine(
        "by policy",
        load(env, "affine", by_policy.SetEpSelectionPolicy(OrtExecutionProviderDevicePolicy_PREFER_CPU).Clone())
    );
    bool is_willing = true;
    auto delegate = [](const OrtEpDevice** all, size_t, const OrtKeyValuePairs*, const OrtKeyValuePairs*,
                       const OrtEpDevice** chosen, size_t, size_t* count, void* willing) noexcept -> OrtStatus* {
        chosen[0] = all[0], *count = 1;
        return *static_cast<bool*>(willing) ? nullptr : api().CreateStatus(ORT_FAIL, "none will do");
    };
    run_affine("by delegate", load(env, "affine", by_delegate.SetEpSelectionPolicy(delegate, &is_willing).Clone()));
    is_willing = false;
    show_code("a delegate that refuses", [&] { load(env, "affine", by_delegate); });
    run_affine("appended first", load(env, "affine", options.SetEpSelectionPolicy(delegate, &is_willing).Clone()));
}
