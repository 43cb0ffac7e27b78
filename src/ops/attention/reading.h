// Finds the rows of a step, and widens them to floats.
#pragma once

#include <array>

#include "ops/attention/problem.h"

namespace fh::attention {

using Pointers = std::array<const uint8_t*, kStepKeys>;
static_assert(kStepKeys == kMostQueryRows);

// Rows a power of two apart would crowd a few sets of the cache.
inline int64_t pitch_for(int64_t width) { return width | kColumnGroup; }

// Head 0's rows for `count` of a sequence's keys, from `first` on. The last fills the rest of the
// step. `table` may be absent.
void locate_keys(const Addresses& memory, const ByHead& tensor, const ByHead& table,
                 const Sequence& sequence, int64_t first, int64_t count, Pointers& rows);

// Of `rows`, the tensor gives the type and the offset.
void widen_rows(const AttentionKernels& kernels, const ByHead& tensor, Widening rows, int64_t head,
                int64_t first_column, float* to, int64_t pitch);

// Every block that the sequences fill lies in the cache.
void require_pages(const Addresses& memory, const ByHead& table, const ByHead& cache,
                   const std::vector<Sequence>& sequences);

}  // namespace fh::attention
