// The row-wise operators around the matmuls, on more bytes than the last cache holds.
#include <numeric>

#include "data.h"
#include "expert_layer.h"
#include "traffic.h"

namespace bench {
namespace {

constexpr int64_t kManyRows = 8192, kRowWidth = 4096;

Workload norm_rows(RowOperator which) {
  const Shape shape{kManyRows, kRowWidth};
  const Tensor x = activations(ACL_BF16, shape), other = copy_of(x),
               gamma = scales(ACL_BF16, {kRowWidth}, 1), factors(ACL_FLOAT, {kManyRows, 1});
  const Tensor y(which <= RowOperator::kAddRmsNorm ? ACL_BF16 : ACL_INT8, shape),
      sum(ACL_BF16, shape);
  if (which == RowOperator::kRmsNorm)
    return streaming(
        [=] { shared_stream().run(FOOTHILL_OP(aclnnRmsNorm), x, gamma, 1e-6, y, factors); }, {x},
        {y});
  const Tensor row_scales = factors.view({kManyRows}, {1});
  const auto run = [=] {
    foothill::Stream& stream = shared_stream();
    if (which == RowOperator::kAddRmsNorm)
      return stream.run(FOOTHILL_OP(aclnnAddRmsNorm), x, other, gamma, 1e-6, y, factors, sum);
    if (which == RowOperator::kNormStatic)
      return stream.run(FOOTHILL_OP(aclnnAddRmsNormQuant), x, other, gamma, gamma, nullptr, gamma,
                        nullptr, -1, 1e-6, true, y, nullptr, sum);
    stream.run(FOOTHILL_OP(aclnnAddRmsNormDynamicQuant), x, other, gamma, nullptr, nullptr, 1e-6, y,
               nullptr, sum, row_scales, nullptr);
  };
  return streaming(run, {x, other}, {y, sum});
}

Workload single_input_rows(RowOperator which) {
  const Shape shape{kManyRows, kRowWidth}, half{kManyRows, kRowWidth / 2};
  const Tensor x = activations(ACL_BF16, shape), table = scales(ACL_BF16, {kRowWidth}, 9),
               codes = heavy_tailed(ACL_INT8, shape, 20);
  const Tensor gated(which == RowOperator::kSwiglu ? ACL_BF16 : ACL_INT8, half),
      row_scales(ACL_FLOAT, {kManyRows});
  if (which == RowOperator::kQuantize)
    return streaming(
        [=] {
          shared_stream().run(FOOTHILL_OP(aclnnAscendQuantV3), x, table, table, false, "round",
                              ACL_INT8, -1, codes);
        },
        {x}, {codes});
  if (which == RowOperator::kAntiQuant)
    return streaming(
        [=] {
          shared_stream().run(FOOTHILL_OP(aclnnAscendAntiQuant), codes, table, table, ACL_BF16,
                              false, x);
        },
        {codes}, {x});
  if (which == RowOperator::kSwiglu)
    return streaming([=] { shared_stream().run(FOOTHILL_OP(aclnnSwiGlu), x, -1, gated); }, {x},
                     {gated});
  return streaming(
      [=] {
        shared_stream().run(FOOTHILL_OP(aclnnSwiGluQuantV2), x, nullptr, nullptr, nullptr, true,
                            "dynamic", 0, ACL_INT8, gated, row_scales);
      },
      {x}, {gated});
}

Workload routing_rows(RowOperator which) {
  constexpr int64_t kTokenCount = 2048, kSorted = kTokenCount * kChosen;
  const bool quantizes = which == RowOperator::kSortQuant;
  const Tensor x = activations(ACL_BF16, {kTokenCount, kHidden}),
               rows(quantizes ? ACL_INT8 : ACL_BF16, {kSorted, kHidden});
  const Tensor experts(ACL_INT32, {kTokenCount, kChosen},
                       chosen_experts(router_logits(kTokenCount)[0])),
      weights = scales(ACL_BF16, experts.shape(), 0.1F);
  const Tensor index(ACL_INT32, {kSorted}), counts(ACL_INT64, {kExperts}),
      row_scales(ACL_FLOAT, {kSorted}), y(ACL_BF16, x.shape());
  const Job sort = [=] {
    shared_stream().run(FOOTHILL_OP(aclnnMoeInitRoutingV3), x, experts, nullptr, nullptr, -1, -1,
                        kExperts, 0, 1, true, quantizes ? 1 : -1, nullptr, 0, rows, index, counts,
                        row_scales);
  };
  if (which != RowOperator::kCombine) return streaming(sort, {x}, {rows});
  sort();
  return streaming(
      [=] {
        shared_stream().run(FOOTHILL_OP(aclnnMoeTokenUnpermute), rows, index, weights, false,
                            nullptr, y);
      },
      {rows}, {y});
}

// A query of 32 heads, and a key and a value of 8.
Workload attention_rows(RowOperator which) {
  constexpr int64_t kHead = 128, kKeyHeads = 8, kBlock = 128;
  std::vector<int32_t> numbers(kManyRows);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Tensor places(ACL_INT32, {kManyRows}, numbers);
  const Tensor key = activations(ACL_BF16, {kManyRows, kKeyHeads * kHead}), other = copy_of(key);
  if (which == RowOperator::kCacheWrite) {
    const Tensor keys(ACL_BF16, {kManyRows / kBlock, kBlock, kKeyHeads, kHead}),
        values(ACL_BF16, keys.shape());
    const auto by_head = [](const Tensor& x) {
      return x.view({kManyRows, kKeyHeads, kHead}, {kKeyHeads * kHead, kHead, 1});
    };
    return streaming(
        [=, k = by_head(key), v = by_head(other)] {
          shared_stream().run(FOOTHILL_OP(aclnnScatterPaKvCache), k, keys, places, v, values,
                              nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
        },
        {key, other}, {keys, values});
  }
  const Tensor query = activations(ACL_BF16, {kManyRows, kRowWidth}),
               turned(ACL_BF16, query.shape()), table = scales(ACL_BF16, {kManyRows, kHead}, 0.5F);
  return streaming(
      [=] {
        shared_stream().run(FOOTHILL_OP(aclnnRopeWithSinCosCache), places, query, key, table,
                            nullptr, kHead, true, turned, other);
      },
      {query, key}, {turned, other});
}

}  // namespace

Workload row_operator(RowOperator which) {
  if (which <= RowOperator::kNormDynamic) return norm_rows(which);
  if (which >= RowOperator::kRotary) return attention_rows(which);
  return which <= RowOperator::kSwigluQuant ? single_input_rows(which) : routing_rows(which);
}

}  // namespace bench
