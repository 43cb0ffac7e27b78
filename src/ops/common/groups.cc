#include "ops/common/groups.h"

#include "base/error.h"

namespace fh {

Groups::Groups(const OptionalTensor& list, List kind, int64_t rows, ScratchLayout& scratch)
    : name_(list ? list->name : ""),
      entries_(Rows::of_elements(list)),
      kind_(kind),
      rows_(rows),
      count_(list ? list->size(0) : 1),
      segments_(scratch.reserve(count_ * static_cast<int64_t>(sizeof(Segment)))) {}

std::span<const Segment> Groups::read(const Addresses& memory, uint8_t* share) const {
  const std::span segments(reinterpret_cast<Segment*>(share + segments_), count_);
  segments[0] = {rows_, 0};
  if (entries_)
    kind_ == List::kTotals ? read_totals(memory, segments) : read_counts(memory, segments);
  return segments;
}

int64_t Groups::entry(const Addresses& memory, int64_t index) const {
  const uint8_t* address = entries_.row(memory, index).address();
  return entries_.dtype() == ACL_INT32 ? load_unaligned<int32_t>(address)
                                       : load_unaligned<int64_t>(address);
}

void Groups::read_counts(const Addresses& memory, std::span<Segment> segments) const {
  const bool pairs = entries_.count() > count_;
  int64_t total = 0;
  for (int64_t i = 0; i < count_; ++i) {
    const int64_t group = pairs ? entry(memory, 2 * i) : i;
    const int64_t count = entry(memory, pairs ? 2 * i + 1 : i);
    require(count >= 0, "{} gives entry {} a count of {}; counts must not be negative", name_, i,
            count);
    require(count <= rows_ - total,
            "{} gives entry {} a count of {}, after {} rows; the counts are not running totals, "
            "and must sum to at most x's {} rows",
            name_, i, count, total, rows_);
    require(count == 0 || (group >= 0 && group < count_),
            "{} gives entry {} the group {}; it must be 0 to {}", name_, i, group, count_ - 1);
    total += count;
    segments[i] = {total, group};
  }
}

void Groups::read_totals(const Addresses& memory, std::span<Segment> segments) const {
  int64_t previous = 0;
  for (int64_t group = 0; group < count_; ++group) {
    const int64_t end = entry(memory, group);
    require(end >= previous,
            "{} has {} at entry {}, after {}; it holds running totals, which must not decrease",
            name_, end, group, previous);
    segments[group] = {previous = end, group};
  }
  require(previous == rows_, "{} ends at {}; it holds running totals, and must end at x's {} rows",
          name_, previous, rows_);
}

}  // namespace fh
