// The settings and the counters of the process.
#pragma once

#include <cstddef>
#include <optional>

#include "device.hpp"

namespace tegula {

/// How many threads an op on the CPU may use: by default, as many as the affinity and the container's quota allow.
inline std::size_t threads() { return detail::get<std::size_t>(tegula_threads); }

/// Sets `threads` for eager ops, and for models compiled from now on. 0 restores the default.
inline void set_threads(std::size_t count) { detail::check(tegula_set_threads(count)); }

/// Caps the bytes that a device's pool holds, in use and cached. An op that would pass the cap throws
/// `Status::OutOfMemory`. `std::nullopt` restores the default, which is nearly all the device's memory.
inline void set_memory_limit(Device device, std::optional<std::size_t> bytes) {
    detail::check(tegula_set_memory_limit(device.get(), bytes ? &*bytes : nullptr));
}

/// Returns the memory that a device's pool has cached to the system.
inline void trim(Device device) { detail::check(tegula_trim(device.get())); }

/// Lets an op that a GPU lacks run on the CPU instead of failing, as `TEGULA_CPU_FALLBACK=1` does.
inline void set_cpu_fallback(bool allowed) { detail::check(tegula_set_cpu_fallback(allowed)); }

/// What the process has done so far. `TegulaCounters` lists the fields.
struct Counters : TegulaCounters {
    static Counters read() { return {detail::get<TegulaCounters>(tegula_counters_read)}; }
};

} // namespace tegula
