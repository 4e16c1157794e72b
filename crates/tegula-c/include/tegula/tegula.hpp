// Tegula for C++17: the one header to include. docs/c-and-cpp.md is the guide.
#pragma once

#include "device.hpp"
#include "error.hpp"
#include "models.hpp"
#include "operators.hpp"
#include "ops.hpp"
#include "stream.hpp"
#include "tensor.hpp"
