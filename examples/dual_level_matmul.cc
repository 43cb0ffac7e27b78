// Multiplies one row of FP4 activations with two rows of FP4 weights.
#include <cstdio>

#include "foothill/foothill.hpp"

int main() try {
  using foothill::Tensor;
  using Bytes = std::vector<uint8_t>;
  using Floats = std::vector<float>;
  constexpr int64_t kK = 64;
  foothill::Stream stream;

  // Code 1 is 0.5, 2 is 1, 4 is 2 and 0xB is -1.5; a byte holds two, the first in its low half.
  const Tensor x(ACL_FLOAT4_E2M1, {1, kK}, Bytes(kK / 2, 0x42));
  Bytes rows(kK, 0xB2);
  std::fill_n(rows.begin(), kK / 2, 0x11);
  const Tensor plain(ACL_INT8, {2, kK / 2}, rows), tiled = Tensor::nz(ACL_INT8, {2, kK / 2}, 32);
  stream.run(FOOTHILL_OP(aclnnNpuFormatCast), plain, tiled);

  // Level 0 is a float for each 512 values; level 1 is 2^(byte - 127) for each 32.
  const Tensor x_level0(ACL_FLOAT, {1, 1}, Floats{0.5F}), w_level0(ACL_FLOAT, {1, 2}, Floats{1, 3});
  const Tensor x_level1(ACL_FLOAT8_E8M0, {1, 1, 2}, Bytes{127, 128});
  const Tensor w_level1(ACL_FLOAT8_E8M0, {2, 1, 2}, Bytes{127, 127, 126, 126});
  const Tensor out(ACL_FLOAT16, {1, 2});
  stream.run(FOOTHILL_OP(aclnnDualLevelQuantMatmulWeightNz), x, tiled, x_level0, w_level0, x_level1,
             w_level1, nullptr, false, true, 512, 32, out);

  const std::vector<aclFloat16> result = out.download<aclFloat16>();
  const float first = aclFloat16ToFloat(result[0]), second = aclFloat16ToFloat(result[1]);
  std::printf("%g %g\n", first, second);
  return first == 36 && second == -72 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
