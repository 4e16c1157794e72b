// Tegula for C++17: the one header to include. docs/c-and-cpp.md is the guide.
#pragma once

#include "device.hpp"
#include "error.hpp"
#include "models.hpp"
#include "onnx/model.hpp"
#include "operators.hpp"
#include "ops.hpp"
#include "run_options.hpp"
#include "settings.hpp"
#include "stream.hpp"
#include "tensor.hpp"
#include "trace.hpp"
