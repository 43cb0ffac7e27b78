#include "experts.h"

#include <algorithm>

namespace demo {
namespace {

using foothill::TensorList;

constexpr int64_t kExpertWidth = 128;

// Each expert's [N, K] in floats, and in INT8 as the operators take it.
struct ExpertWeights {
  ExpertWeights(Stream& stream, int64_t n, int64_t k, unsigned seed)
      : values(gaussian(kExperts * n * k, 0.02F, seed)),
        codes(Tensor::nz(ACL_INT8, {kExperts, k, n}, 32)),
        scales(ACL_FLOAT, {kExperts, n}) {
    const Tensor rows(ACL_INT8, {kExperts, n, k});
    stream.run(FOOTHILL_OP(aclnnDynamicQuant), to_device(stream, ACL_BF16, rows.shape(), values),
               nullptr, rows, scales);
    stream.run(FOOTHILL_OP(aclnnNpuFormatCast), rows.transposed(), codes);
    stream.synchronize();
  }

  std::span<const float> of(int64_t expert) const {
    return std::span(values).subspan(expert * (values.size() / kExperts), values.size() / kExperts);
  }

  Floats values;
  Tensor codes, scales;
};

}  // namespace

ExpertReport run_expert_layer(Stream& stream, const Floats& tokens) {
  constexpr int64_t kRows = kTokens * kChosen;
  const ExpertWeights gate_up(stream, 2 * kExpertWidth, kHidden, 4),
      down(stream, kHidden, kExpertWidth, 5);
  const Tensor x = to_device(stream, ACL_BF16, {kTokens, kHidden}, tokens), y(ACL_BF16, x.shape());
  const Tensor logits(ACL_FLOAT, {kTokens, kExperts}, gaussian(kTokens * kExperts, 1, 6));
  const Tensor weights(ACL_FLOAT, {kTokens, kChosen}), experts(ACL_INT32, {kTokens, kChosen});
  const Tensor sorted(ACL_INT8, {kRows, kHidden}), sorted_scales(ACL_FLOAT, {kRows}),
      index(ACL_INT32, {kRows}), counts(ACL_INT64, {kExperts});
  const Tensor gated(ACL_INT8, {kRows, kExpertWidth}), gated_scales(ACL_FLOAT, {kRows}),
      results(ACL_BF16, {kRows, kHidden});

  constexpr int64_t kCounts = 1, kDynamicInt8 = 1, kOneOutput = 2;
  const double seconds = seconds_for(stream, [&] {
    stream.run(FOOTHILL_OP(aclnnMoeGatingTopK), logits, nullptr, kChosen, 1, 1, 0, 0, 0, false, 1.0,
               1e-20, weights, experts, nullptr);
    stream.run(FOOTHILL_OP(aclnnMoeInitRoutingV3), x, experts, nullptr, nullptr, -1, -1, kExperts,
               0, kCounts, true, kDynamicInt8, nullptr, 0, sorted, index, counts, sorted_scales);
    stream.run(FOOTHILL_OP(aclnnGroupedMatmulSwigluQuantWeightNzV2), sorted,
               TensorList(gate_up.codes), TensorList(gate_up.scales), nullptr, nullptr,
               sorted_scales, nullptr, counts, 0, 0, 0, kCounts, nullptr, gated, gated_scales);
    stream.run(FOOTHILL_OP(aclnnGroupedMatmulWeightNz), TensorList(gated), TensorList(down.codes),
               nullptr, TensorList(down.scales), nullptr, nullptr, nullptr,
               TensorList(gated_scales), counts, nullptr, nullptr, nullptr, kOneOutput, 0, kCounts,
               0, nullptr, 0, TensorList(results), nullptr, nullptr);
    stream.run(FOOTHILL_OP(aclnnMoeTokenUnpermute), results, index, weights, false, nullptr, y);
  });

  // The float reference is slow, so it takes the first few tokens.
  const Floats shares = weights.download<float>();
  const std::vector<int32_t> chosen = experts.download<int32_t>();
  Floats exact(8 * kHidden);
  for (int64_t slot = 0; slot < 8 * kChosen; ++slot) {
    const int64_t start = slot / kChosen * kHidden;
    const Floats both = linear(std::span(tokens).subspan(start, kHidden), gate_up.of(chosen[slot]));
    const Floats row = linear(swiglu(both), down.of(chosen[slot]));
    for (int64_t i = 0; i < kHidden; ++i) exact[start + i] += shares[slot] * row[i];
  }
  const Floats actual = to_host(stream, y);
  const auto [least, most] = std::ranges::minmax(counts.download<int64_t>());
  return {relative_error(std::span(actual).first(exact.size()), exact), seconds, least, most};
}

}  // namespace demo
