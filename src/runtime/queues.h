// Work is done in the call that submits it, unless its stream waits for an event that is not set.
// It is then queued, and done in the call that sets the event.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "acl/acl_base.h"
#include "runtime/ordering.h"

namespace fh {

// What recording an event sets. The runtime's lock guards it.
struct Signal {
  std::optional<std::chrono::steady_clock::time_point> time;
  aclrtStream stream = nullptr;
  Progress progress;
};
using SignalPointer = std::shared_ptr<Signal>;

struct StreamTask {
  const char* call = "";
  std::function<void(aclrtStream)> run;
  SignalPointer awaited, set;  // Each may be null.
};

StreamTask setting(const SignalPointer& signal);
StreamTask resetting(const SignalPointer& signal);
StreamTask awaiting(const SignalPointer& signal);

bool has_backlog(aclrtStream stream);
// Throws what the task throws, if it can run at once.
void run_in_turn(aclrtStream stream, StreamTask task);
// The first list is for the stream itself. Each other is a branch, which runs as a stream of its
// own and must be awaited by the first. Throws what a task throws, if it can run at once.
void run_branches(aclrtStream stream, std::vector<std::vector<StreamTask>> branches);

// These block until another thread lets the work finish, and throw what a queued task threw.
// No stream means all of them, and a timeout of -1 none.
void finish_backlog(std::optional<aclrtStream> stream, int32_t timeout_ms = -1);
// Until no queued task would set it.
void finish_signal(const Signal& signal);

// For a stream that is gone. The caller holds the lock.
void drop_backlog(aclrtStream stream);

}  // namespace fh
