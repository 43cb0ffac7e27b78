#include "layers.h"

#include <cmath>

namespace demo {
namespace {

struct DualLevelRows {
  Tensor codes, level0, level1;

  DualLevelRows(int64_t rows, int64_t k)
      : codes(ACL_FLOAT4_E2M1, {rows, k}),
        level0(ACL_FLOAT, {rows, k / 512}),
        level1(ACL_FLOAT8_E8M0, {rows, k / 64, 2}) {}
  void quantize(Stream& stream, const Tensor& x) const {
    stream.run(FOOTHILL_OP(aclnnDynamicDualLevelMxQuant), x, nullptr, "rint", 512, 32, codes,
               level0, level1);
  }
};

}  // namespace

Int4Linear::Int4Linear(Stream& stream, const Floats& weight, int64_t n, int64_t k)
    : packed_(Tensor::nz(ACL_INT4, {k, n}, 64)) {
  // Each group is a row of its own to the per-row quantizer.
  const int64_t groups = k / kGroupSize;
  const Tensor grouped = to_device(stream, ACL_BF16, {n * groups, kGroupSize}, weight);
  const Tensor nibbles(ACL_INT4, grouped.shape()), scales(ACL_FLOAT, {n * groups}),
      integers(ACL_INT32, {k, n});
  stream.run(FOOTHILL_OP(aclnnDynamicQuant), grouped, nullptr, nibbles, scales);
  stream.run(FOOTHILL_OP(foothillUnpackWeight), nibbles.view({k, n}, {1, k}), ACL_INT4, integers);
  scales_ = Tensor(ACL_BF16, {groups, n});
  stream.run(FOOTHILL_OP(aclnnCast), scales.view({groups, n}, {1, groups}), ACL_BF16, scales_);
  stream.synchronize();  // A chip reads the weight in the first phase.
  pack_seconds_ = seconds_for(
      stream, [&] { stream.run(FOOTHILL_OP(aclnnConvertWeightToINT4Pack), integers, packed_); });
}

std::function<void()> Int4Linear::bind(Stream& stream, const Tensor& x, const Tensor& y) const {
  return [=, this, &stream] {
    stream.run(FOOTHILL_OP(aclnnWeightQuantBatchMatmulV2), x, packed_, scales_, nullptr, nullptr,
               nullptr, nullptr, static_cast<int>(kGroupSize), y);
  };
}

DualLevelLinear::DualLevelLinear(Stream& stream, const Floats& weight, int64_t n, int64_t k)
    : tiles_(Tensor::nz(ACL_FLOAT4_E2M1, {n, k}, 64)), level0_(ACL_FLOAT, {k / 512, n}) {
  const DualLevelRows rows(n, k);
  const Tensor halves = to_device(stream, ACL_BF16, {n, k}, weight);
  rows.quantize(stream, halves);
  stream.run(FOOTHILL_OP(aclnnNpuFormatCast), rows.codes, tiles_);
  stream.run(FOOTHILL_OP(aclnnCast), rows.level0.transposed(), ACL_FLOAT, level0_);
  stream.synchronize();
  level1_ = rows.level1;
}

std::function<void()> DualLevelLinear::bind(Stream& stream, const Tensor& x,
                                            const Tensor& y) const {
  return [=, this, &stream, rows = DualLevelRows(x.shape()[0], x.shape()[1])] {
    rows.quantize(stream, x);
    stream.run(FOOTHILL_OP(aclnnDualLevelQuantMatmulWeightNz), rows.codes, tiles_, rows.level0,
               level0_, rows.level1, level1_, nullptr, false, true, 512, 32, y);
  };
}

}  // namespace demo
