// Runs of consecutive rows that share a row of an operator's tables.
#pragma once

#include <algorithm>
#include <span>

#include "runtime/threads.h"

namespace fh {

// The rows from the previous segment's end up to this one's.
struct Segment {
  int64_t end, group;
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
