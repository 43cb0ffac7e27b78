// The SwiGLU of one row.
#pragma once

#include <optional>

#include "kernels/tiers.h"
#include "tensor/rows.h"

namespace fh {

class Activation {
 public:
  // For a call with `count` results, whose rows all have this formula's type and variant.
  Activation(const Tier& tier, const GluRow& formula, int64_t count);

  // For GluRow::pages, where that repays starting and rows `begin` to `end` of x lie end to end.
  static std::optional<Prefetcher> pages_of(const Rows& gate, int64_t width,
                                            const Addresses& memory, int64_t begin, int64_t end);

  // Returns the largest magnitude in `out`, NaN if there is one.
  float to_floats(GluRow row, int64_t width, float* out) const;
  // For a row without smoothing. `spare` has room for its floats.
  void to_type_of_x(const GluRow& row, int64_t width, float* spare, Target out) const;

 private:
  const Tier& tier_;
  const float* swishes_ = nullptr;
};

}  // namespace fh
