#include "runtime/device.h"

#include <unordered_set>

#include "base/error.h"
#include "runtime/capture.h"
#include "runtime/handles.h"
#include "runtime/lock.h"

namespace fh {
namespace {

struct Stream {
  aclrtContext context;
};

struct Device {
  uint64_t inits = 0, users = 0;
  aclrtContext default_context = nullptr;
  std::unordered_set<aclrtContext> contexts;
  HandleTable<Stream> streams;
};

Device& device() { return immortal<Device>(); }
thread_local aclrtContext current = nullptr;

void check_device(int32_t id) {
  if (id != 0)
    fail(ACL_ERROR_RT_INVALID_DEVICEID, "deviceId is {}; it must be 0, the only device", id);
}

// The helpers below expect the lock to be held.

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

void drop_stream(const void* handle) {
  auto* stream = const_cast<aclrtStream>(handle);
  drop_capture(stream);
  drop_backlog(stream);
}

void remove_context(aclrtContext context) {
  std::erase_if(device().streams, [&](const auto& entry) {
    if (entry.second.context != context) return false;
    drop_stream(entry.first);
    return true;
  });
  device().contexts.erase(context);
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
  find_handle(device().streams, stream, "stream");
  device().streams.erase(stream);
  drop_stream(stream);
}

void check_stream(aclrtStream stream, int status) {
  if (stream == nullptr) return;
  const auto lock = lock_runtime();
  find_handle(device().streams, stream, "stream", status);
}

size_t live_streams() {
  const auto lock = lock_runtime();
  return device().streams.size();
}

}  // namespace fh
