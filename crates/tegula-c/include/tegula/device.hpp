// Devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "handle.hpp"

namespace tegula {

/// A processor with its memory. It need not be present until it is used.
class Device : detail::Printable<Device> {
public:
    static const Device Cpu;
    static const Device Metal;
    static constexpr Device Cuda(std::size_t ordinal = 0) { return Device(TegulaDevice{TEGULA_DEVICE_CUDA, ordinal}); }
    static constexpr Device Vulkan(std::size_t ordinal = 0) {
        return Device(TegulaDevice{TEGULA_DEVICE_VULKAN, ordinal});
    }

    /// The CPU.
    constexpr Device() = default;

    /// Reads `cpu`, `cuda[:N]`, `vulkan[:N]` or `metal`.
    explicit Device(const std::string& name)
        : raw_(detail::get<TegulaDevice>(tegula_device_parse, detail::c_text(name))) {}

    constexpr explicit Device(TegulaDevice raw) : raw_(raw) {}

    /// The device as the C API takes it.
    constexpr TegulaDevice get() const noexcept { return raw_; }

    std::string to_string() const { return detail::get_string(tegula_device_to_string, raw_); }

    friend constexpr bool operator==(Device a, Device b) {
        return a.raw_.kind == b.raw_.kind && a.raw_.ordinal == b.raw_.ordinal;
    }
    friend constexpr bool operator!=(Device a, Device b) { return !(a == b); }

private:
    TegulaDevice raw_{TEGULA_DEVICE_CPU, 0};
};

inline constexpr Device Device::Cpu{};
inline constexpr Device Device::Metal{TegulaDevice{TEGULA_DEVICE_METAL, 0}};

/// Where tensors are made unless told otherwise: the CPU, until `set_default_device` or `TEGULA_DEVICE` says else.
inline Device default_device() { return Device(detail::get<TegulaDevice>(tegula_default_device)); }

/// Fails if the device is absent.
inline void set_default_device(Device device) { detail::check(tegula_set_default_device(device.get())); }

/// What a device offers.
struct DeviceInfo {
    Device device;
    /// What its driver calls it, or `cpu`.
    std::string name;
    /// Its memory in bytes, or 0 if its driver does not tell.
    std::uint64_t memory;
    /// The instruction set in use, such as `avx2`, or a GPU's driver.
    std::string instruction_set;
    /// Whether it is a driver that imitates a GPU on the CPU, far more slowly than the CPU itself.
    bool is_software;
};

/// The devices that are present.
inline std::vector<DeviceInfo> devices() {
    std::vector<DeviceInfo> found;
    detail::visit<const TegulaDeviceInfo*>(tegula_devices, [&](const TegulaDeviceInfo* it) {
        found.push_back(
            {Device(it->device), detail::copy(it->name), it->memory, detail::copy(it->instruction_set), it->is_software}
        );
    });
    return found;
}

} // namespace tegula
