// The SwiGLU of one row.
#pragma once

#include <optional>

#include "kernels/kernels.h"
#include "tensor/rows.h"

namespace fh {

class Activation {
 public:
  Activation(const Kernels& kernels, const Host& host) : kernels_(kernels), host_(host) {}

  // For GluRow::pages, where that repays starting and rows `begin` to `end` of x lie end to end.
  std::optional<Prefetcher> pages_of(const Rows& gate, int64_t width, const Addresses& memory,
                                     int64_t begin, int64_t end) const;

  // Returns the largest magnitude in `out`, NaN if there is one.
  float to_floats(GluRow row, int64_t width, float* out) const;

 private:
  const Kernels& kernels_;
  const Host& host_;
};

}  // namespace fh
