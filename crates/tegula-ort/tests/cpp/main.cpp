// A program written for ONNX Runtime. `run` compares what it prints on that library and on ours.

#include "runs.hpp"
#include "sessions.hpp"
#include "values.hpp"

int main() {
    std::cout << "environments" << std::endl;
    environments();

    Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "test");
#define PART(name) std::pair<const char*, void (*)(Ort::Env&)>(#name, name)
    for (auto [name, part] :
         {PART(statuses), PART(declarations), PART(metadata), PART(loading), PART(session_options), PART(weights),
          PART(providers), PART(memory), PART(tensors), PART(ownership), PART(strings), PART(collections), PART(runs),
          PART(given_outputs), PART(run_options), PART(async_runs), PART(bindings)}) {
        std::cout << name << std::endl;
        part(env);
    }
}
