#include "runtime/device.h"

#include <chrono>
#include <optional>
#include <unordered_set>

#include "base/error.h"
#include "runtime/handles.h"
#include "runtime/lock.h"

namespace fh {
namespace {

using Clock = std::chrono::steady_clock;

struct Stream {
  aclrtContext context;
};

struct Event {
  std::optional<Clock::time_point> recorded;
};

struct Device {
  uint64_t inits = 0, users = 0;
  aclrtContext default_context = nullptr;
  std::unordered_set<aclrtContext> contexts;
  HandleTable<Stream> streams;
  HandleTable<Event> events;
};

Device& device() { return immortal<Device>(); }
thread_local aclrtContext current = nullptr;

void check_device(int32_t id) {
  if (id != 0)
    fail(ACL_ERROR_RT_INVALID_DEVICEID, "deviceId is {}; it must be 0, the only device", id);
}

// The helpers below expect the lock to be held.

[[noreturn]] void fail_stale(const char* name, const void* handle, int status) {
  fail(status, "{} is {}; it must be a handle that was created and not yet destroyed", name,
       handle);
}

template <typename T>
T& find(HandleTable<T>& table, const void* handle, const char* name,
        int status = ACL_ERROR_RT_PARAM_INVALID) {
  non_null(handle, name, ACL_ERROR_INVALID_PARAM);
  const auto entry = table.find(handle);
  if (entry == table.end()) fail_stale(name, handle, status);
  return entry->second;
}

void check_context(aclrtContext context) {
  non_null(context, "context", ACL_ERROR_INVALID_PARAM);
  if (!device().contexts.contains(context))
    fail_stale("context", context, ACL_ERROR_RT_PARAM_INVALID);
}

aclrtContext live_current() {
  if (!device().contexts.contains(current)) {
    fail(
        ACL_ERROR_RT_CONTEXT_NULL,
        "this thread has no context; call aclrtSetDevice(0) or aclrtSetCurrentContext on it first");
  }
  return current;
}

aclrtContext add_context() { return *device().contexts.insert(fresh_handle()).first; }

void remove_context(aclrtContext context) {
  std::erase_if(device().streams,
                [&](const auto& entry) { return entry.second.context == context; });
  device().contexts.erase(context);
}

Clock::time_point recorded_time(aclrtEvent handle, const char* name) {
  const Event& event = find(device().events, handle, name);
  if (!event.recorded)
    fail(ACL_ERROR_RT_PARAM_INVALID, "{} was not recorded; call aclrtRecordEvent on it first",
         name);
  return *event.recorded;
}

}  // namespace

uint64_t count_init() {
  const auto lock = lock_runtime();
  return ++device().inits;
}

uint64_t count_finalize(bool all) {
  const auto lock = lock_runtime();
  uint64_t& inits = device().inits;
  if (inits == 0)
    fail(ACL_ERROR_REPEAT_FINALIZE,
         "the library is not initialised; each finalize needs an aclInit before it");
  inits = all ? 0 : inits - 1;
  return inits;
}

void set_device(int32_t id) {
  check_device(id);
  const auto lock = lock_runtime();
  if (device().users == 0) device().default_context = add_context();
  ++device().users;
  current = device().default_context;
}

bool reset_device(int32_t id, bool force) {
  check_device(id);
  const auto lock = lock_runtime();
  uint64_t& users = device().users;
  if (users == 0)
    fail(ACL_ERROR_RT_CONTEXT_NULL,
         "deviceId 0 is not set; each reset needs an aclrtSetDevice before it");
  users = force ? 0 : users - 1;
  if (users == 0) remove_context(device().default_context);
  return users == 0;
}

aclrtContext create_context(int32_t id) {
  check_device(id);
  const auto lock = lock_runtime();
  current = add_context();
  return current;
}

void destroy_context(aclrtContext context) {
  const auto lock = lock_runtime();
  check_context(context);
  if (context == device().default_context) {
    fail(ACL_ERROR_INVALID_PARAM,
         "context is the device's default; it must come from aclrtCreateContext. aclrtResetDevice "
         "releases this one");
  }
  remove_context(context);
}

void set_current_context(aclrtContext context) {
  const auto lock = lock_runtime();
  check_context(context);
  current = context;
}

aclrtContext current_context() {
  const auto lock = lock_runtime();
  return live_current();
}

aclrtStream create_stream() {
  const auto lock = lock_runtime();
  void* handle = fresh_handle();
  device().streams.emplace(handle, Stream{live_current()});
  return handle;
}

void destroy_stream(aclrtStream stream) {
  const auto lock = lock_runtime();
  find(device().streams, stream, "stream");
  device().streams.erase(stream);
}

void check_stream(aclrtStream stream, int status) {
  if (stream == nullptr) return;
  const auto lock = lock_runtime();
  find(device().streams, stream, "stream", status);
}

aclrtEvent create_event() {
  const auto lock = lock_runtime();
  void* handle = fresh_handle();
  device().events.emplace(handle, Event{});
  return handle;
}

void destroy_event(aclrtEvent event) {
  const auto lock = lock_runtime();
  find(device().events, event, "event");
  device().events.erase(event);
}

void record_event(aclrtEvent event, aclrtStream stream) {
  check_stream(stream);
  const auto lock = lock_runtime();
  find(device().events, event, "event").recorded = Clock::now();
}

void reset_event(aclrtEvent event, aclrtStream stream) {
  check_stream(stream);
  const auto lock = lock_runtime();
  find(device().events, event, "event").recorded.reset();
}

bool is_recorded(aclrtEvent event) {
  const auto lock = lock_runtime();
  return find(device().events, event, "event").recorded.has_value();
}

float milliseconds_between(aclrtEvent start, aclrtEvent end) {
  const auto lock = lock_runtime();
  const Clock::time_point from = recorded_time(start, "startEvent");
  return std::chrono::duration<float, std::milli>(recorded_time(end, "endEvent") - from).count();
}

size_t live_streams_and_events() {
  const auto lock = lock_runtime();
  return device().streams.size() + device().events.size();
}

}  // namespace fh
