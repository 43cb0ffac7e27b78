// Turns one row of an int8 matmul's sums into the next layer's int8 input.
#include <cmath>
#include <cstdio>

#include "foothill/foothill.hpp"

int main() try {
  using foothill::Tensor;
  foothill::Stream stream;

  // Times their scales, the gates are 1, -1, 2, 0.5 and the linear half is 3, 2, -1, 4.
  const Tensor sums(ACL_INT32, {1, 8},
                    std::vector<int32_t>{100, -100, 200, 50, 300, 200, -100, 400});
  const Tensor weight_scale(ACL_FLOAT, {8}, std::vector<float>(8, 0.01F));
  const Tensor y(ACL_INT8, {1, 4}), scale(ACL_FLOAT, {1});
  stream.run(FOOTHILL_OP(aclnnDequantSwigluQuantV2), sums, weight_scale, nullptr, nullptr, nullptr,
             nullptr, nullptr,
             /*activateLeft=*/true, "dynamic", ACL_INT8, "rint", /*activateDim=*/-1,
             /*swigluMode=*/0, 7.0, 1.702, 1.0, y, scale);

  const std::vector<int8_t> codes = y.download<int8_t>();
  const double step = scale.download<float>()[0];
  for (const int8_t code : codes) std::printf("%4d x %.5f = %6.3f\n", code, step, code * step);
  return std::abs(codes[0] * step - 3 / (1 + std::exp(-1))) < step ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
