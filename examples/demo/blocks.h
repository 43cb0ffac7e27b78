// A gated feed-forward block: y = down(swiglu(gate_up(x))).
#pragma once

#include "layers.h"

namespace demo {

// With several experts the same numbers are read as that many narrower blocks, and each takes an
// equal run of the tokens.
struct FloatBlock {
  Floats gate_up = gaussian(2 * kIntermediate * kHidden, 0.02F, 1);
  Floats down = gaussian(kHidden * kIntermediate, 0.02F, 2);

  Floats forward(std::span<const float> token, int64_t expert, int64_t experts) const;
};

inline int64_t tokens_per_expert(int64_t tokens, int64_t experts) {
  return (tokens + experts - 1) / experts;
}

// Quantize, int8 matmul, fused SwiGLU, int8 matmul.
class Int8Block final : public Linear {
 public:
  Int8Block(Stream& stream, const FloatBlock& block, int64_t experts);
  std::function<void()> bind(Stream& stream, const Tensor& x, const Tensor& y) const override;
  size_t bytes() const override;

 private:
  int64_t experts_, width_;
  Int8Rows gate_up_, down_;
};

// Two layers of one kind, with the SwiGLU between them in float on the host.
template <typename Layer>
class UnfusedBlock final : public Linear {
 public:
  UnfusedBlock(Stream& stream, const FloatBlock& block)
      : gate_up_(stream, block.gate_up, 2 * kIntermediate, kHidden),
        down_(stream, block.down, kHidden, kIntermediate) {}

  std::function<void()> bind(Stream& stream, const Tensor& x, const Tensor& y) const override {
    const int64_t tokens = x.shape()[0];
    const Tensor both(ACL_BF16, {tokens, 2 * kIntermediate}),
        gated(ACL_BF16, {tokens, kIntermediate});
    const Tensor wide_both(ACL_FLOAT, both.shape()), wide_gated(ACL_FLOAT, gated.shape());
    return [=, &stream, first = gate_up_.bind(stream, x, both),
            second = down_.bind(stream, gated, y)] {
      first();
      stream.run(FOOTHILL_OP(aclnnCast), both, ACL_FLOAT, wide_both);
      const Floats rows = wide_both.download<float>();
      Floats activated;
      for (int64_t token = 0; token < tokens; ++token) {
        const Floats row =
            swiglu(std::span(rows).subspan(token * 2 * kIntermediate, 2 * kIntermediate));
        activated.insert(activated.end(), row.begin(), row.end());
      }
      wide_gated.upload(activated);
      stream.run(FOOTHILL_OP(aclnnCast), wide_gated, ACL_BF16, gated);
      second();
    };
  }
  size_t bytes() const override { return gate_up_.bytes() + down_.bytes(); }

 private:
  Layer gate_up_, down_;
};

}  // namespace demo
