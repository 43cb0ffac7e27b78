#include "runtime/queues.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <exception>
#include <map>
#include <thread>

#include "acl/acl_rt.h"
#include "base/error.h"
#include "runtime/handles.h"
#include "runtime/lock.h"
#include "runtime/messages.h"

namespace fh {
namespace {

struct Backlog {
  aclrtStream owner;  // The stream itself, or the one whose branch this is.
  std::deque<StreamTask> tasks;
  bool is_running = false;

  bool can_go_on() const {
    return !is_running && (tasks.front().awaited == nullptr || tasks.front().awaited->time);
  }
};

struct Backlogs {
  std::map<aclrtStream, Backlog> by_stream;
  std::map<aclrtStream, std::exception_ptr> failures;  // Each owner's first, until it is reported.
};

Backlogs& backlogs() { return immortal<Backlogs>(); }

// Lets the usual call go without the lock.
constinit std::atomic<bool> any_backlog{false};

// These three expect the lock to be held.

void note_backlogs() {
  any_backlog = !backlogs().by_stream.empty() || !backlogs().failures.empty();
}

void append(aclrtStream stream, aclrtStream owner, StreamTask task) {
  backlogs()
      .by_stream.try_emplace(stream, Backlog{owner})
      .first->second.tasks.push_back(std::move(task));
  note_backlogs();
}

void report_failure(std::optional<aclrtStream> stream) {
  auto& failures = backlogs().failures;
  const auto found = stream ? failures.find(*stream) : failures.begin();
  if (found == failures.end()) return;
  const std::exception_ptr failure = failures.extract(found).mapped();
  note_backlogs();
  std::rethrow_exception(failure);
}

std::exception_ptr failure_of(const StreamTask& task, aclrtStream stream) {
  try {
    task.run(stream);
    return nullptr;
  } catch (const Error& error) {
    return std::make_exception_ptr(
        Error(error.status(), fmt::format("the queued {} failed: {}", task.call, error.what())));
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

void run_ready_tasks() {
  if (!any_backlog) return;
  auto lock = lock_runtime();
  auto& all = backlogs().by_stream;
  const auto is_ready = [](const auto& each) { return each.second.can_go_on(); };
  for (auto next = all.end(); (next = std::ranges::find_if(all, is_ready)) != all.end();) {
    const aclrtStream stream = next->first;
    const StreamTask task = next->second.tasks.front();
    next->second.is_running = true;
    lock.unlock();
    const std::exception_ptr failure = failure_of(task, stream);
    lock.lock();
    if (next = all.find(stream); next == all.end()) continue;  // It was dropped meanwhile.
    if (failure) backlogs().failures.try_emplace(next->second.owner, failure);
    next->second.is_running = false;
    next->second.tasks.pop_front();
    if (next->second.tasks.empty()) all.erase(next);
    note_backlogs();
  }
}

// Returns with the lock held. It polls, since a condition variable would not survive a fork.
template <typename Condition>
std::unique_lock<std::mutex> wait_until(const Condition& is_done, int32_t timeout_ms) {
  using namespace std::chrono_literals;
  constexpr const char* kAdvice =
      "a stream waits for an ACL_EVENT_EXTERNAL event; record that on another stream before "
      "synchronizing, or from another thread";
  const auto start = std::chrono::steady_clock::now();
  for (bool has_warned = false;; std::this_thread::sleep_for(100us)) {
    if (auto lock = lock_runtime(); is_done()) return lock;
    const auto waited = std::chrono::steady_clock::now() - start;
    if (timeout_ms >= 0 && waited >= timeout_ms * 1ms)
      fail(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, "timeout, {} ms, has passed: {}", timeout_ms, kAdvice);
    if (waited > 10s && !std::exchange(has_warned, true)) warn("still waiting", kAdvice);
  }
}

}  // namespace

StreamTask setting(const SignalPointer& signal) {
  return {"aclrtRecordEvent",
          [signal](aclrtStream stream) {
            Signal set{std::chrono::steady_clock::now(), stream, progress_of(stream)};
            const auto lock = lock_runtime();
            *signal = std::move(set);
          },
          nullptr, signal};
}

StreamTask resetting(const SignalPointer& signal) {
  return {"aclrtResetEvent", [signal](aclrtStream /*stream*/) {
            const auto lock = lock_runtime();
            signal->time.reset();
          }};
}

StreamTask awaiting(const SignalPointer& signal) {
  return {"aclrtStreamWaitEvent",
          [signal](aclrtStream stream) { note_waited(signal->progress, stream); }, signal};
}

bool has_backlog(aclrtStream stream) {
  if (!any_backlog) return false;
  const auto lock = lock_runtime();
  return backlogs().by_stream.contains(stream);
}

void run_in_turn(aclrtStream stream, StreamTask task) {
  if (auto lock = lock_runtime();
      backlogs().by_stream.contains(stream) || (task.awaited && !task.awaited->time)) {
    return append(stream, stream, std::move(task));
  }
  task.run(stream);
  run_ready_tasks();
}

void run_branches(aclrtStream stream, std::vector<std::vector<StreamTask>> branches) {
  auto lock = lock_runtime();
  for (std::vector<StreamTask>& tasks : branches) {
    const bool is_own = &tasks == branches.data();
    if (!is_own) tasks.push_back({"a branch's end", note_destroyed});
    const aclrtStream branch = is_own ? stream : fresh_handle();
    for (StreamTask& task : tasks) append(branch, stream, std::move(task));
  }
  lock.unlock();
  run_ready_tasks();
  lock.lock();
  report_failure(stream);
}

void finish_backlog(std::optional<aclrtStream> stream, int32_t timeout_ms) {
  if (!any_backlog) return;
  const auto& all = backlogs().by_stream;
  const auto lock =
      wait_until([&] { return stream ? !all.contains(*stream) : all.empty(); }, timeout_ms);
  report_failure(stream);
}

void finish_signal(const Signal& signal) {
  const auto sets_it = [&](const StreamTask& task) { return task.set.get() == &signal; };
  const auto will_set_it = [&](const auto& each) {
    return std::ranges::any_of(each.second.tasks, sets_it);
  };
  const auto lock =
      wait_until([&] { return std::ranges::none_of(backlogs().by_stream, will_set_it); }, -1);
  if (signal.time) report_failure(signal.stream);
}

void drop_backlog(aclrtStream stream) {
  std::erase_if(backlogs().by_stream,
                [&](const auto& each) { return each.second.owner == stream; });
  backlogs().failures.erase(stream);
  note_backlogs();
}

}  // namespace fh
