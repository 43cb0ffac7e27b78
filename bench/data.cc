#include "data.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "workloads.h"

namespace bench {
namespace {

using foothill::Shape;
using foothill::Tensor;

// A pool of prime length is repeated, because drawing every value would take longer than the runs.
template <typename Distribution>
std::vector<float> draw(const Shape& shape, Distribution distribution, float scale) {
  constexpr size_t kPool = 100'003;
  std::mt19937 engine(shape.back());
  std::vector<float> values(foothill::element_count(shape));
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = i < kPool ? distribution(engine) * scale : values[i - kPool];
  return values;
}

Tensor converted(aclDataType type, const Shape& shape, const std::vector<float>& values) {
  Tensor result(type, shape);
  shared_stream().run(FOOTHILL_OP(aclnnCast), Tensor(ACL_FLOAT, shape, values), type, result);
  return result;
}

}  // namespace

Tensor heavy_tailed(aclDataType type, const Shape& shape, float scale) {
  return converted(type, shape, draw(shape, std::student_t_distribution<float>(4), scale));
}

Tensor activations(aclDataType type, const Shape& shape, float scale) {
  std::vector<float> values = draw(shape, std::normal_distribution<float>(), scale);
  for (size_t row = 0; row < values.size(); row += shape.back()) {
    for (int64_t channel = 37; channel < shape.back(); channel += 100) values[row + channel] *= 50;
  }
  return converted(type, shape, values);
}

Tensor scales(aclDataType type, const Shape& shape, float typical) {
  return converted(type, shape, draw(shape, std::uniform_real_distribution<float>(1, 2), typical));
}

Tensor exponents(const Shape& shape) {
  const std::vector<float> values = draw(shape, std::uniform_real_distribution<float>(123, 128), 1);
  return {ACL_FLOAT8_E8M0, shape, std::vector<uint8_t>(values.begin(), values.end())};
}

std::span<const OddValues> odd_values() {
  static constexpr OddValues kAll[] = {
      {"zeros", [](float) { return 0.0F; }},
      {"subnormal", [](float u) { return (u - 0.5F) * 0x1p-126F; }},
      {"tiny", [](float u) { return (u - 0.5F) * 0x1p-119F; }},
      {"huge", [](float u) { return (u - 0.5F) * 0x1p127F; }},
      {"12 binades", [](float u) { return std::exp2(12 * u - 6); }},
      {"all binades", [](float u) { return std::exp2(250 * u - 125); }},
      {"Inf and NaN", [](float u) { return u < 0.5F ? INFINITY : NAN; }},
  };
  return kAll;
}

void overwrite(const Tensor& tensor, const OddValues& values) {
  const aclDataType type = tensor.dtype();
  if (tensor.data() == nullptr || type == ACL_INT32) return;
  std::vector<float> drawn = draw(tensor.shape(), std::uniform_real_distribution<float>(), 1);
  std::ranges::transform(drawn, drawn.begin(), values.at);
  if (type == ACL_FLOAT8_E8M0) {
    std::ranges::transform(drawn, static_cast<uint8_t*>(tensor.data()),
                           [](float value) { return std::bit_cast<uint32_t>(value) >> 23; });
  } else {
    std::memcpy(tensor.data(), converted(type, tensor.shape(), drawn).data(), tensor.bytes());
  }
}

Tensor copy_of(const Tensor& tensor, int64_t tile_width) {
  Tensor copy = tile_width == 0 ? Tensor(tensor.dtype(), tensor.shape())
                                : Tensor::nz(tensor.dtype(), tensor.shape(), tile_width);
  if (tile_width == 0) {
    std::memcpy(copy.data(), tensor.data(), tensor.bytes());
  } else {
    shared_stream().run(FOOTHILL_OP(aclnnNpuFormatCast), tensor, copy);
  }
  return copy;
}

}  // namespace bench
