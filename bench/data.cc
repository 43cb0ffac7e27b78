#include "data.h"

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
