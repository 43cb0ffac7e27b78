#include "runtime/ordering.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/error.h"
#include "runtime/lock.h"
#include "runtime/settings.h"

namespace fh {
namespace {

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

// The results that the host has not waited for. No call looks at all of them.
class Pending {
 public:
  void add(Result result) {
    const Result& kept =
        by_stream_[result.stream].emplace(result.number, std::move(result)).first->second;
    by_place_[size_class(kept)].emplace(place_of(kept), &kept);
  }

  void remove(const Result& result) {
    const auto places = by_place_.find(size_class(result));
    places->second.erase(place_of(result));
    if (places->second.empty()) by_place_.erase(places);
    const auto own = by_stream_.find(result.stream);
    own->second.erase(own->second.find(result.number));
    if (own->second.empty()) by_stream_.erase(own);
  }

  // The stream's oldest, if its number is at most `last`.
  const Result* oldest(aclrtStream stream, uint64_t last) const {
    const auto own = by_stream_.find(stream);
    if (own == by_stream_.end() || own->second.begin()->first > last) return nullptr;
    return &own->second.begin()->second;
  }

  // Those whose bounds meet the memory's.
  std::vector<const Result*> near(const Footprint& memory) const {
    std::vector<const Result*> found;
    for (const auto& [reach, places] : by_place_) {
      auto each = places.lower_bound({memory.begin() - std::min(memory.begin(), reach), 0});
      for (; each != places.end() && each->first.first < memory.end(); ++each) {
        if (memory.begin() < each->second->memory.end()) found.push_back(each->second);
      }
    }
    return found;
  }

 private:
  using Place = std::pair<uintptr_t, uint64_t>;

  static Place place_of(const Result& result) { return {result.memory.begin(), result.number}; }
  // Bounds how far before some memory a result that meets it may begin.
  static uintptr_t size_class(const Result& result) {
    return std::bit_ceil(result.memory.end() - result.memory.begin());
  }

  std::unordered_map<aclrtStream, std::map<uint64_t, Result>> by_stream_;
  std::map<uintptr_t, std::map<Place, const Result*>> by_place_;
};

struct Order {
  uint64_t results_so_far = 0;
  Pending pending;
  std::unordered_map<aclrtStream, Progress> progress;  // As seen by each stream.

  void finish(const Progress& known) {
    for (const auto& [stream, last] : known) {
      while (const Result* result = pending.oldest(stream, last)) pending.remove(*result);
    }
  }

  // Without what the host knows too, so that streams long gone cost nothing.
  Progress& news_of(aclrtStream stream) {
    Progress& known = progress[stream];
    std::erase_if(known, [&](const auto& each) {
      return pending.oldest(each.first, each.second) == nullptr;
    });
    return known;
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
    for (const Result* result : order.pending.near(memory)) {
      if ((stream && result->is_within(order.progress[*stream])) ||
          !result->memory.overlaps(memory))
        continue;
      refuse(
          "{} holds {} of {}, which may not have run yet; call aclrtSynchronizeStream on its "
          "stream first{}",
          name, result->name, result->call,
          stream ? ", or make this stream wait for an event" : "");
    }
  });
}

void note_result(const char* call, const char* name, const Footprint& memory, aclrtStream stream) {
  update([&](Order& order) {
    // The new result was checked to come after these, so it stands for them.
    for (const Result* result : order.pending.near(memory)) {
      if (memory.covers(result->memory)) order.pending.remove(*result);
    }
    order.pending.add(
        {call, name, memory, stream, order.progress[stream][stream] = ++order.results_so_far});
  });
}

void forget_results(const Footprint& memory) {
  update([&](Order& order) {
    for (const Result* result : order.pending.near(memory)) order.pending.remove(*result);
  });
}

void note_synchronized(aclrtStream stream) {
  update([&](Order& order) { order.finish(order.news_of(stream)); });
}

void note_all_synchronized() {
  update([](Order& order) { order = {order.results_so_far}; });
}

void note_destroyed(aclrtStream stream) {
  update([&](Order& order) { order.progress.erase(stream); });
}

Progress progress_of(aclrtStream stream) {
  Progress known;
  update([&](Order& order) { known = order.news_of(stream); });
  return known;
}

void note_waited(const Progress& event, std::optional<aclrtStream> stream) {
  update([&](Order& order) {
    if (!stream) return order.finish(event);
    for (const auto& [source, number] : event) {
      uint64_t& known = order.progress[*stream][source];
      known = std::max(known, number);
    }
  });
}

}  // namespace fh
