#include "runtime/capture.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <string_view>
#include <thread>

#include "base/error.h"
#include "runtime/graph.h"
#include "runtime/handles.h"
#include "runtime/lock.h"

namespace fh {
namespace {

// From users' logs, which do not give the macros' names.
constexpr int kStreamNotReturned = 107025, kCapturing = 107027, kForbiddenByMode = 107030;

struct Group {
  aclmdlRI graph;
  std::vector<Replaceable> calls;
};

struct Capture {
  aclmdlRI handle;
  aclmdlRICaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  Graph graph;
  std::map<aclrtStream, size_t> branches;
  bool has_failed = false;
  aclrtStream grouping = nullptr;  // The stream that has a group open.
  std::vector<Replaceable> grouped;
};

struct Update {
  std::vector<Replaceable> calls;
  std::vector<StreamTask> replacements;
};

struct Captures {
  HandleTable<Capture> open;
  HandleTable<Update> updates;  // By their streams.
  HandleTable<Graph> graphs;
  HandleTable<Group> groups;
};

Captures& captures() { return immortal<Captures>(); }

// Lets the usual call go without the lock.
constinit std::atomic<bool> any_open{false};
thread_local aclmdlRICaptureMode thread_mode = ACL_MODEL_RI_CAPTURE_MODE_GLOBAL;

void require_mode(aclmdlRICaptureMode mode) {
  require(mode >= ACL_MODEL_RI_CAPTURE_MODE_GLOBAL && mode <= ACL_MODEL_RI_CAPTURE_MODE_RELAXED,
          "mode is {}; it must be an aclmdlRICaptureMode, 0 to 2", static_cast<int>(mode));
}

// The helpers below expect the lock to be held.

void note_open() { any_open = !captures().open.empty() || !captures().updates.empty(); }

Capture* capture_of(aclrtStream stream) {
  for (auto& [handle, capture] : captures().open) {
    if (capture.branches.contains(stream)) return &capture;
  }
  return nullptr;
}

Capture& required_capture(aclrtStream stream) {
  Capture* capture = capture_of(stream);
  require(capture != nullptr, "stream is not capturing; call aclmdlRICaptureBegin on it first");
  return *capture;
}

bool is_this_threads(const Capture& capture) {
  return capture.thread == std::this_thread::get_id();
}

[[noreturn]] void fail_as_invalidated() {
  fail(kForbiddenByMode,
       "the capture was invalidated by a synchronous copy or memset; end it, and capture again "
       "with the Async calls");
}

void require_no_update(aclrtStream stream) {
  require(!captures().updates.contains(stream),
          "stream is updating a task group, so it takes only operator calls; call "
          "aclmdlRICaptureTaskUpdateEnd first");
}

void require_open_group_allows(const Capture& capture, aclrtStream stream, WorkKind kind) {
  require(
      capture.grouping == nullptr || (capture.grouping == stream && kind == WorkKind::kOperator),
      "the capture has a task group open, which takes only operator calls on its own stream; "
      "call aclmdlRICaptureTaskGrpEnd first");
}

// Returns the capture that takes the work, or null.
Capture* admit(aclrtStream stream, WorkKind kind) {
  const auto binds_default_stream = [](const auto& each) {
    return is_this_threads(each.second) || each.second.mode == ACL_MODEL_RI_CAPTURE_MODE_GLOBAL;
  };
  if (stream == nullptr && std::ranges::any_of(captures().open, binds_default_stream)) {
    fail(kCapturing,
         "stream is null, and the default stream may not be used during a capture; give a stream "
         "from aclrtCreateStream");
  }
  if (kind != WorkKind::kOperator) require_no_update(stream);
  Capture* capture = capture_of(stream);
  if (capture == nullptr) return nullptr;
  if (capture->has_failed) fail_as_invalidated();
  require_open_group_allows(*capture, stream, kind);
  return capture;
}

// For what only a stream outside any capture or update may do.
void require_free(aclrtStream stream, const char* action) {
  if (admit(stream, WorkKind::kOther) != nullptr)
    fail(kCapturing, "stream is capturing; {} on another, or after aclmdlRICaptureEnd", action);
}

void drop_groups_of(aclmdlRI graph) {
  std::erase_if(captures().groups, [&](const auto& each) { return each.second.graph == graph; });
}

Capture take_capture(aclmdlRI handle) {
  Capture capture = std::move(captures().open.extract(handle).mapped());
  note_open();
  return capture;
}

Graph& ended_graph(aclmdlRI handle) {
  if (captures().open.contains(handle))
    fail(kCapturing, "modelRI is still being captured; call aclmdlRICaptureEnd first");
  return find_handle(captures().graphs, handle, "modelRI");
}

}  // namespace

bool defers(aclrtStream stream, WorkKind kind) {
  if (any_open) {
    const auto lock = lock_runtime();
    if (admit(stream, kind) != nullptr || captures().updates.contains(stream)) return true;
  }
  return has_backlog(stream);
}

void submit(aclrtStream stream, WorkKind kind, StreamTask task) {
  auto lock = lock_runtime();
  if (Capture* capture = admit(stream, kind)) {
    const size_t branch = capture->branches.at(stream);
    if (capture->grouping == nullptr) return capture->graph.add_task(branch, std::move(task));
    return capture->grouped.push_back(capture->graph.add_replaceable(branch, std::move(task)));
  }
  if (const auto update = captures().updates.find(stream); update != captures().updates.end())
    return update->second.replacements.push_back(std::move(task));
  lock.unlock();
  run_in_turn(stream, std::move(task));
}

std::optional<CapturedPoint> capture_point(aclrtStream stream) {
  const auto lock = lock_runtime();
  Capture* capture = admit(stream, WorkKind::kOther);
  if (capture == nullptr) return std::nullopt;
  return CapturedPoint{capture->handle, capture->graph.add_point(capture->branches.at(stream))};
}

bool capture_wait(aclrtStream stream, const CapturedPoint& point) {
  const auto lock = lock_runtime();
  const Capture* own = admit(stream, WorkKind::kOther);
  const auto found = captures().open.find(point.graph);
  if (found == captures().open.end()) return false;
  Capture& capture = found->second;
  require(stream != nullptr && (own == nullptr || own == &capture),
          "event was recorded in a capture, which neither the default stream nor a stream of "
          "another capture can join; use an ACL_EVENT_EXTERNAL event");
  require_open_group_allows(capture, stream, WorkKind::kOther);
  if (own == nullptr) capture.branches.emplace(stream, capture.graph.add_branch());
  capture.graph.add_wait(capture.branches.at(stream), point.number);
  return true;
}

void require_not_capturing(std::optional<aclrtStream> stream) {
  if (!any_open) return;
  const auto lock = lock_runtime();
  if (stream ? capture_of(*stream) != nullptr : !captures().open.empty()) {
    fail(kCapturing,
         "{} is capturing, so its work is stored and never ends; call aclmdlRICaptureEnd first",
         stream ? "stream" : "a stream of the device");
  }
}

void require_not_captured(const CapturedPoint& point, const char* name) {
  const auto lock = lock_runtime();
  if (captures().open.contains(point.graph)) {
    fail(kCapturing,
         "{} was recorded in a capture, whose work is stored and never ends; call "
         "aclmdlRICaptureEnd first",
         name);
  }
}

void require_immediate_work_allowed() {
  if (!any_open || thread_mode == ACL_MODEL_RI_CAPTURE_MODE_RELAXED) return;
  const auto lock = lock_runtime();
  bool is_forbidden = false;
  for (auto& [handle, capture] : captures().open) {
    if (capture.mode == ACL_MODEL_RI_CAPTURE_MODE_GLOBAL ||
        (capture.mode == ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL && is_this_threads(capture)))
      is_forbidden = capture.has_failed = true;
  }
  if (is_forbidden) {
    fail(kForbiddenByMode,
         "a capture forbids this call, and is now invalidated; use the Async call on the capturing "
         "stream, or ACL_MODEL_RI_CAPTURE_MODE_RELAXED to run this one at once");
  }
}

CaptureInfo capture_info(aclrtStream stream) {
  const auto lock = lock_runtime();
  const Capture* capture = capture_of(stream);
  if (capture == nullptr) return {ACL_MODEL_RI_CAPTURE_STATUS_NONE, nullptr};
  return {capture->has_failed ? ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED
                              : ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE,
          capture->handle};
}

void begin_capture(aclrtStream stream, aclmdlRICaptureMode mode) {
  require_mode(mode);
  require(stream != nullptr,
          "stream is null, and the default stream cannot capture; give one from aclrtCreateStream");
  const auto lock = lock_runtime();
  require_free(stream, "begin a capture");
  Capture capture{fresh_handle(), mode};
  capture.branches.emplace(stream, capture.graph.add_branch());
  const aclmdlRI handle = capture.handle;
  captures().open.emplace(handle, std::move(capture));
  note_open();
}

aclmdlRI end_capture(aclrtStream stream) {
  const auto lock = lock_runtime();
  const Capture& open = required_capture(stream);
  require(open.branches.at(stream) == 0,
          "stream joined the capture; it must be the one given to aclmdlRICaptureBegin");
  require(is_this_threads(open) || open.mode == ACL_MODEL_RI_CAPTURE_MODE_RELAXED,
          "another thread began the capture; end it there, or begin it with "
          "ACL_MODEL_RI_CAPTURE_MODE_RELAXED");
  if (!open.has_failed) require_open_group_allows(open, stream, WorkKind::kOther);

  Capture capture = take_capture(open.handle);
  const auto stray = std::ranges::find_if(
      capture.branches, [&](const auto& each) { return !capture.graph.has_returned(each.second); });
  if (capture.has_failed || stray != capture.branches.end()) {
    drop_groups_of(capture.handle);
    if (capture.has_failed) fail_as_invalidated();
    fail(kStreamNotReturned,
         "stream {} joined the capture and has not returned, so the capture is discarded; record "
         "an event after its last task, and make the first stream wait for that",
         stray->first);
  }
  captures().graphs.emplace(capture.handle, std::move(capture.graph));
  return capture.handle;
}

aclmdlRICaptureMode exchange_thread_mode(aclmdlRICaptureMode mode) {
  require_mode(mode);
  return std::exchange(thread_mode, mode);
}

void begin_group(aclrtStream stream) {
  const auto lock = lock_runtime();
  Capture& capture = required_capture(stream);
  admit(stream, WorkKind::kOther);
  capture.grouping = stream;
}

aclrtTaskGrp end_group(aclrtStream stream) {
  const auto lock = lock_runtime();
  Capture& capture = required_capture(stream);
  require(capture.grouping == stream,
          "stream has no task group open; call aclmdlRICaptureTaskGrpBegin on it first");
  capture.grouping = nullptr;
  const aclrtTaskGrp handle = fresh_handle();
  captures().groups.emplace(handle, Group{capture.handle, std::exchange(capture.grouped, {})});
  return handle;
}

void begin_update(aclrtStream stream, aclrtTaskGrp group) {
  const auto lock = lock_runtime();
  require_free(stream, "update");
  captures().updates.emplace(stream, Update{find_handle(captures().groups, group, "handle").calls});
  note_open();
}

void end_update(aclrtStream stream) {
  auto lock = lock_runtime();
  require(captures().updates.contains(stream),
          "stream has no update open; call aclmdlRICaptureTaskUpdateBegin on it first");
  Update update = std::move(captures().updates.extract(stream).mapped());
  note_open();
  std::vector<std::string_view> captured, given;
  for (const Replaceable& task : update.calls) captured.emplace_back(task->call);
  for (const StreamTask& task : update.replacements) given.emplace_back(task.call);
  require(given == captured,
          "the update has the calls {}, and is discarded; it must have the group's, {}", given,
          captured);
  lock.unlock();
  run_in_turn(stream, {"aclmdlRICaptureTaskUpdateEnd", [update](aclrtStream /*stream*/) {
                         const auto held = lock_runtime();
                         for (size_t i = 0; i < update.calls.size(); ++i)
                           *update.calls[i] = update.replacements[i];
                       }});
}

void replay_graph(aclmdlRI graph, aclrtStream stream) {
  auto lock = lock_runtime();
  require_free(stream, "replay");
  auto branches = ended_graph(graph).tasks_of_a_replay();
  lock.unlock();
  run_branches(stream, std::move(branches));
}

void destroy_graph(aclmdlRI graph) {
  const auto lock = lock_runtime();
  ended_graph(graph);
  captures().graphs.erase(graph);
  drop_groups_of(graph);
}

size_t live_graphs() {
  const auto lock = lock_runtime();
  return captures().graphs.size();
}

void drop_capture(aclrtStream stream) {
  if (const Capture* capture = capture_of(stream))
    drop_groups_of(take_capture(capture->handle).handle);
  captures().updates.erase(stream);
  note_open();
}

}  // namespace fh
