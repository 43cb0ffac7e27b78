// aclnnFusedInferAttentionScore, in all its versions.
#pragma once

#include <string>

#include "ops/attention/int8_cache.h"
#include "ops/attention/sequences.h"

namespace fh::attention {

struct FusedArguments {
  Tensor query;
  TensorList keys, values;
  OptionalTensor shift, mask, table, query_rope, key_rope, sinks;
  Lengths query_lengths, key_lengths;
  Antiquant both, key, value;
  int64_t heads, key_heads;
  double scale;
  int64_t before, after;
  const char* layout;
  int64_t sparse_mode, inner_precise, block_size;
  bool wants_log_sums;
  Tensor out;
  OptionalTensor log_sums;
};

// What a chip may take of these and Foothill does not, or nothing.
std::string lacking_in(const FusedArguments& given);

Problem problem_of(const FusedArguments& given);

}  // namespace fh::attention
