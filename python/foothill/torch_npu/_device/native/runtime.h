// Devices, streams and events. Work is done when a call returns, so a wait matters only to
// checked mode.
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <atomic>
#include <chrono>

#include "in_flight.h"

namespace foothill {

inline constexpr c10::DeviceType kNpu = c10::DeviceType::PrivateUse1;
inline constexpr int kMostDevices = 64;

inline std::atomic<int> device_count = 1;
inline thread_local c10::DeviceIndex current_index = 0;
inline thread_local std::array<c10::StreamId, kMostDevices> current_streams{};

inline c10::Device current_device() { return {kNpu, current_index}; }
inline int64_t current_stream() { return current_streams[current_index]; }

// -1 is the current one.
inline c10::DeviceIndex checked_index(int64_t index) {
  TORCH_CHECK(index < device_count, "invalid device ordinal: npu:", index,
              " does not exist, as the device count is ", device_count.load(),
              ". Set FOOTHILL_DEVICE_COUNT for more");
  return index < 0 ? current_index : static_cast<c10::DeviceIndex>(index);
}

inline thread_local bool is_capturing = false;
// The one whose replay waits for an event, or -1.
inline std::atomic<c10::StreamId> blocked_stream = -1;

// A chip would queue the work behind that replay, and hang as soon as the host waits for it.
inline void require_idle(c10::StreamId stream) {
  TORCH_CHECK_NOT_IMPLEMENTED(stream != blocked_stream,
                              "a graph's replay on this stream waits for an ExternalEvent; record "
                              "that event before the stream is used again");
}

// A chip's context does not survive a fork.
inline std::atomic<bool> has_been_used = false;
inline bool is_in_bad_fork = false;

inline void require_idle_stream() {
  TORCH_CHECK(!is_in_bad_fork,
              "Cannot re-initialize NPU in forked subprocess. Start the process with the 'spawn' "
              "method, or fork it before the device's first use");
  if (!has_been_used) has_been_used = true;
  require_idle(current_stream());
}

inline void wait_for(c10::StreamId stream) {
  TORCH_CHECK(!is_capturing, "the host cannot wait for the device during a graph's capture");
  require_idle(stream);
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
  struct Event {
    std::chrono::steady_clock::time_point time;
    Progress progress;
  };

  c10::DeviceType type() const override { return kNpu; }
  c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(device_count);
  }
  c10::Device getDevice() const override { return current_device(); }
  void setDevice(c10::Device device) const override {
    current_index = checked_index(device.index());
  }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index() && device.index() < kMostDevices) current_index = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device previous = getDevice();
    setDevice(device);
    return previous;
  }
  void synchronizeDevice(c10::DeviceIndex device) const override {
    checked_index(device);
    wait_for(std::max<c10::StreamId>(blocked_stream, 0));
    InFlight::get().host_waits_for_all();
  }

  c10::Stream getStream(c10::Device device) const override {
    return stream(device, current_streams[checked_index(device.index())]);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return stream(device, 0); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    static std::atomic<c10::StreamId> last = 0;
    return stream(device, ++last);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*is_urgent*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream next) const noexcept override {
    c10::StreamId& current = current_streams[next.device_index() & (kMostDevices - 1)];
    return c10::Stream(c10::Stream::UNSAFE, next.device(), std::exchange(current, next.id()));
  }
  // The answer tells the host as much as a wait would.
  bool queryStream(const c10::Stream& stream) const override {
    InFlight::get().host_waits_for(stream.id());
    return true;
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    wait_for(stream.id());
    InFlight::get().host_waits_for(stream.id());
  }
  // NOLINTNEXTLINE(modernize-use-override): older versions lack it.
  void waitStream(const c10::Stream& waiter, const c10::Stream& source) const {
    InFlight::get().stream_waits(waiter.id(), InFlight::get().progress_of(source.id()));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) *event = new Event;
    *static_cast<Event*>(*event) = {std::chrono::steady_clock::now(),
                                    InFlight::get().progress_of(stream.id())};
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (event != nullptr)
      InFlight::get().stream_waits(stream.id(), static_cast<Event*>(event)->progress);
  }
  bool queryEvent(void* event) const override {
    synchronizeEvent(event);
    return true;
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) InFlight::get().host_waits(static_cast<Event*>(event)->progress);
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*device*/) const override {
    TORCH_CHECK(start != nullptr && end != nullptr, "both events must have been recorded");
    const auto elapsed = static_cast<Event*>(end)->time - static_cast<Event*>(start)->time;
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }

 private:
  static c10::Stream stream(c10::Device device, c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, {kNpu, checked_index(device.index())}, id);
  }
};

}  // namespace foothill
