// Times calls of one model in several libraries that have ONNX Runtime's C API. The libraries take turns.
//
//     calls MODEL BATCH run|bind ROUNDS THREADS LIBRARY...
//
// Prints a line of JSON for each library: its outputs, and the time of a call in each round.

#include <dlfcn.h>
#include <onnxruntime_c_api.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <string>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kRound{20};
// Idle threads spin for a while, and would take a core from the next library.
constexpr std::chrono::milliseconds kPause{100};
// So many calls lie between two readings of the clock.
constexpr int kBurst = 16;

[[noreturn]] void fail(const char* message) {
    std::fprintf(stderr, "%s\n", message);
    std::exit(1);
}

// A model's inputs or its outputs: matrices of floats, in memory of this program's.
struct Matrices {
    std::vector<const char*> names;
    std::vector<std::array<int64_t, 2>> shapes;
    std::vector<std::vector<float>> elements;
    std::vector<OrtValue*> values;
};

// A session in one library. What it makes once is left for the end of the process to free.
class Caller {
public:
    Caller(const char* library, const char* model, int64_t batch, bool bind, int threads) {
        void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
        void* entry = handle ? dlsym(handle, "OrtGetApiBase") : nullptr;
        if (!entry) fail(dlerror());
        api_ = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)()->GetApi(ORT_API_VERSION);

        OrtEnv* environment;
        OrtSessionOptions* options;
        check(api_->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "calls", &environment));
        check(api_->CreateSessionOptions(&options));
        check(api_->SetIntraOpNumThreads(options, threads));
        check(api_->CreateSession(environment, model, options, &session_));
        check(api_->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory_));
        inputs_ = matrices(api_->SessionGetInputCount, api_->SessionGetInputName, api_->SessionGetInputTypeInfo, batch);
        outputs_ =
            matrices(api_->SessionGetOutputCount, api_->SessionGetOutputName, api_->SessionGetOutputTypeInfo, batch);
        float angle = 0;
        for (auto& matrix : inputs_.elements) {
            for (float& element : matrix) element = std::sin(++angle);
        }
        if (bind) make_binding();
    }

    void time_round() {
        call();
        const auto start = Clock::now();
        int calls = 0;
        for (; Clock::now() - start < kRound; calls += kBurst) {
            for (int i = 0; i < kBurst; ++i) call();
        }
        microseconds_.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count() / calls);
    }

    void report() {
        if (!binding_) run(true);
        std::vector<double> outputs;
        for (const auto& matrix : outputs_.elements) outputs.insert(outputs.end(), matrix.begin(), matrix.end());
        print("{\"outputs\": [", outputs);
        print("], \"microseconds\": [", microseconds_);
        std::puts("]}");
    }

private:
    static void print(const char* before, const std::vector<double>& numbers) {
        std::fputs(before, stdout);
        for (size_t i = 0; i < numbers.size(); ++i) std::printf("%s%.9g", i ? ", " : "", numbers[i]);
    }

    void check(OrtStatus* status) const {
        if (status) fail(api_->GetErrorMessage(status));
    }

    template <typename Count, typename Name, typename Type>
    Matrices matrices(Count get_count, Name get_name, Type get_type, int64_t batch) const {
        OrtAllocator* allocator;
        size_t count;
        check(api_->GetAllocatorWithDefaultOptions(&allocator));
        check(get_count(session_, &count));
        Matrices all;
        for (size_t i = 0; i < count; ++i) {
            char* name;
            OrtTypeInfo* type;
            const OrtTensorTypeAndShapeInfo* tensor;
            std::array<int64_t, 2> shape;
            check(get_name(session_, i, allocator, &name));
            check(get_type(session_, i, &type));
            check(api_->CastTypeInfoToTensorInfo(type, &tensor));
            check(api_->GetDimensions(tensor, shape.data(), shape.size()));
            shape[0] = batch;
            all.names.push_back(name);
            all.shapes.push_back(shape);
            all.elements.emplace_back(shape[0] * shape[1]);
        }
        all.values.resize(count);
        return all;
    }

    void wrap(Matrices& all) const {
        for (size_t i = 0; i < all.values.size(); ++i) {
            auto& elements = all.elements[i];
            check(api_->CreateTensorWithDataAsOrtValue(
                memory_, elements.data(), elements.size() * sizeof(float), all.shapes[i].data(), all.shapes[i].size(),
                ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &all.values[i]
            ));
        }
    }

    void release(Matrices& all) const {
        for (OrtValue*& value : all.values) {
            api_->ReleaseValue(value);
            value = nullptr;
        }
    }

    void make_binding() {
        check(api_->CreateIoBinding(session_, &binding_));
        wrap(inputs_);
        wrap(outputs_);
        for (size_t i = 0; i < inputs_.values.size(); ++i) {
            check(api_->BindInput(binding_, inputs_.names[i], inputs_.values[i]));
        }
        for (size_t i = 0; i < outputs_.values.size(); ++i) {
            check(api_->BindOutput(binding_, outputs_.names[i], outputs_.values[i]));
        }
    }

    void call() {
        if (binding_) {
            check(api_->RunWithBinding(session_, nullptr, binding_));
        } else {
            run(false);
        }
    }

    // Reads the first element of each output, or all of them.
    void run(bool read_all) {
        wrap(inputs_);
        check(api_->Run(
            session_, nullptr, inputs_.names.data(), inputs_.values.data(), inputs_.values.size(),
            outputs_.names.data(), outputs_.names.size(), outputs_.values.data()
        ));
        for (size_t i = 0; i < outputs_.values.size(); ++i) {
            void* data;
            check(api_->GetTensorMutableData(outputs_.values[i], &data));
            auto& elements = outputs_.elements[i];
            std::copy_n(static_cast<const float*>(data), read_all ? elements.size() : 1, elements.begin());
        }
        release(inputs_);
        release(outputs_);
    }

    const OrtApi* api_ = nullptr;
    OrtSession* session_ = nullptr;
    OrtMemoryInfo* memory_ = nullptr;
    OrtIoBinding* binding_ = nullptr;
    Matrices inputs_, outputs_;
    std::vector<double> microseconds_;
};

} // namespace

int main(int count, char** arguments) {
    if (count < 7) fail("usage: calls MODEL BATCH run|bind ROUNDS THREADS LIBRARY...");
    const bool bind = std::string(arguments[3]) == "bind";
    std::deque<Caller> callers;
    for (int i = 6; i < count; ++i) {
        callers.emplace_back(arguments[i], arguments[1], std::stol(arguments[2]), bind, std::stoi(arguments[5]));
    }
    for (int round = std::stoi(arguments[4]); round > 0; --round) {
        for (Caller& caller : callers) {
            std::this_thread::sleep_for(kPause);
            caller.time_round();
        }
    }
    for (Caller& caller : callers) caller.report();
}
