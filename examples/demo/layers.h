// A linear layer in each scheme, quantized from float weights [N, K].
#pragma once

#include "host.h"

namespace demo {

// INT8 with a scale for each row; for weights and for activations.
struct Int8Rows {
  Tensor codes, scales;

  explicit Int8Rows(const Shape& shape)
      : codes(ACL_INT8, shape), scales(ACL_FLOAT, Shape(shape.begin(), shape.end() - 1)) {}
  void quantize(Stream& stream, const Tensor& x) const {
    stream.run(FOOTHILL_OP(aclnnDynamicQuant), x, nullptr, codes, scales);
  }
};

class Linear {
 public:
  virtual ~Linear() = default;
  // Returns a job that computes y from x, both BFLOAT16.
  virtual std::function<void()> bind(Stream& stream, const Tensor& x, const Tensor& y) const = 0;
  virtual size_t bytes() const = 0;
};

// W4A16: symmetric INT4 in groups, packed into NZ tiles.
class Int4Linear final : public Linear {
 public:
  Int4Linear(Stream& stream, const Floats& weight, int64_t n, int64_t k);
  std::function<void()> bind(Stream& stream, const Tensor& x, const Tensor& y) const override;
  size_t bytes() const override { return packed_.bytes() + scales_.bytes(); }
  double pack_seconds() const { return pack_seconds_; }

 private:
  Tensor packed_, scales_;
  double pack_seconds_;
};

// W4A4: both sides MXFP4 with two levels of scales.
class DualLevelLinear final : public Linear {
 public:
  DualLevelLinear(Stream& stream, const Floats& weight, int64_t n, int64_t k);
  std::function<void()> bind(Stream& stream, const Tensor& x, const Tensor& y) const override;
  size_t bytes() const override { return tiles_.bytes() + level0_.bytes() + level1_.bytes(); }

 private:
  Tensor tiles_, level0_, level1_;
};

}  // namespace demo
