#pragma once

#include "runtime/plan.h"

namespace fh {

enum class RowForm { kCopy, kStatic, kDynamic, kMx };
enum class CountForm { kTotals, kCounts, kPairs };

// What all the sorting operators do, once their arguments are checked.
struct SortJob {
  Tensor x, experts;  // [R, H], and K for each token.
  Tensor rows;        // [Q, H], or [E, C, H] with a capacity.
  Tensor index;
  // Other experts are dropped, or with `refuses_others` are an error.
  int64_t lowest = INT64_MIN, highest = INT64_MAX;
  bool refuses_others = false;
  int64_t capacity = 0;
  bool index_by_position = false;
  OptionalTensor counts;
  CountForm count_form = CountForm::kTotals;
  RowForm form = RowForm::kCopy;
  OptionalTensor scale, offset, row_scales;
  OptionalTensor row_numbers, sorted_experts;  // Of the first version.
};

PlanPointer make_sort_plan(const SortJob& job);

}  // namespace fh
