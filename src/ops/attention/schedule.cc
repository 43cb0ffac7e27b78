#include "ops/attention/schedule.h"

#include <algorithm>
#include <cmath>

namespace fh::attention {
namespace {

constexpr int64_t kMostDirectRows = 12;
// Of keys and values. Two steps then stay in the second-level cache.
constexpr int64_t kMostValuesInStep = 1 << 17, kFewestKeysInStep = 16;
// Shorter parts would not repay their merging.
constexpr double kShortestDirectPart = 128, kShortestPanelPart = 512;

// The keys that some of the queries from `first` to `last` see.
std::pair<int64_t, int64_t> keys_seen(const Sequence& sequence, int64_t first, int64_t last) {
  const int64_t begin = std::clamp<int64_t>(first - sequence.before, 0, sequence.keys);
  return {begin, std::clamp(last + sequence.after + 1, begin, sequence.keys)};
}

}  // namespace

Schedule::Schedule(const Problem& problem) {
  const int64_t key_heads = problem.keys.of(0).head.size;
  const int64_t columns = problem.query.column.size + problem.out.column.size;
  cuts_.reserve(problem.sequences.size());
  double all_keys = 0;
  for (int64_t i = 0; i < std::ssize(problem.sequences); ++i) {
    const Sequence& sequence = problem.sequences[i];
    const int64_t rows = sequence.queries * (problem.query.head.size / key_heads);
    if (rows == 0) continue;
    const bool is_direct = rows <= kMostDirectRows;
    const int64_t most_heads = is_direct ? kMostQueryRows / rows : 1;
    const int64_t heads = ceil_div(key_heads, ceil_div(key_heads, most_heads));
    const int64_t row_blocks = ceil_div(rows, kMostQueryRows);
    const int64_t tiles = ceil_div(key_heads, heads) * row_blocks;
    const auto [begin, end] = keys_seen(sequence, 0, sequence.queries - 1);
    int64_t step = kStepKeys;
    while (is_direct && step > kFewestKeysInStep && step * heads * columns > kMostValuesInStep)
      step /= 2;
    cuts_.push_back({i, heads, row_blocks, tiles, end - begin, step, is_direct});
    has_panels_ |= !is_direct;
    all_keys += static_cast<double>(tiles) * static_cast<double>(end - begin);
    cycles_ += static_cast<double>(end - begin + 16) * static_cast<double>(key_heads) *
               static_cast<double>(rows + 4) * static_cast<double>(columns) / 24;
  }
  for (Cut& cut : cuts_) {
    const double shortest = std::max(cut.is_direct ? kShortestDirectPart : kShortestPanelPart,
                                     std::ceil(all_keys / kMostPartials));
    cut.parts = static_cast<int64_t>(std::max(static_cast<double>(cut.span) / shortest, 1.0));
    cut.first_task = tasks_;
    cut.first_partial = partials_;
    tasks_ += cut.tiles * cut.parts;
    if (cut.parts > 1) partials_ += cut.tiles * cut.parts;
  }
}

Task Schedule::task(const Problem& problem, int64_t index) const {
  const Cut& cut = *--std::ranges::upper_bound(cuts_, index, {}, &Cut::first_task);
  const Sequence& sequence = problem.sequences[cut.sequence];
  const int64_t key_heads = problem.keys.of(0).head.size;
  const int64_t group = problem.query.head.size / key_heads;
  const int64_t tile = (index - cut.first_task) / cut.parts,
                part = (index - cut.first_task) % cut.parts;
  const int64_t first_head = tile / cut.row_blocks * cut.heads,
                first_row = tile % cut.row_blocks * kMostQueryRows;
  const int64_t rows = std::min(kMostQueryRows, sequence.queries * group - first_row);
  const auto [begin, end] = keys_seen(sequence, first_row / group, (first_row + rows - 1) / group);
  const int64_t steps = ceil_div(end - begin, kStepKeys);
  const auto start_of = [&, first = begin, last = end](int64_t which) {
    return std::min(first + steps * which / cut.parts * kStepKeys, last);
  };
  return {cut.sequence,
          first_head,
          std::min(cut.heads, key_heads - first_head),
          first_row,
          rows,
          start_of(part),
          start_of(part + 1),
          cut.step,
          cut.is_direct,
          part,
          cut.parts,
          cut.first_partial + tile * cut.parts};
}

}  // namespace fh::attention
