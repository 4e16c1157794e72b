// What stops a run, and what times it.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "handle.hpp"

namespace tegula {

/// A token with which any thread can cancel the runs that use it. Copies share their state.
class Cancellation {
public:
    Cancellation() = default;

    // With no move, a token is never left null, which C would take for none.
    Cancellation(const Cancellation&) = default;
    Cancellation& operator=(const Cancellation&) = default;

    /// Stops the runs, present and future.
    void cancel() const { detail::check(tegula_cancellation_cancel(get())); }

    const TegulaCancellation* get() const noexcept { return handle_.get(); }

private:
    std::shared_ptr<TegulaCancellation> handle_{tegula_cancellation_new(), tegula_cancellation_free};
};

/// One op of one run.
struct StepTime {
    /// The op after fusion, such as `matmul`.
    std::string op;
    /// The types of its inputs, such as `f32[16, 384], f32[384, 384]`.
    std::string inputs;
    /// The node of the model's file that it came from, if any.
    std::string origin;
    std::chrono::nanoseconds duration;
    /// The FLOPs of a GEMM, a direct convolution or attention, at two for each multiply-add. It is 0 for other ops.
    std::uint64_t flops;
};

/// Collects the time of each op in the runs that use it. Copies share their records.
class Profile {
public:
    /// Removes and returns what has been collected.
    std::vector<StepTime> take() const {
        std::vector<StepTime> steps;
        const auto add = [&](const TegulaStepTime* it) {
            const std::chrono::nanoseconds time(static_cast<std::int64_t>(it->duration_ns));
            steps.push_back(
                {detail::copy(it->op), detail::copy(it->inputs), detail::copy(it->origin), time, it->flops}
            );
        };
        detail::visit<const TegulaStepTime*>(tegula_profile_take, add, get());
        return steps;
    }

    const TegulaProfile* get() const noexcept { return handle_.get(); }

private:
    std::shared_ptr<TegulaProfile> handle_{tegula_profile_new(), tegula_profile_free};
};

/// Settings for one run of a model. A run stops between ops, never within one, and throws `Status::Interrupted`.
class RunOptions {
public:
    /// Fails the run if it is still going at this time.
    RunOptions& deadline(std::chrono::steady_clock::time_point time) { return detail::set(*this, deadline_, time); }

    /// Fails the run once the token is cancelled.
    RunOptions& cancellation(const Cancellation& token) { return detail::set(*this, cancellation_, token); }

    /// Adds the time of each op to `steps`.
    RunOptions& profile(const Profile& steps) { return detail::set(*this, profile_, steps); }

    /// The options as the C API takes them for a call that is made now, for as long as this object lives.
    TegulaRunOptions get() const {
        TegulaRunOptions raw{0, cancellation_ ? cancellation_->get() : nullptr, profile_ ? profile_->get() : nullptr};
        if (deadline_) {
            const auto now = std::chrono::steady_clock::now();
            const std::chrono::nanoseconds left = *deadline_ > now ? *deadline_ - now : std::chrono::nanoseconds(1);
            raw.timeout_ns = static_cast<std::uint64_t>(left.count());
        }
        return raw;
    }

private:
    std::optional<std::chrono::steady_clock::time_point> deadline_;
    std::optional<Cancellation> cancellation_;
    std::optional<Profile> profile_;
};

} // namespace tegula
