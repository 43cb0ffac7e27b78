// The SwiGLU of one row.
#pragma once

#include "kernels/tiers.h"

namespace fh {

class Activation {
 public:
  // For a call with `count` results, whose rows all have this formula's type and variant.
  Activation(const Tier& tier, const GluRow& formula, int64_t count);

  // Returns the largest magnitude in `out`, NaN if there is one.
  float to_floats(GluRow row, int64_t width, float* out) const;
  // For a row without smoothing. `spare` has room for its floats.
  void to_type_of_x(const GluRow& row, int64_t width, float* spare, Target out) const;

 private:
  const Tier& tier_;
  const float* swishes_ = nullptr;
};

}  // namespace fh
