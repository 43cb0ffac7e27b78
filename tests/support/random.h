#pragma once

#include <cmath>
#include <initializer_list>
#include <random>

#include "reference/data.h"

namespace support {

using reference::Data;
using reference::Shape;

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  int64_t between(int64_t lowest, int64_t highest) {
    return lowest + static_cast<int64_t>(bits() % (highest - lowest + 1));
  }
  bool one_in(int64_t odds) { return between(1, odds) == 1; }
  template <typename T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[bits() % options.size()];
  }

  // A size up to `highest`: as often tiny, or a multiple of `step`, as anything else.
  int64_t size(int64_t highest, int64_t step = 32) {
    const int64_t kind = between(0, 3);
    if (kind == 0) return between(1, std::min<int64_t>(highest, 5));
    return kind == 1 && highest >= step ? step * between(1, highest / step) : between(1, highest);
  }

  template <typename Draw>
  Data fill(aclDataType type, const Shape& shape, const Draw& draw) {
    Data data(type, shape);
    for (uint64_t& code : data.codes) code = reference::cast(type, draw());
    return data;
  }
  Data uniform(aclDataType type, const Shape& shape, double lowest, double highest) {
    return fill(type, shape,
                [&] { return std::uniform_real_distribution(lowest, highest)(engine_); });
  }
  // Gaussian, with a few zeros, a few tiny values and a few 50 times the rest.
  Data activations(aclDataType type, const Shape& shape, double deviation = 1) {
    return fill(type, shape, [&] {
      const int64_t kind = between(0, 99);
      return std::normal_distribution(0.0, deviation)(engine_) * (kind == 0   ? 50
                                                                  : kind == 1 ? 1e-5
                                                                  : kind == 2 ? 0
                                                                              : 1);
    });
  }
  Data any_codes(aclDataType type, const Shape& shape) {
    Data data(type, shape);
    for (uint64_t& code : data.codes) code = bits() >> (64 - reference::bits_of(type));
    return data;
  }
  Data finite_codes(aclDataType type, const Shape& shape) {
    Data data = any_codes(type, shape);
    for (uint64_t& code : data.codes) {
      if (!std::isfinite(reference::decode(type, code))) code = 0;
    }
    return data;
  }
  Data codes_between(aclDataType type, const Shape& shape, int64_t lowest, int64_t highest) {
    Data data(type, shape);
    for (uint64_t& code : data.codes) code = between(lowest, highest);
    return data;
  }

 private:
  std::mt19937_64 engine_;
};

inline aclDataType any_float(Random& random) {
  return random.pick({ACL_FLOAT, ACL_FLOAT16, ACL_BF16});
}

}  // namespace support
