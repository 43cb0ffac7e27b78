// The attention of the vendor's ATB library, on packed queries.
#pragma once

#include "ops/attention/sequences.h"

namespace fh::attention {

struct AtbArguments {
  Tensor query, key, value;
  OptionalTensor table, mask;
  Lengths lengths;
  int64_t heads, key_heads;
  double scale;
  Tensor out;
};

// With a table, one query for each sequence on a paged cache. Otherwise each sequence on itself.
Problem problem_of(const AtbArguments& given);

}  // namespace fh::attention
