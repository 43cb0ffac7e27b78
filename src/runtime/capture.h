// Where a stream's work goes: into a graph, into an update of one, or to the stream itself. Also
// what a capture forbids meanwhile. The callers have checked that each stream is live.
#pragma once

#include <optional>

#include "acl/acl_rt.h"
#include "runtime/queues.h"

namespace fh {

// Refuses work that the stream may not take now. Otherwise says whether it would be kept for
// later; if not, the caller may do it without submit().
enum class WorkKind { kOperator, kOther };
bool defers(aclrtStream stream, WorkKind kind);
void submit(aclrtStream stream, WorkKind kind, StreamTask task);

// Where a capture recorded an ordinary event.
struct CapturedPoint {
  aclmdlRI graph = nullptr;
  size_t number = 0;
};
// Empty, and does nothing, if the stream is not capturing.
std::optional<CapturedPoint> capture_point(aclrtStream stream);
// The stream joins the capture. False, and does nothing, if that has ended.
bool capture_wait(aclrtStream stream, const CapturedPoint& point);

// For synchronizing, querying and destroying. No stream means the device.
void require_not_capturing(std::optional<aclrtStream> stream);
void require_not_captured(const CapturedPoint& point, const char* name);
// For a copy or fill without a stream. Each capture that forbids it fails.
void require_immediate_work_allowed();

struct CaptureInfo {
  aclmdlRICaptureStatus status;
  aclmdlRI graph;
};
CaptureInfo capture_info(aclrtStream stream);
void begin_capture(aclrtStream stream, aclmdlRICaptureMode mode);
aclmdlRI end_capture(aclrtStream stream);
aclmdlRICaptureMode exchange_thread_mode(aclmdlRICaptureMode mode);

void begin_group(aclrtStream stream);
aclrtTaskGrp end_group(aclrtStream stream);
void begin_update(aclrtStream stream, aclrtTaskGrp group);
void end_update(aclrtStream stream);

void replay_graph(aclmdlRI graph, aclrtStream stream);
void destroy_graph(aclmdlRI graph);
size_t live_graphs();

// For a stream that is gone. The caller holds the lock.
void drop_capture(aclrtStream stream);

}  // namespace fh
