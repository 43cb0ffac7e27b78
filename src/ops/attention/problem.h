// One call of attention, whichever entry point made it.
#pragma once

#include <vector>

#include "ops/attention/by_head.h"
#include "runtime/plan.h"

namespace fh::attention {

inline constexpr int64_t kRotaryWidth = 64, kLatentWidth = 512;
inline constexpr int64_t kTemplate = 2048;  // The side of the causal modes' mask.
// Further than any key lies from any query.
inline constexpr int64_t kUnbounded = int64_t{1} << 50;

// Query i sees key j if i - before <= j <= i + after, and no mask hides it.
struct Sequence {
  int64_t block = 0;  // Its place in the batch.
  int64_t first_query = 0, queries = 0, first_key = 0, keys = 0;
  int64_t before = kUnbounded, after = kUnbounded;
  const int32_t* chosen = nullptr;  // If given, key j lies at this position.
};

// Keys or values. An INT8 one stands for (code + offset) * scale.
struct Cached {
  std::vector<ByHead> tensors;  // One for all sequences, or one for each.
  ByHead scale, offset;
  bool tables_are_by_page = false;  // Otherwise their blocks are sequences.

  const ByHead& of(int64_t sequence) const { return tensors[tensors.size() > 1 ? sequence : 0]; }
};

struct Problem {
  ByHead query, query_rope, key_rope, out;
  ByHead log_sums, peaks, totals;  // Of each row's softmax.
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

// Calls use(block, token) for each query of `tensor` that lies past its sequence's length.
template <typename Use>
void for_each_padding_token(const ByHead& tensor, const std::vector<Sequence>& sequences,
                            bool is_packed, const Use& use) {
  for (int64_t block = 0; block < tensor.block.size; ++block) {
    const Sequence last = sequences.empty() ? Sequence{}
                          : is_packed       ? sequences.back()
                                            : sequences[block];
    for (int64_t token = last.first_query + last.queries; token < tensor.token.size; ++token)
      use(block, token);
  }
}

// With `for_any_lengths`, its workspace is as large as any lengths of the sequences could need.
PlanPointer plan(Problem problem, bool for_any_lengths = false);

}  // namespace fh::attention
