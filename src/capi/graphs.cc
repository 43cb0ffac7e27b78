// Capturing, updating and replaying graphs.
#include "acl/acl.h"
#include "capi/guard.h"
#include "runtime/capture.h"
#include "runtime/device.h"

using namespace fh;

namespace {

template <typename Body>
aclError on_stream(const char* call, aclrtStream stream, const Body& body) {
  return guard_runtime(call, [&] {
    check_stream(stream);
    body();
  });
}

}  // namespace

aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode mode) {
  return on_stream(__func__, stream, [&] { begin_capture(stream, mode); });
}

aclError aclmdlRICaptureGetInfo(aclrtStream stream, aclmdlRICaptureStatus* status,
                                aclmdlRI* modelRI) {
  return on_stream(__func__, stream, [&] {
    require(status != nullptr || modelRI != nullptr,
            "status and modelRI are null; one is required");
    const CaptureInfo info = capture_info(stream);
    if (status != nullptr) *status = info.status;
    if (modelRI != nullptr) *modelRI = info.graph;
  });
}

aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI* modelRI) {
  return on_stream(__func__, stream, [&] {
    given(modelRI, "modelRI");
    *modelRI = end_capture(stream);
  });
}

aclError aclmdlRICaptureThreadExchangeMode(aclmdlRICaptureMode* mode) {
  return guard_runtime(__func__, [&] { *mode = exchange_thread_mode(*given(mode, "mode")); });
}

aclError aclmdlRIExecuteAsync(aclmdlRI modelRI, aclrtStream stream) {
  return on_stream(__func__, stream, [&] { replay_graph(modelRI, stream); });
}

aclError aclmdlRIDestroy(aclmdlRI modelRI) {
  return guard_runtime(__func__, [&] { destroy_graph(modelRI); });
}

aclError aclmdlRICaptureTaskGrpBegin(aclrtStream stream) {
  return on_stream(__func__, stream, [&] { begin_group(stream); });
}

aclError aclmdlRICaptureTaskGrpEnd(aclrtStream stream, aclrtTaskGrp* handle) {
  return on_stream(__func__, stream, [&] {
    given(handle, "handle");
    *handle = end_group(stream);
  });
}

aclError aclmdlRICaptureTaskUpdateBegin(aclrtStream stream, aclrtTaskGrp handle) {
  return on_stream(__func__, stream, [&] { begin_update(stream, handle); });
}

aclError aclmdlRICaptureTaskUpdateEnd(aclrtStream stream) {
  return on_stream(__func__, stream, [&] { end_update(stream); });
}
