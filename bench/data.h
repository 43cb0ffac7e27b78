#pragma once

#include <span>

#include "foothill/foothill.hpp"

namespace bench {

// Student's t with four degrees of freedom, times `scale`.
foothill::Tensor heavy_tailed(aclDataType type, const foothill::Shape& shape, float scale);
// Gaussian times `scale`, with one channel in a hundred 50 times the rest.
foothill::Tensor activations(aclDataType type, const foothill::Shape& shape, float scale = 1);
// Uniform from `typical` to twice that.
foothill::Tensor scales(aclDataType type, const foothill::Shape& shape, float typical);
// E8M0 bytes up to four below 1.
foothill::Tensor exponents(const foothill::Shape& shape);

// Values that may slow a kernel down. `at` takes a number from 0 to 1.
struct OddValues {
  const char* name;
  float (*at)(float position);
};
std::span<const OddValues> odd_values();
// Leaves a tensor of integers as it is.
void overwrite(const foothill::Tensor& tensor, const OddValues& values);

// The same values in other memory: ND for a tile width of 0, else NZ.
foothill::Tensor copy_of(const foothill::Tensor& tensor, int64_t tile_width = 0);

}  // namespace bench
