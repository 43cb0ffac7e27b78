#include "runtime/ordering.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "runtime/lock.h"
#include "runtime/settings.h"

namespace fh {
namespace {

// For each stream, the last of its results that is known to be complete.
using Progress = std::map<aclrtStream, uint64_t>;

struct Result {
  const char *call, *name;
  Footprint memory;
  aclrtStream stream;
  uint64_t number;

  bool is_within(const Progress& progress) const {
    const auto entry = progress.find(stream);
    return entry != progress.end() && entry->second >= number;
  }
};

struct Order {
  uint64_t results_so_far = 0;
  std::vector<Result> pending;               // Those that the host has not waited for.
  std::map<const void*, Progress> progress;  // As seen by each stream and event.

  void finish(const Progress& known) {
    std::erase_if(pending, [&](const Result& result) { return result.is_within(known); });
  }
};

template <typename Update>
void update(const Update& change) {
  if (!is_checking()) return;
  const auto lock = lock_runtime();
  change(immortal<Order>());
}

}  // namespace

void require_ready(const char* name, const Footprint& memory, std::optional<aclrtStream> stream) {
  update([&](Order& order) {
    for (const Result& result : order.pending) {
      if ((stream && result.is_within(order.progress[*stream])) || !result.memory.overlaps(memory))
        continue;
      refuse(
          "{} holds {} of {}, which may not have run yet; call aclrtSynchronizeStream on its "
          "stream first{}",
          name, result.name, result.call, stream ? ", or make this stream wait for an event" : "");
    }
  });
}

void note_result(const char* call, const char* name, const Footprint& memory, aclrtStream stream) {
  update([&](Order& order) {
    std::erase_if(order.pending, [&](const Result& result) {
      return result.stream == stream && result.memory == memory;
    });
    order.pending.push_back(
        {call, name, memory, stream, order.progress[stream][stream] = ++order.results_so_far});
  });
}

void forget_results(const Footprint& memory) {
  update([&](Order& order) {
    std::erase_if(order.pending, [&](const Result& result) {
      return result.memory.begin() < memory.end() && memory.begin() < result.memory.end();
    });
  });
}

void note_synchronized(aclrtStream stream) {
  update([&](Order& order) { order.finish(order.progress[stream]); });
}

void note_all_synchronized() {
  update([](Order& order) { order = {order.results_so_far}; });
}

void note_destroyed(const void* stream_or_event) {
  update([&](Order& order) { order.progress.erase(stream_or_event); });
}

void note_recorded(aclrtEvent event, aclrtStream stream) {
  update([&](Order& order) { order.progress[event] = order.progress[stream]; });
}

void note_waited(aclrtEvent event, std::optional<aclrtStream> stream) {
  update([&](Order& order) {
    if (!stream) return order.finish(order.progress[event]);
    for (const auto& [source, number] : order.progress[event]) {
      uint64_t& known = order.progress[*stream][source];
      known = std::max(known, number);
    }
  });
}

}  // namespace fh
