// The RMS norm of one head, for the operators that go on to rotate or cache it.
#pragma once

#include <cmath>

#include "ops/common/float_rows.h"

namespace fh {

class HeadNorm {
 public:
  HeadNorm(const Tensor& gamma, const OptionalTensor& beta, double epsilon, ScratchLayout& scratch)
      : gamma_(gamma, scratch),
        beta_(beta, scratch),
        width_(gamma.size(-1)),
        floats_(scratch.reserve(width_ * 4)),
        epsilon_(static_cast<float>(epsilon)) {}

  // Reads the tables, and returns the function norm(type, x, out) for one thread.
  auto bound_to(const Kernels& kernels, const Addresses& memory, uint8_t* share) const {
    auto* values = reinterpret_cast<float*>(share + floats_);
    const Affine tables{.type = ACL_FLOAT,
                        .x = values,
                        .scales = gamma_.read(kernels, memory, 0, share),
                        .offsets = beta_.read(kernels, memory, 0, share)};
    return [this, &kernels, values, tables](aclDataType type, const uint8_t* x, uint8_t* out) {
      const float squares = kernels.sum_squares({type, x}, width_, values);
      Affine how = tables;
      how.factor = 1 / std::sqrt(squares / static_cast<float>(width_) + epsilon_);
      kernels.narrowing_affine(how, width_, type, {out});
    };
  }

 private:
  FloatRows gamma_, beta_;
  int64_t width_, floats_;
  float epsilon_;
};

}  // namespace fh
