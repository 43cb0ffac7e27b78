// The rotary embeddings: each entry point's arguments, checked and put as one kind of job.
#pragma once

#include "runtime/plan.h"

namespace fh {

struct RotaryEmbeddingArguments {
  Tensor x, cos, sin;
  int64_t mode;
  OptionalTensor matrix;
  Tensor out;
};

PlanPointer plan_rotary_embedding(const RotaryEmbeddingArguments& arguments);

struct ApplyRotaryArguments {
  Tensor query, key, cos, sin;
  int64_t layout;
  const char* mode;
};

PlanPointer plan_apply_rotary(const ApplyRotaryArguments& arguments);

struct RopeWithCacheArguments {
  Tensor positions, query, key, table;
  Shape sections;
  int64_t head_size;
  bool pairs_halves;
  int64_t cache_mode;
  Tensor query_out, key_out;
};

PlanPointer plan_rope_with_cache(const RopeWithCacheArguments& arguments);

struct InterleaveRopeArguments {
  Tensor x, cos, sin, out;
};

PlanPointer plan_interleave_rope(const InterleaveRopeArguments& arguments);

// The width of latent attention's rotary part.
inline constexpr int64_t kLatentRopeWidth = 64;

// Checks the cosines and sines of that part of x, which is [B, N, S, any width].
void require_latent_angles(const Tensor& cos, const Tensor& sin, const Tensor& x);

struct RopeInPlaceArguments {
  OptionalTensor positions;
  Tensor query, key, table;
  OptionalTensor sin;
  int64_t head_size;
  bool pairs_halves;
};

PlanPointer plan_rope_in_place(const RopeInPlaceArguments& arguments);

struct SplitNormRopeArguments {
  Tensor qkv, positions, table, query_gamma, key_gamma;
  OptionalTensor query_beta, key_beta;
  double epsilon;
  Tensor query_out, key_out, value_out;
};

PlanPointer plan_split_norm_rope(const SplitNormRopeArguments& arguments);

}  // namespace fh
