// What differs between processors that have the same instructions. It changes only speed, and the
// order of some float sums.
#pragma once

#include <span>
#include <string_view>

namespace fh {

// How a long run of memory is read fastest.
enum class Fetching {
  kInOrder,
  // As a few streams that lie far apart and take short steps in turn.
  kInStreams,
  // In order, while prefetching a line from each of eight pages in turn.
  kAcrossPages,
};

struct Host {
  const char* name;
  Fetching fetching = Fetching::kInOrder;
  bool long_reads = false;         // It streams fastest in long runs, into the second-level cache.
  bool large_first_level = false;  // That cache has 48 KB.
  std::string_view slow_tier;  // It is faster with the tier below, so gets this one only by name.
  struct {
    unsigned first, last;  // As cpu_model() gives them.
  } models[4];

  // Whether a stream is best prefetched into the first-level cache.
  bool prefetches_near() const { return large_first_level && !long_reads; }
};

// The first is for every model that no other lists.
std::span<const Host> hosts();
const Host& host_of(unsigned model);

}  // namespace fh
