#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#define DOCTEST_CONFIG_SUPER_FAST_ASSERTS
#include <doctest/doctest.h>
#include <tegula/tegula.hpp>

using Floats = std::vector<float>;
using Longs = std::vector<std::int64_t>;
using Bools = std::vector<bool>;

/// What the function throws.
template <class Function>
tegula::Error error_of(Function function) {
    try {
        static_cast<void>(function());
    } catch (const tegula::Error& error) {
        return error;
    }
    return {tegula::Status::Internal, "NOTHING_WAS_THROWN", ""};
}

#define ERROR_OF(...) error_of([&] { return __VA_ARGS__; })
#define CODE_OF(...) ERROR_OF(__VA_ARGS__).code_name()

inline bool contains(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }
