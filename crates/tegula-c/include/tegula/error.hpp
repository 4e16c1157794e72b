// Errors, as exceptions.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <stdexcept>
#include <string>

#include "tegula.h"

namespace tegula {

/// The broad kind of an `Error`, for programs to match on. Later releases may add more.
enum class Status : std::uint32_t {
    /// The call's arguments or the model's inputs are wrong.
    InvalidArgument = TEGULA_STATUS_INVALID_ARGUMENT,
    /// A file is malformed.
    InvalidData = TEGULA_STATUS_INVALID_DATA,
    /// The request is valid, but Tegula does not implement it.
    Unsupported = TEGULA_STATUS_UNSUPPORTED,
    /// A file or a model does not exist.
    NotFound = TEGULA_STATUS_NOT_FOUND,
    /// A device or a service cannot be reached.
    Unavailable = TEGULA_STATUS_UNAVAILABLE,
    /// An allocation failed, or would exceed the memory limit.
    OutOfMemory = TEGULA_STATUS_OUT_OF_MEMORY,
    /// The run was cancelled or passed its deadline.
    Interrupted = TEGULA_STATUS_INTERRUPTED,
    /// The operating system refused a read or a write.
    Io = TEGULA_STATUS_IO,
    /// A bug in Tegula.
    Internal = TEGULA_STATUS_INTERNAL,
};

/// The name of the enumerator, such as `InvalidArgument`.
inline std::string to_string(Status status) {
    switch (status) {
        case Status::InvalidArgument: return "InvalidArgument";
        case Status::InvalidData: return "InvalidData";
        case Status::Unsupported: return "Unsupported";
        case Status::NotFound: return "NotFound";
        case Status::Unavailable: return "Unavailable";
        case Status::OutOfMemory: return "OutOfMemory";
        case Status::Interrupted: return "Interrupted";
        case Status::Io: return "Io";
        case Status::Internal: return "Internal";
    }
    return std::to_string(static_cast<std::uint32_t>(status));
}

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, Status status) {
    return out << to_string(status);
}

/// What every failure throws. `what()` says what went wrong, where, and with which values.
class Error : public std::runtime_error {
public:
    Error(Status status, const std::string& code_name, const std::string& message)
        : std::runtime_error(message), status_(status), code_name_(std::make_shared<std::string>(code_name)) {}

    /// The broad kind of the error.
    Status status() const noexcept { return status_; }

    /// The precise cause as a stable name, such as `NEGATIVE_EXTENT`.
    const std::string& code_name() const noexcept { return *code_name_; }

private:
    Status status_;
    // Shared, since copying an exception must not throw.
    std::shared_ptr<const std::string> code_name_;
};

namespace detail {

/// Throws the error that a C function returned, if any, and frees it.
inline void check(TegulaError* error) {
    if (error == nullptr) return;
    const std::unique_ptr<TegulaError, decltype(&tegula_error_free)> owned(error, tegula_error_free);
    throw Error(Status{tegula_error_status(error)}, tegula_error_code_name(error), tegula_error_message(error));
}

[[noreturn]] inline void refuse(const std::string& message) {
    throw Error(Status::InvalidArgument, "INVALID_ARGUMENT", message);
}

} // namespace detail
} // namespace tegula
