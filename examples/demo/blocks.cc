#include "blocks.h"

namespace demo {
namespace {

// Entries first.. of a tensor's first axis; with no count, that one entry without the axis.
Tensor slice(const Tensor& tensor, int64_t first, int64_t count = 0) {
  Shape shape = tensor.shape();
  const int64_t offset = first * foothill::row_major_strides(shape)[0];
  shape[0] = count;
  if (count == 0) shape.erase(shape.begin());
  return tensor.view(shape, foothill::row_major_strides(shape), offset);
}

}  // namespace

Floats FloatBlock::forward(std::span<const float> token, int64_t expert, int64_t experts) const {
  const auto part = [&](const Floats& weight) {
    return std::span(weight).subspan(weight.size() / experts * expert, weight.size() / experts);
  };
  return linear(swiglu(linear(token, part(gate_up))), part(down));
}

Int8Block::Int8Block(Stream& stream, const FloatBlock& block, int64_t experts)
    : experts_(experts),
      width_(kIntermediate / experts),
      gate_up_({experts, 2 * width_, kHidden}),
      down_({experts, kHidden, width_}) {
  const Tensor gate_up = to_device(stream, ACL_BF16, gate_up_.codes.shape(), block.gate_up),
               down = to_device(stream, ACL_BF16, down_.codes.shape(), block.down);
  gate_up_.quantize(stream, gate_up);
  down_.quantize(stream, down);
  stream.synchronize();
}

size_t Int8Block::bytes() const {
  return gate_up_.codes.bytes() + gate_up_.scales.bytes() + down_.codes.bytes() +
         down_.scales.bytes();
}

std::function<void()> Int8Block::bind(Stream& stream, const Tensor& x, const Tensor& y) const {
  const int64_t tokens = x.shape()[0], share = tokens_per_expert(tokens, experts_);
  Shape counts(experts_);
  for (int64_t token = 0; token < tokens; ++token) ++counts[token / share];
  const Int8Rows input(x.shape()), gated({tokens, width_});
  const Tensor sums(ACL_INT32, {tokens, 2 * width_}),
      group_index = experts_ > 1 ? Tensor(ACL_INT64, {experts_}, counts) : Tensor(),
      weight_scales = experts_ > 1 ? gate_up_.scales : slice(gate_up_.scales, 0);

  return [=, this, &stream] {
    const auto multiply = [&](const Tensor& rows, const Tensor& row_scales, const Int8Rows& weight,
                              const Tensor& out) {
      for (int64_t expert = 0; expert < experts_ && counts[expert] > 0; ++expert) {
        const auto own = [&](const Tensor& tensor) {
          return tensor.data() != nullptr ? slice(tensor, expert * share, counts[expert]) : tensor;
        };
        stream.run(FOOTHILL_OP(aclnnQuantMatmulV4), own(rows), slice(weight.codes, expert),
                   slice(weight.scales, expert), nullptr, own(row_scales), nullptr, false, true,
                   own(out));
      }
    };
    input.quantize(stream, x);
    multiply(input.codes, {}, gate_up_, sums);
    stream.run(FOOTHILL_OP(aclnnDequantSwigluQuant), sums, weight_scales, input.scales, nullptr,
               nullptr, nullptr, group_index, true, "dynamic", gated.codes, gated.scales);
    multiply(gated.codes, gated.scales, down_, y);
  };
}

}  // namespace demo
