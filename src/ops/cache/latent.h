// Writing the cache of latent attention, which has one normed and one rotated row for each token.
#pragma once

#include "runtime/plan.h"

namespace fh {

struct LatentCacheArguments {
  Tensor kv, gamma, cos, sin, index, rope_cache, latent_cache;
  OptionalTensor rope_scale, latent_scale;
  std::array<OptionalTensor, 2> offsets;
  double epsilon;
  const char* cache_mode;
  bool returns_rows;
  OptionalTensor rope_out, latent_out;
};

PlanPointer plan_latent_cache(const LatentCacheArguments& arguments);

}  // namespace fh
