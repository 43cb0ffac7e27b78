// Exact conversion between single values and codes, for any low-bit format and round mode.
#pragma once

#include <array>
#include <cstdint>

#include "numeric/dtype.h"

namespace fh {

class Codebook {
 public:
  // For any of kLowBitTypes.
  static const Codebook& of(aclDataType type);

  // A 4-bit format reads only the low four bits.
  float decode(uint8_t code) const { return values_[code]; }
  // `saturate` gives the largest finite value where the format would overflow to Inf or NaN.
  uint8_t encode(double value, RoundMode mode, bool saturate) const;

 private:
  struct Step {
    double magnitude;
    uint8_t code;
  };
  // The finite values of one sign in rising order, and then the one at which they overflow.
  struct Ladder {
    std::array<Step, 257> steps{};
    int finite = 0;
  };

  explicit Codebook(aclDataType type);
  Ladder ladder(aclDataType type, bool negative) const;

  std::array<float, 256> values_{};
  Ladder positive_, negative_;
  uint8_t nan_code_ = 0;
  bool only_positive_;
};

}  // namespace fh
