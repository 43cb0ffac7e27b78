// Writing tokens to the slots of a paged cache, and gathering sequences from it.
#pragma once

#include "runtime/plan.h"

namespace fh {

struct CacheScatterArguments {
  Tensor key, key_cache, slots, value, value_cache;
  std::array<OptionalTensor, 3> compression;
  const char *cache_mode, *scatter_mode;
  Shape strides, offsets;
};

PlanPointer plan_cache_scatter(const CacheScatterArguments& arguments);

struct CacheGatherArguments {
  Tensor key_cache, value_cache, table, lengths, key, value;
  OptionalTensor starts;
  const char* cache_mode;
  bool are_totals;
};

PlanPointer plan_cache_gather(const CacheGatherArguments& arguments);

}  // namespace fh
