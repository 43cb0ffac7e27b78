#include "host.h"

#include <chrono>
#include <cmath>
#include <numeric>
#include <random>

namespace demo {

Floats gaussian(int64_t count, float deviation, unsigned seed) {
  // Picking from a pool is many times faster than drawing each of millions of weights.
  std::minstd_rand engine(seed);
  std::normal_distribution<float> normal(0, deviation);
  Floats pool(1 << 14), values(count);
  for (float& value : pool) value = normal(engine);
  for (float& value : values) value = pool[engine() % (1 << 14)];
  return values;
}

Floats linear(std::span<const float> x, std::span<const float> weight) {
  Floats y(weight.size() / x.size());
  for (size_t n = 0; n < y.size(); ++n)
    y[n] = std::transform_reduce(x.begin(), x.end(), &weight[n * x.size()], 0.0F);
  return y;
}

Floats swiglu(std::span<const float> row) {
  Floats y(row.size() / 2);
  for (size_t i = 0; i < y.size(); ++i) y[i] = row[i] / (1 + std::exp(-row[i])) * row[y.size() + i];
  return y;
}

double relative_error(std::span<const float> actual, std::span<const float> exact) {
  double error = 0, norm = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    error += std::pow(actual[i] - exact[i], 2);
    norm += std::pow(exact[i], 2);
  }
  return std::sqrt(error / norm);
}

Tensor to_device(Stream& stream, aclDataType type, const Shape& shape, const Floats& values) {
  const Tensor wide(ACL_FLOAT, shape, values);
  Tensor result(type, shape);
  stream.run(FOOTHILL_OP(aclnnCast), wide, type, result);
  stream.synchronize();
  return result;
}

Floats to_host(Stream& stream, const Tensor& tensor) {
  const Tensor wide(ACL_FLOAT, tensor.shape());
  stream.run(FOOTHILL_OP(aclnnCast), tensor, ACL_FLOAT, wide);
  return wide.download<float>();
}

double seconds_for(Stream& stream, const std::function<void()>& job) {
  std::vector<double> times;
  for (double total = 0; times.size() < 3 || total < 0.1; total += times.back()) {
    const auto start = std::chrono::steady_clock::now();
    job();
    stream.synchronize();
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

}  // namespace demo
