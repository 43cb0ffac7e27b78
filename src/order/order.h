// Checked mode's model of what a chip would still have in flight. Work is done at once here, so
// only this bookkeeping shows a missing synchronization.
//
// torch's device compiles this folder too, so it includes only the standard library.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "footprint.h"

namespace fh {

// Where a stream is optional, none means the host.
template <typename Stream>
class Order {
 public:
  // For each stream, the last of its results that is known to be complete.
  using Progress = std::map<Stream, uint64_t>;

  struct Result {
    const char *call, *name;
    Footprint memory;
    Stream stream;
    uint64_t number;
  };

  // A result in the memory that the stream has not waited for, or null.
  const Result* unready(const Footprint& memory, std::optional<Stream> stream) {
    for (const Result* result : near(memory)) {
      if (!(stream && is_within(*result, progress_[*stream])) && result->memory.overlaps(memory))
        return result;
    }
    return nullptr;
  }

  void note(const char* call, const char* name, const Footprint& memory, Stream stream) {
    // The new result was checked to come after these, so it stands for them.
    for (const Result* result : near(memory)) {
      if (memory.covers(result->memory)) remove(*result);
    }
    const uint64_t number = progress_[stream][stream] = ++results_so_far_;
    const Result& kept = by_stream_[stream]
                             .emplace(number, Result{call, name, memory, stream, number})
                             .first->second;
    by_place_[size_class(kept)].emplace(place_of(kept), &kept);
  }

  void forget(const Footprint& memory) {
    for (const Result* result : near(memory)) remove(*result);
  }

  // What an event that is recorded now stands for. It leaves out what the host knows too, so that
  // streams long gone cost nothing.
  Progress progress_of(Stream stream) {
    Progress& known = progress_[stream];
    std::erase_if(known,
                  [&](const auto& each) { return oldest(each.first, each.second) == nullptr; });
    return known;
  }

  void wait(const Progress& event, std::optional<Stream> stream) {
    for (const auto& [source, last] : event) {
      if (stream) {
        uint64_t& known = progress_[*stream][source];
        known = std::max(known, last);
      } else {
        while (const Result* result = oldest(source, last)) remove(*result);
      }
    }
  }

  void finish_all() {
    by_place_.clear();
    by_stream_.clear();
    progress_.clear();
  }

  void drop(Stream stream) { progress_.erase(stream); }

 private:
  using Place = std::pair<uintptr_t, uint64_t>;

  static Place place_of(const Result& result) { return {result.memory.begin(), result.number}; }
  // Bounds how far before some memory a result that meets it may begin.
  static uintptr_t size_class(const Result& result) {
    return std::bit_ceil(result.memory.end() - result.memory.begin());
  }
  static bool is_within(const Result& result, const Progress& progress) {
    const auto entry = progress.find(result.stream);
    return entry != progress.end() && entry->second >= result.number;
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
  const Result* oldest(Stream stream, uint64_t last) const {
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

  uint64_t results_so_far_ = 0;
  // The results that the host has not waited for. No call looks at all of them.
  std::unordered_map<Stream, std::map<uint64_t, Result>> by_stream_;
  std::map<uintptr_t, std::map<Place, const Result*>> by_place_;
  std::unordered_map<Stream, Progress> progress_;  // As seen by each stream.
};

}  // namespace fh
