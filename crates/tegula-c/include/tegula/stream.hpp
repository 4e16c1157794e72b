// Streams and events.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "device.hpp"

namespace tegula {

/// A point in a stream's work. Copies are the same event.
class Event {
public:
    /// Takes ownership of a handle from the C API.
    explicit Event(TegulaEvent* handle) : handle_(handle, tegula_event_free) {}

    /// Whether the work before the event is done. Never waits.
    bool is_complete() const { return detail::get<bool>(tegula_event_is_complete, get()); }

    /// Waits until the work before the event is done.
    void synchronize() const { detail::check(tegula_event_synchronize(get())); }

    const TegulaEvent* get() const noexcept { return handle_.get(); }

private:
    std::shared_ptr<TegulaEvent> handle_;
};

/// A queue of work that runs in order, alongside its caller and other streams. Copies are the same stream.
///
/// A tensor that is made on a stream, or moved `to` it, belongs to it, and so do the results of ops on that tensor.
/// Such ops return at once. Tensors may be mixed across streams, or destroyed, at any time.
class Stream {
public:
    /// Fails if the device is absent.
    explicit Stream(Device device = default_device())
        : handle_(detail::make<TegulaStream, tegula_stream_free>(tegula_stream_new, device.get())) {}

    // With no move, a stream is never left null, which C would take for the default device.
    Stream(const Stream&) = default;
    Stream& operator=(const Stream&) = default;

    /// The device that does the work.
    Device device() const { return Device(detail::get<TegulaDevice>(tegula_stream_device, get())); }

    /// Waits for all work so far, and throws the first error since the last call. The stream stays usable.
    void synchronize() const { detail::check(tegula_stream_synchronize(get())); }

    /// An event that completes when all work so far has.
    Event record_event() const { return Event(detail::get<TegulaEvent*>(tegula_stream_record_event, get())); }

    /// Holds back later work on this stream, but not the caller, until `event` completes.
    void wait_event(const Event& event) const { detail::check(tegula_stream_wait_event(get(), event.get())); }

    const TegulaStream* get() const noexcept { return handle_.get(); }

private:
    std::shared_ptr<TegulaStream> handle_;
};

/// Where work goes: a `Stream`, or a `Device`, which stands for its default stream. `{}` leaves it out.
class Target {
public:
    Target() = default;
    Target(std::nullopt_t) {}
    Target(Device device) : device_(device.get()) {}
    Target(const Stream& stream) : stream_(stream) {}

    TegulaTarget get() const noexcept { return {device_, stream_ ? stream_->get() : nullptr}; }

private:
    TegulaDevice device_{};
    std::optional<Stream> stream_;
};

/// As `Stream::synchronize`, for a device's default stream.
inline void synchronize(Device device = default_device()) { detail::check(tegula_synchronize(device.get())); }

} // namespace tegula
