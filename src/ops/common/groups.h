// Runs of consecutive rows that share a row of an operator's tables.
//
// Their sizes are data, which may not exist until the second phase, so they are read and checked
// there, before anything is written.
#pragma once

#include <algorithm>
#include <span>

#include "ops/common/elements.h"
#include "runtime/threads.h"

namespace fh {

// The rows from the previous segment's end up to this one's.
struct Segment {
  int64_t end, group;
};

class Groups {
 public:
  enum class List {
    kCounts,  // Or, with two columns, pairs of a group and a count. They may leave rows over.
    kTotals,  // Running totals, which end at the last row.
    kPartialTotals,  // They may leave rows over.
  };

  Groups() = default;
  // `list` is INT32 or INT64, and not empty. Without one, all of x's rows are group 0.
  Groups(const OptionalTensor& list, List kind, int64_t rows);

  std::vector<Segment> read(const Addresses& memory) const;

 private:
  void read_counts(const Addresses& memory, std::span<Segment> segments) const;
  void read_totals(const Addresses& memory, std::span<Segment> segments) const;

  Elements entries_;
  List kind_ = List::kCounts;
  int64_t rows_ = 0, count_ = 1;
};

// Calls body(group, begin, end, thread) over the rows of all segments.
template <typename Body>
void parallel_segments(int threads, std::span<const Segment> segments, const Body& body) {
  parallel_ranges(threads, segments.back().end, [&](int64_t begin, int64_t end, int thread) {
    for (auto segment = std::upper_bound(segments.begin(), segments.end(), begin,
                                         [](int64_t row, const Segment&s) { return row < s.end; });
         begin < end; ++segment) {
      const int64_t stop = std::min(end, segment->end);
      if (stop > begin) body(segment->group, begin, stop, thread);
      begin = stop;
    }
  });
}

}  // namespace fh
