#include "ops/common/groups.h"

#include "base/error.h"

namespace fh {

Groups::Groups(const OptionalTensor& list, List kind, int64_t rows)
    : entries_(list), kind_(kind), rows_(rows), count_(list ? list->size(0) : 1) {}

std::vector<Segment> Groups::read(const Addresses& memory) const {
  std::vector<Segment> segments(count_, {rows_, 0});
  if (entries_)
    kind_ == List::kCounts ? read_counts(memory, segments) : read_totals(memory, segments);
  return segments;
}

void Groups::read_counts(const Addresses& memory, std::span<Segment> segments) const {
  const bool pairs = entries_.count() > count_;
  int64_t total = 0;
  for (int64_t i = 0; i < count_; ++i) {
    const int64_t group = pairs ? entries_.integer(memory, 2 * i) : i;
    const int64_t count = entries_.integer(memory, pairs ? 2 * i + 1 : i);
    require(count >= 0, "{} gives entry {} a count of {}; counts must not be negative",
            entries_.name(), i, count);
    require(count <= rows_ - total,
            "{} gives entry {} a count of {}, after {} rows; the counts are not running totals, "
            "and must sum to at most x's {} rows",
            entries_.name(), i, count, total, rows_);
    require(count == 0 || (group >= 0 && group < count_),
            "{} gives entry {} the group {}; it must be 0 to {}", entries_.name(), i, group,
            count_ - 1);
    total += count;
    segments[i] = {total, group};
  }
}

void Groups::read_totals(const Addresses& memory, std::span<Segment> segments) const {
  int64_t previous = 0;
  for (int64_t group = 0; group < count_; ++group) {
    const int64_t end = entries_.integer(memory, group);
    require(end >= previous,
            "{} has {} at entry {}, after {}; it holds running totals, which must not decrease",
            entries_.name(), end, group, previous);
    require(kind_ == List::kTotals || end <= rows_,
            "{} has {} at entry {}; it holds running totals, which must not pass x's {} rows",
            entries_.name(), end, group, rows_);
    segments[group] = {previous = end, group};
  }
  require(kind_ != List::kTotals || previous == rows_,
          "{} ends at {}; it holds running totals, and must end at x's {} rows", entries_.name(),
          previous, rows_);
}

}  // namespace fh
