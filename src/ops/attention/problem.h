// One call of attention, whichever entry point made it.
#pragma once

#include <vector>

#include "ops/attention/by_head.h"
#include "runtime/plan.h"

namespace fh::attention {

// Further than any key lies from any query.
inline constexpr int64_t kUnbounded = int64_t{1} << 50;

// Query i sees key j if i - before <= j <= i + after, and no mask hides it.
struct Sequence {
  int64_t first_query = 0, queries = 0, first_key = 0, keys = 0;
  int64_t before = kUnbounded, after = kUnbounded;
};

// Keys or values. An INT8 one stands for (code + offset) * scale.
struct Cached {
  std::vector<ByHead> tensors;  // One for all sequences, or one for each.
  ByHead scale, offset;
  bool tables_are_by_page = false;  // Otherwise their blocks are sequences.

  const ByHead& of(int64_t sequence) const { return tensors[tensors.size() > 1 ? sequence : 0]; }
};

struct Problem {
  ByHead query, query_rope, key_rope, out, log_sums;
  Cached keys, values;
  ByHead table;       // Its blocks are sequences, and its tokens their pages.
  ByHead mask, bias;  // Their columns are keys. The first hides, and the second is added.
  ByHead triangle;    // The template of a causal mask, which is only checked.
  ByHead sinks;
  ByHead unused_log_sum;  // Gets a zero.
  std::vector<Sequence> sequences;
  bool is_packed = false;  // All queries lie in one block.
  bool outputs_are_disjoint = true;
  float scale = 1;
};

// With `for_any_lengths`, its workspace is as large as any lengths of the sequences could need.
PlanPointer plan(Problem problem, bool for_any_lengths = false);

}  // namespace fh::attention
