// The tasks, which run Hugging Face models from their names or folders. docs/tasks-in-c-and-cpp.md is the guide.
//
// Any number of threads may call the `const` methods of one object at once.
#pragma once

#include "models/classify.hpp"
#include "models/embed.hpp"
#include "models/generate.hpp"
#include "models/spans.hpp"
#include "models/transcribe.hpp"
#include "models/vision.hpp"
