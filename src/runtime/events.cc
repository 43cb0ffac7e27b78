#include "runtime/events.h"

#include "runtime/capture.h"
#include "runtime/device.h"
#include "runtime/handles.h"
#include "runtime/lock.h"

namespace fh {
namespace {

struct Event {
  bool is_external = false;
  // These are of the latest recording. An external event always has its signal.
  SignalPointer signal;
  CapturedPoint point;
};

HandleTable<Event>& events() { return immortal<HandleTable<Event>>(); }

Event event_of(aclrtEvent handle, const char* name = "event") {
  const auto lock = lock_runtime();
  return find_handle(events(), handle, name);
}

void change_event(aclrtEvent handle, Event event) {
  const auto lock = lock_runtime();
  find_handle(events(), handle, "event") = std::move(event);
}

// The signal as the host sees it now.
Signal observed(aclrtEvent handle, const char* name) {
  const Event event = event_of(handle, name);
  require_not_captured(event.point, name);
  const auto lock = lock_runtime();
  return event.signal ? *event.signal : Signal();
}

std::chrono::steady_clock::time_point recorded_time(aclrtEvent handle, const char* name) {
  const Signal signal = observed(handle, name);
  if (!signal.time)
    fail(ACL_ERROR_RT_PARAM_INVALID, "{} was not recorded; call aclrtRecordEvent on it first",
         name);
  return *signal.time;
}

}  // namespace

aclrtEvent create_event(bool is_external) {
  void* handle = fresh_handle();
  const auto lock = lock_runtime();
  events().emplace(handle, Event{is_external, is_external ? std::make_shared<Signal>() : nullptr});
  return handle;
}

void destroy_event(aclrtEvent event) {
  const auto lock = lock_runtime();
  find_handle(events(), event, "event");
  events().erase(event);
}

size_t live_events() {
  const auto lock = lock_runtime();
  return events().size();
}

void record_event(aclrtEvent event, aclrtStream stream) {
  check_stream(stream);
  const Event before = event_of(event);
  if (before.is_external) return submit(stream, WorkKind::kOther, setting(before.signal));
  if (const auto point = capture_point(stream)) return change_event(event, {.point = *point});
  const auto signal = std::make_shared<Signal>();
  change_event(event, {.signal = signal});
  submit(stream, WorkKind::kOther, setting(signal));
}

void reset_event(aclrtEvent event, aclrtStream stream) {
  check_stream(stream);
  const Event before = event_of(event);
  if (before.is_external) return submit(stream, WorkKind::kOther, resetting(before.signal));
  defers(stream, WorkKind::kOther);  // For its refusals: the waits so far keep their signals.
  change_event(event, {});
}

void wait_for_event(aclrtEvent event, aclrtStream stream) {
  check_stream(stream);
  const Event latest = event_of(event);
  if (!capture_wait(stream, latest.point) && latest.signal)
    submit(stream, WorkKind::kOther, awaiting(latest.signal));
}

void synchronize_event(aclrtEvent event) {
  if (const SignalPointer signal = event_of(event).signal) finish_signal(*signal);
  query_event(event);
}

bool query_event(aclrtEvent event) {
  const Signal signal = observed(event, "event");
  if (signal.time) note_waited(signal.progress, std::nullopt);
  return signal.time.has_value();
}

float milliseconds_between(aclrtEvent start, aclrtEvent end) {
  const auto from = recorded_time(start, "startEvent");
  return std::chrono::duration<float, std::milli>(recorded_time(end, "endEvent") - from).count();
}

}  // namespace fh
