// What the classes are made of: owners of C's handles, and calls that throw.
#pragma once

#include <exception>
#include <iosfwd>
#include <memory>
#include <string>
#include <utility>

#include "error.hpp"

namespace tegula {
namespace detail {

template <auto Free>
struct Deleter {
    template <class T>
    void operator()(T* handle) const noexcept {
        Free(handle);
    }
};

template <class T, auto Free>
using Owned = std::unique_ptr<T, Deleter<Free>>;

/// Calls a C function whose last parameter takes its result, and gives that.
template <class Result, class Function, class... Arguments>
Result get(Function function, Arguments... arguments) {
    Result result{};
    check(function(arguments..., &result));
    return result;
}

/// As `get`, for a new handle.
template <class T, auto Free, class Function, class... Arguments>
Owned<T, Free> make(Function function, Arguments... arguments) {
    return Owned<T, Free>(get<T*>(function, arguments...));
}

inline std::string copy(const TegulaString* text) { return {tegula_string_data(text), tegula_string_size(text)}; }

/// As `get`, for a new string.
template <class Function, class... Arguments>
std::string get_string(Function function, Arguments... arguments) {
    return copy(make<TegulaString, tegula_string_free>(function, arguments...).get());
}

/// The text for C, which would take a zero byte for its end.
inline const char* c_text(const std::string& text) {
    if (text.find('\0') != std::string::npos) refuse("the text \"" + std::string(text.c_str()) + "\" has a zero byte");
    return text.c_str();
}

/// Carries an exception from a callback around the library's frames, through which none may pass.
class Relay {
public:
    /// Calls `function`, unless an earlier one threw. Says whether all have returned.
    template <class Function>
    bool run(Function&& function) noexcept {
        try {
            if (!thrown_) std::forward<Function>(function)();
        } catch (...) {
            thrown_ = std::current_exception();
        }
        return !thrown_;
    }

    /// As `detail::check`, but an exception from a callback comes first.
    void check(TegulaError* error) const {
        if (!thrown_) return detail::check(error);
        tegula_error_free(error);
        std::rethrow_exception(thrown_);
    }

private:
    std::exception_ptr thrown_;
};

/// Calls a C function whose last parameters are a callback and its context. `each` is given the callback's `Items`.
template <class... Items, class Function, class Each, class... Arguments>
void visit(Function function, Each each, Arguments... arguments) {
    struct Context {
        Each& each;
        Relay relay;
    } context{each, {}};
    const auto callback = [](void* opaque, Items... items) noexcept {
        auto* self = static_cast<Context*>(opaque);
        self->relay.run([&] { self->each(items...); });
    };
    context.relay.check(function(arguments..., callback, &context));
}

/// The body of a method that sets one option, so that such calls can be chained.
template <class Options, class Field, class Value>
Options& set(Options& options, Field& field, const Value& value) {
    field = value;
    return options;
}

/// Gives `<<` to a class that has `to_string()`.
template <class Self>
struct Printable {
    template <class Traits>
    friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const Self& self) {
        return out << self.to_string();
    }
};

} // namespace detail

/// The library's version, such as `0.1.0`.
inline std::string version() { return tegula_version(); }

} // namespace tegula
