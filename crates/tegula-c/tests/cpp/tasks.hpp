// What the tests of tasks share: the tiny models, and the command whose results theirs must match.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

#include <jsoncpp/json/json.h>

#include "support.hpp"

/// The path of a model or a file that tiny_models.py wrote.
inline std::string tiny(const std::string& name) {
    const char* folder = std::getenv("TINY_MODELS");
    REQUIRE(folder != nullptr);
    return folder + ("/" + name);
}

/// What `tegula` prints for these arguments, in the folder of the tiny models.
inline std::string printed(const std::string& arguments) {
    std::FILE* pipe = popen(("cd \"$TINY_MODELS\" && \"$TEGULA_COMMAND\" " + arguments).c_str(), "r");
    REQUIRE(pipe != nullptr);
    std::string text;
    for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;) text += static_cast<char>(byte);
    REQUIRE(pclose(pipe) == 0);
    return text;
}

inline Json::Value parsed(const std::string& text) {
    Json::Value value;
    REQUIRE(Json::Reader().parse(text, value));
    return value;
}

inline Json::Value command(const std::string& arguments) { return parsed(printed(arguments + " --json")); }

/// The contents of the file that the command writes.
inline tegula::models::Bytes written(const std::string& arguments, const std::string& file) {
    printed(arguments + " -o " + file);
    return tegula::models::read_file(tiny(file));
}

/// Calls `compare` with each result and what the command gave in its place. There must be some.
template <class List, class Compare>
void pair_up(const List& results, const Json::Value& expected, Compare compare) {
    REQUIRE(!results.empty());
    REQUIRE(results.size() == expected.size());
    for (Json::ArrayIndex i = 0; i < expected.size(); ++i) compare(results[i], expected[i]);
}
