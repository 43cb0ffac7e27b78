// Calls of the fused attention, and random ones with their results by its definition.
#pragma once

#include "support/harness.h"

namespace support {

struct AttentionCall {
  Placed query{ACL_BF16, {1, 2, 2, 16}};
  std::vector<Placed> keys{Placed(ACL_BF16, {1, 3, 1, 16})}, values = keys;
  Placed shift, mask, table, query_rope, key_rope, sinks, padding;
  std::array<Placed, 2> scales, offsets;  // The keys' and the values'.
  std::array<int64_t, 2> modes{};
  Shape query_lengths, key_lengths;
  int64_t heads = 2, key_heads = 1, before = INT32_MAX, after = INT32_MAX, sparse_mode = 0,
          page = 0, inner_precise = 0;
  double scale = 1;
  std::string layout = "BSND";
  Placed out{Data(ACL_BF16, {1, 2, 2, 16}, {7})}, log_sums;
  int version = 4;
  bool asks_for_most_workspace = false;

  Outcome run() const;
  bool wrote_nothing() const { return out.is_untouched(); }
};

struct AttentionCase {
  AttentionCall call;
  std::vector<Sum> out, log_sums;
};

// The template of the causal modes.
const Placed& triangle();

// Ragged sequences with up to so many keys, in any layout, cache, mask and mode.
AttentionCase random_attention(Random& random, int64_t most_keys);

}  // namespace support
