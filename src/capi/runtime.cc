// Start-up, devices, contexts, streams and events.
#include <unistd.h>

#include "acl/acl.h"
#include "aclnn/aclnn_base.h"
#include "capi/guard.h"
#include "capi/lifetimes.h"
#include "numeric/dtype.h"
#include "numeric/formats.h"
#include "runtime/capture.h"
#include "runtime/device.h"
#include "runtime/events.h"
#include "runtime/executor.h"
#include "runtime/memory.h"
#include "runtime/ordering.h"
#include "runtime/settings.h"
#include "runtime/threads.h"

using namespace fh;

namespace {

// The file configures a chip's dumps and profiler, so nothing in it applies; a wrong path is
// still reported, as it would be there.
void start_up(const char* config_path) {
  validate_settings();
  require(config_path == nullptr || *config_path == '\0' || access(config_path, R_OK) == 0,
          "configPath is \"{}\", which cannot be read; it must be a JSON file or null",
          config_path);
}

void report_leaks(const char* call) {
  if (!is_checking()) return;
  const MemoryInUse memory = memory_in_use();
  const size_t descriptors = live_descriptors(), executors = live_executors(),
               others = live_streams() + live_events() + live_graphs();
  if (memory.blocks + descriptors + executors + others == 0) return;
  warn(call, fmt::format("never released: {} memory blocks ({} bytes), {} descriptors, {} "
                         "executors, {} streams, events and graphs",
                         memory.blocks, memory.bytes, descriptors, executors, others)
                 .c_str());
}

// No stream means the device.
void synchronize(std::optional<aclrtStream> stream, int32_t timeout_ms = -1) {
  if (stream) check_stream(*stream);
  require_not_capturing(stream);
  finish_backlog(stream, timeout_ms);
  stream ? note_synchronized(*stream) : note_all_synchronized();
}

}  // namespace

aclError aclInit(const char* configPath) {
  return guard_runtime(__func__, [&] {
    start_up(configPath);
    if (count_init() > 1)
      fail(ACL_ERROR_REPEAT_INITIALIZE,
           "the library is already initialised; this call was counted");
  });
}

aclError aclFinalize() {
  return guard_runtime(__func__, [] {
    count_finalize(true);
    report_leaks("aclFinalize");
  });
}

aclError aclFinalizeReference(uint64_t* refCount) {
  return guard_runtime(__func__, [&] {
    const uint64_t remaining = count_finalize(false);
    if (remaining == 0) report_leaks("aclFinalizeReference");
    if (refCount != nullptr) *refCount = remaining;
  });
}

aclnnStatus aclnnInit(const char* configPath) {
  return guard(__func__, [&] { start_up(configPath); });
}

aclnnStatus aclnnFinalize() { return ACLNN_SUCCESS; }

aclError aclrtGetVersion(int32_t* majorVersion, int32_t* minorVersion, int32_t* patchVersion) {
  return guard_runtime(__func__, [&] {
    given(majorVersion, "majorVersion");
    given(minorVersion, "minorVersion");
    *given(patchVersion, "patchVersion") = ACL_PATCH_VERSION;
    *minorVersion = ACL_MINOR_VERSION;
    *majorVersion = ACL_MAJOR_VERSION;
  });
}

const char* aclGetRecentErrMsg() { return take_messages(); }

const char* aclrtGetSocName() {
  const char* name = nullptr;
  guard_runtime(__func__, [&] { name = active_chip().name; });
  return name;
}

size_t aclDataTypeSize(aclDataType dataType) { return bytes_of(dataType, 1); }

float aclFloat16ToFloat(aclFloat16 value) {
  const DefaultFloatModes modes;
  float result = 0;
  tiers().front().kernels.convert(ACL_FLOAT16, &value, ACL_FLOAT, &result, 1);
  return result;
}

aclFloat16 aclFloatToFloat16(float value) {
  const DefaultFloatModes modes;
  aclFloat16 result = 0;
  tiers().front().kernels.convert(ACL_FLOAT, &value, ACL_FLOAT16, &result, 1);
  return result;
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return guard_runtime(__func__, [&] { *given(count, "count") = 1; });
}

aclError aclrtGetRunMode(aclrtRunMode* runMode) {
  return guard_runtime(__func__, [&] { *given(runMode, "runMode") = ACL_HOST; });
}

aclError aclrtSetDevice(int32_t deviceId) {
  return guard_runtime(__func__, [&] { set_device(deviceId); });
}

aclError aclrtResetDevice(int32_t deviceId) {
  return guard_runtime(__func__, [&] {
    if (reset_device(deviceId, false)) note_all_synchronized();
  });
}

aclError aclrtResetDeviceForce(int32_t deviceId) {
  return guard_runtime(__func__, [&] {
    if (reset_device(deviceId, true)) note_all_synchronized();
  });
}

aclError aclrtGetDevice(int32_t* deviceId) {
  return guard_runtime(__func__, [&] {
    given(deviceId, "deviceId");
    current_context();
    *deviceId = 0;
  });
}

aclError aclrtSynchronizeDevice() {
  return guard_runtime(__func__, [] { synchronize(std::nullopt); });
}

aclError aclrtCreateContext(aclrtContext* context, int32_t deviceId) {
  return guard_runtime(__func__, [&] {
    given(context, "context");
    *context = create_context(deviceId);
  });
}

aclError aclrtDestroyContext(aclrtContext context) {
  return guard_runtime(__func__, [&] { destroy_context(context); });
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return guard_runtime(__func__, [&] { set_current_context(context); });
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  return guard_runtime(__func__, [&] {
    given(context, "context");
    *context = current_context();
  });
}

aclError aclrtCreateStream(aclrtStream* stream) {
  return guard_runtime(__func__, [&] {
    given(stream, "stream");
    *stream = create_stream();
  });
}

// Priority and launch flags steer a chip's scheduler, which has no counterpart here.
aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t /*priority*/,
                                     uint32_t /*flag*/) {
  return aclrtCreateStream(stream);
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return guard_runtime(__func__, [&] {
    synchronize(given(stream, "stream"));
    destroy_stream(stream);
    note_destroyed(stream);
  });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return guard_runtime(__func__, [&] { synchronize(stream); });
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout) {
  return guard_runtime(__func__, [&] {
    require(timeout >= -1, "timeout is {}; it must be milliseconds, or -1 for no limit", timeout);
    synchronize(stream, timeout);
  });
}

aclError aclrtCreateEvent(aclrtEvent* event) {
  return guard_runtime(__func__, [&] {
    given(event, "event");
    *event = create_event(false);
  });
}

// Every event can both synchronize and be timed, whichever the flag asks for.
aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t flag) {
  return guard_runtime(__func__, [&] {
    given(event, "event");
    require((flag & ACL_EVENT_EXTERNAL) == 0 || flag == ACL_EVENT_EXTERNAL,
            "flag is {:#x}; ACL_EVENT_EXTERNAL must be given alone", flag);
    *event = create_event(flag == ACL_EVENT_EXTERNAL);
  });
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  return guard_runtime(__func__, [&] { destroy_event(event); });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return guard_runtime(__func__, [&] { record_event(event, stream); });
}

aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) {
  return guard_runtime(__func__, [&] { reset_event(event, stream); });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return guard_runtime(__func__, [&] { synchronize_event(event); });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return guard_runtime(__func__, [&] { wait_for_event(event, stream); });
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  return guard_runtime(__func__, [&] {
    given(status, "status");
    *status = query_event(event) ? ACL_EVENT_RECORDED_STATUS_COMPLETE
                                 : ACL_EVENT_RECORDED_STATUS_NOT_READY;
  });
}

aclError aclrtEventElapsedTime(float* ms, aclrtEvent startEvent, aclrtEvent endEvent) {
  return guard_runtime(__func__, [&] {
    given(ms, "ms");
    *ms = milliseconds_between(startEvent, endEvent);
  });
}
