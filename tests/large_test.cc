// Tensors of more than 2^31 elements. They need 10 GB, so only `make test-large` runs them.
#include <cstring>

#include "support/calls.h"

namespace {

using namespace support;
using foothill::Tensor;

constexpr int64_t kColumns = 4096, kRows = (int64_t{1} << 31) / kColumns + 70;
// Rows repeat with a prime period, so an index that wraps lands on other data.
constexpr int64_t kPeriod = 61;

Tensor repeated(const Data& rows) {
  Shape shape = rows.shape;
  shape[0] = kRows;
  Tensor tensor(rows.type, shape);
  const std::vector<uint8_t> bytes = Placed(rows).bytes();
  for (size_t done = 0; done < tensor.bytes(); done += bytes.size()) {
    std::memcpy(static_cast<uint8_t*>(tensor.data()) + done, bytes.data(),
                std::min(bytes.size(), tensor.bytes() - done));
  }
  return tensor;
}

// Checks that the tensor repeats with the period, and returns one period.
Data period_of(const Tensor& tensor, const Shape& shape) {
  const auto* bytes = static_cast<const uint8_t*>(tensor.data());
  const size_t size = foothill::byte_count(tensor.dtype(), reference::count_of(shape));
  EXPECT_EQ(std::memcmp(bytes, bytes + size, tensor.bytes() - size), 0);
  return from_bytes(tensor.dtype(), shape, {bytes, size});
}

TEST(DISABLED_Large, Swiglu) {
  foothill::Stream stream;
  Random random(1);
  const reference::Swiglu op{.x = random.activations(ACL_BF16, {kPeriod, 2 * kColumns})};
  const Tensor y(ACL_INT8, {kRows, kColumns}), scale(ACL_FLOAT, {kRows});
  stream.run(FOOTHILL_OP(aclnnDequantSwigluQuant), repeated(op.x), nullptr, nullptr, nullptr,
             nullptr, nullptr, nullptr, true, "dynamic", y, scale);
  EXPECT_TRUE(rounds_sums(period_of(y, op.y_shape()), op.compute().unrounded, 1e-5));
}

TEST(DISABLED_Large, Packer) {
  foothill::Stream stream;
  Random random(1);
  const Data rows = random.uniform(ACL_INT32, {kPeriod, kColumns}, -8.9, 7.9);
  const Tensor tiled = Tensor::nz(ACL_INT4, {kRows, kColumns}, 64);
  stream.run(FOOTHILL_OP(aclnnConvertWeightToINT4Pack), repeated(rows), tiled);
  const auto* bytes = static_cast<const uint8_t*>(tiled.data());
  for (int64_t index = kRows * kColumns - 1; index >= 0; index -= 997) {
    const int64_t position = reference::nz_position(tiled.shape(), 64, index);
    ASSERT_EQ(bytes[position / 2] >> position % 2 * 4 & 15, rows.codes[index % rows.count()] % 16)
        << index;
  }
}

TEST(DISABLED_Large, DualLevelMatmul) {
  foothill::Stream stream;
  Random random(1);
  const Data x = random.any_codes(ACL_FLOAT4_E2M1, {1, kColumns}),
             x_level0 = random.uniform(ACL_FLOAT, {1, 8}, 0, 1),
             x_level1 = random.codes_between(ACL_FLOAT8_E8M0, {1, 64, 2}, 124, 128);
  const Data w = random.any_codes(ACL_FLOAT4_E2M1, {kPeriod, kColumns}),
             level0 = random.uniform(ACL_FLOAT, {kPeriod, 8}, 0, 1),
             level1 = random.codes_between(ACL_FLOAT8_E8M0, {kPeriod, 64, 2}, 124, 128);
  const Tensor tiled = Tensor::nz(ACL_FLOAT4_E2M1, {kRows, kColumns}, 64),
               out(ACL_BF16, {1, kRows});
  stream.run(FOOTHILL_OP(aclnnNpuFormatCast), repeated(w), tiled);
  stream.run(FOOTHILL_OP(aclnnDualLevelQuantMatmulWeightNz), Placed(x), tiled, Placed(x_level0),
             repeated(level0).transposed(), Placed(x_level1), repeated(level1), nullptr, false,
             true, 512, 32, out);
  EXPECT_TRUE(
      near_sums(period_of(out, {kPeriod}),
                reference::matmul(reference::dequantize_mx(w, level1, level0), w.shape,
                                  reference::dequantize_mx(x, x_level1, x_level0), {kColumns, 1}),
                148 * 0x1p-24));
}

}  // namespace
